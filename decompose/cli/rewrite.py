"""Rewrite a model for a target, check it, and write it."""

from __future__ import annotations

import argparse

from decompose import pipeline
from decompose.cli import arguments as shared
from decompose.formats.opening import open_model


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_planning(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE")
    shared.add_samples(parser)
    shared.add_rewriting(parser)
    shared.add_report(parser)


def run(arguments: argparse.Namespace) -> int:
    target, model = shared.target_of(arguments), open_model(arguments.model)
    options = shared.options_of(arguments, model)
    _, report = pipeline.run(model, target, options, arguments.output, arguments.report)
    print(report.to_json() if arguments.json else f"{report}\nWrote {arguments.output}.")
    return 0
