"""Keeping an input from the values that the device gets wrong, where that changes no result."""

from __future__ import annotations

import math

import numpy as np

from decompose.ir.node import Node
from decompose.ir.op_info import info_of
from decompose.ir.value import Value
from decompose.passes.state import Fitting


def clip_operands(fitting: Fitting) -> None:
    faults = fitting.rules.facts.wrong_values
    spans = {
        fault.op: span
        for fault in faults
        if (span := info_of(fault.op).flat_outside)
        and math.isfinite(min(abs(fault.low), abs(fault.high)))  # a Clip gives no infinity back
        and all(f.high < span[0] or span[1] < f.low for f in faults if f.op == fault.op)
    }
    for graph in list(fitting.graph.graphs()) if spans else ():
        nodes = []
        for node in graph.nodes:
            if node.op in spans and node not in fitting.kept:
                nodes += _clip_before(node, spans[node.op], fitting)
            nodes.append(node)
        graph.nodes = nodes


def _clip_before(node: Node, span: tuple[float, float], fitting: Fitting) -> list[Node]:
    x, before = node.operands[0], fitting.graph.links.producer(node.operands[0])
    if x.element not in (np.float32, np.float16) or x.is_constant:
        return []
    ends = before.operands[1:] if before and before.op == "Clip" else []
    if len(ends) == 2 and all(v.is_constant and span[0] <= v.value <= span[1] for v in ends):
        return []
    clipped = Value(x.element, x.dims)
    clipped.hint, limits = f"{node.label}/Clip_output", (np.array(end, x.dtype) for end in span)
    clip = Node("Clip", [x, *map(Value.of, limits)], [clipped], {}, f"{node.label}/Clip")
    if fitting.dialect.why_illegal(clip):
        return []
    node.inputs = [clipped, *node.inputs[1:]]
    if node.origin:
        fitting.repairs.append(
            f"{node.op} {node.label!r} reads its input clipped to {span[0]} to {span[1]}:"
            " the device is wrong beyond that."
        )
    return [clip]
