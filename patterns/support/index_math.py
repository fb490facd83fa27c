"""Arithmetic on sizes and positions, whether they are fixed or known only at run time."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from decompose.authoring import Builder, Extent, Tensor, bounds_of, dtypes

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1


def product(extents: Sequence[Extent]) -> Extent:
    fixed = math.prod(extent for extent in extents if not isinstance(extent, Tensor))
    free = [extent for extent in extents if isinstance(extent, Tensor)]
    return functools.reduce(operator.mul, free) * fixed if free and fixed else fixed


def scalar(b: Builder, extent: Extent, dtype: DTypeLike = np.int32) -> Tensor:
    if isinstance(extent, Tensor):
        return extent.reshape().cast(dtype)
    return b.constant(extent, dtype)


def at_least_one(b: Builder, extent: Extent) -> Extent:
    """A size that one can divide by."""
    return b.Max(extent, 1) if isinstance(extent, Tensor) else max(extent, 1)


def index_type(*counts: Extent) -> np.dtype:
    """int32 where it is sure to hold positions up to the sum of `counts`."""
    fixed = [count for count in counts if not isinstance(count, Tensor)]
    return np.dtype(np.int32 if len(fixed) == len(counts) and sum(fixed) <= INT32_MAX else np.int64)


def iota(b: Builder, count: Extent, dtype: DTypeLike = np.int32, trailing: int = 0) -> Tensor:
    """0, 1, ..., count - 1, followed by `trailing` axes of size 1."""
    if isinstance(count, Tensor):
        positions = b.Range(0, count.reshape(), 1).cast(dtype)
        return positions.reshape(count, *[1] * trailing) if trailing else positions
    return numbered(b, (count, *[1] * trailing), dtype)


def numbered(b: Builder, shape: Sequence[int], dtype: DTypeLike, first: int = 0) -> Tensor:
    """first, first + 1, ... in row-major order."""
    end = first + math.prod(shape)
    b.require(end - 1 <= extremes(np.dtype(dtype))[1], f"{np.dtype(dtype)} cannot count to {end}")
    bounds = None if dtypes.is_float(np.dtype(dtype)) else (first, end - 1)
    return b.lazy(np.arange, first, end, shape=shape, dtype=dtype, bounds=bounds)


def from_front(b: Builder, indices: Tensor, size: Extent, dtype: DTypeLike) -> Tensor:
    """`indices` in `dtype`, with the negative ones counted from the front instead."""
    bounds, positions = bounds_of(indices), indices.cast(dtype)
    if bounds is not None and bounds[0] >= 0:
        return positions
    return b.Where(positions < 0, positions + scalar(b, size, dtype), positions)


def flat_coordinates(
    b: Builder, indices: Tensor, sizes: Sequence[Extent], dtype: DTypeLike
) -> Tensor:
    """Row-major positions, in an array of shape `sizes`, of the tuples along the last axis."""
    columns = [
        from_front(b, column, size, dtype)
        for column, size in zip(indices.split([1] * len(sizes), -1), sizes)
    ]
    flat = columns[0]
    for column, size in zip(columns[1:], sizes[1:]):
        flat = flat * scalar(b, size, dtype) + column
    return flat.squeeze(indices.rank - 1)


def flat_elements(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Row-major positions in `x` of the elements that GatherElements or ScatterElements name."""
    sizes, counts, axis = x.extents, indices.extents, x.axis(axis)
    dtype = index_type(product(sizes))

    def strided(positions: Tensor, along: int) -> Tensor:
        stride = product(sizes[along + 1 :])
        return positions * (scalar(b, stride, dtype) if isinstance(stride, Tensor) else stride)

    offsets = [
        strided(iota(b, count, dtype, x.rank - 1 - other), other)
        for other, count in enumerate(counts)
        if other != axis and count != 1
    ]
    flat = strided(from_front(b, indices, sizes[axis], dtype), axis)
    return flat + functools.reduce(operator.add, offsets) if offsets else flat


def around(x: Tensor, first: int, last: int | None = None) -> Tensor:
    """`x` as [before, the axes from `first` to `last`, after]."""
    sizes, start = x.extents, x.axis(first)
    stop = x.axis(first if last is None else last) + 1
    return x.reshape(product(sizes[:start]), product(sizes[start:stop]), product(sizes[stop:]))


def replaced(extents: Sequence[Extent], axis: int, *new: Extent) -> list[Extent]:
    """`extents` with `new` in place of the one at `axis`."""
    axis %= len(extents)
    return [*extents[:axis], *new, *extents[axis + 1 :]]


def flattened(x: Tensor) -> Tensor:
    return x if x.dims is not None and x.rank == 1 else x.reshape(-1)


def filled(b: Builder, value: float, dtype: DTypeLike, extents: Sequence[Extent]) -> Tensor:
    return b.constant(value, dtype).expand(*extents)


def extremes(dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest value of a type."""
    if dtypes.is_float(dtype):
        return -math.inf, math.inf
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def mirrored(b: Builder, x: Tensor) -> Tensor:
    """A map that reverses the order of a type's values, undoes itself, and never overflows."""
    if dtypes.is_float(x.dtype):
        return -x
    return ~x if x.dtype == bool else b.constant(sum(extremes(x.dtype)), x.dtype) - x


def sorting_order(b: Builder, keys: Tensor) -> Tensor:
    """The positions that sort a vector, rising. Equal keys keep their order."""
    return b.emit_many("TopK", 2, keys, b.shape(keys.extents), axis=0, largest=0)[1]


def require_numbers(b: Builder, x: Tensor) -> None:
    b.require(dtypes.is_float(x.dtype) or x.dtype.kind in "iu", "the data must be numbers")
