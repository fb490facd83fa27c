"""The judgement of a real toolchain, and the fewest nodes that show what it gets wrong."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from decompose.device.assessment import Assessment
from decompose.device.cures import cures, finding_of
from decompose.device.judgement import Candidate, Cure, Simulated, run_on
from decompose.device.parts import declared
from decompose.device.shrinking import Failure, shrink
from decompose.device.ties import nearness
from decompose.device.verdicts import ROUNDED, Judge, Trial, Verdict
from decompose.diagnostics import DecomposeWarning, DeviceNotRun, OutputNotCompared
from decompose.errors import AccuracyError, DecomposeError
from decompose.formats.base import Document
from decompose.formats.onnx.document import OnnxDocument
from decompose.options import Options
from decompose.quantise.switchboard import spread
from decompose.report.records import Finding
from decompose.runtime.child import Refused
from decompose.runtime.session import Feeds, RunFailure
from decompose.runtime.toolchain import Toolchain
from decompose.verify import accuracy
from decompose.verify.comparing import check_of
from decompose.verify.comparison import Comparison
from decompose.verify.models import ModelCheck, Truth, how_to_accept

# A calibration may have hundreds of samples. A few will do where all are well within the limit.
_QUANTISED_TRIALS, _SAFE = 3, 0.5
_NEAR_IN_FLOAT32 = 1e-4


class Examination:
    """One model on a toolchain. Where `shipped` is quantised, `check` is of its float form."""

    def __init__(
        self, toolchain: Toolchain, check: ModelCheck, shipped: Document, quantised: bool = False
    ) -> None:
        if not isinstance(shipped, OnnxDocument):
            raise DecomposeError(f"the toolchains read ONNX, which {shipped.label} is not")
        self._toolchain, self._check, self._quantised = toolchain, check, quantised
        self._shipped = shipped.runnable()
        self._model = self._shipped.proto
        self._judge = Judge(toolchain.run, toolchain.traits, min(ROUNDED, check.max_error))
        rounds = quantised or toolchain.traits.float16
        near = nearness(check.max_error) if rounds else _NEAR_IN_FLOAT32
        self.assessment = Assessment(check, self._capture, near)
        self.wrong: tuple[Trial, Verdict] | None = None  # the first that it gets wrong
        self.diagnostics: list[DecomposeWarning] = []

    def run(self, truths: list[Truth]) -> None:
        floats = self._toolchain.traits.float16 or self._quantised
        tolerated = min(ROUNDED, self._check.max_error) if floats else _NEAR_IN_FLOAT32
        self.assessment.measure(self._runs(truths), tolerated)
        if self.wrong and self.wrong[1].error is not None and self.assessment.error <= tolerated:
            self.wrong = None  # near ties were all that differed
        for name in truths[0].outputs if self.assessment.samples else ():
            if all(np.isnan(truth.outputs[name].astype(float)).all() for truth in truths):
                said = f"the output {name!r} was always empty or NaN, so it proved nothing."
                self.diagnostics.append(OutputNotCompared(said))

    @property
    def gave_nothing(self) -> bool:
        """No `max_error` accepts that."""
        return self.wrong is not None and self.wrong[1].error is None

    @property
    def comparison(self) -> Comparison:
        found = len(self.assessment.samples), self.assessment.error, tuple(self.diagnostics)
        return Comparison(self._toolchain.version, *found)

    @functools.cached_property
    def failure(self) -> Failure | None:
        return self.wrong and shrink(*self.wrong, self._judge, self._toolchain)

    def results(self, feeds: Feeds) -> list[Any]:
        trial = self._trial(feeds)
        got = self._toolchain.run(trial.model, feeds)
        return list(trial.expected if got is None else map(_like, trial.expected, got))

    def _runs(self, truths: list[Truth]) -> Iterator[tuple[Truth, Sequence[Any]]]:
        for truth in self._check.progress(truths, f"running on {self._toolchain.name}"):
            trial = self._trial(truth.feeds)
            try:
                got = self._toolchain.run(trial.model, trial.feeds)
            except Refused as refusal:
                self.wrong = trial, Verdict.of(refusal)
                return
            if got is None:
                said = f"{self._toolchain.version} only converts the model: no result was compared."
                self.diagnostics.append(DeviceNotRun(said))
                return
            if not (verdict := self._judge.of(trial, got)).right and verdict.error is None:
                self.wrong = trial, verdict
                return
            self.wrong = self.wrong or (None if verdict.right else (trial, verdict))
            yield truth, list(map(_like, trial.expected, got))

    def _trial(self, feeds: Feeds) -> Trial:
        expected = run_on(self._shipped, feeds)
        if not all(isinstance(y, np.ndarray) and y.dtype.kind not in "OU" for y in expected):
            raise DecomposeError("only a model whose outputs are tensors of numbers can be checked")
        floats = zip(self._check.other.run(feeds), expected) if self._quantised else ()
        noise = [accuracy.distance(*pair).share for pair in floats]
        return Trial(self._model, feeds, expected, noise=noise)

    def _capture(self, tensors: Collection[str], feeds: Feeds) -> dict[str, Any]:
        model, own = onnx.ModelProto(), self._shipped.capture(tensors, feeds)
        model.CopyFrom(self._model)
        del model.graph.output[:]
        model.graph.output.extend(declared(name, array) for name, array in own.items())
        try:
            results = self._toolchain.run(model, feeds) or ()
            return dict(zip(own, map(_like, own.values(), results), strict=True))
        except (Refused, ValueError) as error:
            raise RunFailure(str(error)) from error


def _like(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Toolchains hand results back in types of their own choice, and some drop axes of size 1."""
    got = got.reshape(want.shape) if got.squeeze().shape == want.squeeze().shape else got
    with np.errstate(all="ignore"):
        return got.astype(want.dtype)


