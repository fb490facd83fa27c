"""Refusing the floats that are left inside a quantised model, on a target that has none."""

from __future__ import annotations

from collections.abc import Iterable

from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.node import Graph, Links, Node
from decompose.ir.op_info import Trait, has
from decompose.ir.quantisation import is_dequantise, is_quantise
from decompose.ir.value import Value
from decompose.passes.state import Fitting

_TRANSPARENT = Trait.MOVES | Trait.CASTS | Trait.READS_SHAPE


def refuse_float_islands(fitting: Fitting) -> None:
    """The model's own steps before its first codes or after its last are the converter's."""
    nodes = fitting.graph.nodes if fitting.rules.facts.integer_only else []
    if not any(map(is_quantise, nodes)):
        return
    links, kept = fitting.graph.links, set(fitting.kept)
    coded = (node for node in nodes if is_quantise(node) or is_dequantise(node))
    after = {v for node in coded if not node.operands[0].is_constant for v in node.results}
    for node in nodes:
        after.update(() if after.isdisjoint(node.operands) else node.results)
    before: set[Value] = set()
    for node in reversed(nodes):
        before.update(node.operands if is_quantise(node) or before & {*node.results} else ())
    reason = (
        f"it computes in float inside a quantised model, and {fitting.rules.name} has only integers"
    )
    for node in (node for node in nodes if node not in kept and _is_island(node, links)):
        if node.origin is None or (after & {*node.results} and before & {*node.results}):
            fitting.blocked.setdefault(node, Refusal(reason))


def _is_island(node: Node, links: Links) -> bool:
    if is_quantise(node) or is_dequantise(node) or has(node.op, _TRANSPARENT):
        return False
    fed = all(_is_coded(value, links, _is_activation(node)) for value in _floats(node.operands))
    return not (fed and all(_gets_codes(value, links, True) for value in _floats(node.results)))


def _floats(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if dtypes.is_float(value.element) and not value.is_constant]


def _is_activation(node: Node) -> bool:
    """Such a node may be fused to the one before it."""
    return (
        has(node.op, Trait.ELEMENTWISE)
        and len([v for v in _floats(node.operands) if not v.stored]) == 1
    )


def _is_coded(value: Value, links: Links, fused: bool) -> bool:
    source = links.producer(value)
    if source is None or is_dequantise(source):
        return source is not None
    passes = has(source.op, _TRANSPARENT)
    return (passes or fused) and all(_is_coded(v, links, False) for v in _floats(source.operands))


def _gets_codes(value: Value, links: Links, fused: bool) -> bool:
    def codes(reader: Node) -> bool:
        passes = has(reader.op, _TRANSPARENT) or (fused and _is_activation(reader))
        onward = (_gets_codes(v, links, False) for v in _floats(reader.results))
        return is_quantise(reader) or (passes and all(onward))

    return bool(readers := links.readers(value)) and all(map(codes, readers))


def is_all_integer(graph: Graph) -> bool:
    nodes = graph.nodes
    kinds = {node.op: node for node in nodes}.values()
    return any(map(is_quantise, kinds)) and not any(_is_island(n, graph.links) for n in nodes)
