"""GridSample for processors with a cache: the gathered corners of one band stay in it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, dtypes, pattern
from decompose.patterns.support import sampling

_BAND_ELEMENTS = 1 << 16  # of the corners that are gathered at once
_MOST_BANDS = 64
_BLANK_PIXELS = 16  # one would do; more keep a power-of-two stride from thrashing the cache


def _cases(d: Draw) -> Case:
    channels, axes = d.choice(1, 3, 5, 2100), d.choice(2, 2, 3)  # the last takes several bands
    dtype, random = d.float_type(), np.random.default_rng(d.integer(0, 255))
    x = random.standard_normal([1, channels, *d.shape(axes, axes, high=4)]).astype(dtype)
    shape = [1, d.integer(1, 7), *d.shape(axes - 1, axes - 1, high=4), axes]
    grid = d.integers(shape, -20, 20) / 8 if d.flag() else d.array(shape) * d.choice(0.6, 3)
    return d.case(x, d.maybe_fixed(grid.astype(dtype)), align_corners=d.flag())


@pattern("GridSample", wide=True, draw=_cases)
def grid_sample_in_bands(
    b: Builder, x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    """weights @ gather(pixels with channels last, the corners), a few output rows at a time"""
    b.only_if(not b.conditions.float16)  # it counts pixels from the edge, which loses digits
    b.only_if(x.is_static and grid.is_static and x.size(0) == 1)
    b.only_if(mode in ("linear", "bilinear") and padding_mode == "zeros")
    b.only_if(dtypes.is_float(x.dtype) and x.known_elements and grid.known_elements)
    (_, channels, *sizes), (_, height, *line, _) = x.shape, grid.shape
    pixels = math.prod(sizes)
    b.only_if(pixels * (len(sizes) + 1) < 2**31)
    rows, weights = _corners(b, grid, sizes, align_corners)
    blank = np.zeros((channels, _BLANK_PIXELS))
    table = b.concat([x.reshape(channels, pixels), blank], 1).transpose(1, 0)
    per_line = rows.size(1) * math.prod(line) * channels
    step = max(_BAND_ELEMENTS // per_line, math.ceil(height / _MOST_BANDS))
    counts = [min(step, height - top) * math.prod(line) for top in range(0, height, step)]
    bands = [
        (shares @ table.take(wanted)).reshape(1, -1, *line, channels).moveaxis(-1, 1)
        for wanted, shares in zip(rows.split(counts, 0), weights.cast(x.dtype).split(counts, 0))
    ]
    return b.concat(bands, 2)


def _corners(
    b: Builder, grid: Tensor, sizes: list[int], align_corners: int
) -> tuple[Tensor, Tensor]:
    """Rows [P, corners] and weights [P, 1, corners]. A corner outside gets the first blank row.

    All A axes are worked on at once, in the grid's order, which is the image's reversed.
    """
    pixels, lengths = math.prod(sizes), np.array(sizes[::-1])[:, None]
    flat = grid.reshape(-1, len(sizes)).transpose(1, 0).unsqueeze(0) + 1  # [1, A, P]
    place = flat * ((lengths - 1) / 2) if align_corners else flat * (lengths / 2) - 0.5
    place = sampling.within_reach(b, place)
    below = b.Floor(place)
    taps = below.cast(np.int32) + np.arange(2).reshape(2, 1, 1)
    nearest = b.Min(b.Max(taps, 0), lengths - 1)
    outside = b.Min(abs(taps - nearest), 1)
    offsets = nearest * (np.cumprod(lengths, 0) // lengths) + outside * pixels
    rows = b.Min(_for_each_corner(offsets, operator.add), pixels)
    shares = _for_each_corner(sampling.linear_weights(b, place - below), operator.mul)
    return rows, shares[:, None]


def _for_each_corner(taps: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """[2, A, P] -> [P, corners]"""
    points, (first, *others) = taps.size(2), taps.split([1] * taps.size(1), 1)
    corners = first.reshape(2, points)
    for other in others:
        corners = combine(other, corners).reshape(-1, points)
    return corners.transpose(1, 0)
