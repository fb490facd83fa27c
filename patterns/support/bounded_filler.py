"""Masking at the least cost, by what is known of the filler in a tensor.

A product with 0, or a sum with -inf, is several times as fast as Where on an NPU. It needs filler
that is finite, and an input's padding may be large enough to overflow: that is zeroed first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np

from decompose.analysis.finiteness import Analysis
from decompose.ir import dtypes
from decompose.ir.bounded import BoundedDim, Size
from decompose.ir.builder import Builder
from decompose.ir.domain import fit_together
from decompose.ir.interval import Interval
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.padder import Padder, fixed
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value

_WORTH_ZEROING = 8  # times the elements of an input, over those of the tensor that is masked
_TABLE = 1 << 17  # elements: up to here, a row of flags is stored for each size
_LARGEST_WEIGHT, _LARGEST_MASK = 1 << 12, 1 << 22  # larger constants count as finite, unread


class Filler:
    """Facts about the nodes emitted so far."""

    def __init__(self, padder: Padder) -> None:
        self._padder, self._seen = padder, 0
        self._analysis = Analysis(lambda _: None, _LARGEST_WEIGHT)
        floats = (v for v in padder.padded if v.bounded_axes and dtypes.is_float(v.element))
        self._rubbish = {value: frozenset([value]) for value in floats}
        self.zeroed: set[tuple[Value, int]] = set()  # with the axis along which the filler is 0
        self.cleared: set[Value] = set()  # nothing of the inputs' padding is left in them
        self.unmasked: dict[Value, Value] = {}  # what each was before its filler was replaced

    def interval(self, value: Value) -> Interval:
        for node in self._padder.nodes[self._seen :]:
            weighs = info_of(node.op).products
            self._analysis.largest_read = _LARGEST_WEIGHT if weighs else _LARGEST_MASK
            self._analysis.run(Graph([], [node], []))
            self._refine(node)
            found = frozenset().union(*map(self._rubbish_in, self._carried(node)))
            self._rubbish |= {v: found for v in node.results if v not in self.cleared}
        self._seen = len(self._padder.nodes)
        return self._analysis.of(value)

    def is_tame(self, value: Value) -> bool:
        """Whether no input's padding reaches it, once those that are small are zeroed."""
        padder, inputs = self._padder, self._rubbish_in(value)
        new = sum(_elements(own) for own in inputs - padder.to_zero)
        if padder.is_planning and new <= _WORTH_ZEROING * _elements(value):
            padder.to_zero |= inputs
            return True
        return not inputs

    def _rubbish_in(self, value: Value) -> frozenset[Value]:
        return self._rubbish.get(value, frozenset())

    def _carried(self, node: Node) -> list[Value]:
        """The operands whose filler can reach that of the results."""
        info = info_of(node.op)
        if has(node.op, Trait.READS_SHAPE) or not (info.products and info.axes):
            return [] if has(node.op, Trait.READS_SHAPE) else node.operands
        given = enumerate(node.operands)
        return [v for at, v in given if not is_harmless(self._padder, node, at, None)]

    def _refine(self, node: Node) -> None:
        known, links = self._analysis.known, self._padder.links
        if node.op == "Softmax" and (result := node.results[0], _own_axis(node)) in self.zeroed:
            scores = self._analysis.of(self.unmasked.get(node.operands[0], node.operands[0]))
            known[result] = Interval(0, 1, scores.nan or scores.infinite)
        test = links.producer(node.operands[0]) if node.op == "Where" else None
        if test and test.op == "IsNaN" and test.inputs[0] is node.inputs[2]:
            kept = self._analysis.of(node.operands[1])
            known[node.results[0]] = known.get(node.results[0], kept)._replace(nan=kept.nan)


def filler_of(padder: Padder) -> Filler:
    return padder.derive(Filler, lambda: Filler(padder))


def masked(padder: Padder, value: Value, fill: float, axes: Collection[int] | None = None) -> Value:
    """`value` with `fill` in the rows that are not real, along all bounded axes or `axes`."""
    known = filler_of(padder)
    chosen = [(axis, rows) for axis, rows in value.bounded_axes if axes is None or axis in axes]
    if not (left := [(a, rows) for a, rows in chosen if fill or (value, a) not in known.zeroed]):
        return value

    def make() -> Value:
        plain = all(rows.table is not None for _, rows in left) and dtypes.is_float(value.element)
        if plain and _gives_way(known.interval(value), fill) and known.is_tame(value):
            result = by_arithmetic(padder, value, fill, left)
        else:
            result = padder.filled(value, fill, [axis for axis, _ in left])
        known.unmasked[result] = value
        known.zeroed.update((result, axis) for axis, _ in chosen if not fill)
        known.cleared.update([result] * (len(chosen) == len(value.bounded_axes)))
        return result

    return padder.derive(("masked", value, fill, *(axis for axis, _ in left)), make)


