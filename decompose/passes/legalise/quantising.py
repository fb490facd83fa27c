"""Keeping a replacement quantised where its node stood between DequantizeLinear and QuantizeLinear.

An integer NPU rejects float tensors in between. Indices and masks stay as they are.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping

import numpy as np

from decompose.analysis import folding
from decompose.errors import Refusal
from decompose.formats.base import Dialect
from decompose.ir import dtypes, schema
from decompose.ir.node import Graph, Node, copy_graph
from decompose.ir.quantisation import QuantParams, Range
from decompose.ir.value import Value
from decompose.passes.legalise.calibration import Calibrator, Fill, anywhere

QUANTISE, DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
Observe = Callable[[Collection[str]], Mapping[str, Range]]


class Quantiser:
    """`observe` gives the ranges of tensors on the user's samples, or nothing without samples."""

    def __init__(self, graph: Graph, dialect: Dialect, observe: Observe) -> None:
        self.grids: dict[str, QuantParams] = {}  # of the results of quantised replacements, by name
        self.assumed: dict[str, Range] = {}  # by node: the inputs for which its replacement holds
        self.repeated: list[Node] = []  # the user's nodes that now run twice, for two grids
        self._dialect, self._observe = dialect, observe
        self._seen: Mapping[str, Range] | None = None
        nodes = list(graph.walk()) if QUANTISE in dialect.rules.limits else []
        nodes = nodes if any(node.op == QUANTISE for node in nodes) else []
        self._producers = {value: node for node in nodes for value in node.results}
        self._readers: dict[Value, list[Node]] = {}
        for node in nodes:
            for value in node.operands:
                self._readers.setdefault(value, []).append(node)

    def adapt(self, node: Node, plan: Graph) -> Graph:
        """The plan, with grids on its new tensors if the node is quantised. Raises Refusal."""
        if not self._producers or not self._is_quantised(node) or not self._has_islands(plan):
            return plan
        graph = copy_graph(plan, {})
        try:
            outputs = [QuantParams.of(self._readers[value][0]) for value in node.results]
            grids, entering = self._calibrate(node, Calibrator(graph, outputs))
            graph.nodes = self._with_grids(graph, grids, entering)
        except Refusal as refusal:
            reason = (
                f"it is quantised, and {refusal.reason}; rewrite the model before quantising it"
            )
            raise Refusal(reason) from refusal
        self.grids |= {value.name: grid for value, grid in zip(node.results, outputs) if value.name}
        return graph

    def _is_quantised(self, node: Node) -> bool:
        readers = [self._readers.get(value, ()) for value in node.results]
        if node.op == DEQUANTISE or not all(
            r and all(n.op == QUANTISE for n in r) for r in readers
        ):
            return False
        sources = [self._producers.get(value) for value in _float_inputs(node)]
        return bool(sources) and all(s and (s.op == DEQUANTISE or self._is_fed(s)) for s in sources)

    def _is_fed(self, node: Node) -> bool:
        sources = [self._producers.get(value) for value in _float_inputs(node)]
        return bool(sources) and all(source and source.op == DEQUANTISE for source in sources)

    def _has_islands(self, plan: Graph) -> bool:
        return len(plan.nodes) > 1 or any(
            value.is_constant and value not in plan.inputs
            for node in plan.nodes
            for value in self._data_inputs(node)
        )

    def _calibrate(
        self, node: Node, calibrator: Calibrator
    ) -> tuple[dict[Value, QuantParams], list[Value]]:
        """Also returns the inputs that arrive unquantised."""
        fills: dict[Value, Fill] = {}
        given, free = {}, []
        for outer, inner in zip(node.operands, calibrator.graph.inputs):
            source = self._producers.get(outer)
            if outer.is_constant:
                continue
            if source is None or source.op != DEQUANTISE:
                free.append((outer, inner))
            elif all(value.is_constant for value in source.operands):
                stored = [None if value is None else value.value for value in source.inputs]
                calibrator.weights[inner] = folding.evaluate(source, stored)[0]
            else:
                given[inner] = QuantParams.of(source)
                fills[inner] = anywhere(given[inner].range, given[inner])
        if not free:
            return calibrator.calibrate(given, fills), []
        (outer, inner), *others = free
        if others or given or not dtypes.is_float(outer.element):
            raise Refusal("not all its inputs have a range")
        source = self._producers[outer]
        if len(source.outputs) == 1 and (grids := calibrator.with_input_twice(inner)):
            again = dataclasses.replace(source, outputs=[*calibrator.copies], origin=None)
            if refusal := self._dialect.why_illegal(again):
                raise refusal
            calibrator.graph.nodes.insert(0, again)
            self.repeated.append(source)
            return grids, [inner]
        grids, complete = calibrator.with_free_input(inner, self._range_on_samples(outer))
        if not complete:
            self.assumed[node.label] = grids[inner].range
        return grids, [inner]

    def _range_on_samples(self, value: Value) -> Range | None:
        if self._seen is None:
            fed = (v for v, n in self._producers.items() if n.op != QUANTISE and self._is_fed(n))
            fused = (v for v in fed if all(n.op != QUANTISE for n in self._readers.get(v, ())))
            self._seen = self._observe([v.name for v in fused if v.name])
        return self._seen.get(value.name or "")

    def _with_grids(
        self, graph: Graph, grids: dict[Value, QuantParams], entering: list[Value]
    ) -> list[Node]:
        nodes: list[Node] = []
        snapped: dict[Value, Value] = {}

        def emit(op: str, x: Value, result: Value, grid: QuantParams) -> Value:
            nodes.append(Node(op, [x, *grid.parameters()], [result], dict(schema.defaults(op))))
            if refusal := self._dialect.why_illegal(nodes[-1]):
                raise refusal
            return result

        def snap(value: Value) -> Value:
            if value not in snapped:
                grid = grids[value]
                if value.is_constant:
                    codes = Value.of(np.asarray(grid.codes(value.value), grid.dtype))
                else:
                    codes = emit(QUANTISE, value, Value(grid.dtype, value.dims), grid)
                snapped[value] = emit(DEQUANTISE, codes, Value(value.element, value.dims), grid)
            return snapped[value]

        ready = {value for value in graph.inputs if not value.is_constant} - set(entering)
        for node in graph.nodes:
            floats = [v for v in self._data_inputs(node) if v in grids and v not in ready]
            node.inputs = [snap(v) if v is not None and v in floats else v for v in node.inputs]
            nodes.append(node)
        return nodes

    def _data_inputs(self, node: Node) -> list[Value]:
        settings = {
            *self._dialect.constant_positions(node),
            *self._dialect.attribute_positions(node),
        }
        given = (v for position, v in enumerate(node.inputs) if position not in settings)
        return [value for value in given if value is not None and dtypes.is_float(value.element)]


def _float_inputs(node: Node) -> list[Value]:
    return [v for v in node.operands if dtypes.is_float(v.element) and not v.is_constant]
