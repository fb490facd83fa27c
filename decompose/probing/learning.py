"""From one operator's probes to the alternatives of a target file.

Types and values are judged here, by table. What is left is a matter of form, which `covering` fits.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from decompose.probing import covering
from decompose.probing.covering import Observation
from decompose.probing.judging import Outcome
from decompose.probing.probes import Probe
from decompose.targets.limits import Limits

Kind = tuple[str, int | None]  # the type of the data, and for a Cast that of the result
_PLAIN = Limits(min_rank=2, empty=False, dynamic=False)  # a failure here is not one of shape


def learn(observations: Sequence[Observation], caution: int = 1) -> list[Limits]:
    """`caution` multiplies the evidence needed. No alternative means that the operator is out."""
    # A converter drops a node that does nothing, and may then refuse the model for being empty.
    telling = [
        (probe, verdict)
        for probe, verdict in observations
        if verdict.outcome in (Outcome.RIGHT, Outcome.WRONG) or not probe.changes_nothing
    ]
    # No limit of form keeps infinities out, though one might dodge these very probes.
    extreme = [p for p, v in telling if v.outcome is Outcome.WRONG and not p.is_finite]
    ordinary = [(probe, verdict) for probe, verdict in telling if probe not in extreme]
    lacking = {
        _kind(probe)
        for probe, verdict in ordinary
        if probe.op == "Cast" and not verdict.right and covering.admits(_PLAIN, probe)
    }
    forms = covering.cover([(p, v) for p, v in ordinary if _kind(p) not in lacking], caution)
    finite = set(map(_kind, extreme))
    if ("float32", None) in finite:  # toolchains compute the other floats in it
        finite |= {("float16", None), ("float64", None)}
    if not finite and not lacking:
        return forms
    return [limits for form in forms for limits in _by_kind(form, lacking, finite, ordinary)]


def _kind(probe: Probe) -> Kind:
    return probe.node.data_type, probe.node.attributes.get("to")


def _by_kind(
    form: Limits, lacking: set[Kind], finite: set[Kind], seen: Sequence[Observation]
) -> Iterator[Limits]:
    """`form` without the kinds that are lacking, and with the finite ones apart."""
    kinds = {_kind(p) for p, verdict in seen if verdict.right and covering.admits(form, p)}
    for only_finite in (False, True):
        results: dict[str, list[int | None]] = {}
        for kind in sorted(kinds - lacking):
            if (kind in finite) == only_finite:
                results.setdefault(kind[0], []).append(kind[1])
        sources: dict[tuple[int | None, ...], list[str]] = {}
        for source, to in results.items():
            sources.setdefault(tuple(to), []).append(source)
        for codes, types in sources.items():
            attributes = dict(form.attributes) | ({} if None in codes else {"to": codes})
            yield dataclasses.replace(
                form, types=form.types and tuple(types), attributes=attributes, finite=only_finite
            )
