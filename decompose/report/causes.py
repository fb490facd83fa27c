"""Telling the blocked nodes that are a cause from those that only follow one."""

from __future__ import annotations

from decompose.errors import Refusal
from decompose.ir import schema
from decompose.ir.node import Graph, Node
from decompose.ir.value import Value
from decompose.passes.state import Fitting

_WAITING = "; the nodes after it wait for its shape"
_MOST_SIZES = 16  # the pads of eight axes


def root_causes(fitting: Fitting) -> dict[Node, Refusal]:
    """One open input, or one node, can leave all that follow it without a shape."""
    blocked = fitting.blocked
    if (
        fitting.padding.unpadded in blocked and not fitting.unpinned
    ):  # padding would clear the open shapes
        sized = (n for n in blocked if all(v.is_static for v in (*n.operands, *n.results)))
        return {node: blocked[node] for node in (fitting.padding.unpadded, *sized)}
    facts = fitting.rules.facts
    needs_shapes = facts.static_shapes or facts.framework == "tensorflow"

    def is_lost(value: Value) -> bool:
        return not value.is_static if needs_shapes else value.dims is None and not value.container

    shared = fitting.notes.straightened.causes
    first: dict[Refusal, Node] = {}
    for node in (node for node in shared if node in blocked):
        first.setdefault(shared[node], node)
    causes = {n: why for n, why in blocked.items() if n not in shared or first[shared[n]] is n}
    # Each tensor without a shape, or computed from such a shape, and what is to blame.
    lost: dict[Value, Node | Value] = {value: value for value in fitting.unpinned}
    waited_for = set()
    for node in fitting.graph.nodes:
        cause = next((lost[value] for value in node.operands if value in lost), None)
        for part in Graph([], [node], []).walk() if cause else ():
            if part in causes and part not in shared and not is_unknown(part, fitting):
                del causes[part]
                waited_for.add(cause)
        if cause:
            lost |= {v: cause for v in node.results if is_lost(v) or _may_be_sizes(v)}
        elif node in blocked:
            lost |= {value: node for value in node.results if is_lost(value)}
    for node in (node for node in causes if node in waited_for and node not in shared):
        why = causes[node]
        causes[node] = why if why.remedy else Refusal(why.reason + _WAITING)
    return causes


def _may_be_sizes(value: Value) -> bool:
    if value.is_constant or not value.is_static:
        return False
    return value.rank <= 1 and value.known_elements <= _MOST_SIZES


def is_unknown(node: Node, fitting: Fitting) -> bool:
    """No shape would help it."""
    listed = schema.parts(node.op)[1] in fitting.rules.limits
    return not listed and not fitting.tracer.registry.tiers(node.op)
