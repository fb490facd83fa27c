"""What a vendor's compiler says that one rewrite costs: the whole, then each replacement alone."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence

import onnx

from decompose.errors import DecomposeError, Refusal
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir.node import Graph
from decompose.passes.state import Fitting
from decompose.planning.replacement import Replacement
from decompose.planning.tracing import builtin_definition
from decompose.report.describing import grouped
from decompose.report.text import counts
from decompose.runtime.child import Refused
from decompose.runtime.toolchain import Estimate, Toolchain
from decompose.tools.bench.measuring import fused_graph, fused_name
from decompose.tools.bench.plot import Bar, bar_chart
from decompose.tools.bench.results import FORMAT
from decompose.tools.bench.views import aligned
from decompose.weights.stubs import copied


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    before: Estimate | None  # None: the compiler refuses it
    after: Estimate | None

    @property
    def slowdown(self) -> float | None:
        before, after = (side and side.cycles for side in (self.before, self.after))
        return (
            after / before
            if isinstance(before, int) and isinstance(after, int) and before
            else None
        )


@dataclasses.dataclass(frozen=True)
class Estimates:
    target: str
    estimated_by: str
    unit: str
    whole: Row
    operators: tuple[Row, ...]  # in the order of the report's `replaced`

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT} | dataclasses.asdict(self), indent=2)

    def table(self) -> str:
        rows = [("", "original", "rewritten", "ratio")]
        for row in self._rows():
            ratio = "-" if row.slowdown is None else f"{row.slowdown:.2f}"
            rows.append((row.name, cell(row.before), cell(row.after), ratio))
        placed = [(row.name, row.after.on_cpu) for row in self._rows() if row.after]
        notes = (f"On the CPU, in {name}: {_tally(kinds)}." for name, kinds in placed if kinds)
        return "\n".join(
            [f"{self._title}, as estimated by {self.estimated_by}.", *aligned(rows), *notes]
        )

    def plot(self) -> str:
        bars = [(row.name, list(_bars(row))) for row in self._rows()[:20]]
        return bar_chart(self._title, f"Estimated by {self.estimated_by}; nothing ran", bars)

    @property
    def _title(self) -> str:
        return f"{self.whole.name} on {self.target}: {self.unit}"

    def _rows(self) -> list[Row]:
        dearest = sorted(self.operators, key=lambda row: -(row.after.weight if row.after else 0))
        return [dataclasses.replace(self.whole, name="whole model"), *dearest]


def cell(estimate: Estimate | None) -> str:
    if estimate is None:
        return "refused"
    if estimate.cycles is None:
        return f"{estimate.weight:,} of {estimate.layers:,}"
    return f"{estimate.cycles:,}" + f" ({estimate.unpriced:,} unpriced)" * bool(estimate.unpriced)


def _tally(kinds: Sequence[str]) -> str:
    return counts({kind: kinds.count(kind) for kind in kinds})


def _bars(row: Row) -> Iterator[Bar]:
    for series, side in (("original", row.before), ("rewritten", row.after)):
        if side:
            yield Bar(series, side.weight, cell(side))


def estimate(
    source: OnnxDocument, result: OnnxDocument, fitting: Fitting, toolchain: Toolchain
) -> Estimates:
    def asked(model: onnx.ModelProto) -> Estimate | None:
        try:
            return toolchain.estimate(model)
        except Refused:
            return None

    def alone(graph: Graph, owner: OnnxDocument | None = None) -> Estimate | None:
        try:
            return asked((owner or fitting.dialect).export(graph, builtin_definition))
        except Refusal:
            return None

    try:
        after = toolchain.estimate(result.model)
    except Refused as error:
        raise DecomposeError(f"{toolchain.version} refuses the rewritten model: {error}") from error
    pairs: dict[Replacement, list[Estimate | None]] = {
        item: [alone(fused_graph(item), source), alone(item.lowering.graph)]
        for item in fitting.options.progress(fitting.replacements, "estimating")
    }
    operators = []
    for group in grouped(fitting):
        sides = ([pairs[item][side] for item in group for _ in item.nodes] for side in (0, 1))
        operators.append(Row(fused_name(group[0].node), *map(_total, sides)))
    whole = Row(source.label, asked(_with_fixed_shapes(source, result)), after)
    unit = "layers on the CPU" if after.cycles is None else "cycles"
    return Estimates(
        fitting.rules.name, toolchain.version.partition(",")[0], unit, whole, tuple(operators)
    )


def _with_fixed_shapes(source: OnnxDocument, result: OnnxDocument) -> onnx.ModelProto:
    """The original, on the sizes that the rewrite was given."""
    model = copied(source.model)
    fixed = {info.name: info for info in result.model.graph.input}
    for info in model.graph.input:
        info.CopyFrom(fixed.get(info.name, info))
    return model


def _total(estimates: Sequence[Estimate | None]) -> Estimate | None:
    if None in estimates:
        return None
    known = list(filter(None, estimates))
    return Estimate(
        known[0].cycles and sum(item.cycles or 0 for item in known),
        sum(item.unpriced for item in known),
        known[0].layers and sum(item.layers or 0 for item in known),
        [kind for item in known for kind in item.on_cpu],
    )
