"""The error function."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.support.curve_fitting import centred, fit, in_powers
from decompose.patterns.support.elementwise import require_float, unary_case

_FLAT_IN_FLOAT32 = 4.0  # erf rounds to 1 from here on
_FLAT_IN_FLOAT64 = 6.0


@cases("Erf")
def erf_cases(d: Draw) -> Case:
    return unary_case(d)


def _tanh_argument_over_x(square: float) -> float:
    x = math.sqrt(square)
    return math.log1p(2 * math.erf(x) / math.erfc(x)) / (2 * x)


def _sensitivity(square: float) -> float:
    """The relative change of the result for a change of the polynomial."""
    x = math.sqrt(square)
    return x * math.erfc(x) * (1 + math.erf(x)) / math.erf(x)


@pattern("Erf", error=4e-7, wide=True)
def erf_by_tanh(b: Builder, x: Tensor) -> Tensor:
    """tanh(x * P(x^2)), with P of degree 6"""
    require_float(b, x)
    x = b.Clip(x, -_FLAT_IN_FLOAT32, _FLAT_IN_FLOAT32)
    fitted = fit(_tanh_argument_over_x, 0, _FLAT_IN_FLOAT32**2, 6, _sensitivity)
    if not b.conditions.float16:
        return b.Tanh(x * in_powers(x * x, fitted))
    # The highest coefficient, 1.5e-7, would have two bits in float16.
    return b.Tanh(x * in_powers(x * (x * 0.25), fitted, unit=4))


@pattern("Gelu", error=4e-7, wide=True)
def gelu_by_sigmoid(b: Builder, x: Tensor, *, approximate: str) -> Tensor:
    """x * Sigmoid(x * P(x^2)), with P of degree 6"""
    b.require(approximate == "none" and x.dtype != np.float64, "it is the exact form, in float32")
    fitted = fit(_tanh_argument_over_x, 0, _FLAT_IN_FLOAT32**2, 6, _sensitivity) * math.sqrt(2)
    near = b.Clip(x, -8, 8)  # the fit rises on to there, and Sigmoid is then flat
    return x * b.Sigmoid(near * in_powers(near * (near * 0.125), fitted, unit=4))


def _erf_over_x(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square)


def _scaled_tail(inverse: float) -> float:
    x = 1 / inverse - 2
    return math.erfc(x) * math.exp(x * x)


@pattern("Erf", error=1e-15, draw=lambda d: d.case(d.array(d.shape(), np.float64)))
def erf_in_two_pieces(b: Builder, x: Tensor) -> Tensor:
    """x * P(x^2) up to 1, and 1 - exp(-x^2) * Q(1 / (x + 2)) beyond"""
    b.require(x.dtype == np.float64, "the type must be float64")
    inner, outer = b.Clip(x, -1, 1), b.Clip(abs(x), 1, _FLAT_IN_FLOAT64)
    near = inner * centred(inner * inner, fit(_erf_over_x, 0, 1, 12))
    tail = centred(1 / (outer + 2), fit(_scaled_tail, 1 / (_FLAT_IN_FLOAT64 + 2), 1 / 3, 16))
    return b.Where(outer > 1, inner * (1 - b.Exp(-outer * outer) * tail), near)
