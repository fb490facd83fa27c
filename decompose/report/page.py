"""A report as one HTML page, with no script and no use of the network."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from decompose.report import sketch, text
from decompose.report.records import Blocker, Finding, Record, Replaced, Simplified, TargetFit

_MAX_LISTED = 200  # groups of a section, and names of a group; the JSON form has them all
_MAX_OPENED = 4
_MAX_BARS = 8


def page(report: Record) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(report.model)} for {escape(report.target)}</title>"
        f"{fragment(report)}</html>"
    )


def fragment(report: Record) -> str:
    """Its styles touch nothing around it, so it can stand in a notebook."""
    check = " ".join(text.checks(report)) or "The whole model was not run."
    opened = len(report.replaced) <= _MAX_OPENED
    returned = report.fits and not report.refusal
    sections = [
        f'<h1 class="{"yes" if returned else "no"}">{escape(text.verdict(report))}</h1>',
        f'<p class="note">{escape(check)} The target\'s facts are {escape(report.evidence)}.</p>',
        _section("What is left", [_blocker(item) for item in report.blockers]),
        _section("Kept on purpose", _bullets(report.kept)),
        _section("Ways out", _bullets(report.ways_out)),
        _section("Warnings", _bullets(text.warnings(report.diagnostics))),
        _section("Changes to the interface", _bullets(report.interface)),
        _section("Found on the toolchain", [_finding(item) for item in report.findings]),
        _section("Running time", _bullets(text.costs(report))),
        _section("Quantising", [*_bullets(text.quantisation(report)), *_error_plot(report)]),
        _section("Simplifications", [_simplified(report.simplified)] * bool(report.simplified)),
        _section("Repairs", _bullets(report.repairs)),
        _section("Replacements", [_replaced(item, opened) for item in report.replaced]),
        _section(
            "Computed ahead of time", _bullets([text.counts(report.folded)] * bool(report.folded))
        ),
        _section(text.REMOVED, _bullets([text.counts(report.removed)] * bool(report.removed))),
        _section("On every shipped target", [_targets(report.targets)] * bool(report.targets)),
    ]
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return f'<style>{style}</style><div class="decompose">{"".join(sections)}</div>'


def _error_plot(report: Record) -> list[str]:
    sources = report.quantised.sources if report.quantised else {}
    rows = [
        (escape(place), f'<meter value="{n:.3f}"></meter> {n:.0%}') for place, n in sources.items()
    ]
    return [_table(("Where the error arises", "Share of its square"), rows)] * bool(rows)


def _section(title: str, items: Sequence[str]) -> str:
    return f"<h2>{title}</h2>{''.join(items[:_MAX_LISTED])}{_more(items)}" if items else ""


def _more(items: Sequence[object]) -> str:
    left = len(items) - _MAX_LISTED
    return f'<p class="note">And {left:,} more, in the JSON report.</p>' if left > 0 else ""


def _bullets(lines: Sequence[str]) -> list[str]:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines[:_MAX_LISTED])
    return [f"<ul>{items}</ul>{_more(lines)}"] if lines else []


def _nodes(names: Sequence[str]) -> str:
    listed = escape(", ".join(names[:_MAX_LISTED]))
    return f'<p class="note">Nodes: <code>{listed}</code></p>{_more(names)}'


def _finding(item: Finding) -> str:
    summary, model = escape(text.finding(item)), escape(item.model)
    return f"<details><summary>{summary}</summary><pre>{model}</pre></details>"


def _blocker(blocker: Blocker) -> str:
    remedy = f"<p>{escape(blocker.remedy)}</p>" if blocker.remedy else ""
    return (
        f"<details open><summary><b>{len(blocker.nodes):,} &times; {escape(blocker.op)}</b>:"
        f" {escape(blocker.reason)}.</summary>{remedy}{_nodes(blocker.nodes)}</details>"
    )


def _replaced(item: Replaced, opened: bool) -> str:
    formulas = (
        f"{escape(f)} <code class='note'>{escape(n)}</code>" for n, f in item.patterns.items()
    )
    before = sketch.svg(item.before) if item.before else escape(item.op)
    after = sketch.svg(item.after) if item.after else _bars(item.new_ops)
    return (
        f"<details{' open' * opened}><summary><b>{len(item.nodes):,} &times; {escape(item.op)}</b>:"
        f" {escape(text.figures(item))}</summary><p>{'<br>'.join(formulas)}</p>"
        f'<div class="pair">{before}<span>&rarr;</span>{after}</div>{_nodes(item.nodes)}</details>'
    )


def _bars(counts: dict[str, int]) -> str:
    most = max(counts.values(), default=1)
    shown = list(counts.items())[:_MAX_BARS]
    rows = [(escape(op), f'<meter value="{n}" max="{most}"></meter> {n:,}') for op, n in shown]
    if rest := sum(counts.values()) - sum(n for _, n in shown):
        rows.append(("others", f"{rest:,}"))
    return f"<div>{_table((), rows)}</div>"


def _simplified(items: Sequence[Simplified]) -> str:
    rows = ((f"{i.count:,}", escape(i.formula), f"{i.gain:,}", escape(i.rule)) for i in items)
    return _table(("Uses", "Form", "Estimated gain", "Rule"), rows)


def _targets(fits: Sequence[TargetFit]) -> str:
    rows = (
        (
            escape(fit.target),
            escape(fit.evidence),
            f'<span class="{"yes" if fit.fits else "no"}">{"fits" if fit.fits else "no"}</span>',
            f"{fit.replaced:,}",
            f"{fit.nodes_after:,}",
            escape(text.counts(fit.blocked)),
        )
        for fit in fits
    )
    return _table(("Target", "Facts", "Verdict", "Replaced", "Nodes, about", "Blocked by"), rows)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(f"<th>{title}</th>" for title in titles)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"
