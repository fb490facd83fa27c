"""Mod. For floats, x - trunc(x / y) * y is off by a whole y at 1 mod 0.1, so it is never used."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern
from decompose.patterns.support.elementwise import (
    leading_bits,
    number_type,
    precision,
    require_float,
    require_integer,
    with_scalar,
)


@cases("Mod")
def mod_cases(d: Draw) -> Case:
    x = d.array(d.shape(), number_type(d))
    y = d.array(d.broadcastable(x.shape), x.dtype)
    return d.case(x, d.maybe_fixed(np.where(y == 0, np.ones_like(y), y)), fmod=d.flag())


def _with_sign_of_divisor(b: Builder, remainder: Tensor, y: Tensor) -> Tensor:
    if y.is_constant and np.all(y.value > 0):
        opposed = remainder < 0
    else:
        opposed = ((remainder < 0) & (y > 0)) | ((remainder > 0) & (y < 0))
    return b.Where(opposed, remainder + y, remainder)


@pattern("Mod")
def mod_of_integers(b: Builder, x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    """x - (x / y) * y, plus y where fmod is 0 and the signs differ"""
    require_integer(b, x)
    dtype = x.dtype
    if dtype.itemsize < 4:
        x, y = x.cast(np.int32), y.cast(np.int32)
    elif dtype.kind == "i":
        y = b.Where(b.Equal(y, -1), 1, y)  # dividing the least integer by -1 traps
    remainder = x - x / y * y
    if dtype.kind == "i" and not fmod:
        remainder = _with_sign_of_divisor(b, remainder, y)
    return remainder.cast(dtype)


def _float_case(d: Draw) -> Case:
    return d.case(*with_scalar(1, 2, 0.25, -8)(d).inputs, fmod=1)


@pattern("Mod", draw=_float_case)
def mod_by_power_of_two(b: Builder, x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    """|x| - floor(|x| / |y|) * |y| with the sign of x, where y is a constant power of two"""
    require_float(b, x)
    b.require(fmod, "fmod must be 1")
    divisor = np.abs(y.value.astype(np.float64))
    b.require(np.all(np.frexp(divisor)[0] == 0.5), "the divisor must be a power of two")
    size = abs(x)
    with np.errstate(over="ignore"):
        # Anything larger is a multiple, and its quotient might overflow. inf must give NaN.
        bounded = b.Min(size, divisor * 2.0 ** precision(x.dtype)) + size * 0
    remainder = bounded - b.Floor(bounded / divisor) * divisor
    return b.Where(x < 0, -remainder, remainder)


@pattern("Mod")
def mod_by_fmod(b: Builder, x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    """Mod with fmod 1, plus y where the signs differ"""
    require_float(b, x)
    b.require(not fmod, "fmod must be 0")
    return _with_sign_of_divisor(b, b.Mod(x, y, fmod=1), y)


def _quotient_bits(x: Tensor, y: Tensor) -> int:
    """How long x / y can be."""
    info = ml_dtypes.finfo(x.dtype)
    least = float(info.smallest_subnormal)
    if y.is_constant:
        sizes = np.abs(y.value.astype(np.float64))
        least = sizes[sizes > 0].min(initial=float(info.max))
    return int(info.maxexp) - math.frexp(least)[1] + 1


def _split_below(b: Builder, y: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """y as high + low. High has `bits` bits and never exceeds y, so its multiples stay finite."""
    scale = b.Where(y > 1, b.constant(2.0 ** -precision(y.dtype), y.dtype), 1)
    high = leading_bits(y * scale * (1 - 2.0 ** (1 - bits)), bits) / scale
    return high, y - high


def _long_division(b: Builder, x: Tensor, y: Tensor, length: int) -> Tensor:
    """The exact remainder of x >= 0 by a finite y > 0. Digits are so short that nothing rounds."""
    high_bits = (precision(x.dtype) + 1) // 2
    digit_bits = high_bits - 2
    base, limit = b.constant(2.0**digit_bits, x.dtype), dtypes.largest(x.dtype) / 2**digit_bits
    multiples = [(y, *_split_below(b, y, high_bits))]
    for _ in range(math.ceil(length / digit_bits) - 1):
        whole, high, low = multiples[-1]
        factor = b.Where(whole > limit, 1, base)
        multiples.append((whole * factor, high * factor, low * factor))
    for whole, high, low in reversed(multiples):
        digit = b.Floor(x / whole)
        x = x - digit * high - digit * low
        x = b.Where(x < 0, x + whole, x)  # the division may have rounded up
    return x


@pattern("Mod")
def mod_by_long_division(b: Builder, x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    """long division of |x| by |y|, with the sign of x"""
    require_float(b, x)
    b.require(fmod, "fmod must be 1")
    dtype, length = x.dtype, _quotient_bits(x, y)
    if dtype in dtypes.HALVES:
        x, y = x.cast(np.float32), y.cast(np.float32)
    size, divisor = abs(x), abs(y)
    largest = dtypes.largest(x.dtype)
    finite = b.Where(divisor > largest, largest, divisor)  # many toolchains' Min drops NaN
    remainder = _long_division(b, size, finite, length)
    return b.Where(size < divisor, x, b.Where(x < 0, -remainder, remainder)).cast(dtype)
