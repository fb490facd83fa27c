"""Pow and Sqrt."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, dtypes, pattern
from decompose.patterns.support.elementwise import require_float, single_value, with_scalar

_MOST_FACTORS = 8  # each one adds half a unit in the last place


def _integer_power(d: Draw) -> Case:
    x = d.array(d.shape(), d.choice("int32", "int64"))
    return d.case(x, d.maybe_fixed(d.integers(d.choice((), x.shape), 0, 5, x.dtype)))


def _other_exponent_type(d: Draw) -> Case:
    x = d.array(d.shape(), d.float_type())
    y = d.array(d.broadcastable(x.shape), d.choice("int32", "int64", "float32"))
    return d.case(x, d.maybe_fixed(y))


def _same_types(d: Draw) -> Case:
    x = d.array(d.shape(), d.float_type())
    y = d.array(d.broadcastable(x.shape), x.dtype)
    y = np.asarray(d.choice(y, np.round(y * 2)))
    return d.case(np.asarray(d.choice(x, abs(x))), d.maybe_fixed(y))


_with_whole_exponent = with_scalar(2, 3, 1, 0, -1, -2, 7, 8)
_with_half_exponent = with_scalar(0.5, -0.5, 1.5, -2.5)
_with_root_exponent = with_scalar(1 / 3, 1 / 4, 1 / 7)


@cases("Pow")
def pow_cases(d: Draw) -> Case:
    special = (_with_whole_exponent, _with_half_exponent, _integer_power, _other_exponent_type)
    return d.choice(_same_types, *special)(d)


def _product(x: Tensor, count: int) -> Tensor:
    if count == 1:
        return x
    half = _product(x, count // 2)
    return half * half * x if count % 2 else half * half


@pattern("Pow", draw=lambda d: d.choice(_with_whole_exponent, _integer_power)(d))
def pow_by_mul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x * x * ..., for a small whole exponent"""
    exponent = single_value(b, y, x)
    lowest = -_MOST_FACTORS // 2 if dtypes.is_float(x.dtype) else 0
    whole = lowest <= exponent <= _MOST_FACTORS and exponent == int(exponent)
    b.require(whole, f"the exponent must be a whole number from {lowest} to {_MOST_FACTORS}")
    if exponent == 0:
        return b.constant(1, x.dtype).expand(*x.extents)
    return _product(x if exponent > 0 else b.Reciprocal(x), abs(int(exponent)))


