"""Bookkeeping for axes whose length depends on the data, while they are given a fixed one.

Such an axis is a named dimension, so shape inference follows it from node to node. Its real rows
always come first, and are the first rows of the original.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from decompose.errors import Refusal, Remedy
from decompose.ir.builder import Builder
from decompose.ir.node import Node, instantiate
from decompose.ir.tensor import Tensor
from decompose.ir.value import Dims, Value
from decompose.planning.tracing import Tracer


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    name: str
    capacity: int  # the fixed length
    count: Value  # int64[1]: how many rows are real
    most: int | None  # how many the original can have, where that is known
    nodes_for_all: int = 0  # what it would take to compute them all, if the limit prevented it

    @property
    def is_whole(self) -> bool:
        """Whether no row of the original can have been cut off."""
        return self.most is not None and self.most <= self.capacity

    def require_all(self) -> None:
        if self.is_whole:
            return
        reason = f"it needs every row that NonMaxSuppression keeps, not the first {self.capacity}"
        if self.nodes_for_all:
            reason += f", and they would take {self.nodes_for_all:,} nodes, over the limit"
            raise Refusal(reason, Remedy.MAX_NODES, self.nodes_for_all)
        raise Refusal(f"{reason}, and nothing in the graph bounds their number")


class Padder:
    """The padded axes, and the graph's new list of nodes.

    With `keep_all`, NMS gives every row that it can, and only the outputs are cut to `wanted`.
    """

    def __init__(self, tracer: Tracer, wanted: int, keep_all: bool) -> None:
        self.keep_all = keep_all
        self.tracer = tracer
        self.wanted = wanted
        self.too_many = 0  # the nodes that an NMS would take for all its rows, past the limit
        self.nodes: list[Node] = []
        self.zero_filled: set[Value] = set()
        self.counters: list[tuple[Node, Rows]] = []  # nodes that read the number of real rows
        self.detections: Rows | None = None  # of the last NonMaxSuppression
        self._by_name: dict[Hashable, Rows] = {}
        self._derived: dict[Hashable, Rows] = {}

    def open(self, capacity: int, count: Value, most: int | None) -> Rows:
        rows = Rows(f"decompose.rows.{len(self._by_name)}", capacity, count, most, self.too_many)
        self._by_name[rows.name] = rows
        return rows

    def derive(self, key: Hashable, make: Callable[[], Rows]) -> Rows:
        """Boxes, scores and labels that are cut or joined alike stay on one axis."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def named(self, dim: Hashable) -> Rows | None:
        return self._by_name.get(dim)

    def axes(self, value: Value | None) -> list[tuple[int, Rows]]:
        dims = () if value is None else value.dims or ()
        return [(axis, rows) for axis, dim in enumerate(dims) if (rows := self.named(dim))]

    def axis(self, value: Value | None) -> int | None:
        return next((axis for axis, _ in self.axes(value)), None)

    def rows(self, value: Value) -> Rows:
        return self.axes(value)[0][1]

    def holds_count(self, value: Value | None) -> bool:
        """Whether this is a shape with a padded axis in it."""
        entries = None if value is None else value.entries
        return entries is not None and any(self.named(entry) for entry in entries.flat)

    def build(
        self, formula: Callable[..., Tensor], *operands: Value, into: Value | None = None
    ) -> Value:
        """Append the nodes of `formula(b, *operands)`, which sees the fixed shapes."""
        b = self.tracer.builder(Node("Identity", [], []))
        inputs = [b.adopt(operand) for operand in operands]
        for x in inputs:
            x.dims, x.entries = self._fixed(x.dims), None
        result = into or Value()
        self.nodes += instantiate(b.finish(inputs, [formula(b, *inputs)]), operands, [result])
        return result

    def mark(self, value: Value, axis: int, rows: Rows) -> Value:
        dims = value.dims or ()
        value.dims, value.constant = (*dims[:axis], rows.name, *dims[axis + 1 :]), None
        return value

    def filled(self, value: Value, filler: float) -> Value:
        """`value` with `filler` in the rows that are not real."""
        if filler == 0 and value in self.zero_filled:
            return value
        axis, rows = self.axes(value)[0]

        def fill(b: Builder, x: Tensor, count: Tensor) -> Tensor:
            real = row_numbers(b, rows.capacity, x.rank - axis) < count.cast(np.int32)
            return b.Where(real, x, filler)

        result = self.mark(self.build(fill, value, rows.count), axis, rows)
        if filler == 0:
            self.zero_filled.add(result)
        return result

    def counted(self, shape: Value) -> Value:
        """A shape with the real number of rows in place of the fixed one."""
        assert shape.entries is not None
        entries: Sequence[Hashable] = list(shape.entries.flat)
        for rows in dict.fromkeys(filter(None, map(self.named, entries))):
            here = np.array([entry == rows.name for entry in entries]).reshape(shape.shape)
            shape = self.build(_put, Value.of(here), rows.count, shape)
        return shape

    def _fixed(self, dims: Dims | None) -> Dims | None:
        return dims and tuple(rows.capacity if (rows := self.named(d)) else d for d in dims)


def row_numbers(b: Builder, capacity: int, rank: int = 1) -> Tensor:
    return b.constant(np.arange(capacity).reshape(-1, *[1] * (rank - 1)), np.int32)


def replace_input(node: Node, position: int, value: Value) -> None:
    if node.inputs[position] is not value:
        node.inputs[position], node.origin = value, None


def _put(b: Builder, here: Tensor, count: Tensor, shape: Tensor) -> Tensor:
    return b.Where(here, count.reshape().cast(shape.dtype), shape)
