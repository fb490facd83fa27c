"""The operators that find rows: NonZero, Unique, TopK and ArgMax."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable

import numpy as np

from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.bounded import (
    BoundedDim,
    Need,
    Order,
    Size,
    capacity_of,
    most_of,
)
from decompose.ir.builder import Builder
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has
from decompose.ir.padder import (
    MIXING,
    Padder,
    row_numbers,
    size_along,
    sizes_of,
    with_axis,
)
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.indexing.filtering import TRUE_PLACES, coordinates_of, lexical_order
from decompose.patterns.support import bounded_sizes as sizes
from decompose.patterns.support.bounded_positions import give_positions
from decompose.patterns.support.bounded_rows import (
    best_places,
    first_places,
    losing_filler,
)
from decompose.patterns.support.index_math import sorting_order


def find_nonzero(padder: Padder, node: Node) -> bool:
    mask, result = node.operands[0], node.results[0]
    axes = sizes_of(mask)
    shape = tuple(map(capacity_of, axes))
    if not shape or 0 in shape:
        raise Refusal("its mask must have an axis, and must not be empty")

    def every_place(b: Builder) -> Tensor:
        size, bounds = (len(shape), math.prod(shape)), (0, max(shape) - 1)
        return b.lazy(_coordinates, shape, shape=size, dtype=np.int32, bounds=bounds)

    rows, places = _rows_of(padder, mask)
    found = padder.build(coordinates_of, places, mask) if places else padder.build(every_place)
    give_positions(padder, result, found, axes, [len(axes), rows], 0, in_place=places is None)
    return True


def _coordinates(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape, np.int32).reshape(len(shape), -1)


def _rows_of(padder: Padder, mask: Value) -> tuple[Size, Value | None]:
    """Masks that differ only in shape or in type keep the same rows."""
    while (node := padder.written.get(mask)) and _keeps_flags(node):
        mask = node.operands[0]
    if node and node.op == "Expand" and (spread := _spread(node.operands[0], mask)):
        rows, _ = _rows_of(padder, node.operands[0])  # as for y[mask] = v, where v has more axes
        if isinstance(rows, BoundedDim):
            padder.needs.state(rows)
        return sizes.merged(padder, [spread[0], rows, spread[1]]), None
    key = "filter", padder.number(mask)
    return padder.derive(key, lambda: _filtered(padder, key, mask))


def _keeps_flags(node: Node) -> bool:
    if not has(node.op, Trait.VIEW | Trait.CASTS) or not _is_closed(node.operands[0]):
        return False
    x, result = node.operands[0], node.results[0]
    if has(node.op, Trait.CASTS):
        return np.dtype(bool) in (x.dtype, result.dtype)
    return sizes.factors_of(sizes_of(x)) == sizes.factors_of(sizes_of(result))


def _is_closed(value: Value) -> bool:
    return value.dims is not None and all(isinstance(dim, Size) for dim in value.dims)


def _spread(x: Value, result: Value) -> tuple[int, int] | None:
    """How often Expand repeats the whole, and each element, if it does nothing else."""
    if not (x.is_static and result.is_static and x.known_elements > 1):
        return None
    own = (1,) * (result.rank - x.rank) + x.shape
    wide = [axis for axis, size in enumerate(own) if size != 1]
    start, end = wide[0], wide[-1] + 1
    if own[start:end] != result.shape[start:end]:
        return None
    return math.prod(result.shape[:start]), math.prod(result.shape[end:])


def _filtered(padder: Padder, key: Hashable, mask: Value) -> tuple[BoundedDim, Value | None]:
    """The rows stay where they are. If only a few are read, also gives where those are."""
    before = sizes.merged(padder, sizes_of(mask))

    def flags() -> Value:
        own = padder.build(lambda b, x: x.cast(bool).reshape(-1), mask)
        if isinstance(before, int):
            return own
        return padder.build(lambda b, x, real: x & real, own, before.mask())

    rows = padder.masked(key, capacity_of(before), most_of(before), flags)
    if isinstance(before, BoundedDim):
        rows.scores, rows.ranked = before.scores, before.ranked
        narrowed = before.search and before.search.narrowed(mask)
        if narrowed:
            rows.search, lanes = narrowed
            padder.needs.link(rows, before, lambda n: Need(n.rows, n.order, n.lanes or lanes))
        else:
            padder.needs.state(before)
    if not rows.scores and (compared := _thresholded(padder, mask)):
        rows.scores = functools.cache(lambda: padder.build(lambda b, x: x.reshape(-1), compared))
    need = padder.planned(key)
    if need.lanes or need.rows >= rows.capacity:
        return rows, None
    return _cut_short(padder, rows, need)


def _cut_short(padder: Padder, rows: BoundedDim, need: Need) -> tuple[BoundedDim, Value]:
    count, scores = max(need.rows, 1), rows.scores
    best = need.order is Order.BEST
    places = (best_places if best else first_places)(padder, rows, count)
    few = padder.packed(rows.key, rows.most, rows.length, count)
    few.holds = Need(count, Order.BEST if best else Order.FIRST)
    few.ranked, few.search = rows.ranked, rows.search
    if scores:
        few.scores = functools.cache(
            lambda: padder.build(lambda b, x, at: x.take(at), scores(), places)
        )
    return few, places


def _thresholded(padder: Padder, mask: Value) -> Value | None:
    """The x of a mask `x > threshold`, if it has just one such condition."""
    found, pending = [], [mask]
    while pending:
        if (node := padder.links.producer(pending.pop())) is None:
            continue
        if node.op == "And":
            pending += node.operands
        elif has(node.op, Trait.VIEW | Trait.CASTS):
            pending.append(node.operands[0])
        elif has(node.op, Trait.COMPARES) and node.op != "Equal":
            x, level = node.operands[:: 1 if node.op.startswith("Greater") else -1]
            alike = sizes.factors_of(sizes_of(x)) == sizes.factors_of(sizes_of(mask))
            if (
                alike
                and dtypes.is_float(x.element)
                and level.is_static
                and level.known_elements == 1
            ):
                found.append(x)
    return found[0] if len(found) == 1 else None


def rank_rows(padder: Padder, node: Node) -> bool:
    (data, k), (values, indices) = node.operands, node.outputs
    axis, largest = data.axis(node.attributes["axis"]), node.attributes["largest"]
    along = size_along(data, axis)
    wanted = sizes.size_from(padder, k, most_of(along))
    if isinstance(along, int) and isinstance(wanted, int):
        return False
    if isinstance(wanted, int) and not 0 < wanted <= most_of(along):
        raise Refusal(f"it must ask for 1 to {most_of(along)} rows, as many as there can be")
    size = sizes.in_another_order(padder, wanted)
    count = capacity_of(size)
    if isinstance(along, BoundedDim):
        by_score = largest and along.search and along.search.is_score(data, along.least)
        most = most_of(size)
        if not by_score:
            padder.needs.state(along)
        elif isinstance(size, BoundedDim):
            padder.needs.link(size, along, lambda n: Need(sizes.leading(n, most), Order.BEST))
        else:
            padder.needs.state(along, Need(size, Order.BEST))

    def rank(b: Builder, x: Tensor, real: Tensor) -> list[Tensor]:
        keys, taken = x, min(count, x.size(axis))
        if isinstance(along, BoundedDim):
            keys = losing_filler(b, x, real.reshape(-1, *[1] * (x.rank - 1 - axis)), largest)
        best, places = b.emit_many("TopK", 2, keys, [taken], axis=axis, largest=largest)
        places = places.cast(np.int32)
        if taken < count:
            places = places.take(np.minimum(np.arange(count, dtype=np.int32), taken - 1), axis)
        if keys is not x or taken < count:
            best = x.take(places) if x.rank == 1 else b.GatherElements(x, places, axis=axis)
        return [best, places]

    dims = with_axis(data.dims, axis, size)
    best, places = padder.build_many(rank, data, sizes.mask_of(along))
    if values:
        padder.build(lambda b, x: x, best, into=values, dims=dims)
    if indices:
        give_positions(padder, indices, places, [along], dims)
    return True


def find_extreme(padder: Padder, node: Node) -> bool:
    data, result = node.operands[0], node.results[0]
    axis, op, attributes = data.axis(node.attributes["axis"]), node.op, node.attributes
    if not isinstance(rows := (data.dims or ())[axis], BoundedDim):
        return False

    def search(b: Builder, x: Tensor, real: Tensor) -> Tensor:
        real = real.reshape(-1, *[1] * (x.rank - 1 - axis))
        return b.emit(op, losing_filler(b, x, real, op == "ArgMax"), **attributes).cast(np.int32)

    padder.needs.state(rows)
    dims = with_axis(data.dims, axis, *[1] * attributes["keepdims"])
    give_positions(padder, result, padder.build(search, data, rows.mask()), [rows], dims)
    return True


def find_unique(padder: Padder, node: Node) -> bool:
    """Sort the slices with filler last, and keep each that differs from the one before it."""
    data, given = node.operands[0], node.attributes.get("axis")
    if given is None:
        whole = sizes.merged(padder, sizes_of(data))
        data = padder.build(lambda b, x: x.reshape(-1), data, dims=[whole])
    axis = data.axis(given or 0)
    along = size_along(data, axis)
    size = capacity_of(along)
    if not size or any(own != axis for own, _ in data.bounded_axes):
        raise Refusal(MIXING)

    def groups(b: Builder, x: Tensor, real: Tensor, length: Tensor) -> list[Tensor]:
        slices = x.moveaxis(axis, 0).reshape(size, -1)
        slices = slices.cast(np.int32) if slices.dtype == bool else slices
        filler = (~real).cast(slices.dtype)[:, None]
        order = lexical_order(b, slices if real.is_constant else b.concat([filler, slices], 1))
        ranked, numbers = slices.take(order := order.cast(np.int32)), row_numbers(b, size)
        previous = ranked.take(np.maximum(np.arange(size, dtype=np.int32) - 1, 0))
        differs = (~b.Equal(ranked, previous)).cast(np.int32).max(1) + (numbers < 1).cast(np.int32)
        is_head = (differs > 0) & (numbers < length)
        running = b.CumSum(is_head.cast(np.int32), 0)
        count, heads = running[-1:], b.emit(TRUE_PLACES, is_head, rows=size + 1)
        counts = b.Where(numbers + 1 < count, heads[1:], length) - heads[:-1]
        firsts, group = order.take(heads[:-1]), b.Max(running - 1, 0).take(sorting_order(b, order))
        if not node.attributes["sorted"]:
            seen = sorting_order(b, b.Where(numbers < count, firsts, size)).cast(np.int32)
            firsts, counts = firsts.take(seen), counts.take(seen)
            group = sorting_order(b, seen).cast(np.int32).take(group)
        return [count, firsts, group, counts]

    if isinstance(along, BoundedDim):
        padder.needs.state(along)
    known = sizes.mask_of(along), sizes.length_of(along)
    count, firsts, group, counts = padder.build_many(groups, data, *known)
    key = "unique", padder.number(node.results[0])
    rows = padder.packed(key, most_of(along), lambda: count, size)
    found, first_seen, inverse, sizes_of_groups = [*node.outputs, None, None, None][:4]
    if found:
        dims = with_axis(data.dims, axis, rows)
        padder.build(lambda b, x, at: x.take(at, axis), data, firsts, into=found, dims=dims)
    if first_seen:
        give_positions(padder, first_seen, firsts, [along], [rows])
    if inverse:
        give_positions(padder, inverse, group, [rows], [along])
    if sizes_of_groups:
        padder.build(lambda b, x: x.cast(np.int64), counts, into=sizes_of_groups, dims=[rows])
    return True
