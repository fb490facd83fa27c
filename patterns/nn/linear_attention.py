"""LinearAttention and the causal convolution that precedes it, both of which carry a state."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.math.matmul import UNORDERED
from decompose.patterns.nn.attention import ILL_CONDITIONED
from decompose.patterns.support.regrouping import reshape_tail

_NODES_PER_TOKEN = 7


def _by_token(b: Builder, x: Tensor, heads: int, rows: int, columns: int) -> list[Tensor]:
    """[B, T, heads * rows * columns] as T tensors of [B, heads, rows, columns]."""
    tokens = x.size(1)
    return reshape_tail(b, x, 1, tokens * heads, rows, columns).split([heads] * tokens, 1)


def _repeat_heads(b: Builder, x: Tensor, heads: int, times: int) -> Tensor:
    if times == 1:
        return x
    columns = np.arange(x.size(2), dtype=np.int32).reshape(heads, -1)
    return x.take(columns.repeat(times, 0).ravel(), 2)


@pattern("LinearAttention", wide=True)
def linear_attention_unrolled(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int,
    scale: float,
    update_rule: str,
    chunk_size: int,
) -> list[Tensor]:
    """For each token: S = exp(decay) S; S += k (beta (v - k S)); output = scale q S"""
    gated, delta = "gated" in update_rule, "delta" in update_rule
    b.require(
        (gated, delta) == (decay is not None, beta is not None),
        "decay and beta must be given just where update_rule uses them",
    )
    heads, readers, tokens = v_num_heads or kv_num_heads, q_num_heads // kv_num_heads, query.size(1)
    depth, width = query.size(2) // q_num_heads, value.size(2) // heads
    b.reserve(nodes=tokens * _NODES_PER_TOKEN)
    zero = b.constant(0, query.dtype)
    state = zero.expand(1, heads, depth, width) if past is None else past.cast(query.dtype)
    kept_type = query.dtype if past is None else past.dtype
    if not tokens:
        batch = query.extents[0]
        return [
            zero.expand(batch, 0, heads * readers * width),
            state.expand(batch, heads, depth, width).cast(kept_type),
            zero.expand(batch, 0, heads, depth, width).cast(kept_type),
        ]
    query, key = (_repeat_heads(b, x, kv_num_heads, heads // kv_num_heads) for x in (query, key))
    queries = _by_token(b, query * (scale or depth**-0.5), heads, readers, depth)
    key_rows, key_columns = _by_token(b, key, heads, 1, depth), _by_token(b, key, heads, depth, 1)
    gates = [] if decay is None else _by_token(b, b.Exp(decay), heads, decay.size(2) // heads, 1)
    rates = [] if beta is None else _by_token(b, beta, beta.size(2), 1, 1)
    outputs, states = [], []
    for token, update in enumerate(_by_token(b, value, heads, 1, width)):
        if gated:
            state = state * gates[token]
        if delta:
            update = rates[token] * (update - key_rows[token] @ state)
        state = state + key_columns[token] * update
        states.append(state)
        outputs.append(queries[token] @ state)
    results = [
        reshape_tail(b, b.concat(outputs, 1), 1, tokens, heads * readers * width),
        state.cast(kept_type),
    ]
    if any(b.wanted[2:]):
        history = b.concat(states, 1).cast(kept_type)
        results.append(reshape_tail(b, history, 1, tokens, heads, depth, width))
    return results


@pattern("CausalConvWithState", wide=True)
def causal_conv_by_conv(
    b: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    past: Tensor | None,
    *,
    activation: str,
    dilation: int,
) -> list[Tensor]:
    """A depthwise Conv over the past state followed by x; the last samples are the new state."""
    b.require(activation in ("none", "silu", "swish"), f"activation {activation!r} is unknown")
    history = (weight.size(2) - 1) * dilation
    if not history:
        joined, state = x, x[..., :0]
    else:
        joined = b.Pad(x, [0, 0, history, 0, 0, 0]) if past is None else b.concat([past, x], 2)
        state = joined[..., -history:]
    if (x.dims or ())[2] == 0:
        return [x, state]
    y = b.Conv(joined, weight, bias, group=x.size(1), dilations=[dilation])
    return [y if activation == "none" else y * b.Sigmoid(y), state]


@cases("LinearAttention", gentle=(4, 5), undefined=ILL_CONDITIONED)
def linear_attention_cases(d: Draw) -> Case:
    batch, tokens, shared, run, depth, width = d.shape(6, 6, high=3)
    rule = d.choice("linear", "gated", "delta", "gated_delta")
    q_heads, heads = d.choice((shared * run, shared), (shared, shared * run))
    decay = -np.abs(d.array([batch, tokens, heads * d.choice(1, depth)]))
    return d.case(
        *(d.array([batch, tokens, n]) for n in (q_heads * depth, shared * depth, heads * width)),
        d.choice(None, d.array([batch, heads, depth, width])),
        decay if "gated" in rule else None,
        d.array([batch, tokens, d.choice(heads, 1)]) if "delta" in rule else None,
        outputs=d.integer(2, 3),
        q_num_heads=q_heads,
        kv_num_heads=shared,
        v_num_heads=heads if heads != shared else None,
        scale=d.choice(None, 0.3),
        update_rule=rule,
    )


@cases("CausalConvWithState", undefined=UNORDERED)
def causal_conv_cases(d: Draw) -> Case:
    (batch, channels, length, taps), dilation = d.shape(4, 4), d.integer(1, 2)
    return d.case(
        d.array([batch, channels, length]),
        d.maybe_fixed(d.array([channels, 1, taps])),
        d.choice(None, d.array([channels])),
        d.choice(None, d.array([batch, channels, (taps - 1) * dilation])),
        outputs=2,
        activation=d.choice(None, "silu"),
        dilation=dilation,
    )
