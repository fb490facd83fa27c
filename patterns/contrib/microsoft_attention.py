"""onnxruntime's Attention and MultiHeadAttention."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.nn.attention import ILL_CONDITIONED
from decompose.patterns.support.heads import (
    appended,
    biased,
    join_heads,
    masked,
    scaled_scores,
    split_heads,
)
from decompose.patterns.support.index_math import iota, scalar

_MASK_FILTER_VALUE = -10000.0


def _padding_bias(b: Builder, mask: Tensor, q: Tensor, k: Tensor, filler: float) -> Tensor:
    """0 for a key to attend to and `filler` for padding, from flags or from ends and starts."""
    b.require(mask.rank <= 3, "the mask must have rank 1, 2 or 3")
    if mask.rank > 1:
        kept = (mask > 0).unsqueeze([1, 2] if mask.rank == 2 else [1])
    else:
        count, batch = (mask.dims or ())[0], (q.dims or ())[0]
        keys = iota(b, k.extents[2])
        if count is not None and count == batch:
            kept = keys < mask.reshape(-1, 1, 1, 1)
        else:
            fits = not (isinstance(count, int) and isinstance(batch, int)) or count == 2 * batch
            b.require(fits, "the mask must hold ends, or ends and starts")
            rows = b.Reshape(mask, b.shape([-1, q.extents[0]]))  # one row or two
            ends = rows[0].reshape(-1, 1, 1, 1)
            starts = rows.sum(0).reshape(-1, 1, 1, 1) - ends
            kept = (keys < ends) & (keys >= starts)
    return b.Where(kept, b.constant(0, q.dtype), filler)


def _attend(
    b: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: Tensor | None,
    bias: Tensor | None,
    causal: int,
    scale: float,
    filler: float,
) -> Tensor:
    """The keys of a causal layer end with those of the queries."""
    padding = None if mask is None else _padding_bias(b, mask, q, k, filler)
    if causal:
        past = scalar(b, k.extents[2] - q.extents[2])
        visible = iota(b, k.extents[2]) < iota(b, q.extents[2], trailing=1) + (past + 1)
        padding = masked(b, padding, [visible], q)
    scores = biased(scaled_scores(q, k, scale or None), bias, padding)
    return join_heads(b, b.Softmax(scores, axis=3) @ v)


@pattern("com.microsoft::Attention", wide=True)
def microsoft_attention_by_softmax(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: tuple[int, ...] | None,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor]:
    """Project x to Q, K and V, then Softmax(scale * Q K' + mask + bias) V."""
    b.require(not do_rotary, "do_rotary must be 0")
    b.require(not past_present_share_buffer, "past and present must not share a buffer")
    sizes = qkv_hidden_sizes or [weights.size(1) // 3] * 3
    q, k, v = (
        split_heads(b, part, num_heads) for part in biased(x @ weights, bias).split(sizes, 2)
    )
    if past is not None:
        k, v = appended(b, past[0], k), appended(b, past[1], v)
    y = _attend(
        b,
        q,
        k,
        v,
        mask=mask,
        bias=attention_bias,
        causal=unidirectional,
        scale=scale,
        filler=mask_filter_value,
    )
    return [y, b.stack([k, v], 0)] if any(b.wanted[1:]) else [y]


@pattern("com.microsoft::MultiHeadAttention", wide=True)
def multi_head_attention_by_softmax(
    b: Builder,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    attention_bias: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
) -> list[Tensor]:
    """Softmax(scale * Q K' + mask + bias) V"""
    b.require(key is not None and value is not None, "key and value must be separate inputs")
    assert key is not None and value is not None
    if unidirectional:
        fixed = {n for x in (query, key) if isinstance(n := (x.dims or ())[-2], int)}
        b.require(
            key.rank == 3 and len(fixed) <= 1,
            "a unidirectional layer must have one new key for each query",
        )
    if bias is not None:
        hidden = query.size(2)
        query = query + bias[:hidden]
        if key.rank == 3:  # keys that come split into heads have their bias already
            key, value = key + bias[hidden : 2 * hidden], value + bias[2 * hidden :]
    q, k, v = (split_heads(b, x, num_heads) for x in (query, key, value))
    k, v = appended(b, past_key, k), appended(b, past_value, v)
    y = _attend(
        b,
        q,
        k,
        v,
        mask=mask,
        bias=attention_bias,
        causal=unidirectional,
        scale=scale,
        filler=mask_filter_value,
    )
    return [y, k, v]


def _draw_masks(
    d: Draw, batch: int, heads: int, tokens: int, total: int
) -> list[np.ndarray | None]:
    """A padding mask that keeps the first key, and a bias."""
    flags = d.integers(d.choice([batch, total], [batch, tokens, total]), 0, 1, np.int32)
    flags[..., 0] = 1
    bias = d.array([d.choice(batch, 1), d.choice(heads, 1), tokens, total])
    return [d.choice(None, flags, d.integers([batch], 1, total, np.int32)), d.choice(None, bias)]


@cases("com.microsoft::Attention", undefined=ILL_CONDITIONED)
def microsoft_attention_cases(d: Draw) -> Case:
    (batch, heads, tokens, width, inner), past = d.shape(5, 5, high=3), d.choice(0, 2)
    sizes = [heads * width] * 2 + [heads * (width if past else d.integer(1, 3))]
    mask, bias = _draw_masks(d, batch, heads, tokens, tokens + past)
    spans = np.array([tokens + past] * batch + [tokens > 1] * batch, np.int32)
    causal = d.flag()
    return d.case(
        d.array([batch, tokens, inner]),
        d.maybe_fixed(d.array([inner, sum(sizes)])),
        d.array([sum(sizes)]),
        mask if causal else d.choice(mask, spans),
        d.array([2, batch, heads, past, width]) if past else None,
        None if past else bias,
        outputs=2 if past else 1,
        num_heads=heads,
        qkv_hidden_sizes=sizes if sizes[0] != sizes[2] else None,
        unidirectional=causal,
        scale=d.choice(None, 0.3),
        mask_filter_value=d.choice(None, -2.0),
    )


@cases("com.microsoft::MultiHeadAttention", undefined=ILL_CONDITIONED)
def multi_head_attention_cases(d: Draw) -> Case:
    batch, heads, tokens, width = d.shape(4, 4, high=3)
    kind = d.choice("causal", "past", "cross", "split")
    keys = d.integer(1, 4) if kind in ("cross", "split") else tokens
    past = 2 * (kind == "past" or (kind == "causal" and d.flag()))
    key_shape = [batch, heads, keys, width] if kind == "split" else [batch, keys, heads * width]
    return d.case(
        d.array([batch, tokens, heads * width]),
        d.array(key_shape),
        d.array(key_shape),
        d.choice(None, d.array([3 * heads * width])),
        *_draw_masks(d, batch, heads, tokens, keys + past),
        *(d.array([batch, heads, past, width]) if past else None for _ in range(2)),
        outputs=3 if past else 1,
        num_heads=heads,
        unidirectional=int(kind == "causal"),
        scale=d.choice(None, 0.3),
        mask_filter_value=d.choice(None, -2.0),
    )
