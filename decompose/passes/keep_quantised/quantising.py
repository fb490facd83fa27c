"""Keeping a replacement quantised where its node stood between DequantizeLinear and QuantizeLinear.

Each method takes a node and a plan for it, and gives the plan as it is to be placed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator

import numpy as np

from decompose.errors import Refusal
from decompose.formats.base import Dialect
from decompose.ir import dtypes
from decompose.ir.node import Graph, Node, copy_graph
from decompose.ir.quantisation import (
    Coded,
    QuantisationRecord,
    QuantParams,
    is_dequantise,
    is_quantise,
    rounds_to_whole,
    sample_pair,
)
from decompose.ir.value import Value
from decompose.passes.keep_quantised import activations
from decompose.passes.keep_quantised.calibration import HEADROOM, Calibrator, ranges_in
from decompose.passes.keep_quantised.emission import with_codes
from decompose.passes.keep_quantised.simulation import Arrays, Scales, require_small
from decompose.passes.keep_quantised.weights import fold_weights

Observe = Callable[[Collection[str]], Iterator[dict[str, np.ndarray]]]


class Quantiser:
    """`observe` gives tensors on each of the user's samples."""

    def __init__(
        self, graph: Graph, dialect: Dialect, observe: Observe, record: QuantisationRecord
    ) -> None:
        self._dialect, self._observe, self._record = dialect, observe, record
        self._links = graph.links
        self._reasons: dict[Node, str] = {}
        self._stored = {
            value
            for node in graph.walk()
            for value in node.results
            if not is_quantise(node) and {*map(is_quantise, self._links.readers(value))} == {True}
        }

    def for_any_input(self, node: Node, plan: Graph) -> Graph:
        """With ranges that hold whatever codes the inputs have. Raises Refusal."""
        if not self._is_quantised(node) or not self._has_islands(plan):
            return plan
        try:
            return self._in_any_width(node, plan, None)
        except Refusal as refusal:
            self._reasons.setdefault(node, refusal.reason)
            raise Refusal(
                f"it is quantised, and {refusal.reason}. {self._advice(plan)}"
            ) from refusal

    def _advice(self, plan: Graph) -> str:
        if not self._dialect.rules.facts.integer_only:
            return "Give the float model instead, with quantize= (--quantize)"
        if any(map(rounds_to_whole, plan.nodes)):
            return "Run it on the CPU, with `decompose split`"
        return "Ranges from real samples, given as inputs= (--inputs), may be narrow enough"

    def for_the_samples(self, node: Node, plan: Graph) -> Graph:
        """Raises Refusal."""
        names = [value.name or "" for value in node.operands if not value.is_constant]
        if not all(names) or not (seen := list(self._observe(names))):
            raise Refusal("it has no samples")
        return self._in_any_width(node, plan, seen)

    def in_float(self, node: Node, plan: Graph) -> Graph:
        self._record.floats[node] = self._reasons[node]
        self._note_results(node)
        return plan

    def _note_results(self, node: Node) -> None:
        named = (value for value in node.results if value.name)
        self._record.results |= {v.name or "": v.quantisation for v in named if v.quantisation}

    def _is_quantised(self, node: Node) -> bool:
        floats = [value for value in node.results if dtypes.is_float(value.element)]
        read = [value for value in floats if self._links.readers(value)]
        if is_dequantise(node) or not read or not self._stored.issuperset(read):
            return False
        sources = self._sources(node)
        return bool(sources) and all(s and (is_dequantise(s) or self._is_fed(s)) for s in sources)

    def _is_fed(self, node: Node) -> bool:
        return bool(sources := self._sources(node)) and all(map(is_dequantise, sources))

    def _sources(self, node: Node) -> list[Node | None]:
        floats = (v for v in node.operands if dtypes.is_float(v.element) and not v.is_constant)
        return [self._links.producer(value) for value in floats]

    def _has_islands(self, plan: Graph) -> bool:
        return len(plan.nodes) > 1 or any(
            value.is_constant and value not in plan.inputs
            for node in plan.nodes
            for value in self._data_inputs(node)
        )

    def _in_any_width(
        self, node: Node, plan: Graph, seen: list[dict[str, np.ndarray]] | None
    ) -> Graph:
        outputs = [_params_of(value) for value in node.results]
        try:
            return self._in_codes(node, plan, outputs, outputs[0].dtype, seen)
        except Refusal:
            wider = self._dialect.rules.wider_than(str(outputs[0].dtype))
            if wider is None or not all(map(is_dequantise, self._sources(node))):
                raise
            if any(map(self._dialect.why_illegal, sample_pair(wider))):
                self._record.unwritten = wider
                raise
        return self._in_codes(node, plan, outputs, np.dtype(wider), seen)

    def _in_codes(
        self,
        node: Node,
        plan: Graph,
        outputs: list[QuantParams],
        codes: np.dtype,
        seen: list[dict[str, np.ndarray]] | None,
    ) -> Graph:
        graph, rules = copy_graph(plan, {}), self._dialect.rules
        for part in (
            part for part in graph.nodes if not rules.takes_quantised(part.op, str(codes))
        ):
            raise Refusal(f"{rules.name} has no {part.op} on {codes}")
        require_small(graph)
        operands = {inner: v for v, inner in zip(node.operands, graph.inputs) if not v.is_constant}
        weights: Arrays = {}
        own: Scales = {}
        for inner, outer in operands.items():
            if outer.stored and (source := self._links.producer(outer)):
                own[inner] = _params_of(outer)
                weights[inner] = own[inner].values(source.operands[0].value.astype(np.int64))
        stored, largest = fold_weights(graph, weights, own), rules.facts.largest_wide_weight
        calibrator = Calibrator(graph, outputs, codes, weights, stored, largest)
        varying = {inner: outer for inner, outer in operands.items() if inner not in weights}
        if all(is_dequantise(self._links.producer(outer)) for outer in varying.values()):
            given = {inner: _params_of(outer) for inner, outer in varying.items()}
            ready = set() if calibrator.is_wider else set(given)
            if seen is None:
                scales = calibrator.for_any_input(given)
            else:
                runs = [{x: found[v.name or ""] for x, v in varying.items()} for found in seen]
                scales = calibrator.for_these(given, runs, HEADROOM)
            self._emit(graph, scales, ready)
            self._record.sampled += [node] * (seen is not None)
        elif len(varying) == 1 and dtypes.is_float(next(iter(varying)).element):
            self._as_activation(node, calibrator, *varying.popitem(), seen)
        else:
            raise Refusal("not all its inputs have a range")
        self._note_results(node)
        return graph

    def _as_activation(
        self,
        node: Node,
        calibrator: Calibrator,
        inner: Value,
        outer: Value,
        seen: list[dict[str, np.ndarray]] | None,
    ) -> None:
        source, graph = self._links.producer(outer), calibrator.graph
        alone = source is not None and len(source.outputs) == 1
        if source and alone and (twice := activations.with_input_twice(calibrator, inner)):
            again = dataclasses.replace(source, outputs=[twice[1]], origin=None)
            if refusal := self._dialect.why_illegal(again):
                raise refusal
            self._emit(graph, twice[0], set())
            graph.nodes.insert(0, again)
            self._record.repeated.append(source)
            return
        limits = ranges_in({inner: found[outer.name or ""]} for found in seen or ()).get(inner)
        scales, complete = activations.with_one_scale(calibrator, inner, limits)
        self._emit(graph, scales, set())
        if not complete:
            self._record.assumed[node.label] = scales[inner].range

    def _emit(self, graph: Graph, scales: Scales, ready: set[Value]) -> None:
        """`ready` are the inputs that come from the model's own DequantizeLinear."""
        made = {v: scales[v] for node in graph.nodes for v in node.results if v in scales}

        def reads(node: Node) -> dict[int, Coded]:
            floats = (scales.keys() & self._data_inputs(node)) - ready
            return {i: Coded(scales[v]) for i, v in enumerate(node.inputs) if v in floats}

        graph.nodes = with_codes(graph.nodes, made, reads, self._dialect)

    def _data_inputs(self, node: Node) -> list[Value]:
        settings = {
            *self._dialect.constant_positions(node),
            *self._dialect.attribute_positions(node),
        }
        given = (v for position, v in enumerate(node.inputs) if position not in settings)
        return [value for value in given if value is not None and dtypes.is_float(value.element)]


def _params_of(value: Value) -> QuantParams:
    if value.quantisation is None or value.element != np.float32:
        raise Refusal("its tensors must be float32, with constant scales and integer codes")
    return value.quantisation
