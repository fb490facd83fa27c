"""Rotary position embedding, as the standard and as onnxruntime define it."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.math.matmul import UNORDERED
from decompose.patterns.support.index_math import iota
from decompose.patterns.support.regrouping import reshape_tail


def rotated(b: Builder, x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turn pairs of the last axis, one pair for each angle; the rest stays as it is."""
    half, width = cos.size(-1), x.size(-1)
    turned = x[..., : 2 * half]
    if interleaved:
        first, second = turned[..., ::2], turned[..., 1::2]
    else:
        first, second = turned.split([half, half], -1)
    parts = [first * cos - second * sin, first * sin + second * cos]
    if interleaved:
        order = np.arange(2 * half, dtype=np.int32).reshape(2, half).T.ravel()
        parts = [b.concat(parts, -1).take(order, -1)]
    return b.concat(parts + [x[..., 2 * half :]] * (2 * half < width), -1)


@pattern("RotaryEmbedding", wide=True)
def rotary_embedding_by_pairs(
    b: Builder,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Tensor:
    """(x1 cos - x2 sin, x1 sin + x2 cos) for each pair of a head"""
    if position_ids is not None:
        cos, sin = cos.take(position_ids), sin.take(position_ids)
    b.require(x.rank == 4 or num_heads, "num_heads must be given")
    heads = (
        x if x.rank == 4 else reshape_tail(b, x, 2, num_heads or 1, x.size(2) // (num_heads or 1))
    )
    half, head_axis = (rotary_embedding_dim or heads.size(3)) // 2, 1 if x.rank == 4 else 2
    cos, sin = (table[..., :half].unsqueeze(head_axis) for table in (cos, sin))
    y = rotated(b, heads, cos, sin, interleaved)
    return y if x.rank == 4 else reshape_tail(b, y, 2, x.size(2))


@pattern("com.microsoft::RotaryEmbedding")
def microsoft_rotary_embedding(
    b: Builder,
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """The standard RotaryEmbedding; a single position is that of the first token."""
    b.require(not is_packed_batching and scale == 1, "it must be neither packed nor scaled")
    if position_ids.rank < 2:
        steps = iota(b, x.extents[-2], np.int64)
        position_ids = (steps + position_ids).expand(x.extents[0], x.extents[-2])
    if x.rank == 3 and not rotary_embedding_dim:
        num_heads = num_heads or x.size(2) // (2 * cos.size(1))
    return b.RotaryEmbedding(
        x,
        cos,
        sin,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads if x.rank == 3 else None,
        rotary_embedding_dim=rotary_embedding_dim,
    )


@cases("RotaryEmbedding", "com.microsoft::RotaryEmbedding", undefined=UNORDERED)
def rotary_embedding_cases(d: Draw) -> Case:
    (batch, heads, tokens, half), spare = d.shape(4, 4, high=3), d.choice(0, 2)
    width, dtype = 2 * half + spare, d.choice(np.float32, np.float16)
    x = d.array(d.choice([batch, heads, tokens, width], [batch, tokens, heads * width]), dtype)
    ids = d.integers([batch, tokens], 0, 5)
    tables = [d.maybe_fixed(d.array([6, half], dtype)) for _ in range(2)]
    if d.op == "RotaryEmbedding":
        direct = [d.array([batch, tokens, half], dtype) for _ in range(2)]
        inputs = [*tables, ids] if d.flag() else [*direct]
    else:
        inputs = [d.choice(ids, d.integers([1], 0, 3)), *tables]
    return d.case(
        x,
        *inputs,
        interleaved=d.flag(),
        num_heads=heads,
        rotary_embedding_dim=2 * half if spare else None,
    )
