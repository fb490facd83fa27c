"""What the rules for bounded dimensions write with: padding, masks and counts."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from decompose.errors import Refusal
from decompose.ir.bounded import BoundedDim
from decompose.ir.builder import Builder
from decompose.ir.decomposer import Decomposer
from decompose.ir.node import Node, instantiate
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value

MIXING = "it may mix the filler rows of max_detections into real results"


class Padder:
    """Collects the graph's new list of nodes.

    With `keep_all`, NMS gives every row that it can, and only the outputs are cut to `wanted`.
    """

    def __init__(self, decomposer: Decomposer, wanted: int, keep_all: bool) -> None:
        self.decomposer, self.wanted, self.keep_all = decomposer, wanted, keep_all
        self.too_many = 0  # the nodes that an NMS would take for all its rows, past the limit
        self.nodes: list[Node] = []
        self.zero_filled: set[Value] = set()
        self.counters: list[tuple[Node, BoundedDim]] = []  # nodes that read a number of real rows
        self.detections: BoundedDim | None = None  # of the last NonMaxSuppression
        self._derived: dict[Hashable, BoundedDim] = {}

    def open(self, capacity: int, length: Value, most: int | None) -> BoundedDim:
        return BoundedDim(capacity, length, most, self.too_many)

    def derive(self, key: Hashable, make: Callable[[], BoundedDim]) -> BoundedDim:
        """Boxes, scores and labels that are cut or joined alike stay on one axis."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def build(
        self, formula: Callable[..., Tensor], *operands: Value, into: Value | None = None
    ) -> Value:
        """Append the nodes of `formula(b, *operands)`, which sees the fixed shapes."""
        b = self.decomposer.builder(Node("Identity", [], []))
        inputs = [b.adopt(operand) for operand in operands]
        for x in inputs:
            x.dims, x.entries = x.dims and tuple(map(capacity_of, x.dims)), None
        result = into or Value()
        self.nodes += instantiate(b.finish(inputs, [formula(b, *inputs)]), operands, [result])
        return result

    def filled(self, value: Value, filler: float) -> Value:
        """`value` with `filler` in the rows that are not real."""
        if filler == 0 and value in self.zero_filled:
            return value
        axis, rows = value.bounded_axes[0]

        def fill(b: Builder, x: Tensor, length: Tensor) -> Tensor:
            real = row_numbers(b, rows.capacity, x.rank - axis) < length.cast(np.int32)
            return b.Where(real, x, filler)

        result = mark(self.build(fill, value, rows.length), axis, rows)
        if filler == 0:
            self.zero_filled.add(result)
        return result

    def counted(self, node: Node, shape: Value) -> Value:
        """A shape that `node` reads, with the real number of rows in place of the fixed one."""
        entries = shape.entries
        assert entries is not None
        for rows in shape.bounded_entries:
            self.counters.append((node, rows))
            here = np.array([entry == rows for entry in entries.flat]).reshape(entries.shape)
            shape = self.build(_put, Value.of(here), rows.length, shape)
        return shape


def capacity_of(dim: int | str | None) -> int | str | None:
    return dim.capacity if isinstance(dim, BoundedDim) else dim


def rows_of(value: Value) -> BoundedDim:
    return value.bounded_axes[0][1]


def only_rows(node: Node) -> BoundedDim:
    """The one bounded dimension of the node's inputs, each of which has it at most once."""
    found = {
        dim for v in node.operands for dim in (*v.bounded_entries, *dict(v.bounded_axes).values())
    }
    if len(found) != 1 or any(len(value.bounded_axes) > 1 for value in node.operands):
        raise Refusal(MIXING)
    return found.pop()


def mark(value: Value, axis: int, rows: BoundedDim) -> Value:
    dims = value.dims or ()
    value.dims, value.constant = (*dims[:axis], rows, *dims[axis + 1 :]), None
    return value


def row_numbers(b: Builder, capacity: int, rank: int = 1) -> Tensor:
    return b.constant(np.arange(capacity).reshape(-1, *[1] * (rank - 1)), np.int32)


def at_most(b: Builder, length: Tensor, limit: int) -> Tensor:
    return b.Min(length.cast(np.int32), limit).cast(np.int64)


def replace_input(node: Node, position: int, value: Value) -> None:
    if node.inputs[position] is not value:
        node.inputs[position], node.origin = value, None


def _put(b: Builder, here: Tensor, length: Tensor, shape: Tensor) -> Tensor:
    return b.Where(here, length.reshape().cast(shape.dtype), shape)
