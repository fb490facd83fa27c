"""A lowering, and the nodes of the model that it serves."""

from __future__ import annotations

import dataclasses

from decompose.ir.node import Graph, Node, copy_node
from decompose.planning.planner import Lowering


@dataclasses.dataclass(eq=False)
class Replacement:
    """`node` is a copy of the first of them, and `original` computes it alone.

    The inputs and outputs of `original` match the lowering's.
    """

    node: Node
    original: Graph
    lowering: Lowering
    tensors: list[str | None]  # the model's names for that node's operands
    nodes: list[Node] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, node: Node, lowering: Lowering) -> Replacement:
        operands = [value.twin() for value in node.operands]
        copy = copy_node(node, dict(zip(node.operands, operands)))
        given = iter(operands)  # a tensor that is read twice becomes two inputs
        copy.inputs = [None if value is None else next(given) for value in node.inputs]
        original = Graph(operands, [copy], copy.results)
        return cls(copy, original, lowering, [value.name for value in node.operands])
