"""The one loop: fit, quantise, judge, add a constraint, and write last."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from decompose.candidates import candidate_for, described, shortlist_advice
from decompose.device import tuning
from decompose.device.judgement import Candidate, Cure, Simulated
from decompose.device.on_toolchain import OnToolchain
from decompose.diagnostics import DecomposeWarning
from decompose.errors import DecomposeError, StrictError, UnsupportedError, VerificationError
from decompose.files import Outputs, expanded, writable_folder
from decompose.fitting import fit
from decompose.formats.base import Document
from decompose.formats.onnx.document import OnnxDocument
from decompose.formats.onnx.files import WEIGHTS
from decompose.formats.sample_sources import with_samples
from decompose.options import Options
from decompose.quantise import overrides
from decompose.report import text
from decompose.report.describing import describe
from decompose.report.records import Estimated, Finding
from decompose.report.report import Report
from decompose.report.survey import survey
from decompose.runtime import samples
from decompose.runtime.session import release_weights
from decompose.runtime.toolchain import Toolchain
from decompose.targets import saving, vendors
from decompose.targets.target import Rules
from decompose.verify.models import ShortlistTooShort
from decompose.verify.verification import Original, Verification, verify
from decompose.weights.writing import may_add_to

MAX_ROUNDS = 13
Product = TypeVar("Product")
Build = Callable[[Rules, Options], tuple[Product, Sequence[Candidate]]]  # raises UnsupportedError
Tell = Callable[[DecomposeWarning], None]
_VIEWS = {".html": Report.to_html, ".json": Report.to_json}
_OTHERS = {".npz": "samples", ".npy": "samples", ".keras": "Keras", ".h5": "Keras"}
_REPORT, _MODEL = "the report", "the model"


@dataclasses.dataclass
class Judged:
    candidate: Candidate
    checked: Verification
    device: Simulated | OnToolchain


@dataclasses.dataclass
class Round(Generic[Product]):
    product: Product
    judged: list[Judged]
    findings: list[Finding]

    @property
    def error(self) -> float:
        return max((item.device.error for item in self.judged), default=0.0)


class Job:
    """One call. Its files take their places when the block ends, or else only a refusal's report.

    `tell` gets each warning before that, and may raise.
    """

    def __init__(
        self, source: Document, target: Any, options: Options, tell: Tell | None = None
    ) -> None:
        if options.inputs is not None:
            options = with_samples(options, source.runnable().inputs)
        self.source, self.rules, self.options, self._tell = source, Rules(target), options, tell
        self._reads = (*source.files, *self.rules.facts.files, *options.reads)
        self.outputs = Outputs(self._reads)
        if options.report is not None:
            self.outputs.claim(options.report, _REPORT, *_VIEWS)
        if options.save_target is not None:
            self.outputs.claim(options.save_target, saving.TARGET, ".toml")
        if options.inputs is not None:  # a wrong name is an error even where nothing gets checked
            samples.check_names(options.inputs, source.runnable().inputs)
        named = options.on is not None and not isinstance(options.on, Toolchain)
        self.toolchain: Toolchain | None = Toolchain(options.on) if named else options.on
        self._original = Original(source, options.inputs, options.inputs is not None)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self.toolchain or contextlib.nullcontext(), self.outputs:
                yield
        except DecomposeError as error:
            if error.report:
                with Outputs(self._reads) as alone:
                    error.report = self._saved(error.report, alone)
            raise
        finally:
            release_weights()

    def settle(self, build: Build[Product], start: tuning.Choice | None = None) -> Round[Product]:
        """The best round. A judgement that fails offers cures, and the first new one is taken."""
        rules, options = start or (self.rules, self.options)
        if self.toolchain and self.toolchain.version and self.toolchain.traits.float16:
            rules = rules.with_facts(computes_in_float16=True)
        product, candidates = build(rules, options)
        best = latest = Round(product, list(map(self._judged, candidates)), [])
        seen = {_digest(candidates)}
        for _ in range(MAX_ROUNDS):
            for cure in (cure for item in latest.judged for cure in item.device.cures()):
                with contextlib.suppress(UnsupportedError):
                    product, candidates = build(*(constrained := _with(cure, rules, options)))
                    if (digest := _digest(candidates)) not in seen:
                        break
            else:
                break
            seen.add(digest)
            rules, options = constrained
            findings = [*latest.findings, *filter(None, [cure.finding])]
            latest = Round(product, list(map(self._judged, candidates)), findings)
            best = latest if _is_better(latest.error, best.error, cure, options) else best
        tried = (item.device for item in best.judged if isinstance(item.device, OnToolchain))
        best.findings += filter(None, (device.finding for device in tried))
        return best

    def _judged(self, candidate: Candidate) -> Judged:
        checked, on = Verification(), self.toolchain
        try:
            if self.options.verify:
                checked = verify(candidate.original, candidate.check, candidate.fitting)
            device = OnToolchain(candidate, on) if on else Simulated(candidate)
        except ShortlistTooShort as error:
            raise VerificationError(f"{error}. {shortlist_advice(candidate)}") from None
        return Judged(candidate, checked, device)

    def rewritten(self) -> tuple[Candidate, Report]:
        """Nothing is written."""
        if self.toolchain and self.options.partial:
            raise DecomposeError("a toolchain takes no partial model: split it instead")

        def build(rules: Rules, options: Options) -> tuple[None, list[Candidate]]:
            return None, [candidate_for(self._original, rules, options)]

        with self._compiler() as compiler:
            one, start = (
                functools.partial(candidate_for, self._original),
                (self.rules, self.options),
            )
            best = self.settle(build, tuning.tuned(one, start, compiler) if compiler else start)
            (judged,) = best.judged
            report = described(judged.candidate, judged.checked, judged.device, best.findings)
            if compiler and (after := tuning.estimate(judged.candidate.shipped, compiler)):
                before = tuning.estimate(self.source, compiler)
                unit = "CPU layers" if after.cycles is None else "cycles"
                found = Estimated(
                    before.weight if before else None, after.weight, f"{compiler.name}'s {unit}"
                )
                report = dataclasses.replace(report, estimate=found)
        with _reported(report):
            report = report.warning_of(judged.device.conclude())
        return judged.candidate, report

    def _compiler(self) -> contextlib.AbstractContextManager[Toolchain | None]:
        """One that only counts layers is slow, and is asked only where `measure` names it."""
        if isinstance(name := self.options.measure, str) and vendors.is_estimator(name):
            return Toolchain(name)
        prices = self.toolchain and self.toolchain.traits.estimates == "cycles"
        return contextlib.nullcontext(self.toolchain if prices else None)

    def finish(self, report: Report) -> Report:
        with _reported(report):
            self.warn(report.diagnostics)
        self.save_target(report.findings)
        return self._saved(report, self.outputs)

    def warn(self, diagnostics: Sequence[DecomposeWarning]) -> None:
        warn(diagnostics, self.options, self._tell)

    def save_target(self, findings: Iterable[Finding]) -> None:
        if (path := self.options.save_target) is not None:
            document = saving.extending(self.rules, Path(path))
            saving.add_findings(document, list(findings), text.VERBS)
            self.outputs.write(path, saving.TARGET, saving.as_toml(document))

    def _saved(self, report: Report, outputs: Outputs) -> Report:
        if (path := self.options.report) is None:
            return report
        targets = survey(self.source, self.rules.facts.framework, self.options)
        report = dataclasses.replace(report, targets=tuple(targets))
        outputs.write(path, _REPORT, _VIEWS[Path(path).suffix.lower()](report))
        return report


def rewrite(job: Job) -> tuple[Document, Report]:
    output, folder = job.options.output, job.options.overrides
    if output is not None and (
        kind := _OTHERS.get(job.outputs.claim(output, _MODEL).suffix.lower())
    ):
        raise DecomposeError(
            f"{output} is a name for {kind}, and not for a model that is rewritten"
        )
    if folder is not None:
        overrides.claim(folder := writable_folder(folder), job.outputs)
    shared = _shared_weights(job)
    with job.running():
        candidate, report = job.rewritten()
        report = job.finish(report)
        if output is not None and shared and isinstance(candidate.shipped, OnnxDocument):
            candidate.shipped.save(output, job.outputs, _MODEL, shared)
        elif output is not None:
            candidate.shipped.save(output, job.outputs, _MODEL)
        if candidate.form and folder is not None:
            overrides.write(candidate.form.plan, folder, job.outputs)
    return candidate.shipped, report


def _shared_weights(job: Job) -> Path | None:
    if (given := job.options.weights) is None:
        return None
    if job.options.output is None or not isinstance(job.source, OnnxDocument):
        raise DecomposeError("weights is the data file of an ONNX model that output= (-o) names")
    shared = job.outputs.claim(given, WEIGHTS, ".data", ".bin").resolve()
    if shared.parent != (folder := expanded(job.options.output).resolve().parent):
        raise DecomposeError(f"runtimes seek the weights beside the model: put {given} in {folder}")
    if not may_add_to(shared):
        raise DecomposeError(f"{given} was not written by weights= (--weights): name another file")
    return shared


def analyze(job: Job) -> Report:
    with job.running():
        return job.finish(describe(job.source, fit(job.source, job.rules, job.options), {}))


def warn(diagnostics: Sequence[DecomposeWarning], options: Options, tell: Tell | None) -> None:
    if diagnostics and options.strict:
        lines = (f"  {type(item).__name__}: {item}" for item in diagnostics)
        raise StrictError("\n".join(["with strict (--strict), warnings are errors:", *lines]))
    for diagnostic in diagnostics if tell else ():
        tell(diagnostic)  # type: ignore[misc]


@contextlib.contextmanager
def _reported(report: Report) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        error.report = dataclasses.replace(report, refusal=str(error))
        raise


def _is_better(error: float, earlier: float, cure: Cure, options: Options) -> bool:
    """Rescaling is kept where it does no harm. In a refusal it would only hide the user's nodes."""
    if not cure.peaks:
        return error <= earlier
    return error < earlier / 2 or error <= min(options.max_error, earlier * 1.25 + 1e-3)


def _with(cure: Cure, rules: Rules, options: Options) -> tuple[Rules, Options]:
    if finding := cure.finding:
        rules = rules.extended(finding.exclude, finding.avoid, finding.float_only)
    peaks, strictness = cure.peaks or options.peaks, min(cure.strictness, options.strictness)
    return rules, dataclasses.replace(options, advise=False, peaks=peaks, strictness=strictness)


def _digest(candidates: Sequence[Candidate]) -> bytes:
    digest = hashlib.blake2b()
    for candidate in candidates:
        digest.update(candidate.shipped.outline())
    return digest.digest()
