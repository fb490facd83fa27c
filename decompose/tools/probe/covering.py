"""Limits that admit one operator's right probes only.

Each alternative is grown one condition at a time, by information gain, until it admits no failure.
Further alternatives then cover the right probes that it left out. Sets of probes are bit masks.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from decompose.device.verdicts import Outcome, Verdict
from decompose.targets.limits import Limits
from decompose.tools.probe import conditions
from decompose.tools.probe.probes import Probe

Observation = tuple[Probe, Verdict]
_MAX_ALTERNATIVES = 6
_STARTS = 40
_BREVITY = 0.9  # what each further condition leaves of an explanation's merit
_SUPPORT = 3  # right probes that a claim needs, once the toolchain has failed on the like
# The odds of a coincidence at which a condition is still trusted to keep wrong answers out.
_ODDS = {conditions.LIKELY: 0.35, conditions.POSSIBLE: 0.2, conditions.FAR_FETCHED: 0.005}


@dataclasses.dataclass(frozen=True)
class _Condition:
    limits: Limits
    belief: float
    admitted: int


def admits(limits: Limits, probe: Probe) -> bool:
    return limits.why_illegal(probe.node, probe.opset) is None


@dataclasses.dataclass(frozen=True)
class _Seen:
    """The probes, the right ones first, and masks over them."""

    probes: list[Probe]
    right: int
    failed: int
    wrong: int
    by_values: int

    @classmethod
    def of(cls, observations: Sequence[Observation]) -> _Seen:
        ordered = sorted(observations, key=lambda item: not item[1].right)
        verdicts = [verdict for _, verdict in ordered]
        return cls(
            [probe for probe, _ in ordered],
            _mask(verdict.right for verdict in verdicts),
            _mask(not verdict.right for verdict in verdicts),
            _mask(verdict.outcome is Outcome.WRONG for verdict in verdicts),
            _mask(verdict.by_values for verdict in verdicts),
        )

    def within(self, mask: int) -> list[Probe]:
        return [probe for index, probe in enumerate(self.probes) if mask >> index & 1]


def cover(observations: Sequence[Observation], caution: int) -> list[Limits]:
    seen = _Seen.of(observations)
    pool = list(_conditions(seen)) if seen.right and seen.failed else []
    alternatives: list[Limits] = []
    uncovered = seen.right
    while uncovered and len(alternatives) < _MAX_ALTERNATIVES:
        chosen = _best(pool, uncovered, seen.failed)
        covered = _all_of(chosen, -1)
        claims = sum(not condition.limits.types for condition in chosen)
        # A later alternative had more conditions to pick its luck from.
        enough = _SUPPORT * max(claims + bool(seen.wrong), 1) if alternatives else 1
        strictness = caution * (4 if alternatives else 1)
        if not covered & seen.failed and (covered & uncovered).bit_count() >= enough:
            # The more conditions it takes to avoid the failures, the likelier a coincidence.
            needed = max(_SUPPORT, len(chosen) + 1) * caution
            if any(_may_be_luck(c, chosen, uncovered, seen, strictness) for c in chosen):
                needed = len(seen.probes)
            closed = _closed(_joined([c.limits for c in chosen]), covered, seen, needed)
            if closed is not None and _admitted(closed, seen.probes) & uncovered:
                alternatives.append(closed)
        uncovered &= ~covered
        pool = [condition for condition in pool if condition.belief > conditions.FAR_FETCHED]
    return _needed(alternatives, seen.within(seen.right))


def _conditions(seen: _Seen) -> Iterator[_Condition]:
    """Each counts as admitting the failures that it could keep out only by accident."""
    # Other types are tried less, so they answer for float32: floats for all its wrong answers,
    # being computed in it, and every type for what it fails on in some forms only.
    in_float32 = _admitted(Limits(types=("float32",)), seen.probes)
    of_floats = in_float32 & seen.wrong
    of_all = in_float32 & seen.failed & ~seen.by_values if in_float32 & seen.right else 0
    for limits, belief in conditions.candidates(seen.within(seen.right), seen.within(seen.failed)):
        admitted = _admitted(limits, seen.probes)
        if limits.types:
            admitted |= of_all | of_floats * any("float" in name for name in limits.types)
        if not conditions.bears_on_values(limits, belief):
            admitted |= seen.by_values
        yield _Condition(limits, belief, admitted)


def _needed(alternatives: list[Limits], right: Sequence[Probe]) -> list[Limits]:
    """Without those that the later ones have made redundant."""
    kept, covered = [], 0
    for limits in reversed(alternatives):
        if (admitted := _admitted(limits, right)) & ~covered:
            kept.append(limits)
        covered |= admitted
    return kept[::-1]


def _admitted(limits: Limits, probes: Sequence[Probe]) -> int:
    return _mask(admits(limits, probe) for probe in probes)


def _mask(flags: Iterable[bool]) -> int:
    return sum(flag << index for index, flag in enumerate(flags))


def _all_of(chosen: Sequence[_Condition], mask: int) -> int:
    for condition in chosen:
        mask &= condition.admitted
    return mask


def _best(pool: Sequence[_Condition], good: int, bad: int) -> list[_Condition]:
    """The most believable of the sets grown from several first conditions."""

    def merit(chosen: Sequence[_Condition]) -> tuple[bool, float]:
        kept = _all_of(chosen, good).bit_count()
        return not _all_of(chosen, bad), kept * math.prod(_BREVITY * c.belief for c in chosen)

    firsts = sorted(_useful(pool, good, bad), key=lambda c: -_gain(c, good, bad))[:_STARTS]
    return max((_grow(pool, good, bad, first) for first in firsts), key=merit, default=[])


def _useful(pool: Sequence[_Condition], good: int, bad: int) -> list[_Condition]:
    return [c for c in pool if c.admitted & good and bad & ~c.admitted]


def _grow(pool: Sequence[_Condition], good: int, bad: int, first: _Condition) -> list[_Condition]:
    """Conditions that keep some of `good`, and none of `bad` unless they look the same."""
    chosen = [first]
    while left := _all_of(chosen, bad):
        kept = _all_of(chosen, good)
        if not (useful := _useful(pool, kept, left)):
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
    return free * condition.belief**2 * kept * (purity(condition.admitted) - purity(-1))


def _may_be_luck(
    condition: _Condition, chosen: Sequence[_Condition], good: int, seen: _Seen, strictness: int
) -> bool:
    """Whether it would well have missed the wrong answers too if it had nothing to do with them."""
    rest = _all_of([other for other in chosen if other is not condition], good | seen.failed)
    if not rest & seen.wrong or condition.limits.types:
        return False
    kept = (rest & condition.admitted).bit_count()
    odds = math.comb((rest & good).bit_count(), kept) / math.comb(rest.bit_count(), kept)
    return odds * strictness > _ODDS[condition.belief]


def _closed(limits: Limits, covered: int, seen: _Seen, needed: int) -> Limits | None:
    """Without the types and the choices that no probe within `limits` showed to be right."""
    inside = seen.within(covered & seen.right)
    counts = collections.Counter(probe.node.data_type for probe in inside)
    wrong = {probe.node.data_type for probe in seen.within(seen.wrong)}
    if "float32" in wrong:  # the floats stand or fall together
        floats = [name for name in counts if "float" in name]
        counts = collections.Counter(
            {**counts, **dict.fromkeys(floats, sum(counts[name] for name in floats))}
        )
        wrong.update(floats)
    types = sorted(name for name, count in counts.items() if name not in wrong or count >= needed)
    inside = [probe for probe in inside if probe.node.data_type in types]
    if not inside:
        return None
    choices = {}
    for name in conditions.attribute_names(inside):
        shown, tried = conditions.values_of(inside, name), conditions.values_of(seen.probes, name)
        if shown and shown != tried and conditions.is_choice(name, tried):
            choices[name] = tuple(shown)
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
        return tuple(dict.fromkeys(one + other))
    if key == "broadcast":
        return min(one, other, key=("none", "scalar", "channel").index)
    tighter = max if key.startswith(("min_", "kept_")) else min
    return tighter(one, other)
