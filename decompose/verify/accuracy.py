"""How far one result lies from another, in the measure that `max_error` bounds."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from decompose.ir import dtypes

_MASK = -9e3  # -1e4, with a logit added
_WHOLE_MASK = -1e8  # from here on, a tensor may be masked throughout
_LOWEST_HALF = -66e3  # between this and the one above, a value is taken to be meant
_APART = 100  # a mask is this many times as large as every other value
_BLOCK = 1 << 20


@dataclasses.dataclass(frozen=True)
class Distance:
    """Sums over the elements of any number of samples: of squares, or else of those that differ."""

    error: float = 0.0
    size: float = 0.0
    count: int = 0
    squared: bool = True

    def __add__(self, other: Distance) -> Distance:
        sums = self.error + other.error, self.size + other.size, self.count + other.count
        return Distance(*sums, self.squared and other.squared)

    @property
    def share(self) -> float:
        """A result that should be 0 throughout is judged against 1."""
        share = self.error / (self.size or self.count or 1)
        return math.sqrt(share) if self.squared else share


RUINED = Distance(math.inf)


def distance(want: Any, got: Any, as_values: bool = False) -> Distance:
    """Integers are labels or indices, and only counted, unless they are taken `as_values`."""
    if not isinstance(want, np.ndarray) or not want.size + np.size(got):
        return Distance()
    if want.shape != np.shape(got):
        return RUINED
    if not (as_values or dtypes.is_float(want.dtype)):
        return Distance(float(np.sum(want != got)), want.size, want.size, squared=False)
    masks, total = is_mask(want).ravel(), Distance()
    want, got = want.ravel(), np.ravel(got)
    for part in (slice(start, start + _BLOCK) for start in range(0, want.size, _BLOCK)):
        total += _squares(want[part].astype(float), got[part].astype(float), masks[part])
    return total


def _squares(want: np.ndarray, got: np.ndarray, masks: np.ndarray) -> Distance:
    """A device may have no infinity, and a mask is then just large. NaN may become anything."""
    if not np.all(got[masks] * -np.sign(want[masks]) <= _MASK):
        return RUINED
    counted = ~masks & ~np.isnan(want)
    want, got = want[counted], got[counted]
    if not np.isfinite(got).all():
        return RUINED
    return Distance(float(np.square(got - want).sum()), float(np.square(want).sum()), want.size)


def is_mask(array: np.ndarray) -> np.ndarray:
    """The infinities, and values such as -1e9 that lie far below all the rest."""
    values = array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)
    found = np.asarray(abs(values) >= dtypes.largest(np.float32) / 2)
    low = ((values <= _WHOLE_MASK) | (values <= _MASK) & (values >= _LOWEST_HALF)) & ~found
    if low.any() and (rest := values[~low & ~found]).size:
        found = found | low & (-values[low].max() > _APART * np.fmax.reduce(abs(rest)))
    return found


def peak(low: float, high: float) -> float:
    """The largest magnitude of a tensor with these ends, masks apart."""
    ends = np.array([low, high])
    return float(np.fmax.reduce(abs(ends[~is_mask(ends) & (ends > _WHOLE_MASK)]), initial=0))


def damage(want: np.ndarray, got: np.ndarray, largest: float = math.inf) -> str:
    """Worded to follow a tensor's name. `largest` is the most that the device holds."""
    if want.shape != got.shape:
        return f"has the shape {list(got.shape)}, not {list(want.shape)}"
    if not dtypes.is_float(want.dtype):
        first = tuple(np.argwhere(want != got)[:1].ravel())
        count = f"differs in {np.count_nonzero(want != got):,} of its {want.size:,} values"
        return f"{count}, such as {got[first]} for {want[first]}" if (want != got).any() else count
    if (reach := float(abs(want[np.isfinite(want)].astype(float)).max(initial=0))) > largest:
        return f"overflows (it reaches {reach:.3g})"
    if math.isinf(share := distance(want, got).share):
        return "becomes NaN" if np.isnan(got[~np.isnan(want)]).any() else "becomes infinite"
    if not got.any():
        return f"becomes 0 (it is at most {reach:.3g})"
    return f"is off by {percent(share)}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share * 100:.2g}%"
