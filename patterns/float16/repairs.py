"""Repairs of the model's own arithmetic, by the operator at which each ends."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import operator

import numpy as np

from decompose.authoring import Purpose, Site, Tensor, dtypes, pattern
from decompose.errors import Refusal
from decompose.ir.op_info import info_of
from decompose.patterns.cases import float16 as drawn
from decompose.patterns.float16.squares import LEAST, MOST, SquareFinder, number

_LEAST_GUARD = 1e-20  # a smaller one would take too many steps to scale into range
_MASK = 1e8
_LARGEST_GRID = 2.0**12  # a larger one, or a single number, may be there to round
_MOST_STEPS = 64
_repair = functools.partial(pattern, purpose=Purpose.FLOAT16)


def _guarded(b: Site, x: Tensor) -> tuple[Tensor, float, str]:
    """(y, epsilon, op) of `y + epsilon` or `max(y, epsilon)`. Anything else has an epsilon of 0."""
    with contextlib.suppress(Refusal):
        step = b.source(x, "Add", "Clip", "Expand", "Max")
        if step.op == "Expand" and x.is_static:  # what reads it may broadcast by itself
            return _guarded(b, step.inputs[0])
        b.only_if(step.op != "Expand" and step.inputs[1:] and step.inputs[2:] in ([], [None]))
        for y, guard in [step.inputs[:2], step.inputs[1::-1]][: 1 + (step.op != "Clip")]:
            if guard is not None and guard.is_constant:
                b.only_if(_LEAST_GUARD <= number(guard) <= 1)
                return y, number(guard), "Add" if step.op == "Add" else "Max"
    return x, 0.0, "Add"


@dataclasses.dataclass(frozen=True)
class _Factored:
    """A number as `factor * unit ** 2 * product(parts)`, with each of them in range."""

    parts: list[Tensor]
    unit: Tensor | None = None
    factor: float = 1.0


def _factored(b: Site, value: Tensor) -> _Factored:
    """Raises Refusal unless it is a sum of squares, or has a guard that float16 loses."""
    b.only_if(value.dtype in ("float32", "float16"))
    (x, epsilon, op), unit, factor = _guarded(b, value), None, 1.0
    share = b.constant(1, value.dtype)
    try:
        factor = SquareFinder(b).summed(x)[2]
        finder, epsilon = SquareFinder(b, math.sqrt(epsilon / factor)), epsilon / factor
        x, unit, _ = finder.summed(x)
        share, epsilon = finder.floor / unit, epsilon / finder.floor**2
        share = share * share
    except Refusal:
        b.only_if(0 < epsilon < LEAST / 2)
    parts = []
    while 0 < epsilon < LEAST / 2:
        parts.append(step := b.Clip(abs(x), LEAST, 1))
        x, share, epsilon = x / step, LEAST / step * share, epsilon / LEAST
    return _Factored([b.emit(op, x, share * epsilon) if epsilon else x, *parts], unit, factor)


def _scaled(x: Tensor, factor: float) -> Tensor:
    """In steps that are each a normal number."""
    while not LEAST <= abs(factor) <= MOST:
        step = LEAST if abs(factor) < 1 else MOST
        x, factor = x * step, factor / step
    return x * factor


@_repair("Sqrt(x)", "Pow(x, 0.5)", "Pow(x, -0.5)", rounds=True, draw=drawn.of_squares)
def root_in_units(b: Site, x: Tensor) -> Tensor:
    """what it takes the root of is divided by its peak first."""
    found = _factored(b, x)
    root = functools.reduce(operator.mul, map(b.Sqrt, found.parts))
    root = _scaled(root, math.sqrt(found.factor))
    root = root if found.unit is None else root * found.unit
    return b.Reciprocal(root) if "-" in b.op else root


@_repair("Log(x)", rounds=True, draw=drawn.of_squares)
def logarithm_in_units(b: Site, x: Tensor) -> Tensor:
    """its input is divided by its peak first, and the logarithm of that is added."""
    found = _factored(b, x)
    total = functools.reduce(operator.add, map(b.Log, found.parts))
    total = total if found.unit is None else total + b.Log(found.unit) * 2
    return total + math.log(found.factor) if found.factor != 1 else total


@_repair("ReduceMean(x, axes=None, **_)", rounds=True, draw=drawn.mean_square)
def mean_square_in_units(b: Site, x: Tensor, axes: Tensor | None) -> Tensor:
    """its squares are taken in units of their peak."""
    b.only_if(x.dtype in ("float32", "float16"))
    scaled, unit, factor = SquareFinder(b).summed(b.root)
    return _scaled(scaled * unit, factor) * unit


@_repair("Mul(x, factor)", draw=drawn.by_constant(-1e9, -3e38))
def mask_meets_no_zero(b: Site, x: Tensor, factor: Tensor) -> Tensor:
    """its huge factor becomes infinite, and no longer meets a 0."""
    b.only_if(x.dtype == "float32" and _MASK <= abs(number(factor)) < math.inf)
    return x * b.Where(b.Equal(x, 0), 0, factor)


@_repair("Mul(x, factor)", "Div(x, factor)", draw=drawn.by_constant(1e-6, 65535, 3e7))
def scale_in_steps(b: Site, x: Tensor, factor: Tensor) -> Tensor:
    """its constant is applied in steps that are each in range."""
    left, divides = number(factor), b.root.op == "Div"
    most = 2 * MOST if divides else dtypes.largest("float16")
    b.only_if(x.dtype in ("float32", "float16") and not LEAST / 2 <= abs(left) <= most)
    b.only_if(LEAST**3 < abs(left) < MOST**3)
    step, apply = LEAST if abs(left) < 1 else MOST, operator.truediv if divides else operator.mul
    while not LEAST <= abs(left) <= MOST:  # powers of two, so that it rounds as before
        x, left = apply(x, step), left / step
    return apply(x, left)


@_repair("Div(x, y)", rounds=True, draw=drawn.of_squares)
def quotient_in_steps(b: Site, x: Tensor, y: Tensor) -> Tensor:
    """it divides in steps, so that its divisor stays in range."""
    found = _factored(b, y)
    units = [] if found.unit is None else [found.unit] * 2
    return _scaled(
        functools.reduce(operator.truediv, units + found.parts[::-1], x), 1 / found.factor
    )


@_repair("Sub(total, grid)", rounds=True, draw=drawn.displaced_grid)
def steps_without_their_grid(b: Site, total: Tensor, grid: Tensor) -> Tensor:
    """it is the sum of the steps from a grid, whose coordinates would round them away."""
    b.only_if(grid.is_constant and grid.known_elements and not total.is_constant)
    b.only_if(total.dtype == "float32" and total.dims == b.result.dims)
    b.only_if(np.ptp(grid.value) > 0 and abs(grid.value).max() <= _LARGEST_GRID)
    steps: list[Tensor] = []
    while not (total.is_constant and np.array_equal(total.value, grid.value)):
        terms = b.source(total, "Add").inputs
        earlier = [term.is_constant or bool(b.maybe_source(term, "Add")) for term in terms]
        total, step = terms[::-1] if earlier == [False, True] else terms
        steps.insert(0, step)
        b.only_if(step.dims == b.result.dims and len(steps) <= _MOST_STEPS)
    return functools.reduce(operator.add, steps)


@pattern("Exp(x)", purpose=Purpose.WRONG_VALUES, finite=True)
def clipped_where_flat(b: Site, x: Tensor) -> Tensor:
    """its input is clipped where the result no longer changes."""
    low, high = info_of(b.root.op).flat_outside or (-math.inf, math.inf)
    wrong = [span for op, *span in b.conditions.wrong_values if op == b.root.op]
    b.only_if(x.dtype in ("float32", "float16") and all(z < low or high < a for a, z in wrong))
    ends = clip.inputs[1:] if (clip := b.maybe_source(x, "Clip")) else []
    is_clipped = len(ends) == 2 and all(v is not None and low <= number(v) <= high for v in ends)
    b.only_if(all(math.isfinite(min(map(abs, span))) for span in wrong))  # a Clip gives no infinity
    b.only_if(not is_clipped and (wrong or b.conditions.operators is None))
    return b.again(b.root, b.Clip(x, low, high))
