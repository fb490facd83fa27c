"""decompose verify"""

from __future__ import annotations

import argparse
import dataclasses
import json

from decompose.cli import arguments as shared
from decompose.cli.toolchains import add_toolchain
from decompose.device.on_toolchain import check_on
from decompose.driver import warn
from decompose.errors import DecomposeError
from decompose.formats.opening import open_model
from decompose.report import text
from decompose.report.report import as_data
from decompose.verify.comparing import compare_models


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("original")
    parser.add_argument("other", nargs="?", help="the one that runs on the toolchain, if given")
    shared.add_options(parser, "compare")
    add_toolchain(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.on is None and arguments.command_line is None and arguments.other is None:
        raise DecomposeError("give a second model to compare with, or a toolchain with --on")
    last = original = open_model(arguments.original)
    options = shared.options_of(arguments, original)
    checks, lines = [], []
    if arguments.other is not None:
        last = open_model(arguments.other)
        checks.append(compare_models(original, last, options))
        lines.append(text.comparison(checks[-1]))
    if options.on is not None:
        with options.on:
            checks.append(check_on(options.on, original, last, options))
        lines += [text.on_device(checks[-1])] * bool(checks[-1].samples)
    diagnostics = tuple(dict.fromkeys(item for check in checks for item in check.diagnostics))
    warn(diagnostics, options, None)
    found = as_data(dataclasses.replace(checks[-1], diagnostics=diagnostics))
    lines += text.warnings(diagnostics)
    print(json.dumps(found, indent=2) if arguments.json else "\n".join(lines))
    return 0
