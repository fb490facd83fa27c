"""Write docs/results.md from the stored figures, after measuring the sections that are named.

python benchmarks/figures.py [all | SECTION ...] [--models FOLDER] [--clock cpu]
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import platform
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import latency
import npu_cycles
import on_npus
import onnxruntime
import own_cost
import peers
import quantisers
import results
from operators import operators
from published import published

from decompose.cli.bench import add_setup, setup_of
from decompose.runtime.timing import Stopwatch
from decompose.tools.bench.views import method

ON_THE_EMULATOR = {"npu": on_npus, "fused": npu_cycles, "quantisation": quantisers}
SECTIONS = "operators", "models", "optimised", "cost", "weights", "start", "check", *ON_THE_EMULATOR


def _rows(
    section: str, arguments: argparse.Namespace, watch: Stopwatch
) -> Iterator[dict[str, Any]]:
    if section == "operators":
        rivals = {"function body": peers.by_function_bodies} | peers.installed()
        return (latency.timed(work, watch, rivals) for work in operators())
    if section in ON_THE_EMULATOR:
        return ON_THE_EMULATOR[section].rows()
    if section == "cost":
        return own_cost.own_cost(arguments.models, arguments.repeats)
    if section == "check":
        return own_cost.check_cost(arguments.repeats)
    if section == "weights":
        return own_cost.weights_cost(arguments.repeats)
    if section == "start":
        return own_cost.start_cost(arguments.repeats)
    return (latency.timed(work, watch, {}) for work in published(arguments.models))


def _machine() -> str:
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    return (
        f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores, load average"
        f" {os.getloadavg()[0]:.1f}; onnxruntime {onnxruntime.__version__}"
    )


def _measure(section: str, arguments: argparse.Namespace) -> dict[str, Any]:
    setup, rows = setup_of(arguments), []
    if section == "optimised":
        setup = dataclasses.replace(setup, optimisation="all")
    for row in _rows(section, arguments, Stopwatch(setup)):
        print(f"{section}: {row['name']}", flush=True)
        rows.append(row)
    how = method(setup) if "tools" in rows[0] else "Processor time"
    how = ON_THE_EMULATOR[section].METHOD if section in ON_THE_EMULATOR else how
    return {"method": how, "machine": _machine(), "rows": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"all, or some of {', '.join(SECTIONS)}")
    add("--models", type=Path, action="append", default=[], help="a folder of NAME.onnx, NAME.npz")
    add("--repeats", type=int, default=3, help="of each timing of the rewriter itself")
    add("--docs", type=Path, default=results.DOCS, help="where to write")
    add_setup(parser)
    arguments = parser.parse_args()
    if strangers := set(arguments.sections) - {"all", *SECTIONS}:
        parser.error(f"there is no section {strangers.pop()}")
    warnings.simplefilter("ignore")
    for section in SECTIONS if "all" in arguments.sections else arguments.sections:
        found = json.dumps(_measure(section, arguments))
        (arguments.docs / "figures" / f"{section}.json").write_text(found + "\n")
    results.write(arguments.docs)


if __name__ == "__main__":
    main()
