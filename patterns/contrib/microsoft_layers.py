"""The fused products and normalisations that onnxruntime's optimiser leaves in a model."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.cases.normalization import OVERFLOWING
from decompose.patterns.math.matmul import UNORDERED, draw_gemm, transposed
from decompose.patterns.support.index_math import iota

_SKIP_NORMS = (
    "com.microsoft::SkipLayerNormalization",
    "com.microsoft::SkipSimplifiedLayerNormalization",
)
# The activations that are fused into Gemm, with the attributes that each takes.
_ACTIVATIONS = {
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


@pattern("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul", wide=True)
def fused_matmul_by_matmul(
    b: Builder,
    x: Tensor,
    y: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    """alpha * MatMul(x', y')"""
    x = transposed(x.moveaxis(0, -2) if transBatchA else x, transA)
    y = transposed(y.moveaxis(0, -2) if transBatchB else y, transB)
    return (x @ y) * alpha


@pattern("com.microsoft::FusedGemm")
def fused_gemm_by_gemm(
    b: Builder,
    x: Tensor,
    y: Tensor,
    c: Tensor | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None,
    activation_beta: float | None,
    activation_gamma: float | None,
) -> Tensor:
    """activation(Gemm(x, y, c))"""
    b.require(activation in _ACTIVATIONS, f"activation {activation!r} is unknown")
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    result = b.Gemm(x, y, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return b.emit(activation, result, **{name: given[name] for name in _ACTIVATIONS[activation]})


def _unpacked(packed: np.ndarray, rows: int, bits: int) -> np.ndarray:
    """Each byte as its 8 / bits numbers, the lowest bits first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return ((packed.reshape(rows, -1, 1) >> shifts) & (2**bits - 1)).reshape(rows, -1)


