"""Scales for an activation that is fused to the node before it, and so has none for its input."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math

import numpy as np

from decompose.errors import Refusal
from decompose.ir.quantisation import MAX_STEPS, QuantParams, Range
from decompose.ir.value import Value
from decompose.passes.keep_quantised import trials
from decompose.passes.keep_quantised.calibration import HEADROOM, Calibrator
from decompose.passes.keep_quantised.simulation import Scales, run

_SWEEP = 1000  # how many output ranges wide an input is searched
_MAX_COARSENESS = 2 * MAX_STEPS  # in output steps; rounding more coarsely would pass the limit


def with_input_twice(calibrator: Calibrator, x: Value) -> tuple[Scales, Value] | None:
    """For two slopes: the second reader of `x` gets a copy, with a scale of its own.

    One scale for both would be several times coarser than the output's.
    """
    graph, output = calibrator.graph, calibrator.outputs[0]
    readers = [node for node in graph.nodes if x in node.inputs]
    if len(readers) != 2:
        return None
    numbers = [v.value for node in graph.nodes for v in node.operands if v.is_constant]
    slopes = dict.fromkeys([1, *(abs(n.item()) for n in numbers if n.size == 1 and n.all())])
    choices = [dataclasses.replace(output, step=output.step / slope) for slope in slopes]
    points, inputs = trials.sweep(graph, _unsaturated(calibrator, x)), readers[1].inputs
    copy = x.twin()
    readers[1].inputs = [copy if value is x else value for value in inputs]
    for first, second in itertools.product(choices, repeat=2):
        with contextlib.suppress(Refusal):
            given = {x: first, copy: second}
            return calibrator.for_these(given, [dict.fromkeys(given, points)], limit=1), copy
    readers[1].inputs = inputs
    return None


def with_one_scale(calibrator: Calibrator, x: Value, seen: Range | None) -> tuple[Scales, bool]:
    """Also tells whether the input's range covers every value that matters."""
    output, (low, high) = calibrator.outputs[0], (matters := _unsaturated(calibrator, x))
    if seen:
        low, high = max(low, min(seen[0], 0) * HEADROOM), min(high, max(seen[1], 0) * HEADROOM)
    limits, span = np.iinfo(output.dtype), output.range[1] - output.range[0]
    refusal = Refusal("its input is too wide for one scale")
    for factor in range(min(math.ceil((high - low) / span), _MAX_COARSENESS), 0, -1):
        step, codes = factor * output.step, limits.max - limits.min
        below = math.ceil(-low / step) if -low < high else codes - math.ceil(high / step)
        params = QuantParams(step, limits.min + int(np.clip(below, 0, codes)), output.dtype)
        if not _covers(params, (max(seen[0], low), min(seen[1], high)) if seen else matters):
            break
        complete = _covers(params, matters)
        points = trials.sweep(calibrator.graph, matters if complete else params.range)
        try:
            return calibrator.for_these({x: params}, [{x: points}]), complete
        except Refusal as too_coarse:
            refusal = too_coarse
    raise refusal


def _unsaturated(calibrator: Calibrator, x: Value) -> Range:
    """The inputs beyond which the quantised output no longer changes."""
    graph, output = calibrator.graph, calibrator.outputs[0]
    if not trials.is_pointwise(graph) or output.axis is not None:
        raise Refusal("its input has no range")
    reach = _SWEEP * max(map(abs, output.range))

    def edge(sign: int) -> float:
        points = np.float32(sign * reach) * 2 ** trials.sweep(graph, (-20, 0))
        codes = output.codes(run(graph, calibrator.weights | {x: points}, {})[graph.outputs[0]])
        moving = (codes != codes[-1]).reshape(len(codes), -1).any(1)
        return sign * (float(abs(points.ravel()).max(initial=0, where=moving)) + output.step)

    return edge(-1), edge(1)


def _covers(params: QuantParams, wanted: Range) -> bool:
    return params.range[0] - params.step <= wanted[0] and wanted[1] <= params.range[1] + params.step
