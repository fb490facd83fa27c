"""decompose bench"""

from __future__ import annotations

import argparse
import dataclasses

from decompose.cli import arguments as shared
from decompose.report import text
from decompose.runtime.timing import CLOCKS, OPTIMISATIONS, Setup
from decompose.tools.bench.benching import bench


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_job(parser, "bench")
    add_setup(parser)
    parser.add_argument("--plot", metavar="FILE.svg", help="also draw the timings")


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
    found = bench(shared.job_of(arguments), setup_of(arguments), arguments.plot)
    lines = [found.table, *text.warnings(found.report.diagnostics)]
    print(found.json if arguments.json else "\n".join(lines))
    return 0
