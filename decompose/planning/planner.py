"""From a node that the target rejects to a graph of nodes that it takes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from decompose.authoring import Pattern
from decompose.errors import Refusal, Remedy
from decompose.ir.node import Graph, Mapping, Node, copy_graph, copy_node, instantiate
from decompose.ir.value import NotFinite, Value
from decompose.planning.cost import FREE, Cost, Looseness
from decompose.planning.explanation import explain
from decompose.planning.registry import Use
from decompose.planning.search import Goal, Search, looseness_of
from decompose.planning.sightings import Sightings
from decompose.planning.target_model import TargetModel
from decompose.planning.tracing import Tracer, risk_of

_HOPELESS = 20  # a plan estimated at this many times the best one's work is not worth timing
MAX_REJECTED = 12  # plans for one node
ESTIMATE_MARGIN = 4  # a pattern's own estimate of its size may be this many times too low


@dataclasses.dataclass(frozen=True, eq=False)
class Lowering:
    """A complete plan. The graph reads the node's operands and gives its results."""

    graph: Graph
    uses: tuple[Use, ...]  # the outermost first
    cost: Cost = FREE
    risks: tuple[str, ...] = ()  # what approximate=True let pass, besides stated errors

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return tuple(dict.fromkeys(use.pattern for use in self.uses))

    @property
    def finite_only(self) -> bool:
        return any(pattern.finite for pattern in self.patterns)

    @property
    def takes_infinity(self) -> bool:
        return all(pattern.takes_infinity or not pattern.finite for pattern in self.patterns)

    def why_unfit(self, node: Node, sightings: Sightings | None) -> Refusal | None:
        seen = sightings.at(node) if sightings and self.finite_only else NotFinite.NEVER
        if seen is NotFinite.NEVER or (seen is NotFinite.INFINITY and self.takes_infinity):
            return None
        what = "NaN" if seen is NotFinite.NAN else "infinity"
        return Refusal(
            f"a sample or a constant brings {what} to it, and its forms need finite values"
        )

    @property
    def error(self) -> float:
        return sum(pattern.error for pattern in self.patterns)


Chooser = Callable[[Sequence[Lowering]], Lowering]


