"""Marking the floats that must stay exact, and those that can be infinite or NaN."""

from __future__ import annotations

from decompose.analysis.exactness import mark_exact
from decompose.analysis.finiteness import mark_not_finite
from decompose.passes.state import Fitting
from decompose.planning.sightings import LARGEST_READ


def mark_precision(fitting: Fitting) -> None:
    mark_exact(fitting.graph, fitting.tracer.define)
    if fitting.tracer.conditions.tracks_nan:
        mark_not_finite(fitting.graph, fitting.tracer.define, LARGEST_READ)
