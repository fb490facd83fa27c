"""Replacing the nodes that make a data-dependent axis, or change its length.

Each rule appends nodes that give the node's own results, and marks their padded axis.
"""

from __future__ import annotations

import itertools
import math

import numpy as np

from decompose.errors import Refusal
from decompose.graph import dtypes
from decompose.graph.bounds import bounds_of
from decompose.graph.builder import Builder
from decompose.graph.node import Node
from decompose.graph.tensor import Tensor
from decompose.graph.value import Value
from decompose.rewriting.rows import Ledger, Rows, replace_input, row_numbers

PADDED_NMS = "decompose::PaddedNonMaxSuppression"
_LONGEST_AXIS = 2**31 - 1
_NODES_PER_PICK = 25  # with room for a target that lacks some of them


def pad_nms(ledger: Ledger, node: Node) -> None:
    node.inputs += [None] * (5 - len(node.inputs))
    boxes, scores = node.operands[:2]
    capacity, most = _capacity(ledger, scores, node.inputs[2])
    if ledger.axes(boxes) or ledger.axes(scores):
        _bar_filler_boxes(ledger, node)
    while node.inputs[-1] is None:
        node.inputs.pop()
    selected, count = node.results[0], Value(np.dtype(np.int64), (1,))
    selected.element, selected.dims = count.element, (capacity, 3)
    selected.bounds, count.bounds = (0, _LONGEST_AXIS), (0, capacity)
    attributes = node.attributes | {"rows": capacity}
    ledger.nodes.append(Node(PADDED_NMS, node.inputs, [selected, count], attributes, node.name))
    ledger.detections = ledger.open(capacity, count, most)
    ledger.zero_filled.add(ledger.mark(selected, 0, ledger.detections))


def _capacity(ledger: Ledger, scores: Value, limit: Value | None) -> tuple[int, int | None]:
    """The rows to compute, and the most that the original can have."""
    dims = [rows.capacity if (rows := ledger.named(d)) else d for d in scores.dims or [None] * 3]
    batch, classes, boxes = dims
    if not (isinstance(batch, int) and isinstance(classes, int)):
        return ledger.wanted, None
    bounds = (0, 0) if limit is None else bounds_of(limit) or (0, _LONGEST_AXIS)
    per_class = min(bounds[1], boxes if isinstance(boxes, int) else _LONGEST_AXIS)
    if per_class == _LONGEST_AXIS:
        return ledger.wanted, None
    most = batch * classes * max(per_class, 0)
    affordable = per_class * _NODES_PER_PICK <= ledger.tracer.conditions.max_nodes
    if not affordable:
        ledger.too_many = max(ledger.too_many, per_class * _NODES_PER_PICK)
    return max(1, most if ledger.keep_all and affordable else min(most, ledger.wanted)), most


def _bar_filler_boxes(ledger: Ledger, node: Node) -> None:
    """Give them a score that passes no threshold."""
    boxes, scores = node.operands[:2]
    if (ledger.axis(boxes), ledger.axis(scores)) != (1, 2) or (
        (rows := ledger.rows(boxes)) is not ledger.rows(scores)
    ):
        raise Refusal("its boxes and its scores must have been filtered by the same mask")
    rows.require_all()
    floor = node.inputs[4]
    if floor is None or floor.known_elements == 0:
        lowest = -dtypes.largest(scores.dtype)
        scores = ledger.mark(ledger.build(lambda b, x: b.Max(x, lowest), scores), 2, rows)
        node.inputs[4] = Value.of(np.array([-np.inf], np.float32))
    node.inputs[:2] = ledger.filled(boxes, 0), ledger.filled(scores, -np.inf)


def _true_places(ledger: Ledger, mask: Value) -> tuple[Value, Rows]:
    """The flat positions of the nonzero elements, in order, then of the others."""
    own = ledger.rows(mask) if ledger.axes(mask) else None
    if own is not None:
        own.require_all()
    masked = mask if own is None else ledger.filled(mask, 0)
    flags = ledger.build(lambda b, x: x.cast(bool).cast(np.float32).reshape(-1), masked)
    size = flags.size(0)
    if not size:
        raise Refusal("its mask must not be empty")

    def order(b: Builder, x: Tensor) -> Tensor:
        keys = x * (np.arange(size, 0, -1) / 1024)  # an NPU's TopK may reorder ties
        return b.emit_many("TopK", 2, keys, [size], axis=0)[1].cast(np.int32)

    def tally(b: Builder, x: Tensor) -> Tensor:
        return x.sum(0, keepdims=True).cast(np.int32).cast(np.int64)

    rows = ledger.derive(mask, lambda: ledger.open(size, ledger.build(tally, flags), size))
    return ledger.build(order, flags), rows


