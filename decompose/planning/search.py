"""The search for the cheapest complete lowering.

A goal is a distinct node; each pattern that holds for it is an option, whose nodes are goals in
turn. Costs are settled from the cheapest up, which is safe on cycles such as Max, Where, Relu, Max.
Goals not yet looked at count as free, and only those in the best plan so far are opened.
"""

from __future__ import annotations

import collections
import dataclasses
import heapq
import math
from collections.abc import Hashable, Iterable, Iterator, Set

from decompose.authoring import Pattern
from decompose.errors import Refusal
from decompose.ir.node import Node
from decompose.planning.cost import FREE, IMPOSSIBLE, Cost, Looseness
from decompose.planning.registry import Use
from decompose.planning.target_model import TargetModel
from decompose.planning.tracing import Trace, Tracer, exceeds_rounding, risk_of

MAX_DEPTH = 10  # patterns within patterns; opening a body does not count
PATIENCE = 300  # goals opened in search of the best plan; after them, a good one will do
_HASTY_GUESS = 30  # how many times its own work an unopened goal is then taken to cost
_FINITE_MARGIN = 1.5  # how much cheaper a form must be to be worth its need of finite values
MAX_OPENED = 5000  # goals opened for one node of the model, beyond those that unrolling makes


@dataclasses.dataclass(eq=False)
class Goal:
    node: Node
    illegality: Refusal | None  # None: the target takes the node as it is
    untried: list[list[Pattern]]
    cost: Cost = IMPOSSIBLE
    own_work: float = 0  # if the target took it, once that is asked
    settled: bool = False
    opened: bool = False
    best: Option | None = None
    cut_short: str | None = None  # the limit of the search that may have hidden a plan
    options: list[Option] = dataclasses.field(default_factory=list)
    refusals: list[Refusal] = dataclasses.field(default_factory=list)

    @property
    def possible(self) -> bool:
        return self.cost < IMPOSSIBLE

    def chosen(self) -> Iterator[Goal]:
        """This goal and those of its best plan, each once."""
        seen, pending = {self}, [self]
        while pending:
            yield (goal := pending.pop())
            fresh = [g for g in (goal.best.counts if goal.best else ()) if g not in seen]
            seen.update(fresh)
            pending += reversed(fresh)


@dataclasses.dataclass(eq=False)
class Option:
    pattern: Pattern
    looseness: Looseness
    trace: Trace
    goals: list[Goal]  # one for each node of the trace
    counts: collections.Counter[Goal]
    ceiling: float = math.inf  # its work, if the toolchain fuses it again

    def cost(self) -> Cost:
        looseness = max([self.looseness, *(goal.cost.looseness for goal in self.counts)])
        # The 1 makes a goal dearer than its parts, so no best plan holds a cycle.
        work = sum(goal.cost.work * n for goal, n in self.counts.items())
        doubt = _FINITE_MARGIN if self.pattern.finite and not self.looseness else 1
        return Cost(looseness, 1 + min(work * self.trace.scale * doubt, self.ceiling))


class Search:
    """No plan of it has a use that is `banned`."""

    def __init__(self, tracer: Tracer, target: TargetModel, banned: Set[Use] = frozenset()) -> None:
        self._tracer, self._target, self._banned = tracer, target, banned
        self._goals: dict[Hashable, Goal] = {}

    def goal(self, node: Node) -> Goal:
        if (goal := self._goals.get(key := node.signature)) is None:
            illegality = self._target.why_illegal(node)
            goal = self._goals[key] = Goal(node, illegality, self._tracer.registry.tiers(node.op))
            if illegality is None:
                goal.cost, goal.settled = Cost(Looseness.EXACT, self._target.cost(node)), True
        return goal

    def solve(self, root: Goal) -> None:
        """Leave the root's best plan in `root.best`, or its cost impossible."""
        opened = 0
        while not root.settled:
            depths = _unsettled(root)
            openable = {g for g, depth in depths.items() if g.untried and depth < MAX_DEPTH}
            if exhausted := opened >= MAX_OPENED + _unrolled_goals(depths):
                openable.clear()
            _relax(list(depths), {g: self._guess(g, opened) for g in openable if not g.opened})
            if root.possible:
                frontier = [g for g in root.chosen() if g in openable and not g.opened]
            else:
                frontier = [goal for goal in depths if goal in openable and goal.opened]
                frontier = [goal for goal in frontier if not goal.possible]
            for goal in frontier:
                self._open(goal)
            opened += len(frontier)
            if not frontier:
                root.cut_short = None if root.possible else _limit_met(root, depths, exhausted)
                for goal in root.chosen():
                    goal.settled = True

    def _guess(self, goal: Goal, opened: int) -> Cost:
        if opened < PATIENCE:
            return FREE
        goal.own_work = goal.own_work or self._target.cost(goal.node)
        return Cost(Looseness.FINITE_ONLY, _HASTY_GUESS * goal.own_work)

    def _open(self, goal: Goal) -> None:
        goal.opened = True
        known = {} if goal.node.bodies else self._tracer.searched[goal.node.signature]
        for pattern in goal.untried.pop(0):
            if self._banned and Use(pattern, goal.node.op, goal.node.data_type) in self._banned:
                continue
            if pattern not in known:
                try:
                    known[pattern] = self._tracer.trace(pattern, goal.node)
                except Refusal as refusal:
                    known[pattern] = refusal.with_traceback(None)
            if isinstance(trace := known[pattern], Refusal):
                goal.refusals.append(trace)
                continue
            goals = [self.goal(node) for node in trace.graph.nodes]
            looseness = self._target.rank(looseness_of(pattern, goal.node))
            favoured = pattern.name in self._target.dialect.rules.facts.favours
            whole = favoured and not any(part.illegality for part in goals)
            ceiling = self._target.cost(goal.node) if whole else math.inf
            goal.options.append(
                Option(pattern, looseness, trace, goals, collections.Counter(goals), ceiling)
            )


