"""The circular functions and their inverses."""

from __future__ import annotations

import functools
import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.support.curve_fitting import centred, fit, in_powers
from decompose.patterns.support.elementwise import leading_bits, unary_case

_PIECE_BITS = 12  # two float32 numbers this short multiply exactly
_PIECES = 14  # enough of 1 / (2 * pi) for the largest float32
_HEADROOM = 2.0**44  # moved from x to the pieces, so that neither leaves float32's range


@cases("Sin", "Cos", "Tan", "Atan")
def circular_cases(d: Draw) -> Case:
    return unary_case(d)


@cases("Asin", "Acos")
def inverse_circular_cases(d: Draw) -> Case:
    x = d.array(d.shape(), d.float_type())
    return d.case(np.asarray(d.choice(np.sin(x), x)))


@pattern("Tan", wide=True)
def tan_by_sin_cos(b: Builder, x: Tensor) -> Tensor:
    """sin(x) / cos(x)"""
    return b.Sin(x) / b.Cos(x)


@pattern("Cos", error=3e-7, wide=True)
def cos_by_sin(b: Builder, x: Tensor) -> Tensor:
    """1 - 2 * sin(x / 2)^2

    Adding pi / 2 instead would round away the phase of a large x.
    """
    sine = b.Sin(x * 0.5)
    return 1 - sine * sine * 2


@functools.cache
def _pieces_of_inverse_turn() -> np.ndarray:
    """Short numbers that add up to 1 / (2 * pi), times the headroom."""
    bits = _PIECE_BITS * _PIECES
    one = 1 << (bits + 32)

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // (n ** (2 * k + 1) * (2 * k + 1))) for k in range(bits))

    inverse = (one << bits) // (32 * arccot(5) - 8 * arccot(239))  # Machin's formula
    shifts = range(0, bits, _PIECE_BITS)
    digits = {shift: (inverse >> shift) % 2**_PIECE_BITS for shift in shifts}
    return np.array([math.ldexp(digit, at - bits) * _HEADROOM for at, digit in digits.items()])


def _off_integer(b: Builder, x: Tensor) -> Tensor:
    return x - b.Floor(x + 0.5)


def _turns(b: Builder, x: Tensor) -> Tensor:
    """x / (2 * pi) modulo 1. Each product is exact, so whole turns drop out without error."""
    scaled = (x * (1 / _HEADROOM)).unsqueeze(-1)
    high = leading_bits(scaled, _PIECE_BITS)
    pieces = _pieces_of_inverse_turn()
    coarse, fine = (_off_integer(b, part * pieces) for part in (high, scaled - high))
    return _off_integer(b, _off_integer(b, coarse + fine).sum(-1))


def _sine_over_turns(square: float) -> float:
    return math.sin(math.tau * math.sqrt(square)) / math.sqrt(square)


@pattern("Sin", "Cos", error=9e-7, wide=True)
def sine_by_polynomial(b: Builder, x: Tensor) -> Tensor:
    """t * P(t^2), where t is the angle in turns, reduced exactly to a quarter turn"""
    b.require(x.dtype == np.float32, "the type must not be float64")
    turns = _turns(b, x)
    quarter = 0.25 - abs(turns) if b.op == "Cos" else b.Clip(turns, -0.25, 0.25) * 2 - turns
    return quarter * in_powers(quarter * quarter, fit(_sine_over_turns, 0, 1 / 16, 4))


def _tangent_of_half(b: Builder, x: Tensor) -> Tensor:
    """x / (1 + sqrt(1 + x^2)), with both sides divided by max(1, |x|) against overflow."""
    rise, run = b.Clip(x, -1, 1), b.Reciprocal(b.Max(abs(x), 1))
    return rise / (run + b.Sqrt(run * run + rise * rise))


def _double_angle_over_tangent(square: float) -> float:
    return 2 * math.atan(math.sqrt(square)) / math.sqrt(square)


@pattern("Atan", error=3e-7, wide=True)
def atan_by_polynomial(b: Builder, x: Tensor) -> Tensor:
    """t * P(t^2), where t = x / (1 + sqrt(1 + x^2)) and P has degree 8"""
    tangent = _tangent_of_half(b, x)
    return tangent * in_powers(tangent * tangent, fit(_double_angle_over_tangent, 0, 1, 8))


@pattern("Atan", error=1e-15, draw=lambda d: d.case(d.array(d.shape(), np.float64)))
def atan_by_long_polynomial(b: Builder, x: Tensor) -> Tensor:
    """t * P(t^2), where t = x / (1 + sqrt(1 + x^2)) and P has degree 20"""
    b.require(x.dtype == np.float64, "the type must be float64")
    tangent = _tangent_of_half(b, x)
    return tangent * centred(tangent * tangent, fit(_double_angle_over_tangent, 0, 1, 20))


@pattern("Asin", wide=True)
def asin_by_atan(b: Builder, x: Tensor) -> Tensor:
    """2 * atan(x / (1 + sqrt((1 - x) * (1 + x))))"""
    return b.Atan(x / (b.Sqrt((1 - x) * (x + 1)) + 1)) * 2


@pattern("Acos", wide=True)
def acos_by_atan(b: Builder, x: Tensor) -> Tensor:
    """2 * atan(sqrt(1 - x) / sqrt(1 + x))"""
    return b.Atan(b.Sqrt(1 - x) / b.Sqrt(x + 1)) * 2
