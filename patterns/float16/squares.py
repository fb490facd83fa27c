"""Sums of squares, held as a moderate number times the square of a unit near their peak.

A square overflows float16 from 256, and vanishes below 2e-4.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable

from decompose.authoring import Tensor
from decompose.errors import Refusal
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.site import Site, Step
from decompose.patterns.support.axis_rules import reduced_axes

# A device may divide by multiplying with the inverse, so both must be normal numbers.
LEAST, MOST = 2.0**-13, 2.0**13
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

    def __init__(self, b: Site, floor: float = LEAST) -> None:
        self._b, self.floor = b, min(max(floor, LEAST), 1.0)

    def summed(self, x: Tensor | Step) -> tuple[Tensor, Tensor, float]:
        """(scaled, unit, factor). Raises Refusal if `x` is no sum of squares."""
        found = self._find(x if isinstance(x, Step) else self._b.source(x), 0)
        if found.scaled is None:
            unit = self._unit(found.peak)
            return found.in_units_of(unit), unit, found.factor
        return found.scaled, found.unit, found.factor

    def _unit(self, peak: Tensor) -> Tensor:
        return self._b.Clip(peak, self.floor, MOST)

    def _find(self, step: Step, depth: int) -> Squares:
        b, op, inputs = self._b, step.op, step.inputs
        b.only_if(depth < _MAX_DEPTH and step.outputs[0].element in ("float32", "float16"))
        if (root := squared(step)) is not None:
            b.only_if(not self._is_scaled(root))
            return Squares(root)

        def inner(index: int) -> Squares:
            return self._find(b.source(inputs[index]), depth + 1)

        constants = [index for index, x in enumerate(inputs) if x is not None and x.is_constant]
        if op in ("ReduceSum", "ReduceMean"):
            return self._reduced(inner(0), step.node, op)
        if op == "ReduceSumSquare":
            return self._reduced(Squares(inputs[0]), step.node, "ReduceSum")
        if op == "Add":
            return self._added(inner(0), inner(1))
        if op == "Sub":
            return self._variance(step)
        if (op, constants) in (("Mul", [0]), ("Mul", [1]), ("Div", [1])):
            factor, found = number(inputs[constants[0]]), inner(1 - constants[0])
            b.only_if(0 < factor < math.inf)
            factor = found.factor * factor ** (-1 if op == "Div" else 1)
            return dataclasses.replace(found, factor=factor)
        if op == "MatMul" and len(constants) == 1:
            return self._weighted(inner(1 - constants[0]), inputs[constants[0]], constants[0])
        if op in ("Max", "Relu") and not any(map(number, inputs[1:])):
            return inner(0)
        b.only_if(has(op, Trait.MOVES) and info_of(op).copies == slice(1) and not step.outputs[1:])
        return self._moved(inner(0), lambda x: b.again(step, x))

    def _is_scaled(self, x: Tensor) -> bool:
        """Whether it has been divided by such a unit already, as in a model rewritten before."""
        with contextlib.suppress(Refusal):
            unit = self._b.source(self._b.source(x, "Div").inputs[1], "Clip")
            return number(unit.inputs[-1]) == MOST
        return False

    def _reduced(self, found: Squares, node: Node, op: str) -> Squares:
        axes = reduced_axes(node)
        self._b.only_if(axes and all(node.operands[0].size(axis) for axis in axes))
        whole = self._moved(found, lambda x: x)
        unit = self._unit(whole.peak.max(axes, keepdims=True))
        total = self._b.emit(op, whole.in_units_of(unit), axes, keepdims=1)
        result = Squares(unit, total, found.factor)
        return (
            self._moved(result, lambda x: x.squeeze(axes))
            if not node.attributes["keepdims"]
            else result
        )

    def _added(self, one: Squares, other: Squares) -> Squares:
        ratio = other.factor / one.factor
        self._b.only_if(1 / 64 <= ratio <= 64)
        unit = self._unit(self._b.Max(one.peak, other.peak))
        return Squares(unit, one.in_units_of(unit) + other.in_units_of(unit) * ratio, one.factor)

    def _weighted(self, found: Squares, weights: Tensor, position: int) -> Squares:
        """A filter bank. The unit is below the peak, so that weak bands keep their digits."""
        axis = -1 if position else -2
        self._b.only_if(weights.rank == 2 and found.unit.rank >= 2 and weights.value.min() >= 0)
        total = float(weights.value.sum(1 - position).max())
        self._b.only_if(total)
        boost = 2.0 ** min(math.floor(math.log2(MOST / total) / 2), 6)
        whole = self._moved(found, lambda x: x)
        unit = self._unit(whole.peak.max(axis, keepdims=True) * (1 / boost))
        x = whole.in_units_of(unit)
        return Squares(unit, x @ weights if position else weights @ x, found.factor)

    def _variance(self, step: Step) -> Squares:
        """mean(x^2) - mean(x)^2, which cancels, as mean((x - mean(x))^2)."""
        b = self._b
        of_squares, of_mean = b.source(step.inputs[0], "ReduceMean"), b.source(step.inputs[1])
        b.only_if(squared(of_mean) is not None)
        x, mean = (
            squared(b.source(of_squares.inputs[0])),
            b.source(of_mean.inputs[0], "ReduceMean"),
        )
        axes = reduced_axes(mean.node)
        b.only_if(mean.inputs[0] is x and axes == reduced_axes(of_squares.node))
        b.only_if(mean.attributes == of_squares.attributes)
        centred = mean.inputs[0] - mean.inputs[0].mean(axes, keepdims=True)
        return self._reduced(Squares(centred), mean.node, "ReduceMean")

    def _moved(self, found: Squares, move: Callable[[Tensor], Tensor]) -> Squares:
        if found.scaled is None:
            return Squares(move(found.unit), None, found.factor)
        unit = found.unit
        if unit.dims != found.scaled.dims:
            unit = unit.expand(*found.scaled.extents)
        return Squares(move(unit), move(found.scaled), found.factor)


def squared(step: Step) -> Tensor | None:
    """The x of x * x, or of x ** 2."""
    x, y = step.inputs[0], step.inputs[-1]
    twice = step.op == "Pow" and y.is_constant and y.value.tolist() in (2, [2])
    return x if twice or (step.op == "Mul" and x is y) else None


def number(x: Tensor | None) -> float:
    """Raises Refusal for anything but a constant of one element."""
    if x is None or not x.is_constant or x.known_elements != 1:
        raise Refusal("")
    return float(x.value.item())
