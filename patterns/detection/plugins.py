"""The NMS plugins of TensorRT, mmdeploy and TensorFlow Lite. Their outputs have fixed shapes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from decompose.authoring import Builder, Tensor, pattern
from decompose.patterns.detection.nms_best import BEST
from decompose.patterns.support.index_math import iota


def tensorrt(*names: str) -> list[str]:
    """Its parser finds a plugin by name alone, and exporters give this domain or none."""
    return [f"{domain}{name}" for name in names for domain in ("TRT::", "")]


EFFICIENT = tensorrt("EfficientNMS_TRT")
BATCHED = tensorrt("BatchedNMS_TRT", "BatchedNMSDynamic_TRT")
MMDEPLOY = "mmdeploy::TRTBatchedNMS"
TFLITE = [
    f"{domain}TFLite_Detection_PostProcess"
    for domain in ("ai.onnx.converters.tensorflow::", "tensorflow::")
]


@dataclasses.dataclass(frozen=True)
class Selection:
    """NMS in each class, then the best `rows` of each image."""

    rows: int
    iou: float
    floor: float
    background: int = -1
    per_class: int | None = None  # how many a class may keep
    entrants: int | None = None  # how many of a class's best scores take part
    margins: tuple[int, int] = (0, 0)


class Found(NamedTuple):
    """[images, rows, ...], with zeros past the count."""

    counts: Tensor  # int32 [images, 1]
    real: Tensor
    boxes: Tensor
    scores: Tensor
    labels: Tensor
    places: Tensor  # among the boxes of all classes, one class after the other


def just_under(threshold: float) -> float:
    """x >= threshold is x > this."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def _detect(
    b: Builder, boxes: Tensor, scores: Tensor, rule: Selection, shown: Tensor | None = None
) -> Found:
    """From boxes [images, boxes, 1 or classes, 4] and scores [images, boxes, classes]."""
    (images, count, classes), kinds = scores.shape, boxes.size(2)
    b.require(boxes.shape == (images, count, kinds, 4), "it must have a box for each score")
    b.require(kinds in (1, classes), "its boxes must be shared, or one set for each class")
    b.require(min(images, count, classes, rule.rows) > 0, "nothing may be empty")
    boxes, shown = (x.transpose(0, 2, 1, 3) for x in (boxes, boxes if shown is None else shown))
    scores = scores.transpose(0, 2, 1)
    if 0 <= rule.background < classes:
        scores = b.Where((np.arange(classes) == rule.background)[:, None], rule.floor, scores)
    each = [_in_one_image(b, boxes[at], scores[at], shown[at], rule) for at in range(images)]
    return Found(*(b.stack(parts, 0) for parts in zip(*each)))


def _in_one_image(
    b: Builder, boxes: Tensor, scores: Tensor, shown: Tensor, rule: Selection
) -> Found:
    count, kinds, own, entered = scores.size(1), boxes.size(0), scores, None
    if rule.entrants and rule.entrants < count:
        own, entered = b.emit_many("TopK", 2, scores, [rule.entrants], axis=1)
        entered = entered.cast(np.int32)
        starts = iota(b, kinds, trailing=1) * count
        boxes = boxes.reshape(-1, 4).take(entered + starts)
    shared = boxes.size(0) == 1
    limit = np.array([rule.per_class or rule.rows], np.int64)
    thresholds = (np.array([value], np.float32) for value in (rule.iou, rule.floor))
    lanes, margins = (
        own[None] if shared else own[:, None],
        rule.margins if any(rule.margins) else None,
    )
    triples, found = b.emit_many(
        BEST, 2, boxes, lanes, limit, *thresholds, rows=rule.rows, margins=margins
    )
    triples, found = triples.cast(np.int32), found.cast(np.int32)
    label, box, real = triples[:, int(shared)], triples[:, 2], iota(b, rule.rows) < found
    if entered is not None:
        box = entered.reshape(-1).take(label * entered.size(1) + box)
    place = label * count + box
    corners = shown.reshape(-1, 4).take(box if kinds == 1 else place)
    best = b.Where(real, scores.reshape(-1).take(place), 0)
    place = box if kinds == 1 else place
    return Found(found, real, b.Where(real[:, None], corners, 0), best, label, place)


