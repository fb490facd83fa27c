"""Types across the bodies of If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from decompose.ir.control_flow import taken_branch, trips
from decompose.ir.node import Graph, Node
from decompose.ir.value import Value

Infer = Callable[[Node], object]


def infer_bodies(node: Node, infer: Infer) -> None:
    if node.op == "If":
        _infer_if(node, infer)
    elif node.op == "Loop":
        _infer_loop(node, infer)
    elif node.op == "Scan":
        _infer_scan(node, infer)
    else:
        for body in node.bodies:
            _infer_graph(body, infer)


def _infer_graph(graph: Graph, infer: Infer) -> None:
    for node in graph.nodes:
        infer(node)


def _common(a: Value, b: Value) -> Value:
    """The type that covers both."""
    common = Value(a.element if b.element is None else b.element)
    common.container = a.container or b.container
    if a.dims is not None and b.dims is not None and len(a.dims) == len(b.dims):
        common.dims = tuple(x if x == y else None for x, y in zip(a.dims, b.dims))
    return common


def _assign(node: Node, types: Sequence[Value]) -> None:
    for result, known in zip(node.outputs, types):
        if result is not None:
            result.learn(known)


def _infer_if(node: Node, infer: Infer) -> None:
    if branch := taken_branch(node):
        _infer_graph(branch, infer)
        _assign(node, branch.outputs)
        return
    for body in node.bodies:
        _infer_graph(body, infer)
    _assign(node, [_common(a, b) for a, b in zip(*(body.outputs for body in node.bodies))])


def _stacked(value: Value, axis: int, length: int | str | None) -> Value:
    if value.dims is None:
        return Value(value.element)
    axis %= len(value.dims) + 1
    return Value(value.element, (*value.dims[:axis], length, *value.dims[axis:]))


def _infer_loop(node: Node, infer: Infer) -> None:
    body = node.attributes["body"]
    counter, going, *carried = body.inputs
    counter.element, going.element = np.dtype(np.int64), np.dtype(bool)
    counter.dims, going.dims = counter.dims or (), going.dims or ()
    types = [_common(value, value) for value in node.inputs[2:] if value is not None]
    while True:  # carried shapes may change between iterations: widen until they hold
        for value, known in zip(carried, types):
            value.learn(known)
        _infer_graph(body, infer)
        types = [_common(old, new) for old, new in zip(types, body.outputs[1:])]
        if all(value.dims == known.dims for value, known in zip(carried, types)):
            break
    scanned = [_stacked(value, 0, trips(node)) for value in body.outputs[1 + len(carried) :]]
    _assign(node, types + scanned)


def _infer_scan(node: Node, infer: Infer) -> None:
    body, sequences = node.attributes["body"], node.attributes["num_scan_inputs"]
    states = len(node.inputs) - sequences
    axes = node.attributes.get("scan_input_axes") or (0,) * sequences
    length = None
    for index, (inner, outer) in enumerate(zip(body.inputs, node.operands)):
        inner.learn(_common(outer, outer))
        if index >= states and outer.dims:
            axis = axes[index - states] % len(outer.dims)
            length, inner.dims = outer.dims[axis], outer.dims[:axis] + outer.dims[axis + 1 :]
    _infer_graph(body, infer)
    emitted = body.outputs[states:]
    axes = node.attributes.get("scan_output_axes") or (0,) * len(emitted)
    stacked = [_stacked(value, axis, length) for value, axis in zip(emitted, axes)]
    _assign(node, body.inputs[:states] + stacked)
