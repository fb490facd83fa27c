"""Indices into bounded dimensions. Those that NonZero, TopK and NMS find need no translation."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from decompose.analysis.folding import evaluate
from decompose.ir.bounded import EVERY_ROW, BoundedDim, Need, Order, Size, capacity_of
from decompose.ir.builder import Builder
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.padder import (
    Padder,
    Positions,
    fixed,
    mark,
)
from decompose.ir.tensor import Tensor
from decompose.ir.value import Dim, Value
from decompose.patterns.support.bounded_rows import first_places, numbers_of, one_row


def give_positions(
    padder: Padder,
    result: Value,
    physical: Value,
    axes: Sequence[Dim],
    dims: Sequence[Dim],
    column_axis: int | None = None,
    in_place: bool = False,
    need: Need = EVERY_ROW,
) -> None:
    """Make `result` the original's indices. They cost nothing where only look-ups read them."""
    bounded = {index: rows for index, rows in enumerate(axes) if isinstance(rows, BoundedDim)}
    gaps = {index: numbers_of(padder, rows) for index, rows in bounded.items() if not rows.packed}

    def renumber(b: Builder, x: Tensor, *numbers: Tensor) -> Tensor:
        if numbers:
            parts = [x] if column_axis is None else x.split([1] * len(axes), column_axis)
            for index, own in zip(gaps, numbers):
                each = parts[index].is_constant and np.array_equal(
                    parts[index].value, range(own.size(0))
                )
                parts[index] = (own if each else own.take(parts[index])).cast(x.dtype)
            x = b.concat(parts, column_axis or 0)
        return x.cast(np.int64 if result.element is None else result.dtype)

    padder.build(renumber, physical, *gaps.values(), into=result, dims=dims)
    result.bounds = 0, max(capacity_of(d) if isinstance(d, Size) else 2**31 - 1 for d in axes)
    for rows in bounded.values():
        padder.needs.state(rows, need, of=result)
    columns = np.array(0)
    if column_axis is not None and len(axes) > 1:
        columns = np.arange(len(axes)).reshape(one_row(result))
    padder.positions[result] = Positions(
        physical if bounded else None, columns, tuple(axes), in_place
    )


def known_positions(padder: Padder, indices: Value, axes: Sequence[Dim]) -> Positions | None:
    """If the indices were found along these very axes. Several are named by their last axis."""
    if (known := padder.positions.get(indices)) is None:
        return None
    columns = np.broadcast_to(known.columns, one_row(indices)).reshape(-1, len(axes))
    if not columns.size or (columns != columns[0]).any():
        return None
    if any(known.axes[column] != axis for column, axis in zip(columns[0], axes)):
        return None
    others = [dim for column, dim in enumerate(known.axes) if column not in columns[0]]
    whole = all(dim == 1 for dim in others) and (np.diff(columns[0]) > 0).all()
    return dataclasses.replace(
        known, physical=known.physical or indices, in_place=known.in_place and bool(whole)
    )


def physical_indices(padder: Padder, indices: Value, axes: Sequence[Dim], tuples: bool) -> Value:
    """Indices that are in range in filler rows too, and that skip the gaps along `axes`."""
    if known := known_positions(padder, indices, axes):
        assert known.physical is not None
        return known.physical
    filled = indices if _is_in_range(padder, indices, axes) else padder.filled(indices, 0)
    bounded = {index: rows for index, rows in enumerate(axes) if isinstance(rows, BoundedDim)}
    if not bounded:
        return filled
    low, high = indices.bounds or (-1, 0)
    if indices.is_constant and indices.known_elements:
        low, high = int(indices.value.min()), int(indices.value.max())
    tables, is_sure = [], False
    for rows in bounded.values():
        if rows.table is not None and indices.is_constant and indices.known_elements and not tuples:
            padder.domain.restrict(rows.table >= max(high + 1, -low), "its index must be in range")
            is_sure = True
        padder.needs.state(rows, EVERY_ROW if low < 0 else Need(high + 1, Order.FIRST))
        tables += [rows.length(), first_places(padder, rows, rows.capacity)]

    def translate(b: Builder, x: Tensor, *given: Tensor) -> Tensor:
        x = x.cast(np.int32)
        parts = x.split([1] * len(axes), -1) if tuples else [x]
        for (column, rows), length, places in zip(bounded.items(), given[::2], given[1::2]):
            at = parts[column]
            if low < 0:
                counted = at + length.reshape()
                at = counted if high < 0 else b.Where(at < 0, counted, at)
            if not is_sure:  # a branch that the original skips may get here
                at = b.Min(at, rows.capacity - 1)
            parts[column] = at if rows.packed else places.take(at)
        return b.concat(parts, -1)

    return mark(padder.build(translate, filled, *tables), indices.dims or ())


