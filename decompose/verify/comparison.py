"""The outcome of a check that passed."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Two models agreed. `error` is the largest difference, as a share of the output's scale."""

    engine: str
    samples: int
    error: float
    warnings: tuple[str, ...] = ()
