"""Pooling over regions of interest: RoiAlign and MaxRoiPool."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.support import sampling
from decompose.patterns.support.index_math import product, scalar

# Adaptive samples lie over half a pixel apart, so four reach a pixel; two more absorb rounding.
_SAMPLES_NEAR_A_PIXEL = 6


class _Bins(NamedTuple):
    """One axis of every region, each [regions, 1]."""

    start: Tensor
    width: Tensor


def _bins(
    b: Builder, rois: Tensor, counts: Sequence[int], scale: float, transformation: str
) -> list[_Bins]:
    """Vertical, then horizontal."""
    known = transformation in ("half_pixel", "output_half_pixel")
    b.require(known, f"the coordinate_transformation_mode {transformation!r} is unknown")
    corners = rois * scale - 0.5 if transformation == "half_pixel" else rois * scale
    left, top, right, bottom = corners.split([1] * 4, 1)
    bins = []
    for start, end, count in zip((top, left), (bottom, right), counts):
        length = end - start if transformation == "half_pixel" else b.Max(end - start, 1)
        bins.append(_Bins(start, length / count))
    return bins


def _on_image(b: Builder, place: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest place on the image, and whether the sample is within a pixel of it."""
    place = sampling.within_reach(b, place)
    return b.Clip(place, 0, size - 1), (place >= -1) & (place <= size)


def _roi_align_case(d: Draw, mode: str | None, sampling_ratio: int | None) -> Case:
    batch, regions, dtype = d.integer(1, 2), d.integer(1, 3), d.float_type()
    x = d.array([batch, d.integer(1, 2), *d.shape(2, 2, high=6)], dtype)
    start = d.integers([regions, 2], -6, 10) / 2
    size = d.integers([regions, 2], 0, d.choice(8, 40)) / 2 + d.choice(0, 0.37)
    return d.case(
        x,
        np.concatenate([start, start + size], 1).astype(dtype),
        d.integers([regions], 0, batch - 1),
        mode=mode,
        sampling_ratio=sampling_ratio,
        output_height=d.integer(1, 3),
        output_width=d.integer(1, 3),
        spatial_scale=d.choice(None, 0.5, 0.3),
        coordinate_transformation_mode=d.choice(None, "output_half_pixel"),
    )


@cases("RoiAlign", gentle=[1], undefined=["inf", "nan"])
def roi_align_cases(d: Draw) -> Case:
    return _roi_align_case(d, d.choice(None, "max"), d.choice(2, 1, 3, None))


