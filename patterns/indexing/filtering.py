"""NonZero, Compress and Unique, whose results have a size that depends on the data."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.cases.indices import any_type
from decompose.patterns.support.float16_range import falling_keys
from decompose.patterns.support.index_math import (
    at_least_one,
    flattened,
    iota,
    product,
    scalar,
    sorting_order,
)

# int32[rows]: the positions of the first true flags of a vector, then zeros.
TRUE_PLACES = "decompose::TruePlaces"


def _require_free_shapes(b: Builder, *deciding: Tensor) -> None:
    b.require(
        not b.conditions.static_shapes or all(x.is_constant for x in deciding),
        "the size of its result depends on the data, and the target needs fixed shapes",
    )


def _true_positions(b: Builder, flags: Tensor) -> Tensor:
    """The positions at which a vector of booleans is true."""
    if flags.is_constant:
        return b.constant(np.flatnonzero(flags.value), np.int64)
    if flags.dims == (0,):
        return b.constant([], np.int64)
    count = flags.cast(np.int32).sum(0, keepdims=True).cast(np.int64)
    return b.emit_many("TopK", 2, flags.cast(np.float32), count, axis=0)[1]


@pattern("NonZero")
def non_zero_by_top_k(b: Builder, x: Tensor) -> Tensor:
    """TopK of the flags, with k their sum, gives the positions in order; divide them up."""
    _require_free_shapes(b, x)
    b.require(x.rank, "the data must have an axis")
    return coordinates_of(b, _true_positions(b, flattened(x).cast(bool)), x)


def coordinates_of(b: Builder, positions: Tensor, x: Tensor) -> Tensor:
    """[rank, positions]: where in `x` each row-major position is."""
    rows = []
    for extent in reversed(x.extents[1:]):
        size = scalar(b, at_least_one(b, extent), positions.dtype)
        quotient = positions / size
        rows.append(positions - quotient * size)
        positions = quotient
    return b.stack([positions, *reversed(rows)], 0)


@cases("NonZero")
def non_zero_cases(d: Draw) -> Case:
    return d.case(d.integers(d.shape(1), 0, 1, d.choice("float32", "int64", "int32", "bool")))


@pattern(TRUE_PLACES)
def true_places_by_top_k(b: Builder, flags: Tensor, *, rows: int) -> Tensor:
    """TopK of the flags times falling keys, since an NPU's TopK may reorder ties."""
    size = flags.size(0)
    b.require(size <= 2**24, "float32 must count the flags")
    keys = flags.cast(np.float32) * falling_keys(b, size)
    best, places = b.emit_many("TopK", 2, keys, [min(rows, size)], axis=0)
    places = places.cast(np.int32) * (best > 0).cast(np.int32)
    return b.concat([places, np.zeros(rows - size, np.int32)], 0) if rows > size else places


@pattern(TRUE_PLACES)
def true_places_by_search(b: Builder, flags: Tensor, *, rows: int) -> Tensor:
    """Binary search in the running count of the flags."""
    size, wanted = flags.size(0), iota(b, rows)
    counts = b.CumSum(flags.cast(np.int32), 0)
    found = b.constant(0, np.int32)  # how many places have a count of at most the wanted one
    for power in reversed(range(size.bit_length())):
        probe = b.Min(found + (1 << power), size)
        found = b.Where(counts.take(probe - 1) > wanted, found, probe)
    return b.Where(found < size, found, 0)


def _true_places_reference(flags: np.ndarray, *, rows: int) -> np.ndarray:
    places = np.flatnonzero(flags)[:rows]
    return np.pad(places, (0, rows - len(places))).astype(np.int32)


@cases(TRUE_PLACES, reference=_true_places_reference)
def true_places_cases(d: Draw) -> Case:
    return d.case(d.array([d.integer(1, 12)], bool), rows=d.integer(1, 8))


@pattern("Compress")
def compress_by_gather(b: Builder, x: Tensor, condition: Tensor, *, axis: int | None) -> Tensor:
    """Gather at the positions where the condition holds."""
    _require_free_shapes(b, condition)
    x, axis = (flattened(x), 0) if axis is None else (x, axis)
    size, flags = (x.dims or ())[axis], (condition.dims or (None,))[0]
    no_longer = isinstance(size, int) and isinstance(flags, int) and flags <= size
    if not no_longer and (size is None or size != flags):
        condition = b.Slice(condition, [0], b.shape([x.extents[axis]]), [0])  # the rest is ignored
    if condition.is_constant:
        return x.take(_true_positions(b, condition), axis)
    return x.take(b.NonZero(condition).squeeze(0), axis)


@cases("Compress")
def compress_cases(d: Draw) -> Case:
    x = d.array(d.shape(1, 3), any_type(d))
    axis = d.choice(d.axis(x.ndim), None)
    condition = d.array([d.integer(1, x.size if axis is None else x.shape[axis])], bool)
    return d.case(x, d.maybe_fixed(condition), axis=axis)


@pattern("Unique")
def unique_by_sorting(b: Builder, x: Tensor, *, axis: int | None, sorted: int) -> list[Tensor]:
    """Sort the slices, and keep each that differs from the one before it."""
    _require_free_shapes(b, x)
    x, axis = (flattened(x), 0) if axis is None else (x, x.axis(axis))
    sizes = x.moveaxis(axis, 0).extents
    rows = x.moveaxis(axis, 0).reshape(sizes[0], product(sizes[1:]))
    rows = rows.cast(np.int32) if rows.dtype == bool else rows
    order = lexical_order(b, rows)
    ranked = rows.take(order)
    changes = (~b.Equal(ranked[1:], ranked[:-1])).cast(np.int32).max(1)
    is_head = b.concat([b.Equal(order[:1], order[:1]).cast(np.int32), changes], 0)
    heads = _true_positions(b, is_head.cast(bool))
    firsts = order.take(heads)
    counts = b.concat([heads, b.shape(sizes[:1])], 0)[1:] - heads
    groups = (b.CumSum(is_head, 0) - 1).take(sorting_order(b, order))
    if not sorted:
        by_appearance = sorting_order(b, firsts)
        firsts, counts = firsts.take(by_appearance), counts.take(by_appearance)
        groups = sorting_order(b, by_appearance).take(groups)
    return [x.take(firsts, axis), firsts, groups.cast(np.int64), counts]


def lexical_order(b: Builder, rows: Tensor) -> Tensor:
    """Stable sorts by each column in turn, from the last to the first."""
    width = rows.size(1)
    b.require(width, "the slices must not be empty")
    b.reserve(nodes=5 * width)
    order = sorting_order(b, rows[:, -1])
    for column in reversed(range(width - 1)):
        order = order.take(sorting_order(b, rows[:, column].take(order)))
    return order


@cases("Unique", undefined=("nan",))
def unique_cases(d: Draw) -> Case:
    x = d.integers(d.shape(1, 3), -1, d.choice(0, 3), d.choice("float32", "int64", "int8"))
    return d.case(x, axis=d.choice(None, d.axis(x.ndim)), sorted=d.flag(), outputs=d.integer(1, 4))
