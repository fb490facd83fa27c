"""Elementwise steps that change places with views and Transposes, so that those meet their like."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Site, Tensor, pattern
from decompose.ir.site import Step
from decompose.patterns.simplify.views import order_of

UNARY = "(Clip | Gelu | HardSigmoid | HardSwish | LeakyRelu | Neg | Relu | Sigmoid | Tanh)"
_BINARY = "(Add | Div | Mul | Sub)"
_MOVE = "(Reshape | Squeeze | Transpose | Unsqueeze)(*_, **_)"
_MOST_GROWTH = 1 << 18  # elements of a constant that must be spread out


def _before(b: Site, move: Step, other: Tensor) -> Tensor:
    """What `other` would be on the far side of the move."""
    x, y = move.inputs[0], move.outputs[0]
    b.only_if(other.rank <= y.rank and b.result.dims == y.dims)
    if other.is_constant and other.known_elements == 1:
        return other.reshape()
    own = None if other.is_constant else b.source(other, move.op)
    if own and own.inputs[0].dims == x.dims and own.attributes == move.attributes:
        b.only_if(other.dims == y.dims and x.is_static)
        return own.inputs[0]
    b.only_if(other.is_constant)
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


@pattern("Mul(Add(x, shift), scale)", rounds=True, enables=True)
def scale_rises_past_shift(b: Site, x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """a scale before a shift, where it may meet weights"""
    b.only_if(shift.is_constant and scale.is_constant and x.dtype == np.float32)
    b.only_if(x.dims == b.result.dims and b.maybe_source(x, "Conv", "Gemm", "MatMul", "Mul"))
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


@pattern("(Add | Div | Mul | Sub)(Expand(x, _), other)", "Div(other, Expand(x, _))")
def expand_goes(b: Site, *pair: Tensor) -> Tensor:
    """no Expand before a step that broadcasts"""
    b.only_if(b.result.is_static)
    return b.again(b.root, *pair)
