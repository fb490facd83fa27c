"""Measured rows as Markdown tables and SVG plots."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from decompose.runtime.timing import Latency
from decompose.tools.bench.plot import Bar, bar_chart
from decompose.tools.bench.views import figure, milliseconds
from decompose.verify.accuracy import percent

Rows = Sequence[dict[str, Any]]
_LONGEST_RATIO = 6


def latency_table(rows: Rows) -> str:
    peers = [name for name in rows[0]["tools"] if name != "decompose"]
    lines = []
    for row in rows:
        ours = row["tools"]["decompose"]
        times = [milliseconds(Latency(**ours[side])) for side in ("before", "after")]
        ratio, theirs = ours["ratio"], [_peer(row["tools"][name]) for name in peers]
        lines.append([row["name"], *times, f"{ours['nodes']:,}", f"**{ratio:.2f}**", *theirs])
    return _table(["", "Original, ms", "Rewritten, ms", "Nodes", "Ratio", *peers], lines)


def models_table(plain: Rows, optimised: Rows, emulated: Rows) -> str:
    columns = [{r["name"]: r["tools"]["decompose"] for r in rows} for rows in (plain, optimised)]
    errors = {row["name"]: f"{row['error']:.2%}" for row in emulated}
    lines = [
        [
            name,
            figure(ours["before"]["median"]),
            f"{ours['nodes']:,}",
            *(f"**{own[name]['ratio']:.2f}**" if name in own else "-" for own in columns),
            errors.get(name, "-"),
        ]
        for name, ours in columns[0].items()
    ]
    means = (statistics.geometric_mean(own["ratio"] for own in each.values()) for each in columns)
    lines.append(["Geometric mean", "", "", *(f"**{mean:.2f}**" for mean in means)])
    titles = ["", "Original, ms", "Nodes", "Ratio", "With optimisation", "Off on the HTP"]
    return _table(titles, lines)


def plain_table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return _table(titles, ([str(cell) for cell in row] for row in rows))


def _peer(found: dict[str, Any] | None) -> str:
    if found is None:
        return "-"
    outside = found["outside_core"]
    return f"{found['ratio']:.2f}" + f" (needs {', '.join(outside)})" * bool(outside)


def latency_plot(rows: Rows, method: str) -> str:
    groups = []
    for row in rows:
        ratios = {name: found["ratio"] for name, found in row["tools"].items() if found}
        groups.append((row["name"], [Bar(n, r, figure(r)) for n, r in ratios.items()]))
    return bar_chart("Latency on core, over the original's", method, groups, _LONGEST_RATIO)


def cost_table(rows: Rows) -> str:
    jobs = list(dict.fromkeys(job for row in rows for job in row["jobs"]))
    compared = "graphsurgeon" in jobs
    lines = [
        [
            row["name"],
            *(_cost(row["jobs"], job) for job in jobs),
            *[_shares(row["jobs"])] * compared,
        ]
        for row in rows
    ]
    return _table(["", *jobs, *["Over graphsurgeon: time, memory"] * compared], lines)


def _cost(jobs: dict[str, Any], job: str) -> str:
    if (found := jobs.get(job)) is None:
        return "failed" if job in jobs else ""
    return f"{found['seconds']:.2f} s, {found['bytes'] / 1e6:,.0f} MB"


def _shares(jobs: dict[str, Any]) -> str:
    ours, theirs = jobs.get("decompose"), jobs.get("graphsurgeon")
    return (
        ", ".join(f"**{ours[key] / theirs[key]:.2f}**" for key in ours) if ours and theirs else ""
    )


def weights_table(rows: Rows) -> str:
    def cells(row: dict[str, Any], job: str) -> list[str]:
        if (found := row["jobs"][job]) is None:
            return ["failed", ""]
        time, memory = found["seconds"] / row["jobs"]["graphsurgeon"]["seconds"], found["bytes"]
        return [
            f"**{time:.1f}** ({found['seconds']:.2f} s)",
            f"**{memory / row['bytes']:.1f}** ({memory / 1e6:,.0f} MB)",
        ]

    titles = [f"{row['name']}: {what}" for row in rows for what in ("time", "memory")]
    lines = ([job, *(cell for row in rows for cell in cells(row, job))] for job in rows[0]["jobs"])
    return _table(["", *titles], lines)


def start_table(rows: Rows) -> str:
    lines = (
        [
            f"`{row['name']}`",
            f"{row['seconds']:.2f}",
            f"**{row['seconds'] / rows[0]['seconds']:.1f}**",
        ]
        for row in rows
    )
    return _table(["", "Seconds", "Over the first"], lines)


def cost_plot(rows: Rows, _method: str) -> str:
    groups = [
        (
            row["name"],
            [Bar(job, c["seconds"], figure(c["seconds"])) for job, c in row["jobs"].items() if c],
        )
        for row in rows
    ]
    return bar_chart("The rewriter's own time, check off", "processor seconds", groups, 20)


def _best_peer(found: dict[str, Any]) -> int | None:
    priced = (own.get("cycles") for tool, own in found.items() if tool != "decompose")
    return min(filter(None, priced), default=None)


def _speed_up(found: dict[str, Any]) -> float | None:
    best, ours = _best_peer(found), found["decompose"].get("cycles")
    return best / ours if best and ours else None


def _cycles(found: dict[str, Any]) -> str:
    if "refused" in found:
        return "refused"
    return f"{found['cycles'] / 1000:,.0f}" + f" ({found['unpriced']})" * bool(found["unpriced"])


def npu_table(rows: Rows) -> str:
    def layers(found: dict[str, Any]) -> str:
        return "fails" if "refused" in found else str(len(found["on_cpu"]))

    def cells(found: dict[str, Any]) -> list[str]:
        best, ratio, error = _best_peer(found), _speed_up(found), found["decompose"].get("error")
        peer = next(own for own in found.values() if own.get("cycles") == best) if best else None
        return [
            _cycles(peer) if peer else "refused",
            _cycles(found["decompose"]) + ("" if error is None else f", {error:.1%}"),
            f"**{ratio:.2f}**" if ratio else "-",
        ]

    lines = [
        [
            row["name"],
            *cells(row["float16"]),
            *cells(row["uint16"]),
            ", ".join(map(layers, row["rknn"].values())),
        ]
        for row in rows
    ]
    titles, means = [""], ["Geometric mean"]
    for precision in ("float16", "uint16"):
        ratios = [ratio for row in rows if (ratio := _speed_up(row[precision]))]
        titles += [f"{precision}: best peer", "decompose, and its error", "Speed-up"]
        means += ["", "", f"**{statistics.geometric_mean(ratios):.2f}** of {len(ratios)}"]
    return _table([*titles, "Layers on the RK3588's CPU: before, after"], [*lines, means])


def fused_table(rows: Rows) -> str:
    def line(name: str, fused: dict[str, Any], decomposed: dict[str, Any]) -> list[str]:
        priced = "cycles" in fused and "cycles" in decomposed
        ratio = f"**{decomposed['cycles'] / fused['cycles']:.1f}**" if priced else "-"
        return [name, _cycles(fused), _cycles(decomposed), ratio]

    return _table(["", "Fused", "Decomposed", "Ratio"], (line(**row) for row in rows))


def quantisers_table(rows: Rows) -> str:
    def cell(found: dict[str, Any]) -> str:
        if "error" not in found:
            return "fails"
        return (
            f"{found['error']:.1%}; {found['wide']:.0%}; {_cycles(found)}; {found['seconds']:.0f} s"
        )

    def ratio(tools: dict[str, Any]) -> float | None:
        *theirs, ours = (found.get("error") for found in tools.values())
        return ours / min(filter(None, theirs)) if ours and any(theirs) else None

    pairs = [(row["name"], kind, row[kind]) for row in rows for kind in ("uint8", "uint16")]
    lines = [
        [name, kind, *map(cell, tools.values()), f"**{own:.2f}**" if (own := ratio(tools)) else "-"]
        for name, kind, tools in pairs
    ]
    for kind in ("uint8", "uint16"):
        ratios = [own for _, other, tools in pairs if other == kind and (own := ratio(tools))]
        mean = f"**{statistics.geometric_mean(ratios):.2f}**"
        lines.append([f"Geometric mean of {len(ratios)}", kind, *[""] * len(pairs[0][2]), mean])
    return _table(["Network", "Type", *pairs[0][2], "Our error over the better peer's"], lines)


def npu_plot(rows: Rows, _method: str) -> str:
    def bar(precision: str, found: dict[str, Any]) -> Bar:
        if ratio := _speed_up(found):
            return Bar(precision, ratio, figure(ratio))
        return Bar(
            precision, 0, "no peer compiles" if "cycles" in found["decompose"] else "refused"
        )

    groups = [(row["name"], [bar(p, row[p]) for p in ("float16", "uint16")]) for row in rows]
    beside = (
        "times the best of as given, onnxslim and qnn_preprocess_model, by the compiler's cycles"
    )
    return bar_chart("Speed on Qualcomm's NPU after one call", beside, groups, 5)


def sweep_table(rows: Rows) -> str:
    def cell(found: dict[str, Any] | None) -> str:
        if not found or "failure" in found:
            return f"**{found['failure']}**" if found else "not run"
        text = percent(found["error"])
        if "boxes" in found:
            more = found["given"] - found["found"]
            text += f", {found['found']} of {found['boxes']} boxes" + f" and {more} more" * (
                more > 0
            )
        return text if found["right"] else f"**wrong: {text}**"

    toolchains = {"htp": "`snpe`, on the HTP emulator", "rknn": "`rknn`, in its simulator"}
    lines = [
        [row["name"], row["maker"], row["weights"], *(cell(row.get(on)) for on in toolchains)]
        for row in rows
    ]
    right = (sum(row.get(on, {}).get("right", False) for row in rows) for on in toolchains)
    lines.append(["Right", "", "", *(f"**{count} of {len(rows)}**" for count in right)])
    return _table(["", "Exporter", "Weights", *toolchains.values()], lines)


def _table(titles: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    padded = ([*line, *[""] * (len(titles) - len(line))] for line in lines)
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in (titles, ["---"] * len(titles), *padded)
    )
