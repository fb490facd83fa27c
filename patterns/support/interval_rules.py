"""How operators bound their float results. Each rule takes the node and its inputs' intervals."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from decompose.ir import dtypes
from decompose.ir.interval import ANYTHING, FINITE, LARGE, Interval, corners, hull
from decompose.ir.node import Node

Rule = Callable[..., Interval]


def any_input(node: Node, *inputs: Interval) -> Interval:
    return hull(inputs)


def padded(
    node: Node, x: Interval, pads: Interval, fill: Interval | None = None, *_: Interval | None
) -> Interval:
    return hull([x, fill or Interval(0, 0)])


def filled(node: Node, shape: Interval) -> Interval:
    return Interval.of(node.attributes.get("value", np.zeros(1)))


def converted(node: Node, x: Interval, *like: Interval) -> Interval:
    """A known end that the new type cannot hold becomes infinite."""
    limit = dtypes.largest(node.results[0].dtype)
    low, high = (math.copysign(math.inf, e) if limit < abs(e) < LARGE else e for e in x[:2])
    return Interval(low, high, x.nan)


def rounded(node: Node, x: Interval) -> Interval:
    return Interval(float(np.floor(x.low)), float(np.ceil(x.high)), x.nan)


def within(low: float, high: float) -> Rule:
    return lambda node, x: Interval(low, high, x.nan)


def periodic(node: Node, x: Interval) -> Interval:
    return Interval(-1, 1, x.nan or x.infinite)


def defined_between(low: float, high: float) -> Rule:
    return lambda node, x: FINITE.or_nan(x.nan) if low <= x.low and x.high <= high else ANYTHING


def shares(node: Node, x: Interval) -> Interval:
    return Interval(0, 1, x.nan or x.infinite)


def negated(node: Node, x: Interval) -> Interval:
    return Interval(-x.high, -x.low, x.nan)


def magnitude(node: Node, x: Interval) -> Interval:
    return Interval(max(x.low, -x.high, 0), max(-x.low, x.high), x.nan)


def rectified(node: Node, x: Interval) -> Interval:
    return corners(lambda end: max(end, 0), x)


def greatest(node: Node, *inputs: Interval) -> Interval:
    return functools.reduce(functools.partial(corners, max), inputs)


def least(node: Node, *inputs: Interval) -> Interval:
    return functools.reduce(functools.partial(corners, min), inputs)


def clipped(
    node: Node, x: Interval, low: Interval | None = None, high: Interval | None = None
) -> Interval:
    """An absent bound is the largest finite number."""
    floor = greatest(node, x, low or Interval(-LARGE, -LARGE))
    return least(node, floor, high or Interval(LARGE, LARGE))


def added(node: Node, *inputs: Interval) -> Interval:
    return functools.reduce(functools.partial(corners, operator.add), inputs)


def subtracted(node: Node, x: Interval, y: Interval) -> Interval:
    return corners(operator.sub, x, y)


def multiplied(node: Node, x: Interval, y: Interval) -> Interval:
    if node.inputs[0] is node.inputs[-1]:
        x = y = magnitude(node, x)
    undefined = (x.infinite and y.has_zero) or (y.infinite and x.has_zero)
    return corners(operator.mul, x, y).or_nan(undefined)


def divided(node: Node, x: Interval, y: Interval) -> Interval:
    divisor = node.operands[-1]
    if y.has_zero and divisor.is_constant and divisor.value.all():
        return ANYTHING if x.infinite else FINITE.or_nan(x.nan or y.nan)
    if y.has_zero:
        return ANYTHING._replace(nan=x.has_zero or x.nan or y.nan or (x.infinite and y.infinite))
    return corners(operator.truediv, x, y)


def inverted(node: Node, x: Interval) -> Interval:
    return divided(node, Interval(1, 1), x)


def remainder(node: Node, x: Interval, y: Interval) -> Interval:
    return FINITE.or_nan(x.nan or y.nan or x.infinite or y.has_zero)


def root(node: Node, x: Interval) -> Interval:
    ends = (end if end == LARGE else math.sqrt(max(end, 0)) for end in x[:2])
    return Interval(next(ends), next(ends), x.nan or x.low < 0)


def logarithm(node: Node, x: Interval, *axes: Interval | None) -> Interval:
    low = -LARGE if x.low > 0 else -math.inf
    return Interval(low, max(x.high, 0), x.nan or x.low < 0)


def exponential(node: Node, x: Interval) -> Interval:
    reach = math.log(dtypes.largest(node.results[0].dtype))
    high = math.exp(x.high) if x.high < reach else math.inf
    return Interval(math.exp(min(x.low, 0)) if x.low > -reach else 0, high, x.nan)


def hyperbolic(node: Node, x: Interval) -> Interval:
    high = exponential(node, magnitude(node, x)).high
    return Interval(-high, high, x.nan)


def power(node: Node, x: Interval, y: Interval) -> Interval:
    if y.low != y.high or not math.isfinite(y.low):  # as exp(y * log(x)), it may overflow
        largest = max(abs(math.log(end)) for end in x[:2]) if x.low > 0 else math.inf
        high = exponential(node, Interval(0, largest * magnitude(node, y).high)).high
        return Interval(0, high, x.nan or y.nan) if x.low > 0 else ANYTHING
    size, whole = magnitude(node, x), y.low == int(y.low)
    high = math.inf if (x.infinite if y.low >= 0 else x.has_zero) else LARGE
    low = min(size.low, 1) ** y.low if y.low > 0 else 0
    signed = x.low < 0 and whole and y.low % 2
    return Interval(-high if signed else low, high, x.nan or (x.low < 0 and not whole))


def summed(node: Node, x: Interval, *axes: Interval | None) -> Interval:
    low, high = (min(x.low, -LARGE) if x.low < 0 else 0), max(x.high, LARGE) if x.high > 0 else 0
    return Interval(low, high, x.nan or (low, high) == (-math.inf, math.inf))


def averaged(node: Node, x: Interval, *axes: Interval | None) -> Interval:
    """Padding may count as zeros."""
    return hull([x, Interval(0, 0)]).or_nan(x[:2] == (-math.inf, math.inf))


def norm(node: Node, x: Interval, *axes: Interval | None) -> Interval:
    return Interval(0, math.inf if x.infinite else LARGE, x.nan)


def positive(node: Node, x: Interval) -> Interval:
    return Interval(0, max(x.high, LARGE), x.nan)
