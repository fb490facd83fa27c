"""Refusing what is left and illegal: nodes that did not cancel, and those of later passes."""

from __future__ import annotations

from decompose.passes.state import Fitting


def check_legality(fitting: Fitting) -> None:
    kept, earlier, fitting.blocked = set(fitting.kept), fitting.blocked, {}
    for node in (node for node in fitting.graph.walk() if node not in kept):
        refusal = earlier.get(node) or fitting.rules.why_left_illegal(node)
        if refusal is None and node not in fitting.legality.judged:
            refusal = fitting.dialect.why_illegal(node)
        if refusal:
            fitting.blocked[node] = refusal
    fitting.blocked |= earlier
