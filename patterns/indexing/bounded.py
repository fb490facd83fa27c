"""The operators that make a bounded dimension, change its length, or look rows up in it.

Each rule appends nodes that give the node's own results, and marks their bounded axis.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from decompose.analysis.bounds import LONGEST_AXIS, bounds_of
from decompose.errors import Refusal
from decompose.ir.bounded import BoundedDim
from decompose.ir.builder import Builder
from decompose.ir.node import Node
from decompose.ir.padder import (
    MIXING,
    Padder,
    at_most,
    mark,
    only_rows,
    replace_input,
    row_numbers,
    rows_of,
)
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.indexing.filtering import coordinates_of
from decompose.patterns.support.index_math import extremes


def _true_places(padder: Padder, mask: Value) -> tuple[Value, BoundedDim]:
    """The flat positions of the nonzero elements, in order, then of the others."""
    own = rows_of(mask) if mask.bounded_axes else None
    if own is not None:
        own.require_all()
    masked = mask if own is None else padder.filled(mask, 0)
    flags = padder.build(lambda b, x: x.cast(bool).cast(np.float32).reshape(-1), masked)
    size = flags.size(0)
    if not size:
        raise Refusal("its mask must not be empty")

    def order(b: Builder, x: Tensor) -> Tensor:
        keys = x * (np.arange(size, 0, -1) / 1024)  # an NPU's TopK may reorder ties
        return b.emit_many("TopK", 2, keys, [size], axis=0)[1].cast(np.int32)

    def tally(b: Builder, x: Tensor) -> Tensor:
        return x.sum(0, keepdims=True).cast(np.int32).cast(np.int64)

    rows = padder.derive(mask, lambda: padder.open(size, padder.build(tally, flags), size))
    return padder.build(order, flags), rows


def find_nonzero(padder: Padder, node: Node) -> bool:
    mask, result = node.operands[0], node.results[0]
    if not mask.rank:
        raise Refusal("its mask must have at least one axis")
    places, rows = _true_places(padder, mask)
    padder.build(lambda *given: coordinates_of(*given).cast(np.int64), places, mask, into=result)
    mark(result, 1, rows).bounds = 0, rows.capacity
    return True


def count_up(padder: Padder, node: Node) -> bool:
    """Range(0, number of rows, 1)"""
    start, limit, step = node.operands
    if not limit.bounded_entries or start.value != 0 or step.value != 1:
        raise Refusal("a range over the detections must count from 0 in steps of 1")
    padder.nodes.append(node)
    node.results[0].dims = (*limit.bounded_entries,)
    return True


def measure(padder: Padder, node: Node) -> bool:
    if node.results[0].entries is None and not node.results[0].is_constant:
        raise Refusal("it must be known which of its entries is the number of detections")
    padder.nodes.append(node)
    return True


def count_elements(padder: Padder, node: Node) -> bool:
    def size(b: Builder, x: Tensor, length: Tensor) -> Tensor:
        return length.reshape() * (math.prod(x.shape) // rows.capacity)

    rows = rows_of(node.operands[0])
    padder.counters.append((node, rows))
    padder.build(size, node.operands[0], rows.length, into=node.results[0])
    return True


def fill(padder: Padder, node: Node) -> bool:
    """Expand or ConstantOfShape, to a shape that has the rows."""
    if not node.operands[-1].bounded_entries:
        return False
    if [dim for _, dim in node.results[0].bounded_axes] != [only_rows(node)]:
        raise Refusal(MIXING)
    padder.nodes.append(node)
    return True


def name_squeezed_axes(padder: Padder, node: Node) -> bool:
    """Otherwise a capacity of 1 would be squeezed too."""
    data, *axes = node.operands
    if not axes:
        if sum(not isinstance(dim, int) for dim in data.dims or ()) > 1:
            raise Refusal("it must name the axes to squeeze")
        ones = [index for index, dim in enumerate(data.dims or ()) if dim == 1]
        node.op, node.origin = "Squeeze" if ones else "Identity", None
        node.inputs = [data, Value.of(np.array(ones, np.int64))] if ones else [data]
    return False


def slice_rows(padder: Padder, node: Node) -> bool:
    """A Slice of other axes, and perhaps of the first so many rows."""
    data, result = node.operands[0], node.results[0]
    if not data.bounded_axes:
        return False
    (axis, rows), given = data.bounded_axes[0], [*node.inputs[1:], None, None]
    starts, ends, axes, steps = (None if v is None else v.value.tolist() for v in given[:4])
    assert starts is not None and ends is not None
    cuts = zip(axes or range(len(starts)), starts, ends, steps or itertools.repeat(1))
    for position, (cut_axis, start, end, step) in enumerate(cuts):
        if data.axis(cut_axis) != axis:
            continue
        if start or step != 1 or end < 0:
            raise Refusal("a slice of the detections must start at the first, in steps of 1")
        if end < min(LONGEST_AXIS, math.inf if rows.most is None else rows.most):
            rows = _first_rows(padder, rows, end)
        if not end:  # one row of filler stays, so that no tensor is empty
            ends[position] = 1
            replace_input(node, 2, Value.of(np.array(ends, node.operands[2].dtype)))
    padder.nodes.append(node)
    mark(result, axis, rows)
    if data in padder.zero_filled and rows is rows_of(data):
        padder.zero_filled.add(result)
    return True


def _first_rows(padder: Padder, rows: BoundedDim, end: int) -> BoundedDim:
    def make() -> BoundedDim:
        count = padder.build(lambda b, x: at_most(b, x, end), rows.length)
        return padder.open(max(1, min(end, rows.capacity)), count, end)

    return padder.derive((rows, end), make)


def join_rows(padder: Padder, node: Node) -> bool:
    """A Concat along the bounded axis, with the gaps closed."""
    axis = node.operands[0].axis(node.attributes["axis"])
    if all(part.bounded_axis != axis for part in node.operands):
        return False
    if any(part.bounded_axis not in (axis, None) for part in node.operands):
        raise Refusal("it would give a tensor two axes that depend on the data")
    lengths = [(part.dims or ())[axis] for part in node.operands]
    parts = [
        length if isinstance(length, BoundedDim) else _fixed_rows(part.size(axis))
        for part, length in zip(node.operands, lengths)
    ]
    counts = [part.length for part in parts]
    # Rows after a part that may have been cut off are known only up to that part's capacity.
    cut = [part.capacity for part in parts if not part.is_whole]
    capacity = min(cut, default=sum(part.capacity for part in parts))

    def total(b: Builder, *each: Tensor) -> Tensor:
        return at_most(
            b, sum((c.cast(np.int32) for c in each[1:]), each[0].cast(np.int32)), capacity
        )

    def sources(b: Builder, *each: Tensor) -> Tensor:
        place = row_numbers(b, capacity)
        source, end = place, b.constant([0], np.int32)
        for part, count in zip(parts[:-1], each):
            end = end + count.cast(np.int32)
            gap = part.capacity - count.cast(np.int32)
            source = source + (place >= end).cast(np.int32) * gap
        return b.Min(source, sum(part.capacity for part in parts) - 1)

    def join(b: Builder, source: Tensor, *each: Tensor) -> Tensor:
        return b.concat(each, axis).take(source, axis)

    bounded = [part.most for part in parts if part.most is not None]
    most = sum(bounded) if len(bounded) == len(parts) else None
    rows = padder.derive(
        tuple(lengths), lambda: padder.open(capacity, padder.build(total, *counts), most)
    )
    padder.build(join, padder.build(sources, *counts), *node.operands, into=node.results[0])
    mark(node.results[0], axis, rows)
    return True


def _fixed_rows(size: int) -> BoundedDim:
    return BoundedDim(size, Value.of(np.array([size], np.int64)), size)


def rank_rows(padder: Padder, node: Node) -> bool:
    """TopK along the rows. Filler comes last, so it loses ties too."""
    data, k = node.operands
    axis = data.axis(node.attributes["axis"])
    sorts_all = k.bounded_entries == [(data.dims or ())[axis]]
    if k.bounded_entries and not sorts_all:
        replace_input(node, 1, k := padder.counted(node, k))
    if data.bounded_axis != axis:
        return False
    (rows := rows_of(data)).require_all()
    replace_input(
        node, 0, padder.filled(data, extremes(data.dtype)[not node.attributes["largest"]])
    )
    if k.is_constant:
        if k.value.item() > rows.capacity:
            raise Refusal(f"it asks for more than the {rows.capacity} rows that there can be")
    else:
        replace_input(node, 1, Value.of(np.array([rows.capacity], np.int64)))
        node.attributes = node.attributes | {"sorted": 1}
        rows = rows if sorts_all else padder.open(rows.capacity, k, rows.capacity)
        for result in node.results:
            result.dims = data.dims
            mark(result, axis, rows)
    padder.nodes.append(node)
    return True


def gather(padder: Padder, node: Node) -> bool:
    (data, indices), result = node.operands, node.results[0]
    along, index_axis = data.bounded_axis, indices.bounded_axis
    if node.op == "GatherND":
        if node.attributes["batch_dims"] or index_axis == indices.rank - 1:
            raise Refusal(MIXING)
        looked_up = along is not None and along < indices.size(-1)
    else:
        looked_up = along == data.axis(node.attributes["axis"])
    if node.op == "GatherElements" and not looked_up:
        # Its other axes pair each index with the data at the same place.
        paired = index_axis != data.axis(node.attributes["axis"])
        if data.bounded_axes != (indices.bounded_axes if paired else []):
            raise Refusal(MIXING)
    expected = (index_axis is not None) + (along is not None and not looked_up)
    if len(result.bounded_axes) != min(expected, 1) or (
        expected > 1 and node.op != "GatherElements"
    ):
        raise Refusal("it would give a tensor two axes that depend on the data")
    if looked_up:
        indices = _index_real_rows(padder, node)
    elif data in padder.zero_filled and index_axis is None:
        padder.zero_filled.add(result)
    if index_axis is not None:  # what filler computes could be out of range
        indices = padder.filled(indices, 0)
    replace_input(node, 1, indices)
    if (bounds := bounds_of(data)) is not None:
        result.bounds = bounds
    padder.nodes.append(node)
    return True


def _index_real_rows(padder: Padder, node: Node) -> Value:
    """The indices, with negative ones counted from the last real row."""
    data, indices = node.operands
    (along, rows), (low, high) = data.bounded_axes[0], bounds_of(indices) or (-1, 0)
    if low < 0 or high >= rows.capacity:
        rows.require_all()
    if low >= 0:
        return indices

    def wrap(b: Builder, index: Tensor, count: Tensor) -> Tensor:
        length = count.reshape().cast(index.dtype)
        if node.op == "GatherND":
            length = length * (np.arange(index.size(-1)) == along)
        return b.Where(index < 0, index + length, index)

    wrapped = padder.build(wrap, indices, rows.length)
    wrapped.dims = indices.dims
    return wrapped
