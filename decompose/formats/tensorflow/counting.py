"""Finding a loop's counters, and the most iterations that its condition allows them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.formats.tensorflow.signatures import neutral
from decompose.ir import dtypes
from decompose.ir.node import Node, redirect
from decompose.ir.value import Value

_STEPS = {neutral("Add"): 1, neutral("AddV2"): 1, neutral("Sub"): -1}
# The side that must stay the smaller one, and whether the two may be equal.
_TESTS = {"Less": (0, 0), "LessEqual": (0, 1), "Greater": (1, 0), "GreaterEqual": (1, 1)}
_TESTS = {neutral(op): test for op, test in _TESTS.items()}


def count(loop: Node) -> None:
    """Compute each counter from the iteration's number, and give the loop its limit.

    A counter then stays a constant in each unrolled iteration, also past a test of the data.
    """
    body = loop.attributes["body"]
    producers = {value: node for node in body.nodes for value in node.results}
    counters, prelude, computed = {}, [], {}
    for first, now, then in zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:]):
        alone = body.outputs.count(then) == 1  # or the test may be of another variable
        if first and alone and _is_whole(first) and (step := _step(producers.get(then), now)):
            counters[then] = first.value.item(), step
            cast, scaled, computed[now] = Value(), Value(), Value()
            prelude += [
                Node("Cast", [body.inputs[0]], [cast], {"to": dtypes.to_code(first.dtype)}),
                Node("Mul", [cast, Value.of(np.array(step, first.dtype))], [scaled]),
                Node("Add", [scaled, Value.of(first.value)], [computed[now]]),
            ]
    limits = list(_limits(body.outputs[0], producers, counters))
    for node in body.nodes:
        redirect(node, computed)
    body.nodes, body.outputs = prelude + body.nodes, [computed.get(v, v) for v in body.outputs]
    if limits:
        loop.inputs[0] = Value.of(np.array(max(min(limits), 0), np.int64))


def _is_whole(value: Value) -> bool:
    return value.is_constant and value.dims == () and value.dtype.kind == "i"


def _step(node: Node | None, counter: Value) -> int:
    if node is None or node.op not in _STEPS:
        return 0
    x, y = node.operands
    x, y = (y, x) if y is counter and _STEPS[node.op] > 0 else (x, y)
    return _STEPS[node.op] * y.value.item() if x is counter and _is_whole(y) else 0


def _is_false_otherwise(choice: Node, result: Value) -> bool:
    others = choice.attributes["else_branch"].outputs if choice.bodies else choice.operands[2:]
    other = others[choice.outputs.index(result)]
    return bool(other.is_constant and not other.value.any())


def _limits(
    going: Value, producers: Mapping[Value, Node], counters: Mapping[Value, tuple[int, int]]
) -> Iterator[int]:
    """One for each part of the condition that compares a counter with what the loop leaves be."""
    node = producers.get(going)
    if node and node.op == neutral("LogicalAnd"):
        for part in node.operands:
            yield from _limits(part, producers, counters)
    if node and node.op in ("If", neutral("SelectV2")) and _is_false_otherwise(node, going):
        yield from _limits(node.operands[0], producers, counters)  # as a `break` is traced
    for side, counter in enumerate(node.operands if node and node.op in _TESTS else ()):
        assert node
        (smaller, equal), end = _TESTS[node.op], node.operands[1 - side]
        first, step = counters.get(counter, (0, 0))
        rising = side == smaller
        if step and (step > 0) == rising and (end.is_constant or end.bounds):
            low, high = bounds_of(end) or (0, 0)
            distance = (high - first if rising else first - low) + equal
            yield -(-distance // abs(step))
