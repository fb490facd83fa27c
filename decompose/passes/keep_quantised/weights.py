"""Quantised weights that a plan transposes, slices or otherwise works on ahead of time."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from decompose.errors import Refusal
from decompose.ir.constant import Constant
from decompose.ir.node import Graph, Links, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.quantisation import QuantParams, is_dequantise, is_quantise, output_axis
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


def store_codes(graph: Graph, kept: Collection[Node]) -> None:
    """Training leaves weights in float behind a QuantizeLinear, which an NPU may not take."""
    folded = set[Node]()
    for node in (node for node in graph.nodes if is_quantise(node) and node not in kept):
        if all(v.is_constant for v in node.operands) and node.results[0] not in graph.outputs:
            with contextlib.suppress(Refusal):
                codes = functools.partial(_coded, node.operands[0], QuantParams.of(node))
                node.results[0].constant, node.results[0].stored = Constant(codes), True
                folded.add(node)
    graph.assign(node for node in graph.nodes if node not in folded)


def decode_for_floats(graph: Graph, kept: Collection[Node]) -> None:
    """An NPU's float nodes take no scale for each channel, and a repair must see a guard's size."""
    links, decoded = graph.links, set[Node]()

    def computes_in_float(node: Node) -> bool:
        sources = (links.producer(v) for v in node.operands if v.element == np.float32)
        after = (reader for value in node.results for reader in links.readers(value))
        fused = has(node.op, Trait.ELEMENTWISE) and any(map(is_quantise, after))
        return not (fused or all(map(is_dequantise, sources)))

    for node in (node for node in graph.nodes if _is_stored(node) and node not in kept):
        readers = links.readers(value := node.results[0])
        wanted = node.operands[1].known_elements > 1 or value.known_elements == 1
        if (
            wanted
            and readers
            and value not in graph.outputs
            and all(map(computes_in_float, readers))
        ):
            with contextlib.suppress(Refusal):
                real = functools.partial(_decoded, node.operands[0], QuantParams.of(node))
                value.constant, value.stored = Constant(real), False
                decoded.add(node)
    graph.assign(node for node in graph.nodes if node not in decoded)


def decoded_where_refused(nodes: list[Node], kept: Collection[Node]) -> Iterator[Node]:
    """An NPU takes 32 bits and scales by channel only in a layer whose result is in codes.

    Any other node with such a constant gets all of them in float, which the NPU rounds by itself.
    """
    links = Links(nodes)
    stored = {node.results[0]: node for node in nodes if _is_stored(node) and node not in kept}
    for node in nodes:
        sources = {i: stored[v] for i, v in enumerate(node.inputs) if v is not None and v in stored}
        with contextlib.suppress(Refusal):
            grids = {position: QuantParams.of(source) for position, source in sources.items()}
            unusual = {i: g for i, g in grids.items() if g.dtype.itemsize > 2 or g.axis is not None}
            if unusual and node not in kept and not _is_coded_layer(node, unusual, links):
                node = dataclasses.replace(node, inputs=list(node.inputs))
                for position, grid in grids.items():
                    node.inputs[position] = Value.of(_decoded(sources[position].operands[0], grid))
        yield node


def _is_stored(node: Node) -> bool:
    """Whether it gives the floats that constant codes stand for."""
    is_fixed = is_dequantise(node) and all(value.is_constant for value in node.operands)
    return is_fixed and node.results[0].element == np.float32


def _is_coded_layer(node: Node, grids: dict[int, QuantParams], links: Links) -> bool:
    """With scales along its outputs alone, and 32 bits for its bias alone."""
    if not info_of(node.op).products or 0 in grids:
        return False
    if 1 in grids and (grids[1].dtype.itemsize > 2 or grids[1].axis != output_axis(node)):
        return False
    readers = links.readers(node.results[0])
    if len(readers) == 1 and has(readers[0].op, Trait.CLAMPS):
        readers = links.readers(readers[0].results[0])
    return bool(readers) and all(map(is_quantise, readers))


def _coded(weights: Value, grid: QuantParams) -> np.ndarray:
    return np.asarray(grid.codes(weights.value), grid.dtype)


def _decoded(codes: Value, grid: QuantParams) -> np.ndarray:
    return grid.values(codes.value.astype(np.int64))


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
