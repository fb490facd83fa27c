"""Quantisation parameters for each tensor of a replacement, and whether they keep its bound."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.node import Graph
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.quantisation import MAX_STEPS, QuantParams, Range, rounds_to_whole
from decompose.ir.value import Value
from decompose.passes.keep_quantised import trials
from decompose.passes.keep_quantised.enclosure import enclose
from decompose.passes.keep_quantised.simulation import Arrays, Scales, run

HEADROOM = 1.25  # samples rarely hold the extremes
_TRIED_STEPS = 1.25  # before the last rounding: the rest is a margin for inputs that are not tried


@dataclasses.dataclass
class Calibrator:
    """`outputs` are the parameters of the graph's outputs. Methods raise Refusal."""

    graph: Graph
    outputs: Sequence[QuantParams]
    codes: np.dtype  # of the new tensors
    weights: Arrays  # inputs that never change
    stored: Scales  # constants that have codes already
    largest_weight: int  # in 16 bits

    @property
    def is_wider(self) -> bool:
        return self.codes != self.outputs[0].dtype

    def for_any_input(self, given: Scales) -> Scales:
        if len(given) == 1 and trials.is_pointwise(self.graph):
            feeds = {x: trials.every_code(self.graph, params) for x, params in given.items()}
            return self.for_these(given, [feeds])
        if any(map(rounds_to_whole, self.graph.nodes)):
            raise Refusal("its replacement computes indices in floats")
        ranges = enclose(self.graph, {x: params.range for x, params in given.items()}, self.weights)
        scales = self._scales(given, ranges)
        for feeds in trials.hostile(self.graph, given):
            if not (steps := self._steps(feeds, scales, rounded=False)) <= _TRIED_STEPS:
                raise _too_coarse(max(steps, MAX_STEPS + 1), "could")
        return scales

    def for_these(
        self, given: Scales, runs: Sequence[Arrays], room: float = 1, limit: int = MAX_STEPS
    ) -> Scales:
        seen = ranges_in(run(self.graph, self.weights | feeds, given) for feeds in runs)
        clamped = {n.results[0] for n in self.graph.nodes if has(n.op, Trait.CLAMPS)}
        for value, (low, high) in seen.items():
            if not (value in clamped or value in self.weights or value.is_constant):
                seen[value] = low * room, high * room
        scales = self._scales(given, seen)
        if not (steps := max(self._steps(feeds, scales, rounded=True) for feeds in runs)) <= limit:
            raise _too_coarse(steps, "would")
        return scales

    def _steps(self, feeds: Arrays, scales: Scales, rounded: bool) -> float:
        exact, coded = (run(self.graph, self.weights | feeds, own) for own in ({}, scales))
        steps = QuantParams.steps_between if rounded else QuantParams.unrounded_steps_between
        pairs = zip(self.outputs, self.graph.outputs)
        return float(np.max([steps(own, exact[v], coded[v]) for own, v in pairs]))

    def _saturating(self) -> Scales:
        """A tensor that is only moved into an output needs no more than that one's range."""
        scales: Scales = {}
        for value, own in zip(self.graph.outputs, self.outputs):
            kept = own.axis is None and not self.is_wider
            params = own if kept else QuantParams.covering(*own.range, self.codes)
            while source := self.graph.links.producer(value):
                if len(self.graph.links.readers(value)) > (value not in self.graph.outputs):
                    break
                scales[value], value = params, source.operands[0]
                if not has(source.op, Trait.MOVES) or info_of(source.op).copies != slice(1):
                    break
        return scales

    def _scales(self, given: Scales, ranges: Mapping[Value, Range]) -> Scales:
        """The graph's inputs and outputs have a scale here only if it is not their own."""
        scales = {} if self.is_wider else dict(given)
        if self.is_wider:
            scales |= {x: QuantParams.covering(*own.range, self.codes) for x, own in given.items()}
        ends = set() if self.is_wider else set(self.graph.outputs)
        scales |= {value: own for value, own in self._saturating().items() if value not in ends}
        for node in self.graph.nodes:
            info, weighted = info_of(node.op), has(node.op, Trait.WEIGHTED)
            shared = scales.get(node.operands[0]) if info.copies == slice(1) else None
            for value in (*node.operands, *node.results):
                if value in scales or value in ends or not dtypes.is_float(value.element):
                    continue
                own = self.stored.get(value)
                if value in self.weights and (weighted or not self.is_wider):
                    continue
                if own and (weighted or own.dtype == self.codes):
                    scales[value] = own
                elif shared and shared.axis is None and value in node.results:
                    scales[value] = shared
                elif info.products and value.is_constant and self.codes.itemsize > 1:
                    peak = max(map(abs, ranges[value])) or 1.0
                    scales[value] = QuantParams(peak / self.largest_weight, 0, np.dtype(np.int16))
                else:
                    scales[value] = QuantParams.covering(*ranges.get(value, (0, 0)), self.codes)
        return scales


def ranges_in(runs: Iterable[Arrays]) -> dict[Value, Range]:
    ranges: dict[Value, Range] = {}
    for value, array in (item for arrays in runs for item in arrays.items()):
        if array.dtype.kind == "f" and array.size:
            low, high = ranges.get(value, (np.inf, -np.inf))
            ranges[value] = float(array.min(initial=low)), float(array.max(initial=high))
    return ranges


def _too_coarse(steps: float, verb: str) -> Refusal:
    harm = f"be off by {steps:.0f} steps" if np.isfinite(steps) else "leave every range"
    return Refusal(f"its quantised replacement {verb} {harm}")
