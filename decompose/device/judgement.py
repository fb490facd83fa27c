"""A result that awaits judgement, and the judgement of a simulated device."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from decompose.device.assessment import Assessment
from decompose.device.blame import Blame
from decompose.device.ties import nearness
from decompose.diagnostics import DecomposeWarning, DeviceNotRun, NoRealSamples
from decompose.errors import AccuracyError, VerificationError
from decompose.formats.base import Document
from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir import dtypes
from decompose.passes.keep_quantised.islands import is_all_integer
from decompose.passes.rescale import TOO_LARGE
from decompose.passes.state import Fitting
from decompose.quantise.job import Form
from decompose.quantise.network import held_out
from decompose.report.records import Finding
from decompose.runtime.runnable import Runnable
from decompose.runtime.session import Feeds, RunFailure
from decompose.verify import accuracy
from decompose.verify.comparison import Comparison
from decompose.verify.device_model import DeviceModel, departs
from decompose.verify.models import ModelCheck, Truth, how_to_accept
from decompose.verify.verification import Original

_WORTH_A_REPAIR, _STRICTER = 0.01, 0.2
_LARGEST = dtypes.largest(np.float16)


@dataclasses.dataclass(eq=False)
class Candidate:
    """One model for the device. `shipped` is `fitted`, quantised if that was asked for."""

    original: Original
    fitting: Fitting
    fitted: Document
    shipped: Document
    form: Form | None = None

    @functools.cached_property
    def check(self) -> ModelCheck:
        return self.original.check(self.fitted, self.fitting)

    def truths(self) -> list[Truth]:
        """Raises RunFailure."""
        if not (references := self.original.references(self.check, self.fitting)):
            raise RunFailure(str(self.original.failure))
        if not (truths := list(self.check.truths(references))) and not self.original.real:
            raise RunFailure("the shortlist is too short for every generated input")
        if len(truths) < len(references) and self.original.real:
            self.check.compare(references)  # it raises, unless the results agree all the same
        return truths


@dataclasses.dataclass(frozen=True)
class Cure:
    """For the next round: entries of a target, peaks to keep in range, or a lower aim."""

    finding: Finding | None = None
    peaks: Mapping[str, float] | None = None
    strictness: float = 1


class Simulated:
    """As the target's facts say that the device computes."""

    def __init__(self, candidate: Candidate) -> None:
        self._candidate, self._options = candidate, candidate.fitting.options
        self._failure: Exception | None = None
        self._quantised = candidate.shipped is not candidate.fitted
        self.assessment: Assessment | None = None
        fitting = candidate.fitting
        departing = departs(fitting.rules.facts) and not is_all_integer(fitting.graph)
        if self._quantised or (departing and self._options.verify):
            try:
                self.assessment = self._assessed()
            except (RunFailure, onnx.shape_inference.InferenceError) as failure:
                self._failure = failure

    @property
    def error(self) -> float:
        return self.assessment.error if self.assessment else 0.0

    @property
    def comparison(self) -> Comparison | None:
        count = len(self.assessment.samples) if self.assessment else 0
        return Comparison(self._device_name, count, self.error) if count else None

    def results(self, feeds: Feeds) -> list[Any]:
        return run_on(
            self._device if self.assessment else self._candidate.shipped.runnable(), feeds
        )

    def cures(self) -> Iterator[Cure]:
        candidate, halved = self._candidate, self._candidate.fitting.rules.facts.computes_in_float16
        options = candidate.fitting.options
        if halved and self.assessment and options.repair and not options.peaks:
            yield from self._rescalings()
        if self._quantised and self.error > options.max_error and options.strictness == 1:
            yield Cure(strictness=_STRICTER)  # as where many labels turn on a small error

    def _rescalings(self) -> Iterator[Cure]:
        """An overflow that is harmless on the samples may not be so on other inputs."""
        candidate = self._candidate
        if self.error > _WORTH_A_REPAIR or (candidate.original.real and not self._quantised):
            with contextlib.suppress(RunFailure):
                peaks, left = self._peaks(), candidate.check.other.steps()
                if any(peaks.get(step.tensor, 0) > TOO_LARGE for step in left):
                    yield Cure(peaks=peaks)

    def conclude(self) -> list[DecomposeWarning]:
        """Raises VerificationError."""
        if self._failure and self._quantised:
            raise VerificationError(f"the quantised model does not run: {self._failure}")
        if self._failure:
            return [DeviceNotRun(f"the device was not simulated: {self._failure}.")]
        if self.error <= self._options.max_error:
            return []
        node, text = self.explained()
        if self._candidate.original.real:
            raise AccuracyError(f"{text}\n  {self.advice(self.error)}", node, self.error)
        advice = "Pass real samples with inputs= (--inputs), and the result is judged on those."
        return [NoRealSamples(f"on generated inputs, {text} {advice}")]

    def explained(self) -> tuple[str | None, str]:
        """The first node at fault, and what happens."""
        assert self.assessment
        (output, feeds), check = self.assessment.worst(), self._candidate.check
        off = "wrong" if math.isinf(self.error) else f"off by {accuracy.percent(self.error)}"
        text = f"in {self._device_name}, the output {output!r} is {off}."
        assert isinstance(check.other, OnnxRunnable)
        largest = _LARGEST if self._candidate.fitting.rules.facts.computes_in_float16 else math.inf
        limit = min(self._options.max_error, self.error / 2)
        blame = Blame(check.other, self._device, self._held, feeds, limit, largest)
        try:
            node, cause = blame.of(check.counterpart(output))
        except RunFailure:
            return None, text
        return node, f"{text} First, {cause}"

    def advice(self, error: float) -> str:
        rules, asked = self._candidate.fitting.rules, self._options.quantize
        wider = asked and rules.wider_than(asked) == "uint16"
        return 'Try quantize="uint16" (--quantize uint16). ' * bool(wider) + how_to_accept(error)

    @property
    def _device_name(self) -> str:
        rules = self._candidate.fitting.rules
        arithmetic = "float16" if rules.facts.computes_in_float16 else "arithmetic"
        return self._options.quantize or f"the {arithmetic} of {rules.name}"

    def _assessed(self) -> Assessment:
        model, truths = self._candidate.shipped.runnable(), self._candidate.truths()
        if not isinstance(model, OnnxRunnable):
            raise RunFailure("that is done only for ONNX models")
        self._device, self._held = model, dict[str, str]()
        facts, form = self._candidate.fitting.rules.facts, self._candidate.form
        if departs(facts) and not (self._quantised and form and not form.plan.islands):
            simulation = DeviceModel(model.proto, facts)
            self._device, self._held = model.sibling(simulation.model), dict(simulation.constants)
        near, apart = nearness(self._options.max_error), held_out(len(truths) * self._quantised)
        found = Assessment(self._candidate.check, self._device.capture, near, apart)
        shown = self._options.progress(truths, "simulating the device")
        runs = ((truth, run_on(self._device, truth.feeds)) for truth in shown)
        found.measure(runs, min(self._options.max_error, _WORTH_A_REPAIR))
        return found

    def _peaks(self) -> dict[str, float]:
        original, check = self._candidate.original, self._candidate.check
        assert isinstance(original.runnable, OnnxRunnable)
        references = original.references(check, self._candidate.fitting)
        peaks: dict[str, float] = {}
        for extents in original.runnable.extents(check.original_feeds(x) for x, _ in references):
            for name, (low, high) in extents.items():
                peaks[name] = max(peaks.get(name, 0), accuracy.peak(low, high))
        return peaks


def run_on(model: Runnable, feeds: Feeds) -> list[Any]:
    """A quantised model has lost the inputs that had a stored value."""
    read = {value.name for value in model.inputs}
    return model.run({name: array for name, array in feeds.items() if name in read})
