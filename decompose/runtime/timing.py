"""Timing ONNX models against each other, in a child process."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from typing_extensions import Self

from decompose.errors import DecomposeError, unknown
from decompose.runtime.child import Child
from decompose.runtime.session import Feeds, ask
from decompose.targets.vendors.microsoft.providers import is_emulated
from decompose.weights.writing import in_a_file

CPU = "CPUExecutionProvider"
OPTIMISATIONS = ("off", "basic", "extended", "all")
CLOCKS = ("wall", "cpu")


@dataclasses.dataclass(frozen=True)
class Setup:
    """Each model runs at least `runs` times, and on until `seconds` have gone by."""

    provider: str = CPU
    threads: int = 1
    optimisation: str = "off"
    clock: str = "wall"
    warmup: int = 3
    runs: int = 15
    seconds: float = 1.0

    def __post_init__(self) -> None:
        import onnxruntime

        if is_emulated(self.provider):
            raise DecomposeError(
                f"on this machine {self.provider} is an emulator, whose timings say nothing about"
                " the device. Measure on the device itself."
            )
        if self.provider not in (available := onnxruntime.get_available_providers()):
            raise unknown("provider", self.provider, available)
        for name, least in (("threads", 1), ("runs", 1), ("warmup", 0), ("seconds", 0)):
            if not least <= (given := getattr(self, name)) < math.inf:
                raise DecomposeError(f"{name} is a number from {least}, not {given}")
        if self.clock == "cpu" and (self.threads, self.provider) != (1, CPU):
            raise DecomposeError("processor time is latency only for one thread on the CPU")


@dataclasses.dataclass(frozen=True)
class Latency:
    """Milliseconds: the median of the runs, and their lower and upper quartiles."""

    median: float
    low: float
    high: float
    runs: int

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        median, low, high = (np.percentile(seconds, [50, 25, 75]) * 1000).tolist()
        return cls(median, low, high, len(seconds))

    @classmethod
    def total(cls, parts: Sequence[Latency]) -> Self:
        median, low, high = np.sum([(p.median, p.low, p.high) for p in parts], 0).tolist()
        return cls(median, low, high, min(part.runs for part in parts))


class Entrant(NamedTuple):
    model: onnx.ModelProto
    feeds: Feeds  # may hold more than the model reads

    @classmethod
    def by_position(cls, model: onnx.ModelProto, arrays: Sequence[np.ndarray]) -> Self:
        return cls(model, dict(zip((info.name for info in model.graph.input), arrays, strict=True)))

    def packed(self, files: contextlib.ExitStack) -> tuple[str, Feeds]:
        """It is timed from a file of its own, as it would be shipped."""
        names = {info.name for info in self.model.graph.input}
        feeds = {name: array for name, array in self.feeds.items() if name in names}
        return files.enter_context(in_a_file(self.model)), feeds


@dataclasses.dataclass
class Stopwatch:
    """Its methods raise RunFailure."""

    setup: Setup
    _child: Child | None = None

    def race(self, entrants: Sequence[Entrant]) -> list[Latency]:
        return list(map(Latency.of, self._ask("race", *entrants)))

    def kernels(self, entrant: Entrant) -> list[tuple[str, str]]:
        """The operator and the provider of each node that onnxruntime really ran."""
        return self._ask("kernels", entrant)

    def peak_memory(self, entrant: Entrant) -> int | None:
        """In bytes. A fresh process has no freed memory of an earlier model to hide it in."""
        return next(iter(Stopwatch(self.setup)._ask("memory", entrant)), None)

    def _ask(self, job: str, *entrants: Entrant) -> list[Any]:
        if self._child is None or not self._child.is_usable:
            self._child = Child("timing_worker")
        with contextlib.ExitStack() as files:
            entries = [entrant.packed(files) for entrant in entrants]
            return ask(self._child, job, dataclasses.asdict(self.setup), *entries)