@pattern("Pow", finite=True, wide=True, draw=_with_half_exponent)
def pow_by_sqrt(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """a whole power of sqrt(x), for an exponent such as 0.5 or -1.5"""
    require_float(b, x)
    doubled = 2 * single_value(b, y, x)
    b.require(doubled in range(-5, 6, 2), "the exponent must be ±0.5, ±1.5 or ±2.5")
    root = b.Sqrt(x + 0)  # the sum turns -0 into 0
    return _product(root if doubled > 0 else b.Reciprocal(root), abs(int(doubled)))


@pattern("Pow", finite=True, error=6e-7, wide=True, draw=_with_root_exponent)
def pow_as_root(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """exp(y * log(x)) and one step of Newton's method, for an exponent of 1/3 to 1/8"""
    b.require(x.dtype == np.float32 and not b.conditions.float16, "the type must be float32")
    exponent = single_value(b, y, x)
    count = next((n for n in range(3, _MOST_FACTORS + 1) if np.float32(1 / n) == exponent), 0)
    b.require(count, f"the exponent must be one of 1/3 to 1/{_MOST_FACTORS}")
    positive = b.Max(x, dtypes.smallest_normal(x.dtype))
    logarithm = b.Log(positive)
    rough = b.Exp(logarithm * exponent)
    step = (positive / _product(rough, count - 1) / rough - 1) / count
    root = rough * (step + logarithm * (exponent - 1 / count) + 1)  # 1/3 is not a float
    return root * b.Sqrt(b.Sign(x))  # 0 for 0, and NaN below


@pattern("Pow", draw=lambda d: d.choice(_other_exponent_type, _integer_power)(d))
def pow_in_one_float_type(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Pow of operands cast to one floating-point type that holds both"""
    b.require(x.dtype != y.dtype or not dtypes.is_float(x.dtype), "the types must differ")
    for real in (x.dtype, np.dtype(np.float32), np.dtype(np.float64)):
        if dtypes.is_float(real) and np.can_cast(x.dtype, real) and _holds(real, y):
            break
    return b.Pow(x.cast(real), y.cast(real)).cast(x.dtype)


def _whole_exponents(d: Draw) -> Case:
    x = d.array(d.shape())
    return d.case(x, d.array(d.broadcastable(x.shape), d.choice("int32", "int64")))


@pattern("Pow", draw=_whole_exponents)
def pow_by_parity(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x ** even * x ** odd, for an integer exponent, whose last bit a float may lose"""
    b.only_if(x.dtype == np.float32 and y.dtype.kind == "i" and not _holds(x.dtype, y))
    odd = b.Mod(y, 2, fmod=1)
    return b.Pow(x, (y - odd).cast(x.dtype)) * b.Pow(x, odd.cast(x.dtype))


def _holds(dtype: np.dtype, x: Tensor) -> bool:
    if not x.is_constant:
        return np.can_cast(x.dtype, dtype)
    with np.errstate(over="ignore"):
        return np.array_equal(x.value.astype(dtype).astype(np.float64), x.value.astype(np.float64))


def _with_positive_base(d: Draw) -> Case:
    y = d.array(d.shape(), d.float_type())
    return d.case(Fixed(np.array(d.choice(2, 10000, 0.3), y.dtype)), y)


@pattern("Pow", error=2e-5, wide=True, draw=_with_positive_base)
def pow_of_constant_by_exp(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """exp(y * log(c)), for a positive constant c"""
    require_float(b, x)
    b.require(x.is_constant, "the base must be a constant")
    base = x.value.astype(np.float64)
    b.require(np.all((base > 0) & (base != 1) & (base < math.inf)), "the base must be positive")
    return b.Exp(y.cast(x.dtype) * np.log(base))


@pattern("Pow", error=2e-5, wide=True, draw=_same_types)
def pow_by_exp_log(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """exp(y * log|x|), negated for a negative x and an odd y"""
    require_float(b, x)
    b.require(x.dtype == y.dtype, "both inputs must have one type")
    size = abs(x)
    # 0 * inf would be NaN where the answer is 1.
    power = b.Exp(b.Where(b.Equal(y, 0) | b.Equal(size, 1), 0, y * b.Log(size)))
    odd = b.Equal(y - b.Floor(y * 0.5) * 2, 1) & b.Equal(b.Floor(y), y)
    signed = b.Where(odd & (x + b.Reciprocal(x) < 0), -power, power)
    undefined = (x < 0) & ~b.IsInf(x) & (b.Floor(y) < y)
    return b.Where(undefined | (b.Equal(x, -1) & b.IsNaN(y)), np.nan, signed)


@cases("Sqrt", "Log")
def sqrt_cases(d: Draw) -> Case:
    x = d.array(d.shape(), d.float_type())
    return d.case(np.asarray(d.choice(np.abs(x), x)))


@pattern("Sqrt", finite=True)
def sqrt_by_pow(b: Builder, x: Tensor) -> Tensor:
    """x ** 0.5"""
    return b.Pow(x, 0.5)


@pattern("Sqrt", finite=True, wide=True)
def sqrt_by_exp_log(b: Builder, x: Tensor) -> Tensor:
    """exp(log(x) / 2), sharpened by one step of Newton's method"""
    rough = b.Exp(b.Log(x) * 0.5)
    return (rough + x / b.Max(rough, np.finfo(x.dtype).tiny)) * 0.5
