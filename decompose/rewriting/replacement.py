"""A lowering, and the nodes of the model that it serves."""

from __future__ import annotations

import dataclasses

from decompose.graph.node import Graph, Node, copy_node
from decompose.planning.planner import Lowering


@dataclasses.dataclass(eq=False)
class Replacement:
    """`original` is the first of the nodes alone. Its inputs and outputs match the lowering's."""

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
        return cls(original, lowering, [value.name for value in node.operands])

    @property
    def node(self) -> Node:
        return self.original.nodes[-1]
