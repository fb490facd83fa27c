"""Coordinates that are moved apart by whole numbers, as NMS moves the boxes of each class."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Purpose, Site, Tensor, pattern
from decompose.ir.op_info import Trait, has
from decompose.ir.site import Step

_MOST_STEPS, _LARGEST_STEP = 24, 65504
_PICKING = ("Gather", "Slice", "Split", "Transpose")


def _is_whole(b: Site, x: Tensor) -> bool:
    """A computed integer, perhaps times a step. A mask is none: it is meant to swallow a sum."""
    if (step := b.maybe_source(x, "Mul")) and step.inputs[1].is_constant:
        if not np.all((step.inputs[1].value > 0) & (step.inputs[1].value < _LARGEST_STEP)):
            return False
        x = step.inputs[0]
    return bool((cast := b.maybe_source(x, "Cast")) and cast.inputs[0].dtype.kind == "i")


def _parts(b: Site, x: Tensor) -> tuple[Tensor, Tensor] | None:
    """`x` as a sum of coordinates and their offsets, if it was only rearranged since."""
    if len(b.seen) > _MOST_STEPS or (step := b.maybe_source(x)) is None:
        return None
    if step.op == "Add" and step.inputs[0].dims == x.dims and _is_whole(b, step.inputs[1]):
        return step.inputs[0], step.inputs[1].expand(*x.shape)
    if step.op == "Concat" and any(each := [_parts(b, own) for own in step.inputs]):
        pairs = (
            found or (own, b.constant(np.zeros(own.shape, own.dtype)))
            for found, own in zip(each, step.inputs)
        )
        fine, whole = zip(*pairs)
        return b.again(step, *fine), b.again(step, *whole)
    if (step.op in _PICKING or has(step.op, Trait.VIEW)) and (found := _parts(b, step.inputs[0])):
        return _picked(b, step, found[0], x), _picked(b, step, found[1], x)
    return None


def _picked(b: Site, step: Step, data: Tensor, like: Tensor) -> Tensor:
    results = b.emit_many(step.op, len(step.outputs), data, *step.inputs[1:], **step.attributes)
    return next(result for result, own in zip(results, step.outputs) if own is like)


def _distances(d: Draw) -> Case:
    count = d.integer(2, 4)
    order, classes = d.random.permutation(count), d.integers([count, 1], 0, 3)

    def build(b: Builder, centres: Tensor, sizes: Tensor, classes: Tensor) -> Tensor:
        rows = b.concat([centres + classes.cast(np.float32) * 8, sizes], 1).take(order)
        column = rows.split([1, 3], 1)[0]
        return column - column.reshape(1, -1)

    return d.graph(build, d.array([count, 2]), d.array([count, 2]), classes)


@pattern("Sub(x, y)", purpose=Purpose.FLOAT16, rounds=True, draw=_distances)
def offsets_cancel_first(b: Site, x: Tensor, y: Tensor) -> Tensor:
    """the whole offsets of its two sides, which would round them, are subtracted apart."""
    b.only_if(x.dtype == "float32" and b.result.is_static)
    b.only_if((ours := _parts(b, x)) and (theirs := _parts(b, y)))
    assert ours and theirs
    return (ours[0] - theirs[0]) + (ours[1] - theirs[1])
