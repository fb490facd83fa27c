"""What a benchmark found. docs/guides/speed.md describes the JSON form."""

from __future__ import annotations

import dataclasses
import json

from decompose.runtime.timing import Latency, Setup

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Side:
    """A model, or all the nodes of one group, before or after the rewrite."""

    latency: Latency | None  # None: onnxruntime cannot run it
    nodes: int
    weight_bytes: int
    peak_bytes: int | None = None  # only of whole models


@dataclasses.dataclass(frozen=True)
class Pair:
    name: str
    before: Side
    after: Side
    patterns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    slowdown: float | None = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        before, after = self.before.latency, self.after.latency
        ratio = after.median / before.median if before and after and before.median else None
        object.__setattr__(self, "slowdown", ratio)

    @property
    def added_milliseconds(self) -> float:
        before, after = self.before.latency, self.after.latency
        return (after.median if after else 0) - (before.median if before else 0)


@dataclasses.dataclass(frozen=True)
class Benchmark:
    target: str
    setup: Setup
    shapes: dict[str, tuple[int, ...]]  # of the inputs that were timed
    whole: Pair
    operators: tuple[Pair, ...]  # in the order of the report's `replaced`

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | dataclasses.asdict(self), indent=2)
