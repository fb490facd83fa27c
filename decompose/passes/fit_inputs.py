"""Changing the inputs that the toolchain cannot be given: empty ones, and those with no axis."""

from __future__ import annotations

import numpy as np

from decompose.ir import schema
from decompose.ir.node import Node
from decompose.ir.value import Value
from decompose.passes.pin_inputs import pin
from decompose.passes.state import Fitting


def fit_inputs(fitting: Fitting) -> None:
    facts, graph = fitting.rules.facts, fitting.graph
    if not facts.empty_inputs:
        empty = [v for v in graph.inputs if v.is_static and not v.known_elements]
        dropped = pin(graph, {}, {v.name or "": np.zeros(v.shape, v.dtype) for v in empty})
        fitting.interface.pinned = list(dict.fromkeys([*fitting.interface.pinned, *dropped]))
    for old in [] if facts.scalar_inputs else [v for v in fitting.fed if v.dims == ()]:
        new = fitting.replace_input(old, Value(old.element, (1,)))
        no_sizes = Value.of(np.zeros(0, np.int64))
        graph.nodes = [
            Node("Reshape", [new, no_sizes], [old], {**schema.defaults("Reshape")}),
            *graph.nodes,
        ]
