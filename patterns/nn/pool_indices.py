"""MaxPool with its indices, and MaxUnpool, which takes them."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Extent, Fixed, Tensor, cases, pattern
from decompose.patterns.nn.pool import pool_case
from decompose.patterns.support import sliding_window as sliding


@pattern("MaxPool", draw=lambda d: pool_case(d, indices=True))
def max_pool_by_gather(
    b: Builder, x: Tensor, *, storage_order: int, **attributes: Any
) -> tuple[Tensor, Tensor | None]:
    """Gather every window; its ReduceMax is the value, and its ArgMax looks up the index."""
    window = sliding.window_of(b, x, attributes["kernel_shape"], attributes)
    batch, channels = x.extents[:2]
    sizes = [x.size(axis) for axis in range(2, x.rank)]
    area, shape = math.prod(sizes), [batch, channels, *sliding.counts(sizes, window)]
    reads = sliding.flat_reads(b, sizes, window)  # [taps, windows]
    b.require((reads >= 0).any(0).all(), "no window may lie wholly in the padding")
    windows = np.arange(reads.shape[1], dtype=np.int32)
    # Taps in the padding repeat the first real one, which wins a tie anyway.
    reads = np.where(reads < 0, reads[(reads >= 0).argmax(0), windows], reads)
    values = x.reshape(batch * channels, area).take(reads, 1)  # [planes, taps, windows]
    y = values.max(1).reshape(*shape)
    if not any(b.wanted[1:]):
        return y, None
    if storage_order:
        reads = np.ravel_multi_index(np.unravel_index(reads, sizes), sizes, order="F")
    b.require(max(reads.size, x.known_elements) < 2**31, "the indices must fit in int32")
    winners = b.ArgMax(values, axis=1, keepdims=0).cast(np.int32)
    places = b.constant(reads.ravel(), np.int32).take(winners * len(windows) + windows)
    planes = b.Range(0, b.shape([batch * channels]).cast(np.int32).reshape(), 1)
    return y, (places + planes.unsqueeze(1) * area).reshape(*shape).cast(np.int64)


@pattern("MaxUnpool")
def max_unpool_by_scatter(
    b: Builder, x: Tensor, indices: Tensor, output_shape: Tensor | None, **attributes: Any
) -> Tensor:
    """Scatter the flattened values into zeros."""
    shape: list[Extent] = x.extents
    if output_shape is None:
        for axis, s in enumerate(sliding.stated_window(attributes["kernel_shape"], attributes), 2):
            shape[axis] = shape[axis] * s.stride + (s.span - s.stride - s.before - s.after)
    elif output_shape.is_constant:
        shape = output_shape.value.tolist()
    else:
        shape = [output_shape[axis : axis + 1] for axis in range(x.rank)]
    zeros = b.constant(0, x.dtype).expand(functools.reduce(operator.mul, shape))
    return b.ScatterElements(zeros, indices.reshape(-1), x.reshape(-1)).reshape(*shape)


@cases("MaxUnpool")
def max_unpool_cases(d: Draw) -> Case:
    shape = d.shape(3, 5, 1, 3)
    kernel, strides = ([d.integer(low, 3) for _ in shape[2:]] for low in (2, 1))
    pads = [d.flag() for _ in kernel] + [0] * len(kernel)
    sizes = [(n - 1) * s + k - p for n, s, k, p in zip(shape[2:], strides, kernel, pads)]
    grown = d.flag()
    output = shape[:2] + [size + grown for size in sizes]
    indices = d.integers(shape, 0, math.prod(output) - 1)
    stated = Fixed(np.array(output)) if grown else None
    return d.case(d.array(shape), indices, stated, kernel_shape=kernel, strides=strides, pads=pads)
