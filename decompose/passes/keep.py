"""The nodes that the caller keeps out of the rewrite."""

from __future__ import annotations

from collections.abc import Collection

from decompose.errors import unknown
from decompose.ir import schema
from decompose.ir.node import Graph, Node


def kept_nodes(graph: Graph, keep: Collection[str]) -> set[Node]:
    """`keep` names nodes, or operators with or without their domain."""
    by_name: dict[str, list[Node]] = {}
    for node in graph.walk() if keep else ():
        for name in {node.label, schema.plain(node.op), schema.parts(node.op)[1]}:
            by_name.setdefault(name, []).append(node)
    for name in keep:
        if name not in by_name:
            raise unknown("node or operator to keep", str(name), by_name)
    return {node for name in keep for node in by_name[name]}
