"""Running sums, products and log-sum-exps."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, dtypes, pattern
from decompose.patterns.cases.indices import number_type
from decompose.patterns.support.elementwise import nan_or_zero
from decompose.patterns.support.index_math import INT32_MAX, iota

Combine = Callable[[Tensor, Tensor], Tensor]


def doubling_distances(x: Tensor, axis: int) -> list[int]:
    """1, 2, 4, ... below the length of the axis, or below the longest that it can be."""
    size = (x.dims or ())[axis]
    longest = size if isinstance(size, int) else INT32_MAX
    return [1 << power for power in range(max(longest - 1, 0).bit_length())]


def _scan(b: Builder, x: Tensor, axis: int, combine: Combine, reverse: int = 0) -> Tensor:
    """A distance beyond the end of the axis combines two empty slices, and changes nothing."""
    for distance in doubling_distances(x, axis):
        early, late = x.along(axis, slice(-distance)), x.along(axis, slice(distance, None))
        if reverse:
            parts = [combine(early, late), x.along(axis, slice(-distance, None))]
        else:
            parts = [x.along(axis, slice(distance)), combine(early, late)]
        x = b.concat(parts, axis)
    return x


@pattern("CumSum", "CumProd", wide=True)
def running_total_by_doubling(
    b: Builder, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int
) -> Tensor:
    """Combine each element with the one 1, 2, 4, ... places before it."""
    along = x.axis(axis.value.item())
    combine, neutral = (b.Add, 0) if b.op == "CumSum" else (b.Mul, 1)
    if exclusive:
        pads = [0] * (2 * x.rank)
        pads[along + x.rank * bool(reverse)] = 1
        x = b.Pad(x, pads, neutral).along(along, slice(1, None) if reverse else slice(-1))
    return _scan(b, x, along, combine, reverse)


def _float_cumsum_case(d: Draw) -> Case:
    return _running_total_case(d, d.float_type())


@pattern("CumSum", wide=True, draw=_float_cumsum_case)
def cumsum_by_masked_sum(
    b: Builder, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int
) -> Tensor:
    """y[j] = sum over i of where(i <= j, x[i], 0)"""
    b.only_if(dtypes.is_float(x.dtype))  # onnxruntime's ReduceSum rounds and saturates integers
    along = x.axis(axis.value.item())
    size, trailing = x.size(along), x.rank - 1 - along
    b.require(size <= 64, "the axis must have at most 64 elements")
    target, source = iota(b, size, trailing=trailing + 1), iota(b, size, trailing=trailing)
    early, late = (target, source) if reverse else (source, target)
    counted = early < late if exclusive else early <= late
    return b.Where(counted, x.unsqueeze(along), 0).sum(along + 1)


@cases("CumSum", "CumProd", undefined=("huge",))
def running_total_cases(d: Draw) -> Case:
    return _running_total_case(d, number_type(d))


def _running_total_case(d: Draw, dtype: np.dtype) -> Case:
    x = d.array(d.shape(1, 3, high=6), dtype)
    axis = Fixed(np.array(d.axis(x.ndim), d.choice(np.int64, np.int32)))
    return d.case(x, axis, exclusive=d.flag(), reverse=d.flag())


def finite_part(b: Builder, x: Tensor) -> Tensor:
    """`x` with each infinity replaced by the nearest finite value."""
    return b.Clip(x, -dtypes.largest(x.dtype), dtypes.largest(x.dtype))


@pattern("LogCumSumExp", wide=True)
def log_cumsum_exp_by_doubling(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """A doubling scan of m + log(1 + exp(min(p, q) - m)), where m = max(p, q)."""

    def log_add_exp(p: Tensor, q: Tensor) -> Tensor:
        larger = b.Max(p, q)
        return larger + b.Log(b.Exp(b.Min(p, q) - finite_part(b, larger)) + 1)

    return _scan(b, x, x.axis(axis), log_add_exp)


@pattern("LogCumSumExp", wide=True)
def log_cumsum_exp_with_nan_apart(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """The same scan, plus a running sum of the NaNs, for toolchains whose Max or Exp loses them."""
    scanned: Tensor = log_cumsum_exp_by_doubling(b, x, axis=axis)
    return scanned + _scan(b, nan_or_zero(x), x.axis(axis), b.Add)


@cases("LogCumSumExp")
def log_cumsum_exp_cases(d: Draw) -> Case:
    x = d.array(d.shape(1, 3, high=6), d.float_type())
    return d.case(x, axis=d.axis(x.ndim))
