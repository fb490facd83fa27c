"""Generate a vendor's custom-operator files for the nodes that are blocked or kept."""

from __future__ import annotations

import argparse
import json

from decompose.cli import arguments as shared
from decompose.files import writable_folder
from decompose.formats.opening import open_model
from decompose.report import text
from decompose.targets import vendors
from decompose.tools.custom_ops.extension import Extension
from decompose.tools.custom_ops.package import STEPS


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_planning(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER")
    parser.add_argument("--for", dest="vendor", required=True, choices=vendors.generators())
    shared.add_samples(parser)
    parser.add_argument("--no-verify", dest="verify", action="store_false", help="skip the check")


def run(arguments: argparse.Namespace) -> int:
    target, model = shared.target_of(arguments), open_model(arguments.model)
    folder = writable_folder(arguments.output)
    extension = Extension(model, target, shared.options_of(arguments, model))
    adjusted, package = vendors.generator(arguments.vendor).generate(extension)
    package.notes += [
        f"the model does not declare what {item.name} gives, so it is taken to be like the first"
        " input. If it is not, declare its type and shape in value_info."
        for item in extension.operators
        if any(use.assumed for use in item.uses)
    ]
    files, checked = package.save(adjusted, folder), extension.checked
    warnings = [*package.notes, *package.warnings, *checked.warnings]
    if arguments.json:
        operators = [
            {"name": item.name, "op": item.op, "nodes": [use.node.label for use in item.uses]}
            for item in extension.operators
        ]
        found = {"operators": operators, "files": files, "steps": package.steps}
        print(json.dumps(found | {"warnings": warnings}, indent=2))
        return 0
    for item in extension.operators:
        print(f"{item.name} stands for {len(item.uses)} x {item.op!r}.")
    if checked.whole:
        print(text.comparison(checked.whole))
    for warning in warnings:
        print(f"Warning: {warning}")
    print(f"Wrote {len(files)} files to {arguments.output}. Next, there, as in {STEPS}:")
    print(*(f"  {step}" for step in package.steps), sep="\n")
    return 0
