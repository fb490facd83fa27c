"""The input `sizes`, and the true sizes that follow from it for every input and output."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from decompose.errors import DecomposeError
from decompose.ir.domain import Domain, Table, fit_together
from decompose.ir.interface import Formula
from decompose.ir.node import Graph, Node
from decompose.ir.padder import Padder, mark, size_along
from decompose.ir.value import Value
from decompose.passes.varying_axes import size_of
from decompose.patterns.support import bounded_sizes as sizes

SIZES_NAME = "sizes"
_MAX_CONDITION = 100_000  # entries of one that is stored


@dataclasses.dataclass
class TrueSizes:
    """`axes` is what `varying_axes` found. The rest is known once the graph is padded."""

    bounds: Mapping[str, int]
    axes: Mapping[str, Any]
    new_rows: bool
    input: Value = dataclasses.field(init=False)
    domain: Domain = dataclasses.field(default_factory=Domain)
    tables: dict[str, dict[int, Table]] = dataclasses.field(default_factory=dict)  # by axis
    appends: dict[str, tuple[str, int]] = dataclasses.field(default_factory=dict)
    packed: set[str] = dataclasses.field(default_factory=set)  # tensors with real rows first

    def __post_init__(self) -> None:
        self.input = Value(np.dtype(np.int32), (len(self.bounds),))
        self.input.bounds = 0, max(self.bounds.values())

    def open(self, padder: Padder, graph: Graph) -> None:
        """Bound the inputs' open axes."""
        self.domain, self.tables, self.appends = padder.domain, {}, {}
        padder.current, roots = Node("Identity", [], [], name=SIZES_NAME), {}
        for index, (name, most) in enumerate(self.bounds.items()):
            roots[name] = padder.domain.add(most)
            read = functools.partial(padder.build, lambda b, x, i=index: x[i : i + 1], self.input)
            padder.root_lengths.append(functools.cache(read))
            if most == 1:
                padder.domain.restrict(roots[name] == 1, "")
        padder.given_roots = len(roots)
        known = {
            name: np.asarray(parts) if isinstance(parts, int) else sum(roots[p] for p in parts)
            for name, parts in self.axes.items()
            if isinstance(parts, int) or fit_together(*(roots[part] for part in parts))
        }
        varying = [v for v in graph.inputs if any(isinstance(d, str) for d in v.dims or ())]
        for value in varying:
            named = {axis: dim for axis, dim in enumerate(value.dims or ()) if isinstance(dim, str)}
            tables = {axis: _table(name, known, roots) for axis, name in named.items()}
            self.tables[value.name or ""], dims = tables, list(value.dims or ())
            for axis, table in tables.items():
                padder.domain.restrict(table >= 0, f"{named[axis]!r} must not be negative")
                dims[axis] = sizes.sized(padder, table, int(table.max()), packed=True)
            padder.finite.add(mark(value, dims))
        padder.padded = varying

    def note(self, padder: Padder, output: Value, name: str) -> None:
        axes = (axis for axis, rows in output.bounded_axes if padder.is_given(rows))
        tables = {axis: sizes.known_table(padder, size_along(output, axis)) for axis in axes}
        self.tables.setdefault(name, tables)

    def formulas(self, name: str) -> dict[int, Formula]:
        return {axis: self._formula(table) for axis, table in self.tables.get(name, {}).items()}

    def _formula(self, table: Table) -> Formula:
        count = len(self.bounds)
        for index, root in enumerate(self.domain.roots[:count]):
            if table.shape == root.shape and np.array_equal(table, root):
                return {"weights": [int(other == index) for other in range(count)], "offset": 0}
        if line := self.domain.linear(table):
            return {"weights": line[0][:count], "offset": line[1]}
        edges, values = self.domain.steps(table)
        values = values.reshape(values.shape[:count]).astype(int)
        return {"edges": [own.tolist() for own in edges[:count]], "values": values.tolist()}

    def spans(self) -> dict[str, tuple[int, int]]:
        return dict(zip(self.bounds, map(self.domain.span, self.domain.roots)))

    def conditions(self) -> list[Formula]:
        """What the spans do not say already."""
        box = Domain()
        box.roots = self.domain.roots
        for root, (low, high) in zip(box.roots, self.spans().values()):
            box.restrict((root >= low) & (root <= high), "")
        given = (t for t in self.domain.allowed.values() if t.ndim <= len(self.bounds))
        left = (t for t in given if not box.always(t) and box.steps(t)[1].size < _MAX_CONDITION)
        return list(map(self._formula, left))


def _table(name: str, known: Mapping[str, Any], roots: Mapping[str, Table]) -> Table:
    read = (root for key, root in roots.items() if key in name)
    if not fit_together(*read) or (table := size_of(name, known)) is None:
        raise DecomposeError(f"{name!r} follows from too many combinations of sizes: lower a bound")
    return np.asarray(table)


def new_rows(padder: Padder, output: Value, inputs: list[Value]) -> tuple[Value, str, int] | None:
    """For an input with more rows after it: those rows, that input's name, and the axis."""
    node = padder.written.get(output)
    while node and node.op == "Identity":
        node = padder.written.get(node.operands[0])
    if not node or node.op != "Concat" or len(node.operands) != 2 or node.inputs[0] not in inputs:
        return None
    cache, rows = node.operands
    axis = cache.axis(node.attributes["axis"])
    given = all(padder.is_given(own) for _, own in rows.bounded_axes)
    return (rows, cache.name or "", axis) if given and axis in dict(cache.bounded_axes) else None
