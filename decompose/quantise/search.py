"""Finding where rounding harms the outputs, and widening as few nodes there as will do."""

from __future__ import annotations

import bisect
import collections
import functools
import heapq
import math
from collections.abc import Iterator

import numpy as np

from decompose.ir.node import Node
from decompose.ir.op_info import info_of
from decompose.ir.quantisation import QUANTISE
from decompose.ir.value import Value
from decompose.options import Progress
from decompose.quantise.codebook import HEADROOM
from decompose.quantise.plan import Plan
from decompose.quantise.scheme import Precision
from decompose.quantise.switchboard import Site, Switchboard

HARMS = "rounding there harms the outputs most"
_TURNS = 4
_ROOMS = 0.3, 0  # of the mean harm, which each tensor may add
_SPARE, _GAIN = 0.03, 0.9  # so much of the work is widened for nothing but a lesser error
_WORK, _ELEMENT = 6e11, 30  # of all trials and of one element, in multiplications
_FEWEST_RUNS, _MOST_RUNS, _FEWEST_PASSES = 96, 640, 4
_GROUPED = 4  # 16-bit weights in groups are this much slower still
_CONVERTING = 3  # an element is read in one byte and written in two
_USUAL = 0.75  # few samples do not show every harm, so this quantile is added to each
_UNNOTICED = 0.005  # an error
_CONVERSION = Node(QUANTISE, [], [])
_NEAR_THE_BEST, _HELPS = 1.1, 0.8
Wanted = dict[Node, Precision]
Harms = dict[Site, float]


