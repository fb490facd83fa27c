"""Quantised weights that a plan transposes, slices or otherwise works on ahead of time."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from decompose.errors import Refusal
from decompose.ir.constant import Constant
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.quantisation import QuantParams, is_dequantise, is_quantise
from decompose.ir.value import Value
from decompose.passes.keep_quantised.simulation import Arrays, Scales, evaluate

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


def decode_for_floats(graph: Graph, kept: Collection[Node]) -> None:
    """An NPU's float nodes take no scale for each channel, and a repair must see a guard's size."""
    links, decoded = graph.links, set[Node]()

    def computes_in_float(node: Node) -> bool:
        sources = (links.producer(v) for v in node.operands if v.element == np.float32)
        after = (reader for value in node.results for reader in links.readers(value))
        fused = has(node.op, Trait.ELEMENTWISE) and any(map(is_quantise, after))
        return not (fused or all(map(is_dequantise, sources)))

    for node in (node for node in graph.nodes if is_dequantise(node) and node not in kept):
        (value,), first = node.results, links.producer(node.operands[0])
        steps = [first, node] if first and is_quantise(first) else [node]
        given = (*steps[0].operands, *node.operands[1:])
        readers = links.readers(value)
        if readers and all(v.is_constant for v in given) and value not in graph.outputs:
            wanted = node.operands[1].known_elements > 1 or value.known_elements == 1
            if wanted and value.element == np.float32 and all(map(computes_in_float, readers)):
                with contextlib.suppress(Refusal):
                    grids = [QuantParams.of(step) for step in steps]
                    value.constant = Constant(functools.partial(_decoded, given[0], *grids))
                    value.stored = False
                    decoded.add(node)
    graph.assign(node for node in graph.nodes if node not in decoded)


def _decoded(stored: Value, *grids: QuantParams) -> np.ndarray:
    codes = grids[0].codes(stored.value) if grids[1:] else stored.value.astype(np.int64)
    return grids[-1].values(codes)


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
