"""Replacing each float64 computation on sizes with one in integers that gives the same."""

from __future__ import annotations

from decompose.analysis.exactness import mark_exact
from decompose.errors import Refusal
from decompose.ir.node import Graph, Node, instantiate
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value
from decompose.passes.state import Fitting
from decompose.patterns.legalise.sizes_in_integers import SizeArithmetic
from decompose.planning.planner import Lowering


def count_in_integers(fitting: Fitting) -> None:
    mark_exact(fitting.graph, fitting.tracer.define)
    sizes = _sizes_in(fitting.graph)
    for graph in list(fitting.graph.graphs()):
        nodes: list[Node] = []
        for node in graph.nodes:
            nodes += (_leaves_float64(node) and _in_integers(node, sizes, fitting)) or [node]
        graph.nodes = nodes


def _sizes_in(graph: Graph) -> set[Value]:
    """All that follows from shapes and constants alone."""
    sizes: set[Value] = set()
    for node in graph.walk():
        if has(node.op, Trait.READS_SHAPE) or all(
            value.is_constant or value in sizes for value in node.operands
        ):
            sizes.update(node.results)
    return sizes


def _leaves_float64(node: Node) -> bool:
    if not node.inputs or not node.operands or node.operands[0].element != "float64":
        return False
    return len(node.results) == 1 and not node.results[0].is_constant


def _in_integers(node: Node, sizes: set[Value], fitting: Fitting) -> list[Node]:
    if node in fitting.kept:
        return []
    site = SizeArithmetic(fitting.tracer.builder(node), fitting.graph.links, sizes, fitting.kept)
    try:
        result = site.result_of(node)
    except Refusal:
        return []
    graph = site.b.finish(list(site.inputs.values()), [result])
    if not all(_fits(new, fitting) for new in graph.nodes):
        return []
    nodes = instantiate(graph, list(site.inputs), node.results)
    for new in nodes:
        new.name = f"{node.label}/{new.op}"
    fitting.notes.repairs.append(f"{node.op} {node.label!r} computes its sizes without float64.")
    return nodes


def _fits(node: Node, fitting: Fitting) -> bool:
    illegality = node.op != "Identity" and fitting.dialect.why_illegal(node)
    return not illegality or isinstance(fitting.planner.plan(node, illegality), Lowering)
