"""Holding complex tensors as real ones with a last axis of two, for a target that lacks them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from decompose.formats.tensorflow import signatures
from decompose.ir import schema
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import is_declared
from decompose.ir.value import Value

PAIRED = f"{signatures.DOMAIN}.complex"


def _is_complex(value: Value) -> bool:
    return value.element is not None and value.element.kind == "c"


def pair_up(graph: Graph, rejected: Callable[[Node], object]) -> None:
    """It is all complex nodes or none, and none if the graph takes or gives complex tensors."""
    nodes = [n for n in graph.nodes if any(map(_is_complex, (*n.operands, *n.results)))]
    if not any(map(rejected, nodes)) or any(map(_is_complex, (*graph.inputs, *graph.outputs))):
        return
    renamed = {n: f"{PAIRED}::{schema.parts(n.op)[1]}" for n in nodes if n.op != "Identity"}
    if any(n.op != signatures.neutral(schema.parts(n.op)[1]) for n in renamed):
        return
    if not all(map(is_declared, renamed.values())):
        return
    for node in nodes:
        if node.op == signatures.neutral("Cast"):
            node.attributes["paired"] = int(_is_complex(node.operands[0]))
        node.op, node.origin = renamed.get(node, node.op), None
    for value in {v for n in nodes for v in (*n.operands, *n.results) if _is_complex(v)}:
        if value.is_constant:
            value.learn(Value.of(np.stack([value.value.real, value.value.imag], -1)))
        else:
            value.learn(Value(np.finfo(value.dtype).dtype))
        value.name, value.hint = None, f"{value.hint}/pairs"
