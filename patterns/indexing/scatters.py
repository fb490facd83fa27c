"""Scatters that overwrite. Where indices repeat, the last update wins, as in onnxruntime."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Extent, Fixed, Tensor, cases, pattern
from decompose.patterns.cases.indices import any_type, coordinates, number_type, positions
from decompose.patterns.support.index_math import (
    flat_coordinates,
    flat_elements,
    flattened,
    index_type,
    iota,
    product,
    scalar,
    sorting_order,
)

_REDUCTIONS = ("add", "mul", "max", "min", "mean")


@dataclasses.dataclass(frozen=True)
class Rows:
    """A ScatterND as an update of the rows of a matrix."""

    data: Tensor  # [rows, width]
    targets: Tensor  # [count]: the row that each update goes to
    updates: Tensor  # [count, width]
    rows: Extent
    count: Extent
    shape: list[Extent]

    @classmethod
    def of(cls, b: Builder, x: Tensor, indices: Tensor, updates: Tensor) -> Rows:
        shape, depth = x.extents, indices.size(-1)
        b.require(depth, "each index must name at least one axis")
        rows, width = product(shape[:depth]), product(shape[depth:])
        count = product(indices.extents[:-1])
        targets = flat_coordinates(b, indices, shape[:depth], index_type(rows, count))
        matrices = x.reshape(rows, width), updates.reshape(count, width)
        return cls(matrices[0], flattened(targets), matrices[1], rows, count, shape)

    def picked(self, b: Builder, sources: Tensor) -> Tensor:
        """The result, given each row's position among the old rows followed by the updates."""
        return b.concat([self.data, self.updates], 0).take(sources).reshape(*self.shape)


def scatter_nd_case(d: Draw, reduction: str | None, fixed: bool | None = None) -> Case:
    indexed, rest, counts = d.shape(1, 2, high=3), d.shape(0, 2, high=3), d.shape(0, 2, high=3)
    dtype = _scattered_type(d, reduction)
    indices = coordinates(d, counts, indexed)
    given = d.maybe_fixed(indices) if fixed is None else Fixed(indices) if fixed else indices
    x, updates = d.array(indexed + rest, dtype), d.array(counts + rest, dtype)
    return d.case(x, given, updates, reduction=reduction)


def _scattered_type(d: Draw, reduction: str | None) -> np.dtype:
    dtype = number_type(d) if reduction else any_type(d)
    # onnxruntime has no reductions in float16.
    return np.dtype(np.float32) if reduction and dtype == np.float16 else dtype


@cases("ScatterND", undefined=("huge", "nan"))
def scatter_nd_cases(d: Draw) -> Case:
    return scatter_nd_case(d, d.choice(None, None, *_REDUCTIONS))


