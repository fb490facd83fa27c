"""Masks, and the integers that they are made from."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Purpose, Site, Tensor, pattern


def _masked_twice(d: Draw) -> Case:
    shape = d.shape(2, 3)

    def build(b: Builder, x: Tensor, bias: Tensor, kept: Tensor) -> Tensor:
        return x + bias + b.Where(kept, b.constant(0, x.dtype), -np.inf)

    return d.graph(build, d.array(shape), d.array(shape[-1:]), d.array(shape[-1:], bool))


@pattern("Add(Add(x, bias), Where(kept, zero, least))", draw=_masked_twice)
def masks_merge(
    b: Site, x: Tensor, bias: Tensor, kept: Tensor, zero: Tensor, least: Tensor
) -> Tensor:
    """x + (bias + where(kept, 0, -inf))"""
    b.only_if(zero.is_constant and least.is_constant and bias.known_elements <= x.known_elements)
    b.only_if(not zero.value.any() and np.isneginf(least.value).all() and not zero.rank)
    return x + (bias + b.Where(kept, zero, least))


def _with_one_number(d: Draw) -> Case:
    op, way = d.choice("Add", "Sub", "Mul", "Min", "Max"), d.choice(1, -1)
    many, one = (d.integers(shape, -9, 9, np.int32) for shape in ([d.integer(2, 5)], [1]))
    return d.graph(lambda b, *both: b.emit(op, *both[::way]), many, one)


@pattern("(Add | Max | Min | Mul | Sub)(x, y)", draw=_with_one_number, purpose=Purpose.LAYOUT)
def integer_spread_by_gather(b: Site, x: Tensor, y: Tensor) -> Tensor:
    """an integer that is known only at run time is repeated by a Gather"""
    b.only_if(x.dtype.kind == "i" and b.result.is_static and b.result.known_elements > 1)
    single = [v for v in (x, y) if v.known_elements == 1 and not v.is_constant]
    b.only_if(single)
    spread = single[0].reshape(1).take(np.zeros(b.result.shape, np.int32))
    return b.again(b.root, *(spread if v is single[0] else v for v in (x, y)))
