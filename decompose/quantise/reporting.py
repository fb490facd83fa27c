"""What the report says of a quantised model."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

from decompose.diagnostics import RangeUnknown
from decompose.quantise.extents import Extent
from decompose.quantise.job import Form
from decompose.quantise.scheme import Precision
from decompose.report.records import Blocker, Quantised
from decompose.report.report import Report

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
    )
    stored = [value.name for value in network.runnable.inputs if value.is_constant]
    interface = (*report.interface, *(f"the input {n!r} is now a constant." for n in stored))
    report = dataclasses.replace(report, quantised=quantised, fragile=(), interface=interface)
    return report.warning_of(_unsampled(form))


def _exceptions(form: Form) -> Iterator[str]:
    plan, counts = form.plan, collections.Counter[tuple[str, str, str]]()
    for node in (node for node in plan.network.computing if node.name in plan.reasons):
        owner = form.roles.owner(node)
        whose = f"of {owner.op}" if owner else "of the model's own"
        counts[whose, plan.scheme.name(plan.of(node)), plan.reasons[node.name]] += 1
    for (whose, name, reason), count in counts.items():
        yield f"{count:,} node{'s' * (count > 1)} {whose} in {name}: {reason}."
    if plan.ranges:
        yield f"{len(plan.ranges):,} masked tensors in range, with the mask just below the rest."


def _unsampled(form: Form) -> Iterator[RangeUnknown]:
    network = form.plan.network
    for name in network.floats(list(network.samples[0])):
        if network.extents[name] == Extent() and network.readers[name]:
            yield RangeUnknown(
                f"the input {name!r} is 0 in every sample, so its range, and those that follow from"
                " it, fit nothing else. Add samples in which it has real values."
            )
