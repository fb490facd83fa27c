"""TensorFlow's six kinds of non-maximum suppression, by ONNX's one."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, dtypes, pattern
from decompose.patterns.cases.tensorflow_nms import selection
from decompose.patterns.detection.nms import PADDED
from decompose.patterns.detection.nms_best import BEST
from decompose.patterns.support.tensorflow import older, tf


def _operands(
    boxes: Tensor, scores: Tensor, limit: Tensor, iou: Tensor, floor: Tensor
) -> list[Tensor]:
    """For one class of one image."""
    boxes.dims, scores.dims = boxes.dims or (None, 4), scores.dims or (None,)  # as they must be
    floats = (x.cast(np.float32)[None] for x in (boxes, scores[None], iou, floor))
    boxes, scores, iou, floor = floats
    return [boxes, scores, limit.cast(np.int64)[None], iou, floor]


@pattern(*tf("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3"))
def tensorflow_nms(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    iou: Tensor | None,
    floor: Tensor | None,
    *,
    iou_threshold: float = 0.5,
) -> Tensor:
    """The box indices from NonMaxSuppression of one class in one image"""
    iou = b.constant(iou_threshold, np.float32) if iou is None else iou
    floor = b.constant(-dtypes.largest(np.float32), np.float32) if floor is None else floor
    return b.NonMaxSuppression(*_operands(boxes, scores, limit, iou, floor))[:, 2].cast(np.int32)


def _without_floor(d: Draw) -> Case:
    return d.case(*selection(d)[:4], Fixed(np.float32(-np.inf)))


@pattern(*tf("NonMaxSuppressionV3"), draw=_without_floor)
def tensorflow_nms_v3_as_v2(
    b: Builder, boxes: Tensor, scores: Tensor, limit: Tensor, iou: Tensor, floor: Tensor
) -> Tensor:
    """NonMaxSuppressionV2, where no score is too low"""
    b.only_if(floor.is_constant and floor.value <= -dtypes.largest(np.float32))
    return older(b, "NonMaxSuppressionV2", limit, boxes, scores, limit, iou)


@pattern(*tf("NonMaxSuppressionV2"))
def tensorflow_nms_v2_as_v1(
    b: Builder, boxes: Tensor, scores: Tensor, limit: Tensor, iou: Tensor
) -> Tensor:
    """The first NonMaxSuppression, where the threshold is a constant"""
    b.only_if(iou.is_constant and boxes.dtype == np.float32)
    return older(
        b, "NonMaxSuppression", limit, boxes, scores, limit, iou_threshold=iou.value.item()
    )


@pattern(*tf("NonMaxSuppressionV4"))
def tensorflow_nms_v4(
    b: Builder, *inputs: Tensor, pad_to_max_output_size: int = 0
) -> list[Tensor | None]:
    """NonMaxSuppressionV3 and its length, or padded rows and their count"""
    if not pad_to_max_output_size:
        kept = older(b, "NonMaxSuppressionV3", inputs[2], *inputs)
        return [kept, b.Size(kept).cast(np.int32)]
    rows = inputs[2].value.item()
    b.require(rows > 0, "it must keep at least one box")
    triples, count = b.emit_many(PADDED, 2, *_operands(*inputs), rows=rows)
    return [triples[:, 2].cast(np.int32), count.reshape().cast(np.int32)]


@pattern(*tf("NonMaxSuppressionV5"))
def tensorflow_nms_v5(b: Builder, *inputs: Tensor, pad_to_max_output_size: int = 0) -> list[Tensor]:
    """NonMaxSuppressionV4, and the scores of the boxes that it keeps"""
    *hard, sigma = inputs
    b.require(sigma.value == 0, "soft_nms_sigma must be 0")
    hard[3:] = (threshold.cast(np.float32) for threshold in hard[3:])
    options = {"pad_to_max_output_size": pad_to_max_output_size}
    kept, count = b.emit_many("tensorflow::NonMaxSuppressionV4", 2, *hard, **options)
    kept.element = count.element = np.dtype(np.int32)
    if not pad_to_max_output_size:
        return [kept, hard[1].take(kept), count]
    scores = b.concat([hard[1], [0]], 0)  # filler rows read the first, and there may be no box
    return [kept, b.Where(count > np.arange(kept.size(0)), scores.take(kept), 0), count]


def _best_of_all_classes(
    b: Builder, boxes: Tensor, scores: Tensor, per_class: int, total: int, *limits: Tensor
) -> list[Tensor]:
    """From boxes [1 or classes, boxes, 4] and scores [classes, boxes] of one image."""
    count, shared = scores.size(1), boxes.size(0) == 1
    lanes = scores[None] if shared else scores[:, None]
    limit = b.constant([per_class], np.int64)
    triples, found = b.emit_many(BEST, 2, boxes, lanes, limit, *limits, rows=total)
    triples, found = triples.cast(np.int32), found.cast(np.int32)
    label, box, real = triples[:, int(shared)], triples[:, 2], found > np.arange(total)
    flat = label * count + box
    corners = boxes.reshape(-1, 4).take(box if shared else flat)
    best = b.Where(real, scores.reshape(-1).take(flat), 0)
    return [b.Where(real[:, None], corners, 0), best, label.cast(np.float32), found.reshape()]


@pattern(*tf("CombinedNonMaxSuppression"))
def tensorflow_combined_nms(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    class_limit: Tensor,
    limit: Tensor,
    iou: Tensor,
    floor: Tensor,
    *,
    pad_per_class: int = 0,
    clip_boxes: int = 1,
) -> list[Tensor]:
    """The best rows of NonMaxSuppression in each class"""
    (batch, count, classes), per_class = scores.shape, class_limit.value.item()
    total = min(limit.value.item(), per_class * classes) if pad_per_class else limit.value.item()
    b.require(min(batch, count, classes, per_class, total) > 0, "nothing may be empty")
    boxes, scores = boxes.transpose(0, 2, 1, 3), scores.transpose(0, 2, 1)
    sizes = min(per_class, total, count), total
    images = [
        _best_of_all_classes(b, boxes[image], scores[image], *sizes, iou[None], floor[None])
        for image in range(batch)
    ]
    corners, *others = (b.stack(parts, 0) for parts in zip(*images))
    return [b.Clip(corners, 0, 1) if clip_boxes else corners, *others]
