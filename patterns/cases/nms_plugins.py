"""Test cases for the NMS plugins, with their answers in numpy. No runtime here has them."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, cases
from decompose.patterns.cases.nms import greedy
from decompose.patterns.detection.plugins import (
    BATCHED,
    EFFICIENT,
    MMDEPLOY,
    TFLITE,
    just_under,
    logit,
)


def _detections(
    boxes: np.ndarray,
    scores: np.ndarray,
    rows: int,
    iou: float,
    floor: float,
    *,
    background: int = -1,
    entrants: int | None = None,
    shown: np.ndarray | None = None,
    **options: Any,
) -> list[np.ndarray]:
    """Each image's count, then its boxes, scores, classes and box numbers. Filler has class -1."""
    images, count, classes = scores.shape
    corners, best = np.zeros((images, rows, 4), np.float32), np.zeros((images, rows), np.float32)
    labels, numbers = np.full((2, images, rows), -1, np.int32)
    every = (images, count, classes, 4)
    boxes, shown = (np.broadcast_to(x, every) for x in (boxes, boxes if shown is None else shown))
    for image in range(images):
        own = scores[image].T
        live = (own > np.float32(floor)) & (np.arange(classes) != background)[:, None]
        if entrants:
            live &= np.argsort(np.argsort(-own, 1, kind="stable"), 1) < entrants
        picks = greedy(boxes[image].transpose(1, 0, 2), own, live, rows, iou, **options)
        for row, (label, box) in enumerate(picks):
            corners[image, row], best[image, row] = shown[image, box, label], own[label, box]
            labels[image, row], numbers[image, row] = label, box
    return [(labels >= 0).sum(1, dtype=np.int32), corners, best, labels, numbers]


def _by_best_class(boxes: np.ndarray, scores: np.ndarray, *rule: Any) -> list[np.ndarray]:
    count, corners, best, _, numbers = _detections(boxes, scores.max(2, keepdims=True), *rule)
    labels = np.take_along_axis(scores.argmax(2), numbers.clip(0), 1)
    return [count, corners, best, np.where(numbers < 0, -1, labels).astype(np.int32), numbers]


