"""Round, Floor and Ceil."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.support.elementwise import precision


@cases("Round", "Floor", "Ceil")
def rounding_cases(d: Draw) -> Case:
    shape, dtype = d.shape(), d.float_type()
    halves = np.asarray(d.integers(shape, -9, 9) / 2, dtype)
    beside = np.nextafter(halves, d.array(shape, dtype) * dtype.type(9))
    return d.case(np.asarray(d.choice(halves, beside, d.array(shape, dtype))))


@pattern("Round")
def round_by_floor(b: Builder, x: Tensor) -> Tensor:
    """e + (x > e + 0.5) + (x >= e + 1.5), where e is the even number at or below x

    floor(x + 0.5) is wrong at ties, just below 0.5, and for large odd numbers.
    """
    even = b.Floor(x * 0.5) * 2
    return even + (x > even + 0.5).cast(x.dtype) + (~(x < even + 1.5)).cast(x.dtype)


@pattern("Floor", "Ceil")
def rounding_by_negation(b: Builder, x: Tensor) -> Tensor:
    """-ceil(-x), and its dual"""
    return -b.emit("Ceil" if b.op == "Floor" else "Floor", -x)


def _step_to_side(b: Builder, x: Tensor, near: Tensor) -> Tensor:
    """Floor or Ceil, given an integer that is less than 1 away."""
    if b.op == "Floor":
        return near - (near > x).cast(x.dtype)
    return near + (near < x).cast(x.dtype)


@pattern("Floor", "Ceil")
def rounding_by_round(b: Builder, x: Tensor) -> Tensor:
    """round(x), moved by 1 where it went the wrong way"""
    return _step_to_side(b, x, b.Round(x))


@pattern("Floor", "Ceil", wide=True)
def rounding_by_cast(b: Builder, x: Tensor) -> Tensor:
    """x cast to an integer and back, moved by 1 where it went the wrong way"""
    truncated = x.cast(np.int64 if x.dtype == np.float64 else np.int32).cast(x.dtype)
    has_fraction_bits = abs(x) < 2.0 ** precision(x.dtype)
    return b.Where(has_fraction_bits, _step_to_side(b, x, truncated), x)
