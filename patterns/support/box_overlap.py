"""Intersection over union, rounded step for step as onnxruntime's NonMaxSuppression rounds it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from decompose.authoring import Builder, Tensor

# With the largest coordinate between 16 and 32, float16 holds a union of two boxes, its inverse,
# and the area of a small box. Past the last limit float32 itself may overflow, and must then do
# so as it does in the original.
_MAGNITUDES = np.array([*2.0 ** np.arange(0, 16), 1e15], np.float32)
_SCALES = np.array([*2.0 ** np.arange(5, -12, -1), 1], np.float32)
_TILE_ROWS = 8
_SMALL = 2.0**-8  # keeps class offsets within float16


class Boxes(NamedTuple):
    """Lower edges are negated, so that one Min intersects all four.

    Where `keeps_centres`, the four are the centre and the half sizes instead.
    """

    edges: Tensor  # [batch, classes or 1, 4, boxes]
    areas: Tensor  # [batch, classes or 1, 1, boxes]. From `measure_by_class`, labels follow them


def keeps_centres(b: Builder, center_point_box: int) -> bool:
    """In float16 an edge computed from a centre is rounded by up to a 2000th of the image.

    Distances between centres are not, and in float32 the two forms differ only by rounding.
    """
    return bool(center_point_box) and b.conditions.float16


def measure(b: Builder, boxes: Tensor, center_point_box: int) -> Boxes:
    """From [batch, boxes, 4] in either of the operator's formats."""
    b.require(center_point_box in (0, 1), "center_point_box must be 0 or 1")
    first, second = (boxes * _scale(b, boxes)).transpose(0, 2, 1)[:, None].split([2, 2], 2)
    if center_point_box:
        half = second * 0.5
        low, high = first - half, first + half
        if keeps_centres(b, center_point_box):
            half = b.Where(high > low, half, 0)  # a box whose edges coincide is empty
            return Boxes(b.concat([first, half], 2), _area(b, half * 2))
    else:
        low, high = b.Min(first, second), b.Max(first, second)
    area = _area(b, high - low)
    # An empty box shares nothing whatever its area, and not every toolchain orders 0 / 0 as false.
    return Boxes(b.concat([-low, high], 2), b.Where(area > 0, area, 1))


def measure_by_class(
    b: Builder, boxes: Tensor, labels: Tensor, step: Tensor
) -> tuple[Boxes, Tensor]:
    """For corners that lie `labels * step` further. Also gives the step in the edges' unit.

    The sum rounds the corners. float32 must round alike, and float16, where it would destroy them,
    must not: so the rounded ones serve only where they are as near as float32 leaves them.
    """
    offsets = labels[:, None] * (step * _SMALL)
    rounded = (boxes * _SMALL + offsets - offsets) * (1 / _SMALL)
    boxes = b.Where(abs(rounded - boxes) < abs(offsets) * (2.0**-22 / _SMALL), rounded, boxes)
    edges, areas = measure(b, boxes, 0)
    return Boxes(edges, b.concat([areas, labels.reshape(*areas.shape)], 2)), step * _scale(b, boxes)


def measure_in_pixels(b: Builder, boxes: Tensor) -> tuple[Boxes, Tensor]:
    """For corners that are both inside the box, so sides are 1 longer. Also gives that 1."""
    edges, pixel = measure(b, boxes, 0).edges, _scale(b, boxes)
    negated_low, high = edges.split([2, 2], 2)
    return Boxes(edges, _area(b, high + negated_low + pixel)), pixel


def overlaps(
    b: Builder,
    these: Boxes,
    those: Boxes,
    threshold: Tensor,
    centres: bool,
    apart: Tensor | None = None,
    pixel: Tensor | None = None,
) -> Tensor:
    """Whether IoU exceeds the threshold.

    Boxes move by `apart` times the difference of their classes, so those of one class stay as they
    are. `pixel` lengthens the sides of the intersection.
    """
    if centres:
        (here, half), (there, other) = (
            boxes.edges.split([2, 2], boxes.edges.rank - 2) for boxes in (these, those)
        )
        shared = _area(b, b.Min(half - abs(here - there) + other, b.Min(half * 2, other * 2)))
        # A device's Div rounds twice. One float32 step keeps an IoU on the threshold from passing.
        return shared > (these.areas + those.areas - shared) * (threshold * (1 + 2.0**-23))
    (near, far), (their_near, their_far) = (
        x.edges.split([2, 2], x.edges.rank - 2) for x in (these, those)
    )
    areas, their_areas = these.areas, those.areas
    if apart is not None:
        (areas, labels), (their_areas, theirs) = (
            x.areas.split([1, 1], x.edges.rank - 2) for x in (these, those)
        )
        shift = (labels - theirs) * apart
        near, far = near - shift, far + shift
    sides = b.Min(far, their_far) + b.Min(near, their_near)
    if pixel is not None:  # as in Caffe, boxes that are apart share one pixel
        sides = b.Where(sides.min(-2, keepdims=True) < 0, 0, sides) + pixel
    shared = _area(b, sides)
    return shared / (areas + their_areas - shared) > threshold


def overlap_matrix(
    b: Builder,
    boxes: Boxes,
    block: slice,
    threshold: Tensor,
    apart: Tensor | None,
    pixel: Tensor | None,
    tiled: bool,
) -> Tensor:
    """As `overlaps`, for [the boxes up to the block's end, those of the block] of one lane.

    Each edge has a matrix of its own, since splitting large tensors would copy them.
    """
    table = b.concat([boxes.edges, boxes.areas], 2)[0, 0]
    ones = [1] * table.size(0)
    these, those = (
        table[:, block].split(ones, 0),
        table[:, : block.stop].transpose(1, 0).split(ones, 1),
    )
    if tiled:
        rows, spread = math.gcd(block.stop, _TILE_ROWS), np.ones(these[0].shape)
        those = [column.reshape(-1, rows, 1) @ spread for column in those]
    shift = None if apart is None else (these[5] - those[5]) * apart
    sides = []
    for low, high in ((0, 2), (1, 3)):
        near, far = these[low], these[high]
        if shift is not None:
            near, far = near - shift, far + shift
        sides.append(b.Min(far, those[high]) + b.Min(near, those[low]))
    if pixel is None:
        shared = b.Relu(sides[0]) * b.Relu(sides[1])
    else:
        shared = b.Where(b.Min(*sides) < 0, pixel * pixel, (sides[0] + pixel) * (sides[1] + pixel))
    return (shared / (these[4] + those[4] - shared) > threshold).reshape(block.stop, -1)


def _area(b: Builder, sides: Tensor) -> Tensor:
    height, width = b.Relu(sides).split([1, 1], sides.rank - 2)
    return height * width


def _scale(b: Builder, boxes: Tensor) -> Tensor:
    """A power of two, which changes no ratio, for devices that compute in float16."""
    peak = abs(boxes).max([0, 1, 2], keepdims=True).reshape(1)
    level = (peak > _MAGNITUDES).cast(np.float32).sum(0, keepdims=True)
    return b.constant(_SCALES).take(level.cast(np.int32))
