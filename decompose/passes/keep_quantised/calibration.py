"""Quantisation parameters for each tensor of a replacement, from runs over its inputs' ranges."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from decompose.analysis import folding
from decompose.errors import DecomposeError, Refusal
from decompose.ir.node import Graph
from decompose.ir.op_info import info_of
from decompose.ir.quantisation import MAX_STEPS, QuantParams, Range
from decompose.ir.value import Value

Arrays = dict[Value, np.ndarray]
Fill = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
_MIN_VALUES, _MAX_RUNS, _OPEN_SIZE = 4096, 64, 4
_HEADROOM = 1.25  # samples rarely hold the extremes
_SWEEP = 1000  # how many output ranges wide an input is searched
_MAX_COARSENESS = 2 * MAX_STEPS  # in output steps; rounding more coarsely would pass the limit


@dataclasses.dataclass
class Calibrator:
    """`outputs` are the parameters of the graph's outputs."""

    graph: Graph
    outputs: Sequence[QuantParams]
    weights: Arrays = dataclasses.field(default_factory=dict)  # inputs that never change
    copies: dict[Value, Value] = dataclasses.field(default_factory=dict)  # inputs equal to others

    def calibrate(
        self,
        given: Mapping[Value, QuantParams],
        fills: Mapping[Value, Fill],
        limit: int = MAX_STEPS,
    ) -> dict[Value, QuantParams]:
        """Raises Refusal where the quantised graph lies too far from the float one."""
        scales = self._scales(given, fills)
        worst = 0.0
        for feeds in self._feeds(fills, seed=1):
            exact, rounded = self._run(feeds, {}), self._run(feeds, scales)
            for params, output in zip(self.outputs, self.graph.outputs):
                worst = max(worst, params.steps_between(exact[output], rounded[output]))
        if not worst <= limit:
            raise Refusal(f"its quantised replacement would be off by {worst:.0f} steps")
        return scales

    def with_input_twice(self, x: Value) -> dict[Value, QuantParams] | None:
        """For an activation with two slopes: each of the two readers of `x` gets its own scale.

        One scale for both would be several times coarser than the output's.
        """
        readers, output = [node for node in self.graph.nodes if x in node.inputs], self.outputs[0]
        if len(readers) != 2:
            return None
        numbers = [v for node in self.graph.nodes for v in node.operands if v.is_constant]
        slopes = [1, *(abs(v.value.item()) for v in numbers if v.value.size == 1 and v.value.all())]
        choices = [dataclasses.replace(output, step=output.step / slope) for slope in slopes]
        fills, inputs = {x: anywhere(self._unsaturated(x))}, readers[1].inputs
        self.copies = {(copy := x.twin()): x}
        readers[1].inputs = [copy if value is x else value for value in inputs]
        for first, second in itertools.permutations(choices, 2):
            with contextlib.suppress(Refusal):
                return self.calibrate({x: first, copy: second}, fills, limit=1)
        readers[1].inputs, self.copies = inputs, {}
        return None

    def with_free_input(
        self, x: Value, seen: Range | None
    ) -> tuple[dict[Value, QuantParams], bool]:
        """For an activation fused to the node before it, whose input so has no scale yet.

        Also tells whether the input's range covers every value that matters.
        """
        output, (low, high) = self.outputs[0], (matters := self._unsaturated(x))
        if seen:
            low, high = (
                max(low, min(seen[0], 0) * _HEADROOM),
                min(high, max(seen[1], 0) * _HEADROOM),
            )
        limits, span = np.iinfo(output.dtype), output.range[1] - output.range[0]
        refusal = Refusal("its input is too wide for one scale")
        for factor in range(min(math.ceil((high - low) / span), _MAX_COARSENESS), 0, -1):
            step, codes = factor * output.step, limits.max - limits.min
            below = math.ceil(-low / step) if -low < high else codes - math.ceil(high / step)
            params = QuantParams(step, limits.min + int(np.clip(below, 0, codes)), output.dtype)
            if seen and not _covers(params, (max(seen[0], low), min(seen[1], high))):
                break
            try:
                return self.calibrate({x: params}, {x: anywhere(params.range)}), _covers(
                    params, matters
                )
            except Refusal as too_coarse:
                refusal = too_coarse
        raise refusal

    def _unsaturated(self, x: Value) -> Range:
        """The inputs beyond which the quantised output no longer changes."""
        output, result = self.outputs[0], self.graph.outputs[0]
        if x.dims != result.dims:
            raise Refusal("its input has no range")
        reach = _SWEEP * max(map(abs, output.range))

        def edge(sign: int) -> float:
            far = {x: np.full(_shape(x), sign * reach, x.dtype)}
            saturated, found = output.codes(self._run(far, {})[result]), output.step
            fill: Fill = lambda random, shape: sign * reach * 2 ** -random.uniform(0, 20, shape)  # noqa: E731
            for feeds in self._feeds({x: fill}, seed=0):
                moving = output.codes(self._run(feeds, {})[result]) != saturated
                found = max(found, float(np.abs(feeds[x]).max(initial=0, where=moving)))
            return sign * (found + output.step)

        return edge(-1), edge(1)

    def _scales(
        self, given: Mapping[Value, QuantParams], fills: Mapping[Value, Fill]
    ) -> dict[Value, QuantParams]:
        ranges: dict[Value, Range] = {}
        for feeds in self._feeds(fills, seed=0):
            for value, array in self._run(feeds, given).items():
                if array.dtype.kind == "f" and array.size:
                    low, high = ranges.get(value, (np.inf, -np.inf))
                    ranges[value] = (
                        float(np.min(array, initial=low)),
                        float(np.max(array, initial=high)),
                    )
        scales = dict(given) | dict(zip(self.graph.outputs, self.outputs))
        for node in self.graph.nodes:
            copies = info_of(node.op).copies == slice(1)
            shared = scales.get(node.operands[0]) if copies else None
            for value in (v for v in (*node.operands, *node.results) if v in ranges):
                if value not in scales and (value.is_constant or value not in self.graph.inputs):
                    scales[value] = shared or QuantParams.covering(
                        *ranges[value], self.outputs[0].dtype
                    )
        return scales

    def _feeds(self, fills: Mapping[Value, Fill], seed: int) -> Iterator[Arrays]:
        random = np.random.default_rng(seed)
        size = max((math.prod(_shape(value)) for value in fills), default=_MIN_VALUES)
        for _ in range(min(-(-_MIN_VALUES // max(size, 1)), _MAX_RUNS)):
            yield {v: np.asarray(fill(random, _shape(v)), v.dtype) for v, fill in fills.items()}

    def _run(self, feeds: Arrays, scales: Mapping[Value, QuantParams]) -> Arrays:
        arrays = dict(self.weights)

        def store(value: Value, array: np.ndarray) -> None:
            arrays[value] = scales[value].snap(array) if value in scales else array

        for value, array in feeds.items():
            store(value, array)
        for copy, original in self.copies.items():
            store(copy, feeds[original])
        for node in self.graph.nodes:
            for value in node.operands:
                if value not in arrays:
                    store(value, value.value)
            try:
                results = folding.evaluate(
                    node, [None if v is None else arrays[v] for v in node.inputs]
                )
            except DecomposeError as error:
                raise Refusal(f"its ranges cannot be worked out ({error})") from error
            for value, array in zip(node.results, results):
                store(value, array)
        return arrays


def anywhere(limits: Range, params: QuantParams | None = None) -> Fill:
    """Values over the whole range, with its ends over-represented."""

    def fill(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        margin = (limits[1] - limits[0]) / 16
        values = np.clip(random.uniform(limits[0] - margin, limits[1] + margin, shape), *limits)
        return values if params is None else params.snap(np.asarray(values, np.float32))

    return fill


def _shape(value: Value) -> tuple[int, ...]:
    dims = [(value.dims or ())[axis] for axis in range(value.rank)]
    return tuple(dim if isinstance(dim, int) else _OPEN_SIZE for dim in dims)


def _covers(params: QuantParams, wanted: Range) -> bool:
    return params.range[0] - params.step <= wanted[0] and wanted[1] <= params.range[1] + params.step
