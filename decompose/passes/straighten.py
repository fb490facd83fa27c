"""Unrolling the loops and branches of a format that has no nodes with bodies."""

from __future__ import annotations

from decompose.diagnostics import Approximated
from decompose.passes.state import Fitting


def straighten(fitting: Fitting) -> None:
    found = fitting.document.straighten(fitting.graph, fitting.rules, fitting.tracer)
    fitting.notes.straightened = found
    fitting.legality.causes |= found.causes
    for half in found.halves:
        said = f"{fitting.rules.name} has no {half}, so those nodes compute in float32."
        fitting.notes.repairs.append(said)
        if not fitting.options.approximate:
            fitting.notes.diagnostics.append(Approximated(f"{said} They no longer round to it."))
