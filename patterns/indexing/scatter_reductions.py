"""ScatterND with a reduction: combine the updates that share a row, then overwrite."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, dtypes, pattern
from decompose.patterns.indexing.scatters import Rows, scatter_nd_case
from decompose.patterns.math.reductions import COMBINERS, neutral_element
from decompose.patterns.math.scans import doubling_distances
from decompose.patterns.support.index_math import filled, require_numbers, scalar, sorting_order

_REDUCERS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def _drawing(*reductions: str) -> Callable[[Draw], Case]:
    return lambda d: scatter_nd_case(d, d.choice(*reductions))


def _reducer(b: Builder, x: Tensor, reduction: str) -> str:
    b.only_if(reduction in _REDUCERS)
    require_numbers(b, x)
    return _REDUCERS[reduction]


def _overwritten(b: Builder, data: Tensor, targets: Tensor, updates: Tensor) -> Tensor:
    return b.ScatterND(data, targets.cast(np.int64).unsqueeze(1), updates)


@pattern("ScatterND", wide=True, draw=_drawing(*_REDUCERS))
def scatter_reduction_by_pairs(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str
) -> Tensor:
    """Reduce each update with all that share its index, so that repeats write the same value."""
    reducer = _reducer(b, x, reduction)
    # onnxruntime's ReduceSum and ReduceProd round and saturate integers.
    b.only_if(dtypes.is_float(x.dtype) or reduction in ("max", "min"))
    if 0 in (updates.dims or ()):
        return x
    view = Rows.of(b, x, indices, updates)
    shared = b.Equal(view.targets.unsqueeze([1, 2]), view.targets.unsqueeze(1))
    offers = b.Where(shared, view.updates, neutral_element(reducer, x.dtype))
    totals = b.emit(reducer, offers, [1], keepdims=0)
    rows = b.emit(COMBINERS[reducer], view.data.take(view.targets), totals)
    return _overwritten(b, view.data, view.targets, rows).reshape(*view.shape)


@pattern("ScatterND", wide=True, draw=_drawing(*_REDUCERS))
def scatter_reduction_by_sorting(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str
) -> Tensor:
    """Sort by index, scan within each run of equal indices, and write each run's total."""
    combiner = COMBINERS[_reducer(b, x, reduction)]
    view = Rows.of(b, x, indices, updates)
    b.require(view.count != 0, "there must be an update")
    order = sorting_order(b, view.targets)
    keys, totals = view.targets.take(order), view.updates.take(order)
    column = keys.unsqueeze(1)
    for distance in doubling_distances(keys, 0):
        same, late = b.Equal(column[:-distance], column[distance:]), totals[distance:]
        merged = b.Where(same, b.emit(combiner, totals[:-distance], late), late)
        totals = b.concat([totals[:distance], merged], 0)
    rows = b.emit(combiner, view.data.take(keys), totals)
    # Unfinished totals go to a spare row, so that no result depends on the order of writing.
    unfinished = b.Equal(keys, b.Pad(keys, [0, 1], -1)[1:])
    targets = b.Where(unfinished, scalar(b, view.rows, keys.dtype), keys)
    roomy = b.concat([view.data, view.data[:1]], 0)
    return _overwritten(b, roomy, targets, rows)[:-1].reshape(*view.shape)


def _boolean_case(d: Draw) -> Case:
    x, indices, updates = d.array([3], bool), d.integers([4, 1], -3, 2), d.array([4], bool)
    return d.case(x, indices, updates, reduction=d.choice("add", "mul"))


@pattern("ScatterND", draw=_boolean_case)
def boolean_scatter_by_extremes(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str
) -> Tensor:
    """On 0 and 1, a sum is the maximum and a product the minimum."""
    b.only_if(x.dtype == bool and reduction in _REDUCERS)
    extreme = "max" if reduction in ("add", "max") else "min"
    return b.ScatterND(x.cast(np.int32), indices, updates.cast(np.int32), reduction=extreme).cast(
        bool
    )


@pattern("ScatterND", wide=True, draw=_drawing("mean"))
def scatter_mean_by_sum(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str
) -> Tensor:
    """(x + the sum of its updates) / (1 + their number); integers round down."""
    b.only_if(reduction == "mean")
    is_float = dtypes.is_float(x.dtype)
    b.require(is_float or x.dtype != np.uint64, "the data must not be uint64")
    dtype, depth = x.dtype if is_float else np.dtype(np.int64), indices.size(-1)
    sizes = x.extents[:depth]
    ones = filled(b, 1, np.int32, sizes), filled(b, 1, np.int32, indices.extents[:-1])
    counts = b.ScatterND(ones[0], indices, ones[1], reduction="add").cast(dtype)
    counts = counts.reshape(*sizes, *[1] * (x.rank - depth))
    totals = b.ScatterND(x.cast(dtype), indices, updates.cast(dtype), reduction="add")
    means = totals / counts
    return (means if is_float else b.Where(means * counts > totals, means - 1, means)).cast(x.dtype)