def zeroed_input(padder: Padder, value: Value) -> Value:
    result, known = by_arithmetic(padder, value, 0, value.bounded_axes), filler_of(padder)
    known.zeroed.update((result, axis) for axis, _ in value.bounded_axes)
    known.cleared.add(result)
    padder.finite.add(result)
    return result


def _gives_way(held: Interval, fill: float) -> bool:
    against = {0: held.infinite, -math.inf: held.high == math.inf, math.inf: held.low == -math.inf}
    return not (held.nan or against.get(fill, True))


def by_arithmetic(
    padder: Padder, value: Value, fill: float, axes: Sequence[tuple[int, BoundedDim]]
) -> Value:
    def applied(b: Builder, x: Tensor, *each: Tensor) -> Tensor:
        spread = [own.reshape(-1, *[1] * (x.rank - 1 - axis)) for own, (axis, _) in zip(each, axes)]
        if fill:  # after a Conv, the other order takes an NPU far longer
            return functools.reduce(b.Add, spread).cast(x.dtype) + x
        return x * functools.reduce(b.Mul, spread).cast(x.dtype)

    given = (flags_of(padder, rows, *((0, fill) if fill else (1, 0))) for _, rows in axes)
    return padder.build(applied, value, *given, dims=value.dims)


def flags_of(padder: Padder, rows: Size, real: float = 1, filler: float = 0) -> Value:
    """float32[capacity]: one number in the real rows, and another in the others."""
    if isinstance(rows, int):
        return Value.of(np.full(rows, real, np.float32))

    def by_table(b: Builder, root: Tensor) -> Tensor:
        is_real = np.arange(rows.capacity) < np.reshape(rows.table, (-1, 1))  # type: ignore[arg-type]
        return b.constant(np.where(is_real, real, filler), np.float32).take(root).reshape(-1)

    def by_mask(b: Builder, mask: Tensor) -> Tensor:
        return (
            b.Where(mask, b.constant(real, np.float32), filler) if filler else mask.cast(np.float32)
        )

    def make() -> Value:
        if rows.parts:
            parts = (flags_of(padder, part, real, filler) for part in rows.parts)
            return padder.build(lambda b, *each: b.concat(each, 0), *parts)
        table = rows.table if rows.packed else None
        if table is not None and table.ndim and len(table) == table.size <= _TABLE // rows.capacity:
            return padder.build(by_table, padder.root_lengths[table.ndim - 1]())
        return padder.build(by_mask, rows.mask())

    return padder.derive(("flags", rows, real, filler), make)


def carry_filler(padder: Padder, node: Node) -> None:
    """After a node that keeps its inputs' bounded dimensions."""
    info, known, result = info_of(node.op), filler_of(padder), node.results[0]
    if node.op == "Softmax" and _has_a_row(padder, result, _own_axis(node)):
        known.zeroed.add((result, _own_axis(node)))
    if not (has(node.op, Trait.MOVES) and info.copies):
        return
    copied = list(enumerate(node.operands))[info.copies]
    sources = [(at, v) for at, v in copied if not v.is_constant or v.value.any()]
    if all(value in padder.finite for _, value in sources):
        padder.finite.update(node.results)
    if info.axes and len(sources) == 1:
        at, value = sources[0]
        zeroed = (axis for axis, _ in value.bounded_axes if (value, axis) in known.zeroed)
        places = [info.axes(node, at, axis) for axis in zeroed]
        known.zeroed.update((result, place) for place in places if place is not None)


def is_harmless(padder: Padder, node: Node, position: int, axes: Sequence[int] | None) -> bool:
    """Whether one factor of a product has finite filler, which the other's zeros take out.

    That is along `axes`, which the product sums over, or else along all that are bounded.
    """
    info, known = info_of(node.op), filler_of(padder)
    if not (info.products and info.axes and info.neutral) or position > 1:
        return False
    value, other = node.operands[position], node.operands[1 - position]
    summed = [axis for axis, _ in other.bounded_axes if info.axes(node, 1 - position, axis) is None]
    if not summed or (other, summed[0]) not in known.zeroed:
        return False
    if axes is None:
        return all(info.axes(node, position, axis) is None for axis, _ in value.bounded_axes)
    if value in padder.finite:
        return True
    follows = all(rows.table is not None for _, rows in value.bounded_axes)
    return follows and _gives_way(known.interval(value), 0) and known.is_tame(value)


def _has_a_row(padder: Padder, value: Value, axis: int) -> bool:
    """Along this axis, unless the tensor is empty along another."""
    if (rows := dict(value.bounded_axes).get(axis)) is None or rows.table is None:
        return False
    others = [own.table for at, own in value.bounded_axes if at != axis and own.table is not None]
    others = others if fit_together(rows.table, *others) else []
    filled = functools.reduce(np.logical_or, (table == 0 for table in others), rows.table > 0)
    return padder.domain.always(filled)


def _own_axis(node: Node) -> int:
    return node.results[0].axis(node.attributes["axis"])


def _elements(value: Value) -> int:
    return Value(dims=fixed(value.dims or ())).known_elements