@pattern("RoiAlign", wide=True)
def roi_align_by_gather(
    b: Builder,
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Tensor:
    """The mean, or the greatest, of the weighted pixels round each bin's samples."""
    b.require(mode in ("avg", "max"), f"the mode {mode!r} is unknown")
    b.require(sampling_ratio > 0, "sampling_ratio must be positive, or else the mode 'avg'")
    counts, regions = (output_height, output_width), rois.extents[0]
    cells, samples = output_height * output_width, sampling_ratio**2
    cell, sample = np.indices(counts), np.indices((sampling_ratio, sampling_ratio))
    pixels, weights = [], []
    for axis, bins in enumerate(
        _bins(b, rois, counts, spatial_scale, coordinate_transformation_mode)
    ):
        inward = bins.width * (sample[axis].reshape(-1, 1, 1) + 0.5) / sampling_ratio
        place = bins.start + bins.width * cell[axis].ravel() + inward  # [samples, regions, cells]
        size = scalar(b, x.extents[2 + axis], x.dtype)
        place, near = _on_image(b, place.reshape(1, samples, -1), size)
        below = b.Floor(place)
        pixels.append(b.concat([below, b.Min(below + 1, size - 1)], 0))
        weights.append(sampling.linear_weights(b, place - below) * near.cast(x.dtype))
    plane = scalar(b, product(x.extents[2:]), np.int32)
    rows = sampling.corner_rows(b, pixels, [1, *x.extents[2:]]).reshape(4 * samples, regions, cells)
    rows = rows + images.cast(np.int32)[:, None] * plane
    shares = sampling.corner_weights(weights).reshape(4 * samples, regions, cells)
    table = sampling.pixel_rows(x)
    if mode == "avg":
        y = sampling.blend_rows(table, rows, shares / samples)
    else:
        y = (table.take(rows) * shares[..., None]).max(0).transpose(0, 2, 1)
    return y.reshape(regions, x.extents[1], *counts)


def _pixel_shares(b: Builder, bins: _Bins, count: int, size: int, ratio: int) -> Tensor:
    """The weight of every pixel of one axis in every bin: [regions, count, size]."""
    pixel, dtype = np.arange(size), bins.start.dtype
    start, width = (bins.start + bins.width * np.arange(count))[..., None], bins.width[..., None]
    if ratio > 0:
        samples = b.constant(ratio, dtype)
        sample = b.constant(np.arange(ratio).reshape(-1, 1, 1, 1), dtype)
    else:
        samples = b.Ceil(width)
        spacing = b.Max(width / b.Max(samples, 1), 0.5)
        first = b.Min(b.Floor((pixel - 1 - start) / spacing - 0.5), samples - 1)
        sample = b.Relu(first) + np.arange(_SAMPLES_NEAR_A_PIXEL).reshape(-1, 1, 1, 1)
    divisor = b.Max(samples, 1)
    place, near = _on_image(b, start + (sample + 0.5) * width / divisor, b.constant(size, dtype))
    counted = (near & (sample < samples)).cast(dtype)
    return (b.Relu(1 - abs(place - pixel)) * counted).sum(0) / divisor


@pattern(
    "RoiAlign", finite=True, wide=True, draw=lambda d: _roi_align_case(d, None, d.choice(0, 0, 2))
)
def roi_align_by_matmul(
    b: Builder,
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Tensor:
    """row weights @ x @ column weights, which holds for any number of samples in a bin"""
    b.require(mode == "avg", "the mode must be 'avg', or else sampling_ratio positive")
    (batch, channels, height, width), regions = x.shape, rois.extents[0]
    counts = output_height, output_width
    bins = _bins(b, rois, counts, spatial_scale, coordinate_transformation_mode)
    down, across = (
        _pixel_shares(b, *axis, sampling_ratio) for axis in zip(bins, counts, (height, width))
    )
    if batch > 1:
        own = b.Equal(images.cast(np.int32)[:, None], np.arange(batch).repeat(height))
        down = b.Tile(down, [1, 1, batch]) * own.cast(x.dtype)[:, None]
    lines = x.transpose(0, 2, 3, 1).reshape(batch * height, width * channels)
    strips = (down @ lines).reshape(regions, output_height, width, channels)
    return (across[:, None] @ strips).transpose(0, 3, 1, 2)


def _with_running_maxima(b: Builder, x: Tensor, axis: int) -> Tensor:
    """`x`, then the maxima of the 2, 4, 8, ... pixels from each pixel on, joined along `axis`."""
    size, levels = x.size(axis), [x]
    for level in range(size.bit_length() - 1):
        ahead = np.minimum(np.arange(size) + 2**level, size - 1)
        levels.append(b.Max(levels[-1], levels[-1].take(ahead.astype(np.int32), axis)))
    return b.concat(levels, axis)


def _covering_runs(
    b: Builder, start: Tensor, end: Tensor, cell: np.ndarray, count: int, size: int
) -> tuple[Tensor, Tensor]:
    """The two runs that cover each bin [2, regions, cells], and whether it holds a pixel."""
    width = b.Max(end - start + 1, 1) / count
    low = b.Clip(b.Floor(width * cell) + start, 0, size)
    length = b.Clip(b.Ceil(width * (cell + 1)) + start, 0, size) - low
    lengths = np.maximum(np.arange(size + 1), 1)
    levels = np.floor(np.log2(lengths)).astype(np.int32)
    runs = levels * size + np.stack([0 * lengths, lengths - 2**levels])
    offsets = b.constant(runs, np.int32).take(length.cast(np.int32), 1)
    return offsets + b.Min(low, size - 1).cast(np.int32), length > 0


@pattern("MaxRoiPool", wide=True)
def max_roi_pool_by_running_maxima(
    b: Builder, x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Tensor:
    """The greatest of four overlapping blocks, with sides of 2^k pixels, that cover each bin."""
    image, corners = rois.split([1, 4], 1)
    corners = sampling.within_reach(b, corners * spatial_scale)
    whole = b.Floor(abs(corners))
    rounded = whole + (abs(corners) - whole >= 0.5).cast(x.dtype)  # halves go away from zero
    left, top, right, bottom = b.Where(corners < 0, -rounded, rounded).split([1] * 4, 1)
    cell = np.indices(tuple(pooled_shape)).reshape(2, -1)
    down, tall = _covering_runs(b, top, bottom, cell[0], pooled_shape[0], x.size(2))
    across, wide = _covering_runs(b, left, right, cell[1], pooled_shape[1], x.size(3))
    blocks = _with_running_maxima(b, _with_running_maxima(b, x, 2), 3)
    rows = sampling.corner_rows(b, [down, across], [1, blocks.size(2), blocks.size(3)])
    rows = rows + image.cast(np.int32) * (blocks.size(2) * blocks.size(3))
    y = b.Where((tall & wide)[..., None], sampling.pixel_rows(blocks).take(rows).max(0), 0)
    return y.transpose(0, 2, 1).reshape(rois.extents[0], x.extents[1], *pooled_shape)


def _max_roi_pool_reference(
    x: np.ndarray, rois: np.ndarray, *, pooled_shape: Sequence[int], spatial_scale: float
) -> np.ndarray:
    """onnxruntime has this operator only up to opset 21."""
    scaled = (rois[:, 1:].astype(np.float32) * np.float32(spatial_scale)).astype(float)
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(int)
    y = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)
    for region, *cell in np.ndindex(len(rois), *pooled_shape):
        left, top, right, bottom = corners[region]
        block = x[int(rois[region, 0])]
        for axis, (start, end) in enumerate([(top, bottom), (left, right)]):
            width = np.float32(max(end - start + 1, 1)) / np.float32(pooled_shape[axis])
            low, high = np.floor(width * cell[axis]), np.ceil(width * (cell[axis] + 1))
            inside = range(max(start + int(low), 0), min(start + int(high), x.shape[2 + axis]))
            block = block.take(np.array(inside, int), axis + 1)
        y[region, :, cell[0], cell[1]] = block.max((1, 2)) if block.size else 0
    return y


@cases("MaxRoiPool", gentle=[1], undefined=["inf", "nan"], reference=_max_roi_pool_reference)
def max_roi_pool_cases(d: Draw) -> Case:
    batch, regions = d.integer(1, 2), d.integer(1, 3)
    x = d.array([batch, d.integer(1, 2), *d.shape(2, 2, high=9)])
    start = d.integers([regions, 2], -5, 12) / 2
    end = start + d.integers([regions, 2], -2, 20) / 2
    rois = np.concatenate([d.integers([regions, 1], 0, batch - 1), start, end], 1)
    shape, scale = d.shape(2, 2, high=3), d.choice(None, 0.5, 0.3)
    return d.case(x, rois.astype(np.float32), pooled_shape=shape, spatial_scale=scale)
