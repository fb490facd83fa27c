"""MatMul, Gemm and GroupedMatMul, from each other and from other primitives."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.support.index_math import iota
from decompose.patterns.support.regrouping import merge_axes, reshape_tail

UNORDERED = ("huge", "inf", "nan")  # kinds of input whose sum depends on the order of adding


def transposed(x: Tensor, flag: int = 1) -> Tensor:
    """x with its last two axes swapped, if `flag` is set and it has two."""
    return x.moveaxis(-1, -2) if flag and x.rank > 1 else x


def _rows(x: Tensor) -> Tensor:
    return merge_axes(x, x.rank - 1, 1)


def _unrows(y: Tensor, x: Tensor) -> Tensor:
    """Give the rows of y the leading axes of x."""
    return y if x.rank == 2 else y.reshape(*x.extents[:-1], y.extents[-1])


def _draw_weighted(d: Draw) -> Case:
    shape = d.shape(1)
    return d.case(d.array(shape), Fixed(d.array([shape[-1], d.integer(1, 4)])))


def _draw_batched(d: Draw) -> Case:
    batch, (m, k, n) = d.shape(2, 3, high=3), d.shape(3, 3)
    return d.case(d.array([*batch, m, k]), d.array([*d.broadcastable(batch), k, n]))


def _draw_vector(d: Draw) -> Case:
    k = d.integer(1, 4)
    left, right = d.choice(([k], [k]), ([k], [*d.shape(0, 2), k, 3]), ([*d.shape(1, 3), k], [k]))
    return d.case(d.array(left), d.array(right))


@pattern("MatMul", draw=_draw_vector)
def matmul_of_vectors(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """MatMul with a vector as a matrix of one row or one column."""
    b.require(1 in (x.rank, y.rank), "an input must be a vector")
    result = (x[None] if x.rank == 1 else x) @ (y[:, None] if y.rank == 1 else y)
    return result.squeeze([result.rank - back for back, v in ((2, x), (1, y)) if v.rank == 1])


@pattern("MatMul", draw=_draw_weighted)
def matmul_by_gemm(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Gemm(the rows of x, y)"""
    b.require(y.rank == 2, "the second input must be a matrix")
    return _unrows(b.Gemm(_rows(x), y), x)


