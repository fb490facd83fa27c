"""The flags that choose a real toolchain."""

from __future__ import annotations

import argparse

from decompose.errors import DecomposeError
from decompose.runtime.toolchain import Toolchain
from decompose.targets import vendors


def add_toolchain(
    parser: argparse.ArgumentParser, timeout: float | None = None, required: bool = False
) -> None:
    names = ", ".join(name for name in vendors.adapters() if name != "command")
    add = parser.add_mutually_exclusive_group(required=required).add_argument
    add("--on", metavar="TOOLCHAIN[:DEVICE]", help=f"one of {names}")
    about = "any converter, with {model}; to have results compared, also {inputs} and {outputs}"
    add("--command", dest="command_line", metavar="COMMAND", help=about)
    add = parser.add_argument
    add("--python", metavar="PATH", help="the interpreter in which the toolchain is installed")
    add("--float16", action="store_true", help="the toolchain computes in float16")
    add("--timeout", type=float, default=timeout, metavar="SECONDS", help="for one model")


def toolchain_of(arguments: argparse.Namespace) -> Toolchain | None:
    if arguments.on is None and arguments.command_line is None:
        for flag in (flag for flag in ("python", "float16") if getattr(arguments, flag)):
            raise DecomposeError(f"--{flag} needs a toolchain: give --on or --command")
        return None
    name = f"command:{arguments.command_line}" if arguments.on is None else arguments.on
    return Toolchain(name, arguments.python, arguments.timeout, arguments.float16)
