"""Finding the spellings that a compiler fuses into one kernel again."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from decompose.errors import Refusal
from decompose.ir.drawing import Case
from decompose.ir.node import Graph, Node
from decompose.ir.value import Value
from decompose.options import Progress
from decompose.patterns.cases.real_sizes import FUSIBLE
from decompose.runtime.child import Refused
from decompose.runtime.toolchain import Toolchain
from decompose.targets.target import Rules
from decompose.tools.probe.pricing import Rivals

_FEWEST_PARTS, _ALIKE = 4, 0.02


def fused(toolchain: Toolchain, rules: Rules, progress: Progress) -> Iterator[str]:
    """The patterns of several steps that cost just what their operator does, or else a Relu."""
    for op, case in progress(FUSIBLE, "fusing"):
        whole, relu = Rivals(rules, op, case), Rivals(rules, "Relu", Case(case.inputs[:1], {}))
        sizes = (_size(toolchain, own) for own in (whole, relu))
        least = next(filter(None, sizes), 0)
        for name, (plan, _) in whole.plans().items() if least else ():
            size = _size(toolchain, whole, plan) if len(plan.nodes) >= _FEWEST_PARTS else 0
            if math.isclose(size, least, rel_tol=_ALIKE):
                yield name


def _embedded(graph: Graph) -> Graph:
    """A compiler may fuse nothing that touches an input or an output."""
    (x,), (y,) = [v for v in graph.inputs if not v.is_constant], graph.outputs
    first, last = Value(x.element, x.dims), Value(y.element, y.dims)
    nodes = [Node("Sigmoid", [first], [x]), *graph.nodes, Node("Sigmoid", [y], [last])]
    return Graph([first], nodes, [last])


def _size(toolchain: Toolchain, rivals: Rivals, plan: Graph | None = None) -> int:
    """0 if it is not known."""
    with contextlib.suppress(Refused, Refusal):
        found = toolchain.estimate(rivals.model(_embedded(plan or rivals.graph)))
        return 0 if found.unpriced else found.cycles or found.layers or 0
    return 0
