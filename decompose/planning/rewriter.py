"""The one driver of all that replaces several nodes by others."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from decompose.authoring import Pattern
from decompose.ir import dtypes, schema
from decompose.ir.editor import Editor
from decompose.ir.node import Graph, Node, Source, attributes_key, instantiate
from decompose.ir.op_info import info_of
from decompose.ir.value import Value
from decompose.planning.replacement import Replacement

_CLEAR_GAIN = 0.5
_STEPS = 40  # that may follow one which does not pay by itself
_TRIES = 6
_REACH, _FAN_OUT = 3, 16  # how far past a change nodes are looked at again, and how many


@dataclasses.dataclass(eq=False)
class Proposal:
    """`graph` reads `operands` and gives the results of `root`. It rests on the `parts`."""

    root: Node
    graph: Graph
    operands: list[Value]
    parts: list[Node]
    pattern: Pattern
    text: str  # the expression
    source: Source | None  # for the new nodes
    forced: bool = False
    handicap: int = 0  # for being less accurate
    favoured: bool = False  # it was measured to pay
    allowance: int = 0  # what it is then forgiven
    replacement: Replacement | None = None  # for the check


class Applied(NamedTuple):
    proposal: Proposal
    gain: int


@dataclasses.dataclass
class Rewriter:
    """It takes a proposal that is forced, or whose nodes cost less than those that die.

    Each step lowers the cost, and only the nodes near it are looked at again.
    """

    editor: Editor
    proposals: Callable[[Node], Iterable[Proposal]]
    price: Callable[[Node], int]
    applied: list[Applied] = dataclasses.field(default_factory=list)
    _explored: set[object] = dataclasses.field(default_factory=set)
    _failures: collections.Counter[object] = dataclasses.field(default_factory=collections.Counter)

    def run(self) -> list[Applied]:
        editor, pending = self.editor, dict.fromkeys(self.editor.places, False)
        for node in list(pending):
            self._share(node)
        wide: dict[Node, bool] = {}  # these wait, or each input would have them read again
        while pending or wide:  # the last first, so that the largest expression is seen whole
            node, is_near_a_change = (pending or wide).popitem()
            if node in editor.places:
                shared = is_near_a_change and self._share(node)
                if nearby := shared or self._improve(node):
                    editor.commit()
                    for other in nearby:
                        (wide if len(other.inputs) > _FAN_OUT else pending)[other] = True
        editor.finish()
        return self.applied

    def _share(self, node: Node) -> list[Node]:
        editor = self.editor
        if node not in editor.places or (twin := editor.twin_of(node)) is None:
            return []
        if any(map(editor.is_output, node.results)):
            return []
        editor.replace(
            node, [Node("Identity", [a], [b]) for a, b in zip(twin.results, node.results)]
        )
        return self._nearby(_REACH)

    def _improve(self, node: Node) -> list[Node]:
        ranked, seen = self._ranked(node), self._explored
        if ranked and (ranked[0].gain > 0 or ranked[0].proposal.forced):
            self._take(ranked[0].proposal)
            return self._nearby(_REACH)
        for proposal, _ in ranked:
            read = (any(self.editor.readers(value)) for value in node.results)
            if proposal.pattern.enables and (key := (node, proposal.pattern, *read)) not in seen:
                seen.add(key)
                if self._failures[kind := (proposal.pattern, self._surroundings(node))] < _TRIES:
                    nearby = self._explore(proposal)
                    self._failures[kind] = 0 if nearby else self._failures[kind] + 1
                    if nearby:
                        return nearby
        return []

    def _surroundings(self, node: Node) -> Hashable:
        """Equal in each step of an unrolled loop, where a search that failed would fail again."""
        near = (*map(self.editor.producer, node.operands), node, *self._readers(node.results))
        return tuple((n.op, *(value.type_key for value in n.results)) for n in near if n)

    def _ranked(self, node: Node) -> list[Applied]:
        """Each is tried and taken back. The first that is forced stands alone."""
        editor, found = self.editor, []
        for proposal in self.proposals(node):
            if proposal.forced:
                return [Applied(proposal, 0)]
            mark, gain = editor.mark, self._apply(proposal)
            alike = _outline(editor.added) == _outline(editor.removed)
            found += [Applied(proposal, gain)] * (not alike or editor.added[-1].op != node.op)
            editor.undo(mark)
        return sorted(found, key=lambda item: -item.gain)

    def _explore(self, first: Proposal) -> list[Node]:
        """Go on greedily from a step that does not pay, and return to the best point on the way."""
        editor, start = self.editor, len(self.applied)
        best, total, changed = (0, editor.mark, start), 0, list[Node]()
        pending: collections.deque[tuple[Node, Pattern | None]] = collections.deque()
        proposal: Proposal | None = first
        while proposal and len(self.applied) < start + _STEPS:
            if (total := total + self._take(proposal)) > best[0]:
                best = total, editor.mark, len(self.applied)
            changed += self._nearby(_REACH)
            # Beside them and their readers, only the same step is tried. It may free what all read.
            new = {*editor.added, *self._readers(v for n in editor.added for v in n.results)}
            pending += [(n, None if n in new else proposal.pattern) for n in self._nearby(1)]
            proposal = None
            while pending and not proposal:
                proposal = self._next_step(*pending.popleft())
        editor.undo(best[1])
        del self.applied[best[2] :]
        return changed if best[0] else []

    def _next_step(self, node: Node, only: Pattern | None) -> Proposal | None:
        for proposal, gain in self._ranked(node) if node in self.editor.places else ():
            if gain > 0 or (proposal.pattern.enables and only in (None, proposal.pattern)):
                return proposal
        return None

    def _take(self, proposal: Proposal) -> int:
        self.applied.append(Applied(proposal, gain := self._apply(proposal)))
        return gain

    def _apply(self, proposal: Proposal) -> int:
        root, editor = proposal.root, self.editor
        known = [value.twin() for value in root.results]
        nodes = instantiate(proposal.graph, proposal.operands, root.results)
        for result, earlier in zip(root.results, known):
            result.learn(earlier)
        worst = max(value.not_finite for value in (*proposal.operands, *known))
        for node in nodes:
            _label(node, proposal)
            for value in node.results:
                value.hint = value.name or f"{node.name}_output"
                if worst and value not in root.results and dtypes.is_float(value.element):
                    value.not_finite = worst
                value.exactness = max(value.exactness, *(own.exactness for own in known))
        editor.replace(root, nodes)
        before, after = (sum(map(self.price, side)) for side in (editor.removed, editor.added))
        gain = before - after - proposal.handicap
        if not proposal.pattern.enables and self._repeats_a_product(proposal):
            return min(gain, 0)
        if proposal.favoured:
            proposal.allowance = max(1 - gain, 0)
            return gain + proposal.allowance
        # The same work in another shape is within what a table of costs can tell apart.
        same = proposal.pattern.enables and len(editor.added) >= len(editor.removed)
        return min(gain, 0) - 1 if same and gain < before * _CLEAR_GAIN else gain

    def _repeats_a_product(self, proposal: Proposal) -> bool:
        """Its weights would be stored twice, which no table prices."""
        left = {part.op for part in proposal.parts if part in self.editor.places}
        return any(node.op in left and info_of(node.op).products for node in self.editor.added)

    def _nearby(self, reach: int) -> list[Node]:
        """Those that may match anew, or that are now the last readers of a tensor."""
        editor = self.editor
        found = layer = dict.fromkeys((*editor.added, *editor.rewired))
        for _ in range(reach):
            layer = self._readers(value for node in layer for value in node.results)
            found = found | layer
        for node in editor.removed if reach > 1 else ():
            found = found | editor.watchers.get(node, {})
        read = (v for node in editor.removed for v in node.operands)
        return list(found | self._readers(v for v in read if not v.is_constant))

    def _readers(self, values: Iterable[Value]) -> dict[Node, None]:
        each = (zip(self.editor.readers(value), range(_FAN_OUT)) for value in values)
        return {node: None for readers in each for node, _ in readers}


def _outline(nodes: list[Node]) -> collections.Counter[object]:
    """Equal for a proposal that writes again what was there."""
    return collections.Counter(
        (
            node.op,
            attributes_key(node.attributes),
            *(v.dims for v in (*node.operands, *node.results)),
        )
        for node in nodes
    )


def _label(node: Node, proposal: Proposal) -> None:
    """A node that goes on in another form keeps its name, its notes and its weights' names."""
    namesakes = (part for part in proposal.parts if part.op == node.op and not proposal.forced)
    if (part := next(namesakes, None)) is None:
        stem = (proposal.source or proposal.root).label
        node.name, node.origin = f"{stem}/{schema.parts(node.op)[1]}", None
        node.source = proposal.source
        return
    node.name, node.source = part.label, part.source
    node.origin = getattr(part.origin, "edited", None)
    for new, old in zip(node.operands, part.operands):
        new.hint = new.hint or (old.hint and f"{old.hint}_new")
