"""Saying why a node has no lowering, and which argument would give it one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from decompose.errors import Refusal
from decompose.ir.schema import plain
from decompose.planning.search import Goal, Option

if TYPE_CHECKING:
    import networkx

_MAX_LISTED = 3


def explain(root: Goal) -> Refusal:
    assert root.illegality is not None
    needs = _needs(root)
    if way_out := _way_out(root, needs):
        owner, refusal = way_out
        through = "" if owner is root else f"it needs {plain(owner.node.op)}, where "
        return Refusal(through + refusal.reason, refusal.remedy, refusal.amount)
    reasons = list(dict.fromkeys(r.reason for r in root.refusals if r.reason))[:_MAX_LISTED]
    if lacking := _lacking(root):
        reasons.insert(0, lacking)
    if root.cut_short:
        reasons.insert(0, root.cut_short)
    if not reasons:
        reasons = ["no pattern gets round that" if root.options else "it has no pattern"]
    return Refusal(f"{root.illegality.reason}, and {'; or '.join(reasons)}")


def _missing(option: Option) -> list[Goal]:
    """The parts that were looked into and have no lowering."""
    return [
        goal for goal in option.counts if not goal.possible and (goal.opened or not goal.untried)
    ]


def _needs(root: Goal) -> networkx.DiGraph[Goal]:
    """An edge leads from each impossible goal to those that stand in its way."""
    import networkx

    graph: networkx.DiGraph[Goal] = networkx.DiGraph()
    graph.add_node(root)
    pending = [root]
    while pending:
        goal = pending.pop()
        for child in (child for option in goal.options for child in _missing(option)):
            if child not in graph:
                pending.append(child)
            graph.add_edge(goal, child)
    return graph


def _way_out(root: Goal, needs: networkx.DiGraph[Goal]) -> tuple[Goal, Refusal] | None:
    """The nearest refusal that an argument lifts, on a path that nothing else blocks."""
    import networkx

    ways: dict[Goal, tuple[Goal, Refusal]] = {}
    for goal in needs:
        candidates = [goal.illegality, *goal.refusals]
        if liftable := [refusal for refusal in candidates if refusal and refusal.remedy]:
            ways[goal] = goal, min(liftable, key=lambda refusal: refusal.amount)
    for goal in networkx.dfs_postorder_nodes(needs, root):
        for missing in map(_missing, goal.options):
            if missing and all(child in ways for child in missing):
                ways.setdefault(goal, ways[missing[0]])
    return ways.get(root)


def _lacking(root: Goal) -> str | None:
    alternatives: dict[str, list[Goal]] = {}
    for missing in sorted(map(_missing, root.options), key=len):
        others = [goal for goal in missing if goal.node.op != root.node.op]
        if others and len(alternatives) < _MAX_LISTED:
            names = " and ".join(sorted({plain(goal.node.op) for goal in others}))
            alternatives.setdefault(names, others)
    if not alternatives:
        return None
    goals = [goal for others in alternatives.values() for goal in others]
    why = dict.fromkeys(goal.illegality.reason for goal in goals if goal.illegality)
    return f"its patterns need {', or '.join(alternatives)} ({'; '.join(list(why)[:_MAX_LISTED])})"
