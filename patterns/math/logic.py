"""And, Or, Xor and Not."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.support.elementwise import operands


@cases("And", "Or", "Xor", "Not")
def logic_cases(d: Draw) -> Case:
    return d.case(*operands(d, np.dtype(bool), 1 if d.op == "Not" else 2))


@pattern("And", "Or")
def logic_by_de_morgan(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """not (not x or not y), and its dual"""
    return ~b.emit("Or" if b.op == "And" else "And", ~x, ~y)


@pattern("And", "Or")
def logic_by_counting(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x * y or x + y as numbers, cast back"""
    ones, others = x.cast(np.float32), y.cast(np.float32)
    return (ones * others if b.op == "And" else ones + others).cast(bool)


@pattern("Xor")
def xor_by_equal(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """not (x == y)"""
    return ~b.Equal(x, y)


@pattern("Xor")
def xor_by_and_or(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """(x or y) and not (x and y)"""
    return (x | y) & ~(x & y)


@pattern("Xor")
def xor_by_difference(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x - y as numbers, cast back"""
    return (x.cast(np.float32) - y.cast(np.float32)).cast(bool)


@pattern("Not")
def not_by_xor(b: Builder, x: Tensor) -> Tensor:
    """x xor true"""
    return b.Xor(x, True)


@pattern("Not")
def not_by_less(b: Builder, x: Tensor) -> Tensor:
    """x < 0.5 as a number"""
    return x.cast(np.float32) < 0.5
