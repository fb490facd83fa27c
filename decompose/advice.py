"""Trying out the arguments that might lift a refusal, so that only those that work are named."""

from __future__ import annotations

import dataclasses
import math

from decompose.errors import DecomposeError, Refusal, Remedy
from decompose.formats.base import Dialect
from decompose.ir.conditions import MAX_BYTES, MAX_NODES
from decompose.ir.node import Node
from decompose.passes import run_passes
from decompose.passes.leave_float64 import is_stuck_on_float64
from decompose.passes.leave_float64.narrowing import is_wide
from decompose.passes.state import Fitting
from decompose.planning.cost import Looseness
from decompose.planning.planner import ESTIMATE_MARGIN, Lowering, Planner
from decompose.planning.target_model import TargetModel
from decompose.planning.tracing import Tracer

Blocked = dict[Node, Refusal]
_LIMITS = {Remedy.MAX_NODES: MAX_NODES, Remedy.MAX_BYTES: MAX_BYTES}  # with their defaults


def advise(fitting: Fitting) -> None:
    """Give each refusal the remedy that works, or none."""
    blocked, options = fitting.blocked, fitting.options
    for node, refusal in blocked.items():
        if refusal.remedy is Remedy.MAX_DETECTIONS and options.max_detections:
            blocked[node] = Refusal(refusal.reason)
        elif refusal.remedy is Remedy.CONSTANTS and node in fitting.legality.steered:
            blocked[node] = Refusal(refusal.reason, Remedy.SHAPES)
    if not options.advise:
        return
    if not options.approximate:
        _try_approximating(blocked, fitting.dialect, fitting.tracer)
        _try_float32(fitting)
    if not fitting.unpinned and not options.max_detections:
        _try_padding(fitting)
    fitting.legality.limits = _limits_that_suffice(blocked, fitting.dialect, fitting.tracer)


def _try_padding(fitting: Fitting) -> None:
    """Suggest max_detections for every node that it would clear."""
    if not fitting.padding.sized_by_data or all(
        refusal.remedy is Remedy.MAX_DETECTIONS for refusal in fitting.blocked.values()
    ):
        return
    padded = dataclasses.replace(fitting.options, max_detections=2)
    try:
        trial = run_passes(dataclasses.replace(fitting, options=padded))
    except DecomposeError:
        return
    left = {node.label for node in trial.blocked}
    for node, refusal in fitting.blocked.items():
        if trial.interface.count and node.label not in left:
            fitting.blocked[node] = Refusal(refusal.reason, Remedy.MAX_DETECTIONS)


def _try_float32(fitting: Fitting) -> None:
    """Suggest approximate=True for every float64 node that it would clear."""
    if not is_stuck_on_float64(fitting):
        return
    try:
        trial = run_passes(dataclasses.replace(fitting, tracer=_loose(fitting.tracer)))
    except DecomposeError:
        return
    if any(map(is_wide, trial.blocked)):
        return
    left = {node.label for node in trial.blocked}
    reason = f"{fitting.rules.name} has no float64, and float32 would round more"
    for node in fitting.blocked:
        if is_wide(node) and node.label not in left:
            fitting.blocked[node] = Refusal(reason, Remedy.APPROXIMATE)


def _loose(tracer: Tracer) -> Tracer:
    return Tracer(tracer.registry, dataclasses.replace(tracer.conditions, approximate=True))


def _try_approximating(blocked: Blocked, dialect: Dialect, tracer: Tracer) -> None:
    """Suggest approximate=True exactly where it would work."""
    planner = Planner(_loose(tracer), TargetModel(dialect))
    for node, refusal in blocked.items():
        if refusal.remedy in _LIMITS or not (illegality := dialect.why_illegal(node)):
            continue
        plan = planner.plan(node, illegality)
        if not isinstance(plan, Lowering):
            blocked[node] = plan if refusal.remedy is Remedy.APPROXIMATE else refusal
        elif plan.cost.looseness is Looseness.APPROXIMATE:
            error = f"its closest form errs by up to {plan.error:.0e}, more than the type rounds"
            blocked[node] = Refusal(next(iter(plan.risks), error), Remedy.APPROXIMATE)


def _limits_that_suffice(blocked: Blocked, dialect: Dialect, tracer: Tracer) -> dict[Remedy, int]:
    """One value of each limit that is too low, enough for every node at once."""
    given = tracer.conditions
    roomy = dataclasses.replace(
        given,
        sizing=True,
        max_nodes=max(given.max_nodes, MAX_NODES),
        max_bytes=max(given.max_bytes, MAX_BYTES),
    )
    planner = Planner(Tracer(tracer.registry, roomy), TargetModel(dialect))
    needed = dict.fromkeys(_LIMITS, 0)
    for node, refusal in blocked.items():
        if refusal.remedy not in _LIMITS:
            continue
        needs = planner.needs(node)
        if isinstance(needs, Refusal) or not needs:  # an estimate must do
            worst = needs if isinstance(needs, Refusal) and needs.remedy in _LIMITS else refusal
            limit = worst.remedy or refusal.remedy
            needs = {limit: max(worst.amount * ESTIMATE_MARGIN, _LIMITS[limit])}
        needed |= {limit: max(amount, needed[limit]) for limit, amount in needs.items()}
    limits = dict(zip(_LIMITS, (given.max_nodes, given.max_bytes)))
    return {limit: _rounded_up(n) for limit, n in needed.items() if n > limits[limit]}


def _rounded_up(number: int) -> int:
    """To two digits."""
    unit = 10 ** max(len(str(number)) - 2, 0)
    return math.ceil(number / unit) * unit
