"""GridSample as matrix products, for NPUs, which multiply far faster than they gather.

Along each axis, ramp j is clip(position - j, 0, 1), and a pixel's weight is the difference of two
ramps. Constant matrices take those differences, and spread them where a broadcast would.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, dtypes, pattern

_LONGEST = 1024  # float16 holds half pixels up to here
_TILE = 8  # an NPU works on this many rows and columns of points at once
_BAND_ELEMENTS, _MOST_BANDS = 1 << 23, 32
_FEW_CHANNELS = 8


def _cases(d: Draw) -> Case:
    batch, dtype = d.integer(1, 2), d.float_type()
    x = d.array([batch, d.integer(1, 3), *d.shape(2, 2, high=5)], dtype)
    shape = [batch, *d.choice(d.shape(2, 2, high=4), [1, 67]), 2]
    grid = d.integers(shape, -20, 20) / 8 if d.flag() else d.array(shape) * d.choice(0.6, 3)
    padding = d.choice("zeros", "border")
    return d.case(
        x, d.maybe_fixed(grid.astype(dtype)), padding_mode=padding, align_corners=d.flag()
    )


def _differences(sizes: tuple[int, ...], axis: int, each: int, times: int) -> np.ndarray:
    """[ramps, weights]: those of one axis, with each repeated, and then all of them."""
    size = sizes[axis]
    own = np.eye(size + 1, size, dtype=np.float32) - np.eye(size + 1, size, -1, np.float32)
    rows = [own if other == axis else np.zeros((n + 1, size)) for other, n in enumerate(sizes)]
    return np.tile(np.vstack(rows).repeat(each, 1), times)


def _sums(channels: int, width: int) -> np.ndarray:
    return np.eye(channels).repeat(width, 0)


def _weights(
    b: Builder, ramps: Tensor, x: Tensor, axis: int, each: int = 1, times: int = 1
) -> Tensor:
    shape = ramps.size(-1), x.size(2 + axis) * each * times
    return ramps @ b.lazy(_differences, x.shape[2:], axis, each, times, shape=shape, dtype=x.dtype)


def _ramps(b: Builder, x: Tensor, points: Tensor, border: bool, align_corners: int) -> Tensor:
    slopes, offsets = [], []
    for coordinate, size in zip((1, 0), x.shape[2:]):
        slopes.append(slope := np.zeros((2, size + 1)))
        slope[coordinate] = (size - 1) / 2 if align_corners else size / 2
        offsets.append((size - 1) / 2 - np.arange(-1, size))
        if border:  # the outer pixels take all the weight beyond them
            slope[:, [0, -1]], offsets[-1][[0, -1]] = 0, (1, 0)
    return b.Clip(points @ np.hstack(slopes) + np.hstack(offsets), 0, 1)


def _as_image(count: int) -> tuple[int, int]:
    """Rows and columns for so many points, which waste the least of their tiles."""

    def waste(rows: int) -> tuple[int, int]:
        return -(-rows // _TILE) * -(-count // rows // _TILE), -rows

    rows = min((n for n in range(1, math.isqrt(count) + 1) if count % n == 0), key=waste)
    if count <= _TILE**2 or waste(rows)[0] * _TILE**2 <= 1.5 * count:
        return rows, count // rows
    rows = -(-math.isqrt(count) // _TILE) * _TILE
    return rows, -(-count // rows)


def _sampled(
    b: Builder,
    x: Tensor,
    grid: Tensor,
    attributes: dict[str, object],
    per_point: int,
    blend: Callable[[Tensor], Tensor],
) -> Tensor:
    """`blend` turns ramps into channels, through `per_point` elements for each point."""
    count = grid.size(1) * grid.size(2)
    (rows, columns), batch = _as_image(count), x.size(0)
    if rows * columns > count:
        filler = np.zeros((batch, rows * columns - count, 2))
        points = b.concat([grid.reshape(batch, count, 2), filler], 1).reshape(
            batch, rows, columns, 2
        )
    else:
        points = grid.reshape(batch, rows, columns, 2)
    step = max(_BAND_ELEMENTS // (batch * columns * per_point) // _TILE, 1) * _TILE
    b.only_if(rows <= step * _MOST_BANDS)
    border, aligned = attributes["padding_mode"] == "border", bool(attributes["align_corners"])
    bands = [points[:, top : top + step] for top in range(0, rows, step)]
    y = b.concat([blend(_ramps(b, x, band.cast(x.dtype), border, aligned)) for band in bands], 1)
    if rows * columns > count:
        y = y.reshape(batch, rows * columns, x.size(1))[:, :count]
    return y.reshape(*grid.shape[:3], x.size(1)).transpose(0, 3, 1, 2)


def _image(b: Builder, x: Tensor, grid: Tensor, attributes: dict[str, object]) -> tuple[int, ...]:
    b.only_if(attributes["mode"] in ("linear", "bilinear") and dtypes.is_float(x.dtype))
    b.only_if(attributes["padding_mode"] in ("zeros", "border") and x.dtype == grid.dtype)
    b.only_if(x.is_static and grid.is_static and x.rank == 4 and b.conditions.lists_any("MatMul"))
    b.only_if(x.known_elements and grid.known_elements and max(x.shape[2:]) <= _LONGEST)
    return x.shape


@pattern("GridSample", finite=True, wide=True, rounds=True, draw=_cases)
def grid_sample_by_dense_product(
    b: Builder, x: Tensor, grid: Tensor, **attributes: object
) -> Tensor:
    """(row weights * column weights, of every pixel for each point) @ pixels"""
    batch, channels, height, width = _image(b, x, grid, attributes)
    pixels = x.transpose(0, 2, 3, 1).reshape(batch, 1, height * width, channels)

    def blend(ramps: Tensor) -> Tensor:
        return (
            _weights(b, ramps, x, 0, each=width) * _weights(b, ramps, x, 1, times=height) @ pixels
        )

    return _sampled(b, x, grid, attributes, height * width, blend)


@pattern("GridSample", finite=True, wide=True, rounds=True, draw=_cases)
def grid_sample_by_two_products(
    b: Builder, x: Tensor, grid: Tensor, **attributes: object
) -> Tensor:
    """sum over the columns of (row weights @ image) * column weights"""
    batch, channels, height, width = _image(b, x, grid, attributes)
    lines = x.transpose(0, 2, 1, 3).reshape(batch, 1, height, channels * width)
    sums = b.lazy(_sums, channels, width, shape=(channels * width, channels), dtype=x.dtype)

    def blend(ramps: Tensor) -> Tensor:
        return _weights(b, ramps, x, 0) @ lines * _weights(b, ramps, x, 1, times=channels) @ sums

    return _sampled(b, x, grid, attributes, channels * width, blend)


@pattern("GridSample", finite=True, wide=True, rounds=True, draw=_cases)
def grid_sample_channel_by_channel(
    b: Builder, x: Tensor, grid: Tensor, **attributes: object
) -> Tensor:
    """for each channel, sum over the columns of (row weights @ image) * column weights"""
    _, channels, _, width = _image(b, x, grid, attributes)
    b.only_if(1 < channels <= _FEW_CHANNELS)  # each takes nodes of its own

    def blend(ramps: Tensor) -> Tensor:
        down, across = (_weights(b, ramps, x, axis) for axis in (0, 1))
        first, *others = (
            down @ x[:, c : c + 1] * across @ np.tile(np.eye(channels)[c], (width, 1))
            for c in range(channels)
        )
        return sum(others, first)

    return _sampled(b, x, grid, attributes, width, blend)