@pattern("MatMul", draw=_draw_weighted)
def matmul_of_rows(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """MatMul(the rows of x, y)"""
    b.require(x.rank > 2 and y.rank == 2, "the inputs must be a batch and a matrix")
    return _unrows(_rows(x) @ y, x)


@pattern("MatMul", draw=_draw_weighted)
def matmul_by_conv(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """A 1 x 1 convolution with each row of x as an image of one pixel."""
    b.require(y.rank == 2 and y.value.size, "the second input must be a matrix")
    pixels = b.Conv(merge_axes(x, x.rank - 1, 1, 0, 0), transposed(y)[..., None, None])
    return pixels.reshape(*x.extents[:-1], y.size(1))


def _one_batch_axis(x: Tensor, y: Tensor) -> tuple[tuple[int, ...], Tensor, Tensor]:
    """The common batch shape, and x and y with it as one axis."""
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (
        v.expand(*batch, *v.shape[-2:]).reshape(math.prod(batch), *v.shape[-2:]) for v in (x, y)
    )
    return batch, x, y


@pattern("MatMul", draw=_draw_batched)
def matmul_with_one_batch_axis(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """MatMul of rank 3, with the batch axes broadcast and merged."""
    b.require(min(x.rank, y.rank) > 1 and max(x.rank, y.rank) > 2, "the inputs must be batches")
    batch, x, y = _one_batch_axis(x, y)
    return (x @ y).reshape(*batch, x.size(1), y.size(2))


@pattern("MatMul", draw=_draw_batched)
def matmul_unrolled(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """One product of matrices for each item of the batch."""
    b.require(min(x.rank, y.rank) > 1 and max(x.rank, y.rank) > 2, "the inputs must be batches")
    batch, x, y = _one_batch_axis(x, y)
    count, m, k = x.shape
    b.require(count and m and k, "the inputs must not be empty")
    b.reserve(nodes=count)
    pairs = zip(_rows(x).split([m] * count, 0), _rows(y).split([k] * count, 0))
    return b.concat([left @ right for left, right in pairs], 0).reshape(*batch, m, y.size(2))


@pattern("MatMul", wide=True)
def matmul_by_sum(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """sum(x[..., m, k, None] * y[..., None, k, n]) over k"""
    if y.rank == 1:
        return (x * y).sum(-1)
    return (x[..., None] * (y.unsqueeze(y.rank - 2) if min(x.rank, y.rank - 1) > 1 else y)).sum(-2)


def _scaled_inputs(
    x: Tensor, y: Tensor, c: Tensor | None, alpha: float, beta: float
) -> tuple[Tensor, Tensor, Tensor | None, float]:
    """Fold beta into c, and alpha into constant weights. Returns the alpha that is left."""
    addend = None if c is None or beta == 0 else c * beta
    if y.is_constant and y.dtype.itemsize >= 4:  # halves could overflow or lose digits
        return x, y * alpha, addend, 1
    return x, y, addend, alpha


@pattern("Gemm")
def gemm_by_matmul(
    b: Builder,
    x: Tensor,
    y: Tensor,
    c: Tensor | None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    """alpha * MatMul(x', y') + beta * c"""
    x, y, c, alpha = _scaled_inputs(transposed(x, transA), transposed(y, transB), c, alpha, beta)
    result = (x @ y) * alpha
    return result if c is None else result + c


@pattern("Gemm")
def gemm_as_dense_layer(
    b: Builder,
    x: Tensor,
    y: Tensor,
    c: Tensor | None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    """Gemm(rows, weights[N, K], bias[N]) with transB=1 and no other attribute."""
    x, y, c, alpha = _scaled_inputs(
        transposed(x, transA), transposed(y, not transB), c, alpha, beta
    )
    width = y.size(0)
    if alpha == 1 and c is not None and c.dims in ((width,), (1, width)):
        return _unrows(b.Gemm(_rows(x), y, c.reshape(width), transB=1), x)
    result = _unrows(b.Gemm(_rows(x), y, np.zeros(width), transB=1), x) * alpha
    return result if c is None else result + c


@pattern("GroupedMatMul", wide=True)
def grouped_matmul_by_gathered_weights(
    b: Builder, x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None, *, transB: int
) -> Tensor:
    """x[m] @ weights[groups[m, s]] + bias[groups[m, s]]"""
    chosen = transposed(weights, transB).take(groups)  # [M, S, K, N]
    result = (x[:, None, None] @ chosen).squeeze(2)
    return result if bias is None else result + bias.take(groups)


@pattern("GroupedMatMul", wide=True)
def grouped_matmul_by_all_groups(
    b: Builder, x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None, *, transB: int
) -> Tensor:
    """Multiply x by every group's weights at once, then pick the rows that were asked for."""
    by_input = transposed(weights, transB).transpose(1, 0, 2)  # [K, G, N]
    _, count, width = by_input.shape
    b.require(width, "the weights must not be empty")
    every = x @ reshape_tail(b, by_input, 1, count * width)
    if bias is not None:
        every = every + bias.reshape(-1)
    first_rows = iota(b, x.extents[0], trailing=1) * count
    return every.reshape(-1, width).take(groups.cast(np.int32) + first_rows)


@cases("MatMul", undefined=UNORDERED)
def matmul_cases(d: Draw) -> Case:
    batch, (m, k, n) = d.shape(0, 2), d.shape(3, 3)
    dtype = d.choice(d.float_type(), d.float_type(), np.dtype(np.int32))
    left = d.choice([*d.broadcastable(batch), m, k], [*batch, m, k], [k])
    right = d.choice([*d.broadcastable(batch), k, n], [k, n], [k])
    return d.case(d.array(left, dtype), d.maybe_fixed(d.array(right, dtype)))


def draw_gemm(d: Draw, dtype: np.dtype, **attributes: object) -> Case:
    (m, k, n), trans_a, trans_b = d.shape(3, 3), d.flag(), d.flag()
    return d.case(
        d.array([k, m] if trans_a else [m, k], dtype),
        d.maybe_fixed(d.array([n, k] if trans_b else [k, n], dtype)),
        d.choice(d.maybe_fixed(d.array(d.broadcastable([m, n]), dtype)), None),
        alpha=d.choice(None, 0.3, -2.0),
        beta=d.choice(None, 0.0, 0.7),
        transA=trans_a,
        transB=trans_b,
        **attributes,  # type: ignore[arg-type]
    )


@cases("Gemm", undefined=UNORDERED)
def gemm_cases(d: Draw) -> Case:
    return draw_gemm(d, d.float_type())


@cases("GroupedMatMul", undefined=UNORDERED)
def grouped_matmul_cases(d: Draw) -> Case:
    (m, k, n, count, picks), flipped, dtype = d.shape(5, 5), d.flag(), d.float_type()
    return d.case(
        d.array([m, k], dtype),
        d.maybe_fixed(d.array([count, n, k] if flipped else [count, k, n], dtype)),
        d.integers([m, picks], 0, count - 1, d.choice(np.int32, np.int64)),
        d.choice(d.array([count, n], dtype), None),
        transB=flipped,
    )
