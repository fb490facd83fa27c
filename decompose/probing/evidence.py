"""All that has been seen of a toolchain, and the target file that follows from it."""

from __future__ import annotations

import collections
import dataclasses
import json
import textwrap
import types
from typing import Any

from decompose.probing import covering, learning
from decompose.probing.covering import Observation
from decompose.probing.judging import Outcome, Verdict
from decompose.probing.probes import Probe
from decompose.targets.files import FORMAT, Facts
from decompose.targets.limits import Limits
from decompose.targets.target import Target

_WIDTH = 100


@dataclasses.dataclass
class Evidence:
    name: str
    facts: Facts
    observations: dict[str, list[Observation]] = dataclasses.field(default_factory=dict)
    erratic: set[str] = dataclasses.field(default_factory=set)  # new probes keep being wrong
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
            self._learnt[op] = learning.learn(self.observations.get(op, ()), caution)
        return self._learnt[op]

    def admits(self, probe: Probe) -> bool:
        return any(covering.admits(limits, probe) for limits in self.limits(probe.op))

    def target(self, *avoided: str) -> Target:
        target = Target(self.name, ())
        limits = {op: tuple(self.limits(op)) for op in self.observations if self.limits(op)}
        target._facts = dataclasses.replace(self.facts, avoid=(*self.facts.avoid, *avoided))
        target._limits = types.MappingProxyType(limits)
        return target

    def counts(self, *ops: str) -> dict[str, int]:
        seen = (v.outcome for op in ops or self.observations for _, v in self.observations[op])
        counted = collections.Counter(seen)
        return {str(outcome): counted[outcome] for outcome in Outcome}

    def as_toml(self) -> str:
        """Each operator follows a comment with its counts and its first wrong answer."""
        lines, unstated = [f"format = {FORMAT}"], vars(Facts())
        for key, value in vars(self.facts).items():
            if value != unstated[key]:
                lines += _listing(key, value) if isinstance(value, tuple) else [_pair(key, value)]
        taken = [op for op in sorted(self.observations) if self.limits(op)]
        left = [self._remark(op) for op in sorted(self.observations) if op not in taken]
        if left:
            lines += ["", "# Left out:", *(line for remark in left for line in remark)]
        for op in taken:
            lines += ["", *self._remark(op)]
            for limits in self.limits(op):
                stated = {k: v for k, v in vars(limits).items() if v != getattr(Limits(), k)}
                stated |= stated.pop("attributes", {})
                lines += [f"[[ops.{_key(op)}]]", *(_pair(*item) for item in stated.items())]
        return "\n".join(lines) + "\n"

    def _remark(self, op: str) -> list[str]:
        remark = f"{op}: {tally(self.counts(op))}."
        wrong = [(p, v) for p, v in self.observations[op] if v.outcome is Outcome.WRONG]
        if wrong:
            probe, verdict = wrong[0]
            inputs = ", ".join(repr(value) for value in probe.node.inputs if value is not None)
            remark += f" On {inputs} its result {verdict.detail}."
        return textwrap.wrap(remark, _WIDTH, initial_indent="# ", subsequent_indent="#   ")


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count)


def _listing(key: str, items: tuple[str, ...]) -> list[str]:
    return [f"{key} = [", *(f"    {_value(item)}," for item in items), "]"]


def _pair(key: str, value: Any) -> str:
    return f"{_key(key)} = {_value(value)}"


def _key(key: str) -> str:
    return key if key.isidentifier() else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(*item) for item in value.items())} }}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