def _corners(b: Builder, centres: Tensor, sizes: Tensor) -> Tensor:
    return b.concat([centres - sizes * 0.5, centres + sizes * 0.5], -1)


def _ordered(b: Builder, boxes: Tensor) -> Tensor:
    one, two = boxes.split([2, 2], -1)
    return b.concat([b.Min(one, two), b.Max(one, two)], -1)


def _decoded(b: Builder, codes: Tensor, anchors: Tensor) -> Tensor:
    """Corners, from shifts and logarithms of scales relative to anchors of centre and size."""
    (shifts, scales), (centres, sizes) = codes.split([2, 2], -1), anchors.split([2, 2], -1)
    return _corners(b, shifts * sizes + centres, b.Exp(scales) * sizes)


def _best_class(b: Builder, boxes: Tensor, scores: Tensor, rule: Selection) -> Found:
    """One NMS over all boxes, each with the best of its classes."""
    images, count, classes = scores.shape
    if 0 <= rule.background < classes:
        scores = b.Where(np.arange(classes) == rule.background, rule.floor, scores)
    best, labels = scores.max(2, keepdims=True), b.ArgMax(scores, axis=2).cast(np.int32)
    found = _detect(b, boxes, best, dataclasses.replace(rule, background=-1))
    own = labels.reshape(-1).take(found.places + iota(b, images, trailing=1) * count)
    return found._replace(labels=own * found.real.cast(np.int32))


def _only_versions(b: Builder, attributes: dict[str, Any], known: Sequence[str] = ()) -> None:
    for name in attributes.keys() - {"plugin_version", "plugin_namespace", "name", *known}:
        b.require(name.startswith("_"), f"its attribute {name} must be absent")
    b.require(str(attributes.get("plugin_version", 1)) == "1", "its plugin_version must be 1")


@pattern(*EFFICIENT, wide=True)
def efficient_nms(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    anchors: Tensor | None,
    *,
    score_threshold: float = 0.5,
    iou_threshold: float = 0.5,
    max_output_boxes: int = 100,
    background_class: int = -1,
    score_activation: int = 0,
    class_agnostic: int = 0,
    box_coding: int = 0,
    **others: Any,
) -> list[Tensor]:
    """Decode the boxes, run NMS in each class, and take the best of each image"""
    _only_versions(b, others)
    b.require(box_coding in (0, 1), "box_coding must be 0 or 1")
    b.require(iou_threshold > 0, "iou_threshold must be positive")
    boxes = boxes if boxes.rank == 4 else boxes[:, :, None]
    scores = scores if scores.rank == 3 else scores.squeeze(3)
    if anchors is not None:
        anchors = anchors[:, :, None]
        boxes = (
            _decoded(b, boxes, anchors) if box_coding else _ordered(b, boxes) + _ordered(b, anchors)
        )
    elif box_coding:
        boxes = _corners(b, *boxes.split([2, 2], -1))
    if score_activation:  # the scores stay logits until the end
        b.require(score_threshold < 1, "score_threshold must be under 1")
        score_threshold = logit(score_threshold)
    thresholds = just_under(iou_threshold), just_under(score_threshold)
    rule = Selection(max_output_boxes, *thresholds, background_class)
    if class_agnostic:
        b.require(boxes.size(2) == 1, "with class_agnostic, the classes must share their boxes")
    found = (_best_class if class_agnostic else _detect)(b, boxes, scores, rule)
    best = b.Where(found.real, b.Sigmoid(found.scores), 0) if score_activation else found.scores
    return [found.counts, found.boxes, best, found.labels]


def logit(share: float) -> float:
    return float(np.log(np.float32(share) / (1 - np.float32(share)))) if share > 0 else -(2.0**15)


