"""Choosing the capacities: pad with all rows, see which are read, and pad again with those."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container

from decompose.errors import Refusal, Remedy
from decompose.ir.bounded import NOTHING, UNBOUNDED
from decompose.ir.needs import Plan
from decompose.ir.node import Graph, Node
from decompose.ir.padder import Padder
from decompose.passes.bound_sizes.interface import Interface, close
from decompose.passes.bound_sizes.padding import Blocked, Padding


def pad_graph(
    graph: Graph, start: Callable[[Plan], Padder], optional: Container[Node], native: Container[str]
) -> Interface | None:
    """None if nothing is bounded. The graph is left as it was then, and when Blocked is raised."""
    nodes, plan = graph.live_nodes(), Plan()
    restore = _snapshot(nodes)
    while True:
        padder = start(plan)
        padding = Padding(padder, optional, native)
        try:
            padding.run(nodes)
            if not padder.dims and not padder.proofs:
                restore()
                return None
            interface = close(padder, graph.outputs, padding.producers)
            wanted = _needs(padder, graph, interface)
            short = [rows for rows in padder.dims if rows.holds | wanted[rows.key] != rows.holds]
            if not short and (plan or not padder.dims):
                interface.apply(graph, padder.nodes)
                return interface
            wider = {key: need | plan.get(key, NOTHING) for key, need in wanted.items()}
            for rows in short:
                if wider[rows.key].rows >= UNBOUNDED <= rows.most or plan | wider == plan:
                    reason = "all its rows are needed, and nothing in the graph bounds their number"
                    raise Blocked(padding.author(padder.dims[rows]), Refusal(reason, Remedy.SHAPES))
        except Blocked:
            restore()
            raise
        restore()
        plan |= wider


def _needs(padder: Padder, graph: Graph, interface: Interface) -> Plan:
    live = Graph([], padder.nodes, outputs := interface.outputs(graph)).live_nodes()
    read = {*outputs, *(value for node in live for value in node.operands)}
    found = padder.needs.solve(read, interface.reported, padder.wanted)
    return {rows.key: NOTHING for rows in padder.dims} | found


def _snapshot(nodes: list[Node]) -> Callable[[], None]:
    saved = [dataclasses.replace(node, inputs=list(node.inputs)) for node in nodes]
    types = [(value, value.twin()) for node in nodes for value in node.results]

    def restore() -> None:
        for node, old in zip(nodes, saved):
            node.op, node.inputs = old.op, list(old.inputs)
            node.attributes, node.origin = old.attributes, old.origin
        for value, known in types:
            value.learn(known)

    return restore
