"""NonMaxSuppression makes a bounded dimension, and RoiAlign carries one."""

from __future__ import annotations

import functools
import math

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.errors import Refusal
from decompose.ir.bounded import UNBOUNDED, BoundedDim, Need, Order
from decompose.ir.builder import Builder
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has
from decompose.ir.padder import MIXING, Padder, fixed, replace_input, row_numbers, with_axis
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.detection.nms import OUT_IN_FLOAT16, PADDED, above_out
from decompose.patterns.detection.nms_best import BEST
from decompose.patterns.detection.nms_matrix import SHORTLIST
from decompose.patterns.detection.row_keys import RowKeys
from decompose.patterns.support.bounded_positions import give_positions
from decompose.patterns.support.bounded_rows import align, losing_filler
from decompose.patterns.support.index_math import scalar
from decompose.patterns.support.orders import rising_order


def suppress(padder: Padder, node: Node) -> bool:
    written = node.operands[1]
    align(padder, node, lambda position, axis: 0 if axis == position + 1 else None)
    boxes, scores, limit, iou, floor = [*node.inputs, None, None, None][:5]
    assert boxes and scores
    axes = scores.dims or (None,) * 3
    lanes = axes[0] * axes[1] if isinstance(axes[0], int) and isinstance(axes[1], int) else 0
    most, key = _most_rows(lanes, axes[2], limit), ("nms", padder.number(node.results[0]))
    if padder.candidates:
        most = min(most, padder.candidates + 1)  # the one more shows that the list was too short
    need = padder.planned(key)
    if padder.candidates and need.order is Order.FIRST and lanes != 1:
        need = Need(lanes=need.lanes)
    if need.rows >= UNBOUNDED <= most:  # sizing refuses, unless fewer turn out to be needed
        need = Need(padder.wanted or 1, Order.FIRST)
    room = max(min(need.rows, most), 1)
    in_order = lanes != 1 and not padder.candidates and (room >= most or need.order is Order.FIRST)
    offsets = _class_offsets(padder, node) if lanes == 1 else []
    boxes, scores, floor = _without_filler(
        padder, offsets[0] if offsets else boxes, scores, floor, need.lanes
    )
    inputs = [boxes, scores, limit, iou, floor, *offsets[1:]]
    op = PADDED if in_order else SHORTLIST if padder.candidates else BEST
    found, count = _emit(padder, node, op, inputs, room)
    if lanes != 1 and not in_order:
        found = padder.build(_by_lane, found, count, scores)

    def make() -> BoundedDim:
        rows = padder.packed(key, most, lambda: padder.build(_narrow, count), room)
        order = Order.FIRST if in_order or lanes == 1 else Order.BEST
        rows.holds = Need(lanes=need.lanes) if room >= most else Need(room, order, need.lanes)
        rows.scores = functools.cache(lambda: padder.build(_scores_of, found, scores))
        rows.ranked = lanes == 1
        if written.is_static:
            rows.search = RowKeys(padder.written, node.results[0], written, tuple(range(lanes)))
        return rows

    padder.detections = padder.derive(key, make)
    give_positions(padder, node.results[0], found, axes, [padder.detections, 3], column_axis=1)
    return True


def shorten(padder: Padder, node: Node) -> bool:
    """An operator with a fixed number of rows, as plugins have, also takes the shortlist."""
    if any(value.bounded_axes for value in node.operands):
        raise Refusal(MIXING)
    if not padder.candidates or (node.op == PADDED and node.operands[1].shape[:2] != (1, 1)):
        padder.emit(node)
        return True
    found = _emit(padder, node, SHORTLIST, node.inputs, node.attributes["rows"])
    for result, value in zip(node.outputs, found):
        if result is not None:
            padder.build(lambda b, x: x, value, into=result)
    return True


def _most_rows(lanes: int, boxes: object, limit: Value | None) -> int:
    per_lane = 0 if limit is None else (bounds_of(limit) or (0, UNBOUNDED))[1]
    if isinstance(boxes, int | BoundedDim):
        per_lane = min(per_lane, boxes.most if isinstance(boxes, BoundedDim) else boxes)
    return min(lanes * max(per_lane, 0), UNBOUNDED) if lanes else UNBOUNDED


def _emit(
    padder: Padder, node: Node, op: str, inputs: list[Value | None], rows: int
) -> list[Value]:
    whole = np.dtype(np.int64)
    results = [Value(whole, (rows, 3)), Value(whole, (1,))]
    attributes = node.attributes | {"rows": rows}
    if op == SHORTLIST:
        attributes["candidates"] = padder.candidates
        results.append(Value(np.dtype(bool), (1,)))
        padder.proofs.append(results[-1])
    inputs = inputs[: max(index for index, value in enumerate(inputs) if value) + 1]
    padder.emit(Node(op, list(inputs), [*results], attributes, node.label))
    results[0].bounds, results[1].bounds = (0, UNBOUNDED), (0, rows)
    return results[:2]


