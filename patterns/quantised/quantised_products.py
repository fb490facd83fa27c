"""Integer matrix products and convolutions, exactly, on floating-point kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.quantised.quantisation import (
    along_axis,
    draw_codes,
    draw_scales,
    real_zero,
    saturate,
)

_EXACT = 2**24  # float32 holds every integer up to here
_REACH = 255  # the farthest that an 8-bit code lies from its zero point


def _centred(x: Tensor, zero: Tensor | None, shaped: Callable[[Tensor], Tensor]) -> Tensor:
    real = real_zero(zero)
    return x.cast(np.float32) if real is None else x.cast(np.float32) - shaped(real)


def _exact_product(
    b: Builder, product: Callable[[Tensor], Tensor], weights: Tensor, summed: tuple[int, ...]
) -> Tensor:
    """`product(weights)` as int32. Where a sum could round, the weights go in digit by digit."""
    terms = math.prod(weights.size(axis) for axis in summed)
    heaviest = terms * _REACH
    if weights.is_constant:
        heaviest = np.abs(weights.value).sum(summed, np.float64).max(initial=0)
    if heaviest * _REACH <= _EXACT:
        return product(weights).cast(np.int32)
    bits = (_EXACT // (terms * _REACH)).bit_length() - 1
    b.require(bits > 0, f"a sum of {terms:,} products is not exact in float32")
    base, digits = 1 << bits, []
    for _ in range(math.ceil(8 / bits) - 1):
        higher = b.Floor(weights * (1 / base))
        digits.append(weights - higher * base)
        weights = higher
    total = product(weights).cast(np.int32)
    for digit in reversed(digits):
        total = total * base + product(digit).cast(np.int32)
    return total


def _per_row(parameter: Tensor) -> Tensor:
    return along_axis(parameter, 2, 0) if parameter.rank == 1 else parameter


def _per_column(parameter: Tensor) -> Tensor:
    return along_axis(parameter, 2, 1) if parameter.rank == 1 else parameter


@pattern("MatMulInteger")
def matmul_integer_by_floats(
    b: Builder, x: Tensor, y: Tensor, x_zero: Tensor | None, y_zero: Tensor | None
) -> Tensor:
    """(x - x_zero) @ (y - y_zero), in pieces small enough that float32 is exact"""
    left, right = _centred(x, x_zero, _per_row), _centred(y, y_zero, _per_column)
    return _exact_product(b, lambda weights: left @ weights, right, (max(y.rank - 2, 0),))


def longest_sum_cases(d: Draw) -> Case:
    return _product_case(d, [1, 33_000], [33_000, 2], 2)


@pattern("MatMulInteger", draw=longest_sum_cases)
def matmul_integer_by_int32(
    b: Builder, x: Tensor, y: Tensor, x_zero: Tensor | None, y_zero: Tensor | None
) -> Tensor:
    """(x - x_zero) @ (y - y_zero) in int32

    Few devices have this kernel, so it serves only the sums that float32 cannot.
    """
    terms = y.extents[max(y.rank - 2, 0)]
    b.require(
        isinstance(terms, Tensor) or 2 * terms * _REACH > _EXACT, "float32 holds its sums exactly"
    )
    left, right = _centred(x, x_zero, _per_row), _centred(y, y_zero, _per_column)
    return left.cast(np.int32) @ right.cast(np.int32)


@pattern("ConvInteger")
def conv_integer_by_floats(
    b: Builder,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None,
    w_zero: Tensor | None,
    **geometry: Any,
) -> Tensor:
    """conv(x - x_zero, w - w_zero), in pieces small enough that float32 is exact"""
    image = _centred(x, x_zero, lambda zero: zero.reshape())
    kernel = _centred(w, w_zero, lambda zero: along_axis(zero, w.rank, 0))
    return _exact_product(
        b, lambda weights: b.Conv(image, weights, **geometry), kernel, tuple(range(1, w.rank))
    )


def _requantise(b: Builder, sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    steps = sums.cast(np.float32) * (scale / y_scale.reshape())
    return saturate(b, steps, real_zero(y_zero.reshape()), y_zero.dtype)


@pattern("QLinearMatMul", wide=True)
def qlinear_matmul_by_integers(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    """quantise(MatMulInteger(x, w) * x_scale * w_scale)"""
    b.require(all(t.dtype.kind in "iu" for t in (x, w, y_zero)), "its codes must be integers")
    sums = b.MatMulInteger(x, w, x_zero, w_zero)
    return _requantise(b, sums, _per_row(x_scale) * _per_column(w_scale), y_scale, y_zero)


@pattern("QLinearConv")
def qlinear_conv_by_integers(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None,
    **geometry: Any,
) -> Tensor:
    """quantise((ConvInteger(x, w) + bias) * x_scale * w_scale)"""
    # onnxruntime's ConvInteger takes one zero point for all channels.
    single = w_zero.is_static and w_zero.known_elements == 1
    convolve = b.ConvInteger if single else functools.partial(conv_integer_by_floats, b)
    sums = convolve(x, w, x_zero, w_zero, **geometry)
    if bias is not None:
        sums = sums + along_axis(bias, w.rank, 1)
    scale = x_scale.reshape() * along_axis(w_scale, w.rank, 1)
    return _requantise(b, sums, scale, y_scale, y_zero)


def _product_case(
    d: Draw, x_shape: list[int], w_shape: list[int], channels: int, **geometry: Any
) -> Case:
    # Mixed signs are left out: on some processors onnxruntime saturates their products.
    code, granules = d.choice("uint8", "int8"), d.choice([], [channels])
    x, w = draw_codes(d, x_shape, code), d.maybe_fixed(draw_codes(d, w_shape, code))
    x_zero, y_zero = (d.maybe_fixed(draw_codes(d, [], code)) for _ in range(2))
    w_zero = d.maybe_fixed(np.full(granules, draw_codes(d, [], code)))
    if d.op.endswith("Integer"):
        if d.op == "MatMulInteger":
            w_zero = d.maybe_fixed(draw_codes(d, granules, code))
        elif granules:  # onnxruntime has no zero point for each filter
            w_zero = draw_codes(d, [], code)
        return d.case(x, w, d.choice(x_zero, None), d.choice(w_zero, None), **geometry)
    x_scale, w_scale = (d.maybe_fixed(draw_scales(d, shape)) for shape in ([], granules))
    y_scale = d.maybe_fixed(np.array(d.choice(0.7, 16.0), np.float32))
    inputs = [x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero]
    if d.op == "QLinearConv" and d.flag():
        inputs.append(d.integers([channels], -5000, 5000, np.int32))
    return d.case(*inputs, **geometry)


@cases("MatMulInteger", "QLinearMatMul", gentle=range(8))
def integer_matmul_cases(d: Draw) -> Case:
    terms, columns = d.choice(1, 3, 8, 1500, 5000), d.integer(1, 3)
    return _product_case(d, [*d.shape(1, 3, high=3), terms], [terms, columns], columns)


@cases("ConvInteger", "QLinearConv", gentle=range(9))
def integer_conv_cases(d: Draw) -> Case:
    kernel, group = d.shape(1, 2, high=3), d.integer(1, 2)
    depth, filters = d.choice(1, 2, 300), group * d.integer(1, 2)
    return _product_case(
        d,
        [d.integer(1, 2), group * depth, *(2 * size + d.integer(0, 2) for size in kernel)],
        [filters, depth, *kernel],
        filters,
        group=group,
        strides=[d.integer(1, 2) for _ in kernel],
        dilations=[d.integer(1, 2) for _ in kernel],
        pads=[d.integer(0, 1) for _ in kernel * 2],
    )
