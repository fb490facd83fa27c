"""How the nodes of a GraphDef hang together: order, loops, branches and outputs."""

from __future__ import annotations

import collections

from decompose.errors import DecomposeError
from decompose.formats.tensorflow import signatures
from decompose.formats.tensorflow.protos import Proto

Edge = tuple[str, int]  # a node's name, and one of its outputs
_NO_RESULT = ("Assert", "Const", "NoOp", "Placeholder")


def edge(reference: str) -> Edge:
    name, _, index = reference.rpartition(":")
    return (name, int(index)) if name and index.isdecimal() else (reference, 0)


def data_inputs(node: Proto) -> list[Edge]:
    return [edge(name) for name in node.input if not name.startswith("^")]


def control_inputs(node: Proto) -> list[str]:
    return [name[1:] for name in node.input if name.startswith("^")]


def sources(node: Proto) -> list[str]:
    return [edge(name.removeprefix("^"))[0] for name in node.input]


class Topology:
    """`guarded` are the nodes after an Enter or a Switch: they run in a loop, or perhaps never."""

    def __init__(self, graph: Proto) -> None:
        self.nodes = {node.name: node for node in graph.node}
        if len(self.nodes) < len(graph.node):
            name, _ = collections.Counter(node.name for node in graph.node).most_common(1)[0]
            raise DecomposeError(f"two nodes of the graph have the name {name!r}")
        self.needed = {name for node in graph.node for name in sources(node)}
        if missing := self.needed - self.nodes.keys():
            raise DecomposeError(f"the graph reads {min(missing)!r}, and has no such node")
        self.read: dict[str, set[int]] = collections.defaultdict(set)
        for node in graph.node:
            for name, index in data_inputs(node):
                self.read[name].add(index)
        self.order = self._running_order()
        self.guarded: set[str] = set()
        for node in self.order:
            if node.op in ("Enter", "Switch") or not self.guarded.isdisjoint(sources(node)):
                self.guarded.add(node.name)

    def closes_loop(self, name: str) -> bool:
        return bool(self.nodes[name].op == "NextIteration")

    def is_output(self, node: Proto) -> bool:
        """A GraphDef declares no outputs, so every result that nothing reads is one."""
        return node.name not in self.needed and node.op not in _NO_RESULT

    @property
    def outputs(self) -> list[str]:
        sinks = filter(self.is_output, self.nodes.values())
        return [f"{node.name}:{index}" for node in sinks for index in self.results(node)]

    def results(self, node: Proto) -> list[int]:
        """The outputs that are read, or for an output of the graph all that it is known to have."""
        if self.is_output(node):
            return list(range(len(signatures.types_of(node, 0)[1]) or 1))
        return sorted(self.read.get(node.name, [0]))

    def _running_order(self) -> list[Proto]:
        """The file's order where that runs. Only NextIteration may close a cycle."""
        done: dict[str, Proto] = {}
        started, pending = set(), list(reversed(self.nodes))
        while pending:
            node = self.nodes[pending[-1]]
            waiting = [n for n in sources(node) if n not in done and not self.closes_loop(n)]
            if not waiting:
                done[pending.pop()] = node
            elif node.name in started:
                raise DecomposeError(f"{node.op} {node.name!r} depends on its own result")
            else:
                started.add(node.name)
                pending += reversed(waiting)
        return list(done.values())
