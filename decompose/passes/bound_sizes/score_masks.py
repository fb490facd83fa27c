"""Laying open the masks that custom operators apply, so that `max_detections` can follow them."""

from __future__ import annotations

from collections.abc import Hashable

from decompose.ir import schema
from decompose.ir.node import Graph, Mapping, Node, instantiate
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value
from decompose.planning.tracing import Tracer


def expose_masks(graph: Graph, tracer: Tracer) -> None:
    """Replace each custom node that is defined by NonZero with its definition.

    Exporters filter boxes, scores and labels each by a copy of one mask. All then read one
    NonZero, which shows that they keep the same rows.
    """
    copies: Mapping = {}
    found: dict[Hashable, Value] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        if has(schema.parts(node.op)[1], Trait.VIEW) and _same_shape(
            node.operands[0], node.results[0]
        ):
            copies[node.results[0]] = copies.get(node.operands[0], node.operands[0])
        definition = None if schema.schema_of(node.op) else tracer.define(node)
        if definition is None or not definition.nodes or definition.nodes[0].op != "NonZero":
            nodes.append(node)
            continue
        operands = [copies.get(value, value) for value in node.operands]
        first = found.setdefault((node.signature, *operands), node.results[0])
        if first is not node.results[0] and len(node.results) == 1:
            nodes.append(Node("Identity", [first], node.outputs))
            continue
        for part in instantiate(definition, operands, node.results):
            part.name = f"{node.label}/{part.op}"
            nodes.append(part)
    graph.nodes = nodes


def _same_shape(x: Value, y: Value) -> bool:
    return x.dims is not None and None not in x.dims and x.dims == y.dims
