"""Trying the learnt target: rewrite models for it, run them, and learn from each failure.

Patterns emit nodes unlike the drawn ones, and a toolchain may be wrong only where nodes meet.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from decompose import pipeline
from decompose.errors import DecomposeError
from decompose.formats.onnx.document import OnnxDocument
from decompose.options import Options, Progress
from decompose.planning.registry import builtin_patterns
from decompose.probing.evidence import Evidence
from decompose.probing.judging import Judge, Outcome, Trial, Verdict
from decompose.probing.localising import first_failure
from decompose.probing.probes import Probe, is_extreme
from decompose.probing.standard import is_disputed
from decompose.running.runtime import RunFailure
from decompose.targets.limits import Limits
from decompose.targets.target import Rules, Target

_MAX_PASSES = 6
_MAX_LESSONS = 4  # from one model in one pass
_MAX_SUSPECTS = 5  # patterns to try avoiding


def rewritten(trial: Trial, target: Target) -> tuple[Trial, list[str]] | None:
    """Also the patterns used, the outermost first. None if the model does not fit."""
    limits = [entry for alternatives in Rules(target).limits.values() for entry in alternatives]
    for array in trial.feeds.values():  # a search that must fail is a slow one
        if all(entry.types and array.dtype.name not in entry.types for entry in limits):
            return None
    try:
        result, report = pipeline.run(
            OnnxDocument(trial.model), target, Options(verify=False), None, None
        )
    except DecomposeError:
        return None
    used = [name for replaced in report.replaced for name in replaced.patterns]
    return dataclasses.replace(trial, model=result.unwrap()), list(dict.fromkeys(used))


@dataclasses.dataclass(frozen=True)
class _Attempt:
    outcome: Outcome
    patterns: list[str]
    limits: dict[str, list[Limits]]  # of the operators involved, at the time


class Rehearsal:
    def __init__(self, evidence: Evidence, judge: Judge) -> None:
        self._evidence, self._judge = evidence, judge
        self._blamed: set[bytes] = set()
        self._last: dict[Trial, _Attempt | None] = {}

    def run(self, trials: Sequence[Trial], progress: Progress) -> int:
        """Passes over the models until one teaches nothing. Returns how many stay wrong."""
        for number in range(1, _MAX_PASSES + 1):
            due = [trial for trial in trials if not self._is_settled(trial)]
            learnt = [self._practise(trial) for trial in progress(due, f"rewritten, pass {number}")]
            if not any(learnt):
                break
        return sum(
            last is not None and last.outcome is Outcome.WRONG for last in self._last.values()
        )

    def _is_settled(self, trial: Trial) -> bool:
        """Lessons only tighten the target, so a model that did not fit is not tried again."""
        if trial not in self._last:
            return False
        if (last := self._last[trial]) is None:
            return True
        if last.outcome is not Outcome.RIGHT or set(last.patterns) & set(
            self._evidence.facts.avoid
        ):
            return False
        return all(self._evidence.limits(op) == limits for op, limits in last.limits.items())

    def _practise(self, trial: Trial) -> bool:
        """Whether the target changed."""
        for lessons in range(_MAX_LESSONS):
            if (fitted := rewritten(trial, self._evidence.target())) is None:
                self._last[trial] = None
                return lessons > 0
            new, patterns = fitted
            verdict = self._judge(new)
            if verdict.outcome is Outcome.WRONG and is_disputed(new):
                self._last[trial] = None
                return lessons > 0
            ops = {node.op_type for model in (trial.model, new.model) for node in model.graph.node}
            limits = {op: self._evidence.limits(op) for op in ops}
            self._last[trial] = _Attempt(verdict.outcome, patterns, limits)
            if verdict.right or not (
                self._blame_node(new, verdict, own=not patterns)
                or self._blame_pattern(trial, patterns, verdict.outcome is Outcome.WRONG)
            ):
                return lessons > 0
        return True

    def _blame_node(self, trial: Trial, verdict: Verdict, own: bool) -> bool:
        """Only a node that also fails by itself, and on ordinary values unless it is the user's."""
        try:
            culprit = first_failure(trial, verdict, self._judge)
        except RunFailure:
            return False
        if culprit is None or (probe := Probe.of(culprit.alone)) is None:
            return False
        alone = self._judge(culprit.alone)
        data = [value.value for value in probe.node.operands[:2] if value.is_constant]
        arrays = (*probe.trial.feeds.values(), *probe.trial.expected, *data)
        if alone.right or (
            alone.outcome is Outcome.WRONG and not own and any(map(is_extreme, arrays))
        ):
            return False
        if (key := probe.trial.model.SerializeToString()) in self._blamed:
            return False
        self._blamed.add(key)
        self._evidence.add(probe, alone)
        return True

    def _blame_pattern(self, trial: Trial, patterns: list[str], wrong: bool) -> bool:
        """Avoid one without which the model is right. Against a wrong answer, a refusal will do."""
        breadth = {pattern.name: len(pattern.ops) for pattern in builtin_patterns()}
        suspects = sorted(patterns, key=breadth.__getitem__)[:_MAX_SUSPECTS]
        for name in suspects:
            fitted = rewritten(trial, self._evidence.target(name))
            if fitted is not None and self._judge(fitted[0]).right:
                return self._avoid(name)
        return wrong and bool(suspects) and self._avoid(suspects[0])

    def _avoid(self, pattern: str) -> bool:
        facts = self._evidence.facts
        self._evidence.facts = dataclasses.replace(
            facts, avoid=tuple(sorted((*facts.avoid, pattern)))
        )
        return True
