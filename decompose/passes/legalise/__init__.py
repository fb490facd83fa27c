"""Replacing each node that the target does not take with the best plan that it accepts."""

from __future__ import annotations

from decompose.passes.legalise.lowering import Legaliser
from decompose.passes.state import Fitting


def legalise(fitting: Fitting) -> None:
    Legaliser(fitting).run()
