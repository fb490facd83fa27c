"""Finding and moving the real rows of a bounded dimension."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.bounded import BoundedDim, Need, Order, Size, capacity_of
from decompose.ir.builder import Builder
from decompose.ir.domain import fit_together
from decompose.ir.node import Node
from decompose.ir.padder import (
    MIXING,
    Padder,
    Positions,
    counting_type,
    fixed,
    replace_input,
    row_numbers,
    size_along,
    with_axis,
)
from decompose.ir.tensor import Tensor
from decompose.ir.value import Dim, Value
from decompose.patterns.indexing.filtering import TRUE_PLACES
from decompose.patterns.support.bounded_sizes import are_equal, first, leading, length_of, sized
from decompose.patterns.support.index_math import extremes
from decompose.patterns.support.orders import rising_order


def first_places(padder: Padder, rows: BoundedDim, count: int) -> Value:
    """int32[count]: where the first real rows are."""

    def past_gaps(b: Builder, *lengths: Tensor) -> Tensor:
        dtype = counting_type(b, max(rows.capacity, count))
        places = numbers = row_numbers(b, count).cast(dtype)
        counts = [length.cast(dtype) for length in lengths]
        for part, own, end in zip(rows.parts, counts, itertools.accumulate(counts, b.Add)):
            places = places + b.Clip(numbers + 1 - end, 0, 1) * (capacity_of(part) - own)
        places = b.Clip(places, 0, rows.capacity - 1)
        return places if dtype is np.int32 else b.whole(places, np.int32)

    def make() -> Value:
        if rows.packed:
            return padder.build(lambda b: b.Min(row_numbers(b, count), rows.capacity - 1))
        if _has_packed_parts(rows):
            return padder.build(past_gaps, *map(length_of, rows.parts[:-1]))
        return padder.build(lambda b, mask: b.emit(TRUE_PLACES, mask, rows=count), rows.mask())

    return padder.derive(("first places", rows, count), make)


def _has_packed_parts(rows: BoundedDim) -> bool:
    return bool(rows.parts) and all(getattr(part, "packed", True) for part in rows.parts)


def best_places(padder: Padder, rows: BoundedDim, count: int) -> Value:
    """int32[count]: where the best real rows are, in their own order."""
    if rows.scores is None or rows.ranked or count >= rows.capacity:
        return first_places(padder, rows, count)

    def choose(b: Builder, scores: Tensor, mask: Tensor) -> Tensor:
        keys = losing_filler(b, scores, mask, largest=True)
        places = b.emit_many("TopK", 2, keys, [count], axis=0)[1].cast(np.int32)
        last = row_numbers(b, count) + rows.capacity
        return places.take(rising_order(b, b.Where(mask.take(places), places, last)))

    scores = rows.scores
    return padder.derive(
        ("best places", rows, count), lambda: padder.build(choose, scores(), rows.mask())
    )


def losing_filler(b: Builder, keys: Tensor, real: Tensor, largest: bool) -> Tensor:
    """Keys among which filler comes after every real row, even an infinite one."""
    worst = extremes(keys.dtype)[not largest]
    if dtypes.is_float(keys.dtype):
        limit = dtypes.largest(keys.dtype) * (-1 if largest else 1)
    else:
        keys = keys.cast(np.int64) if keys.dtype.itemsize < 4 else keys
        worst = extremes(keys.dtype)[not largest]
        limit = worst + (1 if largest else -1)
    return b.Where(real, b.Max(keys, limit) if largest else b.Min(keys, limit), worst)


def numbers_of(padder: Padder, rows: BoundedDim) -> Value:
    """int32[capacity]: each real row's number in the original."""

    def count_up(b: Builder, mask: Tensor) -> Tensor:
        return b.Max(b.CumSum(mask.cast(np.int32), 0) - 1, 0)

    def part_by_part(b: Builder, *lengths: Tensor) -> Tensor:
        dtype = counting_type(b, rows.capacity)
        head, *others = (row_numbers(b, capacity_of(part)).cast(dtype) for part in rows.parts)
        starts = itertools.accumulate((length.cast(dtype) for length in lengths), b.Add)
        numbers = b.concat([head, *map(b.Add, others, starts)], 0)
        return numbers if dtype is np.int32 else b.whole(numbers, np.int32)

    if rows.packed:
        return padder.build(lambda b: row_numbers(b, rows.capacity))
    if _has_packed_parts(rows):
        lengths = map(length_of, rows.parts[:-1])
        return padder.derive(("numbers", rows), lambda: padder.build(part_by_part, *lengths))
    return padder.derive(("numbers", rows), lambda: padder.build(count_up, rows.mask()))


def moved(
    padder: Padder,
    value: Value,
    move: Callable[..., Tensor],
    *operands: Value,
    dims: Sequence[Dim],
    into: Value | None = None,
    in_place: bool = False,
) -> Value:
    """`move(b, value, *operands)`, which rearranges rows. Positions stay known as such."""
    result = padder.build(move, value, *operands, into=into, dims=dims)
    padder.finite.update([result] * (value in padder.finite))
    known = padder.positions.get(value)
    if known and (columns := _columns_after(known.columns, value, result)) is not None:
        physical = known.physical and padder.build(move, known.physical, *operands)
        padder.positions[result] = Positions(
            physical, columns, known.axes, known.in_place and in_place
        )
    return result


def _columns_after(columns: np.ndarray, before: Value, after: Value) -> np.ndarray | None:
    if columns.ndim == 0:
        return columns
    others = [[d for d in v.dims or () if not isinstance(d, BoundedDim)] for v in (before, after)]
    return columns.reshape(one_row(after)) if others[0] == others[1] else None


