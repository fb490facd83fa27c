"""What the rules for sequences write with: the known items of each, and new nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.errors import Refusal, Remedy
from decompose.ir import schema
from decompose.ir.decomposer import Decomposer
from decompose.ir.node import Graph, Node, instantiate
from decompose.ir.value import Value


class Sequences:
    def __init__(self, decomposer: Decomposer) -> None:
        self.decomposer = decomposer
        self.items: dict[Value, list[Value]] = {}
        self.splits: dict[Value, Node] = {}  # the node behind a sequence of equal pieces
        self.nodes: list[Node] = []  # emitted for the node at hand
        self.stem = ""  # what they are named after
        self.limit: Refusal | None = None  # if max_nodes left a sequence as it was
        self._spent = 0

    def fits(self, nodes: int) -> bool:
        """Whether this many more stay within max_nodes, which all sequences share."""
        needed, most = self._spent + nodes, self.decomposer.conditions.max_nodes
        if needed > most:
            needed += self.limit.amount if self.limit else 0
            reason = f"its sequence would take {needed:,} nodes, over the limit of {most:,}"
            self.limit = Refusal(reason, Remedy.MAX_NODES, needed)
        return needed <= most

    def emit(
        self, op: str, *inputs: Value, outputs: list[Value] | None = None, **attributes: Any
    ) -> Value:
        outputs, name = outputs or [Value()], f"{self.stem}/{op}"
        for value in outputs:
            value.hint = value.name or f"{name}_output"
        self.nodes.append(Node(op, [*inputs], [*outputs], schema.defaults(op) | attributes, name))
        return outputs[0]

    def inline(self, body: Graph, arguments: Sequence[Value]) -> list[Value]:
        results = [value.twin() for value in body.outputs]
        for node in instantiate(body, arguments, results):
            node.name, node.origin = f"{self.stem}/{schema.parts(node.op)[1]}", None
            self.nodes.append(node)
            self._spent += 1
        return results


def integers(values: Any) -> Value:
    return Value.of(np.array(values, np.int64))
