"""The sizes that follow from bounded ones: the first few, the rest, sums and products."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.errors import Refusal, Remedy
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
    table_of,
)
from decompose.ir.builder import Builder
from decompose.ir.domain import Table, fit_together
from decompose.ir.padder import Padder, holds_sizes, sizes_in
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value


def length_of(size: Size) -> Value:
    return size.length() if isinstance(size, BoundedDim) else Value.of(np.array([size], np.int32))


def mask_of(size: Size) -> Value:
    return size.mask() if isinstance(size, BoundedDim) else Value.of(np.ones(size, bool))


def are_equal(one: object, other: object) -> bool:
    """Whether both always have the same number of rows."""
    if not (isinstance(one, BoundedDim) and isinstance(other, BoundedDim)):
        return one == other
    if one.size == other.size or one.table is None or other.table is None:
        return one.size == other.size
    return one.domain is not None and one.domain.equal(one.table, other.table)


def sized(padder: Padder, table: Table, capacity: int | None = None, packed: bool = False) -> Size:
    """The dimension of this length: the latest that has it, or else a new one, packed."""
    domain = padder.domain
    table = domain.simplest(table).astype(np.int64, copy=False)
    if not table.ndim and capacity in (None, table):
        return int(table)
    for rows in reversed(padder.dims):
        suits = capacity in (None, rows.capacity) and rows.packed >= packed
        if suits and rows.table is not None and domain.equal(rows.table, table):
            return rows
    least, most = domain.span(table)
    key, room = ("sized", len(padder.dims)), capacity or max(most, 1)
    rows = padder.packed(key, most, lambda: looked_up(padder, table), room)
    rows.table, rows.domain, rows.least, rows.holds = table, domain, least, EVERY_ROW
    return rows


def known_table(padder: Padder, size: Size) -> Table:
    """A number of rows that depends on the data becomes one more root."""
    if (table := table_of(size)) is not None:
        return table
    assert isinstance(size, BoundedDim)
    if not padder.domain.is_certain:
        raise Refusal("in a branch, it cannot follow a size that depends on the data")
    if size.most >= UNBOUNDED and not padder.wanted:
        raise Refusal("its length depends on the data", Remedy.MAX_DETECTIONS)
    size.table, size.domain = padder.domain.add(size.capacity), padder.domain
    padder.root_lengths.append(size.length)
    if size.uncut is None or size.most < UNBOUNDED:
        padder.needs.state(size)
    else:  # every row is read, and the outputs' room settles how many there may be
        padder.proven[size] = size.table
        padder.proofs.append(padder.build(lambda b, x: x < size.capacity + 1, size.uncut()))
    return size.table


def looked_up(padder: Padder, table: Table) -> Value:
    """[1]: its entry for this call. A look-up is exact on a device that cannot divide."""
    table = padder.domain.simplest(table)
    table = table if table.dtype.kind == "f" else table.astype(np.int32)
    if not table.ndim:
        return Value.of(table.reshape(1))
    if line := padder.domain.linear(table):
        terms = [
            (weight, length()) for weight, length in zip(line[0], padder.root_lengths) if weight
        ]

        def total(b: Builder, *lengths: Tensor) -> Tensor:
            summed = functools.reduce(b.Add, (x * w for x, (w, _) in zip(lengths, terms)))
            return summed + line[1] if line[1] else summed

        return padder.build(total, *(length for _, length in terms))
    table = np.where(padder.domain.valid(table), table, table[padder.domain.valid(table)][0])
    edges, values = padder.domain.steps(table)
    read = [index for index, own in enumerate(edges) if own.size]

    def entry(b: Builder, *lengths: Tensor) -> Tensor:
        if len(read) == 1:
            return b.constant(table.ravel()).take(lengths[0])
        places = []
        for index, length in zip(read, lengths):
            steps = np.searchsorted(edges[index], padder.domain.roots[index].ravel(), "right")
            stride = math.prod(values.shape[index + 1 :])
            places.append(b.constant(steps * stride, np.int32).take(length))
        return b.constant(values.ravel()).take(functools.reduce(b.Add, places))

    return padder.build(entry, *(padder.root_lengths[index]() for index in read))


def padded_over_real(padder: Padder, dims: Sequence[Size]) -> Table | None:
    """By which a mean over zeroed filler falls short."""
    real = product_of(dims)
    return None if real is None else math.prod(map(capacity_of, dims)) / np.maximum(real, 1)


def product_of(dims: Sequence[Size]) -> Table | None:
    return _combined(operator.mul, [1, *dims])


def _combined(how: Callable[[Table, Table], Table], parts: Sequence[Size]) -> Table | None:
    tables = [table for table in map(table_of, parts) if table is not None]
    known = len(tables) == len(parts) and fit_together(*tables)
    return functools.reduce(how, tables) if known else None


def _tabulate(padder: Padder, rows: BoundedDim, table: Table | None) -> None:
    if table is not None:
        rows.table, rows.domain = table, padder.domain
        rows.length = functools.cache(lambda: looked_up(padder, table))


def first(padder: Padder, rows: Size, end: int = UNBOUNDED) -> Size:
    """min(rows, end), packed."""
    if not isinstance(rows, BoundedDim) or end <= rows.least or rows.least == rows.most:
        return min(end, least_of(rows))
    if end >= rows.most and rows.packed:
        return rows
    if rows.table is not None:
        return sized(padder, np.minimum(rows.table, end), packed=True)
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
    if count in padder.formulas:
        return sized(padder, np.clip(padder.formulas[count][0], 0, most), packed=True)
    most = max(min(most, (bounds_of(count) or (0, most))[1]), 0)

    def clipped(b: Builder, x: Tensor) -> Tensor:
        return b.Max(b.Min(x.reshape(1), most).cast(np.int32), 0)

    key = name or ("size", padder.number(count), most)

    def make() -> BoundedDim:
        length = functools.cache(lambda: padder.build(clipped, count))
        rows = padder.packed(key, most, length)
        rows.uncut = length
        return rows

    return padder.derive(key, make)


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
        _tabulate(padder, dim, product_of(factors))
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
        _tabulate(padder, dim, _combined(operator.add, parts))
        scores = [part.scores for part in bounded if part.scores]
        if len(scores) == len(parts):
            dim.scores = functools.cache(lambda: end_to_end([own() for own in scores]))
        dim.search = bounded[0].search if len(bounded) == 1 else None
        for part in bounded:
            padder.needs.link(dim, part, lambda need: EVERY_ROW if need.lanes else need)
        return dim

    return padder.derive(key := ("joined", *map(key_of, parts)), make)
