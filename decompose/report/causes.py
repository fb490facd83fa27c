"""Telling the blocked nodes that are a cause from those that only follow one."""

from __future__ import annotations

from decompose.errors import Refusal
from decompose.ir import schema
from decompose.ir.node import Node
from decompose.ir.value import Value
from decompose.passes.state import Fitting

_WAITING = "; the nodes after it wait for its shape"


def root_causes(fitting: Fitting) -> dict[Node, Refusal]:
    """A GraphDef states no shapes, so one node can leave all that follow it without any."""
    blocked = fitting.blocked
    if (
        fitting.padding.unpadded in blocked and not fitting.unpinned
    ):  # padding would clear the open shapes
        sized = (n for n in blocked if all(v.is_static for v in (*n.operands, *n.results)))
        return {node: blocked[node] for node in (fitting.padding.unpadded, *sized)}
    if not blocked or fitting.rules.facts.framework != "tensorflow":
        return blocked
    shared = fitting.notes.straightened.causes
    first: dict[Refusal, Node] = {}
    for node in (node for node in shared if node in blocked):
        first.setdefault(shared[node], node)
    causes = {n: why for n, why in blocked.items() if n not in shared or first[shared[n]] is n}
    lost: dict[Value, Node] = {}  # each tensor without a shape, and the node that is to blame
    waited_for = set()
    for node in fitting.graph.nodes:
        cause = next((lost[value] for value in node.operands if value in lost), None)
        if cause and node in causes and node not in shared and not _is_unknown(node, fitting):
            del causes[node]
            waited_for.add(cause)
        if cause := cause or (node if node in blocked else None):
            lost.update({value: cause for value in node.results if not value.is_static})
    for node in waited_for.intersection(causes).difference(shared):
        why = causes[node]
        causes[node] = why if why.remedy else Refusal(why.reason + _WAITING)
    return causes


def _is_unknown(node: Node, fitting: Fitting) -> bool:
    """No shape would help it."""
    listed = schema.parts(node.op)[1] in fitting.rules.limits
    return not listed and not fitting.tracer.registry.tiers(node.op)
