"""Forms of TopK whose size does not grow with k."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, pattern
from decompose.patterns.cases.indices import fixed_ints, number_type
from decompose.patterns.support.float16_range import largest_count
from decompose.patterns.support.index_math import extremes, iota
from decompose.patterns.support.orders import holders


def _case_of_one(d: Draw) -> Case:
    x = d.array(d.shape(1, 3, high=5), number_type(d))
    settings = {"axis": d.axis(x.ndim), "largest": d.choice(None, 0), "sorted": 0}
    return d.case(x, fixed_ints([1]), outputs=2, **settings)


@pattern("TopK", draw=_case_of_one)
def top_one_by_extreme(
    b: Builder, x: Tensor, k: Tensor, *, axis: int, largest: int, sorted: int
) -> list[Tensor]:
    """ReduceMax and ArgMax, or their opposites: one element has only one order."""
    b.only_if(not sorted and k.is_constant and k.value.item() == 1)
    if largest:
        return [x.max(axis, keepdims=True), b.ArgMax(x, axis=axis)]
    return [x.min(axis, keepdims=True), b.ArgMin(x, axis=axis)]


def _long_case(d: Draw) -> Case:
    shape = list(d.shape(1, 3, high=3))
    axis = d.axis(len(shape))
    shape[axis] = d.integer(4, 30)
    k = fixed_ints([d.integer(2, shape[axis] // 2)])
    return d.case(d.array(shape, number_type(d)), k, outputs=2, axis=axis)


@pattern("TopK", draw=_long_case)
def top_k_by_halving(b: Builder, x: Tensor, k: Tensor, *, axis: int) -> list[Tensor]:
    """The best k elements lie in the k pairs with the best maxima. Rank 2k of them by counting.

    The pairs are found in the same way, so the size grows with log(length / k).
    """
    count, size = int(k.value.item()), x.size(axis)
    b.only_if(1 < count <= size // 2 and x.known_elements)
    moved = x.moveaxis(axis, -1)
    lines, halvings = moved.reshape(-1, size), (size // count).bit_length() - 1
    if missing := -size % (1 << halvings):  # they come last, so they lose ties too
        least = b.constant(extremes(x.dtype)[0], x.dtype)
        lines = b.concat([lines, least.expand(lines.size(0), missing)], 1)
    levels = [lines]
    for _ in range(halvings):
        levels.append(b.Max(levels[-1][:, ::2], levels[-1][:, 1::2]))
    top = levels.pop()
    places = _best(b, top, iota(b, top.size(1))[None].expand(*top.shape), count)
    for level in reversed(levels):
        places = b.concat([places * 2, places * 2 + 1], 1)
        places = _best(b, _pick(b, level, places), places, count)
    results = _pick(b, lines, places), places.cast(np.int64)
    return [result.reshape(*moved.shape[:-1], count).moveaxis(-1, axis) for result in results]


def _pick(b: Builder, lines: Tensor, places: Tensor) -> Tensor:
    if lines.size(0) == 1:
        return lines.take(places.squeeze(0), 1)
    return b.GatherElements(lines, places, axis=1)


def _best(b: Builder, values: Tensor, places: Tensor, count: int) -> Tensor:
    """The `places` of the greatest values in each line, in order. The lower place wins a tie."""
    own, other = values.unsqueeze(2), values.unsqueeze(1)
    tied = b.Equal(other, own) & (places.unsqueeze(1) < places.unsqueeze(2))
    # A rank that float16 rounds is at least its largest count, and is not looked for.
    dtype = np.float32 if count <= largest_count(b) else np.int32
    ranks = (other > own).cast(dtype).sum(2) + tied.cast(dtype).sum(2)
    return _pick(b, places, holders(b, ranks, count))
