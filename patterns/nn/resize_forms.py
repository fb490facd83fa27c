"""Resize as a plainer Resize, and to and from its older versions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Tensor, pattern
from decompose.patterns.cases.resize import interpolating_case, repeating_case
from decompose.patterns.support.resize_geometry import CROP, Stretch, real, stretches

Attributes = dict[str, Any]
_TRANSFORMATION = "coordinate_transformation_mode"


@pattern("Resize")
def resize_over_all_axes(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Resize with a scale or a size for every axis, and without the options that do nothing."""
    moves = stretches(b, x, roi, scales, sizes, attributes)
    b.require(moves, "some axis must change")
    plain = attributes | {"axes": None, "keep_aspect_ratio_policy": None}
    if all(move.scale.is_constant and move.scale.value.item() >= 1 for move in moves):
        plain["antialias"] = attributes["antialias"] and attributes["exclude_outside"]
    region = None
    if attributes[_TRANSFORMATION] == CROP:
        ends = [{m.axis: m.region[side] for m in moves if m.region} for side in (0, 1)]
        region = b.concat([_per_axis(b, x, ends[side], side) for side in (0, 1)], 0)
    if sizes is None or sizes.dims == (0,):
        return b.Resize(x, region, _scales(b, x, moves), **plain)
    if attributes["keep_aspect_ratio_policy"] != "stretch":
        exact = all((real(b, m.new) / real(b, m.old)).value == m.scale.value for m in moves)
        b.require(exact, "keeping the aspect ratio must give whole sizes")
    new = {move.axis: move.new for move in moves}
    extents = [new.get(axis, extent) for axis, extent in enumerate(x.extents)]
    return b.Resize(x, region, None, b.shape(extents), **plain)


