"""How TensorFlow converts the operators that move elements about, or read shapes."""

from __future__ import annotations

import itertools

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.formats.tensorflow.conversion import Converter, constant, converts, indices
from decompose.ir.value import Value


@converts("Identity")
def _identity(s: Converter, x: Value) -> Value:
    return s.emit("Identity", x)


@converts("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _to_known_shape(s: Converter, x: Value, *_: Value | None, **__: int) -> Value:
    sizes = [dim if isinstance(dim, int) else -1 for dim in (s.y.dims or ())[: s.y.rank]]
    s.require(sizes.count(-1) <= (0 not in sizes), "with one size left open")
    return s.emit("Reshape", x, constant(sizes))


@converts("Reshape")
def _reshape(s: Converter, x: Value, shape: Value, *, allowzero: int) -> Value:
    if allowzero or not shape.is_constant or shape.value.all():
        copies = shape.entries is not None and 0 in shape.entries.tolist()
        s.require(allowzero or not copies, "with every size given")
        return s.emit("Reshape", x, s.cast(shape, np.int32))
    sizes = [constant(size) if size else s.size(x, axis) for axis, size in enumerate(shape.value)]
    return s.emit("Reshape", x, s.emit("Pack", *sizes, like=indices(shape.dims), axis=0))


@converts("Squeeze")
def _squeeze(s: Converter, x: Value, axes: Value | None = None) -> Value:
    return s.emit("Squeeze", x, squeeze_dims=() if axes is None else tuple(axes.value.tolist()))


@converts("Unsqueeze")
def _unsqueeze(s: Converter, x: Value, axes: Value) -> Value:
    listed = axes.value.ravel().tolist()
    for axis in listed if len(listed) == 1 else sorted(map(s.y.axis, listed)):
        x = s.emit("ExpandDims", x, constant(axis))
    return x


@converts("Transpose")
def _transpose(s: Converter, x: Value, *, perm: tuple[int, ...] | None = None) -> Value:
    return s.emit("Transpose", x, constant(perm or range(x.rank)[::-1]))


@converts("Concat")
def _concat(s: Converter, *parts: Value, axis: int) -> Value:
    if len(parts) == 1:
        return s.emit("Identity", *parts)
    return s.emit("ConcatV2", *parts, constant(axis if s.y.dims is None else s.y.axis(axis)))


@converts("Tile")
def _tile(s: Converter, x: Value, repeats: Value) -> Value:
    s.require(
        x.dtype not in (np.int8, np.uint16, np.uint32, np.uint64), f"on others than {x.dtype}"
    )
    return s.emit("Tile", x, s.cast(repeats, np.int32))


@converts("Expand")
def _expand_by_tile(s: Converter, x: Value, _shape: Value) -> Value:
    sizes = (1,) * (s.y.rank - x.rank) + x.shape
    if x.rank < s.y.rank:
        x = s.emit("Reshape", x, constant(sizes), like=Value(x.dtype, sizes))
    return _tile(s, x, constant([new if old == 1 else 1 for old, new in zip(sizes, s.y.shape)]))


@converts("Expand")
def _expand(s: Converter, x: Value, shape: Value) -> Value:
    """BroadcastTo lacks the sizes that `x` alone gives."""
    if x.dims == ():
        return s.emit("Fill", s.cast(shape, np.int32), x)
    s.require_number(x)
    ones = s.emit("Fill", s.cast(shape, np.int32), constant(1, x.dtype))
    return s.emit("Mul", x, ones)


@converts("Range")
def _range(s: Converter, start: Value, limit: Value, step: Value) -> Value:
    """TensorFlow fails on a limit that lies behind the start."""
    s.require_number(start, "i")
    s.require(start.dims == limit.dims == step.dims == (), "on scalars")
    limit = s.emit("Maximum" if step.value > 0 else "Minimum", limit, start, like=limit)
    return s.emit("Range", start, limit, step)


@converts("Shape")
def _shape(s: Converter, x: Value, *, start: int, end: int | None = None) -> Value:
    s.require(not start and end is None, "for all axes")
    return s.cast(s.shape(x), np.int64)


@converts("Size")
def _size(s: Converter, x: Value) -> Value:
    return s.emit("Size", x, out_type="int64")


@converts("NonZero")
def _non_zero(s: Converter, x: Value) -> Value:
    s.require(1 <= x.rank <= 5, "for ranks 1 to 5")
    places = s.emit("Where", s.cast(x, bool), like=Value(s.y.dtype, (None, x.rank)))
    return s.emit("Transpose", places, constant([1, 0]))


@converts("Slice")
def _slice(
    s: Converter,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    listed = range(starts.size(0)) if axes is None else axes.value.tolist()
    listed = [axis if axis >= 0 else x.axis(axis) for axis in listed]
    count = max(listed, default=0) + 1 if x.dims is None else x.rank
    s.require(0 < count <= 7, "for ranks 1 to 7")
    cuts, whole = np.array([[0, 0, 1]] * count, np.int64), (1 << count) - 1
    strides = itertools.repeat(1) if steps is None else steps.value.tolist()
    for axis, start, end, step in zip(listed, starts.value.tolist(), ends.value.tolist(), strides):
        if step < 0 and start < -1:  # before the first element, ONNX still starts at the first
            start = max(start, -x.size(axis))
        cuts[axis], whole = (start, end, step), whole & ~(1 << axis)
    masks = dict.fromkeys(("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    masks |= dict.fromkeys(("begin_mask", "end_mask"), whole)
    return s.emit("StridedSlice", x, *map(constant, cuts.T), **masks)  # type: ignore[arg-type]


def _from_the_front(s: Converter, x: Value, places: Value, axis: int) -> Value:
    """TensorFlow takes no negative index."""
    if (bounds_of(places) or (-1,))[0] >= 0:
        return places
    size = s.size(x, axis)
    if places.is_constant and size.is_constant:
        return constant(places.value % size.value)
    places = s.cast(places, np.int32)
    return s.emit("FloorMod", places, size, like=places)


@converts("Gather")
def _gather(s: Converter, x: Value, places: Value, *, axis: int) -> Value:
    axis = axis if axis >= 0 else x.axis(axis)
    return s.emit("GatherV2", x, _from_the_front(s, x, places, axis), constant(axis))


@converts("Gather")
def _older_gather(s: Converter, x: Value, places: Value, *, axis: int) -> Value:
    s.require(axis == 0 or x.axis(axis) == 0, "along the first axis")
    return s.emit("Gather", x, _from_the_front(s, x, places, 0))


@converts("Pad")
def _pad(
    s: Converter,
    x: Value,
    pads: Value,
    filler: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
) -> Value:
    s.require_number(x)
    s.require(mode == "constant" and axes is None, "with a constant, over all axes")
    s.require(pads.value.min(initial=0) >= 0 and 0 < x.rank <= 6, "outwards, for ranks 1 to 6")
    margins = constant(pads.value.reshape(2, -1).T)
    if filler is None:
        return s.emit("Pad", x, margins)
    s.require(filler.dims == (), "with a scalar to fill in")
    return s.emit("PadV2", x, margins, filler)
