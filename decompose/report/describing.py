"""Building the Report of a fitting."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterator, Mapping

from decompose.authoring import PRICED
from decompose.diagnostics import Approximated, DeviceCaveat, NotQuantised, Unused
from decompose.errors import Remedy, UnsupportedError
from decompose.formats.base import Document
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, flatten, has
from decompose.ir.schema import plain, shown
from decompose.passes.state import Fitting
from decompose.planning.planner import work_in
from decompose.planning.replacement import Replacement
from decompose.report import integers, remedies, text
from decompose.report.causes import root_causes
from decompose.report.costly import costly, left_to_the_cpu
from decompose.report.owners import Owners
from decompose.report.records import Blocker, Estimated, Replaced, Simplified
from decompose.report.report import Report
from decompose.report.rounds import in_one_round
from decompose.report.sketch import sketch
from decompose.report.text import INPUT
from decompose.targets.caveats import caveats_for

_LARGE_NMS = 2000  # nodes


def describe(source: Document, fitting: Fitting, errors: Mapping[Replacement, float]) -> Report:
    """`errors` are those measured for replacements alone."""
    rules, record = fitting.dialect.rules, fitting.interface.record
    blockers = in_one_round(fitting, _blockers)
    stuck = any(blocker.remedy is None for blocker in blockers)
    fragile = tuple(integers.fragile(fitting))
    quantising = fitting.options.quantize or fitting.options.overrides is not None
    return Report(
        model=source.label,
        target=rules.name,
        evidence=rules.facts.evidence,
        fits=fitting.fits,
        nodes_before=fitting.notes.nodes_before,
        nodes_after=sum(1 for _ in fitting.graph.walk()),
        version_before=source.version,
        version_after=fitting.dialect.version,
        replaced=tuple(_replaced(fitting, errors)),
        folded=dict(collections.Counter(plain(n.op) for n in fitting.notes.folded if n.origin)),
        removed=fitting.notes.straightened.removed,
        blockers=blockers,
        ways_out=remedies.ways_out(fitting) if stuck else (),
        kept=tuple(node.label for node in fitting.kept),
        interface=tuple(_interface(fitting)),
        interface_data=record.after(source.interface).as_data() if record else None,
        costly=(
            *costly(fitting),
            *_growth(fitting),
            *left_to_the_cpu(fitting),
            *integers.concessions(fitting.quantisation),
        ),
        repairs=tuple(fitting.notes.repairs),
        simplified=tuple(sorted(_simplified(fitting), key=lambda item: -item.gain)),
        estimate=Estimated(fitting.tally.given, fitting.price, f"the costs of {rules.name}")
        if fitting.fits and all(value.is_static for value in fitting.graph.inputs)
        else None,
        fragile=fragile,
        diagnostics=(
            *map(Unused, fitting.tracer.registry.idle_entries()),
            *_unused(fitting),
            *fitting.notes.diagnostics,
            *_risks(fitting),
            *map(DeviceCaveat, caveats_for(fitting.graph, rules.facts)),
            *integers.assumptions(fitting.quantisation),
            *integers.beyond_the_target(fitting),
            *map(NotQuantised, fragile if rules.facts.integer_only and not quantising else ()),
        ),
    )


def refusal(report: Report) -> UnsupportedError:
    return UnsupportedError(text.refusal(report), report)


def grouped(fitting: Fitting) -> list[list[Replacement]]:
    """The replacements of one operator that the same patterns serve."""
    groups: dict[Hashable, list[Replacement]] = {}
    for item in fitting.replacements:
        groups.setdefault((item.node.op, item.lowering.patterns), []).append(item)
    return list(groups.values())


def _replaced(fitting: Fitting, errors: Mapping[Replacement, float]) -> Iterator[Replaced]:
    for group in grouped(fitting):
        lowering = group[0].lowering
        new_ops: collections.Counter[str] = collections.Counter()
        for item in group:
            for node in item.lowering.graph.nodes:
                new_ops[plain(node.op)] += len(item.nodes)
        checked = all(item in errors for item in group)
        yield Replaced(
            op=shown(group[0].node.op),
            nodes=tuple(shown(node.label) for item in group for node in item.nodes),
            patterns={pattern.name: shown(pattern.formula) for pattern in lowering.patterns},
            new_ops=dict(new_ops.most_common()),
            finite_only=lowering.finite_only,
            stated_error=lowering.error,
            measured_error=max(errors[item] for item in group) if checked else None,
            before=sketch(group[0].original),
            after=sketch(lowering.graph),
        )


def _simplified(fitting: Fitting) -> Iterator[Simplified]:
    for pattern, gains in fitting.tally.gains.items():
        if pattern.purpose in PRICED:
            yield Simplified(pattern.name, pattern.formula, len(gains), sum(map(work_in, gains)))


def _unused(fitting: Fitting) -> Iterator[Unused]:
    """Of an equation, one direction is enough."""
    used = {pattern for item in fitting.replacements for pattern in item.lowering.patterns}
    present = {node.op for node in fitting.graph.walk()}
    for group in (flatten([given]) for given in fitting.options.patterns):
        if used.isdisjoint(group):
            pattern = group[0]
            if pattern in fitting.tracer.refusals:
                why = fitting.tracer.refusals[pattern] or "it stepped aside"
            elif not present.isdisjoint(pattern.ops):
                left = any(node.op in pattern.ops for node in fitting.blocked)
                why = "what it emits has no lowering" if left else "the target takes those nodes"
            elif any(item.node.op in pattern.ops for item in fitting.replacements):
                why = "another form was chosen, as what it emits is dearer or has no lowering"
            else:
                why = f"the model has no {' or '.join(pattern.ops)}"
            yield Unused(f"the pattern {pattern.name} was not used: {why}.")


def _blockers(fitting: Fitting, advice: remedies.Remedies) -> Iterator[Blocker]:
    causes, owners, name = root_causes(fitting), Owners(fitting), fitting.rules.name
    sized = [node for node, refusal in causes.items() if refusal.remedy is Remedy.SHAPES]
    if unpinned := fitting.unpinned or remedies.open_inputs(sized, fitting.graph):
        reason = f"{name} needs fixed shapes, not {', '.join(map(repr, unpinned))}"
        if not fitting.unpinned:
            op, label, why, _ = owners.blamed(sized[0], causes[sized[0]])[0]
            several = f"{len(sized):,} nodes, such as " * (len(sized) > 1)
            reason += f", for {several}{op} {label!r}: {why}"
        names = tuple(value.name or "" for value in unpinned)
        yield Blocker(INPUT, names, reason, advice.pin_shapes(unpinned) + advice.bound_sizes)
        causes = {node: why for node, why in causes.items() if why.remedy is not Remedy.SHAPES}
    groups: dict[tuple[str, str, str | None], list[tuple[Node, str]]] = {}
    reasons: dict[Hashable, str] = {}  # one for a node of the user's, however many parts it has
    for node, refusal in causes.items():
        for op, label, reason, remedy in owners.blamed(node, refusal):
            if reasons.setdefault((op, label, refusal.remedy), reason) == reason:
                groups.setdefault((op, reason, remedy), []).append((node, label))
    for (op, reason, remedy), group in sorted(groups.items(), key=lambda item: not item[0][2]):
        nodes, refusal = [node for node, _ in group], causes[group[0][0]]
        remedy = remedy or advice.of(nodes, refusal, fitting)
        if refusal.remedy is Remedy.SHAPES and remedy is None:
            reason += ", and an earlier node makes it depend on the data"
        yield Blocker(op, tuple(dict.fromkeys(label for _, label in group)), reason, remedy)


def _interface(fitting: Fitting) -> Iterator[str]:
    for value in fitting.interface.pinned:
        now = "a constant" if value.is_constant else repr(value)
        now = "gone, for it is empty" if value.is_constant and 0 in value.shape else now
        yield f"the input {value.name!r} is now {now}."
    for side, value in fitting.interface.retyped:
        if value not in fitting.interface.pinned:
            yield f"the {side} {value.name!r} is now {value!r}."
    if (record := fitting.interface.record) and record.sizes:
        spans = ", ".join(
            f"{name} ({low} to {high})" for name, (low, high) in record.bounds.items()
        )
        yield f"inputs are padded to fixed shapes; the new input {record.sizes!r} gives {spans}."
        if caches := [port.name for port in record.outputs if port.appends_to]:
            yield f"{len(caches)} outputs, from {caches[0]!r} on, hold only their new rows."
    if count := fitting.interface.count:
        yield f"detections have a fixed number of rows; the new output {count.name!r} counts them."
    if proof := fitting.interface.proof:
        listed = fitting.options.max_candidates
        when = "the shortlist of NMS changed nothing" if listed else "all rows had room"
        yield f"the new output {proof.name!r} is true when {when}."


def _growth(fitting: Fitting) -> Iterator[str]:
    searches = [item for item in fitting.replacements if has(item.node.op, Trait.DETECTS)]
    nodes = sum(len(item.lowering.graph.nodes) * len(item.nodes) for item in searches)
    if nodes > _LARGE_NMS and not fitting.options.max_candidates:
        yield (
            f"NMS takes {nodes:,} nodes, which converters are slow to compile. With"
            " max_candidates=1024 (--max-candidates 1024) it takes a few hundred, and a new output"
            " tells when that changed the result."
        )


def _risks(fitting: Fitting) -> Iterator[Approximated]:
    first = {risk: item.node for item in fitting.replacements[::-1] for risk in item.lowering.risks}
    for risk, node in first.items():
        yield Approximated(f"{shown(node.op)} {node.label!r} was replaced although {risk}.")
