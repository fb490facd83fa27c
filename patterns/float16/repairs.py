"""The repairs, by the operator at which each ends. A docstring's first line is for the report."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Callable

from decompose.authoring import Tensor, dtypes
from decompose.errors import Refusal
from decompose.ir.node import Node
from decompose.ir.value import Value
from decompose.patterns.float16.site import LEAST, MOST, Site, number
from decompose.patterns.float16.squares import SquareFinder

__all__ = ["EXACT", "REPAIRS", "Site"]

_LEAST_GUARD = 1e-20  # a smaller one would take too many steps to scale into range
_MASK = 1e8


@dataclasses.dataclass(frozen=True)
class _Guarded:
    """`x + epsilon` or `max(x, epsilon)`."""

    x: Value
    epsilon: float = 0.0
    op: str = "Add"


def _guarded(site: Site, value: Value) -> _Guarded:
    with contextlib.suppress(Refusal):
        node = site.source(value)
        if node.op == "Expand" and value.is_static:  # what reads it may broadcast by itself
            return _guarded(site, node.operands[0])
        pairs = [node.operands, node.operands[::-1]][: 1 + (node.op != "Clip")]
        for pair in pairs if node.op in ("Add", "Max", "Clip") and len(node.inputs) >= 2 else ():
            if len(pair) == 2 and pair[1] is not [*node.inputs, None][2] and pair[1].is_constant:
                site.b.only_if(_LEAST_GUARD <= number(pair[1]) <= 1)
                return _Guarded(pair[0], number(pair[1]), "Add" if node.op == "Add" else "Max")
    return _Guarded(value)


@dataclasses.dataclass(frozen=True)
class _Factored:
    """A number as `factor * unit ** 2 * product(parts)`, with each of them in range."""

    parts: list[Tensor]
    unit: Tensor | None = None
    factor: float = 1.0


def _factored(site: Site, value: Value) -> _Factored:
    """Raises Refusal unless it is a sum of squares, or has a guard that float16 loses."""
    b, guard, unit, factor = site.b, _guarded(site, value), None, 1.0
    share, epsilon = b.constant(1, value.dtype), guard.epsilon
    try:
        factor = SquareFinder(site).summed(guard.x)[2]
        finder, epsilon = SquareFinder(site, math.sqrt(epsilon / factor)), epsilon / factor
        x, unit, _ = finder.summed(guard.x)
        share, epsilon = finder.floor / unit, epsilon / finder.floor**2
        share = share * share
    except Refusal:
        b.only_if(0 < epsilon < LEAST / 2)
        x = site.read(guard.x)
    parts = []
    while 0 < epsilon < LEAST / 2:
        parts.append(step := b.Clip(abs(x), LEAST, 1))
        x, share, epsilon = x / step, LEAST / step * share, epsilon / LEAST
    return _Factored([b.emit(guard.op, x, share * epsilon) if epsilon else x, *parts], unit, factor)


def _scaled(x: Tensor, factor: float) -> Tensor:
    """In steps that are each a normal number."""
    while not LEAST <= abs(factor) <= MOST:
        step = LEAST if abs(factor) < 1 else MOST
        x, factor = x * step, factor / step
    return x * factor


def _root(site: Site, value: Value) -> Tensor:
    found = _factored(site, value)
    root = functools.reduce(operator.mul, map(site.b.Sqrt, found.parts))
    root = _scaled(root, math.sqrt(found.factor))
    return root if found.unit is None else root * found.unit


def root(site: Site, node: Node) -> Tensor:
    """what it takes the root of is divided by its peak first."""
    return _root(site, node.operands[0])


def power(site: Site, node: Node) -> Tensor:
    """what it takes the root of is divided by its peak first."""
    site.b.only_if(abs(exponent := number(node.inputs[1])) == 0.5)
    result = _root(site, node.operands[0])
    return result if exponent > 0 else site.b.Reciprocal(result)


def logarithm(site: Site, node: Node) -> Tensor:
    """its input is divided by its peak first, and the logarithm of that is added."""
    found, b = _factored(site, node.operands[0]), site.b
    total = functools.reduce(operator.add, map(b.Log, found.parts))
    total = total if found.unit is None else total + b.Log(found.unit) * 2
    return total + math.log(found.factor) if found.factor != 1 else total


def quotient(site: Site, node: Node) -> Tensor:
    """it divides in steps, so that its divisor stays in range."""
    found, result = _factored(site, node.operands[1]), site.read(node.operands[0])
    units = [] if found.unit is None else [found.unit] * 2
    return _scaled(
        functools.reduce(operator.truediv, units + found.parts[::-1], result), 1 / found.factor
    )


def mean_square(site: Site, node: Node) -> Tensor:
    """its squares are taken in units of their peak."""
    scaled, unit, factor = SquareFinder(site).summed(node.results[0])
    return _scaled(scaled * unit, factor) * unit


def _by_constant(site: Site, node: Node) -> tuple[Tensor, float]:
    x, constant = node.operands[:: -1 if node.op == "Mul" and node.operands[0].is_constant else 1]
    site.b.only_if(0 < abs(number(constant)) < math.inf)
    return site.read(x), number(constant)


def mask(site: Site, node: Node) -> Tensor:
    """its huge factor becomes infinite, and no longer meets a 0."""
    (x, factor), b = _by_constant(site, node), site.b
    b.only_if(abs(factor) >= _MASK)
    return x * b.Where(b.Equal(x, 0), 0, b.constant(factor, x.dtype))


def scale(site: Site, node: Node) -> Tensor:
    """its constant is applied in steps that are each in range."""
    x, factor = _by_constant(site, node)
    most = dtypes.largest("float16") if node.op == "Mul" else 2 * MOST
    site.b.only_if(LEAST**3 < abs(factor) < MOST**3 and not LEAST / 2 <= abs(factor) <= most)
    step = LEAST if abs(factor) < 1 else MOST
    apply = operator.mul if node.op == "Mul" else operator.truediv
    while not LEAST <= abs(factor) <= MOST:  # powers of two, so that it rounds as before
        x, factor = apply(x, step), factor / step
    return apply(x, factor)


REPAIRS: dict[str, list[Callable[[Site, Node], Tensor]]] = {
    "Div": [scale, quotient],
    "Log": [logarithm],
    "Mul": [mask, scale],
    "Pow": [power],
    "ReduceMean": [mean_square],
    "Sqrt": [root],
}
EXACT = (mask, scale)  # the others round where the user's form may not
