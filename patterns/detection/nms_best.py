"""The best rows of NonMaxSuppression, of all classes and images, in as many greedy steps.

`decompose::BestNonMaxSuppression` gives `rows` rows by falling score, filled up with zeros, and
how many of them are real. Two more inputs may hold each box's class and a step: the boxes then lie
`class * step` apart, as batched_nms moves them. `margins` are 1 where a box's sides, and an
intersection's, count both their end pixels.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Tensor, dtypes, pattern
from decompose.patterns.detection import nms
from decompose.patterns.support.box_overlap import Boxes
from decompose.patterns.support.index_math import iota, product

BEST = "decompose::BestNonMaxSuppression"
_NODES_PER_PICK = 35
_PICKS_PER_TABLE = 20


@pattern(BEST)
def best_nms_in_all_lanes(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None,
    iou: Tensor | None,
    floor: Tensor | None,
    labels: Tensor | None,
    step: Tensor | None,
    *,
    rows: int,
    center_point_box: int = 0,
    margins: Sequence[int] = (0, 0),
) -> list[Tensor]:
    """Pick greedily in every class and image at once, then take the TopK of the picks."""
    steps, lanes = min(nms.most_picks(scores, limit), rows), product(scores.extents[:2])
    if limit is None or not steps:
        return nms.nothing(b, rows)
    b.reserve(nodes=steps * nms.NODES_PER_PICK)
    contest = nms.contest_of(b, boxes, scores, iou, floor, center_point_box, labels, step, margins)
    picks, peaks = (_pick_in_one_lane if lanes == 1 else nms.pick_in_all_lanes)(contest, steps)
    if not limit.is_constant:
        peaks = b.Where(nms.quota_of(limit) > np.arange(steps), peaks, contest.out)
    picks, peaks = picks.reshape(-1), peaks.reshape(-1)
    if lanes == 1:
        triples = b.concat([np.zeros((steps, 2), np.int32), picks[:, None]], 1)
        return nms.padded(b, triples, peaks > contest.out, rows)
    if not peaks.is_static:
        peaks = b.concat([peaks, contest.out.expand(rows)], 0)
        picks = b.concat([picks, np.zeros(rows, np.int32)], 0)
    wanted = min(rows, peaks.size(0)) if peaks.is_static else rows
    peaks, slot = b.emit_many("TopK", 2, peaks, [wanted], axis=0)
    slot = slot.cast(np.int32)
    triples = nms.triples_of(b, slot / steps, picks.take(slot), scores.extents[1])
    return nms.padded(b, triples, peaks > contest.out, rows)


@pattern(BEST)
def best_nms_in_the_leading_lane(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None,
    iou: Tensor | None,
    floor: Tensor | None,
    *,
    rows: int,
    center_point_box: int = 0,
    margins: Sequence[int] = (0, 0),
) -> list[Tensor]:
    """Repeat: pick the best box of all, and strike out its overlaps in its own class alone.

    The work for each row does not grow with the number of classes.
    """
    batch, classes, count = scores.shape
    lanes, per_lane = batch * classes, nms.most_picks(scores, limit)
    b.only_if(lanes > 1 and per_lane)
    assert limit is not None
    steps = min(per_lane * lanes, rows)
    b.reserve(nodes=steps * _NODES_PER_PICK)
    contest = nms.contest_of(b, boxes, scores, iou, floor, center_point_box, margins=margins)
    fresh = contest.scores.reshape(lanes, count)
    if nms.is_positive(contest.out):  # the same without a Where, which is slow on all the scores
        fresh = b.Clip(scores.reshape(lanes, count), contest.out, dtypes.largest(scores.dtype))
    images = Boxes(*(part.squeeze(1) if batch > 1 else part[0, 0] for part in contest.boxes))
    numbers, standing = iota(b, lanes), _Standing(b, lanes, count)
    heads, firsts = fresh.max(1), b.ArgMax(fresh, axis=1, keepdims=0).cast(np.int32)
    quota, limited = nms.quota_of(limit), not limit.is_constant or limit.value.item() < steps
    taken = b.constant(np.zeros(lanes, np.float32))
    visited, picks, peaks = [], [], []
    for _ in range(steps):
        if limited:
            heads = b.Where(taken < quota, heads, contest.out)
        visited.append(lane := b.ArgMax(heads, axis=0).cast(np.int32))
        picks.append(pick := firsts.take(lane))
        peaks.append(heads.take(lane))
        own = Boxes(*(x.take((lane / classes).reshape()) for x in images)) if batch > 1 else images
        here = b.Equal(numbers, lane)
        left = standing.narrowed(lane, here, _spared(contest, own, pick))
        left = contest.only(left, fresh.take(lane))
        first = b.ArgMax(left, axis=1, keepdims=0).cast(np.int32)
        heads, firsts = b.Where(here, left.max(1), heads), b.Where(here, first, firsts)
        taken = taken + here.cast(np.float32) if limited else taken
    triples = nms.triples_of(b, b.concat(visited, 0), b.concat(picks, 0), classes)
    return nms.padded(b, triples, b.concat(peaks, 0) > contest.out, rows)


def _spared(contest: nms.Contest, boxes: Boxes, pick: Tensor) -> Tensor:
    """bool [1, boxes], from boxes without the axes of lanes. A step's time is in its nodes."""
    return contest.spared(boxes, pick, Boxes(*(part.take(pick, 1) for part in boxes)))


def _pick_in_one_lane(contest: nms.Contest, steps: int) -> tuple[Tensor, Tensor]:
    """The picks and their scores. ArgMax gives a box put in front, which is out, once all are."""
    b = contest.b
    left = b.concat([contest.out.reshape(1, 1), contest.scores[0, 0]], 1)
    boxes = Boxes(*(b.concat([part[0, 0, :, :1], part[0, 0]], 1) for part in contest.boxes))
    contest, picks = dataclasses.replace(contest, scores=left[None, None]), []
    for _ in range(steps):
        picks.append(pick := b.ArgMax(left, axis=1, keepdims=0).cast(np.int32))
        left = contest.only(_spared(contest, boxes, pick), left)
    picked = b.concat(picks, 0)
    return picked - 1, contest.scores.reshape(-1).take(picked)


class _Standing:
    """Which boxes of each lane are not struck out yet.

    Writing one row of a table would copy all of it. So new rows gather in a short list, which is
    merged into the table now and then.
    """

    def __init__(self, b: Builder, lanes: int, count: int) -> None:
        self._b, self._table = b, b.constant(True).expand(lanes, count)
        self._everyone = b.constant(True).expand(1, count)
        self._nowhere = b.constant(np.zeros(lanes, np.int32))
        self._recent, self._slots = self._everyone, self._nowhere

    def narrowed(self, lane: Tensor, here: Tensor, spared: Tensor) -> Tensor:
        """The lane's row, less the boxes that are not `spared`. `here` marks the lane."""
        b, lanes = self._b, self._table.size(0)
        if self._recent.size(0) > _PICKS_PER_TABLE:
            newest = b.Where(self._slots > 0, self._slots + lanes, iota(b, lanes))
            self._table = b.concat([self._table, self._recent], 0).take(newest)
            self._recent, self._slots = self._everyone, self._nowhere
        row = spared & self._recent.take(self._slots.take(lane)) & self._table.take(lane)
        self._slots = b.Where(here, self._recent.size(0), self._slots)
        self._recent = b.concat([self._recent, row], 0)
        return row
