"""Folding a replacement's scale into the convolution before it.

Sums are left alone: patterns round by adding and subtracting a large number.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from decompose.ir.node import Node
from decompose.ir.value import Value
from decompose.passes.state import Fitting

_MODEST = 2.0**16  # a pattern that scales by more counts on overflow, or guards against it
_MAX_WEIGHT_BYTES = 1 << 24  # larger weights stay unread


def fold_scales(fitting: Fitting) -> None:
    if fitting.rules.facts.computes_in_float16:  # scaled weights might underflow
        return
    links, kept = fitting.graph.links, set(fitting.kept)
    for graph in list(fitting.graph.graphs()):
        changes: dict[Node, Node | None] = {}
        for product in graph.nodes:
            if product.op != "Mul" or product.origin or product.results[0].exactness:
                continue
            conv = links.producer(product.operands[0])
            if not conv or conv.op != "Conv" or conv in kept or conv not in graph.nodes:
                continue
            shared = (conv.results[0], conv.operands[1])
            if any(len(links.readers(value)) > 1 or value in graph.outputs for value in shared):
                continue
            if (scaled := _scaled(conv, product)) and not fitting.dialect.why_illegal(scaled):
                changes |= {conv: scaled, product: None}
        if changes:
            graph.assign(new for node in graph.nodes if (new := changes.get(node, node)))


def _scaled(conv: Node, product: Node) -> Node | None:
    (x, *stored), scale = conv.operands, product.operands[1]
    weights = stored[0]
    if not all(value.is_constant for value in (*stored, scale)) or weights.element != np.float32:
        return None
    if weights.known_bytes > _MAX_WEIGHT_BYTES or scale.rank > weights.rank:
        return None
    batch, channels, *sizes = (1,) * (weights.rank - scale.rank) + scale.shape
    if {batch, *sizes} != {1} or channels not in (1, weights.size(0)):
        return None
    factors = scale.value.reshape(-1)
    if not np.all((abs(factors) >= 1 / _MODEST) & (abs(factors) <= _MODEST)):
        return None
    scaled = [Value.of((value.value.T * factors).T) for value in stored]
    for new, old in zip(scaled, stored):
        new.hint = f"{old.hint or conv.label}_scaled"
    return dataclasses.replace(conv, inputs=[x, *scaled], outputs=product.outputs)
