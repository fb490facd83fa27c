"""One round's work on one model: fitting and quantising it, and describing the outcome."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from decompose.device.judgement import Candidate, Simulated
from decompose.device.on_toolchain import OnToolchain
from decompose.diagnostics import LeftUnlowered
from decompose.errors import Refusal, UnsupportedError
from decompose.fitting import fit
from decompose.formats.base import Document
from decompose.options import Options
from decompose.passes.state import Fitting
from decompose.quantise import reporting
from decompose.quantise.job import Quantising
from decompose.quantise.scheme import rules_for, usual_type
from decompose.report import integers, text
from decompose.report.describing import describe, refusal
from decompose.report.records import Finding
from decompose.report.report import Report
from decompose.targets.target import Rules
from decompose.verify.verification import Original, Verification

_LONGER_LISTS = 8  # each twice as long as the one before


def candidate_for(original: Original, rules: Rules, options: Options) -> Candidate:
    """Raises UnsupportedError."""
    source = original.document
    asked = options.quantize or (options.overrides is not None and usual_type(rules))
    quantising = Quantising(source, options, asked) if asked else None
    fitting = _fitted(source, rules, options)
    if not fitting.fits and (not options.partial or fitting.misses_sizes):
        raise refusal(describe(source, fitting, {}))
    result = _written(source, fitting)
    if quantising is None:
        return Candidate(original, fitting, result, result)
    form = quantising.best_form(fitting, result, functools.partial(_refitted, source, options))
    if form.blocked():
        raise refusal(reporting.refused(describe(source, form.fitting, {}), form))
    fitted = form.plan.network.document
    shipped = form.quantised() if options.quantize else fitted
    return Candidate(original, form.fitting, fitted, shipped, form)


def _fitted(source: Document, rules: Rules, options: Options) -> Fitting:
    """An operator that is right only in float is replaced where it would be quantised."""
    if options.quantize:
        rules = rules_for(rules, options.quantize)
        if floats := [entry for entry in rules.facts.float_only if " on " not in entry]:
            quiet = dataclasses.replace(options, advise=False)
            if (fitting := fit(source, rules.extended(exclude=floats), quiet)).fits:
                return fitting
    fitting = fit(source, rules, options)
    while fitting.fits and (ops := integers.wrong_in_integers(fitting) - {*rules.facts.exclude}):
        fitting = fit(source, rules := rules.extended(exclude=sorted(ops)), options)
    return fitting


def _refitted(
    source: Document, options: Options, rules: Rules, repair: bool
) -> tuple[Fitting, Document] | None:
    fitting = fit(source, rules, dataclasses.replace(options, advise=False, repair=repair))
    return (fitting, _written(source, fitting)) if fitting.fits else None


def _written(source: Document, fitting: Fitting) -> Document:
    try:
        result, interface = source.write(fitting.graph, fitting.dialect), fitting.interface.record
        return result.with_interface(interface.after(source.interface)) if interface else result
    except Refusal as why:
        report = describe(source, fitting, {})
        message = f"{source.label} cannot be written at {report.version_after}: {why.reason}."
        message += f"\n{text.refusal(report)}" * bool(report.blockers)
        raise UnsupportedError(message, report) from None


def described(
    candidate: Candidate,
    checked: Verification,
    device: Simulated | OnToolchain,
    findings: Sequence[Finding],
) -> Report:
    report = describe(candidate.original.document, candidate.fitting, checked.errors)
    left = [] if report.fits else [LeftUnlowered(text.refusal(report))]
    report = report.warning_of([*left, *candidate.fitted.diagnostics, *checked.diagnostics])
    report = dataclasses.replace(report, check=checked.whole, findings=tuple(findings))
    if isinstance(device, OnToolchain):
        report = dataclasses.replace(report, on_toolchain=device.comparison)
    else:
        report = dataclasses.replace(report, simulated=device.comparison)
    if candidate.form is None:
        return report
    if candidate.shipped is candidate.fitted:
        return reporting.foreseen(report, candidate.form)
    assessment = (device.simulated if isinstance(device, OnToolchain) else device).assessment
    shipped = candidate.shipped.read(candidate.fitting.rules)
    report = dataclasses.replace(report, nodes_after=sum(1 for _ in shipped.walk()))
    return reporting.described(report, candidate.form, assessment.errors if assessment else {})


def shortlist_advice(candidate: Candidate) -> str:
    """A length at which every sample is exact."""
    original, fitting = candidate.original, candidate.fitting
    options, references = fitting.options, original.references(candidate.check, fitting)
    if not options.max_candidates:
        return "It has more rows than the result has room for: raise max_detections."
    for _ in range(_LONGER_LISTS):
        options = dataclasses.replace(options, max_candidates=2 * (options.max_candidates or 1))
        if (longer := _refitted(original.document, options, fitting.rules, True)) is None:
            break
        model, length = longer[1].runnable(), options.max_candidates
        if longer[0].interface.proof is None or all(
            np.all(model.run(x)[-1]) for x, _ in references
        ):
            return f"Pass max_candidates={length} (--max-candidates {length}), which is enough."
    return "No shortlist was found that is exact: leave max_candidates (--max-candidates) out."