def pad_nonzero(ledger: Ledger, node: Node) -> None:
    mask, result = node.operands[0], node.results[0]
    if not mask.rank:
        raise Refusal("its mask must have at least one axis")
    places, rows = _true_places(ledger, mask)

    def unravel(b: Builder, flat: Tensor, x: Tensor) -> Tensor:
        coordinates = []
        for size in x.shape[:0:-1]:
            rest = flat / size
            coordinates.append(flat - rest * size)
            flat = rest
        return b.stack([flat, *coordinates[::-1]], 0).cast(np.int64)

    ledger.mark(ledger.build(unravel, places, mask, into=result), 1, rows)
    result.bounds = 0, rows.capacity


def pad_compress(ledger: Ledger, node: Node) -> None:
    (data, mask), axis = node.operands, node.attributes.get("axis")
    at = 0 if axis is None else data.axis(axis)
    if ledger.axes(data) and (ledger.axis(data) != at or (axis is None and data.rank > 1)):
        raise Refusal("it would give a tensor two axes that depend on the data")
    places, rows = _true_places(ledger, mask)

    def select(b: Builder, x: Tensor, index: Tensor) -> Tensor:
        x = x.reshape(-1) if axis is None else x
        b.require(x.size(at) >= rows.capacity, "its mask must not be longer than its data")
        return x.take(index, at)

    ledger.mark(ledger.build(select, data, places, into=node.results[0]), at, rows)


def pad_range(ledger: Ledger, node: Node) -> None:
    """Range(0, number of rows, 1)"""
    start, limit, step = node.operands
    rows = None if limit.entries is None else ledger.named(limit.entries.item())
    if rows is None or start.value != 0 or step.value != 1:
        raise Refusal("a range over the detections must count from 0 in steps of 1")
    ledger.nodes.append(node)
    node.results[0].dims = (rows.name,)


def slice_rows(ledger: Ledger, node: Node) -> None:
    """A Slice of other axes, and perhaps of the first so many rows."""
    data, result = node.operands[0], node.results[0]
    (axis, rows), given = ledger.axes(data)[0], [*node.inputs[1:], None, None]
    starts, ends, axes, steps = (None if v is None else v.value.tolist() for v in given[:4])
    assert starts is not None and ends is not None
    cuts = zip(axes or range(len(starts)), starts, ends, steps or itertools.repeat(1))
    for position, (cut_axis, start, end, step) in enumerate(cuts):
        if data.axis(cut_axis) != axis:
            continue
        if start or step != 1 or end < 0:
            raise Refusal("a slice of the detections must start at the first, in steps of 1")
        if end < min(_LONGEST_AXIS, math.inf if rows.most is None else rows.most):
            rows = _first_rows(ledger, rows, end)
        if not end:  # one row of filler stays, so that no tensor is empty
            ends[position] = 1
            replace_input(node, 2, Value.of(np.array(ends, node.operands[2].dtype)))
    ledger.nodes.append(node)
    ledger.mark(result, axis, rows)
    if data in ledger.zero_filled and rows is ledger.rows(data):
        ledger.zero_filled.add(result)


def _first_rows(ledger: Ledger, rows: Rows, end: int) -> Rows:
    def make() -> Rows:
        count = ledger.build(lambda b, x: at_most(b, x, end), rows.count)
        return ledger.open(max(1, min(end, rows.capacity)), count, end)

    return ledger.derive((rows, end), make)


def at_most(b: Builder, count: Tensor, limit: int) -> Tensor:
    return b.Min(count.cast(np.int32), limit).cast(np.int64)


def join_rows(ledger: Ledger, node: Node, axis: int) -> None:
    """A Concat along the padded axis, with the gaps closed."""
    if any(ledger.axis(part) not in (axis, None) for part in node.operands):
        raise Refusal("it would give a tensor two axes that depend on the data")
    lengths = [(part.dims or ())[axis] for part in node.operands]
    parts = [
        ledger.named(length) or _fixed_rows(part.size(axis))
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
    rows = ledger.derive(
        tuple(lengths), lambda: ledger.open(capacity, ledger.build(total, *counts), most)
    )
    ledger.build(join, ledger.build(sources, *counts), *node.operands, into=node.results[0])
    ledger.mark(node.results[0], axis, rows)


def _fixed_rows(size: int) -> Rows:
    return Rows("", size, Value.of(np.array([size], np.int64)), size)
