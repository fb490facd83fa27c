"""A graph of primitives as the body of one C++ function."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

import numpy as np

from decompose.formats.c_kernel.steps import STEPS, VIEWS, c_type
from decompose.ir.node import Graph
from decompose.ir.value import Value

_SHAPED_BY_CONSTANTS = ("Expand", "ReduceMax", "ReduceMin", "ReduceSum", "Slice")


def function_body(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    """`inputs` and `outputs` name the pointers, whose types may differ from the graph's."""
    body = _Body()
    for value, pointer in zip(graph.inputs, inputs, strict=True):
        body.lines.append(f"copy({pointer}, {value.known_elements}, {body.new(value)}.data());")
    graph = Graph(
        graph.inputs, [n for n in graph.nodes if not n.results[0].is_constant], graph.outputs
    )
    for node in graph.live_nodes():
        result = node.results[0]
        if node.op in VIEWS:
            body.arrays[result] = body.of(node.operands[0])
            continue
        read = node.operands[:1] if node.op in _SHAPED_BY_CONSTANTS else node.operands
        arrays = list(map(body.of, read))
        body.lines.append(f"// {node.op} {list(result.shape)}")
        array = body.new(result)
        body.lines += STEPS[node.op](node, arrays, array)
    for value, pointer in zip(graph.outputs, outputs, strict=True):
        array = body.of(value)
        body.lines.append(f"copy(&{array}[0], {value.known_elements}, {pointer});")
    return body.lines


class _Body:
    """No array is empty, so that its first element always has an address."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arrays: dict[Value, str] = {}

    def new(self, value: Value) -> str:
        name = self.arrays[value] = f"t{len(self.arrays)}"
        size = max(value.known_elements, 1)
        self.lines.append(f"std::vector<{c_type(value.dtype)}> {name}({size});")
        return name

    def of(self, value: Value) -> str:
        if value not in self.arrays:
            name = self.arrays[value] = f"c{len(self.arrays)}"
            items = ", ".join(map(_literal, value.value.flat)) or "0"
            declaration = f"static const {c_type(value.dtype)} {name}[] = {{{items}}};"
            self.lines += textwrap.wrap(
                declaration, 96, subsequent_indent="    ", break_on_hyphens=False
            )
        return self.arrays[value]


def _literal(number: np.generic) -> str:
    if not isinstance(number, np.floating):
        whole = int(number.item())
        return "INT64_MIN" if whole == -(2**63) else f"{whole}{'u' * (whole >= 2**63)}"
    if not np.isfinite(number):
        return "NAN" if np.isnan(number) else "-" * bool(number < 0) + "INFINITY"
    text = np.format_float_scientific(number, unique=True, trim="0")
    return text.removesuffix("e+00") + "f" * (number.dtype == np.float32)
