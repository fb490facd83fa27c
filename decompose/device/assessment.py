"""How far a device's outputs lie from the original's, over all the samples."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from decompose.device.ties import Capture, Decisions
from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir import dtypes
from decompose.ir.op_info import Trait, has
from decompose.runtime.session import Feeds, RunFailure
from decompose.verify import accuracy
from decompose.verify.accuracy import Distance
from decompose.verify.models import ModelCheck, Truth

Distances = dict[str, Distance]


@dataclasses.dataclass
class Assessment:
    """`near` is how close a tie must be for this device to decide it either way."""

    check: ModelCheck
    capture: Capture
    near: float
    held_out: Sequence[int] = ()  # samples that are judged by themselves too
    samples: list[tuple[Feeds, Distances]] = dataclasses.field(default_factory=list)

    def measure(self, runs: Iterable[tuple[Truth, Sequence[Any]]], limit: float) -> None:
        """`runs` hold the device's outputs. Ties are looked into only past the `limit`."""
        doubted = []
        for truth, got in runs:
            self._feeds = truth.feeds
            distances = self._distances(truth.outputs, self.check.aligned(truth.like, got))
            self.samples.append((truth.feeds, distances))
            if any(distance.share > limit for distance in distances.values()):
                doubted.append((truth, got, distances))
        for truth, got, distances in doubted if self.error > limit else ():
            with contextlib.suppress(RunFailure):
                self._forgive_ties(truth, got, distances)

    @property
    def errors(self) -> dict[str, float]:
        totals: dict[tuple[str, bool], Distance] = collections.defaultdict(Distance)
        for number, (_, distances) in enumerate(self.samples):
            for key in itertools.product(distances, {False, number in self.held_out}):
                totals[key] += distances[key[0]]
        names = dict.fromkeys(name for name, _ in totals)
        return {name: max(totals[name, apart].share for apart in (False, True)) for name in names}

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0.0)

    def worst(self) -> tuple[str, Feeds]:
        """The output, and the sample on which it is furthest off."""
        name = max(errors := self.errors, key=errors.__getitem__)
        sample = max(self.samples, key=lambda item: item[1].get(name, Distance()).share)
        return name, sample[0]

    @functools.cached_property
    def _decisions(self) -> Decisions:
        assert isinstance(self.check.other, OnnxRunnable)
        return Decisions(self.check.other, self._feeds)

    def _distances(self, wanted: dict[str, Any], got: dict[str, Any]) -> Distances:
        return {name: self._distance(name, want, got[name]) for name, want in wanted.items()}

    def _distance(self, name: str, want: Any, got: Any) -> Distance:
        distance = accuracy.distance(want, got)
        if not 0 < distance.error < math.inf or dtypes.is_float(want.dtype):
            return distance
        behind = self._decisions.behind(self.check.counterpart(name))
        pixels = want.dtype.kind in "iu" and want.dtype.itemsize <= 2
        if pixels and not any(has(step.op, Trait.RANKS) for step in behind):
            return accuracy.distance(want, got, as_values=True)
        return distance if behind else accuracy.RUINED  # no rounding explains it

    def _forgive_ties(self, truth: Truth, got: Sequence[Any], distances: Distances) -> None:
        decided = [n for n in distances if self._decisions.behind(self.check.counterpart(n))]
        if not decided:
            return
        with np.errstate(all="ignore"):
            replayed, turned = self._decisions.replayed(self.capture, truth.feeds, self.near)
        wanted, given = (self.check.aligned(truth.like, results) for results in (replayed, got))
        for name in decided:
            left = accuracy.distance(wanted[name], given[name])
            if max(left.share, turned) < distances[name].share:
                least = (left.size or left.count) * turned ** (1 + left.squared)
                distances[name] = dataclasses.replace(left, error=max(left.error, least))
