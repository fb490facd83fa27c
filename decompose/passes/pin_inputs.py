"""Applying `shapes=` and `constants=` to a graph's inputs."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

import numpy as np

from decompose.errors import DecomposeError, unknown
from decompose.ir.conforming import check_shape, conform
from decompose.ir.node import Graph
from decompose.ir.value import Value, constant_arrays
from decompose.options import Arrays, Shapes
from decompose.passes.state import Fitting


def pin_inputs(fitting: Fitting) -> None:
    given = fitting.options.constants or {}
    constants = with_defaults(given, fitting.document.runnable().inputs) if given else given
    fitting.pinned = pin(fitting.graph, fitting.options.shapes or {}, constants)


def pin(graph: Graph, shapes: Shapes, constants: Arrays) -> list[Value]:
    """Returns the inputs that changed."""
    inputs = {value.name or "": value for value in graph.inputs}
    for name in (*shapes, *constants):
        if name not in inputs:
            raise unknown("input", str(name), inputs)
    before = {value: value.key for value in graph.inputs}
    sizes: dict[str, set[int]] = {}
    for name, shape in shapes.items():
        _pin_shape(inputs[name], shape, sizes)
    for name, given in constants.items():
        inputs[name].learn(Value.of(conform(given, inputs[name])))
    graph.inputs = [value for value in graph.inputs if not value.is_constant]
    # A name that several inputs share stands for one size, unless the caller says otherwise.
    agreed = {name: min(seen) for name, seen in sizes.items() if len(seen) == 1}
    for value in graph.inputs:
        if value.dims is not None:
            value.dims = tuple(agreed.get(d, d) if isinstance(d, str) else d for d in value.dims)
    return [value for value, key in before.items() if value.key != key]


def with_defaults(constants: Arrays, inputs: Sequence[Value]) -> Arrays:
    """`...` stands for the default that the model stores."""
    stored = constant_arrays(inputs)
    for name in (name for name, given in constants.items() if given is ... and name not in stored):
        raise DecomposeError(f"the model stores no default for {name!r}: put its value for the ...")
    return {name: stored[name] if given is ... else given for name, given in constants.items()}


def _pin_shape(value: Value, shape: Sequence[int], sizes: dict[str, set[int]]) -> None:
    listed = isinstance(shape, Sequence | np.ndarray)
    if not listed or not all(isinstance(n, numbers.Integral) and n >= 0 for n in shape):
        raise DecomposeError(f"the shape of {value.name!r} is a list of sizes, not {shape!r}")
    pinned = tuple(map(int, shape))
    check_shape(value, pinned)
    for dim, size in zip(value.dims or (), pinned):
        if isinstance(dim, str):
            sizes.setdefault(dim, set()).add(size)
    value.dims = pinned
