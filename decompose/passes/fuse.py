"""Fusing the nodes that a pattern matches into one, which is then lowered like any other."""

from __future__ import annotations

from decompose.errors import Refusal
from decompose.ir import terms
from decompose.ir.links import Links
from decompose.ir.node import Graph, Node
from decompose.passes.state import Fitting
from decompose.planning.planner import Lowering


def fuse(fitting: Fitting) -> None:
    fuse_graph(fitting.graph, fitting)


def fuse_graph(graph: Graph, fitting: Fitting) -> None:
    """The caller's patterns apply wherever they match, for a converter may lack a combination.

    Ours apply where the target lacks a part and takes the whole as it is, or where the target
    says to avoid that very expression.
    """
    registry, dialect, kept = fitting.tracer.registry, fitting.dialect, set(fitting.kept)

    def is_gain(node: Node) -> bool:
        if not kept.isdisjoint(node.origin.nodes):
            return False
        own = node.op in registry.own or node.op in dialect.rules.facts.avoid
        if not own and not any(map(dialect.why_illegal, node.origin.nodes)):
            return False
        plan = fitting.planner.plan(node, Refusal("it is to be replaced"))
        if not isinstance(plan, Lowering) or not (own or len(plan.patterns) == 1):
            return False
        return len(plan.graph.outputs[0].dims or ()) == len(node.results[0].dims or ())

    present = {node.op for node in graph.nodes}
    candidates = [text for text in registry.terms if terms.parse(text).ops <= present]
    if not candidates:
        return
    roots = {terms.parse(text).op for text in candidates}
    links = Links(graph.nodes)  # a match stays within one body

    def fused_at(root: Node) -> Node:
        found = (fused(text, root, links) for text in candidates if root.op in roots)
        return next((node for node in found if node and is_gain(node)), root)

    graph.assign(map(fused_at, graph.nodes))


def fused(text: str, root: Node, links: Links) -> Node | None:
    """One node whose operator is the expression, and whose origin is the graph of its parts."""
    term = terms.parse(text)
    if (match := terms.find(term, root, links)) is None:
        return None
    inputs = [match.tensors[name] for name in term.variables]
    inner = {value for node in match.nodes for value in node.results}
    if len(inner.union(inputs)) < len(inner) + len(inputs):  # each input must vary on its own
        return None
    parts = Graph(inputs, list(match.nodes), root.results)
    return Node(text, [*inputs], [*root.results], {}, root.label, parts)
