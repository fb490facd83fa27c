"""Gathers and scatters with a bounded number of indices, or into a bounded dimension."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.errors import Refusal
from decompose.ir.bounded import BoundedDim, Size
from decompose.ir.builder import Builder
from decompose.ir.node import Node
from decompose.ir.padder import MIXING, Padder, fixed, replace_input, with_axis
from decompose.ir.tensor import Tensor
from decompose.ir.value import Dim, Dims, Value
from decompose.patterns.support.bounded_positions import (
    give_positions,
    known_positions,
    physical_indices,
)
from decompose.patterns.support.bounded_rows import laid_out, moved, one_row
from decompose.patterns.support.index_math import flat_coordinates

_COMBINED = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def _dims(value: Value) -> Dims:
    return (value.dims or ())[: value.rank]


def _has_rows(dims: Sequence[Dim]) -> bool:
    return any(isinstance(dim, BoundedDim) for dim in dims)


def _is_in_place(padder: Padder, indices: Value, axes: Sequence[Dim]) -> bool:
    """Whether each row names the element at its own place, once."""
    known = known_positions(padder, indices, axes)
    return bool(known and known.in_place and math.prod(one_row(indices)) == len(axes))


def _counted_axis(padder: Padder, data: Value) -> Dim:
    """If each row of a vector holds its own place along an axis. That table can be large."""
    known = padder.positions.get(data)
    if not known or len(known.axes) != 1 or data.rank != 1:
        return None
    return known.axes[0] if _is_in_place(padder, data, known.axes) else None


def _look_up(padder: Padder, node: Node, axes: Sequence[Dim], dims: Dims, tuples: bool) -> bool:
    (data, indices), result = node.operands, node.results[0]
    bounds, shape = bounds_of(data), fixed(dims)
    closed = all(isinstance(dim, Size) for dim in dims)
    if closed and _is_in_place(padder, indices, axes):
        moved(padder, data, lambda b, x: x.reshape(*shape), dims=dims, into=result, in_place=True)
    else:
        at = physical_indices(padder, indices, axes, tuples)
        if tuples and at.dtype != np.int64:
            at = padder.build(lambda b, x: x.cast(np.int64), at)
        if closed and not tuples and (counted := _counted_axis(padder, data)):
            at = padder.build(lambda b, x: x.cast(np.int32).reshape(*shape), at)
            give_positions(padder, result, at, [counted], dims)
        elif data in padder.positions:
            op, attributes = node.op, node.attributes
            moved(
                padder, data, lambda b, *x: b.emit(op, *x, **attributes), at, dims=dims, into=result
            )
        else:
            origin = node.origin if at.element == indices.element else None
            replace_input(node, 1, at)
            node.origin = origin  # its indices are still the model's own, and may be negative
            padder.emit(node, dims)
    result.bounds = bounds
    return True


def gather(padder: Padder, node: Node) -> bool:
    data, indices = node.operands
    axis = data.axis(node.attributes["axis"])
    along = _dims(data)[axis]
    if not _has_rows([along, *_dims(indices)]):
        return False
    return _look_up(padder, node, [along], with_axis(data.dims, axis, *_dims(indices)), False)


def gather_tuples(padder: Padder, node: Node) -> bool:
    data, indices = node.operands
    batch, depth = node.attributes["batch_dims"], indices.size(-1)
    if _has_rows([*_dims(data)[:batch], *_dims(indices)[:batch]]):
        _pair(padder, node, 0, dict(enumerate(_dims(indices)[:batch])))
    dims = *_dims(indices)[:-1], *_dims(data)[batch + depth :]
    if batch and _is_in_place(padder, indices, _dims(data)[batch : batch + depth]):
        raise Refusal(MIXING)
    return _look_up(padder, node, _dims(data)[batch : batch + depth], dims, True)


def gather_elements(padder: Padder, node: Node) -> bool:
    data, indices = node.operands
    axis = data.axis(node.attributes["axis"])
    _pair(padder, node, 0, {own: dim for own, dim in enumerate(_dims(indices)) if own != axis})
    at = physical_indices(padder, indices, [_dims(data)[axis]], False)
    replace_input(node, 1, at)
    padder.emit(node, _dims(indices))
    return True


def _pair(padder: Padder, node: Node, position: int, dims: dict[int, Dim]) -> None:
    """Give an input these dimensions, wherever either side is bounded."""
    value = node.operands[position]
    for axis, dim in dims.items():
        if isinstance(dim, BoundedDim):
            value = laid_out(padder, value, axis, dim)
        elif isinstance(_dims(value)[axis], BoundedDim):
            raise Refusal(MIXING)
    replace_input(node, position, value)


def _real(b: Builder, axes: Sequence[int], rank: int, masks: Sequence[Tensor]) -> Tensor:
    spread = (mask.reshape(-1, *[1] * (rank - 1 - axis)) for axis, mask in zip(axes, masks))
    return functools.reduce(b.And, spread)


def _overwrite(b: Builder, real: Tensor, x: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """y[mask] = v needs no scatter."""
    new = updates if reduction == "none" else b.emit(_COMBINED[reduction], x, updates)
    return b.Where(real, new, x)


def _masks(padder: Padder, indices: Value, data: Value) -> list[Value]:
    """Of the rows that are written. Which of them are real must be known for all."""
    for _, rows in (*indices.bounded_axes, *data.bounded_axes):
        padder.needs.state(rows)
    return [rows.mask() for _, rows in indices.bounded_axes]


def scatter_tuples(padder: Padder, node: Node) -> bool:
    (data, indices, _), reduction = node.operands, node.attributes["reduction"]
    depth, counts = indices.size(-1), _dims(indices)[:-1]
    axes, written = _dims(data)[:depth], [axis for axis, _ in indices.bounded_axes]
    _pair(padder, node, 2, dict(enumerate([*counts, *_dims(data)[depth:]])))
    in_place = _is_in_place(padder, indices, axes) and reduction in ("none", *_COMBINED)

    def scatter(b: Builder, x: Tensor, at: Tensor, updates: Tensor, *masks: Tensor) -> Tensor:
        if not masks:
            return b.ScatterND(x, at.cast(np.int64), updates, reduction=reduction)
        if in_place:
            real = masks[0].reshape(*x.shape[:depth], *[1] * (x.rank - depth))
            return _overwrite(b, real, x, updates.reshape(*x.shape), reduction)
        rows = x.reshape(-1, *x.shape[depth:])
        flat = flat_coordinates(b, at, x.shape[:depth], np.int32)
        flat = b.Where(_real(b, written, len(counts), masks), flat, rows.size(0))
        spare = b.concat([rows, rows[:1]], 0)  # filler is written to one more row
        done = b.ScatterND(spare, flat[..., None].cast(np.int64), updates, reduction=reduction)
        return done[:-1].reshape(*x.shape)

    at = physical_indices(padder, indices, axes, True)
    operands = data, at, node.operands[2], *_masks(padder, indices, data)
    padder.build(scatter, *operands, into=node.results[0], dims=data.dims)
    return True


def scatter_elements(padder: Padder, node: Node) -> bool:
    (data, indices, _), reduction = node.operands, node.attributes["reduction"]
    axis, written = data.axis(node.attributes["axis"]), [own for own, _ in indices.bounded_axes]
    _pair(padder, node, 0, {own: dim for own, dim in enumerate(_dims(indices)) if own != axis})
    _pair(padder, node, 2, dict(enumerate(_dims(indices))))
    data, along = node.operands[0], [_dims(data)[axis]]
    known = known_positions(padder, indices, along)
    in_place = known and known.in_place and written == [axis] and reduction in ("none", *_COMBINED)

    def scatter(b: Builder, x: Tensor, at: Tensor, updates: Tensor, *masks: Tensor) -> Tensor:
        if not masks:
            return b.ScatterElements(x, at, updates, axis=axis, reduction=reduction)
        real, size = _real(b, written, x.rank, masks), x.size(axis)
        if in_place and updates.shape == x.shape:
            return _overwrite(b, real, x, updates, reduction)
        at = b.Where(real, b.Where(at < 0, at + size, at), size)
        spare = b.concat([x, x.along(axis, slice(1))], axis)  # filler is written to one more row
        done = b.ScatterElements(spare, at, updates, axis=axis, reduction=reduction)
        return done.along(axis, slice(size))

    at = physical_indices(padder, indices, along, False)
    operands = data, at, node.operands[2], *_masks(padder, indices, data)
    padder.build(scatter, *operands, into=node.results[0], dims=data.dims)
    return True
