"""`max_detections`: giving NonMaxSuppression, and all that follows it, a fixed number of rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from decompose.errors import Refusal
from decompose.ir import schema
from decompose.ir.builder import Builder
from decompose.ir.node import Graph, Node, copy_graph, instantiate
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.passes.bound_sizes import row_rules, row_sources
from decompose.passes.bound_sizes.rows import Padder, Rows, replace_input
from decompose.planning.tracing import Tracer

COUNT_NAME = "num_detections"
_NMS = "NonMaxSuppression"
_FILTERS = {"NonZero": row_sources.pad_nonzero, "Compress": row_sources.pad_compress}
_SHAPE_INPUT = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0, "Range": 1}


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
        self._tracer = padder.tracer
        self._padder = padder
        self._authors: dict[Node, Node] = {}  # the graph's own node behind one of a definition
        self._feeding: set[Node] = set()
        self._changed: set[Value] = set()

    def run(self) -> list[tuple[Node, Refusal]]:
        nodes = [part for node in self._graph.live_nodes() for part in self._expose_nms(node)]
        for node in nodes:
            if any(inner.op == _NMS for body in node.bodies for inner in body.walk()):
                reason = "max_detections cannot reach the NonMaxSuppression in its body"
                return [(self._author(node), Refusal(reason))]
        searched = [value for node in nodes if node.op == _NMS for value in node.operands]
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

    def _definition(self, node: Node) -> list[Node] | None:
        """The nodes that a custom operator stands for."""
        if schema.schema_of(node.op) is not None or not (body := self._tracer.define(node)):
            return None
        parts = instantiate(body, node.operands, node.results)
        self._authors.update(dict.fromkeys(parts, node))
        return parts

    def _expose_nms(self, node: Node) -> list[Node]:
        parts = [inner for part in self._definition(node) or () for inner in self._expose_nms(part)]
        return parts if any(part.op == _NMS for part in parts) else [node]

    def _visit(self, node: Node) -> None:
        padder = self._padder
        filters = node.op in _FILTERS and node in self._feeding
        if node.op != _NMS and not filters and self._changed.isdisjoint(node.operands):
            padder.nodes.append(node)
            return
        self._changed.update(node.results)
        self._infer(node)
        self._settle_counts(node)
        padded = any(padder.axes(value) for value in node.operands)
        if node.op == _NMS:
            row_sources.pad_nms(padder, node)
        elif node.op in _FILTERS and (filters or padded):
            _FILTERS[node.op](padder, node)
        elif node.op == "Size" and padded:
            self._count_elements(node)
        elif node.op == "Shape" and padded:
            self._check_followed(node)
            padder.nodes.append(node)
        elif node.op == "Range" and padder.holds_count(node.inputs[1]):
            row_sources.pad_range(padder, node)
        elif not padded and not (node.op in _SHAPE_INPUT and padder.holds_count(node.inputs[-1])):
            padder.nodes.append(node)
        elif parts := self._definition(node):
            for part in parts:
                self._visit(part)
        elif node.bodies:
            raise Refusal("max_detections cannot follow the detections into its body")
        else:
            row_rules.carry(padder, node)

    def _infer(self, node: Node) -> None:
        if fault := self._tracer.inference.infer(node):
            raise Refusal(f"it is invalid with a fixed number of detections: {fault}")
        if node.op == "Cast" and node.results[0].element == np.int32:
            bounds = node.operands[0].bounds  # indices stay known as not negative
            node.results[0].bounds = bounds if bounds and max(map(abs, bounds)) < 2**31 else None

    def _check_followed(self, node: Node) -> None:
        if node.results[0].entries is None and not node.results[0].is_constant:
            raise Refusal("it must be known which of its entries is the number of detections")

    def _count_elements(self, node: Node) -> None:
        def size(b: Builder, x: Tensor, count: Tensor) -> Tensor:
            return count.reshape() * (int(np.prod(x.shape)) // rows.capacity)

        rows = self._padder.rows(node.operands[0])
        self._padder.counters.append((node, rows))
        self._padder.build(size, node.operands[0], rows.count, into=node.results[0])

    def _settle_counts(self, node: Node) -> None:
        """A shape holds the fixed length where it is used as one, and the real count elsewhere."""
        padder = self._padder
        if not any(map(padder.holds_count, node.operands)):
            return
        if node.bodies:
            raise Refusal("max_detections cannot follow the number of detections into its body")
        if all(result.entries is not None or result.is_constant for result in node.results):
            return
        if node.op == "TopK" and self._sorts_all_rows(node):
            return
        for position, value in enumerate(node.inputs):
            if value and padder.holds_count(value) and _SHAPE_INPUT.get(node.op) != position:
                replace_input(node, position, self._counted(node, value))

    def _sorts_all_rows(self, node: Node) -> bool:
        data, k = node.operands
        length = (data.dims or ())[data.axis(node.attributes["axis"])]
        return k.entries is not None and k.entries.item() == length

    def _counted(self, node: Node, shape: Value) -> Value:
        assert shape.entries is not None
        named = filter(None, map(self._padder.named, shape.entries.flat))
        self._padder.counters += [(node, rows) for rows in named]
        return self._padder.counted(shape)

    def _finish(self, visited: list[Node]) -> list[tuple[Node, Refusal]]:
        graph, padder = self._graph, self._padder
        producers = {value: node for node in (*visited, *self._authors) for value in node.results}
        padded = [output for output in graph.outputs if padder.axes(output)]
        reported = padder.rows(padded[0]) if padded else padder.detections
        assert reported is not None
        for output in padded:
            if padder.rows(output) is not reported:
                reason = "its output has another number of rows than the model's other outputs"
                return [(self._author(producers[output]), Refusal(reason))]
        finished = {}
        for output in dict.fromkeys(graph.outputs):
            if padder.axes(output):
                finished[output] = self._final_rows(output)
            elif padder.holds_count(output):
                finished[output] = self._counted(producers[output], output)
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
        wanted, (axis, _) = self._padder.wanted, self._padder.axes(output)[0]

        def resize(b: Builder, x: Tensor) -> Tensor:
            if x.size(axis) >= wanted:
                return x.along(axis, slice(wanted))
            extents = x.extents
            extents[axis] = wanted - x.size(axis)
            return b.concat([x, b.constant(0, x.dtype).expand(*extents)], axis)

        return self._padder.build(resize, self._padder.filled(output, 0))

    def _final_count(self, rows: Rows) -> Value:
        wanted = self._padder.wanted
        count = self._padder.build(
            lambda b, x: row_sources.at_most(b, x, wanted) if rows.capacity > wanted else x,
            rows.count,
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


def _values(graph: Graph) -> Iterator[Value]:
    for scope in graph.graphs():
        yield from (*scope.inputs, *scope.initializers, *scope.outputs)
        for node in scope.nodes:
            yield from (*node.operands, *node.results)
