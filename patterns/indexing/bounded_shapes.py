"""The operators that read a bounded size, or that take one as a shape."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from decompose.errors import Refusal
from decompose.ir.bounded import UNBOUNDED, BoundedDim, Need, Order, Size, capacity_of, table_of
from decompose.ir.builder import Builder
from decompose.ir.domain import Table, fit_together
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has
from decompose.ir.padder import (
    MIXING,
    Padder,
    counting_type,
    fixed,
    holds_sizes,
    replace_input,
    row_numbers,
    size_along,
    sizes_in,
    sizes_of,
)
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.indexing.bounded_spans import regrouped_by_tables
from decompose.patterns.support import bounded_sizes as sizes
from decompose.patterns.support.bounded_filler import carry_filler
from decompose.patterns.support.bounded_formulas import give, read_as_sizes, tables_in
from decompose.patterns.support.bounded_positions import carry_positions, give_positions
from decompose.patterns.support.bounded_rows import (
    align,
    become_copy,
    numbers_of,
    packed,
)


def measure(padder: Padder, node: Node) -> bool:
    if node.results[0].entries is None and not node.results[0].is_constant:
        raise Refusal("it must be known which of its entries is the number of rows")
    padder.append(node)
    return True


def count_elements(padder: Padder, node: Node) -> bool:
    x, bounded = node.operands[0], [rows for _, rows in node.operands[0].bounded_axes]
    others = math.prod(size for size in sizes_of(x) if isinstance(size, int))

    def size(b: Builder, *lengths: Tensor) -> Tensor:
        return (functools.reduce(b.Mul, lengths) * others).reshape().cast(np.int64)

    if (table := sizes.product_of(sizes_of(x))) is not None:
        return give(padder, node.results[0], [sizes.sized(padder, table)])
    padder.build(size, *map(padder.told_length, bounded), into=node.results[0])
    for rows in bounded:
        padder.needs.count(rows, node.results[0])
    return True


def count_up(padder: Padder, node: Node) -> bool:
    (start, limit, step), result = node.operands, node.results[0]
    from_zero = start.is_constant and step.is_constant and (start.value, step.value) == (0, 1)
    tables = [table for value in node.operands for table in tables_in(padder, value) or ()]
    if len(tables) == 3 and fit_together(*tables) and not (from_zero and limit.bounded_entries):
        return _count_by_tables(padder, node, *tables)
    if from_zero:
        cast = padder.written.get(limit)
        if cast and has(cast.op, Trait.CASTS) and cast.operands[0].bounded_entries:
            limit = cast.operands[0]
        rows = sizes.size_from(padder, limit) if limit.dtype.kind == "i" else None
        if isinstance(rows, BoundedDim):
            places = padder.build(functools.partial(row_numbers, capacity=rows.capacity))
            give_positions(padder, result, places, [rows], [rows], None, True, Need(0, Order.FIRST))
            return True
    if limit.dtype.kind != "i" or not step.is_constant or not step.value:
        raise Refusal("it must count in whole numbers, by a constant step")
    stride = int(step.value)

    def steps(b: Builder, low: Tensor, high: Tensor) -> Tensor:
        span = high - low if stride > 0 else low - high
        return (span + (abs(stride) - 1)) / abs(stride)

    count = padder.build(steps, start, limit)
    most = UNBOUNDED
    if holds_sizes(start) and holds_sizes(limit):
        far, near = (
            sizes_in(limit if stride > 0 else start),
            sizes_in(start if stride > 0 else limit),
        )
        most = max(getattr(far[0], "most", far[0]) - getattr(near[0], "least", near[0]), 1)  # type: ignore[operator]
    key = "range", *map(padder.number, node.operands)
    rows = sizes.size_from(padder, count, most, key)
    assert isinstance(rows, BoundedDim)
    padder.needs.state(rows, Need(0, Order.FIRST))
    padder.build(
        lambda b, low, numbers: (numbers * stride).cast(low.dtype) + low,
        start,
        numbers_of(padder, rows),
        into=result,
        dims=[rows],
    )
    return True


def _count_by_tables(padder: Padder, node: Node, start: Table, limit: Table, step: Table) -> bool:
    padder.domain.restrict(step != 0, "its step must not be 0")
    count = np.ceil((limit - start).astype(float) / np.where(step == 0, 1, step))
    padder.domain.restrict(np.isfinite(count), "its ends must be finite")
    rows = sizes.sized(padder, np.nan_to_num(count).clip(0, UNBOUNDED).astype(np.int64))
    numbers = Value.of(np.arange(rows, dtype=np.int32)) if isinstance(rows, int) else None

    def counted(b: Builder, first: Tensor, stride: Tensor, places: Tensor) -> Tensor:
        reach = abs(start).max() + abs(step).max() * float(capacity_of(rows))
        in_floats = first.dtype.kind == "i" and counting_type(b, int(reach)) is np.float32
        dtype = np.float32 if in_floats else first.dtype
        places = places.cast(dtype)
        result = (places if np.all(step == 1) else places * stride.cast(dtype)) + first.cast(dtype)
        return b.whole(result, first.dtype) if in_floats else result

    given = *node.operands[::2], numbers or numbers_of(padder, rows)  # type: ignore[arg-type]
    padder.build(counted, *given, into=node.results[0], dims=[rows])
    return True


def fill(padder: Padder, node: Node) -> bool:
    """Expand or ConstantOfShape, to a shape that has rows."""
    read_as_sizes(padder, node, -1)
    *given, shape = node.operands
    if shape.is_constant:
        return False
    if shape.entries is None and shape.dims == (1,):
        wanted: list[Size] = [sizes.size_from(padder, shape)]
    elif holds_sizes(shape) or not shape.bounded_entries:
        wanted = sizes_in(shape)
    else:
        return _fill_beside_open_sizes(padder, node)
    own = sizes_of(given[0]) if given else []
    rank = max(len(own), len(wanted))
    dims = [1] * (rank - len(wanted)) + wanted
    for axis, size in enumerate(own):
        place = axis + rank - len(own)
        if size != 1 and dims[place] != 1 and not sizes.are_equal(size, dims[place]):
            size = _expanded(padder, node, axis, dims[place])
        dims[place] = dims[place] if size == 1 else size
    node.inputs[-1], node.origin = Value.of(np.array(fixed(dims), np.int64)), None
    padder.emit(node, dims)
    carry_positions(padder, node)
    carry_filler(padder, node)
    return True


def _expanded(padder: Padder, node: Node, axis: int, wanted: Size) -> Size:
    """Where the input's axis and the shape's may differ, or be 1."""
    if not isinstance(wanted, BoundedDim) or wanted.table is None:
        raise Refusal(MIXING)
    shape = padder.build(lambda b: row_numbers(b, wanted.capacity), dims=[wanted])
    pair = Node("Add", [node.operands[0], shape], [])
    align(padder, pair, lambda position, own: 0 if position or own == axis else None)
    if (size := size_along(pair.operands[0], axis)) != size_along(pair.operands[1], 0):
        raise Refusal(MIXING)
    replace_input(node, 0, pair.operands[0])
    return size


def _fill_beside_open_sizes(padder: Padder, node: Node) -> bool:
    *given, shape = node.operands
    found = [rows for _, rows in node.results[0].bounded_axes]
    had = {rows for x in given for _, rows in x.bounded_axes}
    if found != shape.bounded_entries or not had.issubset(found):
        raise Refusal(MIXING)
    padder.append(node)
    return True


def tile(padder: Padder, node: Node) -> bool:
    """Repeating one row is an Expand, and repeating all of them a Concat."""
    read_as_sizes(padder, node, 1)
    data, repeats = node.operands
    counts, own = sizes_in(repeats), sizes_of(data)
    if all(count == 1 or isinstance(size, int) for count, size in zip(counts, own)) and (
        repeats.is_constant
    ):
        return False
    dims = [sizes.merged(padder, pair) for pair in zip(counts, own)]
    for rows in (dim for dim, size in zip(dims, own) if dim is not size and size != 1):
        for factor in getattr(rows, "factors", ()):
            if isinstance(factor, BoundedDim):
                padder.needs.state(factor)
    replace_input(node, 1, Value.of(np.array(fixed(counts), np.int64)))
    padder.emit(node, dims)
    return True


def name_squeezed_axes(padder: Padder, node: Node) -> bool:
    """Otherwise a capacity of 1 would be squeezed too."""
    data, *axes = node.operands
    if not axes and data.bounded_axes:
        tables = (rows.table for _, rows in data.bounded_axes if padder.is_given(rows))
        if not all(table is None or padder.domain.always(table != 1) for table in tables):
            raise Refusal("it must name its axes: it would remove one that varies, at a size of 1")
        ones = [index for index, size in enumerate(sizes_of(data)) if size == 1]
        node.inputs, node.origin = [data, Value.of(np.array(ones, np.int64))], None
        if not ones:
            become_copy(node, data)
    return False


def flatten(padder: Padder, node: Node) -> bool:
    data, axis = node.operands[0], node.attributes["axis"]
    if not data.bounded_axes or not _is_closed(data):
        return False
    own = sizes_of(data)
    padder.emit(node, [sizes.merged(padder, part) for part in (own[:axis], own[axis:])])
    carry_positions(padder, node)
    return True


def reshape(padder: Padder, node: Node) -> bool:
    read_as_sizes(padder, node, 1)
    data, shape = node.operands
    if not ((data.bounded_axes or shape.bounded_entries) and _is_closed(data)):
        return False
    if not holds_sizes(shape):
        return False
    own, wanted = sizes_of(data), sizes_in(shape)
    if not node.attributes["allowzero"]:
        wanted = [own[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    have = sizes.factors_of(own)
    alike = [size for size in (*own, *have) if isinstance(size, BoundedDim)]
    wanted = [next((d for d in alike if sizes.are_equal(d, size)), size) for size in wanted]
    if (dims := _regrouped(padder, have, wanted)) is None:
        known = all(table_of(size) is not None for size in (*own, *wanted))
        data, dims = (regrouped_by_tables if known else _in_groups)(padder, data, wanted)
    node.inputs, node.origin = [data, Value.of(np.array(fixed(dims), np.int64))], None
    padder.emit(node, dims)
    carry_positions(padder, node)
    carry_filler(padder, node)
    return True


def _regrouped(padder: Padder, have: list[Size], wanted: list[Size]) -> list[Size] | None:
    """`wanted` with its -1 worked out, if no bounded factor is split or changes places."""
    if -1 not in wanted:
        return wanted if sizes.factors_of(wanted) == have else None
    at = wanted.index(-1)
    middle = _without_front(have, sizes.factors_of(wanted[:at]))
    if middle is not None:
        middle = _without_front(middle[::-1], sizes.factors_of(wanted[at + 1 :])[::-1])
    if middle is None:
        return None
    return [*wanted[:at], sizes.merged(padder, middle[::-1]), *wanted[at + 1 :]]


def _without_front(have: list[Size], front: Sequence[Size]) -> list[Size] | None:
    for factor in front:
        if not have:
            return None
        head, *have = have
        if isinstance(head, int) and isinstance(factor, int) and factor and head % factor == 0:
            have = [head // factor, *have] if head > factor else have
        elif head is not factor:
            return None
    return have


def _in_groups(padder: Padder, data: Value, wanted: list[Size]) -> tuple[Value, list[Size]]:
    """x[mask].reshape(-1, 4), where the mask was spread over the four."""
    fixed_sizes = [size for size in wanted if isinstance(size, int) and size > 0]
    leads = -1 in wanted and all(size == 1 for size in wanted[: wanted.index(-1)])
    if not (leads and len(fixed_sizes) == len(wanted) - 1):
        raise Refusal(MIXING)
    whole, width = sizes.merged(padder, sizes_of(data)), math.prod(fixed_sizes)
    flat = packed(padder, padder.build(lambda b, x: x.reshape(-1), data, dims=[whole]), 0)
    (_, rows), *_ = flat.bounded_axes
    if rows.most < width:
        raise Refusal(MIXING)
    padder.needs.state(rows)

    def make() -> BoundedDim:
        def count() -> Value:
            return padder.build(lambda b, x: x / width, rows.length())

        return padder.packed(key, rows.most // width, count, max(rows.capacity // width, 1))

    groups = padder.derive(key := ("groups", rows.key, width), make)
    places = np.minimum(np.arange(groups.capacity * width, dtype=np.int32), rows.capacity - 1)
    flat = padder.build(lambda b, x: x.take(places), flat)
    return flat, [groups if size == -1 else size for size in wanted]


def _is_closed(value: Value) -> bool:
    return all(isinstance(dim, Size) for dim in value.dims or [None])
