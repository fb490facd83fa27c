"""Arithmetic on sizes that an exporter wrote in float64, as fractions of integers.

float32 would not do: it takes 0.7 for another number, and counts only to 2**24.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Container
from fractions import Fraction

import numpy as np

from decompose.authoring import Builder, Tensor, bounds_of
from decompose.errors import Refusal
from decompose.ir.node import Links, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.value import Value

_MAX_DENOMINATOR = 1024  # so that sizes up to two million survive a device that narrows int64
_SMALL = 2**20  # an integer within this is as safe as a size
_MAX_REACH = 2**51  # below it, all that float64 has rounded off is under half of 1 / denominator
_MAX_CONSTANT, _MAX_DEPTH = 64, 64  # elements, and nodes in a row
_MAX_FLOAT_STEPS = 4  # they stay within float32's own rounding, and within its range
_ROUNDINGS = ("Floor", "Ceil", "Round")


@dataclasses.dataclass(frozen=True)
class _Ratio:
    """`top / bottom`. The float64 equals it wherever a float can, and is else next to it."""

    top: Tensor
    bottom: int
    reach: int  # the most that the size of `top` can be
    roundings: int = 0  # how many lie behind the float64

    def over(self, bottom: int) -> _Ratio:
        factor = bottom // self.bottom
        return _Ratio(self.top * factor, bottom, self.reach * factor, self.roundings)


class SizeArithmetic:
    """Looks back from one node. Its methods raise Refusal where the result might differ."""

    def __init__(self, b: Builder, links: Links, sizes: Container[Value], kept: Container[Node]):
        self.b, self._links, self._sizes, self._kept = b, links, sizes, kept
        self.inputs: dict[Value, Tensor] = {}
        self._ratios: dict[Value, _Ratio] = {}
        self._depth = self._float_steps = 0

    def result_of(self, node: Node) -> Tensor:
        """For a node that reads float64 and gives another type."""
        b, result = self.b, node.results[0]
        if has(node.op, Trait.COMPARES):
            sides = self._alike(node.operands)
            b.only_if(not all(side.roundings for side in sides))
            return b.emit(node.op, *(side.top for side in sides))
        b.only_if(has(node.op, Trait.CASTS))
        if result.dtype.kind in "iu":
            return self._whole(node.operands[0]).cast(result.dtype)
        b.only_if(result.dtype == np.float32)
        if not result.exactness:
            return self._float(node.operands[0])
        x = self._ratio(node.operands[0])
        b.only_if(not x.roundings)
        return x.top.cast(np.float32) / x.bottom

    def _whole(self, value: Value) -> Tensor:
        """Rounded towards zero."""
        rounding = self._source(value) if self._source(value).op in _ROUNDINGS else None
        quotient = self._source(rounding.operands[0] if rounding else value)
        if quotient.op != "Div" or quotient.operands[1].is_constant:
            x = self._ratio(value)
            return x.top / x.bottom
        # Only here may a size divide: the Cast leaves undefined what a size of 0 would give.
        top, bottom = self._alike(quotient.operands)
        self.b.only_if(not top.roundings and not bottom.roundings)
        divisor = bottom.top + self.b.Equal(bottom.top, 0).cast(np.int64)
        return _rounded(self.b, rounding.op, top.top, divisor) if rounding else top.top / divisor

    def _float(self, value: Value) -> Tensor:
        """In float32, by a few steps in which nothing can cancel."""
        try:
            x = self._ratio(value)
            self.b.only_if(x.reach < 2**34 * x.bottom)
            return x.top.cast(np.float32) / x.bottom
        except Refusal:
            pass
        if value.is_constant:
            self.b.only_if(((abs(value.value) > 1e-6) & (abs(value.value) < 1e6)).all())
            return self.b.constant(value.value, np.float32)
        node, self._float_steps = self._source(value), self._float_steps + 1
        self.b.only_if(node.op in ("Mul", "Div", "Reciprocal", "Sqrt"))
        self.b.only_if(self._float_steps < _MAX_FLOAT_STEPS)
        return self.b.emit(node.op, *map(self._float, node.operands))

    def _source(self, value: Value) -> Node:
        node = self._links.producer(value)
        if node is None or node in self._kept:
            raise Refusal("")
        return node

    def _read(self, value: Value) -> Tensor:
        if value.is_constant:
            return self.b.adopt(value)
        return self.inputs.setdefault(value, self.b.adopt(value))

    def _ratio(self, value: Value) -> _Ratio:
        if value not in self._ratios:
            self.b.only_if(self._depth < _MAX_DEPTH)
            self._depth += 1
            try:
                x = self._constant(value) if value.is_constant else self._computed(value)
            finally:
                self._depth -= 1
            self._ratios[value] = self._within_limits(x)
        return self._ratios[value]

    def _within_limits(self, x: _Ratio) -> _Ratio:
        self.b.only_if(x.bottom <= _MAX_DENOMINATOR and x.reach * (x.roundings + 1) < _MAX_REACH)
        return x

    def _alike(self, values: list[Value]) -> list[_Ratio]:
        """Over one denominator."""
        ratios = list(map(self._ratio, values))
        bottom = math.lcm(*(x.bottom for x in ratios))
        return [self._within_limits(x.over(bottom)) for x in ratios]

    def _numbers(self, value: Value) -> list[Fraction]:
        self.b.only_if(value.known_elements <= _MAX_CONSTANT and np.isfinite(value.value).all())
        return [Fraction(number) for number in value.value.ravel().tolist()]

    def _stated(self, numbers: list[Fraction], shape: tuple[int, ...]) -> _Ratio:
        bottom = math.lcm(*(number.denominator for number in numbers))
        tops = [int(number * bottom) for number in numbers]
        reach = max(map(abs, tops), default=0)
        self.b.only_if(bottom <= _MAX_DENOMINATOR and reach < _MAX_REACH)
        top = self.b.constant(np.array(tops, np.int64).reshape(shape))
        return _Ratio(top, bottom, reach, int(bottom.bit_count() > 1))

    def _constant(self, value: Value) -> _Ratio:
        return self._stated(self._numbers(value), value.shape)

    def _factor(self, value: Value) -> _Ratio:
        """A constant such as 0.9, if each product with it rounds as one with 9/10 would."""
        given = self._numbers(value)
        meant = [number.limit_denominator(_MAX_DENOMINATOR) for number in given]
        self.b.only_if(all(abs(a - b) * 2**54 <= abs(b) for a, b in zip(given, meant)))
        return self._stated(meant, value.shape)

    def _computed(self, value: Value) -> _Ratio:
        b, node = self.b, self._source(value)
        if has(node.op, Trait.CASTS):
            return self._integer(node.operands[0])
        if node.op in ("Mul", "Div"):
            return self._product(node)
        if node.op in _ROUNDINGS:
            x = self._ratio(node.operands[0])
            whole = x.top if x.bottom == 1 else _rounded(b, node.op, x.top, x.bottom)
            return _Ratio(whole, 1, x.reach // x.bottom + 1)
        if node.op in ("Add", "Sub"):
            x, y = self._alike(node.operands)
            b.only_if(not (x.roundings and y.roundings))  # 0.1 + 0.2 is not the float next to 0.3
            roundings = x.roundings + y.roundings
            top = b.emit(node.op, x.top, y.top)
            return _Ratio(top, x.bottom, x.reach + y.reach, roundings + bool(roundings))
        return self._copied(node, value)

    def _integer(self, source: Value) -> _Ratio:
        if source.element == np.float64:
            return self._ratio(source)
        if (bounds := bounds_of(source)) is None:
            raise Refusal("")
        reach = max(map(abs, bounds))
        self.b.only_if(source in self._sizes or reach <= _SMALL)
        return _Ratio(self._read(source).cast(np.int64), 1, reach)

    def _product(self, node: Node) -> _Ratio:
        first, second = node.operands
        if node.op == "Div":
            self.b.only_if(second.is_constant and second.value.all())
            self._ratio(second)
            inverses = [1 / number for number in self._numbers(second)]
            x, y = self._ratio(first), self._stated(inverses, second.shape)
        else:
            x, y = (self._factor(v) if v.is_constant else self._ratio(v) for v in node.operands)
        for rounded, other in ((x, y), (y, x)):
            # n / 49 * 49 can be below n. Only a power of two keeps a rounded number as it is.
            if rounded.roundings and not rounded.top.is_constant:
                self.b.only_if(not other.roundings and _is_power_of_two(other.top))
        roundings = x.roundings + y.roundings
        return _Ratio(x.top * y.top, x.bottom * y.bottom, x.reach * y.reach, 2 * roundings)

    def _copied(self, node: Node, value: Value) -> _Ratio:
        """By a node that picks among its data, or changes only their signs."""
        copies = slice(None) if node.op in ("Abs", "Neg", "Clip") else info_of(node.op).copies
        if copies is None:
            raise Refusal("")
        positions = [i for i in range(len(node.inputs))[copies] if node.inputs[i] is not None]
        data = [v for i, v in enumerate(node.inputs) if v is not None and i in positions]
        ratios = dict(zip(positions, self._alike(data)))
        inputs = [
            ratios[index].top if index in ratios else None if v is None else self._read(v)
            for index, v in enumerate(node.inputs)
        ]
        self.b.only_if(not node.op.startswith("Reduce") or data[0].is_static)  # or it may be empty
        tops = self.b.emit_many(node.op, len(node.outputs), *inputs, **node.attributes)
        parts = list(ratios.values())
        reach, roundings = max(x.reach for x in parts), max(x.roundings for x in parts)
        return _Ratio(tops[node.outputs.index(value)], parts[0].bottom, reach, roundings)


def _is_power_of_two(x: Tensor) -> bool:
    return x.is_constant and all(number.bit_count() == 1 for number in x.value.ravel().tolist())


def _rounded(b: Builder, op: str, top: Tensor, bottom: Tensor | int) -> Tensor:
    if op == "Ceil":
        return -_rounded(b, "Floor", -top, bottom)
    if op == "Floor":
        return (top - b.Mod(top, bottom)) / bottom
    shifted = top * 2 + bottom
    nearest = _rounded(b, "Floor", shifted, bottom * 2)
    is_tie = b.Equal(nearest * (bottom * 2), shifted).cast(np.int64)
    return nearest - is_tie * b.Mod(nearest, 2)  # to the even one
