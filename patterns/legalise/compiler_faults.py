"""Nodes that a compiler fuses wrongly, and lookups that it turns into a huge convolution."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Purpose, Site, Tensor, pattern
from decompose.ir.op_info import Trait, has
from decompose.patterns.support.index_math import replaced

_LARGEST_KERNEL = 1 << 24  # positions times picks. Ten times as many take gigabytes to build


def _attention(d: Draw) -> Case:
    def build(b: Builder, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        scores = (q @ k).transpose(0, 2, 1) if "MatMul" not in d.op else q @ k
        weights = b.Softmax(scores, axis=d.choice(-1, 1))
        return weights.transpose(0, 2, 1) @ v if d.op.startswith("MatMul") else weights

    return d.graph(build, *(d.array([2, 3, 3]) for _ in "qkv"))


def _behind_product(b: Site, scores: Tensor) -> bool:
    """Whether only moves and scales lie between a MatMul and these."""
    while step := b.maybe_source(scores):
        varying = [x for x in step.inputs if x is not None and not x.is_constant]
        passes = step.op in ("Div", "Mul", "Transpose") or has(step.op, Trait.VIEW)
        if not passes or len(varying) != 1:
            return step.op == "MatMul"
        scores = varying[0]
    return False


@pattern("Softmax(MatMul(q, k), **_)", purpose=Purpose.FAULT, rounds=True, draw=_attention)
def scores_get_a_scale(b: Site, q: Tensor, k: Tensor) -> Tensor:
    """attention without a scale would be fused wrongly, or end the build."""
    b.only_if(q.rank > 2 and not (q.is_constant and k.is_constant))
    return b.again(b.root, (q @ (k * 0.5) if k.is_constant else (q * 0.5) @ k) * 2)


@pattern(
    "Softmax(scores := (Reshape | Transpose)(*_, **_), **_)", purpose=Purpose.FAULT, draw=_attention
)
def moved_scores_apart(b: Site, scores: Tensor) -> Tensor:
    """attention on rearranged scores would be fused wrongly, or end the build."""
    b.only_if(_behind_product(b, scores))
    return b.again(b.root, b.Max(scores, scores))


@pattern(
    "MatMul(turned := Transpose(weights := Softmax(scores, **_), **_), _)",
    purpose=Purpose.FAULT,
    draw=_attention,
)
def turned_weights_apart(b: Site, turned: Tensor, weights: Tensor, scores: Tensor) -> Tensor:
    """attention with transposed weights would be fused as if they were not."""
    b.only_if(_behind_product(b, scores))
    apart = b.again(b.source(weights), b.Max(scores, scores))
    return b.again(b.root, b.again(b.source(turned), apart))


def _long_lookup(d: Draw) -> Case:
    size = math.isqrt(_LARGEST_KERNEL) + 1
    shape, axis = d.choice(([size], 0), ([size, 2], 0), ([2, size, 1], -2))
    picks = np.arange(2 * size).reshape(2, -1) * d.integer(1, 9) % size
    return d.graph(lambda b, x: b.Gather(x, picks, axis=axis), d.array(shape))


@pattern("Gather(x, indices, axis=axis)", purpose=Purpose.FAULT, draw=_long_lookup)
def long_lookup_along_rows(b: Site, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """taken for a choice of channels, it would become a kernel too large to build."""
    axis = x.axis(axis)
    b.only_if(indices.is_constant and x.size(axis) * indices.known_elements > _LARGEST_KERNEL)
    b.only_if(axis < 2 and (x.rank, axis) != (2, 1))
    image = x.reshape(1, math.prod(x.shape[:axis]), x.size(axis), -1)
    image = b.Max(image, image) if x.rank == 4 else image  # or the two Reshapes would cancel
    return image.take(indices.reshape(-1), 2).reshape(*replaced(x.extents, axis, *indices.shape))


@pattern("Mul(x, gate := HardSigmoid(x, **_))", purpose=Purpose.FAULT)
def gate_comes_first(b: Site, x: Tensor, gate: Tensor) -> Tensor:
    """in this order, the two would be fused into something other than HardSwish."""
    b.only_if(b.root.inputs[0] is x)
    return gate * x


def _joined_lookups(d: Draw) -> Case:
    shape = d.shape(1, 3, low=2)
    axis, picks = d.integer(0, len(shape) - 1), d.integers([d.integer(2, 3)], 0, 1)

    def build(b: Builder, first: Tensor, *others: Tensor) -> Tensor:
        return b.concat([first, *(x.take(picks, axis) for x in others)], axis)

    return d.graph(build, *(d.array(shape) for _ in range(3)))


@pattern("Concat(*_, axis=axis)", purpose=Purpose.FAULT, draw=_joined_lookups)
def joined_lookups_apart(b: Site, *, axis: int) -> Tensor:
    """lookups along its axis would be merged into one, of the wrong size."""

    def is_lookup(x: Tensor) -> bool:
        if not (step := b.maybe_source(x, "Gather")) or x.is_constant:
            return False
        picks = step.inputs[1]
        several = picks.is_constant and picks.rank == 1 and picks.known_elements > 1
        return several and x.axis(step.attributes["axis"]) == x.axis(axis)

    b.only_if(any(map(is_lookup, parts := b.root.inputs)))
    return b.concat([b.Max(x, x) if is_lookup(x) else x for x in parts], axis)
