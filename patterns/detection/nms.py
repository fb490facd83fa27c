"""NonMaxSuppression as unrolled greedy selection, with exact or with padded rows.

A lane is one class of one image. `decompose::PaddedNonMaxSuppression` gives the first `rows` rows
of NonMaxSuppression, filled up with zeros, and how many of them are real.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from decompose.authoring import Builder, Extent, Remedy, Tensor, bounds_of, dtypes, pattern
from decompose.patterns.support.box_overlap import (
    Boxes,
    keeps_centres,
    measure,
    measure_by_class,
    measure_in_pixels,
    overlaps,
)
from decompose.patterns.support.float16_range import falling_keys
from decompose.patterns.support.index_math import iota, product, scalar

PADDED = "decompose::PaddedNonMaxSuppression"
NODES_PER_PICK = 18
OUT_IN_FLOAT16, _LOWEST_IN_FLOAT16 = -65000, -64000


@dataclasses.dataclass
class Contest:
    """The operator's inputs, ready for picking."""

    b: Builder
    boxes: Boxes
    scores: Tensor  # [batch, classes, 1, boxes]
    out: Tensor  # the highest score of a box that is out; all others are above it
    iou_threshold: Tensor
    centres: bool
    apart: Tensor | None = None  # how far the boxes of one class lie from those of the next
    pixel: Tensor | None = None  # what is added to the sides of an intersection

    def __post_init__(self) -> None:
        self._places = iota(self.b, self.scores.extents[3])

    def best(self, scores: Tensor) -> Tensor:
        """The first of the highest in each lane: int32 [batch, classes, 1]."""
        return self.b.ArgMax(scores, axis=3, keepdims=0).cast(np.int32)

    def any_left(self, scores: Tensor) -> Tensor:
        return scores.max(3) > self.out

    def strike(self, scores: Tensor, boxes: Boxes, pick: Tensor, picked: Boxes) -> Tensor:
        return self.only(self.spared(boxes, pick.unsqueeze(3), picked), scores)

    def only(self, standing: Tensor, scores: Tensor) -> Tensor:
        """With the other boxes out. A product is several times faster than Where."""
        if is_positive(self.out):
            return scores * standing.cast(scores.dtype)
        return self.b.Where(standing, scores, self.out)

    def spared(self, boxes: Boxes, pick: Tensor, picked: Boxes) -> Tensor:
        """All but the pick, which need not overlap itself, and those that it suppresses."""
        return ~self.b.Equal(self._places, pick) & ~self.overlaps(boxes, picked)

    def overlaps(self, these: Boxes, those: Boxes) -> Tensor:
        return overlaps(
            self.b, these, those, self.iou_threshold, self.centres, self.apart, self.pixel
        )


def is_positive(floor: Tensor) -> bool:
    return floor.is_constant and bool(floor.value >= 0)


def given(x: Tensor | None) -> Tensor | None:
    """An optional input as a scalar."""
    return None if x is None or x.known_elements == 0 else x.reshape(-1)[0]


def above_out(b: Builder, competes: Tensor, scores: Tensor) -> Tensor:
    """With finite marks, for a toolchain may clamp -inf in a Where and not in a comparison."""
    return b.Where(competes, b.Max(scores, _LOWEST_IN_FLOAT16), OUT_IN_FLOAT16)


def contest_of(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    iou: Tensor | None,
    floor: Tensor | None,
    center: int,
    labels: Tensor | None = None,
    step: Tensor | None = None,
    margins: Sequence[int] = (0, 0),
) -> Contest:
    out = given(floor)
    if out is not None and b.conditions.float16 and out.is_constant and out.value < OUT_IN_FLOAT16:
        scores, out = above_out(b, scores > out, scores), b.constant(OUT_IN_FLOAT16, scores.dtype)
    elif out is None:  # every box competes. Both marks are finite, as toolchains may clamp -inf
        out = b.constant(-dtypes.largest(scores.dtype), scores.dtype)
        lowest = float(np.nextafter(out.value, np.zeros_like(out.value)))
        if b.conditions.float16:
            out, lowest = b.constant(OUT_IN_FLOAT16, scores.dtype), _LOWEST_IN_FLOAT16
        scores = b.Where(scores > lowest, scores, lowest)
    else:
        scores = b.Where(scores > out, scores, out)
        scores = b.Min(scores, dtypes.largest(scores.dtype)) if is_positive(out) else scores
    if isinstance(scores.extents[2], Tensor):  # there may be no box, and ArgMax needs one
        boxes = b.Pad(boxes, [0, 0, 0, 0, 1, 0])
        scores = b.concat([scores, out.expand(*scores.extents[:2], 1)], 2)
    threshold = b.constant(0, boxes.dtype) if (own := given(iou)) is None else own
    apart = pixel = None
    if any(margins):
        b.require(not center and labels is None and margins[0], "margins go with plain corners")
        measured, one = measure_in_pixels(b, boxes)
        pixel = one if margins[1] else None
    elif labels is None or step is None:
        measured = measure(b, boxes, center)
    else:
        b.require(not center and boxes.size(0) == 1, "classes lie apart in one image, by corners")
        measured, apart = measure_by_class(b, boxes, labels, step)
    return Contest(
        b, measured, scores[:, :, None], out, threshold, keeps_centres(b, center), apart, pixel
    )


