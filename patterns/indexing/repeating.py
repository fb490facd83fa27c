"""Expand and Tile, and broadcasts made explicit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Extent, Tensor, cases, dtypes, pattern
from decompose.patterns.cases.generic import BINARY, typed_case
from decompose.patterns.cases.indices import any_type
from decompose.patterns.support.index_math import around, iota, replaced


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with leading axes of size 1, as broadcasting reads it."""
    return x.unsqueeze(range(rank - x.rank))


def expansion(x: Tensor, shape: Tensor) -> tuple[Tensor, list[int]]:
    """`x` at the rank of the result, and how often Expand repeats each axis."""
    x = with_rank(x, shape.size(0))
    wanted = [1] * (x.rank - shape.size(0)) + shape.value.tolist()
    return x, [size if size != 1 and x.size(axis) == 1 else 1 for axis, size in enumerate(wanted)]


@pattern("Expand")
def expand_by_tile(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    """Tile the axes of size 1."""
    if shape.is_constant and x.is_static:
        x, repeats = expansion(x, shape)
        return x if set(repeats) <= {1} else b.Tile(x, repeats)
    x = with_rank(x, shape.size(0))
    wanted = b.concat([np.ones(x.rank - shape.size(0), np.int64), shape], 0)
    return b.Tile(x, b.Where(b.Equal(b.shape(x.extents), 1), wanted, 1))


@pattern("Expand")
def expand_by_broadcast(b: Builder, x: Tensor, shape: Tensor) -> Tensor:
    """x * ones, or x and true"""
    b.require(dtypes.is_float(x.dtype) or x.dtype.kind in "biu", "the data must be numbers")
    combine = b.And if x.dtype == bool else b.Mul
    if not shape.is_constant:
        return combine(x, b.ConstantOfShape(shape, value=np.ones(1, x.dtype)))
    sizes = shape.value.tolist()
    if x.is_static:
        x, sizes = expansion(x, shape)
    bounds = None if dtypes.is_float(x.dtype) else (1, 1)
    ones = b.lazy(np.ones, math.prod(sizes), x.dtype, shape=sizes, dtype=x.dtype, bounds=bounds)
    return combine(x, ones)


@cases("Expand")
def expand_cases(d: Draw) -> Case:
    shape = d.shape(1)
    wanted = d.choice(shape, d.broadcastable(shape) or [1])
    x = d.array(d.broadcastable(shape), any_type(d))
    return d.case(x, d.maybe_fixed(np.array(wanted, np.int64)))


def repeated_axes(repeats: Tensor) -> list[tuple[int, int]]:
    return [(axis, count) for axis, count in enumerate(repeats.value.tolist()) if count != 1]


@pattern("Tile")
def tile_by_concat(b: Builder, x: Tensor, repeats: Tensor) -> Tensor:
    """Concatenate copies, doubling while there are many."""
    for axis, count in repeated_axes(repeats):
        b.require(count > 0, "the repeats must be positive")
        extra = []
        while count > 8:
            extra += [x] * (count % 2)
            x, count = b.concat([x, x], axis), count // 2
        x = b.concat([x] * count + extra, axis)
    return x


@pattern("Tile")
def tile_by_expand(b: Builder, x: Tensor, repeats: Tensor) -> Tensor:
    """Expand a new axis in front of each repeated one, and merge the two."""
    counts: Sequence[tuple[int, Extent]]
    if repeats.is_constant:
        counts = repeated_axes(repeats)
    else:
        counts = [(axis, repeats[axis : axis + 1]) for axis in range(x.rank)]
    sizes = x.extents
    for axis, count in counts:
        copies = b.Expand(around(x, axis).unsqueeze(1), b.shape([1, count, 1, 1]))
        sizes = replaced(sizes, axis, sizes[axis] * count)
        x = copies.reshape(*sizes)
    return x


@pattern("Tile")
def tile_by_gather(b: Builder, x: Tensor, repeats: Tensor) -> Tensor:
    """Gather positions 0, 1, ..., n - 1, 0, 1, ... along each axis."""
    for axis, count in repeated_axes(repeats):
        size = x.size(axis)
        x = x.take(iota(b, size * count).value % max(size, 1), axis)
    return x


@cases("Tile")
def tile_cases(d: Draw) -> Case:
    x = d.array(d.shape(1, 3, high=3), any_type(d))
    repeats = [d.choice(1, 2, 3, 11 if x.size < 5 else 1) for _ in x.shape]
    return d.case(x, d.maybe_fixed(np.array(repeats)))


def _broadcast_case(d: Draw) -> Case:
    return typed_case(d, np.dtype(np.float32))


def _common_shape(b: Builder, inputs: Sequence[Tensor]) -> list[Extent]:
    b.only_if(all(x.dims is not None for x in inputs))
    shape: list[Extent] = []
    for axis in range(-max(x.rank for x in inputs), 0):
        owners = {(x.dims or ())[axis]: x for x in inputs if x.rank >= -axis}
        sizes = [size for size in owners if size != 1]
        if fixed := [size for size in sizes if isinstance(size, int)]:
            shape.append(fixed[0])
        else:
            b.only_if(len(sizes) <= 1 and None not in sizes)
            shape.append(owners[sizes[0]].extents[axis] if sizes else 1)
    return shape


def _expanded(b: Builder, inputs: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor]:
    shape = b.shape(_common_shape(b, inputs))
    wide = [b.Expand(x, shape) if expand else x for x, expand in zip(inputs, wanted)]
    return [x if x.dims == y.dims else y for x, y in zip(inputs, wide)]


@pattern(*BINARY, "Where", "PRelu", draw=_broadcast_case)
def broadcast_by_expand(b: Builder, *inputs: Tensor, **attributes: Any) -> Tensor:
    """Expand every operand to the shape of the result."""
    b.only_if(len({x.dims for x in inputs}) > 1)
    return b.emit(b.op, *_expanded(b, inputs, [True] * len(inputs)), **attributes)


def _single_element_case(d: Draw) -> Case:
    case = typed_case(d, np.dtype(np.float32), d.shape(2, 3, low=2))
    *others, last = case.inputs
    return Case([*others, np.resize(np.asarray(last), [1])], case.attributes)


@pattern(*BINARY, "Where", "PRelu", draw=_single_element_case)
def broadcast_of_scalars_only(b: Builder, *inputs: Tensor, **attributes: Any) -> Tensor:
    """Operands of one element become scalars, and the others are expanded."""
    single = [x.is_static and x.known_elements == 1 for x in inputs]
    b.only_if(any(single) and not all(single))
    b.only_if(len({x.dims for x in inputs} - {()}) > 1)
    wide = _expanded(b, inputs, [not one for one in single])
    operands = [x.reshape() if one else x for x, one in zip(wide, single)]
    return b.emit(b.op, *operands, **attributes)
