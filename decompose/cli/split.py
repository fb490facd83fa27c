"""decompose split"""

from __future__ import annotations

import argparse
import json

from decompose.cli import arguments as shared
from decompose.tools.split.splitter import split


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_job(parser, "split")


def run(arguments: argparse.Namespace) -> int:
    chain, lines = split(shared.job_of(arguments))
    lines = [str(chain), *lines, f"Wrote {arguments.output}."]
    print(json.dumps(chain.manifest, indent=2) if arguments.json else "\n".join(lines))
    return 0
