"""Slice, Split and Concat, from each other."""

from __future__ import annotations

import itertools

import numpy as np

from decompose.authoring import Builder, Case, Draw, Extent, Tensor, cases, pattern
from decompose.patterns.cases.indices import any_type, fixed_ints, number_type
from decompose.patterns.support.index_math import INT32_MAX, INT64_MAX, require_numbers, scalar


def sliced_axes(x: Tensor, starts: Tensor, axes: Tensor | None) -> list[int]:
    return list(range(starts.size(0))) if axes is None else [x.axis(a) for a in axes.value]


def _strides(starts: Tensor, steps: Tensor | None) -> list[int]:
    return [1] * starts.size(0) if steps is None else steps.value.tolist()


def _picked(size: int, start: int, end: int, step: int) -> range:
    """Unlike Python, Slice going backwards moves a start before the first element onto it."""
    start, end = start + size * (start < 0), end + size * (end < 0)
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def fixed_cuts(
    b: Builder, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> dict[int, range]:
    """The positions kept along each axis that is not kept whole."""
    cuts = {}
    bounds = zip(starts.value.tolist(), ends.value.tolist(), _strides(starts, steps))
    for axis, (start, end, step) in zip(sliced_axes(x, starts, axes), bounds):
        _require_clear_end(b, end, step)
        if start == end == 0 and step > 0:  # empty whatever the size
            cuts[axis] = range(0)
        elif (kept := _picked(x.size(axis), start, end, step)) != range(x.size(axis)):
            cuts[axis] = kept
    return cuts


def _require_clear_end(b: Builder, end: int, step: int) -> None:
    b.require(step, "a step must not be 0")
    # onnxruntime reads these as "to the far end", and the standard as "nothing".
    clear = step > 0 or end not in (INT32_MAX, INT64_MAX)
    b.require(clear, "runtimes disagree about a backward slice that ends at the largest integer")


@pattern("Slice")
def slice_axis_by_axis(
    b: Builder, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> Tensor:
    """One Slice for each axis, with every input given and counted from the front."""
    for axis, kept in fixed_cuts(b, x, starts, ends, axes, steps).items():
        b.require(kept, "the result must not be empty")
        stop = kept[-1] + 1 if kept.step > 0 else kept[-1] - 1 if kept[-1] else None
        x = x.along(axis, slice(kept[0], stop, kept.step))
    return x


@pattern("Slice")
def slice_by_gather(
    b: Builder, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> Tensor:
    """A Gather of constant positions along each axis."""
    for axis, kept in fixed_cuts(b, x, starts, ends, axes, steps).items():
        b.reserve(nbytes=4 * len(kept))
        x = x.take(b.constant(np.array(kept), np.int32), axis)
    return x


@pattern("Slice", draw=lambda d: _slice_case(d, (1, 2, -1), fixed=False))
def slice_by_range(
    b: Builder, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> Tensor:
    """Gather(x, Range(start, end, step)), with the ends clamped at run time."""
    known = x.is_static and starts.is_constant and ends.is_constant
    b.only_if(not known)
    sizes = x.extents
    for i, (axis, step) in enumerate(zip(sliced_axes(x, starts, axes), _strides(starts, steps))):
        if ends.is_constant:
            _require_clear_end(b, int(ends.value[i]), step)
        size = scalar(b, sizes[axis], np.int64)
        first, last = (v.take(i).cast(np.int64) for v in (starts, ends))
        first, last = (v + (v < 0).cast(np.int64) * size for v in (first, last))
        top = size if step > 0 else size - 1
        first, last = b.Min(b.Max(first, 0), top), b.Min(b.Max(last, -(step < 0)), top)
        x = x.take(b.Range(first, last, max(-INT32_MAX, min(step, INT32_MAX))), axis)
    return x


@pattern("Slice", draw=lambda d: _slice_case(d, (1,)))
def slice_by_split(
    b: Builder, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> Tensor:
    """The middle part of a Split along each axis."""
    for axis, kept in fixed_cuts(b, x, starts, ends, axes, steps).items():
        b.require(len(kept) == 1 or (kept and kept.step == 1), "the slice must be one solid run")
        sizes = [kept.start, len(kept), x.size(axis) - kept.start - len(kept)]
        x = x.split([size for size in sizes if size], axis)[kept.start > 0]
    return x


@pattern("Slice", draw=lambda d: _slice_case(d, (2, 3)))
def strided_slice_by_reshape(
    b: Builder, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> Tensor:
    """Fold the axis into rows of `step` elements, and keep the first column."""
    cuts = fixed_cuts(b, x, starts, ends, axes, steps)
    b.only_if(any(kept.step > 1 for kept in cuts.values()))
    for axis, kept in cuts.items():
        b.require(kept and kept.step > 0, "the slice must go forwards and not be empty")
        last = x.along(axis, slice(kept[-1], kept[-1] + 1))
        if len(kept) == 1 or kept.step == 1:
            x = x.along(axis, slice(kept[0], kept[-1] + 1))
            continue
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        rows = x.along(axis, slice(kept[0], kept[-1])).reshape(-1, kept.step, int(np.prod(after)))
        x = b.concat([rows[:, :1].reshape(*before, len(kept) - 1, *after), last], axis)
    return x


def _slice_case(d: Draw, strides: tuple[int, ...], fixed: bool = True) -> Case:
    x = d.array(d.shape(1, high=6), any_type(d))
    axes = d.axes(x.ndim)[:2]
    steps = [d.choice(*strides) for _ in axes]
    starts = [d.choice(0 if step > 0 else -1, d.integer(-7, 7)) for step in steps]
    ends = [d.choice(INT64_MAX if step > 0 else -INT64_MAX, d.integer(-7, 7)) for step in steps]
    first = fixed_ints(starts) if fixed else np.array(starts)
    return d.case(x, first, fixed_ints(ends), fixed_ints(axes), fixed_ints(steps))


@cases("Slice")
def slice_cases(d: Draw) -> Case:
    return _slice_case(d, (1, 1, 2, 3, -1, -2))


def _part_sizes(b: Builder, x: Tensor, split: Tensor | None, axis: int) -> list[Extent]:
    count = len(b.wanted)
    if split is not None and split.dims != (0,):
        return (
            split.value.tolist() if split.is_constant else [split[i : i + 1] for i in range(count)]
        )
    size = x.extents[axis]
    part = (size + (count - 1)) / count if isinstance(size, Tensor) else -(-size // count)
    last = size - part * (count - 1)
    b.require(isinstance(last, Tensor) or last >= 0, "the axis is too short for so many parts")
    return [*[part] * (count - 1), last]


@pattern("Split")
def split_by_slices(
    b: Builder, x: Tensor, split: Tensor | None, *, axis: int, num_outputs: int | None
) -> list[Tensor]:
    """One Slice for each part."""
    edges = [0, *itertools.accumulate(_part_sizes(b, x, split, axis))]
    return [
        b.Slice(x, b.shape([start]), b.shape([end]), [x.axis(axis)])
        for start, end in itertools.pairwise(edges)
    ]


def _even_split_case(d: Draw) -> Case:
    shape, count, part = d.shape(1), d.integer(1, 3), d.integer(1, 3)
    axis = d.axis(len(shape))
    shape[axis] = count * part - d.integer(0, min(part, count) - 1)
    return d.case(d.array(shape, any_type(d)), axis=axis, num_outputs=count, outputs=count)


@pattern("Split", draw=_even_split_case)
def split_with_listed_sizes(
    b: Builder, x: Tensor, *, axis: int, num_outputs: int | None
) -> list[Tensor]:
    """The same Split with its sizes listed."""
    sizes = b.shape(_part_sizes(b, x, None, axis))
    return b.emit_many("Split", len(b.wanted), x, sizes, axis=axis)


@cases("Split")
def split_cases(d: Draw) -> Case:
    if d.flag():
        return _even_split_case(d)
    shape, sizes = d.shape(1), d.shape(1, 3, low=0, high=3)
    shape[axis := d.axis(len(shape))] = sum(sizes)
    x = d.array(shape, any_type(d))
    return d.case(x, d.maybe_fixed(np.array(sizes, np.int64)), axis=axis, outputs=len(sizes))


@pattern("Concat")
def concat_by_padding(b: Builder, *parts: Tensor, axis: int) -> Tensor:
    """The sum of the parts, each padded with zeros to the full length."""
    require_numbers(b, parts[0])
    b.require(len(parts) <= 256, "there must be at most 256 parts")
    rank, axis = parts[0].rank, parts[0].axis(axis)
    sizes = [part.size(axis) for part in parts]
    padded = []
    for index, part in enumerate(parts):
        pads = [0] * (2 * rank)
        pads[axis], pads[rank + axis] = sum(sizes[:index]), sum(sizes[index + 1 :])
        if sizes[index] or not any(sizes):
            padded.append(b.Pad(part, pads) if any(pads) else part)
    return sum(padded[1:], padded[0])


def _empty_part_case(d: Draw) -> Case:
    x = d.array(d.shape(1), number_type(d))
    return d.case(*d.choice([x[:0], x], [x, x[:0], x]), axis=0)


@pattern("Concat", draw=_empty_part_case)
def concat_without_empty_parts(b: Builder, *parts: Tensor, axis: int) -> Tensor:
    """Concat of the parts that have any size along the axis."""
    filled = [part for part in parts if (part.dims or ())[part.axis(axis)] != 0]
    b.only_if(0 < len(filled) < len(parts))
    return b.concat(filled, axis)


@cases("Concat")
def concat_cases(d: Draw) -> Case:
    shape, dtype = d.shape(1), number_type(d)
    axis, parts = d.axis(len(shape)), []
    for size in d.shape(1, 3, low=0):
        shape[axis] = size
        parts.append(d.array(shape, dtype))
    return d.case(parts[0], *[d.maybe_fixed(part) for part in parts[1:]], axis=axis)