class Planner:
    """Plans once per distinct node. `choose` may prefer a rival to the cheapest plan."""

    def __init__(
        self,
        tracer: Tracer,
        target: TargetModel,
        choose: Chooser | None = None,
        banned: frozenset[Use] = frozenset(),
    ) -> None:
        self._tracer, self.target, self._choose = tracer, target, choose
        self._search = Search(tracer, target, banned)
        self._plans: dict[Goal, Lowering | Refusal] = {}
        self._narrowed: dict[frozenset[Use], Planner] = {}

    def plan(self, node: Node, illegality: Refusal) -> Lowering | Refusal:
        goal = self._search.goal(dataclasses.replace(node, origin=None))
        if goal.illegality is None:  # it is this very node that is illegal, not its kind
            goal = Goal(node, illegality, self._tracer.registry.tiers(node.op))
        if goal not in self._plans:
            plan = self._solve(goal)
            if self._choose and isinstance(plan, Lowering) and (rivals := self._rivals(node, plan)):
                plan = self._choose([plan, *rivals])
            self._plans[goal] = plan
        return self._plans[goal]

    def without(self, op: str) -> Planner:
        return Planner(self._tracer, dataclasses.replace(self.target, without=op))

    def takes(self, node: Node) -> bool:
        dialect = self.target.dialect
        return not (dialect.why_illegal(node) or dialect.rules.why_left_illegal(node))

    def price(self, node: Node, lowers: bool = True) -> int:
        """Its cost once it is lowered, as one number in which accuracy counts before work."""
        if all(value.is_constant for value in node.results):
            return 0
        if illegality := self.target.why_illegal(node):
            plan = self.plan(node, illegality) if lowers and node.op != "Identity" else illegality
            cost = plan.cost if isinstance(plan, Lowering) else Cost(Looseness.IMPOSSIBLE, 0)
        else:
            stuck = self.target.dialect.rules.why_left_illegal(node)
            cost = Cost(Looseness.IMPOSSIBLE if stuck else Looseness.EXACT, self.target.cost(node))
        return _penalty(cost.looseness) + round(cost.work)

    def handicap(self, pattern: Pattern, node: Node) -> int:
        return _penalty(self.target.rank(looseness_of(pattern, node)))

    def lowered(self, graph: Graph) -> Lowering | Refusal:
        """With each node that the target lacks replaced by its plan."""
        nodes, plans = list[Node](), list[Lowering]()
        for node in (graph := copy_graph(graph, {})).nodes:
            plan = (illegality := self.target.why_illegal(node)) and self.plan(node, illegality)
            if isinstance(plan, Refusal):
                return plan
            nodes += instantiate(plan.graph, node.operands, node.results) if plan else [node]
            plans += filter(None, [plan])
        uses = dict.fromkeys(use for plan in plans for use in plan.uses)
        risks = tuple(risk for plan in plans for risk in plan.risks)
        return Lowering(Graph(graph.inputs, nodes, graph.outputs), tuple(uses), risks=risks)

    def accepted(self, node: Node, illegality: Refusal) -> tuple[Lowering, Graph] | Refusal:
        """The best plan that the target accepts at this place, and the graph to put there."""
        if isinstance(best := self.plan(node, illegality), Refusal):
            return best
        rejections: dict[Lowering, Refusal] = {}
        for plan in itertools.islice(self._in_order(node, illegality, best), MAX_REJECTED):
            if unfit := plan.why_unfit(node, self.target.sightings):
                continue
            try:
                return plan, self.target.accept(node, plan.graph)
            except Refusal as rejection:
                rejections[plan] = rejection.with_traceback(None)
        for concede, plan in itertools.product(self.target.concessions, rejections):
            with contextlib.suppress(Refusal):
                return plan, concede(node, plan.graph)
        return next(iter(rejections.values()), None) or cast(Refusal, unfit)

    def _in_order(self, node: Node, illegality: Refusal, best: Lowering) -> Iterator[Lowering]:
        """Distinct plans by rising cost. Each lacks one more use of a plan before it."""
        pending: list[tuple[Lowering, frozenset[Use]]] = [(best, frozenset())]
        seen = {best.uses}
        while pending:
            pending.sort(key=lambda item: item[0].cost)
            plan, banned = pending.pop(0)
            yield plan
            for fewer in (banned | {use} for use in plan.uses):
                if fewer not in self._narrowed:
                    self._narrowed[fewer] = Planner(self._tracer, self.target, None, fewer)
                other = self._narrowed[fewer].plan(node, illegality)
                if isinstance(other, Lowering) and other.uses not in seen:
                    seen.add(other.uses)
                    pending.append((other, fewer))

    def _rivals(self, node: Node, best: Lowering) -> list[Lowering]:
        """The plans that start with another pattern of its tier, and are as accurate."""
        first = best.patterns[0]
        tier = next(tier for tier in self._tracer.registry.tiers(node.op) if first in tier)
        plans = (self.plan_with(pattern, node) for pattern in tier if pattern is not first)
        return [
            plan
            for plan in plans
            if isinstance(plan, Lowering)
            and plan.cost.looseness <= best.cost.looseness
            and plan.cost.work <= best.cost.work * _HOPELESS
        ]

    def plan_with(self, pattern: Pattern, node: Node) -> Lowering | Refusal:
        """The best plan that starts with `pattern`."""
        return self._solve(Goal(node, Refusal("it is to be replaced"), [[pattern]]))

    def _solve(self, goal: Goal) -> Lowering | Refusal:
        self._search.solve(goal)
        if goal.best is None:
            return explain(goal)
        try:
            self._tracer.builder(goal.node).reserve(nodes=_node_count(goal))
        except Refusal as refusal:
            return refusal
        graph = Graph([value.twin() for value in goal.node.operands], [], [])
        graph.outputs = _flatten(goal, graph.inputs, graph.nodes)
        graph.nodes = graph.live_nodes()
        steps = [(g.best.pattern, g.node) for g in goal.chosen() if g.best]
        uses = dict.fromkeys(Use(pattern, node.op, node.data_type) for pattern, node in steps)
        risks = dict.fromkeys(risk.reason for step in steps if (risk := risk_of(*step)))
        return Lowering(graph, tuple(uses), goal.cost, tuple(risks))

    def needs(self, node: Node) -> dict[Remedy, int] | Refusal:
        """The limits under which the node's best plan can be built, for a sizing tracer."""
        goal = self._search.goal(dataclasses.replace(node, origin=None))
        self._search.solve(goal)
        if goal.best is None:
            return explain(goal) if goal.illegality else {}
        traces = [chosen.best.trace for chosen in goal.chosen() if chosen.best]
        needs = {limit: max(trace.needs[limit] for trace in traces) for limit in traces[0].needs}
        needs[Remedy.MAX_NODES] = max(needs[Remedy.MAX_NODES], _node_count(goal))
        margin = ESTIMATE_MARGIN if any(trace.scale > 1 for trace in traces) else 1
        return {limit: amount * margin for limit, amount in needs.items()}


def _penalty(looseness: Looseness) -> int:
    return 10 ** (12 + 3 * looseness) if looseness else 0


def work_in(price: int) -> int:
    """Of a price or a difference of two, without what accuracy counts for."""
    step = _penalty(Looseness.WITHIN_ROUNDING)
    return (price + step // 2) % step - step // 2


def _node_count(root: Goal) -> int:
    @functools.cache
    def count(goal: Goal) -> float:
        if goal.best is None:
            return 1
        return goal.best.trace.scale * sum(count(g) * n for g, n in goal.best.counts.items())

    return round(count(root))


def _flatten(goal: Goal, operands: list[Value], nodes: list[Node]) -> list[Value]:
    assert goal.best is not None
    trace = goal.best.trace.graph
    mapping: Mapping = dict(zip(trace.inputs, operands, strict=True))
    for node, child in zip(trace.nodes, goal.best.goals):
        if child.illegality is None:
            nodes.append(copy_node(node, mapping))
        else:
            inner = [mapping.get(value, value) for value in node.operands]
            mapping.update(zip(node.results, _flatten(child, inner, nodes)))
    return [mapping.get(value, value) for value in trace.outputs]
