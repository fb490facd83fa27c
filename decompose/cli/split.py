"""Cut a model into parts for the target and parts for the CPU, check the chain, and write it."""

from __future__ import annotations

import argparse
import json

from decompose.cli import arguments as shared
from decompose.cli.toolchains import add_loop, loop_of
from decompose.formats.opening import open_model
from decompose.report import text
from decompose.report.report import Finding
from decompose.tools.split import splitter
from decompose.verify.comparison import Comparison


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_planning(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER")
    shared.add_samples(parser)
    parser.add_argument("--no-verify", dest="verify", action="store_false", help="skip the check")
    add_loop(parser)


def run(arguments: argparse.Namespace) -> int:
    target, model = shared.target_of(arguments), open_model(arguments.model)
    options = shared.options_of(arguments, model)
    chain, checked = splitter.run(model, target, options, arguments.output, loop_of(arguments))
    if arguments.json:
        print(json.dumps(chain.manifest, indent=2))
        return 0
    compared = [text.comparison(checked.whole)] if checked.whole else []
    if "on_toolchain" in chain.manifest:
        compared += [f"Found: {text.finding(Finding(**f))}" for f in chain.manifest["findings"]]
        if (check := Comparison(**chain.manifest["on_toolchain"])).samples:
            compared.append(text.comparison(check))
    warnings = [f"Warning: {warning}" for warning in checked.warnings]
    print(chain, *compared, *warnings, f"Wrote {arguments.output}.", sep="\n")
    return 0
