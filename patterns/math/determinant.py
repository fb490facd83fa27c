"""Det."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.support.index_math import filled, iota


@pattern("Det", wide=True, finite=True)
def det_by_elimination(b: Builder, x: Tensor) -> Tensor:
    """The signed product of the pivots of Gaussian elimination with row exchanges."""
    size = x.size(-1)
    if not size:
        return filled(b, 1, x.dtype, x.extents[:-2])
    b.reserve(nodes=22 * size)
    row_axis, total = x.rank - 2, b.constant(1, x.dtype)
    for left in range(size, 1, -1):
        best = b.ArgMax(abs(x[..., :1]), axis=row_axis).cast(np.int32)
        is_pivot = b.Equal(best, iota(b, left, trailing=1))
        pivot_row = b.Where(is_pivot, x, 0).sum(row_axis, keepdims=True)
        others = b.Where(is_pivot[..., 1:, :], x[..., :1, :], x[..., 1:, :])
        pivot = pivot_row[..., :1]
        total = total * b.Where(best > 0, -pivot, pivot)
        factors = others[..., :1] / b.Where(b.Equal(pivot, 0), 1, pivot)
        x = others[..., 1:] - factors * pivot_row[..., 1:]
    return (total * x).squeeze([row_axis, row_axis + 1])


@cases("Det", undefined=("huge", "inf", "nan", "mask", "wide", "offset"))
def det_cases(d: Draw) -> Case:
    size = d.integer(1, 5)
    return d.case(d.array([*d.shape(0, 2, high=3), size, size]))
