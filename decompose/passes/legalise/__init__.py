"""Replacing each node that the target does not take with the best plan that it accepts."""

from __future__ import annotations

from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value
from decompose.passes.legalise.lowering import Legaliser
from decompose.passes.state import Fitting


def legalise(fitting: Fitting) -> None:
    fitting.legality.steered = _steered_by_shapes(fitting.graph)  # before Shape itself is replaced
    Legaliser(fitting).run()


def _steered_by_shapes(graph: Graph) -> set[Node]:
    """The nodes with an input that `shapes=` would turn into a constant."""
    if all(value.is_static for value in graph.inputs):
        return set()
    sizes: set[Value] = set()
    steered = set()
    for node in graph.walk():
        varying = {value for value in node.operands if not value.is_constant}
        if varying & sizes:
            steered.add(node)
        if has(node.op, Trait.READS_SHAPE) or varying <= sizes:
            sizes.update(node.results)
    return steered
