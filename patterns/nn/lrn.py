"""Local response normalisation."""

from __future__ import annotations

import functools
import operator

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.indexing.pad import padded
from decompose.patterns.support.sliding_window import Slide, require_image


@pattern("LRN", wide=True)
def lrn_by_average_pool(
    b: Builder, x: Tensor, *, size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    """x / (bias + alpha * AveragePool(x * x across channels)) ** beta"""
    require_image(b, x)
    batch, channels, *sizes = x.extents
    squares = (x * x).reshape(batch, 1, channels, functools.reduce(operator.mul, sizes or [1]))
    pads = [(size - 1) // 2, 0, size // 2, 0]
    means = b.AveragePool(squares, kernel_shape=[size, 1], pads=pads, count_include_pad=1)
    return x / b.Pow(means.reshape(*x.extents) * alpha + bias, beta)


@pattern("LRN", wide=True)
def lrn_by_slices(
    b: Builder, x: Tensor, *, size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    """x / (bias + alpha / size * the sum of x * x shifted across channels) ** beta"""
    b.reserve(nodes=2 * size)
    squares = padded(b, x * x, {1: ((size - 1) // 2, size // 2)})
    sums = functools.reduce(operator.add, [squares[:, Slide(size).cut(i)] for i in range(size)])
    return x / b.Pow(sums * (alpha / size) + bias, beta)


# onnxruntime keeps a running sum across channels, which one very large square spoils.
@cases("LRN", undefined=("wide", "mask", "huge", "inf", "nan"))
def lrn_cases(d: Draw) -> Case:
    return d.case(
        d.array(d.shape(4, 4, 1, 5)),
        size=d.choice(3, 1, 5),
        alpha=d.choice(None, 0.1),
        beta=d.choice(None, 0.5),
        bias=d.choice(None, 2.0),
    )
