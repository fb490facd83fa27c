"""TensorFlow's operators that move elements about or read shapes, by ONNX's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Tensor, pattern
from decompose.patterns.support.tensorflow import name_of, tf


def _sizes(x: Tensor) -> Tensor:
    return x.cast(np.int64)


@pattern(*tf("Shape Size Rank"))
def tensorflow_shape(b: Builder, x: Tensor, *, out_type: str = "int32") -> Tensor:
    """Shape, Size or the rank, in the type asked for"""
    name = name_of(b.op)
    return b.constant(x.rank, out_type) if name == "Rank" else b.emit(name, x).cast(out_type)


@pattern(*tf("Reshape"))
def tensorflow_reshape(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    """Reshape, in which 0 is a size"""
    no_zero = shape.is_constant and shape.value.all()
    return b.Reshape(
        x, _sizes(shape.reshape(-1) if shape.dims == () else shape), allowzero=not no_zero
    )


@pattern(*tf("ExpandDims"))
def tensorflow_expand_dims(b: Builder, x: Tensor, axis: Tensor) -> Tensor:
    """Unsqueeze"""
    return x.unsqueeze(axis.value.item())


@pattern(*tf("Squeeze"))
def tensorflow_squeeze(b: Builder, x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    """Squeeze"""
    return x.squeeze(sorted({*map(x.axis, squeeze_dims)})) if squeeze_dims else b.Squeeze(x)


@pattern(*tf("Transpose"))
def tensorflow_transpose(b: Builder, x: Tensor, order: Tensor) -> Tensor:
    """Transpose"""
    return x.transpose(*order.value.tolist())


@pattern(*tf("ConcatV2"))
def tensorflow_concat(b: Builder, *inputs: Tensor) -> Tensor:
    """Concat along the axis that the last input gives"""
    return b.concat(inputs[:-1], inputs[-1].value.item())


@pattern(*tf("Pack"))
def tensorflow_pack(b: Builder, *parts: Tensor, axis: int = 0) -> Tensor:
    """Concat along a new axis"""
    return b.stack(parts, axis)


@pattern(*tf("Unpack"))
def tensorflow_unpack(b: Builder, x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    """One slice for each index along the axis"""
    return [x.along(axis, index) for index in range(num)]


@pattern(*tf("Split"))
def tensorflow_split(b: Builder, axis: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    """Split into equal parts"""
    along = axis.value.item()
    return x.split([x.size(along) // num_split] * num_split, along)


@pattern(*tf("SplitV"))
def tensorflow_split_by_sizes(
    b: Builder, x: Tensor, sizes: Tensor, axis: Tensor, *, num_split: int
) -> list[Tensor]:
    """Split, where a size of -1 takes the rest"""
    along, listed = axis.value.item(), sizes.value.tolist()
    return x.split([x.size(along) - sum(listed) - 1 if n < 0 else n for n in listed], along)


def strided_index(
    begin: np.ndarray,
    end: np.ndarray,
    strides: np.ndarray,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> tuple[Any, ...]:
    """The Python index that a StridedSlice encodes."""
    index: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(*(a.tolist() for a in (begin, end, strides)))):
        bit = 1 << place
        if bit & (ellipsis_mask | new_axis_mask):
            index.append(... if bit & ellipsis_mask else None)
        elif bit & shrink_axis_mask:
            index.append(start)
        else:
            start, stop = None if bit & begin_mask else start, None if bit & end_mask else stop
            index.append(slice(start, stop, step))
    return tuple(index)


@pattern(*tf("StridedSlice"))
def tensorflow_strided_slice(b: Builder, x: Tensor, *bounds: Tensor, **masks: int) -> Tensor:
    """Slice, then Squeeze and Unsqueeze as the masks say"""
    if _follow_rows(x, *bounds):
        return _sliced_at_run_time(b, x, bounds, masks)
    begin, end, strides = (bound.value for bound in bounds)
    index = strided_index(begin, end, strides, **masks)
    try:
        return x[index]
    except IndexError as error:
        b.require(False, str(error))
        raise


def _follow_rows(x: Tensor, *settings: Tensor) -> bool:
    """Whether computed settings go with a bounded dimension, which will give them fixed shapes."""
    bounded = x.bounded_axes or any(setting.bounded_entries for setting in settings)
    return bool(bounded) and not all(setting.is_constant for setting in settings)


def _sliced_at_run_time(
    b: Builder, x: Tensor, bounds: Sequence[Tensor], masks: dict[str, int]
) -> Tensor:
    begin, end, strides = bounds
    open_ends = [masks.pop(name, 0) for name in ("begin_mask", "end_mask")]
    plain = not any(masks.values()) and (strides.value > 0).all()
    b.require(plain, "where its bounds are computed, it must keep its axes and go forwards")
    for axis, step in enumerate(strides.value.tolist()):
        start, stop = (
            b.constant([far], np.int64) if mask >> axis & 1 else own[axis : axis + 1].cast(np.int64)
            for own, mask, far in zip((begin, end), open_ends, (0, 2**63 - 1))
        )
        x = b.Slice(x, start, stop, [axis], [step])
    return x


@pattern(*tf("Slice"))
def tensorflow_slice(b: Builder, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    """Slice, where a size of -1 takes the rest"""
    if _follow_rows(x, begin, size):
        for axis in range(begin.size(0)):
            start, length = (own[axis : axis + 1].cast(np.int64) for own in (begin, size))
            end = (
                start + length
                if length.bounded_entries
                else b.Where(length < 0, 2**31 - 1, start + length)
            )
            x = b.Slice(x, start, end, [axis])
        return x
    cuts = zip(begin.value.tolist(), size.value.tolist())
    return x[tuple(slice(start, None if n < 0 else start + n) for start, n in cuts)]


@pattern(*tf("ReverseV2"))
def tensorflow_reverse(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    """Slice with a step of -1"""
    for axis in axes.value.tolist():
        x = x.along(axis, slice(None, None, -1))
    return x


@pattern(*tf("Tile"))
def tensorflow_tile(b: Builder, x: Tensor, repeats: Tensor) -> Tensor:
    """Tile"""
    return b.Tile(x, _sizes(repeats))


@pattern(*tf("BroadcastTo Fill"))
def tensorflow_broadcast(b: Builder, first: Tensor, second: Tensor) -> Tensor:
    """Expand"""
    x, shape = (second, first) if name_of(b.op) == "Fill" else (first, second)
    return b.Expand(x, _sizes(shape))


@pattern(*tf("ZerosLike OnesLike"))
def tensorflow_filled_like(b: Builder, x: Tensor) -> Tensor:
    """0 or 1, expanded to the shape of x"""
    return b.Expand(b.constant(name_of(b.op) == "OnesLike", x.dtype), b.Shape(x))


@pattern(*tf("Range"))
def tensorflow_range(b: Builder, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    """Range"""
    return b.Range(start, limit, step)


@pattern(*tf("Pad PadV2 MirrorPad"))
def tensorflow_pad(
    b: Builder, x: Tensor, margins: Tensor, filler: Tensor | None, *, mode: str = "CONSTANT"
) -> Tensor:
    """Pad; a symmetric one gathers the mirrored positions"""
    if mode != "SYMMETRIC":
        margins = margins if _follow_rows(x, margins) else b.constant(margins.value)
        return b.Pad(
            x, margins.transpose(1, 0).reshape(-1).cast(np.int64), filler, mode=mode.lower()
        )
    for axis, sides in enumerate(margins.value):
        if sides.any():
            x = x.take(np.pad(np.arange(x.size(axis), dtype=np.int32), sides, "symmetric"), axis)
    return x


@pattern(*tf("Gather GatherV2"))
def tensorflow_gather(
    b: Builder, x: Tensor, indices: Tensor, axis: Tensor | None, *, batch_dims: int = 0
) -> Tensor:
    """Gather; batch axes are merged into the indexed one, and the indices are offset to match"""
    along = 0 if axis is None else axis.value.item()
    indices = indices.cast(np.int32) if indices.dtype == np.int16 else indices
    if not batch_dims:
        return x.take(indices, along)
    shared, along = batch_dims + indices.rank * (batch_dims < 0), x.axis(along)
    x, between = x.moveaxis(along, shared), along - shared
    batch = x.shape[:shared]
    offsets = np.arange(np.prod(batch)).reshape(*batch, *[1] * (indices.rank - shared))
    rows = x.reshape(int(np.prod(x.shape[: shared + 1])), *x.shape[shared + 1 :])
    taken = rows.take(indices + offsets * x.size(shared))
    for axis_number in range(between):
        taken = taken.moveaxis(indices.rank + axis_number, shared + axis_number)
    return taken


@pattern(*tf("GatherNd"))
def tensorflow_gather_nd(b: Builder, x: Tensor, indices: Tensor) -> Tensor:
    """GatherND"""
    return b.GatherND(x, _sizes(indices))


@pattern(*tf("Where"))
def tensorflow_where(b: Builder, mask: Tensor) -> Tensor:
    """NonZero, with one row for each element found"""
    b.require(mask.rank, "the mask must have an axis")
    return b.NonZero(mask).transpose(1, 0)


@pattern(*tf("OneHot"))
def tensorflow_one_hot(
    b: Builder, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1
) -> Tensor:
    """where(indices == 0, 1, ..., depth - 1, on, off); a negative index is off everywhere"""
    along = indices.rank if axis < 0 else axis
    places = np.arange(depth.value.item()).reshape(-1, *[1] * (indices.rank - along))
    return b.Where(b.Equal(indices.unsqueeze(along), places), on, off)
