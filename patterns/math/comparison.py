"""Comparisons, IsNaN and IsInf. Every comparison with NaN is false, so `not >` is not `<=`."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern
from decompose.patterns.support.elementwise import (
    number_type,
    operands,
    require_finite_constants,
    require_float,
    require_integer,
    unary_case,
)

_MIRRORED = {
    "Less": "Greater",
    "Greater": "Less",
    "LessOrEqual": "GreaterOrEqual",
    "GreaterOrEqual": "LessOrEqual",
}
_OPPOSITE = {
    "Less": "GreaterOrEqual",
    "Greater": "LessOrEqual",
    "LessOrEqual": "Greater",
    "GreaterOrEqual": "Less",
}


@cases(*_MIRRORED, "Equal")
def comparison_cases(d: Draw) -> Case:
    boolean = d.op == "Equal" and d.integer(0, 4) == 4
    return d.case(*operands(d, np.dtype(bool) if boolean else number_type(d)))


def _unless_nan(b: Builder, verdict: Tensor, *compared: Tensor) -> Tensor:
    for x in compared:
        if dtypes.is_float(x.dtype) and (not x.is_constant or np.isnan(x.value).any()):
            verdict = verdict & ~b.IsNaN(x)
    return verdict


@pattern(*_MIRRORED)
def comparison_mirrored(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """y > x for x < y, and so on"""
    return b.emit(_MIRRORED[b.op], y, x)


@pattern(*_OPPOSITE)
def comparison_by_opposite(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """the opposite comparison fails, and neither side is NaN"""
    return _unless_nan(b, ~b.emit(_OPPOSITE[b.op], x, y), x, y)


@pattern("LessOrEqual", "GreaterOrEqual")
def comparison_or_equal(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """the strict comparison holds, or x == y"""
    return b.emit(b.op.removesuffix("OrEqual"), x, y) | b.Equal(x, y)


@pattern("LessOrEqual")
def less_or_equal_by_max(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """max(x, y) == y, and x is not NaN"""
    return _unless_nan(b, b.Equal(b.Max(x, y), y), x)


@pattern("Less", finite=True, wide=True)
def less_by_relu(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """relu(y - x) is not zero"""
    require_float(b, x)
    require_finite_constants(b, x, y)
    return b.Relu(y - x).cast(bool)


@pattern("Equal")
def equal_by_bounds(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x <= y and x >= y"""
    b.require(x.dtype.kind not in "bOU", "the type must be a number")
    return (x <= y) & (x >= y)


@pattern("Equal")
def equal_by_neither_side(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """neither x < y nor x > y, and neither is NaN"""
    b.require(x.dtype.kind not in "bOU", "the type must be a number")
    return _unless_nan(b, ~((x < y) | (x > y)), x, y)


@pattern("Equal")
def equal_by_difference(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x - y is zero"""
    require_integer(b, x)
    return ~(x - y).cast(bool)


@pattern("Equal", draw=lambda d: d.case(*operands(d, np.dtype(bool))))
def equal_by_xor(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """not (x xor y)"""
    b.require(x.dtype == bool, "the type must be bool")
    return ~b.Xor(x, y)


@cases("IsNaN")
def is_nan_cases(d: Draw) -> Case:
    return unary_case(d)


def _comparable(b: Builder, x: Tensor) -> Tensor:
    """The 8-bit floats have no comparisons."""
    b.require(not b.conditions.floats_only, "arithmetic cannot tell NaN or infinity from a number")
    return x if dtypes.is_float(x.dtype) else x.cast(np.float32)


@pattern("IsNaN")
def is_nan_by_equal(b: Builder, x: Tensor) -> Tensor:
    """not (x == x)"""
    x = _comparable(b, x)
    return ~b.Equal(x, x)


@pattern("IsNaN")
def is_nan_by_order(b: Builder, x: Tensor) -> Tensor:
    """neither x < 1 nor x > 0"""
    x = _comparable(b, x)
    return ~((x < 1) | (x > 0))


@pattern("IsNaN")
def is_nan_by_less_or_equal(b: Builder, x: Tensor) -> Tensor:
    """not (x <= x)"""
    x = _comparable(b, x)
    return ~b.LessOrEqual(x, x)


@cases("IsInf")
def is_inf_cases(d: Draw) -> Case:
    return unary_case(d, detect_negative=d.choice(None, 0), detect_positive=d.choice(None, 0))


@pattern("IsInf")
def is_inf_by_magnitude(
    b: Builder, x: Tensor, *, detect_negative: int, detect_positive: int
) -> Tensor:
    """x lies beyond the largest finite number"""
    x = _comparable(b, x)
    if b.conditions.float16 and (detect_positive or detect_negative):
        size = x if not detect_negative else abs(x) if detect_positive else -x
        return size >= np.inf  # the largest float32 is itself infinite there
    largest = dtypes.largest(x.dtype)
    if detect_positive:
        return (abs(x) if detect_negative else x) > largest
    return x < -largest if detect_negative else b.Less(x, x)
