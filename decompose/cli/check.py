"""decompose check"""

from __future__ import annotations

import argparse

from decompose import driver
from decompose.cli import arguments as shared


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_job(parser, "analyze")


def run(arguments: argparse.Namespace) -> int:
    report = driver.analyze(shared.job_of(arguments))
    print(report.to_json() if arguments.json else report)
    return 0 if report.fits else 1
