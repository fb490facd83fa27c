"""onnxruntime's GroupQueryAttention, whose cache is filled to a different length in each row."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Extent, Fixed, Tensor, cases, pattern
from decompose.patterns.nn.attention import ILL_CONDITIONED
from decompose.patterns.nn.rotary import rotated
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


def _capacity(b: Builder, total: Tensor, past: Tensor | None) -> Extent:
    """The length of the new cache: that of the old one, or more if the tokens need it."""
    capacity = total.reshape(1).cast(np.int64)
    if past is not None:
        capacity = b.Max(capacity, b.shape(past.extents[2:3]))
    if capacity.is_constant or b.conditions.static_shapes:
        return max(int(total.value.item()), 0 if past is None else past.size(2))
    return capacity


def _updated_cache(
    b: Builder, past: Tensor | None, new: Tensor, start: Tensor, slots: Tensor
) -> Tensor:
    """The first `start` rows of the past, then the new rows, then zeros."""
    table = b.Pad(appended(b, past, new), [0, 0, 0, 0, 0, 0, 1, 0])
    batch, heads, length, _ = table.extents
    old = scalar(b, 0 if past is None else past.extents[2])
    rows = b.Where(slots < start, slots, b.Min(slots - start + old, scalar(b, length - 1)))
    if isinstance(batch, int) and batch == 1:
        return table.take(rows.reshape(-1), 2)
    first_rows = iota(b, batch * heads) * scalar(b, length)
    return table.reshape(-1, new.size(3)).take(rows + first_rows.reshape(-1, new.size(1), 1))


def _softmax_with_sink(b: Builder, scores: Tensor, sink: Tensor) -> Tensor:
    """Softmax with one more score in the denominator."""
    peak = b.Max(scores.max(3, keepdims=True), sink)
    powers = b.Exp(scores - peak)
    return powers / (powers.sum(3, keepdims=True) + b.Exp(sink - peak))


@pattern("com.microsoft::GroupQueryAttention", wide=True)
def group_query_attention_by_softmax(
    b: Builder,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_tokens: Tensor,
    total: Tensor,
    cos: Tensor | None,
    sin: Tensor | None,
    position_ids: Tensor | None,
    bias: Tensor | None,
    sink: Tensor | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: int = 1,
) -> list[Tensor]:
    """Write K and V into the cache, then causal Softmax(scale * Q K') V over it."""
    b.require(position_ids is None, "position_ids must be absent")
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = split_heads(b, query, sum(counts)).split(counts, 1)
    else:
        q = split_heads(b, query, num_heads)
        k, v = split_heads(b, key, kv_num_heads), split_heads(b, value, kv_num_heads)
    ends = last_tokens.reshape(-1, 1, 1) + 1  # [B, 1, 1]
    start = b.Max(ends - scalar(b, q.extents[2]), 0)  # a padded prompt ends before its last token
    places = start + iota(b, q.extents[2])  # [B, 1, S]
    if do_rotary:
        b.require(cos is not None and sin is not None, "do_rotary needs cos_cache and sin_cache")
        assert cos is not None and sin is not None
        angles = cos.take(places), sin.take(places)
        q, k = (rotated(b, x, *angles, rotary_interleaved) for x in (q, k))
    slots = iota(b, _capacity(b, total, past_key))
    k = _updated_cache(b, past_key, k, start, slots)
    v = _updated_cache(b, past_value, v, start, slots)
    horizon = (b.Min(places + 1, ends) if causal else ends)[..., None]
    allowed = [slots < horizon]
    if local_window_size >= 0:
        allowed.append(slots >= horizon - local_window_size)
    if bias is not None:
        bias = b.Pad(bias, b.shape([0] * 7 + [k.extents[2] - bias.extents[3]]))
    scores = capped(b, scaled_scores(q, k, scale or None), softcap)
    scores = biased(scores, masked(b, bias, allowed, q))
    if sink is not None:
        weights = _softmax_with_sink(b, scores, sink.reshape(-1, 1, 1))
    elif smooth_softmax == 1:
        weights = _softmax_with_sink(b, scores, b.constant(0, q.dtype))
    else:
        weights = b.Softmax(scores, axis=3)
    return [join_heads(b, shared_product(weights, v)), k, v]


@cases("com.microsoft::GroupQueryAttention", undefined=ILL_CONDITIONED)
def group_query_attention_cases(d: Draw) -> Case:
    (batch, shared, run, tokens), width = d.shape(4, 4, high=3), 16
    past, heads, rotary, causal = d.choice(0, 3), shared * run, d.flag(), d.choice(1, 1, 0)
    if past and tokens > 1:  # onnxruntime continues a prompt for one row only
        batch = 1
    total, capacity = past + tokens, past + d.choice(0, tokens + 2)
    last_tokens = d.integers([batch], tokens if past else 0, total - 1, np.int32)
    last_tokens[0] = total - 1
    parts = [d.array([batch, tokens, n * width]) for n in (heads, shared, shared)]
    return d.case(
        *(parts if d.flag() else [np.concatenate(parts, 2), None, None]),
        *(d.array([batch, shared, capacity, width]) if capacity else None for _ in range(2)),
        Fixed(last_tokens),
        Fixed(np.array(total, np.int32)),
        *(Fixed(d.array([16, width // 2])) if rotary else None for _ in range(2)),
        None,
        d.choice(None, d.array([batch, d.choice(1, heads), tokens, total])),
        d.choice(None, d.array([heads])),
        outputs=3,
        num_heads=heads,
        kv_num_heads=shared,
        scale=d.choice(None, 0.3),
        softcap=d.choice(None, 1.5),
        local_window_size=d.choice(None, 2) if causal else None,
        do_rotary=rotary,
        rotary_interleaved=d.flag(),
        smooth_softmax=d.choice(None, 1),
        causal=causal,
    )
