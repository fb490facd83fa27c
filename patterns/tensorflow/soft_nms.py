"""Soft-NMS, in which a kept box lowers the scores of those that it overlaps."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Tensor, pattern
from decompose.patterns.cases.tensorflow_nms import soft_case
from decompose.patterns.support.index_math import iota
from decompose.patterns.support.tensorflow import tf

_NODES_PER_PICK = 30


def _measured(b: Builder, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Edges [boxes, 4] with the lower ones negated, so that one Min intersects all, and areas."""
    first, second = boxes.split([2, 2], 1)
    edges = b.concat([-b.Min(first, second), b.Max(first, second)], 1)
    area = _area(b, edges)
    return edges, area + (area <= 0).cast(area.dtype)  # an empty box shares nothing in any case


def _area(b: Builder, edges: Tensor) -> Tensor:
    sides = b.Relu(edges[:, 2:] + edges[:, :2])
    return sides[:, 0] * sides[:, 1]


@pattern(*tf("NonMaxSuppressionV5"), draw=soft_case)
def tensorflow_soft_nms(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    _iou: Tensor,
    floor: Tensor,
    sigma: Tensor,
    *,
    pad_to_max_output_size: int = 0,
) -> list[Tensor]:
    """Keep the best box, multiply each score by exp(-IoU^2 / (2 sigma)), and repeat

    TensorFlow ignores the IoU threshold here. A negative score rises, but keeps its first rank.
    """
    b.only_if(sigma.value > 0)
    b.require(scores.dtype == np.float32, "the type must be float32")
    boxes.dims, scores.dims = boxes.dims or (None, 4), scores.dims or (None,)  # as they must be
    rows, (known,) = limit.value.item(), scores.dims
    steps = min(rows, known) if type(known) is int else rows
    b.require(steps > 0, "it must keep at least one box")
    b.reserve(nodes=steps * _NODES_PER_PICK)
    if type(known) is not int:  # there may be no box at all
        boxes, scores = b.concat([boxes, np.zeros((1, 4))], 0), b.concat([scores, [-np.inf]], 0)
    (edges, areas), places = _measured(b, boxes), iota(b, scores.extents[0])
    scale, ceilings, picks = np.float32(-0.5) / sigma.value, scores, []
    for _ in range(steps):
        ranks = b.Min(scores, ceilings)
        pick = b.ArgMax(ranks, axis=0, keepdims=0).cast(np.int32)
        picks.append((pick, scores.take(pick), ranks.take(pick)))
        shared = _area(b, b.Min(edges, edges.take(pick)))
        overlap = shared / (areas + areas.take(pick) - shared)
        scores = scores * b.Exp(overlap * scale * overlap)
        ceilings = b.Min(ceilings, (0.5 - b.Equal(places, pick).cast(np.float32)) * np.inf)
    kept, lowered, ranks = (b.stack(column, 0) for column in zip(*picks))
    real = ranks > floor
    count = real.cast(np.int32).sum(0)
    if not pad_to_max_output_size:
        found = b.NonZero(real)[0]
        return [kept.take(found), lowered.take(found), count]
    filled = [b.Where(real, x, 0) for x in (kept, lowered)]
    return [*(b.Pad(x, [0, rows - steps]) if rows > steps else x for x in filled), count]
