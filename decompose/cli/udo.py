"""decompose udo"""

from __future__ import annotations

import argparse
import json

from decompose.cli import arguments as shared
from decompose.diagnostics import DeviceNotRun
from decompose.files import writable_folder
from decompose.report import text
from decompose.targets import vendors
from decompose.tools.custom_ops.extension import Extension
from decompose.tools.custom_ops.package import STEPS


def configure(parser: argparse.ArgumentParser) -> None:
    shared.add_job(parser, "udo")
    parser.add_argument("--for", dest="vendor", required=True, choices=vendors.generators())


def run(arguments: argparse.Namespace) -> int:
    job, folder = shared.job_of(arguments), writable_folder(arguments.output)
    extension = Extension(job.source, job.rules, job.options)
    adjusted, package = vendors.generator(arguments.vendor).generate(extension)
    package.notes += [
        f"the model does not declare what {item.name} gives, so it is taken to be like the first"
        " input. If it is not, declare its type and shape in value_info."
        for item in extension.operators
        if any(use.assumed for use in item.uses)
    ]
    checked, unchecked = extension.checked, map(DeviceNotRun, [*package.notes, *package.warnings])
    with job.running():
        job.warn(diagnostics := [*unchecked, *checked.diagnostics])
        files = package.save(adjusted, folder, job.outputs)
    if arguments.json:
        operators = [
            {"name": item.name, "op": item.op, "nodes": [use.node.label for use in item.uses]}
            for item in extension.operators
        ]
        found = {"operators": operators, "files": files, "steps": package.steps}
        print(json.dumps(found | {"warnings": list(map(str, diagnostics))}, indent=2))
        return 0
    for item in extension.operators:
        print(f"{item.name} stands for {len(item.uses)} x {item.op!r}.")
    if checked.whole:
        print(text.comparison(checked.whole))
    for warning in text.warnings(diagnostics):
        print(warning)
    print(f"Wrote {len(files)} files to {arguments.output}. Next, there, as in {STEPS}:")
    print(*(f"  {step}" for step in package.steps), sep="\n")
    return 0