def one_row(value: Value) -> tuple[int, ...]:
    return tuple(dim if isinstance(dim, int) else 1 for dim in value.dims or ())


def taken(
    padder: Padder, value: Value, axis: int, places: Value, size: Size, into: Value | None = None
) -> Value:
    def take(b: Builder, x: Tensor, at: Tensor) -> Tensor:
        count = at.size(0)
        if at.is_constant and np.array_equal(at.value, np.arange(count)):
            return x.along(axis, slice(count))
        return x.take(at, axis)

    return moved(padder, value, take, places, dims=with_axis(value.dims, axis, size), into=into)


def front(padder: Padder, value: Value, axis: int, size: Size, into: Value | None = None) -> Value:
    """The first rows along `axis`, which has at least that many. `size` is fixed or packed."""
    rows, count = size_along(value, axis), capacity_of(size)
    if rows is size:
        return moved(padder, value, lambda b, x: x, dims=value.dims or (), into=into, in_place=True)
    if not isinstance(rows, BoundedDim):
        places = Value.of(np.minimum(np.arange(count, dtype=np.int32), rows - 1))
        return taken(padder, value, axis, places, size, into)
    places = first_places(padder, rows, count)
    if not isinstance(size, BoundedDim):
        padder.needs.state(rows, Need(count, Order.FIRST))
    else:
        most = size.most
        padder.needs.link(size, rows, lambda need: Need(leading(need, most), Order.FIRST))
        if (scores := rows.scores) and not size.scores and not size.ranked:
            size.ranked = rows.ranked
            size.scores = functools.cache(
                lambda: padder.build(lambda b, x, at: x.take(at), scores(), places)
            )
    return taken(padder, value, axis, places, size, into)


def packed(padder: Padder, value: Value, axis: int) -> Value:
    rows = size_along(value, axis)
    size = first(padder, rows)
    return value if size is rows else front(padder, value, axis, size)


def laid_out(padder: Padder, value: Value, axis: int, rows: BoundedDim) -> Value:
    """On another dimension that has as many rows."""
    own = size_along(value, axis)
    if own is rows:
        return value
    if not are_equal(own, rows):
        raise Refusal("its inputs must be known to have the same number of rows")
    if rows.packed:
        return front(padder, value, axis, rows)
    value = packed(padder, value, axis)
    own = size_along(value, axis)
    for each in (own, rows):
        if isinstance(each, BoundedDim):
            padder.needs.state(each)
    last = capacity_of(own) - 1
    places = padder.build(lambda b, x: b.Min(x, last), numbers_of(padder, rows))
    return taken(padder, value, axis, places, rows)


def align(
    padder: Padder, node: Node, meets: Callable[[int, int], int | None], broadcasts: bool = True
) -> None:
    """Put the axes that `meets(input, axis)` gives one place on one dimension."""
    groups: dict[int, list[tuple[int, int, BoundedDim]]] = {}
    for position, value in enumerate(node.inputs):
        for axis, rows in value.bounded_axes if value else ():
            if (place := meets(position, axis)) is not None:
                groups.setdefault(place, []).append((position, axis, rows))
    for group in groups.values():
        dims = list(dict.fromkeys(rows for *_, rows in group))
        if len(dims) == 1:
            continue
        if all(rows.table is not None for rows in dims):
            _agree(padder, node, group, broadcasts)
            continue
        common = next((rows for rows in dims if rows.packed), None) or first(padder, dims[0])
        if not isinstance(common, BoundedDim):
            raise Refusal(MIXING)
        for position, axis, _ in group:
            value = node.inputs[position]
            assert value is not None
            replace_input(node, position, laid_out(padder, value, axis, common))


def _agree(
    padder: Padder, node: Node, group: list[tuple[int, int, BoundedDim]], broadcasts: bool
) -> None:
    """The original runs only where they are equal, or where one that is 1 is repeated."""
    domain, tables = padder.domain, [rows.table for *_, rows in group if rows.table is not None]
    if not fit_together(*tables):
        raise Refusal("its sizes have too many combinations to be compared")
    whole = functools.reduce(lambda a, b: np.where(a == 1, b, a) if broadcasts else a, tables)
    for table in tables:
        domain.restrict((table == whole) | ((table == 1) & broadcasts), "its sizes must agree")
    elements = [
        value and Value(dims=fixed(value.dims or ())).known_elements for value in node.inputs
    ]
    full = [item for item, table in zip(group, tables) if domain.equal(table, whole)]
    full.sort(key=lambda item: elements[item[0]] or 0)  # the largest tensor stays as it lies
    common = full[-1][2] if full else sized(padder, whole)
    for position, axis, rows in group:
        value = node.inputs[position]
        assert value is not None
        if isinstance(common, BoundedDim) and are_equal(rows, common):
            value = laid_out(padder, value, axis, common)
        else:
            value = _repeated(padder, packed(padder, value, axis), axis, common)
        replace_input(node, position, value)


def _repeated(padder: Padder, value: Value, axis: int, size: Size) -> Value:
    def places(b: Builder, numbers: Tensor, length: Tensor) -> Tensor:
        return b.Min(numbers, b.Max(length - 1, 0))

    numbers = Value.of(np.arange(capacity_of(size), dtype=np.int32))
    numbers = numbers_of(padder, size) if isinstance(size, BoundedDim) else numbers
    at = padder.build(places, numbers, length_of(size_along(value, axis)))
    return taken(padder, value, axis, at, size)


def become_copy(node: Node, value: Value) -> None:
    node.op, node.inputs, node.attributes, node.origin = "Identity", [value], {}, None
