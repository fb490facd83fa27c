"""From one operator's probes to the alternatives of a target file.

`covering` fits the limits. Here Casts and failures on infinities are set apart from the rest.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from decompose.targets.limits import Limits
from decompose.tools.probe import covering
from decompose.tools.probe.covering import Observation
from decompose.tools.probe.probes import Probe

Pair = tuple[str, int]  # the type that a Cast reads, and the code of the one that it writes
_PLAIN = Limits(min_rank=2, empty=False, dynamic=False)  # a failure here is not one of shape


def learn(observations: Sequence[Observation], caution: int = 1) -> list[Limits]:
    """`caution` multiplies the evidence needed. No alternative means that the operator is out."""
    extreme = [p for p, verdict in observations if verdict.by_values and not p.is_finite]
    ordinary = [(probe, verdict) for probe, verdict in observations if probe not in extreme]
    if observations and observations[0][0].op == "Cast":
        return list(_casts(ordinary, set(map(_pair, extreme)), caution))
    forms = covering.cover(observations, caution)
    wider = covering.cover(ordinary, caution) if extreme else []
    return forms + [dataclasses.replace(form, finite=True) for form in wider if form not in forms]


def _pair(probe: Probe) -> Pair:
    return probe.node.data_type, probe.node.attributes["to"]


def _casts(seen: Sequence[Observation], finite: set[Pair], caution: int) -> Iterator[Limits]:
    """Each pair of types is a kernel of its own, so one says nothing about another."""
    lacking = {_pair(p) for p, v in seen if not v.right and covering.admits(_PLAIN, p)}
    seen = [(probe, verdict) for probe, verdict in seen if _pair(probe) not in lacking]
    for form, only_finite in itertools.product(covering.cover(seen, caution), (False, True)):
        pairs = {_pair(p) for p, verdict in seen if verdict.right and covering.admits(form, p)}
        chosen = sorted(pair for pair in pairs if (pair in finite) == only_finite)
        sources: dict[tuple[int, ...], list[str]] = {}
        for source, group in itertools.groupby(chosen, key=lambda pair: pair[0]):
            sources.setdefault(tuple(code for _, code in group), []).append(source)
        for codes, types in sources.items():
            attributes = {**form.attributes, "to": codes}
            yield dataclasses.replace(
                form, types=tuple(types), attributes=attributes, finite=only_finite
            )
