"""Operators that read a shape, or make a tensor from one."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Extent, Remedy, Tensor, cases, dtypes, pattern
from decompose.patterns.cases.indices import any_type
from decompose.patterns.support.index_math import filled, product


@pattern("Shape")
def shape_by_counting(b: Builder, x: Tensor, *, start: int, end: int | None) -> Tensor:
    """Fixed sizes as constants; each other size as a sum of ones along its axis."""
    return b.shape([_counted(x, axis) for axis in range(x.rank)[start:end]])


def _counted(x: Tensor, axis: int) -> Extent:
    if isinstance(size := (x.dims or ())[axis], int):
        return size
    # Summing over emptied axes gives zeros, whatever the data and even if there is none.
    x = x.unsqueeze(1) if x.rank == 1 else x
    hollow = x[tuple(slice(None if other == axis else 0) for other in range(x.rank))]
    zeros = hollow.cast(np.int32).sum([other for other in range(x.rank) if other != axis])
    return (zeros + 1).sum(0, keepdims=True).cast(np.int64)


@pattern("Shape", draw=lambda d: d.case(d.array(d.shape(1)), start=d.choice(1, -1, 2)))
def shape_part_by_slice(b: Builder, x: Tensor, *, start: int, end: int | None) -> Tensor:
    """Shape(x)[start:end]"""
    b.only_if(start or end is not None)
    return b.Shape(x)[start:end]


@pattern("Size")
def size_by_shape(b: Builder, x: Tensor) -> Tensor:
    """The product of the shape."""
    return b.shape([product(x.extents)]).reshape()


@cases("Shape", "Size")
def shape_cases(d: Draw) -> Case:
    x = d.array(d.shape(low=0), any_type(d))
    if d.op == "Size":
        return d.case(x)
    return d.case(x, start=d.choice(None, d.integer(-5, 5)), end=d.choice(None, d.integer(-5, 5)))


@pattern("ConstantOfShape")
def constant_of_shape_by_expand(b: Builder, shape: Tensor, *, value: np.ndarray | None) -> Tensor:
    """Expand(value, shape)"""
    return b.Expand(b.constant(np.float32(0) if value is None else value.reshape(())), shape)


@cases("ConstantOfShape")
def constant_of_shape_cases(d: Draw) -> Case:
    shape = np.array(d.shape(1, low=0), np.int64)
    return d.case(d.maybe_fixed(shape), value=d.choice(d.array([1], any_type(d)), None))


@pattern("Range", wide=True)
def range_by_sorting(
    b: Builder, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int
) -> Tensor:
    """start + i * delta, where i are the indices that TopK gives for equal values."""
    b.require(stash_type == 1, "stash_type must be float32")
    count = _range_length(b, start, limit, delta)
    if isinstance(count, int):
        b.reserve(nbytes=count * 8)
        return _progression(b.constant(np.arange(count)), start, delta)
    zeros = filled(b, 0, np.float32, [count])
    return _progression(b.emit_many("TopK", 2, zeros, count, axis=0)[1], start, delta)


@pattern("Range", wide=True)
def range_by_cumsum(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """start + i * delta, where i is a running sum of ones."""
    ones = filled(b, 1, np.int32, [_range_length(b, start, limit, delta)])
    return _progression(b.CumSum(ones, 0, exclusive=1), start, delta)


def _range_length(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Extent:
    is_float = dtypes.is_float(start.dtype)
    if start.is_constant and limit.is_constant and delta.is_constant:
        first, last, step = (x.value.item() for x in (start, limit, delta))
        b.require(step != 0 and math.isfinite(last - first), "the range must be finite")
        return max(0, math.ceil((last - first) / step) if is_float else -((first - last) // step))
    reason = "its length depends on its inputs, and the target needs fixed shapes"
    b.require(not b.conditions.static_shapes, reason, Remedy.CONSTANTS)
    if is_float:
        # onnxruntime counts in float64; float32 would now and then be off by one.
        first, last, step = (x.cast(np.float64) for x in (start, limit, delta))
        count = b.Ceil((last - first) / step).cast(np.int64)
    else:
        first, last, step = (x.cast(np.int64) for x in (start, limit, delta))
        span = last if _equals(first, 0) else last - first
        count = span if _equals(step, 1) else (span + (step - b.Where(step > 0, 1, -1))) / step
    return b.Max(count, 0).reshape(1)


def _progression(steps: Tensor, start: Tensor, delta: Tensor) -> Tensor:
    steps = steps.cast(start.dtype)
    steps = steps if _equals(delta, 1) else steps * delta
    return steps if _equals(start, 0) else steps + start


def _equals(x: Tensor, number: int) -> bool:
    return x.is_constant and x.value.item() == number


@cases("Range", gentle=(0, 1, 2))
def range_cases(d: Draw) -> Case:
    dtype = np.dtype(d.choice("int64", "int32", "int16", "float32", "float64"))
    unit = d.choice(0.25, 0.1) if dtype.kind == "f" else 1
    numbers = d.integer(-9, 9), d.integer(-9, 9), d.choice(1, 2, 3, -1, -4)
    start, limit, delta = (np.array(number * unit, dtype) for number in numbers)
    return d.case(
        d.maybe_fixed(start), limit if unit == 0.1 else d.maybe_fixed(limit), d.maybe_fixed(delta)
    )
