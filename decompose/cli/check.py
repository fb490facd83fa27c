"""List what a rewrite would replace and what blocks it. Exit status 1 if something does."""

from __future__ import annotations

import argparse

from decompose import pipeline
from decompose.cli import arguments as shared
from decompose.formats.opening import open_model


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_planning(parser)
    shared.add_report(parser)


def run(arguments: argparse.Namespace) -> int:
    target, model = shared.target_of(arguments), open_model(arguments.model)
    report = pipeline.dry_run(model, target, shared.options_of(arguments, model), arguments.report)
    print(report.to_json() if arguments.json else report)
    return 0 if report.fits else 1
