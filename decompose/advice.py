"""Trying out the arguments that might lift a refusal, so that only those that work are named."""

from __future__ import annotations

import dataclasses
import math

from decompose.errors import Refusal, Remedy
from decompose.formats.base import Dialect
from decompose.ir.conditions import MAX_BYTES, MAX_NODES
from decompose.ir.node import Node
from decompose.planning.cost import Looseness
from decompose.planning.planner import ESTIMATE_MARGIN, Lowering, Planner
from decompose.planning.tracing import Tracer

Blocked = dict[Node, Refusal]
_LIMITS = (Remedy.MAX_NODES, Remedy.MAX_BYTES)


def try_approximating(blocked: Blocked, dialect: Dialect, tracer: Tracer) -> None:
    """Suggest approximate=True exactly where it would work."""
    loose = Tracer(tracer.registry, dataclasses.replace(tracer.conditions, approximate=True))
    planner = Planner(loose, dialect.why_illegal)
    for node, refusal in blocked.items():
        if refusal.remedy in _LIMITS or not (illegality := dialect.why_illegal(node)):
            continue
        plan = planner.plan(node, illegality)
        if not isinstance(plan, Lowering):
            blocked[node] = plan if refusal.remedy is Remedy.APPROXIMATE else refusal
        elif plan.cost.looseness is Looseness.APPROXIMATE:
            error = f"its closest form errs by up to {plan.error:.0e}, more than the type rounds"
            blocked[node] = Refusal(next(iter(plan.risks), error), Remedy.APPROXIMATE)


def limits_that_suffice(blocked: Blocked, dialect: Dialect, tracer: Tracer) -> dict[Remedy, int]:
    """One value of each limit that is too low, enough for every node at once."""
    given = tracer.conditions
    roomy = dataclasses.replace(
        given,
        sizing=True,
        max_nodes=max(given.max_nodes, MAX_NODES),
        max_bytes=max(given.max_bytes, MAX_BYTES),
    )
    planner = Planner(Tracer(tracer.registry, roomy), dialect.why_illegal)
    needed = dict.fromkeys(_LIMITS, 0)
    for node, refusal in blocked.items():
        if refusal.remedy not in _LIMITS:
            continue
        needs = planner.needs(node)
        if isinstance(needs, Refusal) or not needs:  # an estimate must do
            worst = needs if isinstance(needs, Refusal) and needs.remedy in _LIMITS else refusal
            needs = {worst.remedy or refusal.remedy: worst.amount * ESTIMATE_MARGIN}
        needed |= {limit: max(amount, needed[limit]) for limit, amount in needs.items()}
    limits = dict(zip(_LIMITS, (given.max_nodes, given.max_bytes)))
    return {limit: _rounded_up(n) for limit, n in needed.items() if n > limits[limit]}


def _rounded_up(number: int) -> int:
    """To two digits."""
    unit = 10 ** max(len(str(number)) - 2, 0)
    return math.ceil(number / unit) * unit
