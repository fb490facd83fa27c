"""Time a model against its rewritten form, and each replaced operator against its replacement."""

from __future__ import annotations

import argparse
import dataclasses

from decompose import pipeline
from decompose.cli import arguments as shared
from decompose.errors import DecomposeError
from decompose.files import replacing, writable
from decompose.formats.onnx.document import OnnxDocument
from decompose.formats.opening import open_model
from decompose.runtime.timing import CLOCKS, OPTIMISATIONS, Setup
from decompose.targets.target import Rules
from decompose.tools.bench import views
from decompose.tools.bench.measuring import measure


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_planning(parser)
    shared.add_samples(parser)
    shared.add_rewriting(parser)
    add_setup(parser)
    parser.add_argument("--plot", metavar="FILE.svg", help="also draw the timings")
    shared.add_report(parser)


def add_setup(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--provider", default=Setup.provider, help="one of onnxruntime's execution providers")
    add("--threads", type=int, default=Setup.threads, metavar="N")
    add("--optimisation", choices=OPTIMISATIONS, default=Setup.optimisation, help="onnxruntime's")
    add("--clock", choices=CLOCKS, default=Setup.clock, help="cpu is steadier on a busy machine")
    add("--warmup", type=int, default=Setup.warmup, metavar="N", help="runs that are not counted")
    add("--runs", type=int, default=Setup.runs, metavar="N", help="the fewest timed runs")
    add("--seconds", type=float, default=Setup.seconds, metavar="S", help="run on for this long")


def setup_of(arguments: argparse.Namespace) -> Setup:
    return Setup(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Setup)})


def run(arguments: argparse.Namespace) -> int:
    setup, rules = setup_of(arguments), Rules(shared.target_of(arguments))
    if not isinstance(source := open_model(arguments.model), OnnxDocument):
        raise DecomposeError(f"bench times ONNX models, which {source.label} is not")
    if arguments.plot and writable(arguments.plot).suffix.lower() != ".svg":
        raise DecomposeError(f"a plot is written as .svg, not as {arguments.plot}")
    pipeline.check_paths(None, arguments.report)
    options = shared.options_of(arguments, source)
    if options.measure is True:
        options = dataclasses.replace(options, measure=setup.provider)
    result, fitting, report = pipeline.rewritten(source, rules, options, arguments.report)
    assert isinstance(result, OnnxDocument)
    found = measure(source, result, fitting, options, setup)
    pairs = zip(report.replaced, found.operators, strict=True)
    timed = tuple(dataclasses.replace(item, slowdown=pair.slowdown) for item, pair in pairs)
    report = dataclasses.replace(report, replaced=timed)
    pipeline.saved(report, arguments.report, source, rules, options)
    if arguments.plot:
        with replacing(arguments.plot) as file:
            file.write(views.plot(found).encode())
    warnings = [f"Warning: {warning}" for warning in report.warnings]
    print(found.to_json() if arguments.json else "\n".join([views.table(found), *warnings]))
    return 0
