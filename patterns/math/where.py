"""Where. The branch not taken may hold inf or NaN, which a product with 0 does not erase."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.support.elementwise import (
    number_type,
    operands,
    require_finite_constants,
    require_float,
    require_integer,
)
from decompose.patterns.support.index_math import numbered


def _case(d: Draw, dtype: np.dtype) -> Case:
    shape = d.shape()
    condition, x, y = (d.choice(shape, d.broadcastable(shape)) for _ in range(3))
    branches = [d.maybe_fixed(d.array(dims, dtype)) for dims in (x, y)]
    return d.case(d.array(condition, bool), *branches)


@cases("Where")
def where_cases(d: Draw) -> Case:
    return _case(d, number_type(d))


@pattern("Where", draw=lambda d: d.case(*operands(d, np.dtype(bool), 3)))
def where_by_logic(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """(condition and x) or (not condition and y)"""
    b.require(x.dtype == bool, "the type must be bool")
    return (condition & x) | (~condition & y)


@pattern("Where")
def where_by_difference(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """y + condition * (x - y), which is exact even where integers wrap"""
    require_integer(b, x)
    return y + condition.cast(x.dtype) * (x - y)


def _require_gather(b: Builder) -> None:
    # Without one, Gather is itself lowered to a larger Where.
    has_one = b.conditions.lists_any("Gather", "GatherElements", "GatherND")
    b.require(has_one, "the target must have Gather")


def _two_numbers(d: Draw) -> Case:
    x, y = (Fixed(np.float32(d.choice(0, 1, -1e9, -np.inf))) for _ in range(2))
    return d.case(d.array(d.shape(), bool), x, y)


@pattern("Where", draw=_two_numbers)
def where_by_table(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """[y, x][condition], for two constant numbers"""
    _require_gather(b)
    b.require(x.value.ndim == y.value.ndim == 0, "both branches must be scalars")
    return b.constant(np.stack([y.value, x.value])).take(condition.cast(np.int32))


@pattern("Where")
def where_by_gather(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """gather each element from x and y laid end to end"""
    _require_gather(b)
    in_y, in_x = math.prod(y.shape), math.prod(x.shape)
    b.require(in_x and in_y, "the branches must not be empty")
    b.require(in_x + in_y < 2**31, "the branches must be small enough for int32 indices")
    b.reserve(nbytes=4 * math.prod(np.broadcast_shapes(x.shape, y.shape)))
    from_y = numbered(b, y.shape, np.int32)
    from_x = numbered(b, x.shape, np.int32, in_y)
    both = b.concat([y.reshape(in_y), x.reshape(in_x)], 0)
    gaps = in_y if x.shape == y.shape else from_x - from_y
    return both.take(condition.cast(np.int32) * gaps + from_y)


@pattern("Where", finite=True)
def where_by_mask(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """condition * x + (1 - condition) * y"""
    require_float(b, x)
    require_finite_constants(b, x, y)
    mask = condition.cast(x.dtype)
    return mask * x + (1 - mask) * y


@pattern("Where", finite=True, takes_infinity=True)
def where_by_min_max(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """max(min(x, gate), min(y, -gate)), where the gate is inf or -inf

    It takes infinite branches, but a NaN in either one comes through.
    """
    require_float(b, x)
    known = [branch.value for branch in (x, y) if branch.is_constant]
    b.require(not any(np.isnan(array).any() for array in known), "no branch may hold NaN")
    gate = (condition.cast(x.dtype) - 0.5) * np.inf
    return b.Max(b.Min(x, gate), b.Min(y, -gate))
