"""Flatten, Squeeze, Unsqueeze and Reshape, from each other."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Extent, Tensor, cases, pattern
from decompose.patterns.cases.indices import any_type, fixed_ints
from decompose.patterns.support.index_math import INT64_MAX, filled, flattened, numbered, product


@pattern("Flatten")
def flatten_by_reshape(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """Reshape(x, [the sizes before the axis multiplied, the rest multiplied])"""
    sizes = x.extents
    return x.reshape(product(sizes[:axis]), product(sizes[axis:]))


@cases("Flatten")
def flatten_cases(d: Draw) -> Case:
    x = d.array(d.shape(), any_type(d))
    return d.case(x, axis=d.integer(-x.ndim, x.ndim))


@pattern("Squeeze")
def squeeze_by_reshape(b: Builder, x: Tensor, axes: Tensor | None) -> Tensor:
    """Reshape(x, its shape without the axes)"""
    if axes is None or not axes.value.size:
        return x.reshape(*(size for size in x.shape if size != 1))
    dropped = {x.axis(axis) for axis in axes.value.flat}
    return x.reshape(*(size for axis, size in enumerate(x.extents) if axis not in dropped))


@cases("Squeeze")
def squeeze_cases(d: Draw) -> Case:
    shape = d.shape(1)
    for axis in (axes := d.axes(len(shape))):
        shape[axis] = 1
    return d.case(d.array(shape, any_type(d)), d.choice(fixed_ints(axes), None))


@pattern("Unsqueeze")
def unsqueeze_by_reshape(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    """Reshape(x, its shape with ones put in)"""
    sizes: list[Extent] = x.extents
    for axis in sorted(axes.value.ravel() % (x.rank + axes.value.size)):
        sizes.insert(axis, 1)
    return x.reshape(*sizes)


@cases("Unsqueeze")
def unsqueeze_cases(d: Draw) -> Case:
    rank = d.integer(1, 4)
    axes = d.axes(rank)
    shape = d.shape(rank - len(axes), rank - len(axes))
    return d.case(d.array(shape, any_type(d)), fixed_ints(axes))


def _zero_keeping_case(d: Draw) -> Case:
    shape = d.shape(1, low=0, high=3)
    target = d.random.permutation(shape)
    return d.case(d.array(shape, any_type(d)), d.maybe_fixed(target), allowzero=1)


@pattern("Reshape", draw=_zero_keeping_case)
def reshape_without_allowzero(b: Builder, x: Tensor, shape: Tensor, *, allowzero: int) -> Tensor:
    """A plain Reshape; an empty result is a constant, or is cut from a filler."""
    b.only_if(allowzero)
    if (x.is_static and x.known_elements) or (shape.is_constant and shape.value.all()):
        return b.Reshape(x, shape)
    if shape.is_constant:
        return b.constant(np.zeros(shape.value, x.dtype))
    is_zero = b.Equal(shape, 0)
    solid = b.Where(is_zero, 1, shape)
    missing = b.ReduceProd(solid) * is_zero.cast(np.int32).max(0).cast(np.int64)
    padded = b.concat([flattened(x), filled(b, 0, x.dtype, [missing])], 0)
    rank = shape.size(0)
    ends = b.Where(is_zero, 0, INT64_MAX)
    return b.Slice(b.Reshape(padded, solid), [0] * rank, ends, list(range(rank)))


@pattern("Reshape", draw=_zero_keeping_case)
def empty_reshape_by_expand(b: Builder, x: Tensor, shape: Tensor, *, allowzero: int) -> Tensor:
    """A plain Reshape, of data that is empty on each axis whose 0 is to be copied."""
    b.only_if(allowzero and not shape.is_constant and shape.size(0))
    column = b.Reshape(x, [-1] + [1] * (shape.size(0) - 1))
    return b.Reshape(b.Expand(column, shape.cast(bool).cast(np.int64)), shape)


def _ones_moving_case(d: Draw) -> Case:
    sizes = d.shape(0, 2, low=2)
    before, after = list(sizes), list(sizes)
    for shape in (before, before, after, after):
        if d.flag():
            shape.insert(d.integer(0, len(shape)), 1)
    return d.case(d.array(before, any_type(d)), fixed_ints(after))


@pattern("Reshape", draw=_ones_moving_case)
def reshape_by_squeezing(b: Builder, x: Tensor, shape: Tensor, *, allowzero: int) -> Tensor:
    """Squeeze and Unsqueeze, where only axes of size 1 come and go."""
    target = b.Reshape(x, shape, allowzero=allowzero).shape
    same = [size for size in x.shape if size != 1] == [size for size in target if size != 1]
    b.require(same, "only axes of size 1 may change")
    return x if x.shape == target else x.squeeze(_ones(x.shape)).unsqueeze(_ones(target))


def _ones(shape: tuple[int, ...]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size == 1]


@pattern("Reshape")
def reshape_by_flatten(b: Builder, x: Tensor, shape: Tensor, *, allowzero: int) -> Tensor:
    """Flatten, and unless that gives the shape, a Gather of every element in order."""
    target = b.Reshape(x, shape, allowzero=allowzero).shape
    b.require(x.known_elements, "the data must not be empty")
    for axis in range(x.rank + 1):
        if target == (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])):
            return b.Flatten(x, axis=axis)
    flat = x if x.rank == 1 else b.Flatten(x, axis=0).squeeze(0)
    return flat if len(target) == 1 else flat.take(numbered(b, target, np.int32))


@cases("Reshape")
def reshape_cases(d: Draw) -> Case:
    shape = d.shape()
    sizes = [int(size) for size in d.random.permutation(shape)]
    cut = d.integer(0, len(sizes))
    target = [*sizes[:cut], d.choice(math.prod(sizes[cut:]), -1)]
    if shape and target[0] == shape[0] and d.flag():
        target[0] = 0
    allowzero = None if 0 in target else d.choice(None, 1)
    return d.case(d.array(shape, any_type(d)), fixed_ints(target), allowzero=allowzero)
