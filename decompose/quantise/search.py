"""Widening as few nodes as will do, and leaving room in the ranges that can spare it."""

from __future__ import annotations

import bisect
import functools
import math

import numpy as np

from decompose.ir.value import Value
from decompose.options import Progress
from decompose.quantise.codebook import HEADROOM
from decompose.quantise.harms import Harms, harms_of, still_valid
from decompose.quantise.plan import Plan
from decompose.quantise.switchboard import Switchboard
from decompose.quantise.widening import HARMS, by_worth, without_idle_conversions

_TURNS = 4
_ROOMS = 0.3, 0  # of the mean harm, which each tensor may add
_UNNOTICED = 0.005  # an error
_SPARE, _GAIN = 0.03, 0.9  # so much of the work is widened for nothing but a lesser error
_NEAR_THE_BEST, _HELPS = 1.1, 0.8


def widened(
    board: Switchboard, plan: Plan, aims: np.ndarray, for_floats: np.ndarray, progress: Progress
) -> tuple[Plan, Harms]:
    """With the harms that are left. Floats are the last resort, and have aims of their own.

    Great harms hide the lesser ones, so those are weighed again once the worst are cured.
    """
    harms = harms_of(board, plan, progress, 0)
    for turn in range(1, _TURNS + 1):
        ladder = _Ladder(board, plan, harms, aims)
        if not (needed := ladder.needed()):
            needed = (ladder := _Ladder(board, plan, harms, for_floats, floats=True)).needed()
        if not needed:
            break
        wider = ladder.after(needed if turn > 1 else math.ceil(needed * 2 / 3))
        plan, harms = wider, still_valid(harms, plan, wider)
        if turn == _TURNS or (board.errors(plan)[:, 0] <= aims).all():
            break
        anew = harms_of(board, plan, progress, turn)
        harms = {site: (harm + harms.get(site, harm)) / 2 for site, harm in anew.items()}
    ladder = _Ladder(board, plan, harms, aims)
    final = ladder.after(ladder.cheap())
    return final, still_valid(harms, plan, final)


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
        self._steps = list(by_worth(plan, harms, floats))
        self._errors = functools.cache(lambda count: board.errors(self.after(count)))

    def after(self, count: int) -> Plan:
        wanted = {node: p for step, _ in self._steps[:count] for node, p in step.items()}
        return without_idle_conversions(self._plan.with_at_least(wanted, HARMS))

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
