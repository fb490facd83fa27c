"""OneHot, Trilu and EyeLike: comparisons between positions."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Extent, Tensor, cases, dtypes, pattern
from decompose.patterns.cases.indices import number_type
from decompose.patterns.math.truncation import truncated
from decompose.patterns.support.float16_range import largest_count
from decompose.patterns.support.index_math import INT32_MAX, from_front, iota


@pattern("OneHot")
def one_hot_by_equal(
    b: Builder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int
) -> Tensor:
    """where(indices == 0, 1, ..., depth - 1, on, off)"""
    size: Extent = int(depth.value.item()) if depth.is_constant else depth.cast(np.int64).reshape(1)
    if isinstance(size, int):
        b.require(size > 0, "the depth must be positive")
        b.reserve(nbytes=size * indices.known_elements * values.dtype.itemsize)
    axis %= indices.rank + 1
    # An index beyond int32 is out of range, and must not wrap round into it.
    dtype: type = np.int32 if np.can_cast(indices.dtype, np.int32) else np.int64
    if b.conditions.floats_only and indices.dtype == np.float32:
        b.require(isinstance(size, int) and size <= largest_count(b), "the depth must be fixed")
        indices, dtype = truncated(b, indices), np.float32
    chosen = from_front(b, indices, size, dtype).unsqueeze(axis)
    hot = b.Equal(chosen, iota(b, size, dtype, indices.rank - axis))
    if values.is_constant and values.value.tolist() == [0, 1]:
        return hot.cast(values.dtype)
    return b.Where(hot, values[1], values[0])


@cases("OneHot", gentle=(0, 1))
def one_hot_cases(d: Draw) -> Case:
    # onnxruntime has kernels for only some combinations of types.
    index_type, value_type = d.choice(("int64", "float32"), ("int64", "int64"), ("float32",) * 2)
    depth = d.integer(1, 5)
    indices = d.integers(d.shape(1, 3), -depth - 1, depth + 1, index_type)
    values = d.maybe_fixed(d.choice(d.array([2], value_type), np.array([0, 1], value_type)))
    size = d.maybe_fixed(np.array(d.choice(depth, [depth]), index_type))
    return d.case(indices, size, values, axis=d.axis(indices.ndim + 1))


def _diagonals(b: Builder, x: Tensor) -> Tensor:
    """[rows, columns]: column - row."""
    rows, columns = x.extents[-2:]
    return iota(b, columns) - iota(b, rows, trailing=1)


def _offset(b: Builder, k: int) -> Tensor:
    return b.constant(max(-INT32_MAX, min(k, INT32_MAX)), np.int32)


@pattern("Trilu")
def trilu_by_where(b: Builder, x: Tensor, k: Tensor | None, *, upper: int) -> Tensor:
    """where(column - row is on the wrong side of k, 0, x)"""
    if k is None or k.is_constant:
        limit = _offset(b, 0 if k is None else int(k.value.item()))
    else:
        limit = k.reshape()
    diagonals = _diagonals(b, x).cast(limit.dtype)
    return b.Where(diagonals < limit if upper else diagonals > limit, 0, x)


@cases("Trilu")
def trilu_cases(d: Draw) -> Case:
    k = d.maybe_fixed(np.array(d.integer(-5, 5)))
    x = d.array(d.shape(2), d.choice(number_type(d), np.dtype(bool)))
    return d.case(x, d.choice(k, None), upper=d.flag())


@pattern("EyeLike")
def eye_like_by_equal(b: Builder, x: Tensor, *, dtype: int | None, k: int) -> Tensor:
    """column - row == k"""
    ones = b.Equal(_diagonals(b, x), _offset(b, k))
    return ones.cast(x.dtype if dtype is None else dtypes.from_code(dtype))


@cases("EyeLike")
def eye_like_cases(d: Draw) -> Case:
    dtype = d.choice(None, dtypes.to_code(np.float32), dtypes.to_code(np.int64))
    x = d.array(d.shape(2, 2), d.choice(np.float32, np.int32, np.float64))
    return d.case(x, dtype=dtype, k=d.integer(-4, 4))
