"""Limits that admit one operator's right probes only.

Each alternative is grown one condition at a time, by information gain, until it admits no failure.
Further alternatives then cover the right probes that it left out. Sets of probes are bit masks.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from decompose.probing import conditions
from decompose.probing.judging import Outcome, Verdict
from decompose.probing.probes import Probe
from decompose.targets.limits import Limits

Observation = tuple[Probe, Verdict]
_MAX_ALTERNATIVES = 6
_SUPPORT = 3  # right probes that a claim needs, once the toolchain has failed on the like
# The odds of a coincidence at which a condition is still trusted to keep wrong answers out.
_ODDS = {conditions.LIKELY: 0.35, conditions.POSSIBLE: 0.2, conditions.FAR_FETCHED: 0.005}


@dataclasses.dataclass(frozen=True)
class _Condition:
    limits: Limits
    belief: float
    admitted: int


def admits(limits: Limits, probe: Probe) -> bool:
    return limits.objection(probe.node, probe.opset) is None


def cover(observations: Sequence[Observation], caution: int) -> list[Limits]:
    right = [probe for probe, verdict in observations if verdict.right]
    failed = [probe for probe, verdict in observations if not verdict.right]
    if not right:
        return []
    probes = [*right, *failed]
    wrong = {p.node.data_type for p, v in observations if v.outcome is Outcome.WRONG}
    if "float32" in wrong:
        wrong |= {"float16", "float64"}
    uncovered = (1 << len(right)) - 1
    bad = ((1 << len(probes)) - 1) ^ uncovered
    misled = [verdict.outcome is Outcome.WRONG for _, verdict in observations if not verdict.right]
    misleading = sum(flag << index for index, flag in enumerate(misled, len(right)))
    # Toolchains compute the other floats in float32, so its wrong answers count against them.
    shared = misleading & _admitted(Limits(types=("float32",)), probes)
    pool = [
        _Condition(limits, belief, _admitted(limits, probes) | shared * _has_floats(limits))
        for limits, belief in (conditions.candidates(right, failed) if failed else ())
    ]
    alternatives: list[Limits] = []
    while uncovered and len(alternatives) < _MAX_ALTERNATIVES:
        chosen = _grow(pool, uncovered, bad)
        covered = _all_of(chosen, -1)
        gained = (covered & uncovered).bit_count()
        # A later alternative had more conditions to pick its luck from.
        worthwhile = not alternatives or gained >= _SUPPORT * len(chosen) * (2 if wrong else 1)
        if not covered & bad and worthwhile:
            inside = [probe for index, probe in enumerate(right) if covered >> index & 1]
            # The more conditions it takes to avoid the failures, the likelier a coincidence.
            needed = max(_SUPPORT, len(chosen) + 1) * caution
            strictness = caution * (20 if alternatives else 1)
            if any(_may_be_luck(c, chosen, uncovered, bad, misleading, strictness) for c in chosen):
                needed = len(probes)
            limits = _closed(_joined([c.limits for c in chosen]), inside, probes, wrong, needed)
            if limits is not None and _admitted(limits, right) & uncovered:
                alternatives.append(limits)
        uncovered &= ~covered
    return alternatives


def _has_floats(limits: Limits) -> bool:
    return any("float" in name for name in limits.types or ())


def _admitted(limits: Limits, probes: Sequence[Probe]) -> int:
    return sum(admits(limits, probe) << index for index, probe in enumerate(probes))


def _all_of(chosen: Sequence[_Condition], mask: int) -> int:
    for condition in chosen:
        mask &= condition.admitted
    return mask


def _grow(pool: Sequence[_Condition], good: int, bad: int) -> list[_Condition]:
    """Conditions that keep some of `good`, and none of `bad` unless they look the same."""
    chosen: list[_Condition] = []
    while left := _all_of(chosen, bad):
        kept = _all_of(chosen, good)
        useful = [c for c in pool if c.admitted & kept and left & ~c.admitted]
        if not useful:
            return chosen
        chosen.append(max(useful, key=lambda condition: _gain(condition, kept, left)))
    for condition in sorted(chosen, key=lambda c: c.belief):
        others = [other for other in chosen if other is not condition]
        if not _all_of(others, bad):
            chosen = others
    return chosen


def _gain(condition: _Condition, good: int, bad: int) -> float:
    def purity(mask: int) -> float:
        return math.log((good & mask).bit_count() / ((good | bad) & mask).bit_count())

    kept = (good & condition.admitted).bit_count()
    # A condition that costs no right probe is taken before any that does.
    free = 100 if kept == good.bit_count() and condition.belief > conditions.FAR_FETCHED else 1
    return free * condition.belief * kept * (purity(condition.admitted) - purity(-1))


def _may_be_luck(
    condition: _Condition,
    chosen: Sequence[_Condition],
    good: int,
    bad: int,
    misleading: int,
    strictness: int,
) -> bool:
    """Whether it would well have missed the wrong answers too if it had nothing to do with them."""
    rest = _all_of([other for other in chosen if other is not condition], good | bad)
    if not rest & misleading or condition.limits.types:
        return False
    kept = (rest & condition.admitted).bit_count()
    odds = math.comb((rest & good).bit_count(), kept) / math.comb(rest.bit_count(), kept)
    return odds * strictness > _ODDS[condition.belief]


def _closed(
    limits: Limits, inside: Sequence[Probe], probes: Sequence[Probe], wrong: set[str], needed: int
) -> Limits | None:
    """Without the types and the choices that no probe within `limits` showed to be right."""
    counts = collections.Counter(probe.node.data_type for probe in inside)
    floats = sum(count for name, count in counts.items() if "float" in name)
    if "float32" in wrong:
        counts.update({name: floats - counts[name] for name in counts if "float" in name})
    types = sorted(name for name, count in counts.items() if name not in wrong or count >= needed)
    inside = [probe for probe in inside if probe.node.data_type in types]
    if not inside:
        return None
    choices = {}
    for name in conditions.attribute_names(inside):
        seen, tried = conditions.values_of(inside, name), conditions.values_of(probes, name)
        named = name == "to" or all(isinstance(value, str) for value in tried)
        if seen and seen != tried and (named or (name != "axis" and tried == [0, 1])):
            choices[name] = tuple(seen)
    known = tuple(name for name in types if name != "None")
    return _joined([limits, Limits(types=known or None, attributes=choices)])


def _joined(parts: Sequence[Limits]) -> Limits:
    """The limits that admit only what all the parts do."""
    unlimited = vars(Limits())
    joined: dict[str, Any] = {}
    for part in parts:
        for key, value in vars(part).items():
            if value != unlimited[key]:
                joined[key] = _tighter(key, joined[key], value) if key in joined else value
    return Limits(**joined)


def _tighter(key: str, one: Any, other: Any) -> Any:
    if isinstance(one, dict):
        return one | other | {k: _tighter("types", one[k], other[k]) for k in one if k in other}
    if key == "types":
        return tuple(item for item in one if item in other)
    if isinstance(one, tuple):
        return one + other
    tighter = max if key.startswith(("min_", "kept_")) else min  # "none" < "scalar"
    return tighter(one, other)