@pattern("ScatterND", draw=lambda d: scatter_nd_case(d, None, fixed=True))
def scatter_nd_by_fixed_gather(b: Builder, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """One Gather from the data followed by the updates, worked out from constant indices."""
    tuples, sizes = indices.value, x.shape[: indices.size(-1)]
    b.require(((-np.array(sizes) <= tuples) & (tuples < sizes)).all(), "indices must be in range")
    view = Rows.of(b, x, indices, updates)
    rows, count = view.data.size(0), view.updates.size(0)
    b.reserve(nbytes=rows * 4)
    targets = np.ravel_multi_index(tuple(tuples.reshape(count, len(sizes)).T), sizes, mode="wrap")
    sources = np.arange(rows)
    np.maximum.at(sources, targets, rows + np.arange(count))
    return view.picked(b, b.constant(sources, index_type(rows, count)))


@pattern("ScatterND", draw=lambda d: scatter_nd_case(d, None))
def scatter_nd_by_matching(b: Builder, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Compare every row with every index, and Gather the last update that names it."""
    if 0 in (updates.dims or ()):
        return x
    view = Rows.of(b, x, indices, updates)
    dtype = view.targets.dtype
    own = iota(b, view.rows, dtype, trailing=1)
    offers = iota(b, view.count, dtype) + scalar(b, view.rows, dtype)
    sources = b.Where(b.Equal(own, view.targets), offers, own)
    if isinstance(view.count, Tensor):  # there may be no updates at all
        sources = b.concat([own, sources], 1)
    return view.picked(b, sources.max(1))


@pattern("ScatterND", draw=lambda d: scatter_nd_case(d, None))
def scatter_nd_by_search(b: Builder, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Sort the indices, and find each row's last update by binary search."""
    view = Rows.of(b, x, indices, updates)
    dtype, count = view.targets.dtype, view.targets.size(0)
    b.require(count, "there must be an update")
    order = sorting_order(b, view.targets).cast(dtype)
    steps = [1 << power for power in reversed(range((count - 1).bit_length()))]
    # Repeating the last entry up to a power of two keeps every probe in range.
    order = order.take(b.constant(np.arange(sum(steps) + 1).clip(max=count - 1), dtype))
    keys, own = view.targets.take(order), iota(b, view.rows, dtype)
    found = b.constant(0, dtype)
    for step in steps:
        probe = found + step
        found = b.Where(keys.take(probe) > own, found, probe)
    offers = order.take(found) + scalar(b, view.rows, dtype)
    return view.picked(b, b.Where(b.Equal(keys.take(found), own), offers, own))


@pattern("ScatterND")
def scatter_nd_by_elements(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str
) -> Tensor:
    """ScatterElements on rows, with each index repeated along its row."""
    view = Rows.of(b, x, indices, updates)
    repeated = view.targets.unsqueeze(1).expand(*view.updates.extents)
    result = b.ScatterElements(view.data, repeated, view.updates, axis=0, reduction=reduction)
    return result.reshape(*view.shape)


@pattern("ScatterElements")
def scatter_elements_by_nd(
    b: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str
) -> Tensor:
    """ScatterND on the flattened data, at each element's row-major position."""
    targets = flat_elements(b, x, indices, axis).reshape(-1, 1).cast(np.int64)
    result = b.ScatterND(flattened(x), targets, flattened(updates), reduction=reduction)
    return result.reshape(*x.extents)


@pattern("Scatter")
def scatter_by_elements(b: Builder, *inputs: Tensor, **attributes: Any) -> Tensor:
    """ScatterElements, which is its newer name."""
    return b.ScatterElements(*inputs, **attributes)


@cases("ScatterElements", "Scatter", undefined=("huge", "nan"))
def scatter_elements_cases(d: Draw) -> Case:
    reduction = None if d.op == "Scatter" else d.choice(None, None, *_REDUCTIONS)
    shape, dtype = d.shape(1, 3), _scattered_type(d, reduction)
    axis = d.axis(len(shape))
    counts = [d.choice(size, d.integer(1, size)) for size in shape]
    counts[axis] = d.integer(1, 4)
    indices = d.maybe_fixed(positions(d, counts, shape[axis], d.choice(np.int64, np.int32)))
    x, updates = d.array(shape, dtype), d.array(counts, dtype)
    return d.case(x, indices, updates, axis=axis, reduction=reduction)


@pattern("TensorScatter")
def tensor_scatter_by_gather(
    b: Builder, cache: Tensor, update: Tensor, starts: Tensor | None, *, axis: int, mode: str
) -> Tensor:
    """Gather each step from the update where it falls in the written window, else the cache."""
    axis, sizes = cache.axis(axis), cache.extents
    b.require(axis and mode in ("linear", "circular"), "the axis and the mode must be valid")
    length, written = sizes[axis], update.extents[axis]
    if starts is None:
        kept = b.Slice(cache, b.shape([written]), b.shape([length]), [axis])
        return b.concat([update, kept], axis)
    lines, stride = product(sizes[:axis]), length + written
    dtype = index_type(product([lines, stride]))
    end, steps = scalar(b, length, dtype), iota(b, length, dtype)
    if mode == "circular":
        starts = b.Mod(starts, scalar(b, length, np.int64))
    offsets = steps - starts.cast(dtype).reshape(sizes[0], 1, 1)
    offsets = b.Where(offsets < 0, offsets + end, offsets)
    sources = b.Where(offsets < scalar(b, written, dtype), offsets + end, steps)
    firsts = iota(b, lines, dtype) * scalar(b, stride, dtype)
    sources = sources + firsts.reshape(sizes[0], product(sizes[1:axis]), 1)
    both = b.concat([cache, update], axis)
    return (
        both.reshape(product([lines, stride]), product(sizes[axis + 1 :]))
        .take(sources)
        .reshape(*sizes)
    )


@cases("TensorScatter")
def tensor_scatter_cases(d: Draw) -> Case:
    shape, dtype, mode = d.shape(2), number_type(d), d.choice("linear", "circular")
    axis = d.integer(1, len(shape) - 1)
    written = list(shape)
    written[axis] = d.integer(1, shape[axis])
    starts = d.integers(shape[:1], 0, 9 if mode == "circular" else shape[axis] - written[axis])
    cache, update = d.array(shape, dtype), d.array(written, dtype)
    return d.case(
        cache, update, d.choice(starts, None), axis=axis - len(shape) * d.flag(), mode=mode
    )
