"""Cutting, joining and padding along a bounded dimension, or by one."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from decompose.analysis.symbols import entries_of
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
    most_of,
    table_of,
)
from decompose.ir.builder import Builder
from decompose.ir.domain import Table, fit_together
from decompose.ir.dtypes import is_float
from decompose.ir.node import Node
from decompose.ir.padder import (
    MIXING,
    Padder,
    fixed,
    replace_input,
    row_numbers,
    size_along,
    sizes_in,
    with_axis,
)
from decompose.ir.tensor import Tensor
from decompose.ir.value import Dim, Value
from decompose.patterns.indexing.bounded_spans import sliced, with_margins
from decompose.patterns.support import bounded_sizes as sizes
from decompose.patterns.support.bounded_filler import masked
from decompose.patterns.support.bounded_formulas import tables_in
from decompose.patterns.support.bounded_rows import (
    align,
    become_copy,
    front,
    moved,
    numbers_of,
    packed,
)

_FAR = 2**30  # past every row, and safe to add to in int32


@dataclasses.dataclass(frozen=True)
class _Edge:
    """One element of a Slice's starts or ends."""

    vector: Value
    index: int

    @property
    def size(self) -> Dim:
        entries = entries_of(self.vector)
        return None if entries is None else entries.flat[self.index]

    def table(self, padder: Padder) -> Table | None:
        tables = tables_in(padder, self.vector)
        return tables[self.index] if tables else None


def slice_rows(padder: Padder, node: Node) -> bool:
    """Cuts that are fixed, and along fixed axes, stay in the node."""
    data, starts, ends, listed, strides = [*node.inputs, None, None][:5]
    assert data and starts and ends
    count = starts.size(0)
    axes = [data.axis(a) for a in (listed.value.tolist() if listed else range(count))]
    steps = strides.value.tolist() if strides else [1] * count
    left = []
    for index, (axis, step) in enumerate(zip(axes, steps)):
        start, end = _Edge(starts, index), _Edge(ends, index)
        plain = isinstance(start.size, int) and isinstance(end.size, int)
        if plain and axis not in dict(data.bounded_axes):
            left.append((start.size, end.size, axis, step))
        else:
            data = _cut(padder, data, axis, start, end, step)
    if not left:
        become_copy(node, data)
    elif len(left) < count:
        node.inputs = [data, *(Value.of(np.array(column, np.int64)) for column in zip(*left))]
        node.origin = None
    return False


def _cut(padder: Padder, data: Value, axis: int, start: _Edge, end: _Edge, step: int) -> Value:
    rows, low, high = size_along(data, axis), start.size, end.size
    far = most_of(rows)
    if step == 1 and isinstance(low, Size) and isinstance(high, Size):
        whole, before, upto = (sizes.parts_of([size]) for size in (rows, low, high))
        inside = whole[: len(upto)] == upto and upto[: len(before)] == before
        if inside and upto[len(before) :] and (before or table_of(rows) is not None):
            return _parts(padder, data, axis, before, upto[len(before) :])
    ends = [edge.table(padder) for edge in (start, end)]
    if (own := table_of(rows)) is not None and ends[0] is not None and ends[1] is not None:
        if step < 0 and ends[1].max() >= UNBOUNDED:
            raise Refusal("runtimes disagree about a Slice backwards to the largest end")
        if fit_together(own, ends[0], ends[1]):
            return sliced(padder, data, axis, ends[0], ends[1], step)
    if step < 0:
        from_last = isinstance(low, int) and (low == -1 or low >= far - 1)
        if not (step == -1 and from_last and isinstance(high, int) and high < -far):
            raise Refusal("backwards, it must take all the rows")
        assert isinstance(rows, BoundedDim)
        return _reversed(padder, data, axis, rows)
    if (low, step) == (0, 1):
        if sizes.are_equal(high, rows) or (isinstance(high, int) and high >= far):
            return data
        if isinstance(high, int) and high >= 0:
            return front(padder, data, axis, sizes.first(padder, rows, high))
        if isinstance(high, BoundedDim) and isinstance(rows, int) and not high.rest_of:
            return front(padder, data, axis, sizes.first(padder, high, rows))
    return _window(padder, data, axis, start, end, step)


def _parts(
    padder: Padder, data: Value, axis: int, before: Sequence[Size], parts: Sequence[Size]
) -> Value:
    """Undo a Concat."""
    size = parts[0] if len(parts) == 1 else sizes.joined(padder, parts)
    begin = sum(map(capacity_of, before))
    cut = slice(begin, begin + capacity_of(size))
    dims = with_axis(data.dims, axis, size)
    return moved(padder, data, lambda b, x: x.along(axis, cut), dims=dims)


def _reversed(padder: Padder, data: Value, axis: int, rows: BoundedDim) -> Value:
    def make() -> BoundedDim:
        dim = padder.masked(
            key, rows.capacity, rows.most, lambda: padder.build(lambda b, x: x[::-1], rows.mask())
        )
        dim.size, dim.least = rows.size, rows.least
        padder.needs.state(rows)
        return dim

    dims = with_axis(data.dims, axis, padder.derive(key := ("reversed", rows.key), make))
    return moved(padder, data, lambda b, x: x.along(axis, slice(None, None, -1)), dims=dims)


