"""What a rewrite did or would do. docs/reference.md describes the JSON form."""

from __future__ import annotations

import dataclasses
import json

from decompose.reporting import text

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Two models agreed. `error` is the largest difference, as a share of the output's scale."""

    engine: str
    samples: int
    error: float
    warnings: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Replaced:
    """Nodes of one operator that the same patterns serve."""

    op: str
    nodes: tuple[str, ...]
    patterns: dict[str, str]  # name: formula, the outermost first
    new_ops: dict[str, int]  # for all the nodes, before neighbours are merged
    finite_only: bool
    stated_error: float
    measured_error: float | None  # None: not checked alone


@dataclasses.dataclass(frozen=True)
class Blocker:
    """Nodes, or inputs, that do not fit for one reason."""

    op: str
    nodes: tuple[str, ...]
    reason: str
    remedy: str | None


@dataclasses.dataclass(frozen=True)
class Report:
    model: str
    target: str
    evidence: str  # whether the target's facts are measured, documented, defined or stated
    fits: bool  # after the replacements
    nodes_before: int
    nodes_after: int
    version_before: str
    version_after: str
    replaced: tuple[Replaced, ...]
    folded: dict[str, int]  # nodes computed ahead of time, by operator
    blockers: tuple[Blocker, ...]
    interface: tuple[str, ...]  # changes to the inputs and outputs
    check: Comparison | None
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        return text.summary(self)

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | dataclasses.asdict(self), indent=2)
