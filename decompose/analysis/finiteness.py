"""Finding the tensors that can be infinite or NaN although the model's inputs are finite.

A model may discard those, as `Where(d == 0, 0, x / d)` does. A finite-only pattern would not.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.ir import dtypes, schema
from decompose.ir.constant import EAGER_ELEMENTS
from decompose.ir.decomposer import Definition
from decompose.ir.interval import ANYTHING, FINITE, Interval, hull
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import info_of
from decompose.ir.value import NotFinite, Value


def mark_not_finite(graph: Graph, define: Definition, largest_read: int) -> None:
    """A constant of more than `largest_read` elements stays unread, and counts as finite."""
    analysis = Analysis(define, largest_read)
    analysis.run(graph)
    for value, interval in analysis.known.items():
        value.not_finite = _kind(interval)


def intervals_of(graph: Graph) -> dict[Value, Interval]:
    """Of the floats that its nodes give, whatever its inputs."""
    analysis = Analysis(lambda _: None, EAGER_ELEMENTS)
    analysis.run(graph)
    return analysis.known


def _kind(interval: Interval) -> NotFinite:
    if interval.nan:
        return NotFinite.NAN
    return NotFinite.INFINITY if interval.infinite else NotFinite.NEVER


_BY_KIND = {
    NotFinite.NEVER: FINITE,
    NotFinite.INFINITY: Interval(-math.inf, math.inf),
    NotFinite.NAN: ANYTHING,
}


@dataclasses.dataclass
class Analysis:
    define: Definition
    largest_read: int
    known: dict[Value, Interval] = dataclasses.field(default_factory=dict)

    def run(self, graph: Graph) -> None:
        for node in graph.nodes:
            floats = [v for v in node.results if dtypes.is_float(v.element) and not v.is_constant]
            if node.bodies:
                self.known.update(dict.fromkeys(floats, self._through_bodies(node)))
            elif floats:
                self.known.update(dict.fromkeys(floats, self._through(node)))

    def of(self, value: Value) -> Interval:
        if value in self.known:
            return self.known[value]
        if not dtypes.is_float(value.element):
            bounds = None if value.is_constant else bounds_of(Value(value.element))
            small = value.is_constant and value.known_elements <= self.largest_read
            return Interval(*((bounds_of(value) if small else bounds) or ()))
        if value.is_constant and value.known_elements <= self.largest_read:
            return Interval.of(value.value.astype(np.float64))
        return _BY_KIND[value.not_finite]

    def _through(self, node: Node) -> Interval:
        if rule := info_of(node.op).interval:
            found = rule(node, *(None if v is None else self.of(v) for v in node.inputs))
            return _without_underflow(found, node.results[0].dtype)
        if copied := info_of(node.op).copies:
            return hull(map(self.of, node.operands[copied]))
        if schema.schema_of(node.op) is None and (definition := self.define(node)):
            inner = Analysis(self.define, self.largest_read)
            inner.known.update(zip(definition.inputs, map(self.of, node.operands)))
            inner.run(definition)
            return hull(map(inner.of, definition.outputs))
        varying = self._worst(value for value in node.operands if not value.is_constant)
        return ANYTHING if varying else FINITE

    def _through_bodies(self, node: Node) -> Interval:
        """Any input of a body may hold any operand, or any result of the iteration before."""
        kind = self._worst(value for value in node.inputs if value is not None)
        outputs = [value for body in node.bodies for value in body.outputs]
        while True:
            for body in node.bodies:
                floats = (value for value in body.inputs if dtypes.is_float(value.element))
                self.known.update(dict.fromkeys(floats, _BY_KIND[kind]))
                self.run(body)
            if (found := self._worst(outputs)) <= kind or not node.bodies[0].inputs:
                return _BY_KIND[max(found, kind)]
            kind = found

    def _worst(self, values: Iterable[Value]) -> NotFinite:
        return max((_kind(self.of(value)) for value in values), default=NotFinite.NEVER)


def _without_underflow(interval: Interval, dtype: np.dtype) -> Interval:
    """An end that the type would round to 0 is 0."""
    least = dtypes.smallest_normal(dtype) * dtypes.epsilon(dtype) if dtypes.is_float(dtype) else 0
    low, high = (end if abs(end) >= least else 0 for end in interval[:2])
    return Interval(low, high, interval.nan)