@pattern("Resize", draw=repeating_case)
def resize_to_sizes(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Resize with sizes, where no size was rounded, and with half_pixel for pytorch_half_pixel."""
    b.only_if(x.is_static and attributes[_TRANSFORMATION] != CROP)
    b.only_if(attributes["keep_aspect_ratio_policy"] == "stretch")
    shape, form = x.extents, attributes | {"axes": None}
    for move in stretches(b, x, roi, scales, sizes, attributes):
        b.only_if(move.scale.is_constant and isinstance(move.new, int) and move.new > 1)
        given = sizes is not None and sizes.dims != (0,)
        b.only_if(given or move.scale.value.item() * move.old == move.new)
        shape[move.axis] = move.new
    if form[_TRANSFORMATION] == "pytorch_half_pixel":
        form[_TRANSFORMATION] = "half_pixel"
    return b.Resize(x, None, None, b.shape(shape), **form)


@pattern("Resize", draw=interpolating_case)
def resize_with_unused_floor(b: Builder, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """The same with nearest_mode floor, as PyTorch writes it where that mode is not used."""
    b.only_if(attributes["mode"] != "nearest" and attributes["nearest_mode"] != "floor")
    return b.Resize(*inputs, **attributes | {"nearest_mode": "floor"})


@pattern("Resize")
def resize_as_image(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Fold the input to rank 4 and resize its height, for one resized axis after another."""
    b.require(x.rank != 4, "the rank must not be 4 already")
    b.require(attributes[_TRANSFORMATION] != CROP, "it must not crop")
    b.require(attributes["keep_aspect_ratio_policy"] == "stretch", "the policy must be stretch")
    b.require(attributes["mode"] == "nearest" or x.dtype.kind == "f", "integers would round twice")
    plain = attributes | {"axes": None}
    for move in stretches(b, x, roi, scales, sizes, attributes):
        b.require(move.new != move.old, "every scaled axis must change its size")
        before, after = x.shape[: move.axis], x.shape[move.axis + 1 :]
        outer, inner = int(np.prod(before)), int(np.prod(after))
        image = x.reshape(1, outer, move.old, inner)
        if sizes is None or sizes.dims == (0,):
            image = b.Resize(image, None, _per_axis(b, image, {2: move.scale}, 1), **plain)
        else:
            image = b.Resize(image, None, None, b.shape([1, outer, move.new, inner]), **plain)
        x = image.reshape(*before, move.new, *after)
    return x


@pattern("Resize", draw=repeating_case)
def resize_as_asymmetric(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Resize with asymmetric coordinates rounded down, where that reads the same pixels."""
    moves = stretches(b, x, roi, scales, sizes, attributes)
    factors = _same_pixels(b, x, moves, attributes, "asymmetric", "floor")
    form = {_TRANSFORMATION: "asymmetric", "nearest_mode": "floor"}
    return b.Resize(x, None, factors, mode=attributes["mode"], **form)


@pattern("Resize", draw=repeating_case)
def resize_as_half_pixel(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Resize with the default half_pixel coordinates, where that reads the same pixels."""
    moves = stretches(b, x, roi, scales, sizes, attributes)
    factors = _same_pixels(b, x, moves, attributes, "half_pixel", "round_prefer_floor")
    return b.Resize(x, None, factors, mode=attributes["mode"])


@pattern("Resize", draw=repeating_case)
def resize_as_opset_10(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """The Resize of opset 10, where it reads the same pixels."""
    moves = stretches(b, x, roi, scales, sizes, attributes)
    return _enlarge(b, "Resize@10", x, moves, attributes)


@pattern("Resize", draw=repeating_case)
def resize_as_upsample(
    b: Builder, x: Tensor, roi: Tensor, scales: Tensor, sizes: Tensor, **attributes: Any
) -> Tensor:
    """Upsample, where it reads the same pixels."""
    return _enlarge(b, "Upsample", x, stretches(b, x, roi, scales, sizes, attributes), attributes)


@pattern("Resize@10", "Upsample")
def old_resize_as_resize(b: Builder, x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    """Resize with asymmetric coordinates: rounded down when enlarging, up when shrinking."""
    form = {"mode": mode, _TRANSFORMATION: "asymmetric"}
    if b.op == "Upsample" or mode != "nearest":
        return b.Resize(x, None, scales, nearest_mode="floor", **form)
    if scales.is_constant and not scales.value.min() < 1 < scales.value.max():
        rounding = "ceil" if scales.value.min() < 1 else "floor"
        return b.Resize(x, None, scales, nearest_mode=rounding, **form)
    for move in stretches(b, x, None, scales, None, form | {"antialias": 0}):
        up, down = (move.nearest("asymmetric", rounding) for rounding in ("ceil", "floor"))
        x = x.take(b.Where(move.scale < 1, up, down), move.axis)
    return x


def _enlarge(
    b: Builder, op: str, x: Tensor, moves: Sequence[Stretch], attributes: Attributes
) -> Tensor:
    factors = _same_pixels(b, x, moves, attributes, "asymmetric", "floor")
    may_shrink = op == "Resize@10" and attributes["mode"] == "linear"
    b.require(may_shrink or (factors.value >= 1).all(), "no axis may shrink")
    return b.emit(op, x, factors, mode=attributes["mode"])


def _same_pixels(
    b: Builder,
    x: Tensor,
    moves: Sequence[Stretch],
    attributes: Attributes,
    transformation: str,
    rounding: str,
) -> Tensor:
    """The scales with which another transformation and rounding give the same result."""
    mode, own = attributes["mode"], attributes[_TRANSFORMATION]
    b.require(moves and own != CROP, "it must resize and not crop")
    b.require(mode != "cubic" and not attributes["antialias"], "it must be plain linear or nearest")
    b.require(not attributes["exclude_outside"], "exclude_outside must be 0")
    for move in moves:
        scale = move.scale.value.item()
        if isinstance(move.old, Tensor) or isinstance(move.new, Tensor):
            same = own == transformation and scale.is_integer()
            same &= mode == "linear" or rounding == attributes["nearest_mode"]
        elif int(move.old * scale) != move.new:
            same = False
        elif mode == "nearest":
            pixels = move.nearest(own, attributes["nearest_mode"]).value
            same = np.array_equal(pixels, move.nearest(transformation, rounding).value)
        else:
            places = move.coordinates(own).value
            same = np.array_equal(places, move.coordinates(transformation).value)
        b.require(same, f"{transformation} coordinates must read the same pixels")
    return _scales(b, x, moves)


def _scales(b: Builder, x: Tensor, moves: Sequence[Stretch]) -> Tensor:
    return _per_axis(b, x, {move.axis: move.scale for move in moves}, 1)


def _per_axis(b: Builder, x: Tensor, values: dict[int, Tensor], otherwise: float) -> Tensor:
    filler = b.constant([otherwise], np.float32)
    return b.concat([values.get(axis, filler) for axis in range(x.rank)], 0)
