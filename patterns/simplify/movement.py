"""Runs of nodes that only move one tensor's elements, written anew by what they do."""

from __future__ import annotations

import functools
import itertools
import math
import operator

import numpy as np

from decompose.authoring import Builder, Case, Draw, Site, Tensor, pattern
from decompose.patterns.support.axis_rules import reduced_axes
from decompose.patterns.support.index_maps import IndexMap, index_map

_ANY = "(Concat | Gather | Reshape | Slice | Split | Squeeze | Transpose | Unsqueeze)"
_ROOT = "(Concat | Gather | Reshape | Slice | Squeeze | Transpose)"
_OF_IMAGES = ("AveragePool", "Conv", "ConvTranspose", "MaxPool", "Resize", "SpaceToDepth")
_FEW = 4
_TWO = f"{_ROOT}(inner := {_ANY}(*_, **_), *_, **_)"


def _whole_run(b: Site) -> IndexMap:
    return index_map(b, b.root.outputs[0], b.root)


def _packed_heads(d: Draw) -> Case:
    rows, heads, width, part = *d.shape(2, 2, low=2), 8, d.integer(0, 2)
    order = d.random.permutation(rank := d.choice(4, 6)).tolist()

    def build(b: Builder, x: Tensor) -> Tensor:
        packed = x.reshape(2, rows, 3, heads, width).transpose(2, 0, 3, 1, 4)
        one = packed[part].reshape(2, heads, rows, *[width] if rank == 4 else [width // 4, 2, 2])
        return b.Transpose(one, perm=order)

    return d.graph(build, d.array([2 * rows, 3 * heads * width]))


@pattern(_TWO, draw=_packed_heads, enables=True)
def moves_merge(b: Site, inner: Tensor) -> Tensor:
    """one Slice and one Transpose, in the fewest axes"""
    return _whole_run(b).written(b)


def is_image(b: Site, x: Tensor, depth: int = 4) -> bool:
    """Whether an NPU holds axis 1 innermost, as it does around a Conv."""
    if (step := b.maybe_source(x)) is None or step.op in _OF_IMAGES:
        return True
    alike = (own for own in step.inputs if own is not None and not own.is_constant)
    through = depth > 0 and step.op not in ("Reshape", "Transpose", "LayerNormalization")
    return through and any(is_image(b, own, depth - 1) for own in alike)


def _in_order(x: Tensor, order: np.ndarray) -> Tensor:
    in_a_row = np.all(np.diff(order) == 1)
    return x[:, int(order[0]) : int(order[-1]) + 1] if in_a_row else x.take(np.int32(order), 1)


def _shuffles(d: Draw) -> Case:
    channels, height, width = d.shape(3, 3, low=2)
    forms = (
        lambda b, x: b.concat([x[..., i::2, j::2] for j in (0, 1) for i in (0, 1)], 1),
        lambda b, x: (
            x.reshape(1, channels, 2, 2, 2 * height, 2 * width)
            .transpose(0, 1, 4, 2, 5, 3)
            .reshape(1, channels, 4 * height, 4 * width)
        ),
        lambda b, x: (
            x.reshape(1, 2, -1, 2 * height, 2 * width).transpose(0, 2, 1, 3, 4).reshape(*x.shape)
        ),
    )
    return d.graph(d.choice(*forms), d.array([1, 4 * channels, 2 * height, 2 * width]))


@pattern(_TWO, draw=_shuffles, enables=True)
def shuffle_from_moves(b: Site, inner: Tensor) -> Tensor:
    """SpaceToDepth, DepthToSpace or neither, and an order of the channels"""
    b.only_if(b.result.rank == 4)
    x, (images, channels, rows, columns) = (found := _whole_run(b)).source, found.offsets
    b.only_if(x.rank == 4 and x.size(0) == b.result.size(0) and is_image(b, x))
    (count, depth, height, width), plane = x.shape, math.prod(x.shape[2:])
    b.only_if(np.array_equal(images, np.arange(count) * depth * plane))
    if (block := rows.size // height) > 1:
        b.only_if(rows.size == height * block and columns.size == width * block)
        for offsets, step in ((rows, width), (columns, 1)):
            blocks, within = np.divmod(np.arange(offsets.size), block)
            b.only_if(np.array_equal(offsets, blocks * step + offsets[within]))
        firsts = rows[:block, None, None] + columns[:block, None] + channels + found.start
        b.only_if(not np.any(firsts % plane))
        return b.DepthToSpace(_in_order(x, firsts.ravel() // plane), blocksize=block)
    block = height // rows.size
    b.only_if(block and np.array_equal(rows, np.arange(0, height, block) * width))
    b.only_if(
        np.array_equal(columns, np.arange(0, width, block))
        and not (height % block or width % block)
    )
    channel, row, column = np.unravel_index(channels + found.start, (count * depth, height, width))
    b.only_if(max(row.max(), column.max()) < block and channel.max() < depth)
    x = b.SpaceToDepth(x, blocksize=block) if block > 1 else x
    return _in_order(x, (row * block + column) * depth + channel)


def _pieces(d: Draw) -> Case:
    shape, axis = d.shape(2, 3, low=2), d.integer(0, 1)
    cut, size = d.integer(0, 1), d.integer(1, 2)

    def build(b: Builder, x: Tensor, y: Tensor) -> Tensor:
        return b.Slice(b.Concat(x, y, axis=axis), [0], [size], [cut])

    return d.graph(build, d.array(shape), d.array(shape))


@pattern("Slice(Concat(*parts, axis=axis), *_)", draw=_pieces, enables=True)
def slice_before_concat(b: Site, parts: list[Tensor], *, axis: int) -> Tensor:
    """a Slice of each part, or the parts that it spans"""
    _, starts, ends, *rest = b.root.inputs
    axes, steps = [*rest, None, None][:2]
    cut = [b.result.axis(a) for a in (range(starts.size(0)) if axes is None else axes.value)]
    if (axis := b.result.axis(axis)) not in cut:
        return b.concat([b.again(b.root, part) for part in parts], axis)
    b.only_if(len(cut) == 1 and (steps is None or steps.value.item() == 1) and b.result.size(axis))
    edges = np.cumsum([0, *(part.size(axis) for part in parts)]).tolist()
    start, end, _ = slice(starts.value.item(), ends.value.item()).indices(edges[-1])
    spanned = [
        (x, at) for x, at, past in zip(parts, edges, edges[1:]) if max(at, start) < min(past, end)
    ]
    return b.concat([x.along(axis, slice(max(start - at, 0), end - at)) for x, at in spanned], axis)


@pattern(
    "Split((Concat | Conv | Gather | Gemm | Reshape | Transpose)(*_, **_), *_, **_)", enables=True
)
def split_as_slices(b: Site) -> list[Tensor]:
    """a Slice for each part"""
    x, axis = b.root.inputs[0], b.root.attributes["axis"]
    b.only_if(None not in b.root.outputs and x.known_elements)
    edges = np.cumsum([0, *(y.size(axis) for y in b.root.outputs)]).tolist()
    return [x.along(axis, slice(start, end)) for start, end in itertools.pairwise(edges)]


def _weighted_branches(d: Draw) -> Case:
    count, channels = d.shape(2, 2, low=2)
    weighs, reduction = d.flag(), {"keepdims": d.flag()}

    def build(b: Builder, x: Tensor, weights: Tensor) -> Tensor:
        x = x.reshape(1, count, channels, 2, 3)
        return b.emit(
            d.choice("ReduceMean", "ReduceSum"), x * weights if weighs else x, [1], **reduction
        )

    return d.graph(build, d.array([1, count * channels, 2, 3]), d.array([count, channels, 1, 1]))


@pattern("(ReduceMean | ReduceSum)(x, *_, **_)", draw=_weighted_branches, rounds=True)
def short_sum_as_adds(b: Site, x: Tensor) -> Tensor:
    """a sum over a few branches, in over four axes, as Adds of their Slices"""
    axes = reduced_axes(b.root.node)
    b.only_if(x.rank > 4 and len(axes) == 1 and x.dtype == np.float32 and x.known_elements)
    b.only_if(1 < (count := x.size(axis := min(axes) - x.rank)) <= _FEW)

    def branch(whole: Tensor, index: int) -> Tensor:
        if whole.rank < -axis:
            return whole
        if whole is x and (step := b.maybe_source(x, "Mul")):
            return branch(step.inputs[0], index) * branch(step.inputs[1], index)
        moves, sizes = index_map(b, whole), list(whole.shape)
        one = moves.along(axis, moves.offsets[axis][[index % sizes.pop(axis)]])
        return one.reshaped(sizes).written(b)

    total = functools.reduce(operator.add, (branch(x, index) for index in range(count)))
    return (total if b.root.op == "ReduceSum" else total * (1 / count)).reshape(*b.result.shape)