def _window(padder: Padder, data: Value, axis: int, start: _Edge, end: _Edge, step: int) -> Value:
    """Any other Slice is a filter on the rows' numbers."""
    rows = size_along(data, axis)

    def inside(b: Builder, numbers: Tensor, real: Tensor, length: Tensor, *both: Tensor) -> Tensor:
        edges = []
        for edge, vector in zip((start, end), both):
            at = b.Max(b.Min(vector[edge.index : edge.index + 1], _FAR), -_FAR).cast(np.int32)
            counts_back = not at.is_constant or at.value < 0
            edges.append(b.Max(b.Where(at < 0, at + length, at), 0) if counts_back else at)
        steps = numbers - edges[0]
        within = (steps > -1) & (numbers < edges[1]) & real
        return within if step == 1 else within & b.Equal(steps / step * step, steps)

    def mask() -> Value:
        if isinstance(rows, BoundedDim):
            numbers = numbers_of(padder, rows)
        else:
            numbers = padder.build(lambda b: row_numbers(b, rows))
        known = numbers, sizes.mask_of(rows), sizes.length_of(rows)
        return padder.build(inside, *known, start.vector, end.vector)

    def make() -> BoundedDim:
        most, need = most_of(rows), EVERY_ROW
        if isinstance(start.size, int) and isinstance(end.size, int):
            low, high = start.size, min(end.size, UNBOUNDED)
            if min(low, high) >= 0:
                most, need = min(most, max(high - low, 0)), Need(high, Order.FIRST)
        if isinstance(rows, BoundedDim):
            padder.needs.state(rows, need)
        dim = padder.masked(key, capacity_of(rows), most, mask)
        dim.size = "window", getattr(rows, "size", rows), step, *edges
        return dim

    edges = [(padder.number(edge.vector), edge.index) for edge in (start, end)]
    key = "window", key_of(rows), step, *edges
    dims = with_axis(data.dims, axis, padder.derive(key, make))
    return moved(padder, data, lambda b, x: x, dims=dims)


def split_rows(padder: Padder, node: Node) -> bool:
    """Into the parts that a Concat joined, or by lengths that follow from the inputs' sizes."""
    data, *given = node.operands
    axis = data.axis(node.attributes["axis"])
    if len(node.outputs) == 1:
        become_copy(node, data)
    if len(node.outputs) > 1 and (edges := _split_edges(padder, node, size_along(data, axis))):
        for result, start, end in zip(node.outputs, edges, edges[1:]):
            if result is not None:
                part = sliced(padder, data, axis, start, end, 1)
                padder.build(lambda b, x: x, part, into=result, dims=part.dims)
        return True
    if len(node.outputs) == 1 or not given or not given[0].bounded_entries:
        return False
    lengths = sizes_in(given[0])
    if sizes.parts_of(lengths) != sizes.parts_of([size_along(data, axis)]) or 0 in lengths:
        raise Refusal("it must split the rows where they were joined")
    for index, result in enumerate(node.outputs):
        if result is not None:
            part = _parts(padder, data, axis, lengths[:index], lengths[index : index + 1])
            padder.build(lambda b, x: x, part, into=result, dims=part.dims)
    return True


