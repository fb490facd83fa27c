"""Exit status: 0 success, 1 does not fit or differs, 2 bad usage or input."""

from __future__ import annotations

import argparse
import io
import json
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from decompose.cli import bench, check, patterns, probe, rewrite, split, targets, udo, verify
from decompose.diagnostics import DecomposeWarning
from decompose.errors import DecomposeError, StrictError, UnsupportedError, VerificationError

_COMMANDS = (check, rewrite, split, udo, verify, bench, targets, patterns, probe)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="decompose",
        description="Rewrite a model into the operators that a device's converter accepts.",
        epilog=__doc__,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for module in _COMMANDS:
        name, about = module.__name__.rpartition(".")[2], module.__doc__
        # Without abbreviations, a new flag cannot break a script.
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        module.configure(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it cannot hold every name
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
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
