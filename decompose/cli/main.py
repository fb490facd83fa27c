"""Exit status: 0 success, 1 does not fit or differs, 2 bad usage or input."""

from __future__ import annotations

import argparse
import importlib
import io
import json
import os
import signal
import sys
import warnings
from collections.abc import Container, Sequence

from decompose.diagnostics import DecomposeWarning
from decompose.errors import DecomposeError, StrictError, UnsupportedError, VerificationError

_COMMANDS = {
    "check": "List what a rewrite would replace and what blocks it. Exit status 1 if"
    " something does.",
    "rewrite": "Rewrite a model for a target, check it, and write it.",
    "split": "Cut a model into parts for the target and parts for the CPU, check the chain,"
    " and write it.",
    "udo": "Generate a vendor's custom-operator files for the nodes that are blocked or kept.",
    "verify": "Check that two models compute the same thing, or that a toolchain runs a model"
    " right.",
    "bench": "Time a model against its rewritten form, and each replaced operator against its"
    " replacement.",
    "targets": "List the shipped targets, or show one.",
    "patterns": "List the operators that have patterns, or show the patterns of some.",
    "probe": "Learn a target file from a real toolchain.",
}


def build_parser(only: Container[str] = _COMMANDS) -> argparse.ArgumentParser:
    """`only` these commands are loaded and get their flags."""
    parser = argparse.ArgumentParser(
        prog="decompose",
        description="Rewrite a model into the operators that a device's converter accepts.",
        epilog=__doc__,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, about in _COMMANDS.items():
        # Without abbreviations, a new flag cannot break a script.
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        if name in only:
            (module := importlib.import_module(f"decompose.cli.{name}")).configure(command)
            command.add_argument("--json", action="store_true", help="print the result as JSON")
            command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it cannot hold every name
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if argv is None else argv
    arguments = build_parser([word for word in words if word in _COMMANDS][:1]).parse_args(words)
    try:
        with warnings.catch_warnings():  # those of reading a target come before any report
            if getattr(arguments, "strict", False):
                warnings.simplefilter("error", DecomposeWarning)
            status = arguments.run(arguments)
        sys.stdout.flush()
        return status
    except (DecomposeError, DecomposeWarning) as caught:
        error = caught if isinstance(caught, DecomposeError) else StrictError(str(caught))
        print(f"decompose: {error}", file=sys.stderr)
        if arguments.json:
            print(_as_json(error))
        return 1 if isinstance(error, UnsupportedError | VerificationError) else 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # the reader, such as head, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _as_json(error: DecomposeError) -> str:
    report = json.loads(error.report.to_json()) if error.report else {}
    return json.dumps(
        report | {"error": str(error), "node": getattr(error, "node", None)}, indent=2
    )
