"""Merging and splitting axes, reading shapes at run time only where there is no other way."""

from __future__ import annotations

import itertools

from decompose.authoring import Builder, Tensor
from decompose.patterns.support.index_math import product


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


def along_axis(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector shaped to broadcast along `axis` of a tensor of `rank`."""
    return x.unsqueeze(range(1, rank - axis))
