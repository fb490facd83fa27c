"""NonMaxSuppression on only the boxes that pass the score threshold.

Their number depends on the data, so the padded operator, which is there to fix shapes, has no
such form.
"""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, pattern
from decompose.patterns.detection import nms
from decompose.patterns.support.box_overlap import Boxes, overlaps
from decompose.patterns.support.index_math import iota, scalar


def _cases(d: Draw) -> Case:
    batch, classes, count = d.choice(1, 1, 2), d.integer(1, 3), d.integer(1, 12)
    # A coarse lattice gives empty boxes, equal scores, and IoU on the threshold.
    boxes = d.integers([batch, count, 4], 0, 3, np.float32) * d.choice(1, 100, 0.1)
    scores = d.integers([batch, classes, count], -1, 3, np.float32) / 4
    limit = np.array([d.choice(2**63 - 1, 3, 1, 5)], np.int64)
    iou = np.array([d.choice(0.5, 0.25, 0, 1)], np.float32)
    floor = np.array([d.choice(0, 0.25, -1, 100)], np.float32)
    settings = [d.maybe_fixed(limit), d.maybe_fixed(iou), d.maybe_fixed(floor)]
    return d.case(boxes, scores, *settings, center_point_box=d.choice(0, 1))


@pattern("NonMaxSuppression", draw=_cases)
def nms_on_a_shortlist(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None,
    iou: Tensor | None,
    floor: Tensor | None,
    *,
    center_point_box: int,
) -> Tensor:
    """Sort the boxes over the threshold. Repeat: pick the first left, strike out its overlaps."""
    # Equal scores must keep their order, which an NPU's TopK does not promise.
    sorts = b.conditions.lists_any("TopK") and b.conditions.stable_sort
    lanes_known = all(isinstance(size, int) for size in (scores.dims or (None,))[:2])
    b.only_if(floor is not None and sorts and lanes_known and not b.conditions.static_shapes)
    return nms.exact_rows(b, _pick_in_order, boxes, scores, limit, iou, floor, center_point_box)


def _shortlist(contest: nms.Contest) -> tuple[Tensor, Tensor, Tensor]:
    """Each lane's boxes by falling score, 1 for those that are in, and the length of the lists.

    Place 0 is never in. ArgMax gives it once a lane is spent, which saves looking at each pick.
    """
    b, scores = contest.b, contest.scores
    most = (scores > contest.out).cast(np.int32).sum(3).max([0, 1])
    most = b.Max(most, 1).cast(np.int64)
    best, order = b.emit_many("TopK", 2, scores, most, axis=3)
    front = (scores.size(0), scores.size(1), 1, 1)
    order = b.concat([np.zeros(front, np.int32), order.cast(np.int32)], 3)
    left = b.concat([np.zeros(front, np.float32), (best > contest.out).cast(np.float32)], 3)
    return order, left, most + 1


def _pick_in_order(contest: nms.Contest, steps: int) -> tuple[Tensor, Tensor]:
    b, (order, left, length) = contest.b, _shortlist(contest)
    batch, classes, count = order.size(0), order.size(1), contest.scores.extents[3]
    rows = order if batch == 1 else order + iota(b, batch, trailing=3) * scalar(b, count)
    table = Boxes(*(part.take(rows.reshape(-1)) for part in nms.box_table(contest.boxes)))
    boxes = Boxes(
        *(part.reshape(batch, classes, -1, part.size(1)).transpose(0, 1, 3, 2) for part in table)
    )
    places = b.Slice(iota(b, count + 1), [0], length)
    starts = np.arange(batch * classes).reshape(batch, classes, 1) * scalar(b, length)
    picks, chosen = [], []
    for _ in range(steps):
        picks.append(pick := contest.best(left))
        chosen.append(pick if batch * classes == 1 else pick + starts)
        picked = nms.look_up(table, chosen[-1])
        beaten = overlaps(b, boxes, picked, contest.iou_threshold, contest.centres)
        left = b.Where(beaten | b.Equal(places, pick.unsqueeze(3)), 0, left)
    return order.reshape(-1).take(b.concat(chosen, 2)), b.concat(picks, 2) > 0
