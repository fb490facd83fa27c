"""The nodes that the caller keeps out of the rewrite."""

from __future__ import annotations

from decompose.errors import unknown
from decompose.ir import schema
from decompose.ir.node import Node
from decompose.passes.state import Fitting


def keep_nodes(fitting: Fitting) -> None:
    """`keep` names nodes, or operators with or without their domain."""
    keep = fitting.options.keep
    names = {node: _names(node) for node in (fitting.graph.walk() if keep else ())}
    known = set().union(*names.values())
    for name in keep:
        if name not in known:
            raise unknown("node or operator to keep", str(name), known)
    fitting.kept = [node for node, own in names.items() if not own.isdisjoint(keep)]


def _names(node: Node) -> set[str]:
    return {node.label, schema.plain(node.op), schema.parts(node.op)[1]}
