"""Merging and splitting axes, reading shapes at run time only where there is no other way."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Extent, Tensor


def product(extents: Sequence[Extent]) -> Extent:
    ordered = sorted(extents, key=lambda extent: isinstance(extent, Tensor))
    return functools.reduce(operator.mul, ordered, 1)


def reshape_tail(b: Builder, x: Tensor, kept: int, *sizes: int) -> Tensor:
    """Keep the first `kept` axes of x, whatever their sizes, and give the rest `sizes`."""
    if x.is_static:
        return x.reshape(*x.shape[:kept], *sizes)
    if 0 in sizes:
        return x.reshape(*x.extents[:kept], *sizes)
    return b.Reshape(x, [0] * kept + list(sizes))


def merge_axes(x: Tensor, *counts: int) -> Tensor:
    """One axis for each run of `counts` neighbouring axes; an empty run gives size 1."""
    if max(counts) <= 1:
        return x.unsqueeze([axis for axis, count in enumerate(counts) if not count])
    extents, edges = x.extents, itertools.pairwise(itertools.accumulate(counts, initial=0))
    return x.reshape(*(product(extents[start:stop]) for start, stop in edges))


def positions(b: Builder, count: Extent) -> Tensor:
    """0, 1, ..., count - 1 as int32."""
    if isinstance(count, Tensor):
        return b.Range(0, count.cast(np.int32).squeeze(0), 1)
    return b.constant(np.arange(count), np.int32)


def along_axis(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along `axis` of a tensor of `rank`."""
    return x.unsqueeze(range(1, rank - axis))
