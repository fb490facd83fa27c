"""What wider types cost, and the order in which they are worth that."""

from __future__ import annotations

import collections
import heapq
from collections.abc import Iterator

import numpy as np

from decompose.ir.node import Node
from decompose.ir.op_info import info_of
from decompose.ir.quantisation import QUANTISE
from decompose.quantise.harms import Harms
from decompose.quantise.plan import Plan
from decompose.quantise.scheme import Precision
from decompose.quantise.switchboard import Site

HARMS = "rounding there harms the outputs most"
_GROUPED = 4  # 16-bit weights in groups are this much slower still
_CONVERTING = 3  # an element is read in one byte and written in two
_USUAL = 0.75  # few samples do not show every harm, so this quantile is added to each
Wanted = dict[Node, Precision]


def by_worth(plan: Plan, harms: Harms, floats: bool) -> Iterator[tuple[Wanted, float]]:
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


def without_idle_conversions(plan: Plan) -> Plan:
    """Narrow nodes between wide ones are widened too, where converting would cost more."""
    import networkx

    network, scheme, prices = plan.network, plan.scheme, _prices(plan)
    narrow = {node for node in plan.precisions if "8" in scheme.name(plan.of(node))}
    graph: networkx.Graph[Node] = networkx.Graph()
    graph.add_nodes_from(narrow)
    borders = collections.defaultdict(set)
    for reader, value in ((n, v) for n in plan.precisions for v in network.varying(n)):
        ends = {n for n in (network.links.producer(value), reader) if n}
        if len(ends) == 2 and ends <= narrow:
            graph.add_edge(*ends)
        elif len(ends) == 2 and Precision.FLOAT not in map(plan.of, ends):
            for node in ends & narrow:
                borders[node].add(value)
    idle: list[Node] = []
    for nodes in networkx.connected_components(graph):
        converted = {value for node in nodes for value in borders[node]}
        elements = sum(network.sizes[value].known_elements for value in converted)
        rise = sum(prices[n][Precision.WIDE] - prices[n][Precision.ASKED] for n in nodes)
        able = all(scheme.at_least(Precision.WIDE, n.op) is Precision.WIDE for n in nodes)
        idle += nodes if able and elements * _CONVERTING * _byte_price(plan) >= rise else ()
    return plan.raised(idle, Precision.WIDE, HARMS)


def _cure(site: Site, plan: Plan, floats: bool) -> Wanted:
    """The next wider type for its nodes. Layers with weights stay quantised."""
    scheme, now = plan.scheme, site.precision(plan)
    if site.is_weights:
        is_narrow = site.nodes[0].op in scheme.rules.facts.narrow_constants
        wanted = Precision.FLOAT if is_narrow else Precision.FULL
    else:
        wanted = Precision.WIDE if "8" in scheme.name(now) else Precision.FLOAT
    able = {node: scheme.at_least(wanted, node.op) for node in site.nodes}
    may_float = (n for n in able if floats and (n.source or not scheme.rules.facts.integer_only))
    barred = able.keys() - {node for node in may_float if not plan.network.has_weights(node)}
    return {n: p for n, p in able.items() if p < Precision.FLOAT or n not in barred}


def _byte_price(plan: Plan) -> float:
    costs = plan.scheme.rules.costs_of(Node(QUANTISE, [], []))
    return costs.element + costs.tiled


def _prices(plan: Plan) -> dict[Node, list[float]]:
    """By precision: the part of each node's cost that grows with the width of its numbers."""
    sizes, byte, found = plan.network.sizes, _byte_price(plan), {}
    for node in plan.precisions:
        work = 2 * byte * sum(sizes.get(value, value).known_elements for value in node.results)
        weights, passes = 0.0, 1.0
        if products := info_of(node.op).products:
            costs = plan.scheme.rules.costs_of(node)
            work += products(node) * costs.product
            weights = byte * sum(v.known_elements for v in node.operands if v.is_constant)
            passes = costs.wide_weights * (_GROUPED if node.attributes.get("group", 1) > 1 else 1)
        wide = 2 * work + weights
        asked = wide if "16" in plan.scheme.name(Precision.ASKED) else work + weights
        found[node] = [asked, wide, wide * passes, 2 * wide * passes]
    return found
