"""Reading an image between its pixels: shared by GridSample, DeformConv and RoiAlign.

Points lie along the last axis and taps along the first, so that broadcasts run over long rows.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Extent, Tensor
from decompose.patterns.support.float16_range import largest_count
from decompose.patterns.support.index_math import iota, product, scalar

_CUBIC_A = -0.75
_FARTHEST = 2.0**22  # float32 still holds half pixels here


def within_reach(b: Builder, position: Tensor, farthest: float = _FARTHEST) -> Tensor:
    """Bring inf and NaN to a far pixel, so that they cannot become an invalid index."""
    return b.Clip(b.Where(position > -farthest, position, -farthest), -farthest, farthest)


def reach(origins: Sequence[int]) -> float:
    """Pixels are counted from origins for the sake of float16, and must then stay finite in it."""
    return 2.0**13 if origins else _FARTHEST


def linear_weights(b: Builder, fraction: Tensor) -> Tensor:
    """[1, ...] -> [2, ...]"""
    return b.concat([1 - fraction, fraction], 0)


def _cubic_weights(b: Builder, fraction: Tensor) -> Tensor:
    """[1, ...] -> [4, ...], by Keys' kernel in factors, which do not cancel."""
    rest = 1 - fraction
    outer = fraction * rest * _CUBIC_A
    inner = [(t * (_CUBIC_A + 2) - (_CUBIC_A + 3)) * t * t + 1 for t in (fraction, rest)]
    return b.concat([outer * rest, *inner, outer * fraction], 0)


def axis_taps(b: Builder, position: Tensor, mode: str) -> tuple[Tensor, Tensor | None]:
    """The pixels round `position` [1, N, P] and their weights, each [taps, N, P]."""
    if mode == "nearest":
        return b.Round(position), None
    below = b.Floor(position)
    if mode == "linear":
        return b.concat([below, below + 1], 0), linear_weights(b, position - below)
    return below + np.arange(-1, 3).reshape(4, 1, 1), _cubic_weights(b, position - below)


def corner_weights(weights: Sequence[Tensor]) -> Tensor:
    """The product of each axis's weights [taps, N, P], for every corner: [corners, N, P]."""
    return functools.reduce(lambda a, c: _merge_taps(a[:, None] * c), weights)


def corner_rows(
    b: Builder, pixels: Sequence[Tensor], sizes: Sequence[Extent], origins: Sequence[int] = ()
) -> Tensor:
    """Each corner's row in an image flattened over `sizes`, the batch first: [corners, N, P].

    `pixels` are counted from `origins`, if there are any.
    """
    stride = product(sizes[1:])
    b.require(
        math.prod(size for size in sizes if isinstance(size, int)) < 2**31,
        "the image must have fewer than 2^31 pixels",
    )
    in_floats = b.conditions.floats_only
    dtype = np.float32 if in_floats else np.int32
    rows = pixels[0].cast(dtype)
    for pixel, size in zip(pixels[1:], sizes[2:], strict=True):
        rows = rows * scalar(b, size, dtype)
        if rows.size(0) > 1:
            rows = _merge_taps(rows[:, None] + pixel.cast(dtype))
        else:
            rows = rows + pixel.cast(dtype)
    if any(origins):
        middle = sum(at * product(sizes[i + 2 :]) for i, at in enumerate(origins))
        rows = rows + scalar(b, middle, dtype)
    if sizes[0] != 1:
        rows = rows + iota(b, sizes[0], dtype, trailing=1) * scalar(b, stride, dtype)
    if not in_floats:
        return rows
    count = product(sizes)
    b.require(
        isinstance(count, int) and count <= largest_count(b),
        f"the image must have a fixed size of at most {largest_count(b):,} pixels",
    )
    return b.whole(rows, np.int32, bounds=(0, largest_count(b) - 1))


def _merge_taps(pairs: Tensor) -> Tensor:
    return pairs.reshape(pairs.size(0) * pairs.size(1), *pairs.extents[2:])


def pad_image(b: Builder, x: Tensor, margin: int, mode: str = "constant") -> Tensor:
    return b.Pad(x, [0, 0, *[margin] * (x.rank - 2)] * 2, mode=mode)


def pixel_rows(x: Tensor) -> Tensor:
    """[N, C, ...] -> [pixels of the whole batch, C]"""
    batch, channels, *sizes = x.extents
    last = x.reshape(batch, channels, product(sizes)).transpose(0, 2, 1)
    return last.reshape(product([batch, *sizes]), channels)


def blend_rows(table: Tensor, rows: Tensor, weights: Tensor | None) -> Tensor:
    """The weighted sum of the `rows` [corners, N, P] of `table` [pixels, C]: [N, C, P]."""
    corners, batch, points = rows.extents
    count = product([batch, points])
    if weights is None:
        blended = table.take(rows.reshape(count))
    else:
        values = table.take(rows.reshape(corners, count).transpose(1, 0))  # [count, corners, C]
        shares = weights.reshape(corners, count).transpose(1, 0)[:, None]
        blended = shares.cast(table.dtype) @ values
    return blended.reshape(batch, points, table.extents[1]).transpose(0, 2, 1)


def sample(
    b: Builder,
    x: Tensor,
    places: Sequence[Tensor],
    mode: str = "linear",
    padding: str = "zeros",
    align_corners: int = 0,
    origins: Sequence[int] = (),
) -> Tensor:
    """`x` [N, C, ...] at `places`, one [1, N, P] in pixels for each axis: [N, C, P].

    `places` are counted from `origins`, if there are any. Reflection takes none.
    """
    pixels, weights = [], []
    for place, extent, origin in zip(places, x.extents[2:], origins or [0] * len(places)):
        taps, shares = axis_taps(b, within_reach(b, place, reach(origins)), mode)
        size = scalar(b, extent, place.dtype)
        if padding == "zeros":
            pixels.append(b.Clip(taps + 1, -origin, size + (1 - origin)))
        elif padding == "border":
            pixels.append(b.Clip(taps, -origin, size - (1 + origin)))
        else:
            pixels.append(_reflect(b, taps, size, align_corners))
        weights += [] if shares is None else [shares]
    image = pad_image(b, x, 1) if padding == "zeros" else x
    rows = corner_rows(b, pixels, [image.extents[0], *image.extents[2:]], origins)
    return blend_rows(pixel_rows(image), rows, corner_weights(weights) if weights else None)


def _reflect(b: Builder, pixel: Tensor, size: Tensor, align_corners: int) -> Tensor:
    """Mirror about the centres of the outer pixels, or about their outer edges."""
    mirror = size - (1 if align_corners else 0.5)
    period = b.Max((size - 1) * 2, 1) if align_corners else size * 2
    # The half keeps an inexact division on the right side of a whole number.
    phase = pixel - b.Floor((pixel + 0.5) / period) * period
    return mirror - abs(phase - mirror)
