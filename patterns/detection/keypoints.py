"""Keypoint R-CNN's last Loop in fixed shapes: resize each heatmap to its box, and find its peak.

The resized maps are never held. They stay as the small ones with the lengths that they would have,
and are computed only where they are read: at given positions, or up to the longest proven side.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from decompose.analysis.bounds import bounds_of, of_copies
from decompose.analysis.finiteness import intervals_of
from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.builder import Builder
from decompose.ir.interval import FINITE
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.nn.resize import weights_at
from decompose.patterns.support.index_math import INT32_MAX, iota


@dataclasses.dataclass(frozen=True)
class _Axis:
    length: Tensor  # int64[1]
    weights: Tensor  # [the longest side, pixels]


@dataclasses.dataclass(frozen=True)
class _Maps:
    small: Tensor
    axes: dict[int, _Axis]  # those of -2 and -1 that are yet to grow
    flat: bool = False  # the two axes have been joined


def _is_open_resize(node: Node) -> bool:
    return node.op == "Resize" and not node.results[0].is_static


def longest_side(before: Iterable[Node], body: Graph) -> int:
    """Of all that the body resizes to, as the nodes before it prove. 0 if it resizes nothing."""
    if not (resizes := list(filter(_is_open_resize, body.nodes))):
        return 0
    graph = Graph([], [*before, *body.nodes], [])
    floats = intervals_of(graph)

    def highest(value: Value) -> float:
        if value in floats:
            return floats[value].high
        if (node := graph.links.producer(value)) and not value.is_constant:
            copied = slice(1) if has(node.op, Trait.CASTS) else info_of(node.op).copies
            if copied:
                return max(map(highest, node.operands[copied]))
        return (bounds_of(value) or (0, math.inf))[1]

    _require(all(len(node.inputs) == 4 for node in resizes))
    for maps in (floats.get(node.operands[0], FINITE) for node in resizes):
        if maps.infinite or maps.nan:  # the weights of 0 would spread them
            raise Refusal("what its body resizes must be finite, and may not be")
    if (most := max(highest(node.operands[-1]) for node in resizes)) >= INT32_MAX:
        raise Refusal("the sizes that its body resizes to must have a limit, as clipped boxes have")
    return max(int(most), 1)


def inline_peaks(b: Builder, body: Graph, arguments: Sequence[Tensor], most: int) -> list[Tensor]:
    """As `b.inline`, for a body that seeks the peaks of what it resizes to at most `most`."""
    known: dict[Value, Any] = dict(zip(body.inputs, arguments, strict=True))

    def own(value: Value) -> Any:
        return known.get(value, value if isinstance(value, Tensor) else b.adopt(value))

    _require(any(node.op == "ArgMax" for node in body.nodes))
    for node in body.nodes:
        given = [None if value is None else own(value) for value in node.inputs]
        if _is_open_resize(node):
            join = body.links.producer(node.operands[-1])
            parts = map(own, join.operands if join and join.op == "Concat" else ())
            _require(_keeps_leading_sizes(given[0], parts))
            known[node.results[0]] = _resized(b, node, most, own(node.operands[0]), given[3])
        elif any(isinstance(item, _Maps) for item in given):
            known[node.results[0]] = _on_maps(b, node, most, *given)
        else:
            reads = list(dict.fromkeys(node.operands))
            results = b.inline(Graph(reads, [node], node.results), *map(own, reads))
            known.update(zip(node.results, results))
            _keep_positive(dataclasses.replace(node, inputs=given), results[0])
    results = list(map(own, body.outputs))
    _require(not any(isinstance(item, _Maps) for item in results))
    return results


def _require(condition: object) -> None:
    if not condition:
        raise Refusal("its body does more with what it resizes than find and read its peaks")


def _keep_positive(node: Node, result: Tensor) -> None:
    """Inferred bounds are widened to 0, and a length would then be no safe divisor."""
    bounds = bounds_of(node.operands[0]) if has(node.op, Trait.CASTS) else of_copies(node)
    if bounds and bounds[0] > 0 and result.dtype == np.int64:
        result.bounds = bounds


def _keeps_leading_sizes(x: Any, parts: Iterable[Tensor]) -> bool:
    """Whether the sizes that are joined from `parts` differ only in the last two."""
    leading = itertools.takewhile(lambda part: part.is_constant, parts)
    sizes = tuple(size for part in leading for size in part.value)
    return isinstance(x, Tensor) and x.rank >= 2 and sizes[: x.rank - 2] == x.shape[:-2]


def _resized(b: Builder, node: Node, most: int, x: Tensor, sizes: Any) -> _Maps:
    _require(dtypes.is_float(x.dtype))
    axes = {}
    # Only filler has a length of 0: the original would find no peak.
    for axis, length in enumerate(b.Max(sizes[-2:], 1).split([1, 1], 0), -2):
        at = b.Min(iota(b, most), length.cast(np.int32) - 1)
        weights = weights_at(b, at, x.size(axis), length, x.dtype, node.attributes)
        axes[axis] = _Axis(length, weights)
    return _Maps(x, axes)


def _on_maps(b: Builder, node: Node, most: int, maps: Any, *settings: Any) -> Any:
    _require(isinstance(maps, _Maps) and not any(isinstance(item, _Maps) for item in settings))
    x, options = maps.small, node.attributes
    if maps.flat:
        _require(node.op == "ArgMax" and options["axis"] in (-1, x.rank - 2))
        _require(not options["select_last_index"])
        return _peaks(b, x, *maps.axes.values()).reshape(*x.shape[:-2], *[1] * options["keepdims"])
    if node.op == "Shape":
        sizes = [maps.axes[i].length if i in maps.axes else x.size(i) for i in range(-x.rank, 0)]
        shape = b.shape(sizes[options["start"] : options.get("end")])
        shape.bounds = min(1, *x.shape), max(most, *x.shape)
        return shape
    if node.op == "Reshape":
        _require(len(maps.axes) == 2 and settings[0].value.tolist() == [*x.shape[:-2], -1])
        return dataclasses.replace(maps, flat=True)
    if node.op == "Gather" and (axis := x.axis(options["axis"]) - x.rank) in maps.axes:
        _require(settings[0].rank == 1)
        at, rest = settings[0].cast(np.int32), dict(maps.axes)
        own = rest.pop(axis)
        weights = _weights(b, own, b.Where(at < 0, at + own.length.cast(np.int32), at))
        x = weights @ x if axis == -2 else x @ weights.transpose(1, 0)
        return _Maps(x, rest) if rest else x
    _require(_spares_the_maps(node, x, settings))
    return dataclasses.replace(maps, small=b.emit(node.op, x, *settings, **options))


def _spares_the_maps(node: Node, x: Tensor, settings: Sequence[Any]) -> bool:
    """Whether it only moves whole maps, so that it may come before the Resize."""
    if node.op == "Identity" or has(node.op, Trait.CASTS):
        return node.results[0].dtype == x.dtype
    if node.op == "Gather":
        return x.axis(node.attributes["axis"]) < x.rank - 2
    axes = {"Slice": settings[2:3], "Squeeze": settings, "Unsqueeze": settings}.get(node.op)
    if not axes or axes[0] is None:
        return False
    rank = max(x.rank, node.results[0].rank)
    return bool(np.all(axes[0].value % rank < rank - 2))


def _weights(b: Builder, axis: _Axis, at: Tensor) -> Tensor:
    """A product and not a Gather, which would have to be proven to stay in range."""
    chosen = b.Equal(at[..., None], iota(b, axis.weights.size(0)))
    return chosen.cast(axis.weights.dtype) @ axis.weights


def _peaks(b: Builder, x: Tensor, down: _Axis, across: _Axis) -> Tensor:
    """Positions past a length repeat the last one, so they hold no other peak."""
    b.reserve(nbytes=x.dtype.itemsize * math.prod(x.shape[:-2]) * down.weights.size(0) ** 2)
    strips = x.reshape(-1, *x.shape[-2:]) @ across.weights.transpose(1, 0)
    row = b.ArgMax((down.weights @ strips).max(2), axis=1).cast(np.int32)  # [maps, 1]
    column = b.ArgMax((_weights(b, down, row) @ strips)[:, 0], axis=1).cast(np.int32)
    height, width = down.length.cast(np.int32), across.length.cast(np.int32)
    return (b.Min(row, height - 1) * width + b.Min(column, width - 1)).cast(np.int64)