@pattern(*BATCHED, wide=True)
def batched_nms_plugin(b: Builder, boxes: Tensor, scores: Tensor, **given: Any) -> list[Tensor]:
    """NMS on the best topK boxes of each class, then the best keepTopK of each image"""
    required = "topK keepTopK scoreThreshold iouThreshold backgroundLabelId isNormalized".split()  # noqa: SIM905
    optional = "shareLocation", "numClasses", "clipBoxes", "scoreBits", "caffeSemantics"
    _only_versions(b, given, [*required, *optional])
    for name in required:
        b.require(name in given, f"its attribute {name} must be given")
    entrants, rows, floor, iou, background, normalised = (given[name] for name in required)
    b.require(rows <= entrants, "keepTopK must be at most topK, or the plugin writes nothing")
    b.require(floor >= 0, "scoreThreshold must not be negative")
    margins = (0, 0) if normalised else (1, int(bool(given.get("caffeSemantics", 1))))
    scores = scores if scores.rank == 3 else scores.squeeze(3)
    found = _detect(
        b, boxes, scores, Selection(rows, iou, floor, background, None, entrants, margins)
    )
    corners = b.Clip(found.boxes, 0, 1) if given.get("clipBoxes", 1) else found.boxes
    count = found.counts if "Dynamic" in b.op else found.counts.squeeze(1)
    return [count, corners, found.scores, b.Where(found.real, found.labels.cast(np.float32), -1)]


@pattern(MMDEPLOY, wide=True)
def mmdeploy_batched_nms(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    *,
    topk: int = 0,
    keep_topk: int = 0,
    score_threshold: float = 0.0,
    iou_threshold: float = 0.0,
    background_label_id: int = 0,
    clip_boxes: int = 1,
    **others: Any,
) -> list[Tensor]:
    """NMS on the best topk boxes of each class, then the best keep_topk of each image"""
    _only_versions(b, others, ["num_classes", "is_normalized", "return_index"])
    entrants = topk if 0 < topk <= scores.size(1) else scores.size(1)
    b.require(keep_topk <= entrants, "keep_topk must be at most topk, or the plugin writes nothing")
    b.require(score_threshold >= 0, "score_threshold must not be negative")
    low, high = boxes.split([2, 2], -1)
    upright = b.concat([low, b.Max(low, high)], -1)  # a box that is inside out overlaps nothing
    rule = Selection(keep_topk, iou_threshold, score_threshold, background_label_id, None, entrants)
    found = _detect(b, upright, scores, rule, shown=boxes)
    corners = b.Clip(found.boxes, 0, 1) if clip_boxes else found.boxes
    labels, places = (b.Where(found.real, x, -1) for x in (found.labels, found.places))
    return [b.concat([corners, found.scores[..., None]], 2), labels, places]


@pattern(*TFLITE)
def tflite_detection_post_process(
    b: Builder,
    codes: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    max_detections: int = 0,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    use_regular_nms: int = 0,
    nms_score_threshold: float = 0.0,
    nms_iou_threshold: float = 0.0,
    num_classes: int = 0,
    **others: Any,
) -> list[Tensor]:
    """Decode the boxes against the anchors. NMS in each class, or on each box's best class"""
    names = "y_scale", "x_scale", "h_scale", "w_scale"
    _only_versions(b, others, names)
    b.require(all(others.get(name) for name in names), "its four scales must be given")
    floats = all(x.dtype == np.float32 for x in (codes, scores, anchors))
    b.require(floats, "its inputs must be float32")
    b.require(max_classes_per_detection == 1, "max_classes_per_detection must be 1")
    b.require(scores.size(2) - num_classes in (0, 1), "it must have a score for each class")
    codes = codes[..., :4] / np.array([others[name] for name in names])
    boxes, scores = _decoded(b, codes, anchors)[:, :, None], scores[..., -num_classes:]
    rule = Selection(max_detections, nms_iou_threshold, just_under(nms_score_threshold))
    if use_regular_nms:
        found = _detect(b, boxes, scores, dataclasses.replace(rule, per_class=detections_per_class))
    else:
        found = _best_class(b, boxes, scores, rule)
    count = found.counts.squeeze(1).cast(np.float32)
    return [found.boxes, found.labels.cast(np.float32), found.scores, count]