def _from_centres(boxes: np.ndarray, anchors: np.ndarray | None = None) -> np.ndarray:
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    if anchors is not None:
        centres = centres * anchors[..., 2:] + anchors[..., :2]
        sizes = np.exp(sizes) * anchors[..., 2:]
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def _ordered(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate(list(np.sort([boxes[..., :2], boxes[..., 2:]], 0)), -1)


def _scene(d: Draw, shared: bool) -> tuple[np.ndarray, np.ndarray]:
    images, count, classes = d.choice(1, 1, 1, 2), d.integer(3, 7), d.integer(1, 3)
    shape = [images, count, 1 if shared else classes, 4]
    boxes = d.integers(shape, 0, 4, np.float32) if d.flag() else d.array(shape)
    return boxes, d.integers([images, count, classes], -1, 4, np.float32) / 4


def _efficient(
    boxes: np.ndarray, scores: np.ndarray, anchors: np.ndarray | None = None, **given: Any
) -> list[np.ndarray]:
    boxes = boxes.reshape(*scores.shape[:2], -1, 4).astype(np.float32)
    scores = scores.reshape(scores.shape[:3]).astype(np.float32)
    anchors = None if anchors is None else anchors[:, :, None]
    if given.get("box_coding"):
        boxes = _from_centres(boxes, anchors)
    elif anchors is not None:
        boxes = _ordered(boxes) + _ordered(anchors)
    floor, background = given.get("score_threshold", 0.5), given.get("background_class", -1)
    floor = just_under(logit(floor) if given.get("score_activation") else floor)
    rule = given.get("max_output_boxes", 100), just_under(given.get("iou_threshold", 0.5)), floor
    scores = np.where(np.arange(np.size(scores, 2)) == background, -np.inf, scores).astype(
        np.float32
    )
    detect = _by_best_class if given.get("class_agnostic") else _detections
    count, corners, best, labels, _ = detect(boxes, scores, *rule)
    if given.get("score_activation"):
        best = (labels >= 0) / (1 + np.exp(-best))
    return [count[:, None], corners, best, labels.clip(0)]


@cases(*EFFICIENT, gentle=[0, 2], reference=_efficient)
def efficient_nms_cases(d: Draw) -> Case:
    agnostic = d.choice(0, 0, 1)
    boxes, scores = _scene(d, bool(agnostic or d.flag()))
    anchors = d.integers([1, scores.shape[1], 4], 1, 3, np.float32) if d.flag() else None
    coding = d.flag()
    if coding and anchors is not None:  # no IoU on the threshold, since Exp is not exact
        boxes = d.array(boxes.shape) / 2
    return d.case(
        boxes[:, :, 0] if boxes.shape[2] == 1 and d.flag() else boxes,
        scores,
        *([] if anchors is None else [anchors]),
        outputs=4,
        max_output_boxes=d.integer(1, 3),
        iou_threshold=d.choice(None, 0.25),
        score_threshold=d.choice(None, 0.25),
        background_class=d.choice(None, 0, 1),
        score_activation=d.flag(),
        class_agnostic=agnostic,
        box_coding=coding,
        plugin_version="1",
    )


def _batched_dynamic(boxes: np.ndarray, scores: np.ndarray, **given: Any) -> list[np.ndarray]:
    count, corners, best, labels, _ = _detections(
        boxes.astype(np.float32),
        scores.reshape(scores.shape[:3]).astype(np.float32),
        *(given[name] for name in ("keepTopK", "iouThreshold", "scoreThreshold")),
        background=given["backgroundLabelId"],
        entrants=given["topK"],
        margins=(0, 0) if given["isNormalized"] else (1, given.get("caffeSemantics", 1)),
    )
    corners = corners.clip(0, 1) if given.get("clipBoxes", 1) else corners
    return [count[:, None], corners, best, labels.astype(np.float32)]


def _batched(*inputs: np.ndarray, **given: Any) -> list[np.ndarray]:
    count, *others = _batched_dynamic(*inputs, **given)
    return [count[:, 0], *others]


def _batched_case(d: Draw) -> Case:
    boxes, scores = _scene(d, bool(d.flag()))
    entrants = d.integer(1, scores.shape[1])
    return d.case(
        boxes,
        scores,
        outputs=4,
        shareLocation=int(boxes.shape[2] == 1),
        numClasses=scores.shape[2],
        topK=entrants,
        keepTopK=min(entrants, d.integer(2, 3)),
        backgroundLabelId=d.choice(-1, 0),
        scoreThreshold=d.choice(0.0, 0.25),
        iouThreshold=d.choice(0.5, 0.25, 0.05),
        isNormalized=d.flag(),
        clipBoxes=d.choice(0, 0, None),
        caffeSemantics=d.choice(None, 0),
    )


_DYNAMIC = [op for op in BATCHED if "Dynamic" in op]
_STATIC = [op for op in BATCHED if op not in _DYNAMIC]
DYNAMIC_CASES = cases(*_DYNAMIC, reference=_batched_dynamic)(_batched_case)
STATIC_CASES = cases(*_STATIC, reference=_batched)(_batched_case)


def _mmdeploy(boxes: np.ndarray, scores: np.ndarray, **given: Any) -> list[np.ndarray]:
    boxes = boxes.astype(np.float32)
    upright = (boxes[..., :2] <= boxes[..., 2:]).all(-1, keepdims=True)
    _, corners, best, labels, numbers = _detections(
        np.where(upright, boxes, 0),
        scores.astype(np.float32),
        *(given.get(name, 0) for name in ("keep_topk", "iou_threshold", "score_threshold")),
        background=given.get("background_label_id", 0),
        entrants=max(given.get("topk", 0), 0),
        shown=boxes,
    )
    corners = corners.clip(0, 1) if given.get("clip_boxes", 1) else corners
    numbers = numbers + labels.clip(0) * scores.shape[1] * (boxes.shape[2] > 1)
    return [np.concatenate([corners, best[..., None]], 2), labels, numbers.astype(np.int32)]


@cases(MMDEPLOY, reference=_mmdeploy)
def mmdeploy_nms_cases(d: Draw) -> Case:
    (boxes, scores), indexed = _scene(d, bool(d.flag())), d.flag()
    return d.case(
        _ordered(boxes) if d.flag() else boxes,
        scores,
        outputs=2 + indexed,
        num_classes=scores.shape[2],
        topk=d.choice(-1, 3, 100),
        keep_topk=d.integer(1, 3),
        background_label_id=d.choice(-1, 0),
        score_threshold=d.choice(0.0, 0.25),
        iou_threshold=d.choice(0.5, 0.1),
        is_normalized=0,
        clip_boxes=d.choice(0, 0, 1),
        return_index=indexed,
    )


def _tflite(
    codes: np.ndarray, scores: np.ndarray, anchors: np.ndarray, **given: Any
) -> list[np.ndarray]:
    scales = np.array([given[f"{name}_scale"] for name in "yxhw"], np.float32)
    boxes = _from_centres(codes[..., :4] / scales, anchors)[:, :, None]
    scores, floor = scores[..., -given["num_classes"] :], just_under(given["nms_score_threshold"])
    rule = given["max_detections"], given["nms_iou_threshold"], floor
    if given.get("use_regular_nms"):
        found = _detections(boxes, scores, *rule, limit=given.get("detections_per_class", 100))
    else:
        found = _by_best_class(boxes, scores, *rule)
    count, corners, best, labels, _ = found
    return [corners, labels.clip(0).astype(np.float32), best, count.astype(np.float32)]


@cases(*TFLITE, gentle=[0, 2], reference=_tflite)
def tflite_cases(d: Draw) -> Case:
    count, classes = d.integer(1, 7), d.integer(1, 3)
    return d.case(
        d.array([1, count, d.choice(4, 6)]),
        d.integers([1, count, classes + d.flag()], -1, 4, np.float32) / 4,
        d.maybe_fixed(d.integers([count, 4], 1, 3, np.float32)),
        outputs=4,
        max_detections=d.integer(1, 3),
        max_classes_per_detection=1,
        detections_per_class=d.choice(None, 1),
        use_regular_nms=d.flag(),
        nms_score_threshold=d.choice(0.0, 0.5),
        nms_iou_threshold=d.choice(0.5, 0.2),
        num_classes=classes,
        **dict(zip(("y_scale", "x_scale", "h_scale", "w_scale"), (10.0, 8.0, 5.0, 4.0))),
    )
