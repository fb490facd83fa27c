"""A benchmark as a table and as a plot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from decompose.runtime.timing import Latency, Setup
from decompose.tools.bench.plot import Bar, bar_chart
from decompose.tools.bench.results import Benchmark, Pair

_TITLES = ("", "original, ms", "rewritten, ms", "ratio", "nodes", "added weights")
_MAX_PLOTTED = 20


def method(setup: Setup) -> str:
    threads = f"{setup.threads} thread{'s' * (setup.threads > 1)}"
    clock = "processor time" if setup.clock == "cpu" else "wall clock"
    return f"{setup.provider}, {threads}, optimisation {setup.optimisation}, {clock}"


def table(benchmark: Benchmark) -> str:
    whole, pairs = benchmark.whole, _named(benchmark)
    rows = [_TITLES, *((name, *_cells(pair)) for name, pair in pairs)]
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in benchmark.shapes.items())
    lines = [f"{whole.name} on {benchmark.target}: {method(benchmark.setup)}.", f"Inputs: {shapes}"]
    lines += aligned(rows)
    runs = whole.after.latency.runs if whole.after.latency else 0
    lines.append(f"Medians and quartiles; the whole model ran {runs:,} times.")
    if whole.after.peak_bytes is not None:
        before, after = (size(side.peak_bytes) for side in (whole.before, whole.after))
        lines.append(f"Peak memory: {before} before, {after} after.")
    lines += [f"Note on {name}: {note}" for name, pair in pairs for note in pair.notes]
    return "\n".join(lines)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def plot(benchmark: Benchmark) -> str:
    bars = [(name, list(_bars(pair))) for name, pair in _named(benchmark)[:_MAX_PLOTTED]]
    title = f"{benchmark.whole.name} on {benchmark.target}: milliseconds"
    return bar_chart(title, method(benchmark.setup), bars)


def size(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count / 1e6:,.1f} MB" if abs(count) >= 1e5 else f"{count / 1e3:.1f} kB"


def milliseconds(latency: Latency | None) -> str:
    if latency is None:
        return "-"
    median, low, high = map(figure, (latency.median, latency.low, latency.high))
    return f"{median} ({low}-{high})"


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _named(benchmark: Benchmark) -> list[tuple[str, Pair]]:
    """The whole model, then the operators that add the most time."""
    operators = sorted(benchmark.operators, key=lambda pair: -pair.added_milliseconds)
    return [("whole model", benchmark.whole), *((pair.name, pair) for pair in operators)]


def _cells(pair: Pair) -> tuple[str, ...]:
    before, after = pair.before, pair.after
    return (
        milliseconds(before.latency),
        milliseconds(after.latency),
        "-" if pair.slowdown is None else f"{pair.slowdown:.2f}",
        f"{before.nodes:,} -> {after.nodes:,}",
        size(after.weight_bytes - before.weight_bytes),
    )


def _bars(pair: Pair) -> Iterator[Bar]:
    for series, side in (("original", pair.before), ("rewritten", pair.after)):
        if latency := side.latency:
            yield Bar(series, latency.median, figure(latency.median), (latency.low, latency.high))