def _narrow(b: Builder, x: Tensor) -> Tensor:
    return x.cast(np.int32)


def _lanes_of(b: Builder, triples: Tensor, scores: Tensor) -> Tensor:
    return triples[:, 0] * scalar(b, scores.extents[1]) + triples[:, 1]


def _by_lane(b: Builder, triples: Tensor, count: Tensor, scores: Tensor) -> Tensor:
    """From the order of the scores to that of NonMaxSuppression."""
    rows, triples = triples.size(0), triples.cast(np.int32)
    numbers, last = row_numbers(b, rows), scalar(b, scores.extents[0] * scores.extents[1])
    lanes = b.Where(numbers < count.cast(np.int32), _lanes_of(b, triples, scores), last)
    return triples.take(rising_order(b, lanes * rows + numbers))


def _scores_of(b: Builder, triples: Tensor, scores: Tensor) -> Tensor:
    triples = triples.cast(np.int32)
    places = _lanes_of(b, triples, scores) * scalar(b, scores.extents[2]) + triples[:, 2]
    return scores.reshape(-1).take(places)


def _without_filler(
    padder: Padder, boxes: Value, scores: Value, floor: Value | None, lanes: frozenset[int] | None
) -> tuple[Value, Value, Value | None]:
    """Filler, and classes that nothing reads, get a score that passes no threshold."""
    rows, masks = dict(scores.bounded_axes).get(2), []
    if scores.bounded_axes or boxes.bounded_axes:
        if scores.bounded_axes != [(2, rows)] or boxes.bounded_axes != [(1, rows)] or not rows:
            raise Refusal("its boxes and its scores must have been filtered by the same mask")
        padder.needs.state(rows)
        boxes, masks = boxes if padder.candidates else padder.filled(boxes, 0), [rows.mask()]
    if lanes is not None and len(lanes) < math.prod(scores.shape[:2]):
        numbers = np.arange(math.prod(scores.shape[:2])).reshape(*scores.shape[:2], 1)
        masks.append(Value.of(np.isin(numbers, list(lanes))))
    if not masks:
        return boxes, scores, floor
    unlimited = floor is None or not floor.known_elements
    finite = unlimited and padder.decomposer.conditions.float16

    def lose(b: Builder, x: Tensor, *each: Tensor) -> Tensor:
        real = functools.reduce(b.And, each)
        return above_out(b, real, x) if finite else losing_filler(b, x, real, True)

    if unlimited:
        floor = Value.of(np.array([OUT_IN_FLOAT16 if finite else -np.inf], np.float32))
    return boxes, padder.build(lose, scores, *masks), floor


def _class_offsets(padder: Padder, node: Node) -> list[Value]:
    """[boxes, labels, step] of `boxes + labels * step`, a sum that float16 cannot hold."""
    if not padder.decomposer.conditions.float16 or node.attributes["center_point_box"]:
        return []
    moved = node.operands[0]
    shape = fixed(moved.dims or ())
    addition = _made_by(padder, moved, "Add")
    if not addition or not all(isinstance(size, int) for size in shape):
        return []
    for boxes, offsets in (addition.operands, addition.operands[::-1]):
        product = _made_by(padder, offsets, "Mul")
        if not (product and boxes.dims == addition.results[0].dims):
            continue
        for labels, step in (product.operands, product.operands[::-1]):
            spread = _unspread(padder, labels) if offsets.dims == labels.dims else offsets
            column = (spread.dims or ())[-2:] == (*(moved.dims or ())[1:2], 1)
            if column and step.is_static and step.known_elements == 1 and step.dtype == boxes.dtype:
                return [
                    padder.build(lambda b, x: x.reshape(1, -1, 4), boxes, dims=moved.dims),
                    padder.build(lambda b, x: x.reshape(shape[1], -1)[:, 0], labels),
                    padder.build(lambda b, x: x.reshape(), step),
                ]
    return []


def _unspread(padder: Padder, value: Value) -> Value:
    """What was cast and expanded to give it."""
    while (node := padder.links.producer(value)) and node.op in ("Cast", "Expand"):
        value = node.operands[0]
    return value


def _made_by(padder: Padder, value: Value, op: str) -> Node | None:
    """Looking through the nodes that change no element."""
    while node := padder.links.producer(value):
        same = has(node.op, Trait.CASTS) and node.operands[0].element == value.element
        if not (same or has(node.op, Trait.VIEW)):
            return node if node.op == op else None
        value = node.operands[0]
    return None


def pool_regions(padder: Padder, node: Node) -> bool:
    align(padder, node, lambda position, axis: 0 if position and not axis else None)
    data, rois, images = node.operands
    rows = dict(rois.bounded_axes).get(0)
    if data.bounded_axes or not rois.bounded_axes == images.bounded_axes == [(0, rows)]:
        raise Refusal(MIXING)
    replace_input(node, 1, padder.filled(rois, 0))
    replace_input(node, 2, padder.filled(images, 0))
    padder.emit(node, with_axis(node.results[0].dims, 0, rows))
    return True
