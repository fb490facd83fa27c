"""Ranges that hold every value of a plan's floats, by interval arithmetic from its inputs'."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.ir import dtypes
from decompose.ir.interval import Interval, hull
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.quantisation import Range
from decompose.ir.value import Value
from decompose.passes.keep_quantised.simulation import OPEN_SIZE, Arrays, evaluate, shape_of

_POINTS = 513  # of a function of one tensor


def enclose(graph: Graph, inputs: Mapping[Value, Range], weights: Arrays) -> dict[Value, Range]:
    known = {value: Interval(*ends) for value, ends in inputs.items()}

    def stored(value: Value) -> np.ndarray | None:
        return value.value if value.is_constant else weights.get(value)

    def interval(value: Value) -> Interval:
        if value not in known:
            array = stored(value)
            whole = Interval(*(bounds_of(value) or ()))
            known[value] = whole if array is None else Interval.of(array.astype(float))
        return known[value]

    for node in graph.nodes:
        if results := [value for value in node.results if dtypes.is_float(value.element)]:
            operands = [None if v is None else (stored(v), interval(v)) for v in node.inputs]
            found = [Interval(), *_enclosures(node, operands)]
            meet = Interval(max(i.low for i in found), min(i.high for i in found))
            known.update(dict.fromkeys(results, meet))
    return {v: (i.low, i.high) for v, i in known.items() if dtypes.is_float(v.element)}


Operands = list[tuple[np.ndarray | None, Interval] | None]


def _enclosures(node: Node, operands: Operands) -> Iterator[Interval]:
    """Each holds the result, so it lies where they meet."""
    info, intervals = info_of(node.op), [item and item[1] for item in operands]
    varying = [index for index, item in enumerate(operands) if item and item[0] is None]
    if info.interval:
        yield info.interval(node, *intervals)
    if info.copies:
        yield hull(filter(None, intervals[info.copies]))
    if not all(v.is_constant or dtypes.is_float(v.element) for v in node.operands):
        return
    if has(node.op, Trait.ELEMENTWISE) and len(varying) == 1:
        yield _swept(node, operands, varying[0])
    elif has(node.op, Trait.LINEAR) or node.attributes.get("mode") in ("linear", "nearest"):
        found = _summed(node, operands, OPEN_SIZE)
        is_static = all(value.is_static for value in node.operands)
        if is_static or np.allclose(found[:2], _summed(node, operands, OPEN_SIZE * 2)[:2]):
            yield found


def _swept(node: Node, operands: Operands, position: int) -> Interval:
    arrays = [item and item[0] for item in operands]
    _, (low, high, _) = operands[position] or (None, Interval())
    if not high - low < dtypes.largest(np.float32):
        return Interval()
    points = np.append(np.linspace(low, high, _POINTS), np.clip(0, low, high)).astype(np.float32)
    arrays[position] = points.reshape(
        -1, *[1] * max((x.ndim for x in arrays if x is not None), default=0)
    )
    return Interval.of(evaluate(node, arrays)[0])


def _summed(node: Node, operands: Operands, open_size: int) -> Interval:
    """The result at the middle of the inputs' ranges, and how far it can move from there."""
    middles: list[np.ndarray | None] = []
    radii: list[np.ndarray | None] = []
    for value, item in zip(node.inputs, operands):
        array, (low, high, _) = item or (None, Interval())
        if value is not None and array is None:
            if not high - low < dtypes.largest(np.float32):
                return Interval()
            array = np.full(shape_of(value, open_size), (low + high) / 2, np.float32)
            radii.append(np.full_like(array, (high - low) / 2))
        else:
            radii.append(None)
        middles.append(array)
    # Only the factors count by their size: a bias or a setting is the same in both runs.
    factors = 2 if info_of(node.op).products else 1
    if any(radius is not None for radius in radii[factors:]):
        return Interval()
    near = [*(abs(np.asarray(x)) for x in middles[:factors]), *middles[factors:]]
    far = [x if radius is None else x + radius for x, radius in zip(near, radii)]
    middle = evaluate(node, middles)[0]
    reach = abs(evaluate(node, far)[0] - evaluate(node, near)[0])
    return Interval(float((middle - reach).min(initial=0)), float((middle + reach).max(initial=0)))
