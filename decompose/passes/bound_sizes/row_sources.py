"""Replacing the nodes that make a data-dependent axis, or change its length.

Each rule appends nodes that give the node's own results, and marks their padded axis.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.builder import Builder
from decompose.ir.node import Node
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.passes.bound_sizes.rows import Padder, Rows, replace_input, row_numbers

PADDED_NMS = "decompose::PaddedNonMaxSuppression"
_LONGEST_AXIS = 2**31 - 1
_NODES_PER_PICK = 25  # with room for a target that lacks some of them


def pad_nms(padder: Padder, node: Node) -> None:
    node.inputs += [None] * (5 - len(node.inputs))
    boxes, scores = node.operands[:2]
    capacity, most = _capacity(padder, scores, node.inputs[2])
    if padder.axes(boxes) or padder.axes(scores):
        _bar_filler_boxes(padder, node)
    while node.inputs[-1] is None:
        node.inputs.pop()
    selected, count = node.results[0], Value(np.dtype(np.int64), (1,))
    selected.element, selected.dims = count.element, (capacity, 3)
    selected.bounds, count.bounds = (0, _LONGEST_AXIS), (0, capacity)
    attributes = node.attributes | {"rows": capacity}
    padder.nodes.append(Node(PADDED_NMS, node.inputs, [selected, count], attributes, node.name))
    padder.detections = padder.open(capacity, count, most)
    padder.zero_filled.add(padder.mark(selected, 0, padder.detections))


def _capacity(padder: Padder, scores: Value, limit: Value | None) -> tuple[int, int | None]:
    """The rows to compute, and the most that the original can have."""
    dims = [rows.capacity if (rows := padder.named(d)) else d for d in scores.dims or [None] * 3]
    batch, classes, boxes = dims
    if not (isinstance(batch, int) and isinstance(classes, int)):
        return padder.wanted, None
    bounds = (0, 0) if limit is None else bounds_of(limit) or (0, _LONGEST_AXIS)
    per_class = min(bounds[1], boxes if isinstance(boxes, int) else _LONGEST_AXIS)
    if per_class == _LONGEST_AXIS:
        return padder.wanted, None
    most = batch * classes * max(per_class, 0)
    affordable = per_class * _NODES_PER_PICK <= padder.tracer.conditions.max_nodes
    if not affordable:
        padder.too_many = max(padder.too_many, per_class * _NODES_PER_PICK)
    return max(1, most if padder.keep_all and affordable else min(most, padder.wanted)), most


def _bar_filler_boxes(padder: Padder, node: Node) -> None:
    """Give them a score that passes no threshold."""
    boxes, scores = node.operands[:2]
    if (padder.axis(boxes), padder.axis(scores)) != (1, 2) or (
        (rows := padder.rows(boxes)) is not padder.rows(scores)
    ):
        raise Refusal("its boxes and its scores must have been filtered by the same mask")
    rows.require_all()
    floor = node.inputs[4]
    if floor is None or floor.known_elements == 0:
        lowest = -dtypes.largest(scores.dtype)
        scores = padder.mark(padder.build(lambda b, x: b.Max(x, lowest), scores), 2, rows)
        node.inputs[4] = Value.of(np.array([-np.inf], np.float32))
    node.inputs[:2] = padder.filled(boxes, 0), padder.filled(scores, -np.inf)


def _true_places(padder: Padder, mask: Value) -> tuple[Value, Rows]:
    """The flat positions of the nonzero elements, in order, then of the others."""
    own = padder.rows(mask) if padder.axes(mask) else None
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


def pad_nonzero(padder: Padder, node: Node) -> None:
    mask, result = node.operands[0], node.results[0]
    if not mask.rank:
        raise Refusal("its mask must have at least one axis")
    places, rows = _true_places(padder, mask)

    def unravel(b: Builder, flat: Tensor, x: Tensor) -> Tensor:
        coordinates = []
        for size in x.shape[:0:-1]:
            rest = flat / size
            coordinates.append(flat - rest * size)
            flat = rest
        return b.stack([flat, *coordinates[::-1]], 0).cast(np.int64)

    padder.mark(padder.build(unravel, places, mask, into=result), 1, rows)
    result.bounds = 0, rows.capacity


def pad_compress(padder: Padder, node: Node) -> None:
    (data, mask), axis = node.operands, node.attributes.get("axis")
    at = 0 if axis is None else data.axis(axis)
    if padder.axes(data) and (padder.axis(data) != at or (axis is None and data.rank > 1)):
        raise Refusal("it would give a tensor two axes that depend on the data")
    places, rows = _true_places(padder, mask)

    def select(b: Builder, x: Tensor, index: Tensor) -> Tensor:
        x = x.reshape(-1) if axis is None else x
        b.require(x.size(at) >= rows.capacity, "its mask must not be longer than its data")
        return x.take(index, at)

    padder.mark(padder.build(select, data, places, into=node.results[0]), at, rows)


def pad_range(padder: Padder, node: Node) -> None:
    """Range(0, number of rows, 1)"""
    start, limit, step = node.operands
    rows = None if limit.entries is None else padder.named(limit.entries.item())
    if rows is None or start.value != 0 or step.value != 1:
        raise Refusal("a range over the detections must count from 0 in steps of 1")
    padder.nodes.append(node)
    node.results[0].dims = (rows.name,)


def slice_rows(padder: Padder, node: Node) -> None:
    """A Slice of other axes, and perhaps of the first so many rows."""
    data, result = node.operands[0], node.results[0]
    (axis, rows), given = padder.axes(data)[0], [*node.inputs[1:], None, None]
    starts, ends, axes, steps = (None if v is None else v.value.tolist() for v in given[:4])
    assert starts is not None and ends is not None
    cuts = zip(axes or range(len(starts)), starts, ends, steps or itertools.repeat(1))
    for position, (cut_axis, start, end, step) in enumerate(cuts):
        if data.axis(cut_axis) != axis:
            continue
        if start or step != 1 or end < 0:
            raise Refusal("a slice of the detections must start at the first, in steps of 1")
        if end < min(_LONGEST_AXIS, math.inf if rows.most is None else rows.most):
            rows = _first_rows(padder, rows, end)
        if not end:  # one row of filler stays, so that no tensor is empty
            ends[position] = 1
            replace_input(node, 2, Value.of(np.array(ends, node.operands[2].dtype)))
    padder.nodes.append(node)
    padder.mark(result, axis, rows)
    if data in padder.zero_filled and rows is padder.rows(data):
        padder.zero_filled.add(result)


def _first_rows(padder: Padder, rows: Rows, end: int) -> Rows:
    def make() -> Rows:
        count = padder.build(lambda b, x: at_most(b, x, end), rows.count)
        return padder.open(max(1, min(end, rows.capacity)), count, end)

    return padder.derive((rows, end), make)


def at_most(b: Builder, count: Tensor, limit: int) -> Tensor:
    return b.Min(count.cast(np.int32), limit).cast(np.int64)


def join_rows(padder: Padder, node: Node, axis: int) -> None:
    """A Concat along the padded axis, with the gaps closed."""
    if any(padder.axis(part) not in (axis, None) for part in node.operands):
        raise Refusal("it would give a tensor two axes that depend on the data")
    lengths = [(part.dims or ())[axis] for part in node.operands]
    parts = [
        padder.named(length) or _fixed_rows(part.size(axis))
        for part, length in zip(node.operands, lengths)
    ]
    counts = [part.count for part in parts]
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
    padder.mark(node.results[0], axis, rows)


def _fixed_rows(size: int) -> Rows:
    return Rows("", size, Value.of(np.array([size], np.int64)), size)