def looseness_of(pattern: Pattern, node: Node) -> Looseness:
    if exceeds_rounding(pattern, node) or risk_of(pattern, node):
        return Looseness.APPROXIMATE
    if pattern.finite:
        return Looseness.FINITE_ONLY
    return Looseness.WITHIN_ROUNDING if pattern.error else Looseness.EXACT


def _unsettled(root: Goal) -> dict[Goal, int]:
    """The open questions below `root`, nearest first, with their depths."""
    depths, pending = {root: 0}, collections.deque([root])
    while pending:
        goal = pending.popleft()
        for option in goal.options:
            for child in option.counts:
                if not child.settled and child not in depths:
                    depths[child] = depths[goal] + (not goal.node.bodies)
                    pending.append(child)
    return depths


def _unrolled_goals(goals: Iterable[Goal]) -> int:
    """Each iteration of a loop may have goals of its own, and each of those its parts."""
    options = (option for goal in goals if goal.node.bodies for option in goal.options)
    return MAX_DEPTH * sum(len(option.counts) for option in options)


def _limit_met(root: Goal, depths: dict[Goal, int], exhausted: bool) -> str | None:
    """A cycle of patterns also runs into the depth limit, and hides nothing beyond it."""
    tried = {goal.node.op for goal in depths if goal.opened}
    hidden = [g for g in depths if g.untried and not g.opened]
    hidden = [goal for goal in hidden if exhausted or goal.node.op not in tried]
    _relax(list(depths), dict.fromkeys(hidden, FREE))
    hopeful = root.possible
    _relax(list(depths), {})
    if hopeful and exhausted:
        return f"the search ended at its limit of {MAX_OPENED:,} distinct nodes"
    return f"its patterns nest over {MAX_DEPTH} deep, the limit" if hopeful else None


def _relax(goals: list[Goal], unopened: dict[Goal, Cost]) -> None:
    """Knuth's form of Dijkstra's algorithm: an option costs more than each of its parts."""
    places = {goal: place for place, goal in enumerate(goals)}
    ready = [(cost, places[goal], -1) for goal, cost in unopened.items()]
    waiting: dict[tuple[int, int], int] = {}  # how many parts of an option have no cost yet
    wholes: dict[Goal, list[tuple[int, int]]] = collections.defaultdict(list)
    for goal, place in places.items():
        goal.cost, goal.best = IMPOSSIBLE, None
        for index, option in enumerate(goal.options):
            parts = [part for part in option.counts if part in places]
            waiting[place, index] = len(parts)
            for part in parts:
                wholes[part].append((place, index))
            if not parts:
                ready.append((option.cost(), place, index))
    heapq.heapify(ready)  # the first declared wins a tie
    while ready:
        cost, place, index = heapq.heappop(ready)
        if (goal := goals[place]).possible or not cost < IMPOSSIBLE:
            continue
        goal.cost, goal.best = cost, goal.options[index] if index >= 0 else None
        for whole in wholes[goal]:
            waiting[whole] -= 1
            if not waiting[whole] and not goals[whole[0]].possible:
                heapq.heappush(ready, (goals[whole[0]].options[whole[1]].cost(), *whole))
