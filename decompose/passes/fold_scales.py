"""Folding a replacement's scale into the convolution before it.

Sums are left alone: patterns round by adding and subtracting a large number.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping, Set

import numpy as np

from decompose.formats.base import Dialect
from decompose.ir.node import Graph, Node
from decompose.ir.value import Value

_MODEST = 2.0**16  # a pattern that scales by more counts on overflow, or guards against it
_MAX_WEIGHT_BYTES = 1 << 24  # larger weights stay unread


def fold_scales(
    graph: Graph, producers: Mapping[Value, Node], dialect: Dialect, kept: Set[Node]
) -> bool:
    """Tells whether it folded any."""
    pairs = [
        (conv, node)
        for node in graph.nodes
        if node.op == "Mul" and node.origin is None and not node.results[0].exactness
        if (conv := producers.get(node.operands[0])) and conv.op == "Conv" and conv not in kept
    ]
    if not pairs or dialect.rules.facts.computes_in_float16:  # scaled weights might underflow
        return False
    reads = collections.Counter(value for node in graph.nodes for value in node.operands)
    reads.update(graph.outputs)
    changes: dict[Node, Node | None] = {}
    for conv, product in pairs:
        private = reads[conv.results[0]] == reads[conv.operands[1]] == 1
        if private and (scaled := _scaled(conv, product)) and not dialect.why_illegal(scaled):
            changes |= {conv: scaled, product: None}
    graph.nodes = [new for node in graph.nodes if (new := changes.get(node, node))]
    return bool(changes)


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
