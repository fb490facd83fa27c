"""Bitwise operators and shifts, in integer arithmetic."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.support.elementwise import (
    SIGNED,
    UNSIGNED,
    constant_last,
    single_value,
    whole_range,
)

_DIGIT_BITS = 4
_BASE = 1 << _DIGIT_BITS
_TRUTH = {"BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor}


def _integers(d: Draw) -> np.ndarray:
    return whole_range(d, d.shape(), np.dtype(d.choice(*SIGNED, *UNSIGNED)))


@cases(*_TRUTH, "BitwiseNot")
def bitwise_cases(d: Draw) -> Case:
    x = _integers(d)
    if d.op == "BitwiseNot":
        return d.case(x)
    return d.case(x, d.maybe_fixed(whole_range(d, d.broadcastable(x.shape), x.dtype)))


def _width(dtype: np.dtype) -> int:
    return 8 * dtype.itemsize


def _computable(x: Tensor) -> Tensor:
    """Few targets compute in 8 or 16 bits. The cast back drops the extra bits."""
    return x.cast(np.int32) if _width(x.dtype) < 32 else x


@pattern("BitwiseNot")
def bitwise_not_by_sub(b: Builder, x: Tensor) -> Tensor:
    """all ones, minus x"""
    ones = -1 if x.dtype.kind == "i" else np.iinfo(x.dtype).max
    return (ones - _computable(x)).cast(x.dtype)


def _with_low_mask(d: Draw) -> Case:
    x = _integers(d)
    return d.case(x, Fixed(np.array(d.choice(1, 15, 63), x.dtype)))


@pattern("BitwiseAnd", draw=_with_low_mask)
def bitwise_and_by_mod(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x mod 2^k, for a constant mask of the k lowest bits"""
    x, y = constant_last(x, y)
    modulus = int(single_value(b, y, x)) + 1
    b.require(modulus > 0 and modulus.bit_count() == 1, "the mask must be the lowest bits")
    return b.Mod(_computable(x), modulus).cast(x.dtype)


def _digits(b: Builder, x: Tensor, count: int) -> list[Tensor]:
    """The lowest hexadecimal digits of a signed integer's two's complement, lowest first."""
    digits = [b.Mod(x, _BASE)]
    while len(digits) < count:
        x = (x - digits[-1]) / _BASE
        digits.append(b.Mod(x, _BASE))
    return digits


@pattern(*_TRUTH)
def bitwise_by_table(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """look up each pair of hexadecimal digits in a table of 256 results"""
    width = _width(x.dtype)
    signed = np.int64 if width == 64 else np.int32
    left, right = (_digits(b, z.cast(signed), width // _DIGIT_BITS) for z in (x, y))
    pairs = [(one * _BASE + other).cast(np.int32) for one, other in zip(left, right)]
    table = _TRUTH[b.op].outer(np.arange(_BASE), np.arange(_BASE)).ravel()
    # Where the top digit holds the sign it counts from -8, so that no sum overflows.
    has_sign = x.dtype.kind == "i" or width >= 32
    top = np.where(has_sign & (table >= _BASE // 2), table - _BASE, table)
    total = b.constant(top, signed).take(pairs.pop())
    for pair in reversed(pairs):
        total = total * _BASE + b.constant(table, signed).take(pair)
    return total.cast(x.dtype)


@cases("BitShift")
def bit_shift_cases(d: Draw) -> Case:
    x = _integers(d)
    lowest = -2 if x.dtype.kind == "i" else 0
    shifts = d.integers(d.broadcastable(x.shape), lowest, _width(x.dtype) + 2, x.dtype)
    return d.case(x, d.maybe_fixed(shifts), direction=d.choice("LEFT", "RIGHT"))


def _by_shift(b: Builder, shift: Tensor, entries: np.ndarray, beyond: int) -> Tensor:
    """`entries[shift]`, or `beyond` for a shift that has no entry."""
    table = b.constant(np.append(entries, np.array(beyond, entries.dtype)))
    listed = shift < len(entries)
    if shift.dtype.kind == "i":
        listed = listed & (shift > -1)
    return table.take(b.Where(listed, shift.cast(np.int32), len(entries)))


def _powers(dtype: np.dtype, computed_in: np.dtype) -> np.ndarray:
    return (np.uint64(1) << np.arange(_width(dtype), dtype=np.uint64)).astype(computed_in)


@pattern("BitShift")
def left_shift_by_powers(b: Builder, x: Tensor, shift: Tensor, *, direction: str) -> Tensor:
    """x * 2^shift, with the powers from a table"""
    b.only_if(direction == "LEFT")
    wide = _computable(x)
    return (wide * _by_shift(b, _computable(shift), _powers(x.dtype, wide.dtype), 0)).cast(x.dtype)


@pattern("BitShift")
def bit_shift_by_powers(b: Builder, x: Tensor, shift: Tensor, *, direction: str) -> Tensor:
    """floor(x / 2^shift), with the powers from a table"""
    b.only_if(direction != "LEFT")
    b.require(direction == "RIGHT", "direction must be 'LEFT' or 'RIGHT'")
    dtype, x, shift = x.dtype, _computable(x), _computable(shift)
    powers = _powers(dtype, x.dtype)
    powers = powers[powers > 0]
    divisor, kept = _by_shift(b, shift, powers, 1), _by_shift(b, shift, powers // powers, 0)
    if dtype.kind == "u":
        return (x / divisor * kept).cast(dtype)
    negative = (x < 0).cast(x.dtype)  # floor(x / d) is (x + 1) / d - 1 for a negative x
    return ((x + negative) / divisor * kept - negative).cast(dtype)
