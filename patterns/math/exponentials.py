"""Exp, Log1p, Expm1 and the hyperbolic functions. Small results keep all their digits."""

from __future__ import annotations

import decimal
import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern
from decompose.patterns.support.elementwise import nan_or_zero, polynomial, unary_case


@cases("Exp", "Log1p", "Expm1", "Sinh", "Cosh", "Asinh")
def exponential_cases(d: Draw) -> Case:
    return unary_case(d)


@cases("Acosh")
def acosh_cases(d: Draw) -> Case:
    x = d.array(d.shape(), d.float_type())
    return d.case(np.asarray(d.choice(abs(x) + 1, x)))


@cases("Atanh")
def atanh_cases(d: Draw) -> Case:
    x = d.array(d.shape(), d.float_type())
    return d.case(np.asarray(d.choice(np.tanh(x), x)))


@pattern("Exp", wide=True)
def exp_by_pow(b: Builder, x: Tensor) -> Tensor:
    """e ** x, corrected for the rounding of e"""
    base = np.array(math.e, x.dtype)
    lost = float(decimal.Decimal(1).exp() - decimal.Decimal(float(base)))
    return b.Pow(base, x) * (b.Clip(x, -1000, 1000) * (lost / math.e) + 1)


def _rounding_of_sum(b: Builder, x: Tensor) -> Tensor:
    """What log(1 + x) loses by rounding the sum."""
    small = b.Clip(x, -0.5, 1)  # outside, the correction is not needed and comes out as 0
    rounded = small + 1
    return (small - (rounded - 1)) / rounded


@pattern("Log1p", wide=True)
def log1p_by_log(b: Builder, x: Tensor) -> Tensor:
    """log(u) + (x - (u - 1)) / u, where u is 1 + x as rounded"""
    return b.Log(x + 1) + _rounding_of_sum(b, x)


@pattern("Log1p", wide=True)
def log1p_with_ends_apart(b: Builder, x: Tensor) -> Tensor:
    """The same, with infinities and NaN from sqrt(u), for a Log that is right only in between."""
    root, beyond = b.Sqrt(x + 1), 4 * math.sqrt(dtypes.largest(x.dtype))
    ends = b.Relu(root - beyond) - b.Relu(1 / root - beyond)
    return b.Log(b.Max(x + 1, dtypes.smallest_normal(x.dtype))) + _rounding_of_sum(b, x) + ends


@pattern("Expm1", wide=True)
def expm1_by_tanh(b: Builder, x: Tensor) -> Tensor:
    """tanh(x / 2) * (exp(x) + 1)"""
    return b.Tanh(x * 0.5) * (b.Exp(x) + 1)


def _expm1(b: Builder, x: Tensor, power: Tensor) -> Tensor:
    small, terms = b.Clip(x, -0.5, 0.5), 15 if x.dtype == np.float64 else 8
    series = small * polynomial(small, [1 / math.factorial(n + 1) for n in range(terms)])
    return b.Where(abs(x) < 0.5, series, power - 1)


@pattern("Expm1", wide=True)
def expm1_by_series(b: Builder, x: Tensor) -> Tensor:
    """the Taylor series for |x| < 1/2, else exp(x) - 1"""
    return _expm1(b, x, b.Exp(x))


@pattern("Expm1", wide=True)
def expm1_with_ends_apart(b: Builder, x: Tensor) -> Tensor:
    """The same with exp(x / 2) squared, for an Exp that gives neither infinity nor NaN."""
    root = b.Exp(x * 0.5)
    return _expm1(b, x, root * root + nan_or_zero(x))


@pattern("Cosh", wide=True)
def cosh_by_exp(b: Builder, x: Tensor) -> Tensor:
    """h / 2 * h + 1 / 2 / h / h, where h = exp(x / 2)

    exp(x) itself overflows before the result does.
    """
    root = b.Exp(x * 0.5)
    return root * 0.5 * root + 0.5 / root / root


@pattern("Sinh", wide=True)
def sinh_by_tanh(b: Builder, x: Tensor) -> Tensor:
    """tanh(x) * cosh(x)"""
    return b.Tanh(x) * b.Cosh(x)


@pattern("Sinh", wide=True)
def sinh_by_expm1(b: Builder, x: Tensor) -> Tensor:
    """(expm1(x / 2) - expm1(-x / 2)) * cosh(x / 2)"""
    half = x * 0.5
    return (b.Expm1(half) - b.Expm1(-half)) * b.Cosh(half)


@pattern("Atanh", wide=True)
def atanh_by_log1p(b: Builder, x: Tensor) -> Tensor:
    """(log1p(x) - log1p(-x)) / 2"""
    return (b.Log1p(x) - b.Log1p(-x)) * 0.5


def _capped(b: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` capped where asinh and acosh become log(2 * x), and the logarithm of the excess."""
    cap = 2.0 ** math.ceil(-math.log2(dtypes.epsilon(x.dtype)) / 2)
    if b.conditions.float16 and x.dtype != np.float64:
        cap = 240.0  # its square fits float16, and the error is within float32's rounding
    return b.Min(x, cap), b.Log(b.Max(x * (1 / cap), 1))


@pattern("Asinh", wide=True)
def asinh_by_log1p(b: Builder, x: Tensor) -> Tensor:
    """sign(x) * log1p(|x| + x^2 / (1 + sqrt(1 + x^2)))"""
    size, excess = _capped(b, abs(x))
    square = size * size
    return b.Sign(x) * (b.Log1p(size + square / (b.Sqrt(square + 1) + 1)) + excess)


@pattern("Acosh", wide=True)
def acosh_by_log1p(b: Builder, x: Tensor) -> Tensor:
    """log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))"""
    x, excess = _capped(b, x)
    above = x - 1
    return b.Log1p(above + b.Sqrt(above) * b.Sqrt(x + 1)) + excess
