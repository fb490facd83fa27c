"""TensorFlow's scans, diagonals, scatters, counts and slices at run-time positions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Tensor, pattern
from decompose.patterns.cases import tensorflow_indexing as drawn
from decompose.patterns.support.index_math import iota
from decompose.patterns.support.tensorflow import name_of, tf

_SCATTERS = {"Add": "add", "Max": "max", "Min": "min", "Sub": "add", "Update": "none"}


@pattern(*tf("Cumprod Cumsum"))
def tensorflow_running_total(
    b: Builder, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    """CumSum or CumProd"""
    op = "CumSum" if name_of(b.op) == "Cumsum" else "CumProd"
    return b.emit(op, x, np.int64(axis.value.item()), exclusive=exclusive, reverse=reverse)


@pattern(*tf("Roll"))
def tensorflow_roll(b: Builder, x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    """The end of each axis, then its beginning"""
    for shift, axis in zip(shifts.value.ravel().tolist(), axes.value.ravel().tolist()):
        if cut := -shift % max(x.size(axis), 1):
            x = b.concat([x.along(axis, slice(cut, None)), x.along(axis, slice(cut))], axis)
    return x


@pattern(*tf("ShapeN"))
def tensorflow_shapes(b: Builder, *inputs: Tensor, out_type: str = "int32") -> list[Tensor]:
    """The Shape of each"""
    return [b.Shape(x).cast(out_type) for x in inputs]


@pattern(*tf("BroadcastArgs"))
def tensorflow_common_shape(b: Builder, first: Tensor, second: Tensor) -> Tensor:
    """Each size of the one shape, unless it is 1"""
    rank = max(first.size(0), second.size(0))
    first, second = (
        x if x.size(0) == rank else b.concat([np.ones(rank - x.size(0), x.dtype), x], 0)
        for x in (first, second)
    )
    return b.Where(b.Equal(first, 1), second, first)


@pattern(*tf("MatrixBandPart"))
def tensorflow_band(b: Builder, x: Tensor, below: Tensor, above: Tensor) -> Tensor:
    """Trilu from each side that has a limit"""
    for upper, width in enumerate((above.value.item(), below.value.item())):
        if width >= 0:
            x = b.Trilu(x, np.int64(-width if upper else width), upper=upper)
    return x


@pattern(*tf("MatrixDiagV3"))
def tensorflow_diagonal_matrix(
    b: Builder, x: Tensor, k: Tensor, rows: Tensor, columns: Tensor, fill: Tensor, **_align: str
) -> Tensor:
    """where(row == column, x, fill), for the main diagonal of a square"""
    size = x.size(-1)
    square = {rows.value.item(), columns.value.item()} <= {-1, size}
    b.require(square and not k.value.any(), "it must set the main diagonal of a square")
    b.reserve(nbytes=size * size)
    return b.Where(np.eye(size, dtype=bool), x.unsqueeze(-1), fill)


@pattern(*tf("MatrixSetDiagV3"))
def tensorflow_set_diagonal(b: Builder, x: Tensor, new: Tensor, k: Tensor, **_align: str) -> Tensor:
    """where(row == column, the new element, x), for the main diagonal"""
    b.require(not k.value.any(), "it must set the main diagonal")
    rows, columns = x.size(-2), x.size(-1)
    b.reserve(nbytes=rows * columns)
    return b.Where(np.eye(rows, columns, dtype=bool), new.unsqueeze(-1 - (rows > columns)), x)


@pattern(*tf("MatrixDiagPartV3"))
def tensorflow_diagonal(b: Builder, x: Tensor, k: Tensor, _fill: Tensor, **_align: str) -> Tensor:
    """Gather from each matrix laid out flat"""
    b.require(k.value.size == 1, "it must take one diagonal")
    rows, columns, offset = x.size(-2), x.size(-1), k.value.item()
    count = min(rows + min(offset, 0), columns - max(offset, 0))
    places = np.arange(count, dtype=np.int32) * (columns + 1) + max(offset, -offset * columns)
    return x.reshape(*x.extents[:-2], rows * columns).take(places, -1)


@pattern(*tf(" ".join(f"TensorScatter{kind}" for kind in _SCATTERS)))
def tensorflow_scatter(b: Builder, x: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    """ScatterND"""
    kind = name_of(b.op).removeprefix("TensorScatter")
    updates = -updates if kind == "Sub" else updates
    return b.ScatterND(x, places.cast(np.int64), updates, reduction=_SCATTERS[kind])


@pattern(*tf("ScatterNd"))
def tensorflow_scatter_sum(b: Builder, places: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    """ScatterND that adds to zeros"""
    zeros = b.Expand(b.constant(0, updates.dtype), shape.cast(np.int64))
    return b.ScatterND(zeros, places.cast(np.int64), updates, reduction="add")


@pattern(*tf("UnsortedSegmentSum"))
def tensorflow_segment_sum(b: Builder, x: Tensor, segments: Tensor, count: Tensor) -> Tensor:
    """ScatterND that adds to zeros, with a spare first row for the negative segments"""
    zeros = b.constant(0, x.dtype).expand(count.value.item() + 1, *x.extents[segments.rank :])
    places = (b.Max(segments, -1) + 1).cast(np.int64).unsqueeze(-1)
    return b.ScatterND(zeros, places, x, reduction="add")[1:]


@pattern(*tf("DenseBincount"))
def tensorflow_bin_count(
    b: Builder, x: Tensor, size: Tensor, weights: Tensor, *, binary_output: int = 0
) -> Tensor:
    """Compare each element with 0, 1, ..., size - 1, and add up the hits"""
    hits = b.Equal(x.unsqueeze(-1), iota(b, size.value.item(), x.dtype))
    if 0 not in weights.shape and not binary_output:
        return b.Where(hits, weights.unsqueeze(-1), 0).sum(-2)
    counts = hits.cast(weights.dtype).sum(-2)
    return b.Min(counts, 1) if binary_output else counts


@pattern(*tf("Bucketize"))
def tensorflow_bucket(b: Builder, x: Tensor, *, boundaries: Sequence[float]) -> Tensor:
    """The number of boundaries that x is not below"""
    b.require(x.dtype.kind == "f" or x.dtype == np.int32, "it must be of floats or int32")
    x = x if x.dtype == np.float64 else x.cast(np.float32)
    return len(boundaries) - (x.unsqueeze(-1) < boundaries).cast(np.int32).sum(-1)


@pattern(*tf("LowerBound UpperBound"))
def tensorflow_search(b: Builder, rows: Tensor, x: Tensor, *, out_type: str = "int32") -> Tensor:
    """The number of a row's elements that are below x, or not above it"""
    rows, x = rows.unsqueeze(1), x.unsqueeze(2)
    before = rows < x if name_of(b.op) == "LowerBound" else ~(x < rows)
    return before.cast(np.int32).sum(2).cast(out_type)


