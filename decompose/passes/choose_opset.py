"""Choosing the version to write, and refusing a model that is invalid where that matters."""

from __future__ import annotations

from decompose.errors import DecomposeError
from decompose.ir.op_info import info_of
from decompose.passes.state import Fitting


def choose_opset(fitting: Fitting) -> None:
    """Runtimes forgive some faults, so one counts only where the rewrite depends on the node."""
    if not fitting.dialects:
        fitting.dialects = list(fitting.document.dialects(fitting.rules, fitting.graph))
    for node in fitting.graph.nodes:
        check = info_of(node.op).why_unrunnable
        if check and (why := check(node)) and node in fitting.graph.live_nodes():
            raise DecomposeError(f"{node.op} {node.label!r} cannot run: {why}")
    for node in fitting.graph.live_nodes() if fitting.faults else ():
        fault = fitting.faults.get(node)
        if fault and (fitting.pinned or fitting.dialect.why_illegal(node)):
            given = " with the shapes and constants given" if fitting.pinned else ""
            raise DecomposeError(f"{node.op} {node.label!r} is invalid{given}: {fault}")
