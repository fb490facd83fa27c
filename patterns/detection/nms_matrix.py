"""NonMaxSuppression on the best few boxes, by a matrix of overlaps.

`decompose::ShortlistNonMaxSuppression` has the inputs and outputs of BestNonMaxSuppression, sees
only the best `candidates` scores, and has a third output: whether that provably changed nothing.

A box is kept unless a better one that is kept overlaps it. That rule has one solution, and applying
it to any guess gets at least one more box right. So where two rounds agree on all boxes up to some
place, those are right.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Tensor, pattern
from decompose.patterns.detection import nms
from decompose.patterns.indexing.filtering import TRUE_PLACES
from decompose.patterns.support.box_overlap import Boxes, overlap_matrix
from decompose.patterns.support.float16_range import largest_count
from decompose.patterns.support.index_math import iota

SHORTLIST = "decompose::ShortlistNonMaxSuppression"
ROUNDS = 12  # in each block: the longest chain of suppressions that it settles is one less
_BLOCKS, _LEAST_BLOCK = 4, 256
_LEAST_RUN = 8


def blocks_of(candidates: int) -> list[slice]:
    """Later blocks start from what the earlier ones kept, which skips most of one triangle."""
    size = max(-(-candidates // _BLOCKS), _LEAST_BLOCK)
    return [slice(at, min(at + size, candidates)) for at in range(0, candidates, size)]


@pattern(SHORTLIST)
def nms_by_overlap_matrix(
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
    candidates: int,
    center_point_box: int = 0,
    margins: Sequence[int] = (0, 0),
    tiled: bool = False,
) -> list[Tensor]:
    """TopK of the scores. Repeat: keep = relu(live - keep @ overlaps)"""
    (batch, classes, count), per_lane = scores.shape, nms.most_picks(scores, limit)
    if limit is None or not per_lane:
        return [*nms.nothing(b, rows), b.constant([True])]
    total, one_lane = batch * classes * count, batch * classes == 1
    size = min(candidates, total)
    best, places = _best(b, scores.reshape(total), min(size + 1, total))
    floor = nms.given(floor)
    live = b.constant(np.ones(best.shape, bool)) if floor is None else best > floor
    places = places[:size]
    lane = b.constant(np.zeros(size, np.int32)) if one_lane else places / count
    box = places if one_lane else places - lane * count
    row = box if batch == 1 else box + lane / classes * count
    listed = b.Where(live[:size, None], boxes.reshape(-1, 4).take(row), 0)[None]
    labels = None if labels is None else labels.take(row)
    contest = nms.contest_of(
        b, listed, best[None, None, :size], iou, None, center_point_box, labels, step, margins
    )
    # The HTP cannot compile the matrix from an Equal of integers.
    group = lane.cast(np.float32) if batch * classes <= largest_count(b) else lane
    free = live[:size].cast(np.float32)[None]
    keep, moving = _settle(contest, free, None if one_lane else group, tiled)
    if not limit.is_constant or (per_lane < min(rows, size, count) and not one_lane):
        keep = _within_quota(b, keep, group, nms.quota_of(limit))
    wanted = min(rows, per_lane) if one_lane else rows
    slots = b.emit(TRUE_PLACES, keep > 0, rows=min(wanted, size))
    real = b.Max(slots, (iota(b, slots.size(0)) < 1).cast(np.int32)).cast(np.float32)
    real = real * keep.take(slots) > 0  # past the last row, the place is 0 again
    triples = nms.triples_of(b, lane.take(slots), box.take(slots), classes)
    # Only the boxes up to the last row matter, once all rows are filled.
    filled = real[-1:] if wanted <= size else b.constant([False])
    last = slots[-1:]
    if one_lane and not limit.is_constant:
        spent = keep.sum(0, keepdims=True) >= nms.quota_of(limit)
        filled, last = filled | spent, slots.max(0, keepdims=True)
    doubts = b.concat([moving, live[size:].cast(np.float32)], 0) if size < total else moving
    beyond = filled & (iota(b, doubts.size(0)) > last)
    exact = (doubts * (1 - beyond.cast(np.float32))).max(0, keepdims=True) < 0.5
    numbers = b.Equal(scores, scores).cast(np.float32).min([0, 1, 2])
    exact = exact & (numbers > 0.5)  # TopK gives NaN no certain place
    if not limit.is_constant:
        exact = exact | (nms.quota_of(limit) < 1)
    return [*nms.padded(b, triples, real, rows), exact]


@pattern(SHORTLIST)
def nms_by_tiled_overlap_matrix(
    b: Builder, *inputs: Tensor | None, **attributes: Any
) -> list[Tensor]:
    """TopK of the scores, and overlaps in tiles. Repeat: keep = relu(live - keep @ overlaps)"""
    return nms_by_overlap_matrix(b, *[*inputs, *[None] * 5][:7], **attributes, tiled=True)


def _best(b: Builder, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """TopK with int32 places. Of many scores, the best lie in the runs with the best maxima."""
    total = scores.size(0)
    run = max(n for n in range(1, math.isqrt(total // count) + 1) if total % n == 0)
    if run < _LEAST_RUN:
        best, places = b.emit_many("TopK", 2, scores, [count], axis=0)
        return best, places.cast(np.int32)
    runs = scores.reshape(-1, run)
    chosen = b.emit_many("TopK", 2, runs.max(1), [count], axis=0)[1].cast(np.int32)
    # Putting them back in order only settles ties, so float16 may round these keys.
    keys = b.lazy(_falling, runs.size(0), shape=[runs.size(0)], dtype=np.float32).take(chosen)
    chosen = chosen.take(b.emit_many("TopK", 2, keys, [count], axis=0)[1].cast(np.int32))
    best, places = b.emit_many("TopK", 2, runs.take(chosen).reshape(-1), [count], axis=0)
    slot = (places := places.cast(np.int32)) / run
    return best, (chosen.take(slot) - slot) * run + places


def _falling(count: int) -> np.ndarray:
    return np.arange(count, 0, -1) / 1024


def _settle(
    contest: nms.Contest, live: Tensor, lane: Tensor | None, tiled: bool
) -> tuple[Tensor, Tensor]:
    """1 for the boxes that are kept, and 1 for those that the last round still changed."""
    b, moving = contest.b, []
    kept: list[Tensor] = []
    for block in blocks_of(live.size(1)):
        width = block.stop - block.start
        beats = _overlaps(contest, block, lane, tiled)
        free = live[:, block]
        if kept:
            free = b.Relu(free - b.concat([*kept, np.zeros((1, width), np.float32)], 1) @ beats)
        beats = beats[block] * (iota(b, width, trailing=1) < iota(b, width)).cast(np.float32)
        keep = before = free
        for _ in range(min(ROUNDS, width)):
            before, keep = keep, b.Relu(free - keep @ beats)
        kept.append(keep)
        moving.append(abs(keep - before))
    return b.concat(kept, 1)[0], b.concat(moving, 1)[0]


def _overlaps(contest: nms.Contest, block: slice, lane: Tensor | None, tiled: bool) -> Tensor:
    """float [boxes up to the block's end, boxes of the block]"""
    end = block.stop
    if contest.centres:
        later = Boxes(*(part[..., block] for part in contest.boxes))
        better = Boxes(*(part[..., :end].transpose(0, 3, 2, 1) for part in contest.boxes))
        beats = contest.overlaps(later, better).reshape(end, -1)
    else:
        settings = contest.iou_threshold, contest.apart, contest.pixel, tiled
        beats = overlap_matrix(contest.b, contest.boxes, block, *settings)
    if lane is not None:
        beats = beats & contest.b.Equal(lane[:end, None], lane[block])
    return beats.cast(np.float32)


def _within_quota(b: Builder, keep: Tensor, lane: Tensor, quota: Tensor) -> Tensor:
    size = keep.size(0)
    b.require(
        size <= largest_count(b),
        f"with a limit for each class, at most {largest_count(b):,} candidates can be counted",
    )
    ahead = b.Equal(lane[:, None], lane) & (iota(b, size, trailing=1) < iota(b, size))
    return keep * ((keep[None] @ ahead.cast(np.float32))[0] < quota).cast(np.float32)
