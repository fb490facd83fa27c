"""Holding one replacement to `max_nodes` and `max_bytes`."""

from __future__ import annotations

from decompose.errors import Refusal, Remedy
from decompose.ir.conditions import Conditions
from decompose.ir.control_flow import unrolled_size
from decompose.ir.node import Node

_SAMPLE_NODES = 2000


class Sampled(Exception):
    """Enough of a long replacement has been traced to estimate its size."""

    def __init__(self, nodes: list[Node], scale: float) -> None:
        self.nodes, self.scale = nodes, scale


class Budget:
    """`needs` are the least limits that would do. When sizing, only real work is held to them."""

    def __init__(self, conditions: Conditions, replaced: Node) -> None:
        self.needs = {Remedy.MAX_NODES: 0, Remedy.MAX_BYTES: 0}
        self._conditions, self._size = conditions, 0
        self._max_bytes = max([conditions.max_bytes, *(v.known_bytes for v in replaced.operands)])

    def reserve(self, nodes: int, nbytes: int) -> None:
        self._need_nodes(nodes, enforced=not self._conditions.sizing)
        self._need_bytes(nbytes, enforced=True)

    def hold_results(self, node: Node) -> None:
        nbytes = max(value.known_bytes for value in node.results)
        self._need_bytes(nbytes, enforced=not self._conditions.sizing)

    def spend(self, nodes: list[Node]) -> None:
        """On the last of the nodes so far."""
        node, expected = nodes[-1], self.needs[Remedy.MAX_NODES]
        unrolls = node.attributes and not self._conditions.lists_any(node.op)
        self._size += unrolled_size(node) if unrolls else 1
        if self._conditions.sizing and _SAMPLE_NODES < self._size < expected:
            raise Sampled(nodes, expected / self._size)
        self._need_nodes(self._size, enforced=True)
        self.hold_results(node)

    def _need_nodes(self, nodes: int, enforced: bool) -> None:
        self.needs[Remedy.MAX_NODES] = max(self.needs[Remedy.MAX_NODES], nodes)
        if enforced and nodes > (limit := self._conditions.max_nodes):
            reason = f"it would take {nodes:,} nodes or more, over the limit of {limit:,}"
            raise Refusal(reason, Remedy.MAX_NODES, nodes)

    def _need_bytes(self, nbytes: int, enforced: bool) -> None:
        self.needs[Remedy.MAX_BYTES] = max(self.needs[Remedy.MAX_BYTES], nbytes)
        if enforced and nbytes > (limit := self._max_bytes):
            reason = f"it would need a tensor of {nbytes:,} bytes, over the limit of {limit:,}"
            raise Refusal(reason, Remedy.MAX_BYTES, nbytes)