@pattern(*tf("Slice"), draw=drawn.moving_slice)
def tensorflow_moving_slice(b: Builder, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    """Gather begin, begin + 1, ... along each axis that is cut"""
    b.only_if(not begin.is_constant)
    for axis, length in enumerate(size.value.tolist()):
        start = begin[axis]
        if length < 0:
            x = x.along(axis, slice(start.value.item(), None))
        elif length != (x.dims or ())[axis]:
            x = x.take(start + iota(b, length, start.dtype), axis)
    return x


@pattern(*tf("StridedSlice"), draw=drawn.moving_index)
def tensorflow_moving_index(
    b: Builder, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **masks: int
) -> Tensor:
    """Gather at each index that is computed at run time, and Slice the rest"""
    b.only_if(not (begin.is_constant and end.is_constant))
    b.require(not masks.get("new_axis_mask"), "with a run-time index, it must add no axis")
    steps = strides.value.tolist()
    skipped = x.rank - len(steps)  # the further axes that an ellipsis stands for
    for place, step in reversed(list(enumerate(steps))):
        marked = {name.removesuffix("_mask") for name, mask in masks.items() if mask >> place & 1}
        axis = place + skipped * bool(masks.get("ellipsis_mask", 0) % (1 << place))
        if "shrink_axis" in marked:
            x = x.take(begin[place], axis)
        elif "ellipsis" not in marked:
            start = None if "begin" in marked else begin[place].value.item()
            stop = None if "end" in marked else end[place].value.item()
            x = x.along(axis, slice(start, stop, step))
    return x
