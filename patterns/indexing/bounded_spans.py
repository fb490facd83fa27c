"""Slices, margins and shapes that follow from the inputs' sizes."""

from __future__ import annotations

import numpy as np

from decompose.errors import Refusal
from decompose.ir.bounded import BoundedDim, Size, capacity_of
from decompose.ir.builder import Builder
from decompose.ir.domain import Table, fit_together
from decompose.ir.padder import Padder, fixed, row_numbers, size_along, sizes_of, with_axis
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.indexing.pad import padded
from decompose.patterns.support import bounded_sizes as sizes
from decompose.patterns.support.bounded_rows import first_places, front, laid_out, packed, taken

_FAR = 2**40  # past every row, and safe to add to


def sliced(padder: Padder, data: Value, axis: int, start: Table, end: Table, step: int) -> Value:
    rows = size_along(data, axis)
    length = sizes.known_table(padder, rows)
    start, end = (np.clip(edge.astype(np.int64), -_FAR, _FAR) for edge in (start, end))
    start, end = (np.where(edge < 0, edge + length, edge) for edge in (start, end))
    start = np.clip(start, 0, length - (step < 0))
    end = np.clip(end, -(step < 0), length - (step < 0))
    count = padder.domain.simplest(np.maximum(-((start - end) // step), 0))
    if step == 1 and padder.domain.equal(count, length):
        return data
    size = sizes.sized(padder, count, packed=True)
    _, high = padder.domain.span(np.where(count > 0, start, -1))
    if padder.domain.always((start == high) | (count == 0)):  # nothing is read where it is empty
        start = np.asarray(max(high, 0))
    if step == 1 and not start.any():
        return front(padder, data, axis, size)

    def places(b: Builder, first: Tensor) -> Tensor:
        at = row_numbers(b, capacity_of(size)) * step + first
        return b.Max(b.Min(at, capacity_of(rows) - 1), 0)

    at = padder.build(places, sizes.looked_up(padder, start))
    if isinstance(rows, BoundedDim) and not rows.packed:
        at = padder.build(lambda b, x, i: x.take(i), first_places(padder, rows, rows.capacity), at)
    return taken(padder, data, axis, at, size)


def with_margins(
    padder: Padder,
    data: Value,
    axis: int,
    margins: tuple[Table, Table],
    mode: str = "constant",
    value: Value | None = None,
    capacity: int | None = None,
) -> Value:
    """Pad along one axis. The filler of the result goes on as the margin does."""
    data = packed(padder, data, axis)
    rows, domain = size_along(data, axis), padder.domain
    length, (before, after) = sizes.known_table(padder, rows), map(domain.simplest, margins)
    domain.restrict(length + before + after >= 0, "it must not crop more than there is")
    if mode != "constant":
        if not domain.always((before >= 0) & (after >= 0)):
            raise Refusal("unless its mode is 'constant', it must not crop a size that varies")
        reach = np.maximum(before, after) if mode == "reflect" else 0
        domain.restrict(length > reach, "its margins must be shorter than the axis")
    size = sizes.sized(padder, length + before + after, capacity, packed=True)
    room, last, filler = capacity_of(size), capacity_of(rows) - 1, value or _zero(data)

    def in_place(b: Builder, x: Tensor, real: Tensor, fill: Tensor) -> Tensor:
        x = b.Where(real.reshape(-1, *[1] * (x.rank - 1 - axis)), x, fill.reshape())
        x = padded(b, x, {axis: (int(before), max(room - last - 1 - int(before), 0))}, fill)
        return x.along(axis, slice(room))

    def by_places(b: Builder, x: Tensor, shift: Tensor, count: Tensor, fill: Tensor) -> Tensor:
        at = row_numbers(b, room) - shift
        if mode == "reflect":
            at = b.Max(at, 0 - at)
            at = b.Min(at, (count - 1) * 2 - at)
        elif mode == "wrap":
            at = b.Mod(at, b.Max(count, 1))
        moved = x.take(b.Max(b.Min(at, b.Min(count - 1, last)), 0), axis)
        inside = ((at > -1) & (at < count)).reshape(-1, *[1] * (x.rank - 1 - axis))
        return b.Where(inside, moved, fill.reshape()) if mode == "constant" else moved

    dims = with_axis(data.dims, axis, size)
    if mode == "constant" and not before.ndim and before >= 0:
        return padder.build(in_place, data, sizes.mask_of(rows), filler, dims=dims)
    known = sizes.looked_up(padder, before), sizes.length_of(rows)
    return padder.build(by_places, data, *known, filler, dims=dims)


def regrouped_by_tables(
    padder: Padder, data: Value, wanted: list[Size]
) -> tuple[Value, list[Size]]:
    """What to reshape, and to which dimensions. Rows move only where a bounded factor is split."""
    domain, have = padder.domain, sizes.factors_of(sizes_of(data))
    total, known = sizes.product_of(have), sizes.product_of([n for n in wanted if n != -1])
    if total is None or known is None or not fit_together(total, known):
        raise Refusal("its sizes have too many combinations to be compared")
    fits = (known > 0) & (total % np.maximum(known, 1) == 0) if -1 in wanted else total == known
    domain.restrict(fits, "it must keep the number of elements")
    left = domain.simplest(total // np.maximum(known, 1))
    tables = [left if size == -1 else sizes.known_table(padder, size) for size in wanted]
    head, have = _grouped(padder, have, tables, 1)
    tail, have = _grouped(padder, have, tables[len(head) :], -1)
    middle = [
        sizes.sized(padder, t, packed=True) for t in tables[len(head) : len(tables) - len(tail)]
    ]
    if middle or have:
        old, new = sizes.merged(padder, have), sizes.merged(padder, middle)
        lengths = (sizes.known_table(padder, size) for size in (old, new))
        domain.restrict(np.equal(*lengths), "it must keep the number of elements")
        dims = [sizes.merged(padder, head), old, sizes.merged(padder, tail)]
        data = padder.build(lambda b, x: x.reshape(*fixed(dims)), data, dims=dims)
        if isinstance(new, BoundedDim) and isinstance(old, BoundedDim):
            data = laid_out(padder, data, 1, new)
        else:
            data = front(padder, data, 1, new)
    return data, [*head, *middle, *tail]


def _grouped(
    padder: Padder, have: list[Size], tables: list[Table], way: int
) -> tuple[list[Size], list[Size]]:
    """From one end: the axes that whole factors make up, and the factors that are left."""
    domain, found, have = padder.domain, list[Size](), have[::way]
    for table in tables[::way]:
        for count in range(len(have) + 1):
            product = sizes.product_of(have[:count])
            assert product is not None
            times = domain.span(table)[1] // max(domain.span(product)[1], 1)
            spare = next((size for size in have[count : count + 1] if isinstance(size, int)), 1)
            if times and spare % times == 0 and domain.equal(product * times, table):
                found.append(sizes.merged(padder, [*have[:count], times][::way]))
                have = sizes.factors_of([spare // times, *have[count + (spare > 1) :]])
                break
        else:
            break
    return found[::way], have[::way]


def _zero(data: Value) -> Value:
    return Value.of(np.zeros((), data.dtype))
