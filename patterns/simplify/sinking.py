"""Elementwise steps that change places with views and Transposes, so that those meet their like."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Site, Tensor, pattern
from decompose.ir.site import Step
from decompose.patterns.simplify.views import order_of

UNARY = "(Clip | Gelu | HardSigmoid | HardSwish | LeakyRelu | Neg | Relu | Sigmoid | Tanh)"
_BINARY = "(Add | Div | Mul | Sub)"
_MOVE = "(Reshape | Squeeze | Transpose | Unsqueeze)(*_, **_)"
_MOST_GROWTH = 1 << 18  # elements of a constant that must be spread out


def _keeps_rows(move: Step) -> bool:
    x, y = move.inputs[0], move.outputs[0]
    return move.op != "Transpose" and x.rank > 0 and x.shape[-1:] == y.shape[-1:]


def _before(b: Site, move: Step, other: Tensor) -> Tensor:
    """What `other` would be on the far side of the move."""
    x, y = move.inputs[0], move.outputs[0]
    b.only_if(other.rank <= y.rank and b.result.dims == y.dims)
    if other.is_constant and other.known_elements == 1:
        return other.reshape()
    own = None if other.is_constant else b.maybe_source(other, move.op)
    if own and own.inputs[0].dims == x.dims and own.attributes == move.attributes:
        b.only_if(other.dims == y.dims and x.is_static)
        return own.inputs[0]
    if not other.is_constant:
        b.only_if(_keeps_rows(move) and other.rank and math.prod(other.shape) == other.size(-1))
        return other if other.rank <= x.rank else other.reshape(-1)
    other = other.reshape(*[1] * (y.rank - other.rank), *other.shape)
    if move.op == "Transpose":
        return other.transpose(*np.argsort(order_of(move.attributes.get("perm"), x)).tolist())
    return _regrouped(b, other, y.shape, x.shape)


def _regrouped(b: Site, constant: Tensor, shape: tuple[int, ...], new: tuple[int, ...]) -> Tensor:
    """It is spread out only within the runs of axes that the two shapes cut differently."""
    b.only_if(math.prod(shape))
    ours, theirs = (np.cumprod([1, *sizes]).tolist() for sizes in (shape, new))
    edges = sorted({*ours} & {*theirs})
    varied = {np.searchsorted(edges, at, "right") for at, n in zip(ours, constant.shape) if n > 1}
    spread, result = (
        [n if np.searchsorted(edges, at, "right") in varied else 1 for at, n in zip(starts, sizes)]
        for starts, sizes in ((ours, shape), (theirs, new))
    )
    b.only_if(math.prod(spread) <= max(_MOST_GROWTH, constant.known_elements))
    return b.constant(np.broadcast_to(constant.value, spread).reshape(result))


@pattern(f"{UNARY}(y := {_MOVE}, *_, **_)", enables=True)
def move_sinks_past_activation(b: Site, y: Tensor) -> Tensor:
    """an activation before the Reshape or the Transpose"""
    move = b.source(y)
    return b.again(move, b.again(b.root, move.inputs[0]))


def _regrouped_rows(d: Draw) -> Case:
    return d.graph(lambda b, x: b.Softmax(x.reshape(-1, 1, 3), axis=-1), d.array([2, 2, 3]))


@pattern(f"Softmax(y := {_MOVE}, axis=axis)", enables=True, draw=_regrouped_rows)
def move_sinks_past_softmax(b: Site, y: Tensor, *, axis: int) -> Tensor:
    """a Softmax before a Reshape that keeps its rows"""
    b.only_if(_keeps_rows(move := b.source(y)) and y.axis(axis) == y.rank - 1)
    return b.again(move, b.Softmax(move.inputs[0], axis=-1))


@pattern(f"{_BINARY}(y := {_MOVE}, other)", enables=True)
def move_sinks_past_arithmetic(b: Site, y: Tensor, other: Tensor) -> Tensor:
    """arithmetic before the Reshape or the Transpose"""
    move = b.source(y)
    return b.again(move, b.again(b.root, move.inputs[0], _before(b, move, other)))


@pattern("(Add | Mul)(y := (Add | Mul)(x, first), second)", rounds=True)
def constants_merge(b: Site, y: Tensor, x: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """one constant for two"""
    b.only_if(first.is_constant and second.is_constant and b.source(y).op == b.root.op)
    b.only_if(x.dtype == np.float32 and x.dims == b.result.dims)
    both = b.again(b.root, first, second)
    sizes = [abs(tensor.value).max(initial=0) for tensor in (first, second, both)]
    b.only_if(max(sizes) <= 2**12 and (b.root.op == "Add" or min(sizes) >= 2**-12))
    return b.again(b.root, x, both)


def _shifted(d: Draw) -> Case:
    w, shift, scale = d.array([3, 2]), d.array([d.choice(1, 4), 2]), d.array([2])
    return d.graph(lambda b, x: (x @ w + shift) * scale, d.array([4, 3]))


@pattern(
    "Mul(Add(x := (Conv | Gemm | MatMul)(*_, **_), shift), scale)",
    rounds=True,
    enables=True,
    draw=_shifted,
)
def scale_rises_past_shift(b: Site, x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """a scale before a shift, where it may meet weights"""
    b.only_if(shift.is_constant and scale.is_constant and x.dtype == np.float32)
    b.only_if(x.dims == b.result.dims)
    both = shift * scale
    b.only_if(both.known_elements <= max(shift.known_elements, scale.known_elements))
    b.only_if(max(abs(tensor.value).max(initial=0) for tensor in (shift, scale, both)) <= 2**12)
    return x * scale + both


@pattern(
    "(Add | Div | Mul | Sub)(x, neutral)",
    draw=lambda d: d.graph(lambda b, x: b.Mul(x, 1), d.array(d.shape())),
)
def idle_arithmetic_goes(b: Site, x: Tensor, neutral: Tensor) -> Tensor:
    """no product with 1, and no sum with 0"""
    b.only_if(neutral.is_constant and x.dims == b.result.dims and x.is_static)
    b.only_if(np.all(neutral.value == (b.root.op in ("Div", "Mul"))))
    return x


@pattern(
    "(And | Or)(x, neutral)",
    draw=lambda d: d.graph(lambda b, x: b.And(x, np.ones((2, 1), bool)), d.array([3], bool)),
    enables=True,
)
def idle_logic_goes(b: Site, x: Tensor, neutral: Tensor) -> Tensor:
    """no And with true, and no Or with false"""
    b.only_if(neutral.is_constant and np.all(neutral.value == (b.root.op == "And")))
    return x if x.dims == b.result.dims else x.expand(*b.result.shape)


def _expanded(d: Draw) -> Case:
    shape = d.shape(2, 3)
    small, other = ([d.choice(size, 1) for size in shape] for _ in range(2))
    op, place = d.choice("Add", "Div", "Mul", "Sub"), d.flag()

    def build(b: Builder, x: Tensor, y: Tensor) -> Tensor:
        return b.emit(op, *(b.Expand(x, shape), y)[:: 1 if place else -1])

    return d.graph(build, d.array(small), d.array(other))


@pattern("(Add | And | Div | Mul | Or | Sub | Where)(*inputs)", draw=_expanded, enables=True)
def expand_sinks(b: Site, inputs: list[Tensor]) -> Tensor:
    """no Expand before a step that broadcasts"""
    steps = [b.maybe_source(x, "Expand") for x in inputs]
    b.only_if(any(steps) and b.result.is_static)
    y = b.again(b.root, *(step.inputs[0] if step else x for x, step in zip(inputs, steps)))
    return y if y.dims == b.result.dims else y.expand(*b.result.shape)
