"""Check that two models compute the same thing."""

from __future__ import annotations

import argparse
import dataclasses
import json

from decompose.checking.comparing import compare_models
from decompose.cli import arguments as shared
from decompose.formats.opening import open_model
from decompose.reporting import text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("original")
    parser.add_argument("other")
    shared.add_interface(parser)
    shared.add_samples(parser)


def run(arguments: argparse.Namespace) -> int:
    original, other = open_model(arguments.original), open_model(arguments.other)
    options = shared.options_of(arguments, original)
    found = compare_models(original.runnable(), other.runnable(), options)
    lines = [text.comparison(found), *(f"Warning: {warning}" for warning in found.warnings)]
    print(json.dumps(dataclasses.asdict(found), indent=2) if arguments.json else "\n".join(lines))
    return 0
