"""Coarser steps for weights so faint that a device cannot scale their sums to the result's."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from decompose.errors import Refusal
from decompose.ir.node import Links, Node
from decompose.ir.op_info import info_of
from decompose.ir.quantisation import (
    DEQUANTISE,
    LEAST_FACTOR,
    QuantisationRecord,
    QuantParams,
    is_dequantise,
    is_quantise,
)
from decompose.ir.value import Value


def with_sound_factors(nodes: list[Node], record: QuantisationRecord) -> Iterator[Node]:
    """In nodes that came quantised. A result moves by a small part of a step."""
    links = Links(nodes)
    for node in nodes:
        stored = []
        with contextlib.suppress(Refusal):
            stored = _recoded(node, links, record) if info_of(node.op).products else []
        yield from stored
        inputs = [*node.inputs[:1], *(own.results[0] for own in stored)]
        yield dataclasses.replace(node, inputs=inputs) if stored else node


def _recoded(layer: Node, links: Links, record: QuantisationRecord) -> list[Node]:
    sources = [s for s in map(links.producer, layer.operands) if s and is_dequantise(s)]
    ends = list(filter(is_quantise, links.readers(layer.results[0])))
    if len(sources) < len(layer.operands) or not ends:
        return []
    (x, w, *bias), y = map(QuantParams.of, sources), QuantParams.of(ends[0])
    if x.dtype.itemsize != 2 or (x.axis, y.axis) != (None, None):
        return []
    if np.min(w.step) >= (least := LEAST_FACTOR * y.step / x.step) / 4:
        return []
    steps, nodes = np.maximum(w.step, least), []
    for source, own in zip(sources[1:], (w, *bias)):
        step = steps if own is w else np.reshape(steps * x.step, np.shape(own.step) or -1)
        params = dataclasses.replace(own, step=step if own.axis is not None else float(step.max()))
        real = (source.operands[0].value - np.float64(own.zero)) * own.step
        codes = Value.of(np.asarray(params.codes(real), own.dtype))
        codes.stored = True
        nodes.append(params.node(DEQUANTISE, codes, source.label))
    record.results[layer.results[0].name or ""] = y
    return nodes
