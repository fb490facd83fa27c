"""Intersection over union, rounded step for step as onnxruntime's NonMaxSuppression rounds it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from decompose.authoring import Builder, Tensor

# With the largest coordinate between 16 and 32, float16 holds a union of two boxes, its inverse,
# and the area of a small box. Past the last limit float32 itself may overflow, and must then do
# so as it does in the original.
_MAGNITUDES = np.array([*2.0 ** np.arange(0, 16), 1e15], np.float32)
_SCALES = np.array([*2.0 ** np.arange(5, -12, -1), 1], np.float32)


class Boxes(NamedTuple):
    """Lower edges are negated, so that one Min intersects all four."""

    edges: Tensor  # [batch, classes or 1, 4, boxes]
    areas: Tensor  # [batch, classes or 1, 1, boxes]


def measure(b: Builder, boxes: Tensor, center_point_box: int) -> Boxes:
    """From [batch, boxes, 4] in either of the operator's formats."""
    b.require(center_point_box in (0, 1), "center_point_box must be 0 or 1")
    first, second = _shrink(b, boxes).transpose(0, 2, 1)[:, None].split([2, 2], 2)
    if center_point_box:
        half = second * 0.5
        low, high = first - half, first + half
    else:
        low, high = b.Min(first, second), b.Max(first, second)
    return Boxes(b.concat([-low, high], 2), _area(b, high - low))


def overlaps(b: Builder, these: Boxes, those: Boxes, threshold: Tensor) -> Tensor:
    """Whether IoU exceeds the threshold. Two empty boxes give NaN, which does not."""
    negated_low, high = b.Min(these.edges, those.edges).split([2, 2], 2)
    shared = _area(b, high + negated_low)
    return shared / (these.areas + those.areas - shared) > threshold


def _area(b: Builder, sides: Tensor) -> Tensor:
    height, width = b.Relu(sides).split([1, 1], 2)
    return height * width


def _shrink(b: Builder, boxes: Tensor) -> Tensor:
    """Scale by a power of two, which changes no ratio, for devices that compute in float16."""
    peak = abs(boxes).max([0, 1, 2], keepdims=True).reshape(1)
    level = (peak > _MAGNITUDES).cast(np.float32).sum(0, keepdims=True)
    return boxes * b.constant(_SCALES).take(level.cast(np.int32))
