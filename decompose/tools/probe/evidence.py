"""All that has been seen of a toolchain, and the target file that follows from it."""

from __future__ import annotations

import collections
import dataclasses
import types
from collections.abc import Iterable
from typing import Any

from decompose.device.verdicts import Outcome, Verdict
from decompose.planning.registry import Use
from decompose.targets import saving
from decompose.targets.files import FORMAT, Facts
from decompose.targets.limits import Limits
from decompose.targets.target import Target
from decompose.tools.probe import covering, learning
from decompose.tools.probe.covering import Observation
from decompose.tools.probe.probes import Probe


@dataclasses.dataclass
class Evidence:
    name: str
    facts: Facts
    observations: dict[str, list[Observation]] = dataclasses.field(default_factory=dict)
    erratic: set[str] = dataclasses.field(default_factory=set)  # new probes keep being wrong
    avoided: dict[Use, str] = dataclasses.field(default_factory=dict)  # with what went wrong
    _learnt: dict[str, list[Limits]] = dataclasses.field(default_factory=dict)

    def add(self, probe: Probe, verdict: Verdict) -> None:
        self.observations.setdefault(probe.op, []).append((probe, verdict))
        self._learnt.pop(probe.op, None)

    def distrust(self, op: str) -> None:
        self.erratic.add(op)
        self._learnt.pop(op, None)

    def limits(self, op: str) -> list[Limits]:
        if op not in self._learnt:
            caution = 3 if op in self.erratic else 1
            telling = [item for item in self.observations.get(op, ()) if self.is_telling(*item)]
            self._learnt[op] = learning.learn(telling, caution)
        return self._learnt[op]

    def is_telling(self, probe: Probe, verdict: Verdict) -> bool:
        """Whether it says something about the operator that the facts do not."""
        # A converter drops a node that does nothing, and may then refuse the model for being empty.
        dropped = probe.changes_nothing and verdict.outcome not in (Outcome.RIGHT, Outcome.WRONG)
        return not dropped and self._is_within_facts(probe)

    def _is_within_facts(self, probe: Probe) -> bool:
        whole = Limits(max_rank=self.facts.max_rank, dynamic=not self.facts.static_shapes)
        return covering.admits(whole, probe)

    def admits(self, probe: Probe) -> bool:
        return self._is_within_facts(probe) and any(
            covering.admits(limits, probe) for limits in self.limits(probe.op)
        )

    def target(self, *avoided: Use) -> Target:
        target = Target(self.name, ())
        limits = {op: tuple(self.limits(op)) for op in self.observations if self.limits(op)}
        target._facts = dataclasses.replace(
            self.facts, avoid=tuple(_entries([*self.avoided, *avoided]))
        )
        target._limits = types.MappingProxyType(limits)
        return target

    def counts(self, *ops: str) -> dict[str, int]:
        seen = (v.outcome for op in ops or self.observations for _, v in self.observations[op])
        counted = collections.Counter(seen)
        return {str(outcome): counted[outcome] for outcome in Outcome}

    def as_toml(self) -> str:
        """Each operator follows a comment with its counts and its first wrong answer."""
        unstated = vars(Facts())
        table = {"format": FORMAT} | {k: v for k, v in vars(self.facts).items() if v != unstated[k]}
        if avoided := _entries(self.avoided).items():
            table["avoid"] = [saving.Noted(entry, self.avoided[use]) for entry, use in avoided]
        if faults := self.facts.wrong_values:
            table["wrong_values"] = [
                {"op": f.op, "between": [f.low, f.high], "gives": f.value} for f in faults
            ]
        taken = [op for op in sorted(self.observations) if self.limits(op)]
        left = "".join(map(self._remark, sorted(self.observations.keys() - taken)))
        sections = [saving.as_toml(table), *([f"# Left out:\n{left}"] if left else [])]
        for op in taken:
            header = f"[[ops.{saving.bare(op)}]]"
            forms = (saving.section(header, _stated(limits)) for limits in self.limits(op))
            sections.append(self._remark(op) + "\n".join(forms))
        return "\n".join(sections)

    def _remark(self, op: str) -> str:
        remark = f"{op}: {tally(self.counts(op))}."
        wrong = [(p, v) for p, v in self.observations[op] if v.outcome is Outcome.WRONG]
        if wrong:
            probe, verdict = wrong[0]
            inputs = ", ".join(repr(value) for value in probe.node.inputs if value is not None)
            remark += f" On {inputs} its result {verdict.detail}."
        return saving.comment(remark)


def _entries(uses: Iterable[Use]) -> dict[str, Use]:
    """The entries of `avoid`, one for each pattern and operator, with the first use of each."""
    groups: dict[tuple[str, str], list[Use]] = {}
    for use in uses:
        groups.setdefault((use.pattern.name, use.op), []).append(use)
    ordered = (groups[key] for key in sorted(groups))
    return {like[0].entry(sorted({use.data_type for use in like})): like[0] for like in ordered}


def _stated(limits: Limits) -> dict[str, Any]:
    stated = {key: own for key, own in vars(limits).items() if own != getattr(Limits(), key)}
    stated |= stated.pop("attributes", {})
    return stated


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)
