"""Gather, GatherElements, GatherND and ReverseSequence."""

from __future__ import annotations

import numpy as np

from decompose.authoring import (
    Builder,
    Case,
    Draw,
    Fixed,
    Tensor,
    bounds_of,
    cases,
    dtypes,
    pattern,
)
from decompose.patterns.cases.indices import any_type, coordinates, positions
from decompose.patterns.support.index_math import (
    around,
    flat_coordinates,
    flat_elements,
    flattened,
    from_front,
    index_type,
    iota,
    product,
    replaced,
    require_numbers,
    scalar,
)


@pattern("GatherElements")
def gather_elements_by_gather(b: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """Gather from the flattened data, at each element's row-major position."""
    return flattened(x).take(flat_elements(b, x, indices, axis))


@cases("GatherElements")
def gather_elements_cases(d: Draw) -> Case:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    counts = [d.choice(size, d.integer(1, size)) for size in shape]
    counts[axis] = d.integer(1, 5)
    indices = positions(d, counts, shape[axis], d.choice(np.int64, np.int32))
    return d.case(d.array(shape, any_type(d)), d.maybe_fixed(indices), axis=axis)


@pattern("GatherND")
def gather_nd_by_gather(b: Builder, x: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    """Merge the indexed axes into one, and Gather at each tuple's row-major position."""
    sizes, indexed = x.extents, batch_dims + indices.size(-1)
    rows = product(sizes[:indexed])
    dtype = index_type(rows)
    flat = flat_coordinates(b, indices, sizes[batch_dims:indexed], dtype)
    if (batches := product(sizes[:batch_dims])) != 1:
        starts = iota(b, batches, dtype) * scalar(b, product(sizes[batch_dims:indexed]), dtype)
        flat = flat + starts.reshape(*sizes[:batch_dims], *[1] * (flat.rank - batch_dims))
    return (x if indexed == 1 else x.reshape(rows, *sizes[indexed:])).take(flat)


@cases("GatherND")
def gather_nd_cases(d: Draw) -> Case:
    batch, indexed = d.shape(0, 2, high=3), d.shape(1, 2)
    indices = coordinates(d, batch + d.shape(0, 1), indexed)
    x = d.array(batch + indexed + d.shape(0, 1), any_type(d))
    return d.case(x, d.maybe_fixed(indices), batch_dims=len(batch))


def _fixed_gather_case(d: Draw) -> Case:
    x = d.array(d.shape(1, 3), any_type(d))
    axis = d.axis(x.ndim)
    return d.case(x, Fixed(positions(d, d.shape(0, 2), x.shape[axis])), axis=axis)


@pattern("Gather", draw=_fixed_gather_case)
def gather_by_slices(b: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """One Slice for each run of consecutive constant indices, concatenated."""
    b.require(indices.known_elements <= 1 << 16, "there must be at most 65,536 indices")
    picks = indices.value.ravel().astype(np.int64)
    b.require(picks.size, "there must be an index")
    if isinstance(size := (x.dims or ())[x.axis(axis)], int):
        b.require(-size <= picks.min() and picks.max() < size, "the indices must be in range")
        picks = picks % size
    breaks = np.flatnonzero((np.diff(picks) != 1) | (picks[1:] == 0)) + 1
    b.require(len(breaks) < 256, "the indices must form at most 256 runs")
    runs = [slice(int(run[0]), int(run[-1]) + 1 or None) for run in np.split(picks, breaks)]
    joined = b.concat([x.along(axis, run) for run in runs], x.axis(axis))
    if indices.rank <= 1:
        return joined if indices.rank else joined.squeeze(x.axis(axis))
    return joined.reshape(*replaced(x.extents, axis, *indices.shape))


@pattern("Gather")
def gather_by_gather_nd(b: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """GatherND with tuples of one index, on the data with the axis in front."""
    axis, count = x.axis(axis), indices.rank
    taken = b.GatherND(x.moveaxis(axis, 0), indices.cast(np.int64).unsqueeze(count))
    before = range(count, count + axis)
    return taken.transpose(*before, *range(count), *range(count + axis, taken.rank))


@pattern("Gather")
def gather_by_gather_elements(b: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """GatherElements, with the indices repeated over the other axes."""
    lines, count = around(x, axis), product(indices.extents)
    repeated = indices.reshape(1, count, 1).expand(*replaced(lines.extents, 1, count))
    taken = b.GatherElements(lines, repeated, axis=1)
    return taken.reshape(*replaced(x.extents, axis, *indices.extents))


@pattern("Gather")
def gather_by_masked_sum(b: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """sum over the axis of where(position == index, x, 0)"""
    require_numbers(b, x)
    largest = max(map(abs, bounds_of(x) or (0,)))
    b.require(largest <= 2**53, "onnxruntime sums integers in float64, which would round these")
    kept = b.Where(_choices(b, x, indices, axis).unsqueeze(2), around(x, axis).unsqueeze(1), 0)
    return kept.sum(2).reshape(*replaced(x.extents, axis, *indices.extents))


def _float_gather_case(d: Draw) -> Case:
    x = d.array(d.shape(1, 3), d.float_type())
    axis = d.axis(x.ndim)
    return d.case(x, positions(d, d.shape(0, 2), x.shape[axis]), axis=axis)


@pattern("Gather", finite=True, draw=_float_gather_case)
def gather_by_matmul(b: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """one_hot(indices) @ x"""
    b.require(dtypes.is_float(x.dtype), "the data must be floating-point")
    taken = _choices(b, x, indices, axis).cast(x.dtype) @ around(x, axis)
    return taken.reshape(*replaced(x.extents, axis, *indices.extents))


def _choices(b: Builder, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """[indices, positions along the axis]: true where the index names the position."""
    size = x.extents[axis]
    return b.Equal(from_front(b, indices, size, np.int32).reshape(-1, 1), iota(b, size))


@cases("Gather")
def gather_cases(d: Draw) -> Case:
    x = d.array(d.shape(1, 3), any_type(d))
    axis = d.axis(x.ndim)
    indices = positions(d, d.shape(0, 2), x.shape[axis], d.choice(np.int64, np.int32))
    return d.case(x, d.maybe_fixed(indices), axis=axis)


@pattern("ReverseSequence")
def reverse_sequence_by_gather(
    b: Builder, x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int
) -> Tensor:
    """Gather step length - 1 - t where t < length, and step t elsewhere."""
    b.require({batch_axis, time_axis} == {0, 1}, "batch and time must be the first two axes")
    sizes = x.extents
    rows = product(sizes[:2])
    dtype = index_type(rows)
    steps = iota(b, sizes[time_axis], dtype, 1 - time_axis)
    batches = iota(b, sizes[batch_axis], dtype, time_axis)
    ends = lengths.cast(dtype).unsqueeze(time_axis)
    source = b.Where(steps < ends, ends - (steps + 1), steps)
    major, minor = (batches, source) if time_axis else (source, batches)
    return x.reshape(rows, *sizes[2:]).take(major * scalar(b, sizes[1], dtype) + minor)


@cases("ReverseSequence")
def reverse_sequence_cases(d: Draw) -> Case:
    shape, time = d.shape(2), d.flag()
    lengths = d.maybe_fixed(d.integers([shape[1 - time]], 1, shape[time]))
    return d.case(d.array(shape, any_type(d)), lengths, batch_axis=1 - time, time_axis=time)