@pattern("com.microsoft::MatMulNBits")
def matmul_n_bits_by_float_weights(
    b: Builder,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    group_index: Tensor | None,
    bias: Tensor | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """MatMul with the weights unpacked to (code - zero point) * scale.

    `accuracy_level` only permits a coarser product.
    """
    b.require(bits in (2, 4, 8), "bits must be 2, 4 or 8")
    b.reserve(nbytes=4 * K * N)
    block = np.arange(K) // block_size if group_index is None else group_index.value[:K]
    weights = _unpacked(packed.value, N, bits)[:, :K].astype(np.float32)
    if zero_points is None:
        weights -= 2 ** (bits - 1)
    elif zero_points.dtype == np.uint8:
        weights -= _unpacked(zero_points.value, N, bits)[:, block]
    else:
        weights -= zero_points.value.reshape(N, -1)[:, block]
    result = x @ (weights * scales.value.reshape(N, -1)[:, block]).T
    return result if bias is None else result + bias


@pattern("com.microsoft::GatherBlockQuantized")
def gather_blocks_by_float_table(
    b: Builder,
    codes: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Gather from the table unpacked to (code - zero point) * scale."""
    axis, in_bytes = codes.axis(quantize_axis), codes.dtype == np.uint8
    b.require(axis == codes.rank - 1 or not in_bytes, "its blocks must lie along the last axis")
    b.reserve(nbytes=4 * codes.known_elements * (8 // bits if in_bytes else 1))

    def numbers(x: Tensor) -> np.ndarray:
        rows = x.known_elements // x.size(-1)
        whole = _unpacked(x.value, rows, bits) if in_bytes else x.value
        return whole.reshape(*x.shape[:-1], -1).astype(np.float32)

    table = numbers(codes)
    block = np.arange(table.shape[axis]) // block_size
    if zero_points is None:
        table -= 2 ** (bits - 1) * in_bytes
    else:
        table -= numbers(zero_points).take(block, axis)
    table *= scales.value.take(block, axis)
    return b.constant(table, scales.dtype).take(indices, gather_axis)


@pattern(*_SKIP_NORMS, wide=True)
def skip_norm_by_sum(
    b: Builder, x: Tensor, skip: Tensor, gamma: Tensor, *rest: Tensor | None, epsilon: float = 1e-12
) -> list[Tensor | None]:
    """LayerNormalization or RMSNormalization of x + skip + bias"""
    simplified = "Simplified" in b.op
    beta, bias = ([None] * simplified + [*rest, None, None])[:2]
    total = x + skip if bias is None else x + skip + bias
    if simplified:
        inverse = 1 / b.Sqrt((total * total).mean(-1, keepdims=True) + epsilon)
        return [b.RMSNormalization(total, gamma, epsilon=epsilon), inverse * 0, inverse, total]
    count = 3 if any(b.wanted[1:3]) else 1
    results = b.emit_many("LayerNormalization", count, total, gamma, beta, epsilon=epsilon)
    return [*results, *[None] * (3 - count), total]


@pattern("com.microsoft::EmbedLayerNormalization", wide=True)
def embed_layer_norm_by_gather(
    b: Builder,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    position_ids: Tensor | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int | None,
) -> list[Tensor]:
    """LayerNormalization of the sum of the embeddings, and the number of ones in each mask."""
    position_ids = iota(b, ids.extents[1]) if position_ids is None else position_ids
    total = words.take(ids) + places.take(position_ids)
    if segments is not None and segment_ids is not None:
        total = total + segments.take(segment_ids)
    if mask is None:
        lengths = b.constant(0, np.int32).expand(ids.extents[0])
    else:
        lengths = b.Equal(mask, 1).cast(np.int32).sum(1)
    return [b.LayerNormalization(total, gamma, beta, epsilon=epsilon), lengths, total]


@cases("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul", undefined=UNORDERED)
def fused_matmul_cases(d: Draw) -> Case:
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3)
    inputs, flags = [], {}
    for side, matrix in (("A", [m, k]), ("B", [k, n])):
        flags[f"trans{side}"] = flipped = d.flag()
        rows, columns = matrix[::-1] if flipped else matrix
        if batch and "Fused" in d.op and d.flag():
            flags[f"transBatch{side}"] = 1
            inputs.append(d.array([rows, *batch, columns]))
        else:
            inputs.append(d.array([*batch, rows, columns]))
    return d.case(*inputs, alpha=d.choice(None, 0.3), **flags)


@cases("com.microsoft::FusedGemm", undefined=("wide", "offset", "mask", *UNORDERED))
def fused_gemm_cases(d: Draw) -> Case:
    name = d.choice(*_ACTIVATIONS)
    attributes = {f"activation_{key}": d.choice(0.3, 1.2) for key in _ACTIVATIONS[name]}
    return draw_gemm(d, np.dtype(np.float32), activation=name, **attributes)


@cases("com.microsoft::MatMulNBits", undefined=UNORDERED)
def matmul_n_bits_cases(d: Draw) -> Case:
    k, n, bits = d.choice(16, 32, 40), d.integer(1, 4), d.choice(4, 8)
    blocks = -(-k // 16)
    zero_points = Fixed(d.integers([n, -(-blocks * bits // 8)], 0, 255, np.uint8))
    return d.case(
        d.array([*d.shape(1, 2), k]),
        Fixed(d.integers([n, blocks, 2 * bits], 0, 255, np.uint8)),
        Fixed(d.array([n, blocks])),
        d.choice(None, zero_points),
        None,
        d.choice(None, Fixed(d.array([n]))),
        K=k,
        N=n,
        bits=bits,
        block_size=16,
        accuracy_level=d.choice(None, 4),
    )


@cases("com.microsoft::GatherBlockQuantized", undefined=UNORDERED)
def gather_blocks_cases(d: Draw) -> Case:
    rows, blocks, bits = d.integer(1, 5), d.integer(1, 3), d.choice(4, 8)
    zero_points = Fixed(d.integers([rows, -(-blocks * bits // 8)], 0, 255, np.uint8))
    return d.case(
        Fixed(d.integers([rows, blocks * 2 * bits], 0, 255, np.uint8)),
        d.integers(d.shape(1, 2), -rows, rows - 1),
        Fixed(d.array([rows, blocks])),
        d.choice(None, zero_points),
        bits=bits,
        block_size=16,
    )


@cases(*_SKIP_NORMS, gentle=(2, 3, 4), undefined=OVERFLOWING)
def skip_norm_cases(d: Draw) -> Case:
    shape = [*d.shape(2, 2), d.integer(12, 16)]
    optional = [d.choice(None, d.array(shape[2:])) for _ in range(2 - ("Simplified" in d.op))]
    return d.case(
        d.array(shape),
        d.array(d.choice(shape, shape[1:], [1, *shape[1:]])),
        d.maybe_fixed(d.array(shape[2:])),
        *optional,
        outputs=d.choice((True,), (True, False, False, True), (True,) * 4),
        epsilon=d.choice(None, 0.1),
    )


@cases("com.microsoft::EmbedLayerNormalization", gentle=(5, 6), undefined=OVERFLOWING)
def embed_layer_norm_cases(d: Draw) -> Case:
    shape, hidden, segmented = d.shape(2, 2), d.integer(2, 5), d.flag()
    ids, segment_ids, position_ids = (d.integers(shape, 0, 3, np.int32) for _ in range(3))
    words, places, segments = (Fixed(d.array([4, hidden])) for _ in range(3))
    return d.case(
        ids,
        segment_ids if segmented else None,
        words,
        places,
        segments if segmented else None,
        Fixed(d.array([hidden])),
        Fixed(d.array([hidden])),
        d.choice(None, d.integers(shape, 0, 1, np.int32)),
        d.choice(None, position_ids),
        outputs=d.integer(2, 3),
        epsilon=d.choice(None, 0.1),
    )
