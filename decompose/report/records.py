"""What a rewrite did or would do. docs/reference.md describes the JSON form."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from typing_extensions import Self

from decompose.diagnostics import DecomposeWarning
from decompose.report.sketch import Box
from decompose.verify.comparison import Comparison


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
    before: tuple[Box, ...] | None  # of the first node; None where too large to draw
    after: tuple[Box, ...] | None
    slowdown: float | None = None  # the replacement's latency over the operator's, if measured
    estimate: str | None = None  # what a vendor's compiler says of both, if it was asked


@dataclasses.dataclass(frozen=True)
class Simplified:
    """The uses of one rule. `gain` is in the units of the target's costs."""

    rule: str
    formula: str
    count: int
    gain: int


@dataclasses.dataclass(frozen=True)
class Estimated:
    """The whole model's work. `before` is None if the compiler refuses the model as given."""

    before: int | None
    after: int
    by: str


@dataclasses.dataclass(frozen=True)
class Blocker:
    """Nodes, or inputs, that do not fit for one reason."""

    op: str
    nodes: tuple[str, ...]
    reason: str
    remedy: str | None


@dataclasses.dataclass(frozen=True)
class TargetFit:
    """How the model would do on one shipped target."""

    target: str
    evidence: str
    fits: bool
    replaced: int
    nodes_after: int  # before the slowest steps of the clean-up
    blocked: dict[str, int]


@dataclasses.dataclass(frozen=True)
class Finding:
    """A fault that a real toolchain showed, on the fewest nodes that show it."""

    toolchain: str
    outcome: str  # refused, crashed or wrong
    detail: str
    nodes: tuple[str, ...]
    model: str  # in ONNX's text form, with large weights as inputs
    exclude: tuple[str, ...] = ()  # the entries of a target that avoid it; none if it stays
    avoid: tuple[str, ...] = ()
    float_only: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Quantised:
    """Errors are by output, against the original, as `max_error` bounds them."""

    type: str
    samples: int
    nodes: dict[str, int]  # how many compute in each type
    exceptions: tuple[str, ...]  # to the asked type, with their reasons
    errors: dict[str, float]
    plain_errors: dict[str, float]  # of the original, with every node in the asked type
    held_out: int = 0  # of the samples: no weight was fitted to them
    wide_share: float = 0.0  # of the computed elements: those in more bits than were asked for
    sources: dict[str, float] = dataclasses.field(default_factory=dict)  # shares of the error left


@dataclasses.dataclass(frozen=True)
class Record:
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
    ways_out: tuple[str, ...]  # for blockers that no argument clears
    kept: tuple[str, ...]
    interface: tuple[str, ...]  # changes to the inputs and outputs
    check: Comparison | None = None
    diagnostics: tuple[DecomposeWarning, ...] = ()
    targets: tuple[TargetFit, ...] = ()  # only in a report that is written to a file
    repairs: tuple[str, ...] = ()  # changes to nodes that the target takes
    costly: tuple[str, ...] = ()  # replacements that may dominate the model, and the ways out
    findings: tuple[Finding, ...] = ()
    on_toolchain: Comparison | None = None
    removed: dict[str, int] = dataclasses.field(default_factory=dict)  # calls, loops, assertions
    quantised: Quantised | None = None
    fragile: tuple[str, ...] = ()  # replacements that a quantiser would wreck, and what avoids it
    simulated: Comparison | None = None  # as the target's facts say that the device computes
    simplified: tuple[Simplified, ...] = ()
    estimate: Estimated | None = None
    refusal: str | None = None  # why a model that fits was not returned
    interface_data: dict[str, Any] | None = None  # as in the result's metadata

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(map(str, self.diagnostics))

    def warning_of(self, diagnostics: Iterable[DecomposeWarning]) -> Self:
        every = dict.fromkeys((*self.diagnostics, *diagnostics))
        return dataclasses.replace(self, diagnostics=tuple(every))
