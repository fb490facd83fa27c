"""Quantised weights that a plan transposes, slices or otherwise works on ahead of time."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.ir.constant import Constant
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.quantisation import QuantParams
from decompose.ir.value import Value
from decompose.quantise.evaluation import Arrays, Scales, evaluate

Grids = dict[Value, tuple[Any, Any, Any]]  # each element's step and zero, and the type


def fold_weights(graph: Graph, weights: Arrays, own: Scales) -> Scales:
    """What follows from weights alone becomes a constant. Gives the scales that moved along."""
    arrays, kept = dict(weights), []
    grids: Grids = {}
    for value, params in own.items():
        step, zero, _ = np.broadcast_arrays(params.step, params.zero, weights[value])
        grids[value] = step, zero, params.dtype
    for node in graph.nodes:
        if not all(value in arrays or value.is_constant for value in node.operands):
            kept.append(node)
            continue
        arrays |= {value: value.value for value in node.operands if value not in arrays}
        given = [None if value is None else arrays[value] for value in node.inputs]
        for value, array in zip(node.results, evaluate(node, given)):
            arrays[value], value.constant = array, Constant(array)
        if has(node.op, Trait.MOVES):
            grids |= _moved(node, given, grids)
    graph.nodes = kept
    found = {value: _params(*grid) for value, grid in grids.items() if value not in weights}
    return {value: params for value, params in found.items() if params}


def _moved(node: Node, given: list[np.ndarray | None], grids: Grids) -> Grids:
    copied = node.operands[info_of(node.op).copies or slice(0)]
    if not all(value in grids for value in copied) or len({grids[v][2] for v in copied}) != 1:
        return {}
    steps, zeros = (
        evaluate(node, [grids[v][part] if v in copied else x for v, x in zip(node.inputs, given)])
        for part in (0, 1)
    )
    return {
        v: (step, zero, grids[copied[0]][2]) for v, step, zero in zip(node.results, steps, zeros)
    }


def _params(steps: np.ndarray, zeros: np.ndarray, dtype: np.dtype) -> QuantParams | None:
    """None if they vary along several axes."""
    axes = range(steps.ndim) if steps.size else ()
    varying = [a for a in axes if np.diff(steps, axis=a).any() or np.diff(zeros, axis=a).any()]
    if len(varying) > 1 or not steps.size:
        return None
    if not varying:
        return QuantParams(float(steps.flat[0]), int(zeros.flat[0]), dtype)
    line: Any = (*[0] * varying[0], slice(None), *[slice(1)] * (steps.ndim - 1 - varying[0]))
    return QuantParams(steps[line], zeros[line], dtype, varying[0])
