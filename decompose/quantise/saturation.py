"""The values of a tensor past which nothing that reads it changes, and which need no codes."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from decompose.errors import Refusal
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has
from decompose.ir.quantisation import Range
from decompose.ir.value import Value
from decompose.passes.keep_quantised.simulation import run
from decompose.quantise.network import Network

_POINTS, _FLAT = 4097, 1e-4  # the second is a share of a result's peak


def telling_range(network: Network, x: Value, room: float) -> Range:
    """The part that matters of `room` times its range."""
    extent, readers = network.extents[x], network.links.readers(x)
    low, high = extent.low * room, extent.high * room
    if x in network.graph.outputs or not readers:
        return low, high
    if len(readers) == 1 and readers[0].op == "Add":  # as before the Relu of a residual block
        (total,), (other, *_) = readers[0].results, (v for v in readers[0].operands if v is not x)
        floor = network.extents[network.clamped(total) or total].low
        if floor > network.extents[total].low:
            return min(max(low, floor - network.extents[other].high * room), 0), high
    if (curve := _curve(network, x)) is None:
        return low, high
    with contextlib.suppress(Refusal), np.errstate(all="ignore"):
        points = np.linspace(low, high, _POINTS, dtype=np.float32)
        arrays = run(curve, {x: points}, {})
        results = np.array([arrays[y].ravel() for y in curve.outputs])
        limits = _FLAT / room * abs(results).max(1, keepdims=True)
        first, last = ((abs(results - results[:, [end]]) <= limits).all(0) for end in (0, -1))
        if math.isfinite(limits.sum()) and not first.all():
            low, high = points[max(first.argmin() - 1, 0)], points[-max(last[::-1].argmin(), 1)]
    return min(float(low), 0), max(float(high), 0)


def _curve(network: Network, x: Value) -> Graph | None:
    """The functions of `x` alone, if nothing else reads it."""
    links, values, nodes = network.links, [x], dict[Node, None]()
    for value in values:
        for node in links.readers(value):
            known = (
                v in values or (v.is_constant and v.known_elements == 1) for v in node.operands
            )
            smooth = has(node.op, Trait.ELEMENTWISE) and network.floats(node.results)
            if node not in nodes and smooth and all(known) and len(nodes) < 16:
                nodes[node] = None
                values += node.results
    outputs = set(network.graph.outputs)
    ends = [v for v in values if v in outputs or not nodes.keys() >= set(links.readers(v))]
    # A quotient or a logarithm tells apart the smallest results, as a softmax does those of Exp.
    onward = [*nodes, *(node for value in ends for node in links.readers(value))]
    keen = any(n.op in ("Div", "Log") and not n.operands[-1].is_constant for n in onward)
    keen |= any(has(node.op, Trait.TAKES_MASK) for node in nodes)
    return None if keen or x in ends or not ends else Graph([x], list(nodes), ends)
