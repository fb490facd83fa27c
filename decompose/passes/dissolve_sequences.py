"""Replacing sequences with their tensors, for a target that lacks one of their operators."""

from __future__ import annotations

from decompose.errors import Refusal, Remedy
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.sequences import Sequences
from decompose.passes.infer_types import infer_types
from decompose.passes.state import Fitting


def dissolve_sequences(fitting: Fitting) -> None:
    graph = fitting.graph
    own = [node for node in graph.walk() if has(node.op, Trait.SEQUENCE)]
    if all(node.op in fitting.rules.limits for node in own) or {*own} & {*fitting.kept}:
        return
    sequences = Sequences(fitting.tracer)
    seen: dict[Node, None] = {}

    def expand(node: Node) -> list[Node] | None:
        rule = info_of(node.op).dissolve
        if rule is None or node in seen or not _touches_sequences(node):
            return None
        sequences.nodes, sequences.stem, seen[node] = [], node.label, None
        if (results := rule(sequences, node)) is None:
            return [*sequences.nodes, node]
        pairs = zip(results, node.outputs)
        return sequences.nodes + [Node("Identity", [a], [b]) for a, b in pairs if b is not None]

    infer_types(fitting, expand)
    for inner in reversed(list(graph.graphs())):
        inner.nodes = inner.live_nodes()
    left = set(graph.walk())
    fitting.notes.folded += [node for node in seen if node.origin and node not in left]
    cause = _why_left(graph, sequences)
    fitting.legality.causes |= {node: cause for node in left if _touches_sequences(node)}


def _touches_sequences(node: Node) -> bool:
    hands_on = info_of(node.op).dissolve and any(value.container for value in node.operands)
    return has(node.op, Trait.SEQUENCE) or bool(hands_on)


def _why_left(graph: Graph, sequences: Sequences) -> Refusal:
    if any(value.container for value in (*graph.inputs, *graph.outputs)):
        return Refusal("the model takes or returns a sequence; export it with tensors instead")
    return sequences.limit or Refusal(
        "the number of items in its sequence, and their positions, must be known",
        None if all(x.is_static for x in graph.inputs) else Remedy.SHAPES,
    )
