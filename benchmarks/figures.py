"""Measure the figures of the manual, and write them in place.

python benchmarks/figures.py [SECTION ...] [--models FOLDER] [--clock cpu]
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
import on_npus
import onnxruntime
import own_cost
import peers
import quantisers
import tables
from operators import operators
from published import published

from decompose.cli.bench import add_setup, setup_of
from decompose.runtime.timing import Stopwatch
from decompose.tools.bench.views import method

SECTIONS = {
    "operators": (tables.latency_table, tables.latency_plot),
    "models": (tables.latency_table, tables.latency_plot),
    "optimised": (tables.latency_table, None),
    "cost": (tables.cost_table, tables.cost_plot),
    "weights": (tables.weights_table, None),
    "start": (tables.start_table, None),
    "check": (tables.cost_table, None),
    "npu": (tables.npu_table, tables.npu_plot),
    "quantisation": (tables.quantisers_table, None),
}
ON_THE_EMULATOR = {"npu": on_npus, "quantisation": quantisers}  # each has a page of its name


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


def _publish(section: str, found: dict[str, Any], docs: Path) -> None:
    table, plot = SECTIONS[section]
    (folder := docs / "figures").mkdir(parents=True, exist_ok=True)
    (folder / f"{section}.json").write_text(json.dumps(found) + "\n")
    parts = [table(found["rows"]), f"{found['method']}; {found['machine']}."]
    if plot:
        (folder / f"{section}.svg").write_text(plot(found["rows"], found["method"]))
        parts.append(f"![The table above as bars](figures/{section}.svg)")
    print(text := "\n\n".join(parts))
    if (
        page := docs / (f"{section}.md" if section in ON_THE_EMULATOR else "benchmarks.md")
    ).exists():
        between = re.compile(rf"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
        page.write_text(between.sub(lambda m: f"{m[1]}\n{text}\n\n{m[2]}", page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "sections",
        nargs="*",
        metavar="SECTION",
        help=f"of {', '.join(SECTIONS)}; all but the last two by default",
    )
    add("--models", type=Path, action="append", default=[], help="a folder of NAME.onnx, NAME.npz")
    add("--repeats", type=int, default=3, help="of each timing of the rewriter itself")
    add("--docs", type=Path, default=Path(__file__).parent.parent / "docs", help="where to write")
    add_setup(parser)
    arguments = parser.parse_args()
    if strangers := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {strangers.pop()}")
    warnings.simplefilter("ignore")
    for section in arguments.sections or [own for own in SECTIONS if own not in ON_THE_EMULATOR]:
        _publish(section, _measure(section, arguments), arguments.docs)


if __name__ == "__main__":
    main()
