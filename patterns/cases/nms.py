"""Test cases for NonMaxSuppression and its padded forms."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, Fixed, cases
from decompose.patterns.detection.nms import PADDED
from decompose.patterns.detection.nms_best import BEST
from decompose.patterns.detection.nms_matrix import ROUNDS, SHORTLIST, blocks_of
from decompose.runtime.session import run_node


@cases("NonMaxSuppression", gentle=[3, 4], undefined=["nan"])
def nms_cases(d: Draw) -> Case:
    batch, classes, count = d.choice(1, 1, 2), d.integer(1, 3), d.integer(1, 6)
    if d.flag():  # a coarse lattice gives empty boxes, equal scores, and IoU on the threshold
        boxes = d.integers([batch, count, 4], 0, 3, np.float32) * d.choice(1, 100)
        scores = d.integers([batch, classes, count], -1, 3, np.float32) / 4
    else:
        boxes, scores = d.array([batch, count, 4]), d.array([batch, classes, count])
    settings: list[np.ndarray] = [
        np.array([d.choice(2**63 - 1, 3, 2, 1, 10, 0, -1)], np.int64),
        np.array([d.choice(0.5, 0.25, 0.1, 0, 1)], np.float32),
        np.array([d.choice(0, 0.25, -1, 100)], np.float32),
    ]
    del settings[d.choice(3, 3, 3, 2, 2, 1, 0) :]
    given = [d.maybe_fixed(s.reshape(()) if d.flag() else s) for s in settings]
    return d.case(boxes, scores, *given, center_point_box=d.choice(None, 0, 1))


def _padded_reference(
    *inputs: np.ndarray | None, rows: int, center_point_box: int = 0
) -> list[np.ndarray]:
    """The first rows of onnxruntime's own operator."""
    if len(inputs) > 2 and inputs[2] is not None:  # no class can fill more than all the rows
        inputs = (*inputs[:2], np.minimum(inputs[2], rows), *inputs[3:])
    kept = run_node("NonMaxSuppression", inputs, center_point_box=center_point_box)[:rows]
    return [np.pad(kept, [(0, rows - len(kept)), (0, 0)]), np.array([len(kept)], np.int64)]


@cases(PADDED, gentle=[3, 4], undefined=["nan"], reference=_padded_reference)
def padded_nms_cases(d: Draw) -> Case:
    case = nms_cases.draw(d)
    attributes = case.attributes | {"rows": d.integer(1, 8)}
    return dataclasses.replace(case, attributes=attributes, outputs=2)


def _moved(inputs: tuple[np.ndarray | None, ...]) -> list[Any]:
    """The five inputs of NonMaxSuppression."""
    boxes, *others, labels, step = [*inputs, *[None] * 7][:7]
    return [boxes if labels is None or step is None else boxes + labels[:, None] * step, *others]


def _filled_up(kept: np.ndarray, rows: int) -> list[np.ndarray]:
    kept = kept[:rows].astype(np.int64)
    return [np.pad(kept, [(0, rows - len(kept)), (0, 0)]), np.array([len(kept)], np.int64)]


def _overlap(
    these: np.ndarray, those: np.ndarray, threshold: float, centres: int, margins: Sequence[int]
) -> np.ndarray:
    def edges(boxes: np.ndarray) -> Any:
        one, two = boxes[..., :2], boxes[..., 2:]
        return (
            (one - two / 2, one + two / 2)
            if centres
            else (np.minimum(one, two), np.maximum(one, two))
        )

    (low, high), (start, end) = edges(these), edges(those)
    sides = np.minimum(high, end) - np.maximum(low, start)
    shared = (np.where((sides < 0).any(-1, keepdims=True), 0, sides) + margins[1]).prod(-1)
    areas = (high - low + margins[0]).prod(-1) + (end - start + margins[0]).prod(-1)
    return (shared > 0) & (shared / (areas - shared) > np.float32(threshold))


def greedy(
    boxes: np.ndarray,
    scores: np.ndarray,
    live: np.ndarray,
    rows: int,
    iou: float,
    limit: int | None = None,
    margins: Sequence[int] = (0, 0),
) -> list[tuple[int, int]]:
    """(lane, box) of the best rows, from corners [lanes, boxes, 4] and scores [lanes, boxes]."""
    left, taken = np.where(live, scores, -np.inf), np.zeros(len(scores), int)
    picks: list[tuple[int, int]] = []
    while len(picks) < rows and left.max() > -np.inf:
        lane, box = divmod(int(left.argmax()), scores.shape[1])
        picks.append((lane, box))
        taken[lane] += 1
        out = _overlap(boxes[lane], boxes[lane, box], iou, 0, margins) | (taken[lane] == limit)
        left[lane, out] = left[lane, box] = -np.inf
    return picks


