"""Test cases of TensorFlow's non-maximum suppressions, and their meaning in numpy."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, Fixed
from decompose.patterns.support.tensorflow import defined, name_of, whole

_LOWEST = np.finfo(np.float32).min


def _boxes(d: Draw, *shape: int) -> np.ndarray:
    """On a grid, so that some are empty, some flipped, and some overlap by exactly a half."""
    return (d.integers([*shape, 4], -1, 5) / 4).astype(np.float32)


def selection(d: Draw) -> list[Any]:
    count = d.integer(1, 9)
    iou, floor = np.float32(d.choice(0.5, 0.1, 0)), np.float32(d.choice(-1, 0, 0.5))
    scores = d.choice(d.array([count]), d.array([count]).round())
    return [
        _boxes(d, count),
        scores,
        whole(d.integer(1, 4)),
        Fixed(iou),
        d.maybe_fixed(np.array(floor)),
    ]


def _case(d: Draw) -> Case:
    version, inputs = name_of(d.op).removeprefix("NonMaxSuppression"), selection(d)
    if not version:
        return d.case(*inputs[:3], iou_threshold=d.choice(None, 0.25))
    if version in ("V2", "V3"):
        return d.case(*inputs[: 4 if version == "V2" else 5])
    sigma = [Fixed(np.float32(0))] * (version == "V5")
    return d.case(*inputs, *sigma, outputs=2 + len(sigma), pad_to_max_output_size=d.flag())


def _kept(
    boxes: np.ndarray,
    scores: np.ndarray,
    limit: Any,
    iou: Any = None,
    floor: Any = _LOWEST,
    iou_threshold: float = 0.5,
) -> np.ndarray:
    corners = boxes.astype(np.float32).reshape(-1, 2, 2)
    low, high = corners.min(1), corners.max(1)
    areas, kept = (high - low).prod(1), list[int]()
    left = np.argsort(-scores, kind="stable")
    left = left[scores[left] > floor]
    while left.size and len(kept) < limit:
        pick, left = left[0], left[1:]
        kept.append(pick)
        sides = np.minimum(high[left], high[pick]) - np.maximum(low[left], low[pick])
        shared = sides.clip(0).prod(1)
        overlap = shared / (areas[left] + areas[pick] - shared)
        left = left[~(overlap > (iou_threshold if iou is None else iou))]
    return np.array(kept, np.int32)


def _filled(rows: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]), rows.dtype)])


def _kept_softly(
    boxes: np.ndarray, scores: np.ndarray, limit: Any, _iou: Any, floor: Any, sigma: Any
) -> tuple[np.ndarray, np.ndarray]:
    """A box is weighed against the kept ones only when it comes to the top of the queue."""
    corners, scores = boxes.astype(np.float32).reshape(-1, 2, 2), scores.copy()
    low, high = corners.min(1), corners.max(1)
    areas, kept = (high - low).prod(1), list[int]()
    weighed = dict.fromkeys(np.flatnonzero(scores > floor).tolist(), 0)
    while weighed and len(kept) < limit:
        top = max(weighed, key=lambda box: scores[box])
        before, seen = scores[top], weighed[top]
        for other in kept[seen:]:
            sides = np.minimum(high[top], high[other]) - np.maximum(low[top], low[other])
            if shared := sides.clip(0).prod():
                overlap = shared / (areas[top] + areas[other] - shared)
                scores[top] *= np.exp(np.float32(-0.5) / sigma * overlap * overlap)
        weighed[top] = len(kept)
        kept += [top] * bool(scores[top] == before)
        if scores[top] == before or not scores[top] > floor:
            del weighed[top]
    return np.array(kept, np.int32), scores[kept]


def _kept_with_scores(*inputs: np.ndarray, pad_to_max_output_size: int = 0) -> list[Any]:
    if len(inputs) > 5 and inputs[5] > 0:
        kept, scores = _kept_softly(*inputs)
    else:
        scores = inputs[1][kept := _kept(*inputs[:5])]  # type: ignore[arg-type]
    rows = inputs[2].item() if pad_to_max_output_size else len(kept)
    return [_filled(kept, rows), _filled(scores, rows), np.int32(len(kept))]


def soft_case(d: Draw) -> Case:
    sigma = Fixed(np.float32(d.choice(0.5, 0.1)))
    return d.case(*selection(d), sigma, outputs=3, pad_to_max_output_size=d.flag())


def _combined_case(d: Draw) -> Case:
    batch, count, classes = d.integer(1, 2), d.integer(1, 6), d.integer(1, 3)
    return d.case(
        _boxes(d, batch, count, d.choice(1, classes)),
        d.array([batch, count, classes]),
        *(whole(d.integer(1, most)) for most in (2, 5)),
        *(Fixed(np.float32(d.choice(0.1, 0.5))) for _ in range(2)),
        outputs=4,
        pad_per_class=d.flag(),
        clip_boxes=d.flag(),
    )


def _combined(
    boxes: np.ndarray, scores: np.ndarray, *limits: Any, pad_per_class: int = 0, clip_boxes: int = 1
) -> list[np.ndarray]:
    (per_class, total, iou, floor), classes = limits, scores.shape[2]
    total = min(total, per_class * classes) if pad_per_class else total
    boxes, images = np.broadcast_to(boxes, (*scores.shape, 4)), []
    for corners, image in zip(boxes, scores):
        kept = [_kept(corners[:, c], image[:, c], per_class, iou, floor) for c in range(classes)]
        box, label = np.concatenate(kept), np.repeat(np.arange(classes), [*map(len, kept)])
        order = np.argsort(-image[box, label], kind="stable")[:total]
        box, label = box[order], label[order]
        chosen = corners[box, label].clip(0, 1) if clip_boxes else corners[box, label]
        rows = (chosen, image[box, label], label.astype(np.float32))
        images.append([*(_filled(part, total) for part in rows), np.int32(len(box))])
    return [np.stack(parts) for parts in zip(*images)]


_THRESHOLDS = (3, 4, 5)
CASES = (
    defined(
        "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3",
        _case,
        _kept,
        gentle=_THRESHOLDS,
    ),
    defined(
        "NonMaxSuppressionV4",
        _case,
        lambda *inputs, **options: _kept_with_scores(*inputs, **options)[::2],
        gentle=_THRESHOLDS,
    ),
    defined("NonMaxSuppressionV5", _case, _kept_with_scores, gentle=_THRESHOLDS),
    defined("CombinedNonMaxSuppression", _combined_case, _combined, gentle=_THRESHOLDS),
)
