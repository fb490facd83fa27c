"""Check that two models compute the same thing, or that a toolchain runs a model right."""

from __future__ import annotations

import argparse
import dataclasses
import json

from decompose.cli import arguments as shared
from decompose.cli.toolchains import add_toolchain, toolchain_of
from decompose.errors import DecomposeError
from decompose.formats.base import Document
from decompose.formats.opening import open_model
from decompose.options import Options
from decompose.report import text
from decompose.runtime.toolchain import TIMEOUT_SECONDS, Toolchain
from decompose.verify.comparing import compare_models
from decompose.verify.comparison import Comparison


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("original")
    parser.add_argument("other", nargs="?", help="the one that runs on the toolchain, if given")
    shared.add_interface(parser)
    shared.add_samples(parser)
    add_toolchain(parser, TIMEOUT_SECONDS, required=False)


def run(arguments: argparse.Namespace) -> int:
    toolchain = toolchain_of(arguments)
    if toolchain is None and arguments.other is None:
        raise DecomposeError("give a second model to compare with, or a toolchain with --on")
    last = original = open_model(arguments.original)
    options = shared.options_of(arguments, original)
    checks = []
    if arguments.other is not None:
        last = open_model(arguments.other)
        checks.append(compare_models(original.runnable(), last.runnable(), options))
    if toolchain is not None:
        checks.append(_check_on(toolchain, last, options))
    warnings = tuple(dict.fromkeys(warning for check in checks for warning in check.warnings))
    if arguments.json:
        print(json.dumps(dataclasses.asdict(checks[-1]) | {"warnings": warnings}, indent=2))
    else:
        compared = [text.comparison(check) for check in checks if check.samples]
        print(*compared, *(f"Warning: {warning}" for warning in warnings), sep="\n")
    return 0


def _check_on(toolchain: Toolchain, document: Document, options: Options) -> Comparison:
    from decompose.formats.onnx.document import OnnxDocument
    from decompose.tools.repair.on_device import check_on

    with toolchain:
        if not isinstance(document, OnnxDocument):
            raise DecomposeError(f"the toolchains read ONNX, which {document.label} is not")
        return check_on(toolchain, document.unwrap(), options)
