"""What a float tensor can hold, given that the model's inputs are finite.

Sums and products of finite values are taken to stay finite. Only an end that is infinite means
that the tensor may be.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

LARGE = 1e300  # stands for any finite value


class Interval(NamedTuple):
    low: float = -LARGE
    high: float = LARGE
    nan: bool = False

    @classmethod
    def of(cls, array: np.ndarray) -> Interval:
        if not array.size:
            return cls(0, 0)
        ends = np.fmin.reduce(array, None), np.fmax.reduce(array, None)
        low, high = (0.0 if np.isnan(end) else float(end) for end in ends)
        return cls(low, high, bool(np.isnan(array).any()))

    @property
    def infinite(self) -> bool:
        return math.isinf(self.low) or math.isinf(self.high)

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def or_nan(self, nan: object) -> Interval:
        return self._replace(nan=self.nan or bool(nan))


FINITE = Interval()
ANYTHING = Interval(-math.inf, math.inf, nan=True)


def hull(parts: Iterable[Interval]) -> Interval:
    lows, highs, nans = zip(*parts)
    return Interval(min(lows), max(highs), any(nans))


def corners(function: Callable[..., float], *operands: Interval) -> Interval:
    """The result of a function that is monotonic in each operand."""
    ends, nan = [], any(operand.nan for operand in operands)
    for corner in itertools.product(*(operand[:2] for operand in operands)):
        if math.isnan(end := function(*corner)):
            nan = True
        else:
            ends.append(min(max(end, -LARGE), LARGE) if all(map(math.isfinite, corner)) else end)
    return Interval(min(ends, default=0), max(ends, default=0), nan)
