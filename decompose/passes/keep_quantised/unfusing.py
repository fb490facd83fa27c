"""Keeping an activation in 16 bits apart from its layer, where a compiler fuses them wrongly."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from decompose.ir.node import Links, Node
from decompose.ir.op_info import info_of
from decompose.ir.quantisation import DEQUANTISE, QUANTISE, QuantParams, is_dequantise
from decompose.targets.files import Facts


def unfused(nodes: list[Node], facts: Facts) -> Iterator[Node]:
    """It reads the same values in codes that are shifted by one."""
    links = Links(nodes if any(node.op in facts.unfused for node in nodes) else ())
    for node in nodes:
        if node.op in facts.unfused and (params := _fused_codes(node, links, facts)):
            zero = params.zero + (1 if params.zero < np.iinfo(params.dtype).max else -1)
            shifted, stem = dataclasses.replace(params, zero=zero), f"{node.label}_input"
            yield (first := shifted.node(QUANTISE, node.operands[0], stem))
            yield (second := shifted.node(DEQUANTISE, first.results[0], stem))
            node = dataclasses.replace(node, inputs=[*second.results, *node.inputs[1:]])
        yield node


def _fused_codes(node: Node, links: Links, facts: Facts) -> QuantParams | None:
    x = node.operands[0]
    if not (last := links.producer(x)) or not is_dequantise(last) or not x.is_static:
        return None
    first = links.producer(last.operands[0])
    layer = links.producer(first.operands[0]) if first else None
    if not layer or not info_of(layer.op).products or last.operands[0].dtype.itemsize != 2:
        return None
    height, width = (1, 1, *(x.shape[2:] if "Conv" in layer.op else x.shape[:-1]))[-2:]
    wrong = any(a <= height <= b and c <= width <= d for a, b, c, d in facts.unfused_sizes)
    return QuantParams.of(last) if wrong else None
