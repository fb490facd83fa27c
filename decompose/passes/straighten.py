"""Unrolling the loops and branches of a format that has no nodes with bodies."""

from __future__ import annotations

from decompose.passes.state import Fitting


def straighten(fitting: Fitting) -> None:
    found = fitting.document.straighten(fitting.graph, fitting.rules, fitting.tracer)
    fitting.notes.straightened = found
    fitting.legality.causes |= found.causes
