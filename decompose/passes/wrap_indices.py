"""Counting the model's own indices from the front, where the device misreads a negative one.

The indices that patterns compute are not negative, and so this comes before they are written.
"""

from __future__ import annotations

from decompose.analysis.bounds import bounds_of
from decompose.errors import Refusal
from decompose.ir import schema
from decompose.ir.node import Node, instantiate
from decompose.ir.op_info import info_of
from decompose.passes.state import Fitting


def wrap_indices(fitting: Fitting) -> None:
    if not (ops := fitting.rules.facts.unsigned_indices):
        return
    for graph in list(fitting.graph.graphs()):
        nodes: list[Node] = []
        for node in graph.nodes:
            if node.op in ops and node.origin and node not in fitting.kept:
                nodes += _wrapping(node, fitting)
            nodes.append(node)
        graph.nodes = nodes


def _wrapping(node: Node, fitting: Fitting) -> list[Node]:
    """The nodes that count its indices from the front. The node then reads their result."""
    x, indices = node.operands[:2]
    axes = info_of(node.op).indexed_axes
    if not axes or indices.is_constant or (bounds_of(indices) or (0,))[0] >= 0:
        return []
    b = fitting.tracer.builder(node)
    data, given = b.adopt(x), b.adopt(indices)
    try:
        sizes = b.shape([data.extents[axis] for axis in axes(node)])
        sizes = sizes.reshape() if sizes.shape == (1,) else sizes
    except Refusal:  # the shapes are open, and the model is refused for that
        return []
    counted = b.Where(given < 0, given + sizes.cast(given.dtype), given)
    node.inputs[1] = wrapped = indices.twin()
    wrapped.hint = f"{node.label}/indices"
    nodes = instantiate(b.finish([data, given], [counted]), [x, indices], [wrapped])
    wrapped.bounds = 0, (bounds_of(wrapped) or (0, 0))[1]
    for new in nodes:
        new.name = f"{node.label}/{new.op}"
    fitting.notes.repairs.append(
        f"{schema.plain(node.op)} {node.label!r} counts its negative indices from the front."
    )
    return nodes
