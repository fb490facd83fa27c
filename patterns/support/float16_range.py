"""Staying within float16, on targets that compute in it whatever the tensors' types are.

Each form here is still exact in the declared type, in which the check runs it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Tensor, dtypes

# A device may divide by multiplying with the inverse, so both must be normal numbers.
_LEAST_DIVISOR, _GREATEST_DIVISOR = 2.0**-13, 2.0**13
_NORMAL_NUMBERS = range(0x0400, 0x7C00)  # their bit patterns, in rising order


def largest_float(b: Builder, dtype: np.dtype) -> float:
    """The largest finite value that a tensor of this type can hold on the target."""
    return dtypes.largest(np.float16 if b.conditions.float16 else dtype)


def largest_count(b: Builder) -> int:
    """Up to here a float32 tensor holds every integer on the target."""
    return 2**11 if b.conditions.float16 else 2**24


def falling_keys(b: Builder, count: int) -> np.ndarray:
    """Positive numbers in falling order that the target can tell apart."""
    if not b.conditions.float16:
        return np.arange(count, 0, -1)
    most = len(_NORMAL_NUMBERS)
    b.require(count <= most, f"float16 cannot rank more than {most:,} items")
    return np.array(_NORMAL_NUMBERS[:count][::-1], np.uint16).view(np.float16)


def in_units(b: Builder, x: Tensor, axes: Sequence[int], least: float = 0) -> tuple[Tensor, Tensor]:
    """(x / unit, unit), with a unit near the peak along `axes`, so that squares stay in range."""
    floor = max(least, _LEAST_DIVISOR)
    unit = b.Clip(abs(x).max(axes, keepdims=True), floor, max(floor, _GREATEST_DIVISOR))
    return x / unit, unit


def over_root_mean_square(
    b: Builder, x: Tensor, axes: Sequence[int], epsilon: float
) -> tuple[Tensor, Tensor]:
    """(x / root, root), where root = sqrt(mean(x^2) + epsilon)."""
    if not b.conditions.float16:
        root = b.Sqrt((x * x).mean(axes, keepdims=True) + epsilon)
        return x / root, root
    # Squares overflow from 256 and vanish below 2e-4, and an epsilon of 1e-12 is 0.
    floor = max(math.sqrt(abs(epsilon)), _LEAST_DIVISOR)
    scaled, unit = in_units(b, x, axes, floor)
    share = floor / unit
    root = b.Sqrt(
        (scaled * scaled).mean(axes, keepdims=True) + share * share * (epsilon / floor**2)
    )
    return scaled / root, root * unit