def _is_in_range(padder: Padder, indices: Value, axes: Sequence[Dim]) -> bool:
    """In its filler too: as an input's or a constant's are, and places along a shorter axis."""
    if len(sizes := [dim for dim in axes if isinstance(dim, int)]) == len(axes):
        source = indices
        while (node := padder.links.producer(source)) and node.op in ("Identity", "Slice"):
            source = node.operands[0]
        held = source.value if source.is_constant else -1
        if indices in padder.finite or np.all((held >= 0) & (held < min(sizes))):
            return True
    known = padder.positions.get(indices)
    if not known or len(known.axes) != 1 or len(axes) != 1 or not isinstance(axes[0], int):
        return False
    return isinstance(known.axes[0], Size) and capacity_of(known.axes[0]) <= axes[0]


def carry_positions(padder: Padder, node: Node) -> None:
    """Through a node that copies or casts them, and leaves their rows in order."""
    if not node.operands or (known := padder.positions.get(x := node.operands[0])) is None:
        return
    if has(node.op, Trait.CASTS) or _adds_nothing(node):
        if node.results[0].element in (np.int32, np.int64):
            padder.positions[node.results[0]] = known
        return
    info = info_of(node.op)
    if not has(node.op, Trait.MOVES) or info.copies != slice(1):
        return
    if not all(isinstance(dim, Size) for v in (x, *node.results) for dim in v.dims or [None]):
        return
    columns, shape = np.broadcast_to(known.columns, one_row(x)), fixed(node.results[0].dims)
    uniform = known.columns.ndim == 0

    def again(b: Builder, physical: Tensor) -> Sequence[Tensor]:
        if has(node.op, Trait.VIEW):
            return [physical.reshape(*shape)]  # type: ignore[arg-type]
        if info.shape_input:
            return [physical.expand(*shape)]  # type: ignore[arg-type]
        settings = [b.adopt(v) if v else None for v in node.inputs[1:]]
        return b.emit_many(node.op, len(node.outputs), physical, *settings, **node.attributes)

    if has(node.op, Trait.VIEW) or info.shape_input:
        if not uniform and columns.size != np.prod(one_row(node.results[0])):
            return
        found = [known.columns if uniform else columns.reshape(one_row(node.results[0]))]
    elif None in node.outputs or not all(value.is_constant for value in node.operands[1:]):
        return
    elif uniform:
        found = [known.columns] * len(node.results)
    else:
        found = evaluate(node, [columns, *(v.value if v else None for v in node.inputs[1:])])
    twins = padder.build_many(again, known.physical) if known.physical else [None] * len(found)
    for result, physical, own in zip(node.results, twins, found):
        same_rows = [*dict(x.bounded_axes).values()] == [*dict(result.bounded_axes).values()]
        own = np.array(own.flat[0]) if own.size and (own == own.flat[0]).all() else own
        padder.positions[result] = Positions(
            physical, own, known.axes, known.in_place and same_rows
        )


def _adds_nothing(node: Node) -> bool:
    """As when an exporter adds the offset of the first image."""
    if node.op != "Add" or not node.operands[1].is_constant:
        return False
    return node.operands[0].dims == node.results[0].dims and not node.operands[1].value.any()
