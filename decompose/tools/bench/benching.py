"""One benchmark from end to end: the driver's rewrite, then timings or a compiler's estimates."""

from __future__ import annotations

import dataclasses
from typing import Any

from decompose.driver import Job
from decompose.errors import DecomposeError
from decompose.files import PathLike
from decompose.formats.onnx.document import OnnxDocument
from decompose.report.report import Report
from decompose.runtime.timing import Setup
from decompose.tools.bench import views
from decompose.tools.bench.estimating import cell, estimate
from decompose.tools.bench.measuring import measure

_PLOT = "a plot"


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """`str` gives the table. `report` has each replacement's slowdown, or its estimate."""

    report: Report
    table: str
    json: str
    svg: str

    def __str__(self) -> str:
        return self.table


def bench(job: Job, setup: Setup, plot: PathLike | None = None) -> Benchmark:
    if not isinstance(source := job.source, OnnxDocument):
        raise DecomposeError(f"bench times ONNX models, which {source.label} is not")
    if plot is not None:
        job.outputs.claim(plot, _PLOT, ".svg")
    compiler, job.toolchain = job.toolchain, None  # it estimates, and runs nothing
    if compiler:
        compiler.require_estimates()
    if job.options.measure is True:
        provider = compiler.spec if compiler else setup.provider
        job.options = dataclasses.replace(job.options, measure=provider)
    with job.running():
        candidate, report = job.rewritten()
        result, fitting = candidate.shipped, candidate.fitting
        assert isinstance(result, OnnxDocument)
        notes: list[dict[str, Any]]
        if compiler:
            with compiler:
                rough = estimate(source, result, fitting, compiler)
            costs = (f"{cell(row.before)} to {cell(row.after)}" for row in rough.operators)
            notes = [{"estimate": f"estimated {rough.unit}: {cost}"} for cost in costs]
            table, json, svg = rough.table(), rough.to_json(), rough.plot()
        else:
            found = measure(source, result, fitting, job.options, setup)
            notes = [{"slowdown": pair.slowdown} for pair in found.operators]
            table, json, svg = views.table(found), found.to_json(), views.plot(found)
        pairs = zip(report.replaced, notes, strict=True)
        replaced = tuple(dataclasses.replace(item, **note) for item, note in pairs)
        report = job.finish(dataclasses.replace(report, replaced=replaced))
        if plot is not None:
            job.outputs.write(plot, _PLOT, svg)
    return Benchmark(report, table, json, svg)
