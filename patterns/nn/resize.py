"""Resize from gathers, products and copies."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Tensor, dtypes, pattern
from decompose.patterns.cases.resize import interpolating_case, nearest_case, repeating_case
from decompose.patterns.indexing.pad import padded
from decompose.patterns.support.index_math import iota
from decompose.patterns.support.resize_geometry import CROP, Stretch, count_to, stretches
from decompose.patterns.support.sliding_window import Slide, as_attributes, require_image

Attributes = dict[str, Any]
Blend = Callable[[Tensor, Stretch, Tensor, Tensor], Tensor]
_LONGEST_UNROUNDED = 32  # places up to here round by 2e-6 of a pixel at most
_TRANSFORMATION = "coordinate_transformation_mode"


@pattern("Resize", draw=nearest_case)
def resize_nearest_by_gather(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Along each resized axis, gather the nearest pixel."""
    b.require(attributes["mode"] == "nearest", "the mode must be nearest")
    moves = stretches(b, x, roi, scales, sizes, attributes)
    for move in _cheapest_order(moves):
        x = x.take(move.nearest(attributes[_TRANSFORMATION], attributes["nearest_mode"]), move.axis)
    return _extrapolate(b, x, moves, attributes)


@pattern("Resize", draw=repeating_case)
def resize_nearest_by_copies(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """For whole scales, concatenate copies of each pixel and merge them into its axis."""
    moves = stretches(b, x, roi, scales, sizes, attributes)
    extents = x.extents
    for move in reversed(moves):
        times = _repeats(b, move, attributes)
        b.reserve(nodes=times)
        if x.is_static:
            x = x.reshape(math.prod(x.shape[: move.axis + 1]), math.prod(x.shape[move.axis + 1 :]))
            x = b.concat([x] * times, 1)
        else:
            x = b.stack([x] * times, move.axis + 1)
        extents[move.axis] = move.new
        x = x.reshape(*extents)
    return x


@pattern("Resize", draw=repeating_case)
def resize_nearest_by_conv_transpose(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """For whole scales, a depthwise ConvTranspose of ones whose stride is its kernel."""
    moves = stretches(b, x, roi, scales, sizes, attributes)
    times = {move.axis: _repeats(b, move, attributes) for move in moves}
    b.require(times and min(times) >= 2, "only spatial axes may be resized")
    b.require(dtypes.is_float(x.dtype), "the input must be floating-point")
    require_image(b, x)
    kernel, channels = [times.get(axis, 1) for axis in range(2, x.rank)], x.size(1)
    b.reserve(nbytes=4 * channels * math.prod(kernel))
    ones = np.ones((channels, 1, *kernel))
    return b.ConvTranspose(x, ones, kernel_shape=kernel, strides=kernel, group=channels)


@pattern("Resize", wide=True, draw=repeating_case)
def resize_linear_by_conv_transpose(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """For whole scales, repeat the edge and take a depthwise ConvTranspose with a tent kernel."""
    b.require(attributes["mode"] == "linear", "the mode must be linear")
    b.require(dtypes.is_float(x.dtype), "runtimes disagree about rounding interpolated integers")
    centred = attributes[_TRANSFORMATION].endswith(("half_pixel", "half_pixel_symmetric"))
    b.require(centred or attributes[_TRANSFORMATION] == "asymmetric", "pixels must shift evenly")
    moves = stretches(b, x, roi, scales, sizes, attributes)
    times = {move.axis: move.scale.value.item() for move in moves}
    b.require(times and min(times) >= 2, "only spatial axes may be resized")
    b.require(
        all(scale.is_integer() for scale in times.values()), "the scales must be whole numbers"
    )
    # These weights are exact, and the operator's are not: it rounds each place to float32.
    uneven = [move.old for move in moves if int(times[move.axis]).bit_count() > 1]
    short = all(isinstance(size, int) and size <= _LONGEST_UNROUNDED for size in uneven)
    b.require(short, "on a long axis the scale must be a power of two")
    b.reserve(nbytes=8 * x.size(1) * math.prod(2 * int(scale) for scale in times.values()))
    kernel, window = np.ones((x.size(1), 1)), []
    for axis in range(2, x.rank):
        step = int(times.get(axis, 1))
        offsets = np.arange(-step, 2 * step)  # from the first output pixel of an input pixel
        tent = 1 - np.abs(offsets - centred * (step - 1) / 2) / step
        first, last = offsets[tent > 0][[0, -1]].tolist()
        cuts = (step - first, last + 1) if axis in times else (0, 0)
        window.append(Slide(last - first + 1, step, 1, *cuts))
        kernel = np.multiply.outer(kernel, tent[tent > 0])
    x = padded(b, x, dict.fromkeys(times, (1, 1)), mode="edge")
    return b.ConvTranspose(x, kernel, group=len(kernel), **as_attributes(window))


@pattern("Resize", wide=True, draw=interpolating_case)
def resize_by_weighted_gathers(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Along each resized axis, add up weight * gather(x, neighbour) over the neighbours."""

    def blend(x: Tensor, move: Stretch, pixels: Tensor, weights: Tensor) -> Tensor:
        b.reserve(nodes=3 * pixels.size(0))
        terms = [
            x.take(pixels[tap], move.axis) * _facing(weights[tap], x, move)
            for tap in range(pixels.size(0))
        ]
        return functools.reduce(operator.add, terms)

    return _interpolate(b, x, stretches(b, x, roi, scales, sizes, attributes), attributes, blend)


@pattern("Resize", wide=True, draw=interpolating_case)
def resize_by_gather_and_sum(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Along each resized axis, gather all neighbours at once, weigh them and sum."""

    def blend(x: Tensor, move: Stretch, pixels: Tensor, weights: Tensor) -> Tensor:
        return (x.take(pixels, move.axis) * _facing(weights, x, move)).sum(move.axis)

    return _interpolate(b, x, stretches(b, x, roi, scales, sizes, attributes), attributes, blend)


@pattern("Resize", finite=True, wide=True, draw=interpolating_case)
def resize_by_matmul(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Along each resized axis, multiply by the matrix of interpolation weights."""

    def blend(x: Tensor, move: Stretch, pixels: Tensor, weights: Tensor) -> Tensor:
        old, new = x.size(move.axis), pixels.size(1)
        b.reserve(nbytes=x.dtype.itemsize * old * new)
        matrix = np.zeros((old, new), x.dtype)
        np.add.at(matrix, (pixels.value, np.arange(new)), weights.value)
        if move.axis == x.rank - 2:
            return matrix.T @ x
        return (x.moveaxis(move.axis, -1) @ matrix).moveaxis(-1, move.axis)

    return _interpolate(b, x, stretches(b, x, roi, scales, sizes, attributes), attributes, blend)


def _repeats(b: Builder, move: Stretch, attributes: Attributes) -> int:
    """How many times each pixel is repeated, where that is all that happens to the axis."""
    transformation, rounding = attributes[_TRANSFORMATION], attributes["nearest_mode"]
    scale = move.scale.value.item()
    b.require(attributes["mode"] == "nearest", "the mode must be nearest")
    b.require(scale.is_integer() and transformation != CROP, "the scales must be whole numbers")
    if isinstance(move.old, Tensor):
        centred = "half_pixel" in transformation and rounding.startswith("round")
        uncentred = transformation in ("asymmetric", "tf_half_pixel_for_nn")
        repeats = rounding == "floor" if uncentred else centred
    else:
        pixels = move.nearest(transformation, rounding).value
        repeats = np.array_equal(pixels, np.arange(move.old).repeat(int(scale)))
    b.require(repeats, "every pixel must be repeated equally often")
    return int(scale)


def _interpolate(
    b: Builder, x: Tensor, moves: Sequence[Stretch], attributes: Attributes, blend: Blend
) -> Tensor:
    b.require(attributes["mode"] in ("linear", "cubic"), "the mode must be linear or cubic")
    b.require(dtypes.is_float(x.dtype), "runtimes disagree about rounding interpolated integers")
    for move in _cheapest_order(moves):
        pixels, weights = _neighbours(b, move, attributes)
        x = blend(x, move, pixels, weights.cast(x.dtype))
    return _extrapolate(b, x, moves, attributes)


def _neighbours(b: Builder, move: Stretch, attributes: Attributes) -> tuple[Tensor, Tensor]:
    """The input pixels behind each output pixel, and their weights: both [taps, new]."""
    cubic, antialias = attributes["mode"] == "cubic", attributes["antialias"]
    places = move.coordinates(attributes[_TRANSFORMATION])
    # Antialiasing widens the filter by the factor that the axis shrinks.
    squeeze = b.Min(move.scale, 1) if antialias else b.constant([1], np.float32)
    reach = b.Ceil((2 if cubic else 1) / squeeze)
    taps = (2 * reach).cast(np.int64)
    offsets = count_to(b, int(taps.value.item()) if taps.is_constant else taps) - (reach - 1)
    pixels = b.Floor(places) + offsets.unsqueeze(1)
    distance = abs(pixels - places) * squeeze
    weights = _keys(b, distance, attributes["cubic_coeff_a"]) if cubic else b.Relu(1 - distance)
    if attributes["exclude_outside"]:
        weights = b.Where(move.outside(pixels), 0, weights)
    if antialias or attributes["exclude_outside"]:
        total = weights.sum(0)
        weights = weights / b.Where(abs(total) > 0, total, 1)
    return move.clamp(pixels), weights


def weights_at(
    b: Builder, at: Tensor, old: int, new: Tensor, dtype: np.dtype, attributes: Attributes
) -> Tensor:
    """[*at.shape, old]: what each pixel adds to those positions of an axis of `new` pixels."""
    mode, placing = attributes["mode"], attributes[_TRANSFORMATION]
    b.require(
        (mode == "linear" or (mode == "cubic" and not attributes["exclude_outside"]))
        and placing in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
        and not (attributes["antialias"] or "axes" in attributes)
        and attributes["keep_aspect_ratio_policy"] == "stretch",
        "a Resize to a size from the data must be plainly linear or cubic",
    )
    place, new = at.cast(dtype), b.Max(new, 1).cast(dtype)
    if placing == "align_corners":
        place = place * (old - 1) / b.Max(new - 1, 1)
    elif placing == "asymmetric":
        place = place / (new / old)
    else:
        place = (place + 0.5) / (new / old) - 0.5
    if placing == "pytorch_half_pixel":
        place = b.Where(new > 1, place, 0)
    if mode == "linear":
        return b.Relu(1 - abs(b.Clip(place, 0, old - 1)[..., None] - iota(b, old, dtype)))
    taps = np.arange(-2, old + 2)  # those outside repeat the edge
    weights = _keys(b, abs(place[..., None] - taps), attributes["cubic_coeff_a"])
    return weights @ np.eye(old)[taps.clip(0, old - 1)]


def _keys(b: Builder, distance: Tensor, a: float) -> Tensor:
    """Keys' cubic convolution kernel, factored so that it is exactly 0 at 1 and from 2 on."""
    near, far = b.Min(distance, 1), b.Min(b.Max(distance, 1), 2)
    return (near - 1) * ((near * (a + 2) - 1) * near - 1) + (far - 1) * (far - 2) * (far - 2) * a


def _extrapolate(b: Builder, y: Tensor, moves: Sequence[Stretch], attributes: Attributes) -> Tensor:
    if attributes[_TRANSFORMATION] != CROP:
        return y
    fill = np.float32(attributes["extrapolation_value"]).astype(y.dtype)
    for move in moves:
        outside = move.outside(move.coordinates(CROP))
        if not outside.is_constant or outside.value.any():
            y = b.Where(_facing(outside, y, move), fill, y)
    return y


def _facing(values: Tensor, x: Tensor, move: Stretch) -> Tensor:
    """`values`, shaped so that their last axis broadcasts along the resized axis of `x`."""
    return values.unsqueeze(range(values.rank, values.rank + x.rank - 1 - move.axis))


def _cheapest_order(moves: Sequence[Stretch]) -> list[Stretch]:
    """Shrink before growing, and do the slow innermost axis while the tensor is small."""

    def turn(move: Stretch) -> tuple[bool, int]:
        shrinks = move.scale.is_constant and move.scale.value.item() < 1
        return not shrinks, move.axis if shrinks else -move.axis

    return sorted(moves, key=turn)
