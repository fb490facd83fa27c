"""Multi-scale deformable attention, as TensorRT's and mmdeploy's plugins have it."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.detection.plugins import tensorrt

_BY_HEAD = tensorrt("MultiscaleDeformableAttnPlugin_TRT")
_HEADS_MERGED = "mmdeploy::MMCVMultiScaleDeformableAttention"


def _attend(
    b: Builder, values: Tensor, sizes: Tensor, starts: Tensor, places: Tensor, weights: Tensor
) -> Tensor:
    """[batch, queries, heads, channels]"""
    (batch, _, heads, channels), (queries, _, levels, points) = values.shape, weights.shape[1:]
    maps = values.transpose(0, 2, 3, 1).reshape(batch * heads, channels, -1)
    grids = (places * 2 - 1).reshape(batch, queries, heads, -1).transpose(0, 2, 1, 3)
    grids = grids.reshape(batch * heads, queries, levels * points, 2)
    shares = weights.reshape(batch, queries, heads, -1).transpose(0, 2, 1, 3)
    shares = shares.reshape(batch * heads, 1, queries, -1)
    each = grids.split([points] * levels, 2), shares.split([points] * levels, 3)
    sums = []
    for (height, width), start, grid, share in zip(
        sizes.value.tolist(), starts.value.tolist(), *each, strict=True
    ):
        image = maps[..., start : start + height * width].reshape(-1, channels, height, width)
        sums.append((b.GridSample(image, grid) * share).sum(3))
    return (
        functools.reduce(b.Add, sums).reshape(batch, heads, channels, queries).transpose(0, 3, 1, 2)
    )


@pattern(*_BY_HEAD)
def deformable_attention(b: Builder, *inputs: Tensor, **settings: Any) -> Tensor:
    """The weighted sum of a GridSample of each level"""
    return _attend(b, *inputs)


@pattern(_HEADS_MERGED)
def mmdeploy_deformable_attention(b: Builder, *inputs: Tensor, im2col_step: int = 64) -> Tensor:
    """The weighted sum of a GridSample of each level, with the heads side by side"""
    y = _attend(b, *inputs)
    return y.reshape(*y.shape[:2], -1)


def _by_head(*inputs: np.ndarray, **settings: Any) -> np.ndarray:
    values, sizes, starts, places, weights = inputs
    batch, _, heads, _ = values.shape
    images, head = np.arange(batch)[:, None, None, None], np.arange(heads)[:, None]
    total = np.zeros((batch, places.shape[1], *values.shape[2:]))
    for level, (size, start) in enumerate(zip(sizes[:, ::-1], starts)):
        at = places[:, :, :, level].astype(float) * size - 0.5
        for corner in itertools.product((0, 1), repeat=2):
            pixel = np.floor(at) + corner
            share = ((1 - abs(at - pixel)) * (pixel >= 0) * (pixel < size)).prod(-1)
            x, y = np.moveaxis(pixel.clip(0, size - 1).astype(int), -1, 0)
            read = values[images, start + y * size[0] + x, head]
            total += (read * (share * weights[:, :, :, level])[..., None]).sum(3)
    return total


def _case(d: Draw) -> Case:
    batch, queries, heads, channels, levels, points = (d.integer(1, 3) for _ in range(6))
    sizes = d.integers([levels, 2], 1, 4, np.int32)
    ends = sizes.prod(1).cumsum().astype(np.int32)
    values = d.array([batch, int(ends[-1]), heads, channels])
    places = d.array([batch, queries, heads, levels, points, 2]) * 0.4 + 0.5
    starts = Fixed(ends - sizes.prod(1).astype(np.int32))
    return d.case(values, Fixed(sizes), starts, places, d.array(places.shape[:-1]))


_UNDEFINED = "mask", "wide"  # beside a far larger value, a position's rounding decides the result
BY_HEAD_CASES = cases(*_BY_HEAD, gentle=[3], undefined=_UNDEFINED, reference=_by_head)(_case)
MERGED_CASES = cases(
    _HEADS_MERGED,
    gentle=[3],
    undefined=_UNDEFINED,
    reference=lambda *inputs, **_: _by_head(*inputs).reshape(*inputs[3].shape[:2], -1),
)(_case)