def most_picks(scores: Tensor, limit: Tensor | None) -> int:
    """A bound on the rows of one lane."""
    if limit is None or 0 in (limit.known_elements, scores.known_elements):
        return 0
    bounds, boxes = bounds_of(limit), scores.extents[2]
    assert bounds is not None
    return max(0, min(bounds[1], boxes) if isinstance(boxes, int) else bounds[1])


def quota_of(limit: Tensor) -> Tensor:
    """The limit in float32, where 2^63 - 1 does not wrap."""
    return limit.reshape(-1)[0].cast(np.float32)


def box_table(boxes: Boxes) -> Boxes:
    """One row for each box of the batch, shaped so that a Gather broadcasts against all boxes."""
    batch, _, _, count = boxes.edges.extents
    total = product([batch, count])
    edges = boxes.edges.transpose(0, 1, 3, 2).reshape(total, 4, 1)
    return Boxes(edges, boxes.areas.transpose(0, 1, 3, 2).reshape(total, boxes.areas.size(2), 1))


def look_up(table: Boxes, row: Tensor) -> Boxes:
    """From int32 [batch, classes, 1]."""
    row = row.squeeze(2)
    return Boxes(table.edges.take(row), table.areas.take(row))


def pick_in_all_lanes(contest: Contest, steps: int) -> tuple[Tensor, Tensor]:
    """Each lane's picks in order, and their scores: [batch, classes, steps]."""
    b, scores, table = contest.b, contest.scores, box_table(contest.boxes)
    batch, _, _, count = scores.extents
    starts = iota(b, batch, trailing=2) * scalar(b, count, np.int32)
    picks, peaks = [], []
    for _ in range(steps):
        picks.append(pick := contest.best(scores))
        peaks.append(scores.max(3))
        picked = look_up(table, pick if batch == 1 else pick + starts)
        scores = contest.strike(scores, contest.boxes, pick, picked)
    return b.concat(picks, 2), b.concat(peaks, 2)


def _real_picks(contest: Contest, steps: int) -> tuple[Tensor, Tensor]:
    picks, peaks = pick_in_all_lanes(contest, steps)
    return picks, peaks > contest.out


def _within(limit: Tensor, real: Tensor) -> Tensor:
    """A constant limit has already set the number of steps."""
    return real if limit.is_constant else real & (quota_of(limit) > np.arange(real.size(2)))


def triples_of(b: Builder, lane: Tensor, box: Tensor, classes: Extent) -> Tensor:
    """int32 [rows, 3]: image, class, box."""
    per_image = scalar(b, classes, np.int32)
    image = lane / per_image
    return b.stack([image, lane - image * per_image, box], 1)


@pattern("NonMaxSuppression")
def nms_by_greedy_picks(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None,
    iou: Tensor | None,
    floor: Tensor | None,
    *,
    center_point_box: int,
) -> Tensor:
    """Repeat: pick the ArgMax of the scores, and strike out the boxes that overlap it."""
    return exact_rows(b, _real_picks, boxes, scores, limit, iou, floor, center_point_box)


def exact_rows(
    b: Builder,
    pick: Callable[[Contest, int], tuple[Tensor, Tensor]],
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None,
    iou: Tensor | None,
    floor: Tensor | None,
    center_point_box: int,
) -> Tensor:
    """The operator's result, from a way to make each lane's picks."""
    steps = most_picks(scores, limit)
    if limit is None or not steps:
        return b.constant(np.zeros((0, 3), np.int64))
    b.require(
        not b.conditions.static_shapes,
        "its number of rows depends on the data, and the target needs fixed shapes",
        Remedy.MAX_DETECTIONS,
    )
    b.require(
        steps * NODES_PER_PICK <= b.conditions.max_nodes,
        f"it may keep {f'{steps:,}' if steps < 2**31 - 1 else 'any number of'} boxes of a class,"
        f" and at {NODES_PER_PICK} nodes each that passes the limit of {b.conditions.max_nodes:,}",
        Remedy.MAX_DETECTIONS,
    )
    contest = contest_of(b, boxes, scores, iou, floor, center_point_box)
    picks, real = pick(contest, steps)
    slot = b.NonZero(_within(limit, real).reshape(-1)).reshape(-1).cast(np.int32)
    box = picks.reshape(-1).take(slot)
    return triples_of(b, slot / steps, box, scores.extents[1]).cast(np.int64)


