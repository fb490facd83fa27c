"""How the nodes of a GraphDef hang together: order, loops, branches and outputs."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from decompose.errors import DecomposeError
from decompose.formats.tensorflow import signatures
from decompose.formats.tensorflow.edges import data_inputs, sources
from decompose.formats.tensorflow.guards import SWITCHES, Guards
from decompose.formats.tensorflow.protos import Proto

_NO_RESULT = ("Assert", "Const", "NoOp", "Placeholder")
_INPUTS = dict.fromkeys(("Enter", "Exit", "Identity", "LoopCond", "NextIteration"), 1)
_INPUTS |= dict.fromkeys(SWITCHES, 2)


class Topology:
    """`guarded` are the nodes inside a loop or a branch: they run often, or perhaps never."""

    def __init__(self, nodes: Sequence[Proto]) -> None:
        self.nodes = {node.name: node for node in nodes}
        if len(self.nodes) < len(nodes):
            name, _ = collections.Counter(node.name for node in nodes).most_common(1)[0]
            raise DecomposeError(f"two nodes of the graph have the name {name!r}")
        self.needed = {name for node in nodes for name in sources(node)}
        if missing := self.needed - self.nodes.keys():
            raise DecomposeError(f"the graph reads {min(missing)!r}, and has no such node")
        self.read: dict[str, set[int]] = collections.defaultdict(set)
        for node in nodes:
            self._check_inputs(node)
            for name, index in data_inputs(node):
                self.read[name].add(index)
        self.order = self._running_order()
        self.guards = Guards(self.nodes, self.order)
        self.guarded = {n.name for n in nodes if self.guards.of[n.name] or n.op in SWITCHES}

    def _check_inputs(self, node: Proto) -> None:
        given = [name for name, _ in data_inputs(node)]
        wanted = max(len(given), 1) if node.op == "Merge" else _INPUTS.get(node.op, len(given))
        if len(given) != wanted:
            raise DecomposeError(f"{node.op} {node.name!r} has {len(given)} inputs, not {wanted}")
        if node.op != "Merge" and any(map(self.closes_loop, given)):
            raise DecomposeError(
                f"{node.op} {node.name!r} reads a NextIteration, as only Merge may"
            )

    def closes_loop(self, name: str) -> bool:
        return bool(self.nodes[name].op == "NextIteration")

    def is_output(self, node: Proto) -> bool:
        """A GraphDef declares no outputs, so every result that nothing reads is one."""
        fetchable = node.op not in _NO_RESULT and not signatures.gives_list(node.op)
        return fetchable and node.name not in self.needed

    @property
    def outputs(self) -> list[str]:
        sinks = filter(self.is_output, self.nodes.values())
        return [f"{node.name}:{index}" for node in sinks for index in self.results(node)]

    def results(self, node: Proto) -> list[int]:
        """The outputs that are read, or for an output of the graph all that it is known to have."""
        if self.is_output(node):
            return list(range(signatures.result_count(node) or 1))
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
