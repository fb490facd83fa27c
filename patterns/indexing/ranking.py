"""ArgMax, ArgMin and TopK. Among equal values the lowest index comes first."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.cases.indices import fixed_ints, number_type
from decompose.patterns.support.float16_range import largest_count
from decompose.patterns.support.index_math import extremes, iota, mirrored, scalar


def _arg_case(d: Draw, select_last_index: int) -> Case:
    x = d.array(d.shape(1), d.choice(number_type(d), number_type(d), np.dtype(np.uint8)))
    return d.case(x, axis=d.axis(x.ndim), keepdims=d.flag(), select_last_index=select_last_index)


@cases("ArgMax", "ArgMin", undefined=("nan",))
def arg_extreme_cases(d: Draw) -> Case:
    return _arg_case(d, d.flag())


@pattern("ArgMax", "ArgMin")
def arg_extreme_by_mirror(b: Builder, x: Tensor, **options: int) -> Tensor:
    """argmin(x) = argmax(-x), and the other way round."""
    return b.emit("ArgMin" if b.op == "ArgMax" else "ArgMax", mirrored(b, x), **options)


@pattern("ArgMax", "ArgMin", draw=lambda d: _arg_case(d, 1))
def last_arg_extreme_by_reversal(
    b: Builder, x: Tensor, *, axis: int, keepdims: int, select_last_index: int
) -> Tensor:
    """length - 1 - the first such index in the reversed data"""
    b.only_if(select_last_index)
    first = b.emit(b.op, x.along(axis, slice(None, None, -1)), axis=axis, keepdims=keepdims)
    return (scalar(b, x.extents[axis] - 1) - first.cast(np.int32)).cast(np.int64)


@pattern("ArgMax", "ArgMin", draw=lambda d: _arg_case(d, 0))
def arg_extreme_by_top_k(b: Builder, x: Tensor, *, axis: int, keepdims: int) -> Tensor:
    """The index from TopK with k = 1."""
    index = b.emit_many("TopK", 2, x, [1], axis=axis, largest=b.op == "ArgMax")[1]
    return index if keepdims else index.squeeze(x.axis(axis))


@pattern("ArgMax", "ArgMin")
def arg_extreme_by_reduction(
    b: Builder, x: Tensor, *, axis: int, keepdims: int, select_last_index: int
) -> Tensor:
    """The least, or greatest, position that holds the extreme value."""
    axis = x.axis(axis)
    beaten = x < x.max(axis, True) if b.op == "ArgMax" else x > x.min(axis, True)
    size = x.extents[axis]
    dtype = np.float32 if isinstance(size, int) and size <= largest_count(b) else np.int32
    places = iota(b, size, dtype, x.rank - 1 - axis)
    if select_last_index:
        return b.Where(beaten, 0, places).max(axis, bool(keepdims)).cast(np.int64)
    last = scalar(b, size - 1, dtype)
    return b.Where(beaten, last, places).min(axis, bool(keepdims)).cast(np.int64)


@pattern("ArgMax", "ArgMin")
def arg_extreme_with_other_keepdims(
    b: Builder, x: Tensor, *, axis: int, keepdims: int, select_last_index: int
) -> Tensor:
    """The same with keepdims the other way, then Squeeze or Unsqueeze."""
    axis = x.axis(axis)
    index = b.emit(b.op, x, axis=axis, keepdims=not keepdims, select_last_index=select_last_index)
    return index.unsqueeze(axis) if keepdims else index.squeeze(axis)


def _top_k_case(d: Draw, fixed: bool = True) -> Case:
    x = d.array(d.shape(1, 3, high=5), number_type(d))
    axis = d.axis(x.ndim)
    k = [d.integer(1, x.shape[axis])]
    count = fixed_ints(k) if fixed else np.array(k)
    return d.case(x, count, outputs=2, axis=axis, largest=d.choice(None, 0))


@cases("TopK", gentle=(1,), undefined=("nan",))
def top_k_cases(d: Draw) -> Case:
    return _top_k_case(d)


@pattern("TopK")
def top_k_by_mirror(b: Builder, x: Tensor, k: Tensor, *, axis: int, largest: int) -> list[Tensor]:
    """The smallest of x are the largest of -x."""
    b.only_if(not largest)
    values, indices = b.emit_many("TopK", 2, mirrored(b, x), k, axis=axis)
    return [mirrored(b, values), indices]


@pattern("TopK")
def top_k_on_last_axis(
    b: Builder, x: Tensor, k: Tensor, *, axis: int, **order: int
) -> list[Tensor]:
    """Move the axis last, and back afterwards."""
    b.only_if(axis != -1)
    results = b.emit_many("TopK", 2, x.moveaxis(axis, -1), k, axis=-1, **order)
    return [result.moveaxis(-1, axis) for result in results]


@pattern("TopK", draw=lambda d: _top_k_case(d, fixed=False))
def top_k_by_full_sort(
    b: Builder, x: Tensor, k: Tensor, *, axis: int, largest: int
) -> list[Tensor]:
    """Sort the whole axis, and Slice off the first k."""
    b.only_if(not k.is_constant)
    results = b.emit_many("TopK", 2, x, [x.size(axis)], axis=axis, largest=largest)
    return [b.Slice(result, [0], k, [x.axis(axis)]) for result in results]


def _rounds_case(d: Draw) -> Case:
    x = d.array(d.shape(1, 3, low=2, high=6), number_type(d))
    axis = d.axis(x.ndim)
    return d.case(x, fixed_ints([d.integer(2, x.shape[axis])]), outputs=2, axis=axis)


@pattern("TopK", draw=_rounds_case)
def top_k_in_rounds(b: Builder, x: Tensor, k: Tensor, *, axis: int) -> list[Tensor]:
    """Take the best half of k, close the gaps that those leave, and take the other half."""
    axis, count = x.axis(axis), int(k.value.item())
    b.only_if(count > 1 and b.conditions.lists_any("TopK") and x.is_static)
    b.only_if(count <= x.size(axis) <= largest_count(b))
    best, first = b.emit_many("TopK", 2, x, [count // 2], axis=axis)
    # No value can mark what is taken, since the data may hold it too.
    left, ones = x.size(axis) - count // 2, b.constant(1, np.float32).expand(*x.shape)
    free = b.ScatterElements(ones, first, first.cast(np.float32) * 0, axis=axis)
    slots = (b.CumSum(free, axis) - 1) * free + (1 - free) * left
    places = iota(b, x.size(axis), np.float32, x.rank - 1 - axis).expand(*x.shape)
    order = b.ScatterElements(ones, slots.cast(np.int64), places, axis=axis)
    order = order.along(axis, slice(left)).cast(np.int64)
    rest = b.GatherElements(x, order, axis=axis)
    next_best, second = b.emit_many("TopK", 2, rest, [count - count // 2], axis=axis)
    indices = [first, b.GatherElements(order, second, axis=axis)]
    return [b.concat([best, next_best], axis), b.concat(indices, axis)]


@pattern("TopK")
def top_k_by_repeated_arg_max(b: Builder, x: Tensor, k: Tensor, *, axis: int) -> list[Tensor]:
    """k times: take the first greatest element that is not yet taken."""
    axis, count = x.axis(axis), int(k.value.item())
    b.require(count > 0, "k must be positive")
    b.reserve(nodes=9 * count)
    places = iota(b, x.extents[axis], np.int32, x.rank - 1 - axis)
    values, indices = [x.max(axis, True)], [b.ArgMax(x, axis=axis)]
    # The data may hold the lowest value itself, so that alone cannot mark what is taken.
    left, free = x, b.constant(1, np.float32)
    for _ in range(count - 1):
        taken = b.Equal(places, indices[-1].cast(np.int32))
        left, free = b.Where(taken, extremes(x.dtype)[0], left), b.Where(taken, 0, free)
        values.append(left.max(axis, True))
        indices.append(b.ArgMax(b.Where(left < values[-1], 0, free), axis=axis))
    return [b.concat(values, axis), b.concat(indices, axis)]


@pattern("TopK")
def top_k_by_counting(b: Builder, x: Tensor, k: Tensor, *, axis: int) -> list[Tensor]:
    """An element's place in the order is the number of elements that come before it."""
    lines, count = x.moveaxis(axis, -1), int(k.value.item())
    size = lines.extents[-1]
    countable = isinstance(size, Tensor) or size <= largest_count(b)
    b.require(countable, f"the axis must be at most {largest_count(b):,} long")
    own, other = lines.unsqueeze(x.rank), lines.unsqueeze(x.rank - 1)
    earlier = (iota(b, size) < iota(b, size, trailing=1)).cast(np.float32)
    before = b.Where(b.Equal(other, own), earlier, (other > own).cast(np.float32))
    places = before.sum(-1).cast(np.int32).unsqueeze(x.rank - 1)
    chosen = b.Equal(places, iota(b, count, trailing=1))  # [..., k, size]
    indices = b.ArgMax(chosen.cast(np.float32), axis=x.rank, keepdims=0)
    values = b.GatherElements(lines, indices, axis=x.rank - 1)
    return [values.moveaxis(-1, axis), indices.moveaxis(-1, axis)]
