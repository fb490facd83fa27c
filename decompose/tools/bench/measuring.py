"""Measuring one rewrite: the whole model, then each distinct replacement alone."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from decompose.errors import DecomposeError, Refusal
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir import dtypes, schema
from decompose.ir.node import Graph, Node
from decompose.ir.value import Value, constant_arrays
from decompose.options import Options
from decompose.passes.state import Fitting
from decompose.planning.replacement import Replacement
from decompose.planning.tracing import builtin_definition
from decompose.report.describing import grouped
from decompose.runtime import samples
from decompose.runtime.session import Feeds, RunFailure
from decompose.runtime.timing import Entrant, Latency, Setup, Stopwatch
from decompose.tools.bench.kernels import nodes_in, notes_on
from decompose.tools.bench.results import Benchmark, Pair, Side
from decompose.verify.pieces import completed
from decompose.verify.verification import operands_of
from decompose.weights.stubs import tensors_in

_PIECE_SHARE = 0.1  # of the whole model's seconds, for each distinct replacement
_PADDED = re.compile("decompose::(Padded|Best|Shortlist)")  # before an operator with fixed rows


def measure(
    source: OnnxDocument, result: OnnxDocument, fitting: Fitting, options: Options, setup: Setup
) -> Benchmark:
    try:
        feeds = _sample(result, fitting, options)
        before, after = (Entrant(side.model, feeds) for side in (source, result))
        whole = _whole(Stopwatch(setup), source.label, before, after, fitting)
    except RunFailure as failure:
        raise DecomposeError(f"{source.label} cannot be timed: {failure}") from failure
    watch = Stopwatch(dataclasses.replace(setup, seconds=setup.seconds * _PIECE_SHARE))
    operands = operands_of(source.runnable(), fitting.replacements, feeds)
    pieces = {
        item: _piece(watch, item, source, fitting, next(operands))
        for item in options.progress(fitting.replacements, "timing")
    }
    operators = [_group([pieces[i] for i in group for _ in i.nodes]) for group in grouped(fitting)]
    shapes = {name: np.shape(array) for name, array in feeds.items()}
    return Benchmark(fitting.dialect.rules.name, setup, shapes, whole, tuple(operators))


def _sample(result: OnnxDocument, fitting: Fitting, options: Options) -> Feeds:
    constants = constant_arrays(fitting.interface.pinned)
    model = result.runnable()
    given = samples.given(options.inputs or (), model.inputs, constants)
    return (given[0] if given else samples.generated(model.inputs, model.run, 1)[0][0]) | constants


def _whole(watch: Stopwatch, name: str, before: Entrant, after: Entrant, fitting: Fitting) -> Pair:
    replaced = dict.fromkeys(fused_name(item.node) for item in fitting.replacements)
    pair = _pair(watch, name, before, after, replaced)
    first, second = (
        dataclasses.replace(side, peak_bytes=watch.peak_memory(entrant) if side.latency else None)
        for side, entrant in ((pair.before, before), (pair.after, after))
    )
    return dataclasses.replace(pair, before=first, after=second)


def _pair(
    watch: Stopwatch, name: str, before: Entrant, after: Entrant, replaced: Iterable[str]
) -> Pair:
    """Raises RunFailure when not even the rewritten side runs."""
    first: Latency | None
    try:
        first, second = watch.race([before, after])
        notes = []
    except RunFailure as failure:
        first, (second,) = None, watch.race([after])
        notes = [f"onnxruntime cannot run the original: {failure}"]
    notes += notes_on(watch, before if first else None, after, list(replaced))
    return Pair(name, _side(before.model, first), _side(after.model, second), notes=tuple(notes))


def _piece(
    watch: Stopwatch, item: Replacement, source: OnnxDocument, fitting: Fitting, arrays: list[Any]
) -> Pair:
    op, lowering = fused_name(item.node), item.lowering
    live = [i for i, value in enumerate(item.original.inputs) if not value.is_constant]
    try:
        fused, lowered = (
            source.export(fused_graph(item), builtin_definition),
            fitting.dialect.export(lowering.graph, builtin_definition),
        )
        runnable = OnnxDocument(lowered).runnable()
        given = completed(
            [item.original.inputs[index] for index in live],
            [arrays[index] for index in live],
            lambda drawn: runnable.run(Entrant.by_position(lowered, drawn).feeds),
        )
        before, after = (Entrant.by_position(model, given) for model in (fused, lowered))
        pair = _pair(watch, op, before, after, [op])
    except (RunFailure, Refusal) as failure:
        sides = (Side(None, len(graph.nodes), 0) for graph in (item.original, lowering.graph))
        pair = Pair(op, next(sides), next(sides), notes=(f"it was not timed alone: {failure}",))
    return dataclasses.replace(pair, patterns=tuple(p.name for p in lowering.patterns))


def fused_name(node: Node) -> str:
    return schema.plain(_PADDED.sub("", node.op)).rpartition("::")[2]


def fused_graph(item: Replacement) -> Graph:
    """What the user's model had, where max_detections has put a padded operator."""
    if not _PADDED.match((node := item.node).op):
        return item.original
    attributes = {
        name: value for name, value in node.attributes.items() if name not in ("rows", "candidates")
    }
    rows = Value(node.results[0].element, (None, None))
    fused = Node(_PADDED.sub("", node.op), node.inputs[:5], [rows], attributes)
    return Graph(item.original.inputs, [fused], [rows])


def _side(model: onnx.ModelProto, latency: Latency | None) -> Side:
    nodes = sum(node.op_type != "Constant" for node in nodes_in(model.graph))
    weights = sum(
        math.prod(tensor.dims) * dtypes.from_code(tensor.data_type).itemsize
        for tensor in tensors_in(model.graph)
    )
    return Side(latency, nodes, weights)


def _group(pairs: Sequence[Pair]) -> Pair:
    return dataclasses.replace(
        pairs[0],
        before=_total([pair.before for pair in pairs]),
        after=_total([pair.after for pair in pairs]),
        notes=tuple(dict.fromkeys(note for pair in pairs for note in pair.notes)),
    )


def _total(sides: Sequence[Side]) -> Side:
    timed = [side.latency for side in sides if side.latency]
    return Side(
        Latency.total(timed) if len(timed) == len(sides) else None,
        sum(side.nodes for side in sides),
        sum(side.weight_bytes for side in sides),
    )
