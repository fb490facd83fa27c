"""`max_detections`: giving NonMaxSuppression, and all that follows it, a fixed number of rows."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from decompose.analysis.axes import results_by_rows
from decompose.errors import Refusal
from decompose.ir import schema
from decompose.ir.bounded import BoundedDim
from decompose.ir.builder import Builder
from decompose.ir.node import Graph, Node, copy_graph, instantiate
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.padder import MIXING, Padder, at_most, only_rows, replace_input, rows_of
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.planning.tracing import Tracer

COUNT_NAME = "num_detections"


def pad_rows(graph: Graph, tracer: Tracer, rows: int) -> list[tuple[Node, Refusal]]:
    """Give the outputs that depend on NMS `rows` rows, and append their real number as an output.

    The outputs hold the first rows of the original's, then zeros. A graph without NMS, or one
    for which a refusal is returned, is left as it was. Infer every node again afterwards.
    """
    for keep_all in (False, True):  # a later sort or filter needs rows past the first `rows`
        trial = copy_graph(graph, {})
        originals = dict(zip(trial.nodes, graph.nodes))
        if not (refusals := _Padding(trial, Padder(tracer, rows, keep_all)).run()):
            return _Padding(graph, Padder(tracer, rows, keep_all)).run()
    return [(originals[node], refusal) for node, refusal in refusals]


class _Padding:
    def __init__(self, graph: Graph, padder: Padder) -> None:
        self._graph = graph
        self._tracer = padder.decomposer
        self._padder = padder
        self._authors: dict[Node, Node] = {}  # the graph's own node behind one of a definition
        self._feeding: set[Node] = set()
        self._changed: set[Value] = set()

    def run(self) -> list[tuple[Node, Refusal]]:
        nodes = [part for node in self._graph.live_nodes() for part in self._expose_nms(node)]
        for node in nodes:
            if any(_detects(inner) for body in node.bodies for inner in body.walk()):
                reason = "max_detections cannot reach the NonMaxSuppression in its body"
                return [(self._author(node), Refusal(reason))]
        searched = [value for node in nodes if _detects(node) for value in node.operands]
        if not searched:
            return []
        self._feeding = set(Graph([], nodes, searched).live_nodes())
        for node in nodes:
            try:
                self._visit(node)
            except Refusal as refusal:
                return [(self._author(node), refusal)]
        return self._finish(nodes)

    def _author(self, node: Node) -> Node:
        return self._author(self._authors[node]) if node in self._authors else node

    def _definition(self, node: Node) -> list[Node]:
        if not (body := self._tracer.define(node)):
            return []
        parts = instantiate(body, node.operands, node.results)
        self._authors.update(dict.fromkeys(parts, node))
        self._feeding.update(parts if node in self._feeding else ())
        return parts

    def _expose_nms(self, node: Node) -> list[Node]:
        defined = () if schema.schema_of(node.op) else self._definition(node)
        parts = [inner for part in defined for inner in self._expose_nms(part)]
        return parts if any(map(_detects, parts)) else [node]

    def _visit(self, node: Node) -> None:
        padder, info = self._padder, info_of(node.op)
        opens = _detects(node) or (has(node.op, Trait.FILTERS) and node in self._feeding)
        if not opens and self._changed.isdisjoint(node.operands):
            padder.nodes.append(node)
            return
        self._changed.update(node.results)
        self._infer(node)
        self._settle_counts(node)
        if (opens or _is_bounded(node)) and info.bounded and info.bounded(padder, node):
            return
        if not opens and not _is_bounded(node):
            padder.nodes.append(node)
        elif node.bodies:
            raise Refusal("max_detections cannot follow the detections into its body")
        elif self._treats_rows_apart(node) or self._reduces_rows(node):
            padder.nodes.append(node)
        elif info.axes or has(node.op, Trait.VIEW) or not (parts := self._definition(node)):
            raise Refusal(MIXING)
        else:
            for part in parts:
                self._visit(part)

    def _treats_rows_apart(self, node: Node) -> bool:
        typed = None
        with contextlib.suppress(Refusal):
            typed = results_by_rows(node, only_rows(node), self._tracer)
        for result, known in zip(node.results, typed or ()):
            result.dims = known.dims
        only_moves = info_of(node.op).copies == slice(1) or has(node.op, Trait.CASTS)
        if typed and only_moves and node.operands[0] in self._padder.zero_filled:
            self._padder.zero_filled.add(node.results[0])
        return bool(typed)

    def _reduces_rows(self, node: Node) -> bool:
        """Fill with the value that changes nothing."""
        neutral, data = info_of(node.op).neutral, node.operands[0]
        if neutral is None or len(data.bounded_axes) != 1 or node.results[0].bounded_axes:
            return False
        rows_of(data).require_all()
        replace_input(node, 0, self._padder.filled(data, neutral(node)))
        return True

    def _infer(self, node: Node) -> None:
        if fault := self._tracer.inference.infer(node):
            raise Refusal(f"it is invalid with a fixed number of detections: {fault}")
        if node.op == "Cast" and node.results[0].element == np.int32:
            bounds = node.operands[0].bounds  # indices stay known as not negative
            node.results[0].bounds = bounds if bounds and max(map(abs, bounds)) < 2**31 else None

    def _settle_counts(self, node: Node) -> None:
        """A shape holds the fixed length where it is used as one, and the real count elsewhere."""
        if not any(value.bounded_entries for value in node.operands):
            return
        if node.bodies:
            raise Refusal("max_detections cannot follow the number of detections into its body")
        if all(result.entries is not None or result.is_constant for result in node.results):
            return
        for position, value in enumerate(node.inputs):
            if value and value.bounded_entries and info_of(node.op).shape_input != position:
                replace_input(node, position, self._padder.counted(node, value))

    def _finish(self, visited: list[Node]) -> list[tuple[Node, Refusal]]:
        graph, padder = self._graph, self._padder
        producers = {value: node for node in (*visited, *self._authors) for value in node.results}
        padded = [output for output in graph.outputs if output.bounded_axes]
        reported = rows_of(padded[0]) if padded else padder.detections
        assert reported is not None
        for output in padded:
            if rows_of(output) is not reported:
                reason = "its output has another number of rows than the model's other outputs"
                return [(self._author(producers[output]), Refusal(reason))]
        finished = {}
        for output in dict.fromkeys(graph.outputs):
            if output.bounded_axes:
                finished[output] = self._final_rows(output)
            elif output.bounded_entries:
                finished[output] = padder.counted(producers[output], output)
        for node, rows in padder.counters:
            try:
                if rows is not reported:  # the count would not show that rows were cut off
                    rows.require_all()
            except Refusal as refusal:
                return [(self._author(node), refusal)]
        count = self._final_count(reported)
        graph.nodes = padder.nodes
        for old, new in finished.items():
            if new is not old:
                self._move_name(old, new)
        graph.outputs = [*(finished.get(output, output) for output in graph.outputs), count]
        graph.nodes = graph.live_nodes()
        return []

    def _final_rows(self, output: Value) -> Value:
        wanted, (axis, _) = self._padder.wanted, output.bounded_axes[0]

        def resize(b: Builder, x: Tensor) -> Tensor:
            if x.size(axis) >= wanted:
                return x.along(axis, slice(wanted))
            extents = x.extents
            extents[axis] = wanted - x.size(axis)
            return b.concat([x, b.constant(0, x.dtype).expand(*extents)], axis)

        return self._padder.build(resize, self._padder.filled(output, 0))

    def _final_count(self, rows: BoundedDim) -> Value:
        wanted = self._padder.wanted
        count = self._padder.build(
            lambda b, x: at_most(b, x, wanted) if rows.capacity > wanted else x,
            rows.length,
        )
        taken = {value.name for value in _values(self._graph)}
        numbered = (f"{COUNT_NAME}_{number}" for number in itertools.count(1))
        count.name = next(n for n in itertools.chain([COUNT_NAME], numbered) if n not in taken)
        count.hint = count.name
        return count

    def _move_name(self, old: Value, new: Value) -> None:
        new.name, new.hint, old.name = old.name, old.hint, None
        for node in self._graph.walk():
            if old in node.inputs or old in node.outputs:
                node.origin = None


def _detects(node: Node) -> bool:
    return has(node.op, Trait.DETECTS)


def _is_bounded(node: Node) -> bool:
    position = info_of(node.op).shape_input
    shapes = () if position is None else filter(None, node.inputs[position:][:1])
    return any(v.bounded_axes for v in node.operands) or any(v.bounded_entries for v in shapes)


def _values(graph: Graph) -> Iterator[Value]:
    for scope in graph.graphs():
        yield from (*scope.inputs, *scope.initializers, *scope.outputs)
        for node in scope.nodes:
            yield from (*node.operands, *node.results)