def best_rows(
    *inputs: np.ndarray | None, rows: int, center_point_box: int = 0, margins: Sequence[int] = ()
) -> list[np.ndarray]:
    """The best rows of onnxruntime's own operator, which has no margins."""
    boxes, scores, limit, *others = _moved(inputs)
    if margins:
        (iou, floor), (_, classes, count) = others, scores.shape
        lanes = scores.reshape(-1, count)
        picks = greedy(
            boxes.repeat(classes, 0), lanes, lanes > floor, rows, iou, limit.item(), margins
        )
        return _filled_up(
            np.array([(*divmod(n, classes), box) for n, box in picks]).reshape(-1, 3), rows
        )
    given = [boxes, scores, None if limit is None else np.minimum(limit, rows), *others]
    while given[-1] is None:
        given.pop()
    kept = run_node("NonMaxSuppression", given, center_point_box=center_point_box)
    return _filled_up(kept[np.argsort(-scores[tuple(kept.T)], kind="stable")], rows)


@cases(BEST, gentle=[3, 4, 5, 6], undefined=["nan"], reference=best_rows)
def best_nms_cases(d: Draw) -> Case:
    if d.integer(0, 3):
        case = padded_nms_cases.draw(d)
        return dataclasses.replace(case, attributes=case.attributes | {"rows": d.integer(1, 4)})
    count = d.integer(1, 8)
    boxes = d.integers([1, count, 4], -3, 3, np.float32) * d.choice(1, 100)
    scores = d.integers([1, 1, count], -1, 3, np.float32) / 4
    limit, iou = np.array([d.choice(2**63 - 1, 2)]), np.array([d.choice(0.3, 0.1, 0)], np.float32)
    if not d.integer(0, 2):
        floor, margins = Fixed(np.zeros(1, np.float32)), (1, d.flag())
        return d.case(boxes, scores, limit, iou, floor, rows=3, margins=margins, outputs=2)
    labels = d.integers([count], 0, 2, np.float32)
    step = np.array(d.choice(1, 4, 400, 7680), np.float32)  # the least let classes overlap
    settings = Fixed(limit), Fixed(iou), None, labels, d.maybe_fixed(step)
    return d.case(boxes, scores, *settings, rows=d.integer(1, 4), outputs=2)


def _shortlist_reference(
    *inputs: np.ndarray | None,
    rows: int,
    candidates: int,
    center_point_box: int = 0,
    margins: Sequence[int] = (0, 0),
) -> list[np.ndarray]:
    """What a list that is too short gives is part of the meaning, so this takes the same rounds."""
    boxes, scores, limit, iou, floor = _moved(inputs)
    quota = 0 if limit is None else min(limit.item(), scores.shape[2])
    if quota <= 0:
        return [*_filled_up(np.zeros((0, 3)), rows), np.array([True])]
    order = np.argsort(-scores.ravel(), kind="stable")[: candidates + 1]
    live = scores.ravel()[order] > floor.item() if floor is not None else np.ones(len(order), bool)
    triples = np.stack(np.unravel_index(order[:candidates], scores.shape), 1)
    lanes = order[:candidates] // scores.shape[2]
    together = lanes[:, None] == lanes
    listed = boxes[triples[:, 0], triples[:, 2]]
    threshold = 0 if iou is None else iou.ravel()[0]
    beats = _overlap(listed[:, None], listed, threshold, center_point_box, margins)
    beats = np.triu(beats & together, 1)
    keep, doubts = np.zeros(len(triples), bool), live.copy()
    for block in blocks_of(len(triples)):
        keep[block] = free = live[block] & ~(keep @ beats[:, block])
        for _ in range(min(ROUNDS, len(free))):
            again = free & ~(keep[block] @ beats[block, block])
            doubts[block], keep[block] = again != keep[block], again
    kept = np.flatnonzero(keep & (keep.astype(int) @ np.triu(together, 1) < quota))
    wanted = min(rows, quota) if scores.shape[:2] == (1, 1) else rows
    matter = doubts[: kept[wanted - 1] + 1] if len(kept) >= wanted else doubts
    return [
        *_filled_up(triples[kept], rows),
        np.array([not matter.any() and not np.isnan(scores).any()]),
    ]


@cases(SHORTLIST, gentle=[3, 4, 5, 6], undefined=["nan"], reference=_shortlist_reference)
def shortlist_nms_cases(d: Draw) -> Case:
    case = best_nms_cases.draw(d)
    attributes = case.attributes | {"candidates": d.integer(1, 12)}
    return dataclasses.replace(case, attributes=attributes, outputs=3)
