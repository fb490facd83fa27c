"""A report as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from decompose.reporting.report import Comparison, Replaced, Report

INPUT = "Input"  # stands for the operator of a blocker that is an input
_MAX_NAMED = 3


def summary(report: Report) -> str:
    lines = [_verdict(report), *_blockers(report)]
    if report.replaced:
        lines += ["Replacements:", *map(_replacement, report.replaced)]
    if report.folded:
        lines.append(f"Computed ahead of time: {_counts(report.folded)}.")
    lines += [f"Interface: {change}" for change in report.interface]
    if report.check:
        lines.append(comparison(report.check))
    return "\n".join(lines + [f"Warning: {warning}" for warning in report.warnings])


def refusal(report: Report) -> str:
    return "\n".join([_verdict(report), *_blockers(report)])


def comparison(check: Comparison) -> str:
    samples = f"{check.samples} sample{'s' * (check.samples != 1)}"
    return f"Checked with {check.engine} on {samples}: largest relative error {check.error:.1e}."


def _verdict(report: Report) -> str:
    if not report.fits:
        count = sum(len(item.nodes) for item in report.blockers if item.op != INPUT)
        nodes = f"{count:,} of {report.nodes_before:,} nodes {'has' if count == 1 else 'have'}"
        why = f"{nodes} no lowering" if count else "its shapes are not fixed"
        return f"{report.model} does not fit {report.target}: {why}."
    versions = dict.fromkeys((report.version_before, report.version_after))
    if not (report.replaced or report.folded or report.interface or len(versions) > 1):
        return f"{report.model} fits {report.target} as it is."
    return (
        f"{report.model} fits {report.target} once rewritten: {report.nodes_before:,} nodes become"
        f" {report.nodes_after:,}, {' to '.join(versions)}."
    )


def _blockers(report: Report) -> Iterator[str]:
    for blocker in report.blockers:
        yield f"  {blocker.op} {_names(blocker.nodes)}: {blocker.reason}."
        if blocker.remedy:
            yield f"    {blocker.remedy}"


def _replacement(item: Replaced) -> str:
    formula = next(iter(item.patterns.values()))
    notes = [f"{sum(item.new_ops.values()):,} nodes"]
    if item.measured_error is not None:
        notes.append(f"error {item.measured_error:.0e}")
    if item.finite_only:
        notes.append("for finite values only")
    return f"  {len(item.nodes)} x {item.op}: {formula} [{', '.join(notes)}]"


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(map(repr, names[:_MAX_NAMED])) + more


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} x {op}" for op, count in counts.items())
