"""Typing every tensor, and opening each If whose condition is known."""

from __future__ import annotations

from collections.abc import Callable

from decompose.analysis.inference import Inference
from decompose.ir import control_flow
from decompose.ir.node import Graph, Node
from decompose.passes.state import Fitting

Expansion = Callable[[Node], list[Node] | None]


def infer_types(fitting: Fitting, expand: Expansion | None = None) -> None:
    """A pass that adds nodes, or changes a size, calls this again."""
    open_branches = bool(fitting.interface.pinned) or "If" not in fitting.rules.limits
    fitting.legality.faults = infer_graph(
        fitting.graph, fitting.tracer.inference, open_branches, expand
    )


def infer_graph(
    graph: Graph,
    inference: Inference,
    open_branches: bool,
    expand: Expansion | None = None,
) -> dict[Node, str]:
    """Returns why each invalid node is so. `expand` may give nodes to put in the place of one."""
    faults, pending = {}, graph.nodes[::-1]
    graph.nodes = []
    while pending:
        node = pending.pop()
        if open_branches and (branch := control_flow.taken_branch(node)):
            pending += reversed(opened(node, branch))
            continue
        if expand and (nodes := expand(node)):
            pending += reversed(nodes)
            continue
        if fault := inference.infer(node):
            faults[node] = fault
        for body in node.bodies:
            infer_graph(body, inference, open_branches, expand)
        graph.nodes.append(node)
    return faults


def opened(node: Node, branch: Graph) -> list[Node]:
    for value in (*branch.initializers, *(v for inner in branch.nodes for v in inner.results)):
        value.name = None  # sibling branches may use the same names
    pairs = zip(branch.outputs, node.outputs)
    return branch.nodes + [Node("Identity", [a], [b]) for a, b in pairs if b is not None]
