"""Applying `shapes=` and `constants=` to a graph's inputs."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from types import EllipsisType

import numpy as np

from decompose.errors import DecomposeError, unknown
from decompose.formats.base import Document
from decompose.ir.conforming import check_shape, conform
from decompose.ir.node import Graph
from decompose.ir.value import Value, constant_arrays
from decompose.options import Arrays, Options, Shapes
from decompose.passes.state import Fitting
from decompose.passes.true_sizes import TrueSizes
from decompose.passes.varying_axes import varying_axes
from decompose.runtime import samples
from decompose.targets.target import Rules


def pin_inputs(fitting: Fitting) -> None:
    graph, options = fitting.graph, fitting.options
    fitting.interface.pinned = pin_as_asked(graph, fitting.document, fitting.rules, options)
    if options.max_sizes:
        axes = varying_axes(graph, fitting.document.runnable().inputs, options)
        fitting.interface.sizes = TrueSizes(options.max_sizes, axes, options.new_rows)


def pin_as_asked(graph: Graph, document: Document, rules: Rules, options: Options) -> list[Value]:
    """Where the target needs fixed shapes, samples that agree give those that are still open."""
    given = options.constants or {}
    constants = with_defaults(given, document.runnable().inputs) if given else {}
    pinned = pin(graph, options.shapes or {}, constants)
    asked = options.partial or options.max_sizes
    if options.inputs is None or asked or not rules.facts.static_shapes:
        return pinned
    each = samples.listed(options.inputs, graph.inputs)
    seen = {
        v.name or "": {_shape_in(sample, v) for sample in each}
        for v in graph.inputs
        if not v.is_static and v.container is None
    }
    agreed = {
        name: min(shapes) for name, shapes in seen.items() if len(shapes - {()}) == len(shapes) == 1
    }
    return list(dict.fromkeys([*pinned, *pin(graph, agreed, {})]))


def _shape_in(sample: Arrays, value: Value) -> tuple[int, ...]:
    return conform(sample[value.name or ""], value).shape if value.name in sample else ()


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


def with_defaults(constants: Arrays | EllipsisType, inputs: Sequence[Value]) -> Arrays:
    """`...` stands for the default that the model stores, or for all of them."""
    stored = constant_arrays(inputs)
    if constants is ...:
        return stored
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
