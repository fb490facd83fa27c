"""decompose rewrite"""

from __future__ import annotations

import argparse

from decompose import driver
from decompose.cli import arguments as shared


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_job(parser, "rewrite")


def run(arguments: argparse.Namespace) -> int:
    _, report = driver.rewrite(shared.job_of(arguments))
    print(report.to_json() if arguments.json else f"{report}\nWrote {arguments.output}.")
    return 0