class OnToolchain:
    """The toolchain's answer decides. The simulation only helps to tell why."""

    def __init__(self, candidate: Candidate, toolchain: Toolchain) -> None:
        self._candidate, self._quantised = candidate, candidate.shipped is not candidate.fitted
        self._found = Examination(toolchain, candidate.check, candidate.shipped, self._quantised)
        try:
            truths = candidate.truths()
            if self._quantised and self.simulated.error < candidate.check.max_error * _SAFE:
                truths = spread(truths, _QUANTISED_TRIALS)
            self._found.run(truths)
        except RunFailure as failure:
            raise DecomposeError(f"there is no result to compare with: {failure}") from failure

    @functools.cached_property
    def simulated(self) -> Simulated:
        return Simulated(self._candidate)

    @property
    def error(self) -> float:
        if self._found.gave_nothing:
            return math.inf
        return self._found.assessment.error if self.comparison.samples else self.simulated.error

    @property
    def comparison(self) -> Comparison:
        return self._found.comparison

    @property
    def finding(self) -> Finding | None:
        return finding_of(self._found.failure) if self._found.failure else None

    def results(self, feeds: Feeds) -> list[Any]:
        return (self._found if self.comparison.samples else self.simulated).results(feeds)

    def cures(self) -> Iterator[Cure]:
        if not self._found.gave_nothing and (self._found.wrong or not self.comparison.samples):
            yield from self.simulated.cures()
        if (failure := self._found.failure) and (finding := self.finding):
            ways = cures(failure, self._candidate.fitting, self._quantised, self._is_rounding)
            yield from (Cure(dataclasses.replace(finding, **way)) for way in ways)

    def conclude(self) -> list[DecomposeWarning]:
        """Raises VerificationError."""
        found, left = self._found, "No other form of it is left to try."
        if found.gave_nothing and found.failure:
            raise found.failure.error(left)
        if not self.comparison.samples:
            return [*found.diagnostics, *self.simulated.conclude()]
        if self.error <= self._candidate.check.max_error:
            return found.diagnostics
        output = found.assessment.worst()[0]
        off = "wrong" if math.isinf(self.error) else f"off by {accuracy.percent(self.error)}"
        lines, node = [f"on {self.comparison.engine}, the output {output!r} is {off}."], None
        if self._is_rounding:
            node, text = self.simulated.explained()
            lines += [f"Even {text}", self.simulated.advice(self.error)]
        else:
            if found.failure:
                node = (error := found.failure.error(left)).node
                lines.append(str(error))
            lines.append(how_to_accept(self.error))
        raise AccuracyError("\n  ".join(lines), node, self.error)

    @property
    def _is_rounding(self) -> bool:
        """Whether any device of its kind would be as far off."""
        return not self._found.gave_nothing and self.simulated.error > min(self.error, 1) / 2


def check_on(
    toolchain: Toolchain, original: Document, other: Document, options: Options
) -> Comparison:
    """Raises VerificationError, which names the fewest nodes that show the fault."""
    found = examine(toolchain, original, other, options)
    if found.failure:
        raise found.failure.error()
    if (error := found.assessment.error) > options.max_error:
        off = f"on {toolchain.version}, the model is off by {accuracy.percent(error)}."
        raise AccuracyError(f"{off} {how_to_accept(error)}", error=error)
    return found.comparison


def examine(
    toolchain: Toolchain, original: Document, other: Document, options: Options
) -> Examination:
    check = check_of(original, other, options)
    found = Examination(toolchain, check, other)
    try:
        found.run(list(check.truths(check.references(options.inputs))))
    except RunFailure as failure:
        raise DecomposeError(f"there is no result to compare with: {failure}") from failure
    return found
