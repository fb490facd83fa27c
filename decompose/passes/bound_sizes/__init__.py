"""`max_detections`: turning the sizes that depend on the data into a capacity and a count."""

from __future__ import annotations

import dataclasses

from decompose.errors import DecomposeError
from decompose.passes.bound_sizes.empty_guards import open_empty_guards
from decompose.passes.bound_sizes.padding import pad_rows
from decompose.passes.bound_sizes.score_masks import expose_masks
from decompose.passes.infer_types import infer_types
from decompose.passes.state import Fitting
from decompose.planning.tracing import Tracer


def bound_sizes(fitting: Fitting) -> None:
    graph, tracer, rows = fitting.graph, fitting.tracer, fitting.options.max_detections
    if not rows:
        return
    if any("NonMaxSuppression" in node.op for node in fitting.kept):
        raise DecomposeError("max_detections replaces NMS, so it cannot also be kept")
    # Here a pattern may give a size that depends on the data: it becomes a bounded one in turn.
    tracer = Tracer(tracer.registry, dataclasses.replace(tracer.conditions, static_shapes=False))
    open_empty_guards(graph)
    expose_masks(graph, tracer)
    outputs = len(graph.outputs)
    fitting.blocked |= pad_rows(graph, tracer, int(rows))
    fitting.count = graph.outputs[-1] if len(graph.outputs) > outputs else None
    infer_types(fitting)
