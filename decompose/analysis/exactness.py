"""Finding the floats that must not be rounded anew, because a jump follows them.

A count of 4 that comes out as 3.9999998 is within rounding, until Floor or a Cast makes it 3.
"""

from __future__ import annotations

from collections.abc import Iterable

from decompose.ir import dtypes, schema
from decompose.ir.decomposer import Definition
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, is_exact
from decompose.ir.value import Exactness, Value


def mark_exact(graph: Graph, define: Definition) -> None:
    """Carry each need backwards, as far as the operators themselves are exact."""
    for node in reversed(graph.nodes):
        need = max([value.exactness for value in node.results], default=Exactness.FREE)
        if node.bodies:
            _mark_bodies(node, need, define)
        elif own := _own_need(node):
            demand(node.inputs, own)
        elif schema.schema_of(node.op) is None:
            _mark_by_definition(node, define)
        elif need and is_exact(node):
            demand(node.inputs, need)
        elif need:
            for value in node.results:
                value.exactness = Exactness.FREE


def demand(values: Iterable[Value | None], need: Exactness) -> None:
    for value in values if need else ():
        if value is not None and value.constant is None and dtypes.is_float(value.element):
            value.exactness = max(value.exactness, need)


def _own_need(node: Node) -> Exactness:
    if has(node.op, Trait.JUMPS):
        return Exactness.WANTED
    element = node.results[0].element if has(node.op, Trait.CASTS) else None
    if element is None or element.kind not in "biu":
        return Exactness.FREE
    return Exactness.WANTED if node.origin else Exactness.REQUIRED  # our own counts and indices


def _mark_bodies(node: Node, need: Exactness, define: Definition) -> None:
    for body in node.bodies:
        demand(body.outputs, need)
        mark_exact(body, define)
        if carried := max([value.exactness for value in body.inputs], default=Exactness.FREE):
            demand((*node.inputs, *body.outputs), carried)  # the next iteration reads them
            mark_exact(body, define)


def _mark_by_definition(node: Node, define: Definition) -> None:
    if not any(dtypes.is_float(v.element) and not v.is_constant for v in node.operands):
        return
    if definition := define(node):  # it was traced for this very need
        for operand, inner in zip(node.operands, definition.inputs):
            demand([operand], min(inner.exactness, Exactness.WANTED))
