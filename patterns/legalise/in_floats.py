"""Booleans and integers held in float32, for targets that have no other type.

Each pattern casts its inputs to float32 and its result back. Those Casts cancel where replacements
meet, so only a model's own inputs and outputs are left without a form.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, bounds_of, dtypes, pattern
from decompose.patterns.cases.generic import typed_case
from decompose.patterns.legalise.element_types import EXACT_OPS, converted, data_type, is_within
from decompose.patterns.math.truncation import truncated
from decompose.patterns.support.elementwise import operands, require_finite_constants
from decompose.patterns.support.float16_range import largest_count
from decompose.patterns.support.index_math import extremes


def _held(x: Tensor) -> Tensor:
    return x.cast(np.float32)


def _float_pair(d: Draw) -> Case:
    return d.case(*operands(d, np.dtype(np.float32)))


@pattern("Greater", "GreaterOrEqual", "Equal", finite=True, draw=_float_pair)
def comparison_in_floats(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """relu(s), 1 - relu(-s) or 1 - |s|, where s = sign(x - y)"""
    b.only_if(b.conditions.may_hold_in_floats and x.dtype == np.float32)
    require_finite_constants(b, x, y)
    if b.op == "Equal":
        return b.whole(1 - abs(b.Sign(x - y)), bool)
    if b.op == "Greater":
        return b.whole(b.Relu(b.Sign(x - y)), bool)
    return b.whole(1 - b.Relu(b.Sign(y - x)), bool)


def _with_threshold(d: Draw) -> Case:
    sides: list[np.ndarray | Fixed] = [d.array(d.shape()), Fixed(d.array([]))]
    return d.case(*sides[:: d.choice(1, -1)])


@pattern(
    "Greater", "GreaterOrEqual", "Equal", finite=True, takes_infinity=True, draw=_with_threshold
)
def comparison_with_constant_in_floats(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """relu(s), 1 - relu(-s) or 1 - |s|, where s = sign(x - y) and one side is a finite constant"""
    b.only_if(x.is_constant or y.is_constant)
    return comparison_in_floats(b, x, y)


@pattern("And", "Or", "Xor", "Not")
def logic_in_floats(b: Builder, x: Tensor, y: Tensor | None) -> Tensor:
    """x * y, max(x, y), |x - y| and 1 - x"""
    b.only_if(b.conditions.may_hold_in_floats)
    if y is None:
        return b.whole(1 - _held(x), bool)
    if b.op == "Xor":
        return b.whole(abs(_held(x) - _held(y)), bool)
    return b.whole(b.emit("Mul" if b.op == "And" else "Max", _held(x), _held(y)), bool)


def _cast_case(d: Draw) -> Case:
    source, result = d.choice(("float32", "bool"), ("int8", "bool"), ("int8", "int32"))
    return d.case(d.array(d.shape(), source), to=dtypes.to_code(result))


@pattern("Cast", finite=True, draw=_cast_case)
def cast_in_floats(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """|sign(x)| for bool, and x without its fraction for an integer"""
    result = dtypes.from_code(to)
    b.only_if(b.conditions.may_hold_in_floats and result.kind in "biu")
    if result.kind == "b":
        b.require(x.dtype != np.float64, "a small float64 would be 0 in float32")
        return b.whole(abs(b.Sign(_held(x))), bool)
    if x.dtype == np.float32:
        return b.whole(truncated(b, x), result)
    bounds, (least, greatest) = bounds_of(x), extremes(result)
    fits = bounds and least <= bounds[0] and bounds[1] <= greatest
    b.require(fits, f"its values must be proven to fit {result}")
    return b.whole(_held(x), result)


def _bounded_case(d: Draw) -> Case:
    if d.op in EXACT_OPS:
        return typed_case(d, np.dtype(np.int8))
    return typed_case(d, np.dtype(np.int32), fixed=True)


@pattern(*EXACT_OPS, "Add", "Sub", "Mul", draw=_bounded_case)
def integers_in_floats(b: Builder, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    """The same on float32, where every value is proven to be an integer that it holds exactly."""
    own = data_type(b, inputs)
    b.only_if(b.conditions.may_hold_in_floats and own.kind in "biu")
    wraps = b.op not in EXACT_OPS and own not in (np.int32, np.int64)
    fits = not wraps and is_within(b, inputs, largest_count(b))
    b.require(fits, f"its values must be proven to stay within {largest_count(b):,}")
    return converted(b, inputs, attributes, _held, lambda y: b.whole(y, own))


def _view_case(d: Draw) -> Case:
    return d.case(d.array([2, 1, 3], d.choice("bool", "int8")), Fixed(np.array([3, 2])))


@pattern("Reshape", draw=_view_case)
def reshape_in_floats(b: Builder, x: Tensor, shape: Tensor, *, allowzero: int) -> Tensor:
    """The same on float32, where every value is proven to be an integer that it holds exactly."""
    b.only_if(b.conditions.may_hold_in_floats and x.dtype.kind in "biu")
    fits = is_within(b, [x], largest_count(b))
    b.require(fits, f"its values must be proven to stay within {largest_count(b):,}")
    return b.whole(b.Reshape(_held(x), shape, allowzero=allowzero), x.dtype)
