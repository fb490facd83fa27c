"""The tables and plots of docs/results.md, from the figures that docs/figures/ stores.

A table stands between `<!-- NAME -->` and `<!-- end -->`, and its figures are in NAME.json. That
holds `method`, `machine` and `rows`. With `titles`, the rows are lists of finished cells.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import tables

DOCS = Path(__file__).parents[1] / "docs"
TABLES = {
    "sweep": tables.sweep_table,
    "npu": tables.npu_table,
    "fused": tables.fused_table,
    "quantisation": tables.quantisers_table,
    "operators": tables.latency_table,
    "models": tables.models_table,
    "cost": tables.cost_table,
    "weights": tables.weights_table,
    "start": tables.start_table,
    "check": tables.cost_table,
}
PLOTS = {
    "npu": tables.npu_plot,
    "operators": tables.latency_plot,
    "models": tables.latency_plot,
    "cost": tables.cost_plot,
}
_JOINED = {"models": ("optimised", "emulated")}  # further figures of the same rows
_PLACE = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def _stored(name: str, docs: Path) -> dict[str, Any] | None:
    path = docs / "figures" / f"{name}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else None


def _caption(found: dict[str, Any]) -> str:
    machine = found.get("machine") or ", ".join(found[on] for on in ("htp", "rknn") if on in found)
    return f"{found['method']}; {machine}."


def _section(name: str, docs: Path) -> list[str]:
    if (found := _stored(name, docs)) is None:
        return []
    if "titles" in found:
        return [tables.plain_table(found["titles"], found["rows"]), _caption(found)]
    sources = [found, *(_stored(other, docs) for other in _JOINED.get(name, ()))]
    table = TABLES[name](*(source["rows"] for source in sources))
    plot = [f"![The table as bars](figures/{name}.svg)"] * (name in PLOTS)
    return [table, "\n".join(map(_caption, sources)), *plot]


def page(docs: Path = DOCS) -> str:
    def filled(place: re.Match[str]) -> str:
        return "\n\n".join([f"<!-- {place[1]} -->", *_section(place[1], docs), "<!-- end -->"])

    return _PLACE.sub(filled, (docs / "results.md").read_text("utf-8"))


def write(docs: Path = DOCS) -> None:
    for name, plot in PLOTS.items():
        if found := _stored(name, docs):
            (docs / "figures" / f"{name}.svg").write_text(plot(found["rows"], found["method"]))
    (docs / "results.md").write_text(page(docs), "utf-8")
