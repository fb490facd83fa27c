"""Choosing the version to write, and refusing a model that is invalid where that matters."""

from __future__ import annotations

from decompose.errors import DecomposeError
from decompose.ir.node import Node
from decompose.ir.op_info import info_of
from decompose.passes.state import Fitting


def choose_opset(fitting: Fitting) -> None:
    """Runtimes forgive some faults, so one counts only where the rewrite depends on the node."""
    if not fitting.dialects:
        fitting.dialects = list(fitting.document.dialects(fitting.rules, fitting.graph))
    given = " with the shapes and constants given" if fitting.interface.pinned else ""
    for node in fitting.graph.nodes:
        if (why := why_unrunnable(node)) and node in fitting.graph.live_nodes():
            raise DecomposeError(f"{node.op} {node.label!r} cannot run{given}: {why}")
    for node in fitting.graph.live_nodes() if fitting.legality.faults else ():
        fault = fitting.legality.faults.get(node)
        if fault and (fitting.interface.pinned or fitting.dialect.why_illegal(node)):
            raise DecomposeError(f"{node.op} {node.label!r} is invalid{given}: {fault}")


def why_unrunnable(node: Node) -> str | None:
    check = info_of(node.op).why_unrunnable
    return check(node) if check else None
