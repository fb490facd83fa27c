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
from decompose.ir.quantisation import QuantisationRecord, QuantParams, Range
from decompose.ir.value import Value
from decompose.passes.keep_quantised.calibration import Calibrator, Fill, anywhere

QUANTISE, DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
Observe = Callable[[Collection[str]], Mapping[str, Range]]


class Quantiser:
    """`observe` gives the ranges of tensors on the user's samples, or nothing without samples."""

    def __init__(
        self, graph: Graph, dialect: Dialect, observe: Observe, record: QuantisationRecord
    ) -> None:
        self._dialect, self._observe, self._record = dialect, observe, record
        self._seen: Mapping[str, Range] | None = None
        self._links = graph.links
        results = [(v, node) for node in graph.walk() if node.op != QUANTISE for v in node.results]
        self._stored = {value for value, _ in results if self._readers(value) == {QUANTISE}}
        self._fused = [  # an activation follows before they are quantised
            value.name
            for value, node in results
            if value.name and self._is_fed(node) and QUANTISE not in self._readers(value)
        ]

    def adapt(self, node: Node, plan: Graph) -> Graph:
        """The plan, with its new tensors quantised if the node is. Raises Refusal."""
        if not self._is_quantised(node) or not self._has_islands(plan):
            return plan
        graph, taken = copy_graph(plan, {}), QuantisationRecord()
        try:
            outputs = [_params_of(value) for value in node.results]
            scales, entering = self._calibrate(node, Calibrator(graph, outputs), taken)
            graph.nodes = self._quantised_nodes(graph, scales, entering)
        except Refusal as refusal:
            reason = (
                f"it is quantised, and {refusal.reason}; rewrite the model before quantising it"
            )
            raise Refusal(reason) from refusal
        self._record.results |= {v.name: own for v, own in zip(node.results, outputs) if v.name}
        self._record.assumed |= taken.assumed
        self._record.repeated += taken.repeated
        return graph

    def _readers(self, value: Value) -> set[str]:
        return {node.op for node in self._links.readers(value)}

    def _is_quantised(self, node: Node) -> bool:
        if node.op == DEQUANTISE or not self._stored.issuperset(node.results):
            return False
        sources = [self._links.producer(value) for value in _float_inputs(node)]
        return bool(sources) and all(s and (s.op == DEQUANTISE or self._is_fed(s)) for s in sources)

    def _is_fed(self, node: Node) -> bool:
        sources = [self._links.producer(value) for value in _float_inputs(node)]
        return bool(sources) and all(source and source.op == DEQUANTISE for source in sources)

    def _has_islands(self, plan: Graph) -> bool:
        return len(plan.nodes) > 1 or any(
            value.is_constant and value not in plan.inputs
            for node in plan.nodes
            for value in self._data_inputs(node)
        )

    def _calibrate(
        self, node: Node, calibrator: Calibrator, taken: QuantisationRecord
    ) -> tuple[dict[Value, QuantParams], list[Value]]:
        """Also returns the inputs that arrive unquantised."""
        fills: dict[Value, Fill] = {}
        given, free = {}, []
        for outer, inner in zip(node.operands, calibrator.graph.inputs):
            source = self._links.producer(outer)
            if outer.is_constant:
                continue
            if source is None or source.op != DEQUANTISE:
                free.append((outer, inner))
            elif all(value.is_constant for value in source.operands):
                stored = [None if value is None else value.value for value in source.inputs]
                calibrator.weights[inner] = folding.evaluate(source, stored)[0]
            else:
                given[inner] = _params_of(outer)
                fills[inner] = anywhere(given[inner].range, given[inner])
        if not free:
            return calibrator.calibrate(given, fills), []
        (outer, inner), *others = free
        if others or given or not dtypes.is_float(outer.element):
            raise Refusal("not all its inputs have a range")
        source = self._links.producer(outer)
        if source and len(source.outputs) == 1 and (scales := calibrator.with_input_twice(inner)):
            again = dataclasses.replace(source, outputs=[*calibrator.copies], origin=None)
            if refusal := self._dialect.why_illegal(again):
                raise refusal
            calibrator.graph.nodes.insert(0, again)
            taken.repeated.append(source)
            return scales, [inner]
        scales, complete = calibrator.with_free_input(inner, self._range_on_samples(outer))
        if not complete:
            taken.assumed[node.label] = scales[inner].range
        return scales, [inner]

    def _range_on_samples(self, value: Value) -> Range | None:
        if self._seen is None:
            self._seen = self._observe(self._fused)
        return self._seen.get(value.name or "")

    def _quantised_nodes(
        self, graph: Graph, scales: dict[Value, QuantParams], entering: list[Value]
    ) -> list[Node]:
        nodes: list[Node] = []
        snapped: dict[Value, Value] = {}

        def emit(op: str, x: Value, result: Value, params: QuantParams) -> Value:
            nodes.append(Node(op, [x, *params.parameters()], [result], dict(schema.defaults(op))))
            if refusal := self._dialect.why_illegal(nodes[-1]):
                raise refusal
            return result

        def snap(value: Value) -> Value:
            if value not in snapped:
                params = scales[value]
                if value.is_constant:
                    codes = Value.of(np.asarray(params.codes(value.value), params.dtype))
                else:
                    codes = emit(QUANTISE, value, Value(params.dtype, value.dims), params)
                snapped[value] = emit(DEQUANTISE, codes, Value(value.element, value.dims), params)
            return snapped[value]

        ready = {value for value in graph.inputs if not value.is_constant} - set(entering)
        for node in graph.nodes:
            floats = [v for v in self._data_inputs(node) if v in scales and v not in ready]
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


def _params_of(value: Value) -> QuantParams:
    if value.quantisation is None:
        raise Refusal("its tensors must have one constant scale and an integer type")
    return value.quantisation
