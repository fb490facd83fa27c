"""Test cases of TensorFlow's operators that move elements about or read shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, Fixed
from decompose.patterns.support.tensorflow import defined, name_of, whole
from decompose.patterns.tensorflow.movement import strided_index


def _data(d: Draw, min_rank: int = 1, low: int = 1) -> np.ndarray:
    return d.array(d.shape(min_rank, low=low), d.choice("float32", "int32"))


def _alone(d: Draw) -> Case:
    return d.case(_data(d, 0))


def _reshape(d: Draw) -> Case:
    x = _data(d)
    return d.case(x, whole(d.choice([-1], x.shape[::-1], [1, -1, x.shape[0]])))


def _expand_dims(d: Draw) -> Case:
    return d.case(x := _data(d, 0), whole(d.axis(x.ndim + 1)))


def _squeeze(d: Draw) -> Case:
    x = _data(d)
    axis = d.axis(x.ndim + 1)
    return d.case(np.expand_dims(x, axis), squeeze_dims=d.choice((axis,), None))


def _joined(d: Draw) -> Case:
    x = _data(d)
    parts = [d.array(x.shape, x.dtype) for _ in range(d.integer(2, 3))]
    if name_of(d.op) == "Pack":
        return d.case(*parts, axis=d.axis(x.ndim + 1))
    return d.case(*parts, whole(d.axis(x.ndim)))


def _parted(d: Draw) -> Case:
    x = _data(d)
    count = x.shape[axis := d.axis(x.ndim)]
    if name_of(d.op) == "Unpack":
        return d.case(x, outputs=count, num=count, axis=axis)
    if name_of(d.op) == "Split":
        return d.case(whole(axis), x.repeat(2, axis), outputs=count, num_split=count)
    sizes = whole([d.choice(count, -1), 2 * count])
    return d.case(x.repeat(3, axis), sizes, whole(axis), outputs=2, num_split=2)


def _split_by_sizes(x: np.ndarray, sizes: np.ndarray, axis: np.ndarray, **_: int) -> Any:
    sizes = np.where(sizes < 0, x.shape[axis] - sizes.sum() - 1, sizes)
    return np.split(x, sizes.cumsum()[:-1], axis)


def _strided(d: Draw) -> Case:
    x, masks = _data(d, 2, low=2), dict[str, int]()
    count = d.integer(1, x.ndim)
    for place in range(count):
        kind = d.choice("begin", "end", "new_axis", "shrink_axis", "ellipsis", "", "")
        if kind and not (kind == "ellipsis" and "ellipsis_mask" in masks):
            masks[f"{kind}_mask"] = masks.get(f"{kind}_mask", 0) | 1 << place
    begin, end = d.integers([count], -2, 1), d.integers([count], -5, 5)
    shrunk = masks.get("shrink_axis_mask", 0)
    steps = [1 if shrunk >> place & 1 else d.choice(1, 1, 2, -1) for place in range(count)]
    return d.case(x, whole(begin), whole(end), whole(steps), **masks)


def _slice(d: Draw) -> Case:
    x = _data(d, low=2)
    return d.case(x, whole([d.flag() for _ in x.shape]), whole([d.choice(1, -1) for _ in x.shape]))


def _sliced(x: np.ndarray, begin: np.ndarray, size: np.ndarray) -> np.ndarray:
    ends = np.where(size < 0, x.shape, begin + size)
    return x[tuple(map(slice, begin, ends))]


def _broadcast(d: Draw) -> Case:
    shape = d.shape(1)
    return d.case(d.array(d.broadcastable(shape), d.choice("float32", "int32")), whole(shape))


def _pad(d: Draw) -> Case:
    x, name = _data(d, low=3), name_of(d.op)
    filler = [Fixed(np.array(3, x.dtype))] if name == "PadV2" else []
    mode = d.choice("REFLECT", "SYMMETRIC") if name == "MirrorPad" else None
    return d.case(x, whole(d.integers([x.ndim, 2], 0, 2)), *filler, mode=mode)


def _padded(x: np.ndarray, margins: np.ndarray, filler: Any = 0, mode: Any = None) -> np.ndarray:
    return np.pad(x, margins, mode.lower()) if mode else np.pad(x, margins, constant_values=filler)


def _gather(d: Draw) -> Case:
    x, newer = _data(d), name_of(d.op) == "GatherV2"
    axis = d.integer(0, x.ndim - 1) * newer
    shared = d.integer(0, axis)
    shape = [*x.shape[:shared], *d.shape(0, 2, high=2)]
    indices = d.maybe_fixed(d.integers(shape, 0, x.shape[axis] - 1, d.choice("int32", "int64")))
    return d.case(x, indices, *[whole(axis)] * newer, batch_dims=shared or None)


def _gathered(x: np.ndarray, indices: np.ndarray, axis: Any = 0, batch_dims: int = 0) -> np.ndarray:
    if not (shared := batch_dims + indices.ndim * (batch_dims < 0)):
        return np.take(x, indices, axis)
    return np.stack([_gathered(*pair, axis % x.ndim - 1, shared - 1) for pair in zip(x, indices)])


def _gather_nd(d: Draw) -> Case:
    x = _data(d, low=2)
    return d.case(x, d.integers([*d.shape(1, 2), d.integer(1, x.ndim)], 0, 1, np.int32))


def _one_hot(d: Draw) -> Case:
    indices = d.integers(d.shape(1, 2), -1, 4, np.int32)
    on, off = Fixed(np.float32(2)), Fixed(np.float32(-1))
    return d.case(indices, whole(4), on, off, axis=d.integer(-1, indices.ndim))


def _made_hot(indices: np.ndarray, depth: Any, on: Any, off: Any, axis: int = -1) -> np.ndarray:
    return np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis)


CASES = (
    defined("BroadcastTo", _broadcast, np.broadcast_to),
    defined("ConcatV2", _joined, lambda *inputs: np.concatenate(inputs[:-1], inputs[-1].item())),
    defined("ExpandDims", _expand_dims, lambda x, axis: np.expand_dims(x, axis.item())),
    defined("Fill", lambda d: d.case(whole(d.shape(1)), d.array([])), np.full),
    defined("Gather GatherV2", _gather, _gathered),
    defined("GatherNd", _gather_nd, lambda x, indices: x[tuple(np.moveaxis(indices, -1, 0))]),
    defined("OneHot", _one_hot, _made_hot),
    defined("OnesLike", _alone, np.ones_like),
    defined("Pack", _joined, lambda *parts, axis=0: np.stack(parts, axis)),
    defined("Pad PadV2 MirrorPad", _pad, _padded),
    defined(
        "Range",
        lambda d: d.case(
            whole(d.flag()), d.maybe_fixed(np.array(6, np.int32)), whole(d.integer(1, 3))
        ),
        lambda *bounds: np.arange(*bounds, dtype=bounds[0].dtype),
    ),
    defined("Rank", _alone, lambda x: np.int32(x.ndim)),
    defined("Reshape", _reshape, lambda x, shape: x.reshape(shape)),
    defined(
        "ReverseV2",
        lambda d: d.case(x := _data(d), whole(d.axes(x.ndim))),
        lambda x, axes: np.flip(x, axes.tolist()),
    ),
    defined("Shape", _alone, lambda x, out_type="int32": np.array(x.shape, out_type)),
    defined("Size", _alone, lambda x, out_type="int32": np.array(x.size, out_type)),
    defined("Slice", _slice, _sliced),
    defined("Split", _parted, lambda axis, x, num_split: np.split(x, num_split, axis)),
    defined("SplitV", _parted, _split_by_sizes),
    defined("Squeeze", _squeeze, lambda x, squeeze_dims=(): x.squeeze(squeeze_dims or None)),
    defined("StridedSlice", _strided, lambda x, *at, **masks: x[strided_index(*at, **masks)]),
    defined("Tile", lambda d: d.case(x := _data(d), whole(d.integers([x.ndim], 1, 2))), np.tile),
    defined(
        "Transpose",
        lambda d: d.case(x := _data(d), whole(d.random.permutation(x.ndim))),
        np.transpose,
    ),
    defined("Unpack", _parted, lambda x, num, axis=0: list(np.moveaxis(x, axis, 0))),
    defined("Where", lambda d: d.case(d.array(d.shape(1), bool)), np.argwhere),
    defined("ZerosLike", _alone, np.zeros_like),
)
