"""The sizes that follow from bounded ones: the first few, the rest, sums and products."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Sequence

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.errors import Refusal
from decompose.ir.bounded import (
    EVERY_ROW,
    UNBOUNDED,
    BoundedDim,
    Need,
    Order,
    Size,
    capacity_of,
    key_of,
    least_of,
    most_of,
)
from decompose.ir.builder import Builder
from decompose.ir.padder import Padder, holds_sizes, sizes_in
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value


def length_of(size: Size) -> Value:
    return size.length() if isinstance(size, BoundedDim) else Value.of(np.array([size], np.int32))


def mask_of(size: Size) -> Value:
    return size.mask() if isinstance(size, BoundedDim) else Value.of(np.ones(size, bool))


def are_equal(one: object, other: object) -> bool:
    """Whether both always have the same number of rows."""
    both = isinstance(one, BoundedDim) and isinstance(other, BoundedDim)
    return one.size == other.size if both else one == other  # type: ignore[attr-defined]


def first(padder: Padder, rows: Size, end: int = UNBOUNDED) -> Size:
    """min(rows, end), packed."""
    if not isinstance(rows, BoundedDim) or end <= rows.least or rows.least == rows.most:
        return min(end, least_of(rows))
    if end >= rows.most and rows.packed:
        return rows
    return _counted_like(padder, rows, "first", min(end, rows.most))


def in_another_order(padder: Padder, rows: Size) -> Size:
    """As many rows, packed, of which the first are the best."""
    packed = first(padder, rows)
    if isinstance(packed, BoundedDim):
        if packed.scores and not packed.ranked:
            packed = _counted_like(padder, packed, "sorted", packed.most)
        packed.ranked = True
    return packed


def _counted_like(padder: Padder, rows: BoundedDim, kind: str, most: int) -> BoundedDim:
    def count() -> Value:
        if most >= rows.capacity:
            return rows.length()
        return padder.build(lambda b, x: b.Min(x, most), rows.length())

    def make() -> BoundedDim:
        dim = padder.packed(key, most, count)
        dim.least = rows.least
        dim.size = rows.size if most == rows.most else ("first", rows.size, most)
        padder.needs.link(dim, rows, lambda need: Need(leading(need, most)))
        return dim

    return padder.derive(key := (kind, rows.key, most), make)


def leading(need: Need, most: int) -> int:
    """How many of the first rows serve a need."""
    return most if need.order is Order.BEST else min(need.rows, most)


def rest(padder: Padder, total: int, rows: BoundedDim) -> BoundedDim:
    """total - rows, by which models pad."""

    def make() -> BoundedDim:
        room = max(total - rows.least, 1)
        dim = padder.packed(key, room, lambda: padder.build(less, rows.length()), room)
        dim.rest_of = total, rows
        padder.needs.link(dim, rows, lambda _: EVERY_ROW)
        return dim

    def less(b: Builder, length: Tensor) -> Tensor:
        return total - length

    return padder.derive(key := ("rest", total, rows.key), make)


def size_from(padder: Padder, count: Value, most: int = UNBOUNDED, name: Hashable = None) -> Size:
    """The size that one integer gives, such as TopK's K. Negative is 0."""
    if holds_sizes(count):
        return sizes_in(count)[0]
    most = max(min(most, (bounds_of(count) or (0, most))[1]), 0)

    def clipped(b: Builder, x: Tensor) -> Tensor:
        return b.Max(b.Min(x.reshape(1), most).cast(np.int32), 0)

    key = name or ("size", padder.number(count), most)
    return padder.derive(
        key, lambda: padder.packed(key, most, lambda: padder.build(clipped, count))
    )


def factors_of(sizes: Sequence[Size]) -> list[Size]:
    """With products taken apart, neighbouring numbers multiplied, and ones left out."""
    flat = [f for size in sizes for f in getattr(size, "factors", None) or [size]]
    groups = itertools.groupby(flat, key=lambda factor: isinstance(factor, int))
    merged = [f for fixed, group in groups for f in ([math.prod(group)] if fixed else group)]
    return [factor for factor in merged if factor != 1]


def merged(padder: Padder, sizes: Sequence[Size]) -> Size:
    """The one axis that Reshape makes of these."""
    factors = factors_of(sizes)
    if len(factors) <= 1 or 0 in factors:
        return 0 if 0 in factors else next(iter(factors), 1)
    bounded = [factor for factor in factors if isinstance(factor, BoundedDim)]
    capacity, most = (math.prod(map(measure, factors)) for measure in (capacity_of, most_of))
    if capacity >= UNBOUNDED:
        raise Refusal(f"it would have {capacity:,} rows")
    leads = bounded == factors[:1]

    def outer(b: Builder, *masks: Tensor) -> Tensor:
        given = iter(masks)
        spread = [
            next(given).reshape(-1, *[1] * (len(factors) - 1 - axis))
            for axis, factor in enumerate(factors)
            if isinstance(factor, BoundedDim)
        ]
        return functools.reduce(b.And, spread).expand(*map(capacity_of, factors)).reshape(-1)

    def count() -> Value:
        return padder.build(lambda b, x: x * factors[1], bounded[0].length())

    def transfer(need: Need) -> Need:
        return Need(leading(need, UNBOUNDED), Order.FIRST) if leads else EVERY_ROW

    def make() -> BoundedDim:
        if leads and bounded[0].packed:
            dim = padder.packed(key, most, count, capacity)
        else:
            dim = padder.masked(
                key, capacity, most, lambda: padder.build(outer, *map(mask_of, bounded))
            )
        dim.factors, dim.least = tuple(factors), math.prod(map(least_of, factors))
        dim.size = ("merged", *(getattr(factor, "size", factor) for factor in factors))
        dim.holds = EVERY_ROW
        for factor in bounded:
            padder.needs.link(dim, factor, transfer)
        return dim

    return padder.derive(key := ("merged", *map(key_of, factors)), make)


def parts_of(sizes: Sequence[Size]) -> list[Size]:
    """With sums taken apart, and zeros left out."""
    return [part for size in sizes for part in getattr(size, "parts", None) or [size] if part != 0]


def joined(padder: Padder, parts: Sequence[Size]) -> BoundedDim:
    """One after the other, gaps included."""
    parts = parts_of(parts)
    bounded = [part for part in parts if isinstance(part, BoundedDim)]

    def end_to_end(vectors: Sequence[Value]) -> Value:
        return padder.build(lambda b, *each: b.concat(each, 0), *vectors)

    def make() -> BoundedDim:
        capacity, most = (sum(map(measure, parts)) for measure in (capacity_of, most_of))
        dim = padder.masked(key, capacity, most, lambda: end_to_end([*map(mask_of, parts)]))
        dim.parts, dim.least = tuple(parts), sum(map(least_of, parts))
        dim.size = ("joined", *(getattr(part, "size", part) for part in parts))
        scores = [part.scores for part in bounded if part.scores]
        if len(scores) == len(parts):
            dim.scores = functools.cache(lambda: end_to_end([own() for own in scores]))
        dim.search = bounded[0].search if len(bounded) == 1 else None
        for part in bounded:
            padder.needs.link(dim, part, lambda need: EVERY_ROW if need.lanes else need)
        return dim

    return padder.derive(key := ("joined", *map(key_of, parts)), make)
