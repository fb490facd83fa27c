"""Whether a node treats the rows of one axis apart, and where they end up in its results.

An operator declares that, or it follows from the nodes of one of its patterns.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from decompose.errors import Refusal
from decompose.ir.bounded import BoundedDim
from decompose.ir.decomposer import Decomposer
from decompose.ir.node import Graph, Node, attributes_key
from decompose.ir.op_info import Trait, has, info_of, is_random
from decompose.ir.value import Value

AxisRule = Callable[[Node, int, int], int | None]
_PRIMES = (7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43)


class _Place(NamedTuple):
    """The rows are this axis, or a factor of it that has `outer` places before it."""

    axis: int
    outer: int = 1


def results_by_rows(
    node: Node, rows: BoundedDim, decomposer: Decomposer, rule: AxisRule | None = None
) -> list[Value] | None:
    """The types of the results, each with `rows` as one axis. None if rows may mix.

    The node is tried with two fixed numbers of rows, and what it does must not depend on which.
    """
    sizes = {dim for value in node.operands for dim in value.dims or () if isinstance(dim, int)}
    free = (prime for prime in _PRIMES if all(size % prime for size in sizes if size))
    counts = next(free, 101), next(free, 103)
    twins = [_with_rows(node, rows, count) for count in counts]
    if any(map(decomposer.inference.infer, twins)):
        return None
    pairs = zip(node.operands, twins[0].operands)
    places = {twin: _Place(axis) for own, twin in pairs for axis, _ in own.bounded_axes}
    found = _Follower(decomposer, counts[0]).through(twins[0], twins[1], places, rule)
    if found is None:
        return None
    results = []
    for result, other, (axis, _) in zip(twins[0].results, twins[1].results, found):
        dims = result.dims or ()
        if (*dims[axis : axis + 1], *(other.dims or ())[axis : axis + 1]) != counts:
            return None
        results.append(Value(result.element, (*dims[:axis], rows, *dims[axis + 1 :])))
    return results


def mixed_axes(node: Node, rule: AxisRule) -> dict[int, list[int]] | None:
    """For each input, the bounded axes whose rows mix. Any number of them may be bounded.

    None unless the types of the results already have all the others where `rule` puts them.
    """
    mixed: dict[int, list[int]] = {}
    given = [(position, value) for position, value in enumerate(node.inputs) if value is not None]
    placed: dict[int, BoundedDim] = {}
    for position, value in given:
        for axis, rows in value.bounded_axes:
            if (place := rule(node, position, axis)) is None:
                mixed.setdefault(position, []).append(axis)
            elif placed.setdefault(place, rows) is not rows:
                return None
    for position, value in given:
        for axis, size in enumerate(value.dims or ()):
            place = None if size == 1 else rule(node, position, axis)
            if place is not None and placed.get(place, size) != size:
                return None
    for result in node.results:
        if result.dims is None or any(result.dims[p : p + 1] != (d,) for p, d in placed.items()):
            return None
    return mixed


def _with_rows(node: Node, rows: BoundedDim, count: int) -> Node:
    def fixed(value: Value) -> Value:
        twin = Value().learn(value)
        twin.dims = value.dims and tuple(count if dim == rows else dim for dim in value.dims)
        if value.entries is not None:
            twin.entries = np.where(value.entries == np.array(rows, object), count, value.entries)
            if all(isinstance(entry, int) for entry in twin.entries.flat):
                twin.learn(Value.of(twin.entries.astype(value.dtype)))
        return twin

    inputs = [None if value is None else fixed(value) for value in node.inputs]
    outputs = [None if value is None else Value(value.element) for value in node.outputs]
    return Node(node.op, inputs, outputs, node.attributes)


class _Follower:
    def __init__(self, decomposer: Decomposer, count: int) -> None:
        self._decomposer, self._count = decomposer, count
        self._open: list[str] = []

    def through(
        self, node: Node, other: Node, places: Mapping[Value, _Place], rule: AxisRule | None = None
    ) -> list[_Place] | None:
        """`other` is the same node with another number of rows."""
        if node.bodies or is_random(node) or not _differ_only_in_rows(node, other):
            return None
        with contextlib.suppress(Refusal):  # a size or a setting is not known
            if has(node.op, Trait.VIEW):
                return self._viewed(node, places)
            if rule := rule or info_of(node.op).axes:
                return _by_rule(node, places, rule)
            return next(filter(None, self._derived(node, other, places)), None)
        return None

    def _viewed(self, node: Node, places: Mapping[Value, _Place]) -> list[_Place] | None:
        x, result = node.operands[0], node.results[0]
        if x not in places:
            return None
        outer = places[x].outer * math.prod(map(x.size, range(places[x].axis)))
        for axis in range(result.rank):
            if (size := result.size(axis)) and size % (outer * self._count) == 0:
                return [_Place(axis, outer)]
            if not size or outer % size:
                break
            outer //= size
        return None

    def _derived(
        self, node: Node, other: Node, places: Mapping[Value, _Place]
    ) -> Iterator[list[_Place] | None]:
        if node.op in self._open:
            return
        for one, two in zip(*map(self._decomposer.definitions, (node, other))):
            if isinstance(one, Graph) and isinstance(two, Graph):
                given = zip(one.inputs, node.operands)
                self._open.append(node.op)
                found = self._through_graph(
                    one, two, {a: places[b] for a, b in given if b in places}
                )
                self._open.pop()
                yield found

    def _through_graph(
        self, graph: Graph, other: Graph, places: dict[Value, _Place]
    ) -> list[_Place] | None:
        if [node.op for node in graph.nodes] != [node.op for node in other.nodes]:
            return None
        for node, twin in zip(graph.nodes, other.nodes):
            if not places.keys().isdisjoint(node.operands):
                if (found := self.through(node, twin, places)) is None:
                    return None
                places.update(zip(node.results, found))
            elif not _differ_only_in_rows(node, twin):
                return None
        return [places[v] for v in graph.outputs] if places.keys() >= {*graph.outputs} else None


def _by_rule(node: Node, places: Mapping[Value, _Place], rule: AxisRule) -> list[_Place] | None:
    given = [(position, value) for position, value in enumerate(node.inputs) if value is not None]
    found = {(rule(node, i, places[v].axis), places[v].outer) for i, v in given if v in places}
    (axis, outer), *others = found
    if axis is None or others:
        return None
    for position, value in given:  # an input that differs from row to row must have the rows
        wide = (own for own, size in enumerate(value.dims or ()) if size != 1)
        if value not in places and any(rule(node, position, own) == axis for own in wide):
            return None
    return [_Place(axis, outer)] * len(node.results)


def _differ_only_in_rows(node: Node, other: Node) -> bool:
    """A constant that follows the number of rows, as in x / len(x), would be wrong with filler."""
    shape = info_of(node.op).shape_input
    return attributes_key(node.attributes) == attributes_key(other.attributes) and all(
        position == shape or a is None or b is None or not a.is_constant or _equal(a, b)
        for position, (a, b) in enumerate(zip(node.inputs, other.inputs))
    )


def _equal(one: Value, other: Value) -> bool:
    if one.key == other.key:
        return True
    return other.is_constant and np.array_equal(one.value, other.value)
