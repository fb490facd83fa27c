"""The Reduce operators."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern
from decompose.patterns.cases.indices import fixed_ints, number_type
from decompose.patterns.math.scans import finite_part
from decompose.patterns.support.float16_range import in_units
from decompose.patterns.support.index_math import (
    around,
    at_least_one,
    extremes,
    mirrored,
    product,
    scalar,
)

COMBINERS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMax": "Max", "ReduceMin": "Min"}
_PRIMITIVE = (*COMBINERS, "ReduceMean")


def neutral_element(op: str, dtype: np.dtype) -> float:
    """What one of the `COMBINERS` gives for no elements."""
    lowest, highest = extremes(dtype)
    return {"ReduceSum": 0, "ReduceProd": 1, "ReduceMax": lowest, "ReduceMin": highest}[op]


def reduced_axes(x: Tensor, axes: Tensor | None, noop_with_empty_axes: int) -> list[int]:
    if axes is None or axes.dims == (0,):
        return [] if noop_with_empty_axes else list(range(x.rank))
    return sorted({x.axis(axis) for axis in axes.value.flat})


def _by_axis_runs(
    x: Tensor,
    axes: Tensor | None,
    reduce: Callable[[Tensor], Tensor],
    keepdims: int,
    noop_with_empty_axes: int,
) -> Tensor:
    """Apply `reduce`, from [a, n, c] to a * c elements, to each run of neighbouring axes."""
    chosen, sizes = reduced_axes(x, axes, noop_with_empty_axes), x.extents
    for first in (axis for axis in chosen if axis - 1 not in chosen):
        last = next(axis for axis in chosen if axis >= first and axis + 1 not in chosen)
        sizes[first : last + 1] = [1] * (last + 1 - first)
        x = reduce(around(x, first, last)).reshape(*sizes)
    return x if keepdims else x.squeeze(chosen)


def _reduction_case(d: Draw, x: np.ndarray) -> Case:
    axes = d.choice(fixed_ints(d.axes(x.ndim)), fixed_ints(d.axes(x.ndim, 0)), None)
    return d.case(x, axes, keepdims=d.flag(), noop_with_empty_axes=d.choice(None, None, 1))


def _float_case(d: Draw) -> Case:
    return _reduction_case(d, d.array(d.shape(1), d.float_type()))


def _empty_case(d: Draw) -> Case:
    shape = d.shape(1, 3)
    shape[axis := d.integer(0, len(shape) - 1)] = 0
    return d.case(d.array(shape), fixed_ints([axis]), keepdims=d.flag())


@pattern(*COMBINERS, draw=_empty_case)
def reduce_of_nothing(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """The neutral element, for empty data."""
    b.only_if(0 in (x.dims or ()))
    shape = b.emit(b.op, x, axes, **options).shape
    return b.constant(neutral_element(b.op, x.dtype), x.dtype).expand(*shape)


@pattern(*_PRIMITIVE)
def reduce_over_listed_axes(
    b: Builder, x: Tensor, axes: Tensor | None, *, keepdims: int, noop_with_empty_axes: int
) -> Tensor:
    """The same with its axes listed and kept, then Squeeze; over no axes, the data itself."""
    chosen = reduced_axes(x, axes, noop_with_empty_axes)
    if all((x.dims or ())[axis] == 1 for axis in chosen):
        kept = x
    else:
        kept = b.emit(b.op, x, chosen, keepdims=1)
    return kept if keepdims else kept.squeeze(chosen)


@pattern("ReduceMax", "ReduceMin")
def extreme_axis_by_axis(
    b: Builder, x: Tensor, axes: Tensor | None, *, keepdims: int, noop_with_empty_axes: int
) -> Tensor:
    """The same along one axis after another."""
    chosen = reduced_axes(x, axes, noop_with_empty_axes)
    b.only_if(len(chosen) > 1)
    for axis in reversed(chosen):
        x = b.emit(b.op, x, [axis], keepdims=keepdims)
    return x


@pattern(*_PRIMITIVE, wide=True, draw=_float_case)
def reduce_in_three_axes(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """Each run of neighbouring axes in turn, as the middle axis of three."""
    b.only_if(x.rank != 3)
    b.require(b.op != "ReduceMean" or dtypes.is_float(x.dtype), "the data must be floating-point")
    return _by_axis_runs(x, axes, lambda lines: b.emit(b.op, lines, [1], keepdims=0), **options)


@pattern(*COMBINERS, wide=True)
def reduce_by_halving(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """Combine the first half with the second until one element is left."""

    def halve(lines: Tensor) -> Tensor:
        b.require(lines.size(1), "the data must not be empty")
        leftovers = []
        while (size := lines.size(1)) > 1:
            first, second, *odd = lines.split([size // 2] * 2 + [1] * (size % 2), 1)
            lines = b.emit(COMBINERS[b.op], first, second)
            leftovers += odd
        for leftover in leftovers:
            lines = b.emit(COMBINERS[b.op], lines, leftover)
        return lines

    return _by_axis_runs(x, axes, halve, **options)


@pattern("ReduceProd", wide=True)
def reduce_prod_by_cumprod(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """The last of the running products, which needs no fixed length."""

    def last_product(lines: Tensor) -> Tensor:
        return b.CumProd(b.Pad(lines, [0, 1, 0, 0, 0, 0], 1), 1)[:, -1:]

    return _by_axis_runs(x, axes, last_product, **options)


@pattern("ReduceMax", "ReduceMin")
def extreme_by_mirror(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """max(x) = -min(-x), and the other way round."""
    opposite = "ReduceMin" if b.op == "ReduceMax" else "ReduceMax"
    return mirrored(b, b.emit(opposite, mirrored(b, x), axes, **options))


@pattern("ReduceMax", finite=True, draw=_float_case)
def reduce_max_by_pool(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """MaxPool with a window as long as the axes."""
    b.require(dtypes.is_float(x.dtype), "the data must be floating-point")

    def pool(lines: Tensor) -> Tensor:
        b.require(lines.size(1) and lines.size(2), "the data must not be empty")
        return b.MaxPool(lines.unsqueeze(1), kernel_shape=[lines.size(1), 1])

    return _by_axis_runs(x, axes, pool, **options)


@pattern("ReduceSum", wide=True)
def reduce_sum_by_matmul(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """ones @ x"""

    def total(lines: Tensor) -> Tensor:
        b.require(lines.size(1), "the data must not be empty")
        return np.ones((1, lines.size(1)), x.dtype) @ lines

    return _by_axis_runs(x, axes, total, **options)


@pattern("ReduceSum", wide=True, rounds=True, draw=_float_case)
def reduce_sum_by_mean(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """mean(x) * count"""
    b.require(dtypes.is_float(x.dtype), "the data must be floating-point")
    count = math.prod(map(x.size, reduced_axes(x, axes, options["noop_with_empty_axes"])))
    b.require(count, "the data must not be empty")
    return b.ReduceMean(x, axes, **options) * count


@pattern("ReduceMean", wide=True)
def reduce_mean_by_sum(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """sum(x) / count"""
    sizes = x.extents
    count = product([sizes[a] for a in reduced_axes(x, axes, options["noop_with_empty_axes"])])
    wide = x if dtypes.is_float(x.dtype) or x.dtype.itemsize == 8 else x.cast(np.int64)
    # onnxruntime's mean of nothing is 0.
    count = at_least_one(b, count)
    return (b.ReduceSum(wide, axes, **options) / scalar(b, count, wide.dtype)).cast(x.dtype)


@pattern("ReduceL1", wide=True)
def reduce_l1_by_sum(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """sum(|x|)"""
    return b.ReduceSum(abs(x), axes, **options)


@pattern("ReduceSumSquare", wide=True)
def reduce_sum_square_by_sum(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """sum(x * x)"""
    return b.ReduceSum(x * x, axes, **options)


@pattern("ReduceL2", wide=True)
def reduce_l2_by_sum(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """sqrt(sum(x * x))"""
    real = x if dtypes.is_float(x.dtype) else x.cast(np.float64)
    if b.conditions.float16 and real is x and x.is_static and x.known_elements:
        chosen = reduced_axes(x, axes, options["noop_with_empty_axes"])
        scaled, unit = in_units(b, x, chosen)
        norm = b.Sqrt((scaled * scaled).sum(chosen, keepdims=True)) * unit
        return norm if options["keepdims"] else norm.squeeze(chosen)
    return b.Sqrt(b.ReduceSum(real * real, axes, **options)).cast(x.dtype)


@pattern("ReduceLogSum", wide=True)
def reduce_log_sum_by_sum(b: Builder, x: Tensor, axes: Tensor | None, **options: int) -> Tensor:
    """log(sum(x))"""
    b.require(dtypes.is_float(x.dtype), "the data must be floating-point")
    return b.Log(b.ReduceSum(x, axes, **options))


@pattern("ReduceLogSumExp", wide=True)
def reduce_log_sum_exp_shifted(
    b: Builder, x: Tensor, axes: Tensor | None, *, keepdims: int, noop_with_empty_axes: int
) -> Tensor:
    """m + log(sum(exp(x - m))), where m is the maximum, kept finite."""
    b.require(dtypes.is_float(x.dtype), "the data must be floating-point")
    if not (chosen := reduced_axes(x, axes, noop_with_empty_axes)):
        return x
    shift = finite_part(b, x.max(chosen, keepdims=True))
    kept = b.Log(b.Exp(x - shift).sum(chosen, keepdims=True)) + shift
    return kept if keepdims else kept.squeeze(chosen)


@cases("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", undefined=("huge",))
def reduce_sum_cases(d: Draw) -> Case:
    return _reduction_case(d, d.array(d.shape(), number_type(d)))


@cases("ReduceProd", undefined=("huge",))
def reduce_prod_cases(d: Draw) -> Case:
    return _reduction_case(d, d.array(d.shape(0, 3, high=2), number_type(d)))


@cases("ReduceMax", "ReduceMin", undefined=("nan",))
def reduce_extreme_cases(d: Draw) -> Case:
    dtype = d.choice(number_type(d), number_type(d), np.dtype(np.uint8), np.dtype(bool))
    return _reduction_case(d, d.array(d.shape(), dtype))


@cases("ReduceLogSum", undefined=("huge",))
def reduce_log_sum_cases(d: Draw) -> Case:
    return _reduction_case(d, np.asarray(abs(d.array(d.shape(), d.float_type()))))


# At opset 28 onnxruntime may run the standard's body, log(sum(exp(x))), which overflows.
@cases("ReduceLogSumExp", undefined=("wide", "offset", "mask", "huge"))
def reduce_log_sum_exp_cases(d: Draw) -> Case:
    return _float_case(d)
