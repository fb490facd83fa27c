"""The outcome of a check that passed."""

from __future__ import annotations

import dataclasses

from decompose.diagnostics import DecomposeWarning


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`error` is a share of the output's scale.

    Between two models it is the largest difference. For a device it is what `max_error` bounds.
    """

    engine: str
    samples: int
    error: float
    diagnostics: tuple[DecomposeWarning, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(map(str, self.diagnostics))
