"""The standard's Attention and FlexAttention."""

from __future__ import annotations

import numpy as np
from onnx import parser

from decompose.authoring import Builder, Case, Draw, Graph, Tensor, cases, dtypes, pattern
from decompose.patterns.support.heads import (
    appended,
    biased,
    capped,
    join_heads,
    masked,
    scaled_scores,
    shared_product,
    split_heads,
)
from decompose.patterns.support.index_math import iota, scalar

# Large scores make the softmax a step, which turns rounding into any difference at all.
ILL_CONDITIONED = ("wide", "offset", "mask", "huge", "inf", "nan")


def _padded_mask(b: Builder, mask: Tensor, k: Tensor) -> Tensor:
    """A mask that is shorter than the keys forbids the rest."""
    own, wanted = (mask.dims or ())[-1], (k.dims or ())[2]
    if own is not None and own == wanted:
        return mask
    missing = k.extents[2] - mask.extents[-1]
    filler = b.constant(False if mask.dtype == bool else -np.inf, mask.dtype)
    return b.concat([mask, filler.expand(*mask.extents[:-1], missing)], -1)


def _position_limits(
    b: Builder,
    q: Tensor,
    k: Tensor,
    past: Tensor | None,
    lengths: Tensor | None,
    left: int,
    right: int,
) -> list[Tensor]:
    """The conditions on a key's position: within the valid length, and near the query."""
    if lengths is None and left < 0 and right < 0:
        return []
    keys, queries = iota(b, k.extents[2]), iota(b, q.extents[2], trailing=1)
    limits = []
    if lengths is not None:
        ends = lengths.cast(np.int32).reshape(-1, 1, 1, 1)
        queries = queries + (ends - scalar(b, q.extents[2]))
        if right != 0:  # a causal query never looks past the end
            limits.append(keys < ends)
    elif past is not None:
        queries = queries + scalar(b, past.extents[2])
    if left >= 0:
        limits.append(keys > queries - (left + 1))
    if right >= 0:
        limits.append(keys < queries + (right + 1))
    return limits


def _weights(b: Builder, scores: Tensor, bias: Tensor | None, additive: bool) -> Tensor:
    """Softmax(scores + bias), but 0 for a query that may see no key. No step gives NaN."""
    if bias is None:
        return b.Softmax(scores, axis=3)
    peak = bias.max(-1, keepdims=True)
    if not additive:  # 0 or -inf, which some toolchains store as the lowest finite number
        blind = peak < -1
    elif b.conditions.float16:  # the lowest float32 is then -inf itself, and so is a mask of -1e9
        blind = ~(peak > -np.inf)
    else:
        blind = peak < -dtypes.largest(bias.dtype)
    if blind.is_constant and not blind.value.any():
        return b.Softmax(scores + bias, axis=3)
    return b.Softmax(scores + b.Where(blind, 0, bias), axis=3) * (1 - blind.cast(scores.dtype))


@pattern("Attention", wide=True)
def attention_by_softmax(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    lengths: Tensor | None,
    *,
    is_causal: int,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    scale: float | None,
    softcap: float,
    softmax_precision: int | None,
    qk_matmul_output_mode: int,
    left_window_size: int,
    right_window_size: int,
) -> list[Tensor]:
    """Softmax(softcap(scale * Q K') + mask) V"""
    b.require(past_key is None or lengths is None, "a past and key lengths exclude each other")
    q = split_heads(b, query, q_num_heads)
    k = appended(b, past_key, split_heads(b, key, kv_num_heads))
    v = appended(b, past_value, split_heads(b, value, kv_num_heads))
    right = 0 if is_causal else right_window_size
    allowed = _position_limits(b, q, k, past_key, lengths, left_window_size, right)
    if mask is not None and mask.dtype == bool:
        bias = masked(b, None, [*allowed, _padded_mask(b, mask, k)], q)
    else:
        added = None if mask is None else _padded_mask(b, mask.cast(q.dtype), k)
        bias = masked(b, added, allowed, q)
    raw = scaled_scores(q, k, scale)
    scores = capped(b, raw, softcap)
    weights = _weights(b, scores, bias, additive=mask is not None and mask.dtype != bool)
    y = shared_product(weights, v.cast(q.dtype))
    shown = (raw, scores, biased(scores, bias), weights)[qk_matmul_output_mode]
    return [join_heads(b, y) if query.rank == 3 else y, k, v, shown]


@pattern("ai.onnx.preview::FlexAttention", wide=True)
def flex_attention_by_softmax(
    b: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None,
    score_mod: Graph | None,
    prob_mod: Graph | None,
    softmax_precision: int | None,
) -> Tensor:
    """prob_mod(Softmax(score_mod(scale * Q K'))) V"""
    precision = q.dtype if softmax_precision is None else dtypes.from_code(softmax_precision)

    def modified(x: Tensor, body: Graph | None) -> Tensor:
        return x if body is None else b.inline(body, x.cast(precision))[0].cast(x.dtype)

    weights = b.Softmax(modified(scaled_scores(q, k, scale), score_mod), axis=3)
    return shared_product(modified(weights, prob_mod), v)


def _draw_heads(d: Draw) -> tuple[list[int], list[int], list[int]]:
    """The shapes of Q, K and V."""
    batch, shared, run, queries, keys, width, out = d.shape(7, 7, high=3)
    return (
        [batch, shared * run, queries, width],
        [batch, shared, keys, width],
        [batch, shared, keys, out],
    )


@cases("Attention", gentle=(3,), undefined=ILL_CONDITIONED)
def attention_cases(d: Draw) -> Case:
    q, k, v = shapes = _draw_heads(d)
    cache, flat = d.choice(None, "past", "lengths"), d.flag()
    past = d.integer(1, 3) if cache == "past" else 0
    mask_shape = [*d.broadcastable(q[:2]), q[2], k[2] + past]
    return d.case(
        *(d.array([n, s, h * w] if flat else [n, h, s, w]) for n, h, s, w in shapes),
        d.choice(None, d.array(mask_shape), d.array(mask_shape, bool)),
        *(d.array([n, h, past, w]) if past else None for n, h, _, w in (k, v)),
        d.integers(q[:1], 1, k[2]) if cache == "lengths" else None,
        outputs=d.choice((True, bool(past), bool(past), True), 3 if past else 1),
        is_causal=d.flag(),
        q_num_heads=q[1] if flat else None,
        kv_num_heads=k[1] if flat else None,
        scale=d.choice(None, 0.3),
        softcap=d.choice(None, 1.5),
        qk_matmul_output_mode=d.choice(1, 3),
        left_window_size=d.choice(None, None, 0, 1),
        right_window_size=d.choice(None, None, 1),
    )


@cases("ai.onnx.preview::FlexAttention", undefined=ILL_CONDITIONED)
def flex_attention_cases(d: Draw) -> Case:
    squash = parser.parse_graph("squash (float[b,h,s,t] x) => (float[b,h,s,t] y) { y = Tanh(x) }")
    square = parser.parse_graph("square (float[b,h,s,t] p) => (float[b,h,s,t] r) { r = Mul(p, p) }")
    return d.case(
        *map(d.array, _draw_heads(d)),
        scale=d.choice(None, 0.3),
        score_mod=d.choice(None, squash),
        prob_mod=d.choice(None, square),
    )