def harms_of(board: Switchboard, plan: Plan, progress: Progress, seed: int) -> Harms:
    """The square of the error that each site would cause alone.

    Squares add up. So where there are more sites than runs, they are tried in groups that are
    drawn anew for each sample, and the sums are taken apart by expectation-maximisation.
    """
    network, sites = plan.network, [site for site in board.sites if site.rounds(plan)]
    products = (info.products(n) for n in network.nodes if (info := info_of(n.op)).products)
    work = sum(products) + _ELEMENT * sum(size.known_elements for size in network.sizes.values())
    runs = int(np.clip(_WORK // (work + 1), _FEWEST_RUNS, _MOST_RUNS))
    passes = max(runs // max(len(sites), 1), _FEWEST_PASSES)
    width = max(min(runs // passes, len(sites)), 1)
    passes = min(passes, len(board.truths)) if width >= len(sites) else passes
    random, settings = np.random.default_rng(seed), board.settings(plan)
    groups = np.array([random.permutation(len(sites)) % width for _ in range(passes)])
    sums = np.zeros((passes, width))
    for turn, group in progress(list(np.ndindex(passes, width)), "weighing the roundings"):
        on = {site for site, own in zip(sites, groups[turn]) if own == group}
        sums[turn, group] = board.squares(
            settings, on, (turn + seed * passes) % len(board.truths)
        ).sum()
    harms = np.full(len(sites), sums.mean() + 1e-30)
    for _ in range(100):
        expected = (np.bincount(own, harms, width) + 1e-30 for own in groups)
        harms *= np.mean([(seen / due)[own] for seen, due, own in zip(sums, expected, groups)], 0)
    return dict(zip(sites, map(float, harms)))


def widened(
    board: Switchboard, plan: Plan, aims: np.ndarray, for_floats: np.ndarray, progress: Progress
) -> tuple[Plan, Harms]:
    """With the harms that are left. `aims` are for the errors of the watched tensors. Floats
    are the last resort, and have aims of their own.

    Great harms hide the lesser ones, so those are weighed again once the worst are cured.
    """
    harms = harms_of(board, plan, progress, 0)
    for turn in range(1, _TURNS + 1):
        ladder = _Ladder(board, plan, harms, aims)
        if not (needed := ladder.needed()):
            needed = (ladder := _Ladder(board, plan, harms, for_floats, floats=True)).needed()
        if not needed:
            break
        plan = ladder.after(needed if turn > 1 else -(-needed * 2 // 3))
        if turn == _TURNS or (board.errors(plan)[:, 0] <= aims).all():
            break
        earlier, harms = harms, harms_of(board, plan, progress, turn)
        kept = (s for s in harms if s.precision(plan) == s.precision(ladder.after(0)))
        harms |= {site: (harms[site] + earlier[site]) / 2 for site in kept}
    harms = {
        s: harm for s, harm in harms.items() if s.precision(plan) == s.precision(ladder.after(0))
    }
    ladder = _Ladder(board, plan, harms, aims)
    final = ladder.after(ladder.cheap())
    return final, {s: harm for s, harm in harms.items() if s.precision(final) == s.precision(plan)}


def leave_room(board: Switchboard, plan: Plan, harms: Harms, limits: np.ndarray) -> None:
    """For inputs beyond the samples, wherever coarser steps do little harm."""
    count, rooms = max(len(harms), 1), dict[tuple[Value, bool], float]()
    for share in _ROOMS:
        allowed = (share * sum(harms.values()) + _UNNOTICED**2) / count
        for site, harm in harms.items():
            wide = "16" in plan.scheme.name(site.precision(plan))
            bare = harm / (HEADROOM**2 if wide else 1) + 1e-30  # the harm with no room
            rooms |= {(site.value, wide): math.sqrt(1 + allowed / bare)} if site.value else {}
        plan.book.leave_room(rooms)
        if not share or (board.errors(plan, 0)[:, 0] <= limits).all():
            break


class _Ladder:
    """Ever wider plans."""

    def __init__(
        self, board: Switchboard, plan: Plan, harms: Harms, aims: np.ndarray, floats: bool = False
    ) -> None:
        self._plan, self._aims = plan, aims
        self._steps = list(_by_worth(plan, harms, floats))
        self._errors = functools.cache(lambda count: board.errors(self.after(count)))

    def after(self, count: int) -> Plan:
        wanted = {node: p for step, _ in self._steps[:count] for node, p in step.items()}
        return _without_idle_conversions(self._plan.with_at_least(wanted, HARMS))

    def needed(self) -> int:
        """Where the aims are out of reach, it comes close to the best."""

        def excess(count: int) -> float:
            return (self._errors(count)[:, 0] / self._aims).max(initial=0)

        if excess(0) <= 1 or (best := excess(len(self._steps))) > max(excess(0) * _HELPS, 1):
            return 0
        enough = 1 if best <= 1 else best * _NEAR_THE_BEST
        return bisect.bisect_left(range(len(self._steps)), True, key=lambda n: excess(n) <= enough)

    def cheap(self) -> int:
        """As far as the model stays nearly all in its type, if that is a clear gain."""
        count = sum(spent <= _SPARE for _, spent in self._steps)
        before, later = (self._errors(n)[:, 1].max(initial=0) for n in (0, count))
        return count * bool(before > self._aims.max(initial=0) / 8 and later < before * _GAIN)


def _without_idle_conversions(plan: Plan) -> Plan:
    """Narrow nodes between wide ones are widened too, where converting would cost more."""
    import networkx

    network, links, prices = plan.network, plan.network.links, _prices(plan)
    usual = plan.scheme.rules.costs_of(_CONVERSION)
    narrow = {node for node in plan.precisions if "8" in plan.scheme.name(plan.of(node))}
    graph: networkx.Graph[Node] = networkx.Graph()
    graph.add_nodes_from(narrow)
    borders = collections.defaultdict(set)
    for reader in plan.precisions:
        for value in network.varying(reader):
            ends = [
                n for n in (links.producer(value), reader) if n and plan.of(n) < Precision.FLOAT
            ]
            if len(ends) == 2 and narrow.issuperset(ends):
                graph.add_edge(*ends)
            elif len(ends) == 2:
                for node in narrow.intersection(ends):
                    borders[node].add(value)
    idle: list[Node] = []
    for nodes in networkx.connected_components(graph):
        elements = sum(
            network.sizes[v].known_elements for v in set().union(*(borders[n] for n in nodes))
        )
        if elements * _CONVERTING * (usual.element + usual.tiled) >= sum(
            prices[n][1] - prices[n][0] for n in nodes
        ):
            idle += nodes
    return plan.raised(idle, Precision.WIDE, HARMS)


def _cure(site: Site, plan: Plan, floats: bool) -> Wanted:
    """The next wider type for its nodes. Layers with weights stay quantised."""
    scheme, now = plan.scheme, site.precision(plan)
    if site.is_weights:
        wanted = Precision.FULL
    else:
        wanted = Precision.WIDE if "8" in scheme.name(now) else Precision.FLOAT
    able = {node: scheme.at_least(wanted, node.op) for node in site.nodes}
    may_float = (n for n in able if floats and (n.source or not scheme.rules.facts.integer_only))
    barred = able.keys() - {node for node in may_float if not plan.network.has_weights(node)}
    return {n: p for n, p in able.items() if p < Precision.FLOAT or n not in barred}


def _prices(plan: Plan) -> dict[Node, list[float]]:
    """By precision: the part of each node's cost that grows with the width of its numbers."""
    network, found = plan.network, {}
    for node in plan.precisions:
        costs, count = plan.scheme.rules.costs_of(node), info_of(node.op).products
        usual = plan.scheme.rules.costs_of(_CONVERSION)
        elements = sum(network.sizes.get(value, value).known_elements for value in node.results)
        stored = sum(v.known_elements for v in node.operands if v.is_constant and count)
        work = 2 * elements * (usual.element + usual.tiled) + (
            count(node) * costs.product if count else 0
        )
        weights = stored * (usual.element + usual.tiled)
        narrow = work * (1 + ("16" in plan.scheme.name(Precision.ASKED))) + weights
        passes = (
            costs.wide_weights * (_GROUPED if node.attributes.get("group", 1) > 1 else 1)
            if count
            else 1
        )
        wide = 2 * work + weights
        found[node] = [narrow, wide, wide * passes, 2 * wide * passes]
    return found


def _by_worth(plan: Plan, harms: Harms, floats: bool) -> Iterator[tuple[Wanted, float]]:
    """Each time the cure that removes the most harm for what it adds to those before."""
    sites, reached = list(harms), dict(plan.precisions)
    cures = [_cure(site, plan, floats) for site in sites]
    touching = collections.defaultdict(list)
    for number, node in ((n, node) for n, cure in enumerate(cures) for node in cure):
        touching[node].append(number)
    prices = _prices(plan)
    usual = np.quantile([*harms.values(), 0], _USUAL)

    def rise(wanted: Wanted) -> float:
        return sum(max(prices[n][p] - prices[n][reached[n]], 0) for n, p in wanted.items())

    def entry(number: int) -> tuple[float, int]:
        return -(harms[sites[number]] + usual) / (rise(cures[number]) + 1e-9), number

    widened = (node for node, reason in plan.reasons.items() if reason == HARMS)
    spent = sum(prices[node][reached[node]] - prices[node][0] for node in widened)
    whole = sum(own[0] for own in prices.values()) or 1
    heap, taken = sorted(map(entry, range(len(sites)))), set()
    while heap:
        if (number := heapq.heappop(heap)[1]) not in taken:
            taken.add(number)
            if step := {n: p for n, p in cures[number].items() if p > reached[n]}:
                spent += rise(step)
                reached |= step
                yield step, spent / whole
            for other in {other for node in step for other in touching[node]} - taken:
                heapq.heappush(heap, entry(other))
