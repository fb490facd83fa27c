"""Mask R-CNN's last Loop for all rows at once: resize each mask to its box, and paste it.

The body's sizes depend on the box, so none of its pictures can be held. But Resize, Slice and a
Concat with zeros each act on one axis at a time. So each axis is followed as a function from
positions to the weights of the mask's pixels, which is evaluated only at the canvas's positions.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from decompose.analysis.folding import evaluate
from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.builder import Builder
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.nn.resize import weights_at
from decompose.patterns.support.index_math import INT32_MAX, iota

_ARITHMETIC = ("Add", "Sub", "Mul", "Min", "Max")
_MOST_NUMBERS = 16


@dataclasses.dataclass(frozen=True)
class _Axis:
    length: Tensor  # int32, [rows, 1] or a constant
    weights: Callable[[Tensor], Tensor]  # from positions [rows, n] to [rows, n, pixels]
    pixels: int = 0  # their number, while the axis is as it was


@dataclasses.dataclass(frozen=True)
class _Picture:
    masks: Tensor  # [rows, height, width]
    axes: tuple[_Axis | None, ...]  # two, among those of size 1


@dataclasses.dataclass(frozen=True)
class _Zeros:
    lengths: list[Tensor]


def pasted(
    b: Builder, body: Graph, tables: Mapping[Value, Tensor], row: Value, shape: Sequence[int]
) -> Tensor:
    """[rows, *shape]: the tensor `row` of every iteration. Each reads a row of `tables`."""
    known: dict[Value, Any] = {}
    for node in Graph([], body.nodes, [row]).live_nodes():
        if all(result.is_constant for result in node.results):
            continue
        _require(len(node.results) == 1)
        if node.operands[0] in tables:
            known[node.results[0]] = _row_of(b, tables[node.operands[0]])
            continue
        _require(all(value in known or value.is_constant for value in node.operands))
        given = [None if v is None else v.value if v.is_constant else known[v] for v in node.inputs]
        pictures = any(isinstance(item, _Picture) for item in given)
        known[node.results[0]] = (_on_picture if pictures else _on_numbers)(b, node, *given)
    picture = known.get(row)
    _require(isinstance(picture, _Picture) and len(picture.axes) == len(shape) + 1)
    assert picture is not None
    # The original appends it to a tensor of this shape, so that is the shape that it has.
    pairs = [(axis, size) for axis, size in zip(picture.axes[1:], shape) if axis]
    _require(len(pairs) == 2)
    down, across = (axis.weights(iota(b, size)[None]) for axis, size in pairs)
    return (down @ picture.masks @ across.transpose(0, 2, 1)).reshape(-1, *shape)


def _require(condition: object) -> None:
    if not condition:
        raise Refusal("its body does more than resize, crop and pad one picture")


def _objects(items: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


def _numbers(b: Builder, array: Any) -> np.ndarray:
    """Small integer tensors are arrays whose elements each hold one number for every row."""
    _require(isinstance(array, np.ndarray) and array.dtype.kind in "iO")
    if array.dtype == object:
        return array
    items = [b.constant(n, np.int32) for n in array.clip(-INT32_MAX, INT32_MAX).flat]
    return _objects(items, array.shape)


def _row_of(b: Builder, table: Tensor) -> Any:
    rows, *shape = table.shape
    if not dtypes.is_float(table.dtype):
        count = table.known_elements // rows
        _require(table.dtype.kind == "i" and 0 < count <= _MOST_NUMBERS)
        return _objects(table.cast(np.int32).reshape(rows, count).split([1] * count, 1), shape)

    def own(size: int) -> _Axis:
        def weights(at: Tensor) -> Tensor:
            return b.Equal(at[..., None], iota(b, size)).cast(table.dtype)

        return _Axis(b.constant(size, np.int32), weights, size)

    sides = [size for size in shape if size != 1]
    _require(len(sides) == 2)
    return _Picture(table.reshape(rows, *sides), tuple(own(n) if n != 1 else None for n in shape))


def _on_numbers(b: Builder, node: Node, *given: Any) -> Any:
    if node.op == "ConstantOfShape":
        _require(not np.any(node.attributes.get("value", 0)))
        return _Zeros(list(_numbers(b, given[0]).flat))
    result = node.results[0]
    _require(result.dtype.kind == "i" and result.is_static)
    if has(node.op, Trait.CASTS):
        return _numbers(b, given[0])
    if node.op in _ARITHMETIC:
        terms = zip(*(a.flat for a in np.broadcast_arrays(*(_numbers(b, x) for x in given))))
        combine = functools.partial(b.emit, node.op)
        return _objects([functools.reduce(combine, each) for each in terms], result.shape)
    if node.op in ("ReduceMin", "ReduceMax") and result.known_elements == 1:
        combine = functools.partial(b.emit, node.op.removeprefix("Reduce"))
        return _objects([functools.reduce(combine, _numbers(b, given[0]).flat)], result.shape)
    _require(has(node.op, Trait.MOVES) and has(node.op, Trait.FOLDS))
    copied = range(len(given))[info_of(node.op).copies or slice(0)]
    table: list[Tensor] = []
    arrays = list(given)
    for index, array in enumerate(given):
        if index in copied:
            arrays[index] = len(table) + np.arange(_numbers(b, array).size).reshape(array.shape)
            table += _numbers(b, array).flat
        else:
            _require(array is None or (isinstance(array, np.ndarray) and array.dtype != object))
    return _objects([table[at] for at in evaluate(node, arrays)[0].flat], result.shape)


def _fixed(array: Any) -> list[int]:
    _require(isinstance(array, np.ndarray) and array.dtype.kind == "i")
    return array.ravel().tolist()


def _on_picture(b: Builder, node: Node, *given: Any) -> Any:
    if node.op == "Concat":
        return _among_zeros(b, given, node.attributes["axis"])
    picture, *settings = given
    _require(isinstance(picture, _Picture))
    axes = list(picture.axes)
    if node.op == "Shape":
        lengths = [axis.length if axis else b.constant(1, np.int32) for axis in axes]
        lengths = lengths[node.attributes["start"] : node.attributes.get("end")]
        return _objects(lengths, [len(lengths)])
    if node.op == "Resize":
        axes = _resized(b, node, picture, [*settings, None, None, None][2])
    elif node.op == "Slice":
        starts, ends, listed, steps = [*settings, None, None][:4]
        _require(steps is None or set(_fixed(steps)) == {1})
        cuts = _numbers(b, starts).flat, _numbers(b, ends).flat
        along = range(len(cuts[0])) if listed is None else _fixed(listed)
        for at, start, end in zip(along, *cuts):
            _require(axes[at])
            axes[at] = _cropped(b, axes[at], start, end)
    elif node.op == "Gather":
        _require(axes.pop(node.attributes["axis"]) is None and settings[0].shape == ())
    elif node.op == "Unsqueeze":
        rank = len(axes) + len(_fixed(settings[0]))
        for at in sorted(at % rank for at in _fixed(settings[0])):
            axes.insert(at, None)
    elif node.op == "Squeeze" and settings:
        for at in sorted((at % len(axes) for at in _fixed(settings[0])), reverse=True):
            _require(axes.pop(at) is None)
    elif node.op in ("Expand", "Reshape"):
        _require(all(axis is None or axis.pixels for axis in axes))
        sides, shape = filter(None, axes), node.results[0].shape
        _require([size for size in shape if size != 1] == list(picture.masks.shape[1:]))
        axes = [None if size == 1 else next(sides) for size in shape]
    else:
        same = has(node.op, Trait.CASTS) or node.op == "Identity"
        _require(same and node.results[0].element == picture.masks.dtype)
    return _Picture(picture.masks, tuple(axes))


def _resized(b: Builder, node: Node, picture: _Picture, sizes: Any) -> list[_Axis | None]:
    def stretched(pixels: int, length: Tensor) -> _Axis:
        settings = pixels, length, picture.masks.dtype, node.attributes
        return _Axis(length, lambda at: weights_at(b, at, *settings))

    axes: list[_Axis | None] = []
    for axis, length in zip(picture.axes, _numbers(b, sizes).flat, strict=True):
        _require(axis.pixels if axis else length.is_constant and length.value == 1)
        axes.append(axis and stretched(axis.pixels, length))
    return axes


def _cropped(b: Builder, axis: _Axis, start: Tensor, end: Tensor) -> _Axis:
    def within(at: Tensor) -> Tensor:
        if at.is_constant and at.value >= 0:
            return (
                axis.length if at.value == INT32_MAX else b.Min(at, axis.length) if at.value else at
            )
        return b.Min(b.Max(b.Where(at < 0, at + axis.length, at), 0), axis.length)

    low, high = within(start), within(end)
    if low.is_constant and not low.value:
        return _Axis(high, axis.weights)
    return _Axis(b.Max(high - low, 0), lambda at: axis.weights(at + low))


def _among_zeros(b: Builder, parts: Sequence[Any], along: int) -> _Picture:
    parts = [
        _Zeros([b.constant(size, np.int32) for size in part.shape])
        if isinstance(part, np.ndarray) and not part.any()
        else part
        for part in parts
    ]
    pictures = [index for index, part in enumerate(parts) if not isinstance(part, _Zeros)]
    _require(len(pictures) == 1 and parts[pictures[0]].axes[along])
    picture = parts[pictures[0]]
    axes, axis = list(picture.axes), picture.axes[along]
    lengths = [axis.length if part is picture else part.lengths[along] for part in parts]
    before = functools.reduce(b.Add, lengths[: pictures[0]] or [b.constant(0, np.int32)])

    def weights(at: Tensor) -> Tensor:
        inside = ((own := at - before) > -1) & (own < axis.length)
        return axis.weights(own) * inside.cast(picture.masks.dtype)[..., None]

    axes[along] = _Axis(functools.reduce(b.Add, lengths), weights)
    return _Picture(picture.masks, tuple(axes))