def padded(b: Builder, triples: Tensor, real: Tensor, rows: int) -> list[Tensor]:
    """Zero the rows that are not real, fill up to `rows`, and count."""
    kept = triples * real.cast(np.int32)[:, None]
    if missing := rows - kept.size(0):
        kept = b.concat([kept, np.zeros((missing, 3), np.int32)], 0)
    count = real.cast(np.float32).sum(0, keepdims=True).cast(np.int32)
    return [kept.cast(np.int64), count.cast(np.int64)]


def nothing(b: Builder, rows: int) -> list[Tensor]:
    return [b.constant(np.zeros((rows, 3), np.int64)), b.constant([0], np.int64)]


@pattern(PADDED)
def padded_nms_in_all_lanes(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None,
    iou: Tensor | None,
    floor: Tensor | None,
    *,
    rows: int,
    center_point_box: int = 0,
) -> list[Tensor]:
    """Pick greedily in every class and image at once, then close the gaps between their rows."""
    steps = min(most_picks(scores, limit), rows)
    if limit is None or not steps:
        return nothing(b, rows)
    b.reserve(nodes=steps * NODES_PER_PICK)
    contest = contest_of(b, boxes, scores, iou, floor, center_point_box)
    picks, real = _real_picks(contest, steps)
    picks, real = picks.reshape(-1), _within(limit, real).reshape(-1)
    if product(scores.extents[:2]) == 1:
        return padded(b, b.stack([b.constant([0] * steps, np.int32)] * 2 + [picks], 1), real, rows)
    flags = real.cast(np.float32)
    if flags.is_static:  # falling keys, since an NPU's TopK may reorder ties
        flags = flags * falling_keys(b, flags.size(0))
    else:
        flags, picks = (b.concat([t, np.zeros(rows, t.dtype)], 0) for t in (flags, picks))
    wanted = min(rows, flags.size(0)) if flags.is_static else rows
    flags, slot = b.emit_many("TopK", 2, flags, [wanted], axis=0)
    slot = slot.cast(np.int32)
    triples = triples_of(b, slot / steps, picks.take(slot), scores.extents[1])
    return padded(b, triples, flags > 0, rows)


@pattern(PADDED)
def padded_nms_lane_by_lane(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None,
    iou: Tensor | None,
    floor: Tensor | None,
    *,
    rows: int,
    center_point_box: int = 0,
) -> list[Tensor]:
    """Pick greedily in one class until it is spent, then move to the next that has a box.

    The work for each row does not grow with the number of classes.
    """
    batch, classes, count = scores.shape
    lanes = batch * classes
    steps = min(most_picks(scores, limit) * lanes, rows)
    if limit is None or not steps:
        return nothing(b, rows)
    b.reserve(nodes=steps * 2 * NODES_PER_PICK, nbytes=4 * lanes * lanes)
    contest = contest_of(b, boxes, scores, iou, floor, center_point_box)
    table, quota = box_table(contest.boxes), quota_of(limit)
    # One more lane, with no box left, follows the last and itself.
    empty = contest.out.expand(1, count)
    fresh = b.concat([contest.scores.reshape(lanes, count), empty], 0)
    following = _following_lanes(b, contest.any_left(contest.scores).reshape(lanes))
    images = b.constant(np.arange(lanes + 1) // classes % batch, np.int32)
    lane = following[:1].reshape(1, 1, 1)
    following, left, taken = following[1:], fresh.take(lane), b.constant([[[0]]], np.float32)
    visited, picks = [], []
    for _ in range(steps):
        visited.append(lane)
        picks.append(pick := contest.best(left))
        if batch == 1:
            own, row = contest.boxes, pick
        else:
            image = images.take(lane.reshape(1))
            own, row = Boxes(*(t.take(image) for t in contest.boxes)), pick + image * count
        left, taken = contest.strike(left, own, pick, look_up(table, row)), taken + 1
        stay = contest.any_left(left) & (taken < quota)
        lane, taken = b.Where(stay, lane, following.take(lane)), b.Where(stay, taken, 0)
        left = b.Where(stay, left, fresh.take(lane))
    lane, box = (b.concat(each, 2).reshape(-1) for each in (visited, picks))
    return padded(b, triples_of(b, lane, box, classes), (lane < lanes) & (quota > 0), rows)


def _following_lanes(b: Builder, occupied: Tensor) -> Tensor:
    """For 0 to lanes + 1, the first occupied lane from there on, or else the number of lanes."""
    lanes = occupied.size(0)
    flags = b.concat([occupied.cast(np.float32), np.ones(1, np.float32)], 0)
    starts = np.minimum(np.arange(lanes + 2), lanes)
    ahead = (np.arange(lanes + 1) >= starts[:, None]).astype(np.float32)
    return b.ArgMax(flags * ahead, axis=1, keepdims=0).cast(np.int32)
