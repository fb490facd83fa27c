"""Choosing the capacities: pad with all rows, see which are read, and pad again with those."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container

import numpy as np

from decompose.errors import Refusal, Remedy
from decompose.ir.bounded import NOTHING, UNBOUNDED, BoundedDim, Need, Order
from decompose.ir.domain import Domain, Table
from decompose.ir.needs import Plan
from decompose.ir.node import Graph, Node
from decompose.ir.padder import Padder
from decompose.ir.value import Value
from decompose.passes.bound_sizes.outputs import Ends, close
from decompose.passes.bound_sizes.padding import Blocked, Padding
from decompose.passes.true_sizes import TrueSizes


def pad_graph(
    graph: Graph,
    start: Callable[[Plan], Padder],
    optional: Container[Node],
    native: Container[str],
    given: TrueSizes | None,
) -> Ends | None:
    """None if nothing is bounded. The graph is left as it was then, and when Blocked is raised."""
    nodes, plan = graph.live_nodes(), Plan()
    restore, allowed = _snapshot(nodes, graph.inputs), list[Table]()
    to_zero: set[Value] = set()
    read = {*graph.outputs, *(value for node in nodes for value in node.operands)}
    while True:
        padder = start(plan)
        padder.domain, padder.read, padder.to_zero = Domain(allowed), read, to_zero
        padding = Padding(padder, optional, native)
        try:
            if given:
                given.open(padder, graph)
            padding.run(nodes)
            if not (padder.dims or padder.proofs or given):
                restore()
                return None
            interface = close(padder, graph, padding.producers, given)
            wanted = _needs(padder, graph, interface)
            short = [rows for rows in padder.dims if rows.holds | wanted[rows.key] != rows.holds]
            short = [rows for rows in short if rows not in padder.proven]
            if not short and (plan or not padder.dims):
                interface.apply(graph, padder.nodes, given.input if given else None)
                return interface
            wider = {key: need | plan.get(key, NOTHING) for key, need in wanted.items()}
            for rows in short:
                if wider[rows.key].rows >= UNBOUNDED <= rows.most or plan | wider == plan:
                    reason = "all its rows are needed, and nothing in the graph bounds their number"
                    raise Blocked(padding.author(padder.dims[rows]), Refusal(reason, Remedy.SHAPES))
        except Blocked:
            restore()
            raise
        except Refusal as why:  # of what orders or counts the outputs' rows
            last = next(map(padding.author, reversed(padder.dims.values())), nodes[-1])
            restore()
            raise Blocked(last, why) from None
        restore()
        plan |= wider
        # What was learned of the inputs' sizes late in the graph holds from its start.
        allowed = [t for t in padder.domain.allowed.values() if t.ndim <= padder.given_roots]


def _needs(padder: Padder, graph: Graph, interface: Ends) -> Plan:
    live = Graph([], padder.nodes, outputs := interface.outputs(graph)).live_nodes()
    read = {*outputs, *(value for node in live for value in node.operands)}
    found = padder.needs.solve(read, interface.reported, padder.wanted)
    for rows, root in padder.proven.items():
        found[rows.key] = Need(_filling(root, interface.reported, padder), Order.FIRST)
    return {rows.key: NOTHING for rows in padder.dims} | found


def _filling(root: Table, reported: BoundedDim | None, padder: Padder) -> int:
    """The largest size of a root at which an output can still have room for all its rows."""
    if reported is None or reported.table is None:
        return padder.wanted
    within = (reported.table <= padder.wanted) & padder.domain.valid(reported.table)
    return max(int(np.where(within, root, 0).max()), 1)


def _snapshot(nodes: list[Node], inputs: list[Value]) -> Callable[[], None]:
    saved = [dataclasses.replace(node, inputs=list(node.inputs)) for node in nodes]
    types = [(value, value.twin()) for value in (*inputs, *(v for n in nodes for v in n.results))]

    def restore() -> None:
        for node, old in zip(nodes, saved):
            node.op, node.inputs = old.op, list(old.inputs)
            node.attributes, node.origin = old.attributes, old.origin
        for value, known in types:
            value.learn(known)

    return restore
