"""Max, Min and Clip."""

from __future__ import annotations

import functools

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern
from decompose.patterns.support.elementwise import (
    constant_last,
    number_type,
    operands,
    require_float,
    single_value,
    with_scalar,
)

_MODEST = 8  # adding a bound up to this size and taking it away again costs only rounding


@cases("Max", "Min")
def extremum_cases(d: Draw) -> Case:
    return d.case(*operands(d, number_type(d), d.choice(2, 2, 2, 1, 3, 4)))


def _pair(b: Builder, inputs: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
    b.require(len(inputs) == 2, "it must have two inputs")
    return constant_last(*inputs)


@pattern("Max", "Min")
def extremum_in_pairs(b: Builder, *inputs: Tensor) -> Tensor:
    """two inputs at a time"""
    b.require(len(inputs) != 2, "it must not have just two inputs")
    return functools.reduce(functools.partial(b.emit, b.op), inputs)


@pattern("Max", "Min", draw=with_scalar(0))
def extremum_with_zero(b: Builder, *inputs: Tensor) -> Tensor:
    """relu(x) for max(x, 0), and -relu(-x) for min(x, 0)"""
    x, y = _pair(b, inputs)
    b.require(single_value(b, y, x) == 0, "one input must be 0")
    if b.op == "Max":
        return b.Relu(x)
    require_float(b, x)
    return -b.Relu(-x)


@pattern("Max", "Min", draw=with_scalar(0, 6, -1.5, -6e4))
def extremum_by_clip(b: Builder, *inputs: Tensor) -> Tensor:
    """Clip, with the other side open"""
    x, y = _pair(b, inputs)
    bound = single_value(b, y, x)
    b.require(not np.isnan(bound), "the bound must be a number")
    # An absent bound is the largest finite number, which would catch inf.
    infinity = np.inf if dtypes.is_float(x.dtype) else None
    if b.op == "Max":
        return b.Clip(x, bound, infinity)
    return b.Clip(x, infinity and -infinity, bound)


@pattern("Max", "Min")
def extremum_by_negation(b: Builder, *inputs: Tensor) -> Tensor:
    """-min(-x, -y), and its dual"""
    x, y = _pair(b, inputs)
    require_float(b, x)
    return -b.emit("Min" if b.op == "Max" else "Max", -x, -y)


@pattern("Max", "Min")
def extremum_by_where(b: Builder, *inputs: Tensor) -> Tensor:
    """y where it wins or is NaN, else x"""
    x, y = _pair(b, inputs)
    wins = y > x if b.op == "Max" else y < x
    if dtypes.is_float(y.dtype) and (not y.is_constant or np.isnan(y.value).any()):
        wins = wins | b.IsNaN(y)
    return b.Where(wins, y, x)


@pattern("Max", "Min", error=5e-7, wide=True, draw=with_scalar(6, 1, -8, 1e-3))
def extremum_by_relu(b: Builder, *inputs: Tensor) -> Tensor:
    """c + relu(x - c) or c - relu(c - x), for a small constant c"""
    x, bound = _pair(b, inputs)
    require_float(b, x)
    b.require(np.all(abs(bound.value) <= _MODEST), f"the bound must lie within ±{_MODEST}")
    return b.Relu(x - bound) + bound if b.op == "Max" else bound - b.Relu(bound - x)


@cases("Clip", gentle=[1, 2])
def clip_cases(d: Draw) -> Case:
    x = d.array(d.shape(), number_type(d))
    low, high = (d.choice(d.maybe_fixed(d.array([], x.dtype)), None) for _ in range(2))
    return d.case(x, low, high)


@pattern("Clip")
def clip_by_max_min(b: Builder, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    """min(max(x, low), high)"""
    for op, bound, sign in (("Max", low, -1), ("Min", high, 1)):
        if bound is not None:
            x = b.emit(op, x, bound if bound.dims == () else bound.reshape())
        elif dtypes.is_float(x.dtype):  # an absent bound still makes inf finite
            x = b.emit(op, x, sign * dtypes.largest(x.dtype))
    return x


@pattern("Clip", finite=True)
def clip_by_given_bounds(b: Builder, x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    """max(x, low) or min(x, high), where the other bound is absent"""
    require_float(b, x)
    b.require(low is None or high is None, "a bound must be absent")
    if low is not None:
        return b.Max(x, low.reshape())
    return x if high is None else b.Min(x, high.reshape())
