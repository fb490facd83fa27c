"""Under which conditions each node of a graph with Switch and Merge nodes runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from decompose.formats.tensorflow.edges import Edge, control_inputs, data_inputs
from decompose.formats.tensorflow.protos import Proto

SWITCHES = ("Switch", "_SwitchN")
OPS = (*SWITCHES, "Enter", "Exit", "LoopCond", "Merge", "NextIteration")


class Guard(NamedTuple):
    """One port of the Switch nodes that share a predicate, or else the frame of a loop."""

    head: Edge | bytes
    port: int = -1


class Guards:
    """`of` holds each node's. Those of an Exit or a Merge lack what it ends."""

    def __init__(self, nodes: Mapping[str, Proto], order: Sequence[Proto]) -> None:
        self._nodes = nodes
        self.of: dict[str, frozenset[Guard]] = dict.fromkeys(nodes, frozenset())
        if any(node.op in OPS for node in order):
            for node in order:
                self.of[node.name] = self._derived(node)

    def on(self, source: Edge) -> frozenset[Guard]:
        """Those under which this tensor exists."""
        node = self._nodes[source[0]]
        own = {Guard(self.predicate(node), source[1])} if node.op in SWITCHES else set()
        return self.of[node.name] | own

    def predicate(self, switch: Proto) -> Edge:
        source = (data_inputs(switch) or [(switch.name, 0)])[-1]
        while self._nodes[source[0]].op == "Identity" and data_inputs(self._nodes[source[0]]):
            source = data_inputs(self._nodes[source[0]])[0]
        return source

    def frame(self, node: Proto) -> Guard:
        """That of an Enter, or of the Enter behind a Merge, a Switch or an Exit of its loop."""
        while node.op in ("Exit", "Switch", "Merge") and (feeding := self._forward(node)):
            node = self._nodes[feeding[0][0]]
        return Guard(node.attr["frame_name"].s if "frame_name" in node.attr else b"")

    def choice(self, merge: Proto) -> Edge | None:
        """The predicate of which each input of a Merge has another port."""
        sides = [self.on(source) for source in data_inputs(merge)]
        for head in sorted({guard.head for guard in sides[0] if guard.port >= 0}):
            ports = [[guard.port for guard in side if guard.head == head] for side in sides]
            if len(sides) > 1 and sorted(ports) == [[port] for port in range(len(sides))]:
                return head if isinstance(head, tuple) else None
        return None

    def _forward(self, node: Proto) -> list[Edge]:
        return [x for x in data_inputs(node) if self._nodes[x[0]].op != "NextIteration"]

    def _derived(self, node: Proto) -> frozenset[Guard]:
        forward = self._forward(node)
        guards = frozenset[Guard]().union(*map(self.on, forward))
        if node.op == "Merge":  # it does not wait for a control input that never comes
            if not forward or len(forward) < len(data_inputs(node)):
                return guards
            if (head := self.choice(node)) is None:
                return guards | {Guard((node.name, 0), 0)}  # which nothing ends
            return frozenset(guard for guard in guards if guard.head != head)
        guards = guards.union(*(self.of[name] for name in control_inputs(node)))
        if node.op == "Exit" and forward and (last := self._nodes[forward[0][0]]).op == "Switch":
            return guards - {self.frame(node), Guard(self.predicate(last), 0)}
        return guards | {self.frame(node)} if node.op == "Enter" else guards
