"""Replacing one node of each combination that the target excludes.

They are sought in the legalised graph, since most arise where two replacements meet.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator

from decompose.errors import Refusal
from decompose.ir.node import Graph, Node
from decompose.passes.legalise.lowering import Legaliser
from decompose.passes.state import Fitting
from decompose.planning.planner import Lowering, Planner
from decompose.targets.faults import Exclusion, exclusion

_MAX_ROUNDS = 6  # a replacement may form another combination
Plan = tuple[Lowering, Graph]


def break_combinations(fitting: Fitting) -> None:
    entries = [entry for entry in map(exclusion, fitting.rules.facts.exclude) if entry.steps[1:]]
    tried: set[tuple[str, str]] = set()

    @functools.cache
    def planner(op: str) -> Planner:
        return Planner(fitting.tracer, dataclasses.replace(fitting.planner.target, without=op))

    for _ in range(_MAX_ROUNDS):
        plans: dict[Node, Plan] = {}
        for entry, nodes in _combinations(fitting, entries):
            movable = nodes[-1:] if entry.side_by_side else nodes
            if plans.keys().isdisjoint(movable):
                fresh = [n for n in movable if (entry.text, _stem(n)) not in tried]
                plans |= _cheapest(fresh, planner, fitting.planner.target.cost)
        if not plans:
            break
        tried.update((entry.text, node.label) for node in plans for entry in entries)
        Legaliser(fitting, plans).run()
        fitting.graph.relink()
    for entry, nodes in _combinations(fitting, entries):
        reason = f"{fitting.rules.name} fails on {entry.text}, and no pattern avoids that"
        fitting.blocked.setdefault(nodes[-1], Refusal(reason))


def _stem(node: Node) -> str:
    """The label of the node that this one replaced."""
    return node.label.rpartition("/")[0]


def _combinations(
    fitting: Fitting, entries: list[Exclusion]
) -> Iterator[tuple[Exclusion, list[Node]]]:
    kept = set(fitting.kept)
    for node in fitting.graph.walk() if entries else ():
        for entry in entries:
            matches = entry.matches(node, fitting.graph.links)
            yield from ((entry, nodes) for nodes in matches if kept.isdisjoint(nodes))


def _cheapest(
    nodes: list[Node], planner: Callable[[str], Planner], cost: Callable[[Node], float]
) -> dict[Node, Plan]:
    """The node whose replacement is the most accurate, and then adds the least work."""
    options = []
    for node in reversed(nodes):
        plan = planner(node.op).accepted(node, Refusal("it is to be replaced"))
        if isinstance(plan, tuple):
            looseness, work = plan[0].cost
            # A toolchain may see through another name for the node, such as Sum for Add.
            renames = len(plan[1].nodes) == 1 and node is not nodes[-1]
            options.append(((looseness, renames, work - cost(node)), {node: plan}))
    return min(options, key=lambda option: option[0])[1] if options else {}
