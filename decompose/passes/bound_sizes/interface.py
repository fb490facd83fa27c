"""The outputs of a padded graph: `max_detections` rows, their count, and `is_exact`."""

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
from decompose.ir.padder import Padder, row_numbers, with_axis
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.passes.bound_sizes.padding import Blocked
from decompose.patterns.support.bounded_rows import best_places, laid_out, taken
from decompose.patterns.support.bounded_sizes import are_equal

COUNT_NAME, PROOF_NAME = "num_detections", "is_exact"


@dataclasses.dataclass
class Interface:
    replaced: dict[Value, Value]  # the outputs that another tensor now stands for
    reported: BoundedDim | None
    count: Value | None
    proof: Value | None

    def outputs(self, graph: Graph) -> list[Value]:
        added = [value for value in (self.count, self.proof) if value is not None]
        return [*(self.replaced.get(output, output) for output in graph.outputs), *added]

    def apply(self, graph: Graph, nodes: list[Node]) -> None:
        outputs, used = self.outputs(graph), {value.name for value in _values(graph)}
        for value, name in ((self.count, COUNT_NAME), (self.proof, PROOF_NAME)):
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


def close(padder: Padder, outputs: list[Value], producers: dict[Value, Node]) -> Interface:
    """Emit what the outputs still need."""
    found = [(rows, output) for output in outputs for _, rows in output.bounded_axes]
    reported = found[0][0] if found else padder.detections if padder.wanted else None
    for rows, output in found:
        if not padder.wanted:
            reason = "its number of rows depends on the data, and is that of an output"
            raise Blocked(producers[output], Refusal(reason, Remedy.MAX_DETECTIONS))
        if not are_equal(rows, reported):
            reason = "its output has another number of rows than the model's other outputs"
            raise Blocked(producers[output], Refusal(reason))
    replaced, count, proof = {}, None, None
    if reported is not None:
        order = Order.ANY if not found else Order.BEST if reported.scores else Order.FIRST
        padder.needs.state(reported, Need(padder.wanted, order))
        count = _count(padder, reported)
    for output in dict.fromkeys(outputs):
        padder.current = producers.get(output, padder.current)
        if reported is not None and output.bounded_axes:
            replaced[output] = _with_wanted_rows(padder, output, reported)
        elif output.bounded_entries:
            replaced[output] = padder.counted(output)
    if padder.proofs:
        proof = padder.build(lambda b, *each: functools.reduce(b.And, each), *padder.proofs)
    return Interface(replaced, reported, count, proof)


def _count(padder: Padder, rows: BoundedDim) -> Value:
    def count(b: Builder, length: Tensor) -> Tensor:
        fits = rows.capacity <= padder.wanted
        return (length if fits else b.Min(length, padder.wanted)).cast(np.int64)

    return padder.build(count, rows.length())


def _with_wanted_rows(padder: Padder, value: Value, rows: BoundedDim) -> Value:
    """The real rows first, then zeros."""
    wanted = padder.wanted
    count = min(wanted, rows.capacity)

    def finish(axis: int, b: Builder, x: Tensor, length: Tensor) -> Tensor:
        x = b.Where(row_numbers(b, count, x.rank - axis) < length, x, b.constant(0, x.dtype))
        extents = x.extents
        extents[axis] = wanted - count
        return b.concat([x, b.constant(0, x.dtype).expand(*extents)], axis) if extents[axis] else x

    for axis, _ in value.bounded_axes:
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
