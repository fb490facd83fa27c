"""NonMaxSuppression makes a bounded dimension, and RoiAlign carries one."""

from __future__ import annotations

import numpy as np

from decompose.analysis.bounds import LONGEST_AXIS, bounds_of
from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.node import Node
from decompose.ir.padder import (
    MIXING,
    Padder,
    capacity_of,
    mark,
    replace_input,
    rows_of,
)
from decompose.ir.value import Value
from decompose.patterns.detection.nms import PADDED

_NODES_PER_PICK = 25  # with room for a target that lacks some of them


def suppress(padder: Padder, node: Node) -> bool:
    node.inputs += [None] * (5 - len(node.inputs))
    boxes, scores = node.operands[:2]
    capacity, most = _capacity(padder, scores, node.inputs[2])
    if boxes.bounded_axes or scores.bounded_axes:
        _bar_filler_boxes(padder, node)
    while node.inputs[-1] is None:
        node.inputs.pop()
    selected, count = node.results[0], Value(np.dtype(np.int64), (1,))
    selected.element, selected.dims = count.element, (capacity, 3)
    selected.bounds, count.bounds = (0, LONGEST_AXIS), (0, capacity)
    attributes = node.attributes | {"rows": capacity}
    padder.nodes.append(Node(PADDED, node.inputs, [selected, count], attributes, node.name))
    padder.detections = padder.open(capacity, count, most)
    padder.zero_filled.add(mark(selected, 0, padder.detections))
    return True


def _capacity(padder: Padder, scores: Value, limit: Value | None) -> tuple[int, int | None]:
    """The rows to compute, and the most that the original can have."""
    batch, classes, boxes = map(capacity_of, scores.dims or [None] * 3)
    if not (isinstance(batch, int) and isinstance(classes, int)):
        return padder.wanted, None
    bounds = (0, 0) if limit is None else bounds_of(limit) or (0, LONGEST_AXIS)
    per_class = min(bounds[1], boxes if isinstance(boxes, int) else LONGEST_AXIS)
    if per_class == LONGEST_AXIS:
        return padder.wanted, None
    most = batch * classes * max(per_class, 0)
    affordable = per_class * _NODES_PER_PICK <= padder.decomposer.conditions.max_nodes
    if not affordable:
        padder.too_many = max(padder.too_many, per_class * _NODES_PER_PICK)
    return max(1, most if padder.keep_all and affordable else min(most, padder.wanted)), most


def _bar_filler_boxes(padder: Padder, node: Node) -> None:
    """Give them a score that passes no threshold."""
    boxes, scores = node.operands[:2]
    if (boxes.bounded_axis, scores.bounded_axis) != (1, 2) or (
        (rows := rows_of(boxes)) is not rows_of(scores)
    ):
        raise Refusal("its boxes and its scores must have been filtered by the same mask")
    rows.require_all()
    floor = node.inputs[4]
    if floor is None or floor.known_elements == 0:
        lowest = -dtypes.largest(scores.dtype)
        scores = mark(padder.build(lambda b, x: b.Max(x, lowest), scores), 2, rows)
        node.inputs[4] = Value.of(np.array([-np.inf], np.float32))
    node.inputs[:2] = padder.filled(boxes, 0), padder.filled(scores, -np.inf)


def pool_regions(padder: Padder, node: Node) -> bool:
    rois, images = node.operands[1:]
    if (
        node.operands[0].bounded_axes
        or rois.bounded_axis != 0
        or rois.bounded_axes != images.bounded_axes
    ):
        raise Refusal(MIXING)
    replace_input(node, 1, padder.filled(rois, 0))
    replace_input(node, 2, padder.filled(images, 0))
    mark(node.results[0], 0, rows_of(rois))
    padder.nodes.append(node)
    return True
