"""A report as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from decompose.report.records import Comparison, Finding, Record, Replaced

INPUT, OUTPUT = "Input", "Output"  # in place of the operator, for a blocker that is one
_MAX_NAMED, _MAX_REPAIRS = 3, 8
VERBS = {"refused": "refuses", "crashed": "crashes on", "wrong": "is wrong on"}
REMOVED = "Inlined, unrolled or dropped"


def summary(report: Record) -> str:
    lines = [verdict(report), *_blockers(report)]
    if report.replaced:
        lines += ["Replacements:", *map(_replacement, report.replaced)]
    lines += [f"Repaired: {repair}" for repair in report.repairs[:_MAX_REPAIRS]]
    if (more := len(report.repairs) - _MAX_REPAIRS) > 0:
        lines.append(f"Repaired: {more:,} more, which --report lists.")
    if places := sum(item.count for item in report.simplified):
        lines.append(f"Simplified in {places:,} place{'s' * (places > 1)}, which --report lists.")
    lines += [f"Cost: {note}" for note in costs(report)]
    lines += [f"Quantising: {note}" for note in quantisation(report)]
    lines += [f"Found: {finding(item)}" for item in report.findings]
    if report.folded:
        lines.append(f"Computed ahead of time: {counts(report.folded)}.")
    if report.removed:
        lines.append(f"{REMOVED}: {counts(report.removed)}.")
    if report.kept:
        lines.append(f"Kept on purpose: {names(report.kept)}.")
    lines += [f"Interface: {change}" for change in report.interface]
    lines += checks(report)
    return "\n".join(lines + warnings(report.diagnostics))


def costs(report: Record) -> list[str]:
    if (found := report.estimate) is None or found.before == found.after:
        return list(report.costly)
    work = f"{found.after:,}, and the model as given is refused"
    if found.before:
        work = (
            f"{found.after / found.before:.2f} times the work, {found.after:,} for {found.before:,}"
        )
    return [f"by {found.by}, {work}.", *report.costly]


def checks(report: Record) -> list[str]:
    before = "Before quantising: " * bool(report.quantised)
    lines = [before + comparison(report.check)] if report.check else []
    devices = (None if report.quantised else report.simulated, report.on_toolchain)
    lines += [on_device(check) for check in devices if check and check.samples]
    return lines + [f"Refused: {report.refusal}"] * bool(report.refusal)


def warnings(diagnostics: Iterable[Warning]) -> list[str]:
    return [f"Warning ({type(item).__name__}): {item}" for item in diagnostics]


def refusal(report: Record) -> str:
    return "\n".join([verdict(report), *_blockers(report)])


def comparison(check: Comparison) -> str:
    error = f"largest relative error {check.error:.1e}"
    return f"Checked with {check.engine} on {_samples(check)}: {error}."


def on_device(check: Comparison) -> str:
    return f"In {check.engine}, on {_samples(check)}: off by {check.error:.2%} (root mean square)."


def _samples(check: Comparison) -> str:
    return f"{check.samples:,} sample{'s' * (check.samples != 1)}"


def quantisation(report: Record) -> list[str]:
    if (done := report.quantised) is None:
        return list(report.fragile)
    types = ", ".join(f"{count:,} in {name}" for name, count in done.nodes.items())
    types += f"; {done.wide_share:.0%} of the elements are wider" * bool(done.wide_share)
    apart = f", {done.held_out:,} of them held out" * bool(done.held_out)
    notes = [f"of the nodes, {types}. Calibrated on {done.samples:,} samples{apart}."]
    notes += done.exceptions
    if done.errors:
        plain = done.plain_errors.values()
        beside = f"is off by {max(plain):.2%}" if plain else "does not run"
        notes.append(
            f"the worst output is off by {max(done.errors.values()):.2%}; the original with"
            f" every node in {done.type} {beside}."
        )
    return notes


def finding(item: Finding) -> str:
    entries = " and ".join(map(repr, (*item.exclude, *item.avoid)))
    entries += " and ".join(f"quantised {entry}" for entry in item.float_only)
    cure = f" The rewrite now does without {entries}." if entries else ""
    return f"{item.toolchain} {VERBS[item.outcome]} {names(item.nodes)}: {item.detail}.{cure}"


def verdict(report: Record) -> str:
    if not report.fits:
        inner = (item for item in report.blockers if item.op not in (INPUT, OUTPUT))
        count = len({(item.op, label) for item in inner for label in item.nodes})
        total = report.nodes_before if count <= report.nodes_before else report.nodes_after
        nodes = f"{count:,} of {total:,} nodes {'has' if count == 1 else 'have'}"
        why = f"{nodes} no lowering" if count else "its inputs or outputs must change"
        if not count and any("needs fixed shapes" in item.reason for item in report.blockers):
            why = "its shapes are not fixed"
        return f"{report.model} does not fit {report.target}: {why}."
    if report.refusal:
        return f"{report.model} fits {report.target}, and is refused."
    fits = f"{report.model} fits {report.target}{' but for the kept nodes' * bool(report.kept)}"
    versions = dict.fromkeys((report.version_before, report.version_after))
    same = len(versions) == 1 and report.nodes_before == report.nodes_after
    changes = (report.replaced, report.folded, report.removed, report.interface, report.repairs)
    if not any((*changes, report.quantised, report.simplified)) and same:
        return f"{fits} as it is."
    become = "node becomes" if report.nodes_before == 1 else "nodes become"
    change = f"{report.nodes_before:,} {become} {report.nodes_after:,}"
    return f"{fits} once rewritten: {change}, {' to '.join(versions)}."


def _blockers(report: Record) -> Iterator[str]:
    for blocker in report.blockers:
        yield f"  {blocker.op} {names(blocker.nodes)}: {blocker.reason}."
        if blocker.remedy:
            yield f"    {blocker.remedy}"
    if report.ways_out:
        yield from ("Ways out:", *(f"  {way}" for way in report.ways_out))


def _replacement(item: Replaced) -> str:
    first, *further = item.patterns.values()
    formula = first.rstrip(".") + ", which is lowered in turn" * bool(further)
    return f"  {len(item.nodes)} x {item.op}: {formula} [{figures(item)}]"


def figures(item: Replaced) -> str:
    notes = [f"{sum(item.new_ops.values()):,} nodes"]
    if item.measured_error is not None:
        notes.append(f"error {item.measured_error:.0e}" if item.measured_error else "no error")
    if item.stated_error:
        notes.append(f"stated bound {item.stated_error:.0e}")
    if item.finite_only:
        notes.append("for finite values only")
    if item.slowdown is not None:
        notes.append(f"{item.slowdown:.1f} times the latency")
    return ", ".join(filter(None, [*notes, item.estimate]))


def names(labels: Sequence[str]) -> str:
    more = f" and {len(labels) - _MAX_NAMED:,} more" if len(labels) > _MAX_NAMED else ""
    return ", ".join(map(repr, labels[:_MAX_NAMED])) + more


def counts(by_op: dict[str, int]) -> str:
    return ", ".join(f"{count:,} x {op}" for op, count in by_op.items())
