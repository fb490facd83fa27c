"""What the report says of a quantised model."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

from decompose.diagnostics import RangeUnknown
from decompose.quantise.job import Form
from decompose.quantise.network import held_out
from decompose.quantise.plan import Plan
from decompose.quantise.roles import owner_of
from decompose.quantise.scheme import Precision
from decompose.report.records import Blocker, Quantised
from decompose.report.report import Report

_SOURCES = 12
Errors = dict[str, float]


def refused(report: Report, form: Form) -> Report:
    labels: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
    for (op, label), refusal in form.blocked().items():
        labels[op, refusal.reason].append(label)
    remedy = "Run it on the CPU: split(keep=[...]) (decompose split --keep), and quantise the rest."
    blockers = (Blocker(op, tuple(nodes), why, remedy) for (op, why), nodes in labels.items())
    return dataclasses.replace(report, fits=False, blockers=tuple(blockers))


def foreseen(report: Report, form: Form) -> Report:
    """For a model that another quantiser is to take, with our overrides."""
    notes = tuple(f"the overrides keep {note}" for note in _exceptions(form))
    return dataclasses.replace(report, fragile=notes).warning_of(_unsampled(form))


def described(report: Report, form: Form, errors: Errors) -> Report:
    """The errors are by output."""
    plan, network = form.plan, form.plan.network
    counts = collections.Counter(plan.scheme.name(plan.of(node)) for node in network.computing)
    quantised = Quantised(
        plan.scheme.codes[Precision.ASKED],
        len(network.samples),
        dict(counts),
        tuple(_exceptions(form)),
        errors,
        form.plain_errors(),
        len(held_out(len(network.samples))),
        _wide_share(plan),
        _sources(form),
    )
    stored = (f"the input {name!r} is now a constant." for name in network.defaults)
    interface = (*report.interface, *stored)
    report = dataclasses.replace(report, quantised=quantised, fragile=(), interface=interface)
    return report.warning_of(_unsampled(form))


def _wide_share(plan: Plan) -> float:
    network, asked, elements = plan.network, plan.scheme.name(Precision.ASKED), [0, 0]
    for node in network.computing:
        sizes = (network.sizes.get(v, v).known_elements for v in network.floats(node.results))
        elements[plan.scheme.name(plan.of(node)) != asked] += sum(sizes)
    return elements[1] / (sum(elements) or 1)


def _sources(form: Form) -> dict[str, float]:
    """By the user's nodes, the worst first."""
    found, total = collections.defaultdict[str, float](float), sum(form.harms.values())
    for site, harm in form.harms.items():
        op, label = owner_of(site.nodes[0])
        found[f"{'result' if site.value else 'constants'} of {op} {label}"] += harm / (total or 1)
    return dict(sorted(found.items(), key=lambda item: -item[1])[:_SOURCES])


def _exceptions(form: Form) -> Iterator[str]:
    plan, counts = form.plan, collections.Counter[tuple[str, str, str]]()
    for node in (node for node in plan.network.computing if node in plan.reasons):
        whose = f"of {owner_of(node)[0]}" if node.source else "of the model's own"
        name = plan.scheme.name(plan.of(node))
        name += ", with 16-bit weights" * (plan.of(node) is Precision.FULL)
        counts[whose, name, plan.reasons[node]] += 1
    for (whose, name, reason), count in counts.items():
        yield f"{count:,} node{'s' * (count > 1)} {whose} in {name}: {reason}."
    if plan.book.given:
        yield f"{len(plan.book.given):,} masked tensors, with the mask just below the rest."


def _unsampled(form: Form) -> Iterator[RangeUnknown]:
    network = form.plan.network
    for value in network.floats(network.graph.inputs):
        if not network.extents[value].peak and network.links.readers(value):
            yield RangeUnknown(
                f"the input {value.name!r} is 0 in every sample, so its range, and those that"
                " follow from it, fit nothing else. Add samples in which it has real values."
            )
