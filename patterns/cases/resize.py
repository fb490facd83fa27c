"""Test cases for Resize and its older versions."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, Fixed, cases
from decompose.patterns.support.resize_geometry import CROP

_TRANSFORMATIONS = (
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    CROP,
)
_ROUNDINGS = ("round_prefer_floor", "floor", "round_prefer_ceil", "ceil")


# Runtimes differ in which neighbours of weight 0 they multiply by, and so in where NaN spreads.
@cases("Resize", gentle=(1, 2), undefined=("inf", "nan"))
def resize_cases(d: Draw) -> Case:
    return d.choice(nearest_case, interpolating_case)(d)


@cases("Resize@10", "Upsample", gentle=(1,), undefined=("inf", "nan"))
def old_resize_cases(d: Draw) -> Case:
    factors = (2, 1, 1.5, 3, 2.7, 1.1) + ((0.5, 0.7) if d.op != "Upsample" else ())
    scales = np.array([1, 1, d.choice(*factors), d.choice(*factors)], np.float32)
    x = d.array(d.shape(4, 4, 2, 5))
    return d.case(x, _mostly_fixed(d, scales), mode=d.choice("nearest", "linear"))


def nearest_case(d: Draw) -> Case:
    x = d.array(d.shape(1, 5, 2, 5), d.choice("float32", "uint8", "int32"))
    axes = sorted(axis % x.ndim for axis in d.axes(x.ndim))
    return _case(d, x, axes, mode="nearest", nearest_mode=d.choice(*_ROUNDINGS))


def interpolating_case(d: Draw) -> Case:
    cubic, antialias = d.flag(), d.flag()
    rank = d.choice(4, 2) if cubic else d.choice(4, 2, 3, 5)
    axes = list(range(2 if rank > 3 else 0, rank))
    return _case(
        d,
        d.array(d.shape(rank, rank, 2, 6)),
        axes,
        mode="cubic" if cubic else "linear",
        antialias=antialias,
        exclude_outside=d.flag() if cubic or antialias else None,
        cubic_coeff_a=d.choice(None, -0.5),
    )


def repeating_case(d: Draw) -> Case:
    shape = d.shape(3, 5)
    scales = np.array([1, 1, *(d.choice(2, 1, 3) for _ in shape[2:])], np.float32)
    transformation, rounding = d.choice(
        ("asymmetric", "floor"),
        ("half_pixel", "round_prefer_floor"),
        ("pytorch_half_pixel", "round_prefer_ceil"),
        ("half_pixel", "floor"),
    )
    return d.case(
        d.array(shape),
        None,
        Fixed(scales),
        mode=d.choice("nearest", "nearest", "linear"),
        coordinate_transformation_mode=transformation,
        nearest_mode=rounding,
    )


def _case(d: Draw, x: np.ndarray, resized: list[int], **attributes: Any) -> Case:
    transformation = d.choice(*_TRANSFORMATIONS)
    attributes["coordinate_transformation_mode"] = transformation
    listed = list(range(x.ndim))
    if d.flag():
        listed = attributes["axes"] = [int(axis) for axis in d.random.permutation(resized)]
    roi: np.ndarray | Fixed | None = d.choice(None, Fixed(np.zeros(0, np.float32)))
    if transformation == CROP:
        starts = [d.choice(0, 0.25, -0.3) if axis in resized else 0 for axis in listed]
        ends = [d.choice(1, 0.6, 1.4) if axis in resized else 1 for axis in listed]
        roi = _mostly_fixed(d, np.array(starts + ends, np.float32))
        attributes["extrapolation_value"] = d.choice(None, 7.0)
    if transformation != CROP and d.flag():
        scales = [
            d.choice(2, 0.5, 1, 1.5, 0.6, 2.3, 1.1) if axis in resized else 1 for axis in listed
        ]
        return d.case(x, roi, _mostly_fixed(d, np.array(scales, np.float32)), **attributes)
    if transformation != CROP and listed == resized and max(x.shape) <= 2 * min(x.shape):
        attributes["keep_aspect_ratio_policy"] = d.choice(None, "not_larger", "not_smaller")
    sizes = [d.integer(1, 9) if axis in resized else x.shape[axis] for axis in listed]
    return d.case(x, roi, None, _mostly_fixed(d, np.array(sizes, np.int64)), **attributes)


def _mostly_fixed(d: Draw, array: np.ndarray) -> np.ndarray | Fixed:
    return array if d.integer(0, 3) == 3 else Fixed(array)
