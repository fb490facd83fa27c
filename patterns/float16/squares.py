"""Sums of squares, held as a moderate number times the square of a unit near their peak.

A square overflows float16 from 256, and vanishes below 2e-4.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence

from decompose.authoring import Tensor
from decompose.errors import Refusal
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.value import Value
from decompose.patterns.float16.site import LEAST, MOST, Site, number
from decompose.patterns.support.axis_rules import reduced_axes

_MAX_DEPTH = 12


@dataclasses.dataclass(frozen=True)
class Squares:
    """(scaled * unit ** 2) * factor. With no `scaled` it is a lone square, of any `unit`."""

    unit: Tensor
    scaled: Tensor | None = None
    factor: float = 1.0

    def in_units_of(self, unit: Tensor) -> Tensor:
        share = self.unit / unit
        return share * share if self.scaled is None else self.scaled * share * share

    @property
    def peak(self) -> Tensor:
        return abs(self.unit) if self.scaled is None else self.unit


class SquareFinder:
    """No unit that it makes is below `floor`."""

    def __init__(self, site: Site, floor: float = LEAST) -> None:
        self._site, self._b, self.floor = site, site.b, min(max(floor, LEAST), 1.0)

    def summed(self, value: Value) -> tuple[Tensor, Tensor, float]:
        """(scaled, unit, factor). Raises Refusal if `value` is no sum of squares."""
        found = self._find(value, 0)
        if found.scaled is None:
            unit = self._unit(found.peak)
            return found.in_units_of(unit), unit, found.factor
        return found.scaled, found.unit, found.factor

    def _unit(self, peak: Tensor) -> Tensor:
        return self._b.Clip(peak, self.floor, MOST)

    def _find(self, value: Value, depth: int) -> Squares:
        self._b.only_if(depth < _MAX_DEPTH)
        site, node = self._site, self._site.source(value)
        if (root := squared(node)) is not None:
            self._b.only_if(not self._is_scaled(root))
            return Squares(site.read(root))

        def inner(index: int) -> Squares:
            return self._find(node.operands[index], depth + 1)

        constants = [index for index, own in enumerate(node.operands) if own.is_constant]
        if node.op in ("ReduceSum", "ReduceMean"):
            return self._reduced(inner(0), node, node.op)
        if node.op == "ReduceSumSquare":
            return self._reduced(Squares(site.read(node.operands[0])), node, "ReduceSum")
        if node.op == "Add":
            return self._added(inner(0), inner(1))
        if node.op == "Sub":
            return self._variance(node)
        if (node.op, constants) in (("Mul", [0]), ("Mul", [1]), ("Div", [1])):
            factor, found = number(node.operands[constants[0]]), inner(1 - constants[0])
            self._b.only_if(0 < factor < math.inf)
            factor = found.factor * factor ** (-1 if node.op == "Div" else 1)
            return dataclasses.replace(found, factor=factor)
        if node.op == "MatMul" and len(constants) == 1:
            return self._weighted(
                inner(1 - constants[0]), node.operands[constants[0]], constants[0]
            )
        if node.op in ("Max", "Relu") and all(not number(own) for own in node.operands[1:]):
            return inner(0)
        moves = has(node.op, Trait.MOVES) and info_of(node.op).copies == slice(1)
        self._b.only_if(moves and len(node.outputs) == 1)
        return self._moved(inner(0), lambda x: site.again(node, x))

    def _is_scaled(self, value: Value) -> bool:
        """Whether it has been divided by such a unit already, as in a model rewritten before."""
        with contextlib.suppress(Refusal):
            quotient = self._site.source(value)
            unit = self._site.source(quotient.operands[-1])
            return (quotient.op, unit.op) == ("Div", "Clip") and number(unit.inputs[-1]) == MOST
        return False

    def _reduced(self, found: Squares, node: Node, op: str) -> Squares:
        axes = reduced_axes(node)
        self._b.only_if(axes and all(node.operands[0].size(axis) for axis in axes))
        whole = self._moved(found, lambda x: x)
        unit = self._unit(whole.peak.max(axes, keepdims=True))
        total = self._b.emit(op, whole.in_units_of(unit), axes, keepdims=1)
        result = Squares(unit, total, found.factor)
        return (
            result
            if node.attributes["keepdims"]
            else self._moved(result, lambda x: x.squeeze(axes))
        )

    def _added(self, one: Squares, other: Squares) -> Squares:
        ratio = other.factor / one.factor
        self._b.only_if(1 / 64 <= ratio <= 64)
        unit = self._unit(self._b.Max(one.peak, other.peak))
        return Squares(unit, one.in_units_of(unit) + other.in_units_of(unit) * ratio, one.factor)

    def _weighted(self, found: Squares, weights: Value, position: int) -> Squares:
        """A filter bank. The unit is below the peak, so that weak bands keep their digits."""
        axis = -1 if position else -2
        self._b.only_if(weights.rank == 2 and found.unit.rank >= 2 and weights.value.min() >= 0)
        total = float(weights.value.sum(1 - position).max())
        self._b.only_if(total)
        boost = 2.0 ** min(math.floor(math.log2(MOST / total) / 2), 6)
        whole = self._moved(found, lambda x: x)
        unit = self._unit(whole.peak.max(axis, keepdims=True) * (1 / boost))
        x, bank = whole.in_units_of(unit), self._site.read(weights)
        return Squares(unit, x @ bank if position else bank @ x, found.factor)

    def _variance(self, node: Node) -> Squares:
        """mean(x^2) - mean(x)^2, which cancels, as mean((x - mean(x))^2)."""
        site = self._site
        of_squares, of_mean = map(site.source, node.operands)
        self._b.only_if(of_squares.op == "ReduceMean" and squared(of_mean))
        x, mean = squared(site.source(of_squares.operands[0])), site.source(of_mean.operands[0])
        self._b.only_if(mean.op == "ReduceMean" and mean.operands[0] is x)
        axes: Sequence[int] = reduced_axes(mean)
        self._b.only_if(axes == reduced_axes(of_squares))
        self._b.only_if(mean.attributes == of_squares.attributes)
        data = site.read(mean.operands[0])
        return self._reduced(Squares(data - data.mean(axes, keepdims=True)), mean, "ReduceMean")

    def _moved(self, found: Squares, move: Callable[[Tensor], Tensor]) -> Squares:
        if found.scaled is None:
            return Squares(move(found.unit), None, found.factor)
        unit = found.unit
        if unit.dims != found.scaled.dims:
            unit = unit.expand(*found.scaled.extents)
        return Squares(move(unit), move(found.scaled), found.factor)


def squared(node: Node) -> Value | None:
    """The x of x * x, or of x ** 2."""
    if node.op == "Mul" and node.inputs[0] is node.inputs[1]:
        return node.inputs[0]
    exponent = node.inputs[1] if node.op == "Pow" else None
    if exponent is not None and exponent.is_constant and exponent.value.tolist() in (2, [2]):
        return node.inputs[0]
    return None
