"""What the rewriter is offered at a node: by expressions, and by a target's exclusions."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Hashable, Iterator, Sequence

from decompose.authoring import Pattern
from decompose.errors import Refusal
from decompose.ir import terms
from decompose.ir.editor import Editor
from decompose.ir.node import Graph, Node, Source, copy_graph, instantiate
from decompose.ir.site import Site
from decompose.ir.terms import Match, Term
from decompose.ir.value import Value
from decompose.planning.planner import Lowering, Planner
from decompose.planning.registry import Use
from decompose.planning.replacement import Replacement
from decompose.planning.rewriter import Proposal
from decompose.planning.tracing import Tracer
from decompose.targets.faults import Exclusion

Rule = tuple[Pattern, str]  # with one of its expressions


class Matcher:
    """Proposals by `rules`, none of which touches a node that is `kept`."""

    def __init__(
        self, tracer: Tracer, rules: Sequence[Rule], editor: Editor, kept: Collection[Node] = ()
    ) -> None:
        self._tracer, self._rules, self._editor, self._kept = tracer, rules, editor, kept
        self._roots = {op for _, text in rules for op in terms.parse(text).ops}
        self._possible = functools.cache(self._possible_at)
        self._traces = _Branch()

    def __call__(self, root: Node) -> Iterator[Proposal]:
        if root.op not in self._roots or root in self._kept or root.bodies:
            return
        sources = frozenset([n.op for n in map(self._editor.producer, root.operands) if n])
        rules = self._possible(root.op, sources)
        for pattern, text in () if not rules or all(v.is_constant for v in root.results) else rules:
            for match in terms.matches(terms.parse(text), root, self._producer):
                if proposal := self._proposal(pattern, text, match):
                    yield proposal
                    break

    def _possible_at(self, op: str, sources: frozenset[str]) -> list[Rule]:
        def fits(term: Term) -> bool:
            inner = (argument for argument in term.arguments if isinstance(argument, Term))
            return op in term.ops and not any(sources.isdisjoint(part.ops) for part in inner)

        return [(pattern, text) for pattern, text in self._rules if fits(terms.parse(text))]

    def _producer(self, value: Value) -> Node | None:
        node = self._editor.producer(value)
        return None if not node or value.is_constant or node in self._kept or node.bodies else node

    def _proposal(self, pattern: Pattern, text: str, match: Match) -> Proposal | None:
        """A trace serves every match at which it would see the same."""
        root, edges = match.nodes[-1], [v for node in match.nodes for v in node.inputs]
        bound = (edges.index(v) if v in edges else None for v in match.tensors.values())
        start = self._traces[(pattern, text, *match.tensors, *bound)]
        trail = _Trail(start, match.nodes)
        while (asked := trail.branch.asks) is not None:
            trail.meet(self._producer(trail.edges[asked]))
        if not trail.branch.is_traced:
            self._trace(pattern, text, match, trail := _Trail(start, match.nodes))
        if (graph := trail.branch.graph) is None:
            for node in trail.nodes[len(match.nodes) :]:
                self._editor.watchers[node][root] = None
            return None
        operands = [trail.edges[index] for index in trail.branch.operands]
        parts = [trail.nodes[index] for index in trail.branch.parts]
        return Proposal(root, graph, operands, parts, pattern, text, root.source)

    def _trace(self, pattern: Pattern, text: str, match: Match, trail: _Trail) -> None:
        def producer(value: Value) -> Node | None:
            trail.branch.asks = trail.edges.index(value)
            trail.meet(node := self._producer(value))
            return node

        site = Site(self._tracer.inference, self._tracer.conditions, match.nodes[-1], producer)
        site.op = text
        with contextlib.suppress(Refusal):
            graph = self._tracer.trace_match(pattern, site, match.nodes[-1], match)
            end = trail.branch
            end.graph = graph
            end.operands = [trail.edges.index(site.values[x]) for x in graph.inputs]  # type: ignore[index]
            end.parts = [*map(trail.nodes.index, site.seen | dict.fromkeys(match.nodes))]
        trail.branch.is_traced = True


class _Branch(dict[Hashable, "_Branch"]):
    """What a rule did next when it had seen this much: it asked for a producer, or it ended."""

    asks: int | None = None
    is_traced = False
    graph: Graph | None = None
    operands: Sequence[int] = ()
    parts: Sequence[int] = ()

    def __missing__(self, seen: Hashable) -> _Branch:
        return self.setdefault(seen, _Branch())


class _Trail:
    """The nodes that a rule has met, and their tensors, by position."""

    def __init__(self, start: _Branch, nodes: Sequence[Node]) -> None:
        self.branch, self.nodes, self.edges = start, list[Node](), list[Value]()
        self._places: dict[Value, int] = {}
        for node in nodes:
            self.meet(node)

    def meet(self, node: Node | None) -> None:
        own = [*node.operands, *node.results] if node else []
        places = [self._places.setdefault(v, at) for at, v in enumerate(own, len(self.edges))]
        self.nodes += [node] if node else []
        self.edges += own
        self.branch = self.branch[(node and node.signature, *places)]


def as_replacement(proposal: Proposal, plan: Lowering | None = None) -> Replacement:
    """The parts as one node whose meaning is a graph, beside what is to stand for them."""
    root, made = proposal.root, {v: node for node in proposal.parts for v in node.results}
    cone: dict[Node, None] = {}

    def visit(node: Node) -> None:
        for source in (made[v] for v in node.operands if v in made and made[v] not in cone):
            visit(source)
        cone[node] = None

    visit(root)
    inputs = Graph([], [*cone], proposal.operands).captures()
    results = [value.twin() for value in root.results]
    nodes = [*list(cone)[:-1], *instantiate(proposal.graph, proposal.operands, results)]
    new = Graph(inputs, Graph([], nodes, results).live_nodes(), results)
    original, new = (copy_graph(graph, {}) for graph in (Graph(inputs, [*cone], root.results), new))
    node = Node(proposal.text, [*original.inputs], [*original.outputs], {}, root.label)
    plan, use = plan or Lowering(new, ()), Use(proposal.pattern, proposal.text, root.data_type)
    lowering = dataclasses.replace(plan, graph=new, uses=(use, *plan.uses))
    return Replacement(node, original, lowering, [value.name for value in inputs])


class Breaker:
    """Proposals that replace one node of a combination which the target excludes."""

    def __init__(
        self, planner: Planner, entries: Sequence[Exclusion], editor: Editor, kept: Collection[Node]
    ) -> None:
        self._entries, self._editor, self._kept = entries, editor, kept
        self._cost, self._without = planner.target.cost, functools.cache(planner.without)
        self._first = set(editor.places)
        self._tried: set[tuple[str, str]] = set()  # on new nodes, which may form another

    def combinations(self, last: Node) -> Iterator[tuple[Exclusion, list[Node]]]:
        for entry in self._entries:
            found = entry.matches(last, self._editor)
            yield from (
                (entry, nodes) for nodes in found if not any(n in self._kept for n in nodes)
            )

    def __call__(self, last: Node) -> Iterator[Proposal]:
        """Of the node whose replacement is the most accurate, and then adds the least work."""
        for entry, nodes in self.combinations(last):
            options = []
            for node in nodes[-1:] if entry.side_by_side else nodes[::-1]:
                fresh = (
                    node in self._first or (entry.text, Source.of(node).label) not in self._tried
                )
                plan = fresh and self._without(node.op).accepted(node, Refusal("it is to go"))
                if isinstance(plan, tuple):
                    # A toolchain may see through another name for the node, such as Sum for Add.
                    renames, cost = len(plan[1].nodes) == 1 and node is not last, plan[0].cost
                    options.append(
                        ((cost.looseness, renames, cost.work - self._cost(node)), node, plan)
                    )
            if options:
                _, node, plan = min(options, key=lambda option: option[0])
                self._tried.update(
                    [(entry.text, Source.of(node).label)] * (node not in self._first)
                )
                yield lowered_to(node, *plan)


def lowered_to(node: Node, plan: Lowering, graph: Graph) -> Proposal:
    about = plan.patterns[0], node.op, Source.of(node)
    replacement = Replacement.of(node, plan)
    return Proposal(node, graph, node.operands, [node], *about, True, replacement=replacement)
