"""The values that a float tensor was seen to hold, and the range that serves them best."""

from __future__ import annotations

import math

import numpy as np

from decompose.ir.quantisation import Range

_MASK = -5000.0  # BERT's mask is -10,000, and a score is added to it
_GAP = 10  # a mask lies this many times further out than the other values
_DROPPED_BITS = 19  # of a float32, which leaves 16 bins to an octave
_BINS = 1 << (32 - _DROPPED_BITS)
_TRIED_BINS = 48
_CLIPPING = 4  # it harms more than rounding, and unseen values reach further


class Extent:
    """Every range holds 0, as that of a quantised tensor does."""

    def __init__(self) -> None:
        self.low = self.high = self.unmasked_low = 0.0
        self.nan = False
        self._counts = np.zeros((), np.float32)

    def include(self, array: np.ndarray, counted: bool = False) -> Extent:
        low, high = float(array.min(initial=0)), float(array.max(initial=0))
        if math.isnan(low):
            self.nan = True
            return self
        unmasked = low if low > _MASK else float(array.min(initial=0, where=array > _MASK))
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.unmasked_low = min(self.unmasked_low, unmasked)
        if counted:
            bins = array.ravel().view(np.uint32) >> _DROPPED_BITS
            self._counts = self._counts + np.float32(np.bincount(bins, minlength=_BINS))
        return self

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def unmasked_peak(self) -> float:
        return math.inf if self.nan else max(-self.unmasked_low, self.high)

    @property
    def is_finite(self) -> bool:
        return not self.nan and self.high - self.low < float(np.finfo(np.float32).max)

    @property
    def is_masked(self) -> bool:
        return self.low <= _MASK and self.unmasked_peak * _GAP < -_MASK

    def clipped(self, low: float, high: float, steps: int) -> Range:
        """The range in which rounding and clipping together do the least harm."""
        if not self._counts.ndim:
            return low, high
        above, below = self._counts.astype(float).reshape(2, -1)
        (highs, over), (lows, under) = _cuts(above, high), _cuts(below, -low)
        rounded = above[1:].sum() + below[1:].sum()  # 0 has a code of its own
        harm = rounded * ((highs + lows[:, None]) / steps) ** 2 / 12
        harm += _CLIPPING * (over + under[:, None])
        row, column = np.unravel_index(harm.argmin(), harm.shape)
        return -float(lows[row]), float(highs[column])


def _cuts(counts: np.ndarray, peak: float) -> tuple[np.ndarray, np.ndarray]:
    """Where one side may end, from its peak down, and the squares of what each cuts off."""
    last = int(np.float32(abs(peak)).view(np.uint32)) >> _DROPPED_BITS
    bins = np.arange(last, max(last - _TRIED_BINS, -1), -1)
    seen = counts[bins]
    seen[0] += counts[last + 1 :].sum()
    ends = np.minimum(
        np.uint32((bins + 1) << _DROPPED_BITS).view(np.float32), abs(peak), dtype=float
    )
    return ends, np.maximum(ends - ends[:, None], 0) ** 2 @ seen
