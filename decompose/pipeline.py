"""One rewrite from end to end: fit, write, check, report."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from decompose.errors import DecomposeError, Refusal, UnsupportedError
from decompose.files import replacing, writable
from decompose.fitting import fit
from decompose.formats.base import Document
from decompose.formats.onnx.document import OnnxDocument
from decompose.formats.onnx.files import data_files
from decompose.options import Options
from decompose.passes.state import Fitting
from decompose.report import text
from decompose.report.describing import describe
from decompose.report.report import Report
from decompose.report.survey import survey
from decompose.runtime import samples
from decompose.targets.target import Rules
from decompose.verify.verification import Verification, verify, verify_unchanged

PathLike = str | os.PathLike[str]
_VIEWS = {".html": Report.to_html, ".json": Report.to_json}


def dry_run(
    source: Document, target: Any, options: Options, report_path: PathLike | None
) -> Report:
    rules = Rules(target)
    check_paths(source, None, report_path)
    return saved(
        describe(source, fit(source, rules, options), {}), report_path, source, rules, options
    )


def run(
    source: Document,
    target: Any,
    options: Options,
    output: PathLike | None,
    report_path: PathLike | None,
) -> tuple[Document, Report]:
    rules = Rules(target)
    check_paths(source, output, report_path)
    result, _, report = rewritten(source, rules, options, report_path)
    if output is not None:
        result.save(output)
    return result, saved(report, report_path, source, rules, options)


def rewritten(
    source: Document, rules: Rules, options: Options, report_path: PathLike | None
) -> tuple[Document, Fitting, Report]:
    """Only the report of a refusal is written."""
    if options.inputs is not None:  # a wrong name is an error even where nothing gets checked
        samples.check_names(options.inputs, source.runnable().inputs)
    fitting = fit(source, rules, options)
    if not fitting.fits and not options.partial:
        report = saved(describe(source, fitting, {}), report_path, source, rules, options)
        raise UnsupportedError(text.refusal(report), report)
    result = _written(source, fitting)
    checked = Verification()
    if options.verify and result is not source:
        checked = verify(source, result, fitting, options)
    elif options.verify and rules.facts.computes_in_float16:
        checked = verify_unchanged(source, fitting, options)
    report = describe(source, fitting, checked.errors)
    warnings = (*report.warnings, *checked.warnings)
    report = dataclasses.replace(report, check=checked.whole, warnings=warnings)
    return result, fitting, report


def _written(source: Document, fitting: Fitting) -> Document:
    try:
        return source.write(fitting.graph, fitting.dialect)
    except Refusal as refusal:
        report = describe(source, fitting, {})
        message = f"{source.label} cannot be written at {report.version_after}: {refusal.reason}."
        message += f"\n{text.refusal(report)}" * bool(report.blockers)
        raise UnsupportedError(message, report) from None


def check_paths(source: Document, output: PathLike | None, report: PathLike | None) -> None:
    paths = [writable(path).resolve() for path in (output, report) if path is not None]
    if len(set(paths)) < len(paths):
        raise DecomposeError(f"the model and the report cannot both be written to {output}")
    if isinstance(source, OnnxDocument) and source.path:
        for path in data_files(source.model, source.folder).intersection(paths):
            raise DecomposeError(f"{path} holds the weights of {source.label}: name another file")
        if report is not None and paths[-1] == source.path:
            raise DecomposeError(f"the report would overwrite {source.label}: name another file")
    if report is not None and Path(report).suffix.lower() not in _VIEWS:
        raise DecomposeError(f"a report is written as .html or .json, not as {Path(report).name}")


def saved(
    report: Report, path: PathLike | None, source: Document, rules: Rules, options: Options
) -> Report:
    if path is None:
        return report
    report = dataclasses.replace(
        report, targets=tuple(survey(source, rules.facts.framework, options))
    )
    with replacing(path) as file:
        file.write(_VIEWS[Path(path).suffix.lower()](report).encode(errors="replace"))
    return report
