"""Arithmetic as users write it, which float16 spoils."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor
from decompose.ir import terms

_SQUARES: list[Callable[[Builder, Tensor], Tensor]] = [
    lambda b, x: (x * x).sum(-1, keepdims=True),
    lambda b, x: b.Pow(x, 2).mean(0) * 3,
    lambda b, x: b.ReduceSumSquare(x, [1]),
    lambda b, x: x * x + b.Pow(x[::-1], 2),
    lambda b, x: b.Pow(x, 2).transpose(1, 0) @ np.ones((x.size(0), 2), np.float32),
    lambda b, x: abs(x),  # only its guard needs a repair
]


def of_squares(d: Draw) -> Case:
    """The expression's last input is a sum of squares with a guard."""
    squares, guard = d.choice(*_SQUARES), d.choice("Add", "Max", "Clip")
    epsilon, term = d.choice(1e-12, 1e-7, 1e-3), terms.parse(d.op)

    def build(b: Builder, x: Tensor) -> Tensor:
        guarded = b.emit(guard, squares(b, x), epsilon)
        return term.build(b.emit, {"x": x[:1, :1], term.variables[-1]: guarded})

    return d.graph(build, d.array(d.shape(2, 2, low=2)))


def mean_square(d: Draw) -> Case:
    axis, keepdims = d.axis(2), bool(d.flag())
    return d.graph(lambda b, x: (x * x).mean(axis, keepdims), d.array(d.shape(2, 2)))


def displaced_grid(d: Draw) -> Case:
    shape = d.shape(2, 2, low=2)
    grid, steps = np.float32(np.indices(shape)[1]), d.choice(1, 2, 3)
    return d.graph(
        lambda b, *moves: sum(moves, b.constant(grid)) - grid,
        *(d.array(shape) for _ in range(steps)),
    )


def by_constant(*numbers: float) -> Callable[[Draw], Case]:
    return lambda d: d.case(np.round(d.array(d.shape())), Fixed(np.float32(d.choice(*numbers))))
