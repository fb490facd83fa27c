"""The steps that all attention operators share. Tensors are [batch, heads, tokens, width]."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Tensor
from decompose.patterns.support.regrouping import reshape_tail


def split_heads(b: Builder, x: Tensor, heads: int | None) -> Tensor:
    """[B, S, heads * D] as [B, heads, S, D]. A tensor of rank 4 is split already."""
    if x.rank == 4:
        return x
    b.require(heads, "the number of heads must be given")
    assert heads
    width = (x.dims or ())[2]
    by_token = reshape_tail(b, x, 2, heads, width // heads if isinstance(width, int) else -1)
    return by_token.transpose(0, 2, 1, 3)


def join_heads(b: Builder, x: Tensor) -> Tensor:
    """[B, heads, S, D] as [B, S, heads * D]."""
    _, heads, _, width = x.dims or ()
    hidden = heads * width if isinstance(heads, int) and isinstance(width, int) else -1
    return reshape_tail(b, x.transpose(0, 2, 1, 3), 2, hidden)


def appended(b: Builder, past: Tensor | None, new: Tensor) -> Tensor:
    return new if past is None or (past.dims or ())[2] == 0 else b.concat([past, new], 2)


def shared_product(x: Tensor, y: Tensor) -> Tensor:
    """x @ y, where each head of y serves a run of neighbouring heads of x."""
    if (y.dims or ())[1] in (1, (x.dims or ())[1]):
        return x @ y
    heads, shared = x.size(1), y.size(1)
    if not (x.is_static and y.is_static):
        return x @ y.take(np.arange(heads, dtype=np.int32) // (heads // shared), 1)
    batch, _, rows, inner = x.shape  # a run's rows are stacked, so that y is never copied
    stacked = x.reshape(batch, shared, heads // shared * rows, inner)
    return (stacked @ y).reshape(batch, heads, rows, y.size(3))


def scaled_scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    """scale * q @ k'. Scaling comes first, which keeps a float16 runtime in range."""
    factor = q.size(3) ** -0.5 if scale is None else scale
    return shared_product(q * factor, k.transpose(0, 1, 3, 2))


def capped(b: Builder, scores: Tensor, cap: float) -> Tensor:
    return b.Tanh(scores / cap) * cap if cap > 0 else scores


def masked(
    b: Builder, bias: Tensor | None, allowed: Sequence[Tensor], like: Tensor
) -> Tensor | None:
    """`bias` (or 0) where every condition holds, and -inf elsewhere. None if it would be all 0."""
    conditions = [c for c in allowed if not (c.is_constant and c.value.all())]
    if not conditions:
        return bias
    kept = b.constant(0, like.dtype) if bias is None else bias
    return b.Where(functools.reduce(operator.and_, conditions), kept, -np.inf)


def biased(scores: Tensor, *biases: Tensor | None) -> Tensor:
    return sum((bias for bias in biases if bias is not None), scores)
