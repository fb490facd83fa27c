"""Editing one graph in place, a few nodes at a time, with a way back."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence

from decompose.ir import schema
from decompose.ir.node import Graph, Mapping, Node, attributes_key
from decompose.ir.op_info import is_random
from decompose.ir.value import Value


class Editor:
    """Nodes have no order until `finish`. `may_share` says which equal nodes may become one."""

    def __init__(self, graph: Graph, may_share: Callable[[Node], bool] | None = None) -> None:
        self._graph, self._may_share, self._outputs = graph, may_share, set(graph.outputs)
        self.places: dict[Node, int] = {}  # a new node takes the place of the one it replaces
        self._producers: dict[Value, Node] = {}
        self._readers: dict[Value, dict[Node, None]] = collections.defaultdict(dict)
        self._alike: dict[Hashable, Node] = {}
        self._aliases: list[tuple[Value, Value]] = []
        self._undoing: list[Callable[[], object]] = []
        self._edited = False
        # For a node, the distant ones at which a rule has looked at it.
        self.watchers: dict[Node, dict[Node, None]] = collections.defaultdict(dict)
        self.added: list[Node] = []  # by the last edit
        self.removed: list[Node] = []
        self.rewired: list[Node] = []
        for place, node in enumerate(graph.nodes):
            self._link(node, place)

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def readers(self, value: Value) -> Iterable[Node]:
        return self._readers.get(value, ())

    def is_output(self, value: Value) -> bool:
        return value in self._outputs

    def twin_of(self, node: Node) -> Node | None:
        """Another node that computes the same."""
        if not (self._may_share and node.inputs and self._may_share(node)):
            return None
        if node.bodies or is_random(node) or (node.origin and not schema.schema_of(node.op)):
            return None  # an operator that is not known may have a state
        other = self._alike.setdefault(key := _identity(node), node)
        if other is not node and other in self.places and _identity(other) == key:
            return other
        self._alike[key] = node
        return None

    def replace(self, root: Node, nodes: Sequence[Node]) -> None:
        """`nodes` give the very results of `root`. What nothing reads any longer goes too."""
        self.added, self.removed, self.rewired = [], [], []
        place, aliases = self.places[root], dict[Value, Value]()
        self._remove(root)
        for node in nodes:
            node.inputs = [None if v is None else aliases.get(v, v) for v in node.inputs]
            twin = None if node.op == "Identity" else self.twin_of(node)
            if node.op != "Identity" and twin is None:
                self._add(node, place)
                continue
            for result, source in zip(node.results, twin.results if twin else node.operands):
                aliases |= self._equate(result, aliases.get(source, source), node, place)
        pending = [value for node in (root, *nodes) for value in node.operands]
        pending += root.results if len(root.results) > 1 else []
        while pending:
            node = self._producers.get(pending.pop()) or root
            if node in self.places and not any(map(self._is_read, node.results)):
                pending += node.operands
                self._remove(node)

    @property
    def mark(self) -> int:
        return len(self._undoing)

    def undo(self, mark: int) -> None:
        while len(self._undoing) > mark:
            self._undoing.pop()()

    def commit(self) -> None:
        """What is done so far stays."""
        self._edited |= bool(self._undoing)
        self._undoing.clear()

    def finish(self) -> None:
        if not (self._undoing or self._edited):
            return
        for result, source in self._aliases:
            if source.name is None and source in self._producers:
                source.name, source.hint = result.name, result.hint
        ordered: dict[Node, None] = {}
        pending = sorted(self.places, key=self.places.__getitem__)[::-1]
        while pending:  # a node that is shared may stand after its new readers
            sources = map(self._producers.get, pending[-1].operands)
            if waiting := [node for node in sources if node and node not in ordered]:
                pending += reversed(waiting)
            else:
                ordered[pending.pop()] = None
        self._graph.nodes = list(ordered)

    def _equate(self, result: Value, source: Value, node: Node, place: int) -> Mapping:
        """Returns which of the two is gone, and what stands for it."""
        maker = self._producers.get(source)
        source.exactness = result.exactness = max(source.exactness, result.exactness)
        if not self._is_held(result):
            self._aliases.append((result, source))
            self._undoing.append(self._aliases.pop)
            self._substitute(result, source, list(self.readers(result)))
            return {result: source}
        if maker and not self._is_held(source) and self._may_share and self._may_share(maker):
            self._substitute(source, result, [maker, *self.readers(source)])
            return {source: result}
        self._add(Node("Identity", [source], [result], {}, node.name, None, node.source), place)
        return {}

    def _substitute(self, old: Value, new: Value, nodes: list[Node]) -> None:
        for node in nodes:
            sides = node.inputs, node.outputs
            self._undoing.append(functools.partial(self._rewire, node, (old, new), *sides))
            changed = ([new if v is old else v for v in side] for side in sides)
            self._rewire(node, (old, new), *changed)
        self.rewired += nodes

    def _rewire(self, node: Node, pair: tuple[Value, Value], *sides: list[Value | None]) -> None:
        """Only the links of this pair change."""
        for value in pair:
            if value in node.outputs:
                del self._producers[value]
            self._readers[value].pop(node, None)
        node.inputs, node.outputs = sides
        for value in pair:
            if value in node.outputs:
                self._producers[value] = node
            if value in (node.operands if node.bodies else node.inputs):
                self._readers[value][node] = None

    def _is_held(self, value: Value) -> bool:
        """By an output or a body, which cannot be given another."""
        return value in self._outputs or any(node.bodies for node in self.readers(value))

    def _is_read(self, value: Value) -> bool:
        return bool(self._readers.get(value)) or value in self._outputs

    def _add(self, node: Node, place: int) -> None:
        self._link(node, place)
        self.added.append(node)
        self._undoing.append(lambda: self._unlink(node))

    def _remove(self, node: Node) -> None:
        place = self._unlink(node)
        self.removed.append(node)
        self._undoing.append(lambda: self._link(node, place))

    def _link(self, node: Node, place: int) -> None:
        self.places[node] = place
        for value in node.operands:
            self._readers[value][node] = None
        for value in node.results:
            self._producers[value] = node

    def _unlink(self, node: Node) -> int:
        for value in node.operands:
            self._readers[value].pop(node, None)
        for value in node.results:
            del self._producers[value]
        return self.places.pop(node)


def _identity(node: Node) -> Hashable:
    inputs = tuple([v.key if v is not None and v.is_constant else v for v in node.inputs])
    wanted = tuple([value is None for value in node.outputs])
    return node.op, attributes_key(node.attributes), inputs, wanted