def _split_edges(padder: Padder, node: Node, rows: Size) -> list[Table] | None:
    if not isinstance(rows, BoundedDim) or (whole := rows.table) is None:
        return None
    if len(node.operands) == 1:
        each = -(-whole // len(node.outputs))
        return [np.minimum(each * index, whole) for index in range(len(node.outputs) + 1)]
    if (lengths := tables_in(padder, node.operands[1])) is None or not fit_together(*lengths):
        return None
    edges = list(itertools.accumulate(lengths, initial=np.asarray(0)))
    padder.domain.restrict(edges[-1] == whole, "its parts must make up the whole")
    return edges


def join_rows(padder: Padder, node: Node) -> bool:
    axis = node.operands[0].axis(node.attributes["axis"])
    if len(node.operands) == 1:
        become_copy(node, node.operands[0])
    align(padder, node, lambda _, own: None if own == axis else own, broadcasts=False)
    if len(node.operands) == 1 or all(axis not in dict(v.bounded_axes) for v in node.operands):
        return False
    become_copy(node, _joined(padder, node.operands, axis))
    return False


def _joined(padder: Padder, parts: Sequence[Value], axis: int) -> Value:
    if len({with_axis(part.dims, axis) for part in parts}) > 1:
        raise Refusal("its inputs must be known to agree along their other axes")
    parts = [part for part in parts if size_along(part, axis) != 0]
    if len(parts) == 1:
        return parts[0]
    lengths = [size_along(part, axis) for part in parts]
    dims = with_axis(parts[0].dims, axis, sizes.joined(padder, lengths))
    if caches := [part for part in parts if part in padder.finite and is_float(part.element)]:
        # The few new rows are made harmless here, and not the whole cache wherever it is read.
        parts = [part if part in caches else masked(padder, part, 0) for part in parts]
    whole = padder.build(lambda b, *each: b.concat(each, axis), *parts, dims=dims)
    padder.finite.update([whole] * bool(caches))
    if (total := _fixed_sum(padder, lengths)) is None:
        return whole
    padder.detections = None
    return front(padder, whole, axis, total)


def _fixed_sum(padder: Padder, lengths: Sequence[Size]) -> int | None:
    """For some rows and the rest up to a fixed number."""
    if (table := sizes.joined(padder, lengths).table) is not None:
        return None if (plain := padder.domain.simplest(table)).ndim else int(plain)
    for index, length in enumerate(lengths):
        if isinstance(length, BoundedDim) and length.rest_of:
            (total, rows), others = length.rest_of, [*lengths[:index], *lengths[index + 1 :]]
            bounded = [size for size in others if isinstance(size, BoundedDim)]
            if len(bounded) == 1 and sizes.are_equal(bounded[0], rows):
                return total + sum(size for size in others if isinstance(size, int))
            if bounded and sizes.are_equal(sizes.joined(padder, others), rows):
                return total
    return None


def pad_rows(padder: Padder, node: Node) -> bool:
    """Fixed margins of fixed axes stay in the node."""
    data, pads, value, listed = [*node.inputs, None, None][:4]
    assert data and pads
    tables = tables_in(padder, pads)
    margins = np.empty((2, pads.size(0) // 2), object)
    for index, size in enumerate(tables or sizes_in(pads)):
        margins.flat[index] = int(size) if isinstance(size, np.ndarray) and not size.ndim else size
    axes = [data.axis(a) for a in (listed.value.tolist() if listed else range(data.rank))]
    if value is None or not value.known_elements:
        value = Value.of(np.zeros((), data.dtype))
    for index, axis in enumerate(axes):
        own = margins[:, index].tolist()
        rows, mode = (data.dims or ())[axis], node.attributes["mode"]
        if all(isinstance(n, int) for n in own) and (isinstance(rows, int) or not any(own)):
            continue
        if tables and (mode != "constant" or table_of(size_along(data, axis)) is not None):
            before, after = map(np.asarray, own)
            data = with_margins(padder, data, axis, (before, after), mode, value)
        elif mode == "constant":
            data = _padded(padder, data, axis, value, *sizes_in(pads)[index :: len(axes)])
        else:
            raise Refusal("with margins that depend on the data, its mode must be 'constant'")
        margins[:, index] = 0
    if not margins.any():
        become_copy(node, data)
    elif data is not node.inputs[0]:
        replace_input(node, 0, data)
        replace_input(node, 1, Value.of(margins.ravel().astype(np.int64)))
    return False


def _padded(
    padder: Padder, data: Value, axis: int, value: Value, before: Size, after: Size
) -> Value:
    def margin(size: Size) -> Value:
        dims = with_axis(data.dims, axis, size)
        if isinstance(size, int) and size < 0:
            raise Refusal("it must not crop rows that depend on the data")
        return padder.build(lambda b, x: x.reshape().expand(*fixed(dims)), value, dims=dims)

    def fill_up(b: Builder, x: Tensor, real: Tensor, filler: Tensor) -> Tensor:
        x = b.Where(real.reshape(-1, *[1] * (x.rank - 1 - axis)), x, filler.reshape())
        extents = x.extents
        extents[axis] = total - x.size(axis)
        return b.concat([x, filler.reshape().expand(*extents)], axis) if extents[axis] else x

    rows = size_along(data, axis)
    if before == 0 and isinstance(after, BoundedDim) and after.rest_of:
        total, counted = after.rest_of
        if sizes.are_equal(counted, rows) and total > 0:  # a negative margin crops
            kept = sizes.first(padder, rows, total)
            data, padder.detections = front(padder, data, axis, kept), None
            if isinstance(kept, int):
                return data
            padder.needs.state(kept)
            dims = with_axis(data.dims, axis, total)
            return padder.build(fill_up, data, kept.mask(), value, dims=dims)
    for size in (before, after):
        if isinstance(size, BoundedDim) and size.rest_of and size.rest_of[1].most > size.rest_of[0]:
            raise Refusal("it must not crop rows that depend on the data")
    return _joined(padder, [margin(before), data, margin(after)], axis)


def keep_triangle(padder: Padder, node: Node) -> bool:
    """Without gaps, the diagonal is where it was."""
    data = node.operands[0]
    if not data.bounded_axes:
        return False
    last_two = [axis for axis, _ in data.bounded_axes if axis >= data.rank - 2]
    for axis in last_two:
        padder.needs.state(dict(data.bounded_axes)[axis], Need(0, Order.FIRST))
    data = functools.reduce(functools.partial(packed, padder), last_two, data)
    if any(value.bounded_axes for value in node.operands[1:]):
        raise Refusal(MIXING)
    replace_input(node, 0, data)
    padder.emit(node, data.dims or ())
    return True
