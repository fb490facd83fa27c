"""The outputs of a padded graph: real rows first, their count, and `is_exact`."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from decompose.errors import Refusal, Remedy
from decompose.ir.bounded import BoundedDim, Need, Order
from decompose.ir.builder import Builder
from decompose.ir.node import Graph, Node
from decompose.ir.padder import Padder, fixed, row_numbers, with_axis
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.passes.bound_sizes.padding import Blocked
from decompose.passes.true_sizes import SIZES_NAME, TrueSizes, new_rows
from decompose.patterns.support.bounded_rows import best_places, laid_out, packed, taken
from decompose.patterns.support.bounded_sizes import are_equal

COUNT_NAME, PROOF_NAME = "num_detections", "is_exact"


@dataclasses.dataclass
class Ends:
    replaced: dict[Value, Value]  # the outputs that another tensor now stands for
    reported: BoundedDim | None
    count: Value | None
    proof: Value | None
    counted: dict[str, list[int]]  # the axes of each output that the count covers

    def outputs(self, graph: Graph) -> list[Value]:
        added = [value for value in (self.count, self.proof) if value is not None]
        return [*(self.replaced.get(output, output) for output in graph.outputs), *added]

    def apply(self, graph: Graph, nodes: list[Node], sizes: Value | None) -> None:
        outputs, used = self.outputs(graph), {value.name for value in _values(graph)}
        added = (self.count, COUNT_NAME), (self.proof, PROOF_NAME), (sizes, SIZES_NAME)
        for value, name in added:
            names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
            if value is not None:
                value.name = value.hint = next(name for name in names if name not in used)
        for old, new in self.replaced.items():
            new.name, new.hint = old.name, old.hint
        # A shape now holds capacities, so it is not the tensor that had its name.
        shapes = (value for node in nodes for value in node.results if value.bounded_entries)
        renamed = {*self.replaced, *shapes}
        graph.nodes, graph.outputs = nodes, outputs
        for node in graph.walk():
            if not (renamed.isdisjoint(node.inputs) and renamed.isdisjoint(node.outputs)):
                node.origin = None
        for value in renamed:
            value.name = None
        graph.nodes = graph.live_nodes()
        for value in graph.inputs:
            value.dims = value.dims and fixed(value.dims)
        graph.inputs += [sizes] if sizes else []


def close(
    padder: Padder, graph: Graph, producers: dict[Value, Node], given: TrueSizes | None
) -> Ends:
    """Emit what the outputs still need."""
    outputs = graph.outputs
    found = [(rows, v) for v in outputs for _, rows in v.bounded_axes if not padder.is_given(rows)]
    reported = found[0][0] if found else padder.detections if padder.wanted else None
    for rows, output in found:
        if not padder.wanted:
            reason = "its number of rows depends on the data, and is that of an output"
            raise Blocked(producers[output], Refusal(reason, Remedy.MAX_DETECTIONS))
        if not are_equal(rows, reported):
            reason = "its output has another number of rows than the model's other outputs"
            raise Blocked(producers[output], Refusal(reason))
    if given:
        named = (value for value in producers if value.name and value.bounded_axes)
        given.packed = {v.name or "" for v in named if all(d.packed for _, d in v.bounded_axes)}
    replaced, counted, count, proof = dict[Value, Value](), {}, None, None
    if reported is not None:
        order = Order.ANY if not found else Order.BEST if reported.scores else Order.FIRST
        padder.needs.state(reported, Need(padder.wanted, order))
        count = _count(padder, reported)
    for output in dict.fromkeys(outputs):
        padder.current = producers.get(output, padder.current)
        axes = [axis for axis, rows in output.bounded_axes if not padder.is_given(rows)]
        result = padder.counted(output)
        if reported is not None and axes:
            result = _with_wanted_rows(padder, output, reported, axes)
        if given:
            result = _with_real_rows_first(padder, result, output.name or "", graph, given)
        replaced |= {} if result is output else {output: result}
        counted[output.name or ""] = axes
    if padder.proofs:
        proof = padder.build(lambda b, *each: functools.reduce(b.And, each), *padder.proofs)
    return Ends(replaced, reported, count, proof, counted)


def _with_real_rows_first(
    padder: Padder, value: Value, name: str, graph: Graph, given: TrueSizes
) -> Value:
    cache = new_rows(padder, value, graph.inputs) if given.new_rows else None
    if cache:
        value = padder.build(lambda b, x: x, cache[0], dims=cache[0].dims)
    for axis, _ in value.bounded_axes:
        value = packed(padder, value, axis)
    given.note(padder, value, name)
    if cache:
        given.appends[name] = cache[1:]
        given.packed.discard(name)
    return value


def _count(padder: Padder, rows: BoundedDim) -> Value:
    def count(b: Builder, length: Tensor) -> Tensor:
        fits = rows.capacity <= padder.wanted
        return (length if fits else b.Min(length, padder.wanted)).cast(np.int64)

    return padder.build(count, rows.length())


def _with_wanted_rows(padder: Padder, value: Value, rows: BoundedDim, axes: list[int]) -> Value:
    """The real rows first, then zeros."""
    wanted = padder.wanted
    count = min(wanted, rows.capacity)

    def finish(axis: int, b: Builder, x: Tensor, length: Tensor) -> Tensor:
        x = b.Where(row_numbers(b, count, x.rank - axis) < length, x, b.constant(0, x.dtype))
        extents = x.extents
        extents[axis] = wanted - count
        return b.concat([x, b.constant(0, x.dtype).expand(*extents)], axis) if extents[axis] else x

    for axis in axes:
        value = laid_out(padder, value, axis, rows)
        value = taken(padder, value, axis, best_places(padder, rows, count), count)
        dims = with_axis(value.dims, axis, wanted)
        value = padder.build(functools.partial(finish, axis), value, rows.length(), dims=dims)
    return value


def _values(graph: Graph) -> Iterator[Value]:
    for scope in graph.graphs():
        yield from (*scope.inputs, *scope.initializers, *scope.outputs)
        for node in scope.nodes:
            yield from (*node.operands, *node.results)
