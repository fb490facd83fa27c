"""Attention in the shapes that NPUs are fastest on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Purpose, Site, Tensor, pattern
from decompose.ir.site import Step
from decompose.patterns.support.index_maps import index_map

_FEWEST_QUERIES, _MOST_HEADS, _MOST_STEPS, _LARGEST_BIAS = 16, 32, 24, 1 << 19
_BY_ELEMENT = ("Add", "Div", "Mul", "Neg", "Sub", "Where")


def _attention(d: Draw) -> Case:
    count, heads, width = d.integer(1, 3), d.integer(2, 3), 2 * d.integer(1, 2)
    mask, turns = d.array([d.choice(1, heads), 1, _FEWEST_QUERIES]), d.flag()

    def build(b: Builder, *packed: Tensor) -> Tensor:
        q, k, v = (x.reshape(count, -1, heads, width).transpose(0, 2, 1, 3) for x in packed)
        q = b.concat([-q[..., 1:], q[..., :1]], 3) if turns else q
        weights = b.Softmax(q @ k.transpose(0, 1, 3, 2) * 0.5 + mask, axis=-1)
        return (weights @ v).transpose(0, 2, 1, 3)

    return d.graph(build, *(d.array([count, _FEWEST_QUERIES, heads * width]) for _ in "qkv"))


_ATTENTION = "Transpose(y := MatMul(Softmax(_, **_), _), perm=[0, 2, 1, 3])"


def _rebuilt(b: Site, y: Tensor, enter: Callable[[Tensor], Tensor], rank: int) -> Tensor:
    """The two products and the steps around them, on what `enter` makes of their inputs."""
    b.only_if(y.known_elements and y.size(2) >= _FEWEST_QUERIES)
    done: dict[Tensor, Tensor] = {}
    products = []

    def again(x: Tensor) -> Tensor:
        if x not in done:
            whole = x.rank == 4 and x.shape[:2] == y.shape[:2] and len(done) < _MOST_STEPS
            step = b.maybe_source(x) if whole else None
            if step and (attributes := _within_heads(step, rank)) is not None:
                products.extend([x] * (step.op == "MatMul"))
                done[x] = b.again(step, *map(again, step.inputs), **attributes)
            else:
                shared = math.prod(x.shape[:-2]) == 1
                done[x] = x.reshape(*x.shape[-2:]) if shared else enter(x)
        return done[x]

    result = again(y)
    b.only_if(len(products) == 2)
    return result


def _spread(b: Site, x: Tensor, y: Tensor) -> np.ndarray:
    b.only_if(math.prod(shape := (*y.shape[:2], *x.shape[-2:])) <= _LARGEST_BIAS)
    return np.broadcast_to(x.value, shape)


@pattern(_ATTENTION, draw=_attention, purpose=Purpose.LAYOUT)
def windows_as_heads(b: Site, y: Tensor) -> Tensor:
    """attention on a batch of one, with the heads of all windows"""
    b.only_if(y.size(0) > 1)

    def enter(x: Tensor) -> Tensor:
        shape = 1, math.prod(y.shape[:2]), *x.shape[-2:]
        if x.is_constant:
            return b.constant(_spread(b, x, y).reshape(shape))
        b.only_if(x.shape[:-2] == y.shape[:2])
        return index_map(b, x).reshaped(shape).written(b)

    return b.again(b.root, _rebuilt(b, y, enter, 4).reshape(*y.shape))


@pattern(_ATTENTION, draw=_attention, purpose=Purpose.LAYOUT)
def heads_apart(b: Site, y: Tensor) -> Tensor:
    """a MatMul, a Softmax and a MatMul for each head"""
    b.only_if(1 < y.size(1) <= _MOST_HEADS)

    def enter(index: int, x: Tensor) -> Tensor:
        own = index % x.size(-3)
        if x.is_constant:
            return x[..., own, :, :]
        moves = index_map(b, x)
        one = moves.along(-3, moves.offsets[-3][own : own + 1])
        return one.reshaped((*x.shape[:-3], *x.shape[-2:])).written(b)

    each = [_rebuilt(b, y, functools.partial(enter, index), 3) for index in range(y.size(1))]
    return b.concat(each, 2).reshape(*b.result.shape)


def _within_heads(step: Step, rank: int) -> dict[str, Any] | None:
    """Its attributes at this rank, if no two heads mix in it."""
    if step.op in _BY_ELEMENT or (step.op == "MatMul" and all(x.rank == 4 for x in step.inputs)):
        return {}
    if step.op in ("Concat", "Softmax") and step.attributes["axis"] in (3, -1):
        return {"axis": -1}
    if step.op == "Transpose" and step.attributes.get("perm") == (0, 1, 3, 2):
        return {"perm": (*range(rank - 2), rank - 1, rank - 2)}
    return None
