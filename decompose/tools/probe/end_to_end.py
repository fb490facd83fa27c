"""Trying the learnt target: rewrite models for it, run them, and learn from each failure.

Patterns emit nodes unlike the drawn ones, and a toolchain may be wrong only where nodes meet.
"""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from decompose.device.parts import first_failure
from decompose.device.verdicts import Judge, Outcome, Trial, Verdict
from decompose.driver import Job
from decompose.errors import DecomposeError
from decompose.formats.onnx.document import OnnxDocument
from decompose.options import Options, Progress
from decompose.planning.registry import Use
from decompose.runtime.child import LATE
from decompose.runtime.session import ONNXRUNTIME, Feeds, RunFailure, Session
from decompose.targets.limits import Limits
from decompose.targets.target import Rules, Target
from decompose.targets.vendors import Traits
from decompose.tools.probe.drawn import TYPES, examine
from decompose.tools.probe.evidence import Evidence
from decompose.tools.probe.probes import Probe, is_extreme

_MAX_PASSES = 6
_MAX_LESSONS = 4  # from one model in one pass
_MAX_SUSPECTS = 5  # patterns to try avoiding
_MAX_DETOUR = 3  # patterns to avoid for one operator


def rewritten(trial: Trial, target: Target, verify: bool = False) -> tuple[Trial, list[Use]] | None:
    """Also the patterns used, the outermost first. None if the model does not fit."""
    limits = [entry for alternatives in Rules(target).limits.values() for entry in alternatives]
    for array in trial.feeds.values():  # a search that must fail is a slow one
        if all(entry.types and array.dtype.name not in entry.types for entry in limits):
            return None
    samples = trial.feeds if verify and trial.feeds else None
    options = Options(verify=verify, inputs=samples, advise=False, max_error=math.inf)
    try:
        candidate, _ = Job(OnnxDocument(trial.model), target, options).rewritten()
    except DecomposeError:
        return None
    used = [
        use for replacement in candidate.fitting.replacements for use in replacement.lowering.uses
    ]
    return dataclasses.replace(trial, model=candidate.shipped.unwrap()), list(dict.fromkeys(used))


@dataclasses.dataclass(frozen=True)
class _Attempt:
    verdict: Verdict
    uses: list[Use]
    limits: dict[str, list[Limits]]  # of the operators involved, at the time


class EndToEnd:
    def __init__(self, evidence: Evidence, judge: Judge) -> None:
        self._evidence, self._judge = evidence, judge
        self._blamed: set[bytes] = set()
        self._last: dict[Trial, _Attempt | None] = {}

    def run(self, trials: Sequence[Trial], progress: Progress) -> int:
        """Passes over the models until one teaches nothing. Returns how many stay wrong."""
        for number in range(1, _MAX_PASSES + 1):
            due = [trial for trial in trials if not self._is_settled(trial)]
            learnt = [self._practise(trial) for trial in progress(due, f"rewritten, pass {number}")]
            if not any([*learnt, *self._blame_refusals()]):
                break
        return sum(last.verdict.outcome is Outcome.WRONG for _, last in self._attempts())

    def _attempts(self) -> list[tuple[Trial, _Attempt]]:
        return [(trial, last) for trial, last in self._last.items() if last is not None]

    def _blame_refusals(self) -> Iterator[bool]:
        """A refusal misleads no one, so it does not cost a pattern that is right more often."""
        balance: collections.Counter[Use] = collections.Counter()
        for _, last in self._attempts():
            balance.update(dict.fromkeys(last.uses, 1 if last.verdict.right else -1))
        for trial, last in self._attempts():
            refused = last.verdict.outcome in (Outcome.REFUSED, Outcome.CRASHED)
            if refused and self._is_current(last):
                suspects = [use for use in last.uses if balance[use] <= 0]
                yield self._blame_pattern(trial, suspects, last.verdict)

    def _is_settled(self, trial: Trial) -> bool:
        """Lessons only tighten the target, so a model that did not fit is not tried again."""
        if trial not in self._last:
            return False
        last = self._last[trial]
        return last is None or (last.verdict.right and self._is_current(last))

    def _is_current(self, last: _Attempt) -> bool:
        return self._evidence.avoided.keys().isdisjoint(last.uses) and all(
            self._evidence.limits(op) == limits for op, limits in last.limits.items()
        )

    def _practise(self, trial: Trial) -> bool:
        """Whether the target changed."""
        for lessons in range(_MAX_LESSONS):
            if (fitted := rewritten(trial, self._evidence.target())) is None:
                self._last[trial] = None
                return lessons > 0
            new, uses = fitted
            verdict = self._judge(new)
            wrong = verdict.outcome is Outcome.WRONG
            late = verdict.detail.startswith(LATE)  # finding the cause would wait many times over
            if uses and (late or (wrong and _is_wrong_anywhere(new))):
                self._last[trial] = None
                return lessons > 0
            ops = {node.op_type for model in (trial.model, new.model) for node in model.graph.node}
            limits = {op: self._evidence.limits(op) for op in ops}
            self._last[trial] = _Attempt(verdict, uses, limits)
            if verdict.right or not (
                self._blame_node(new, verdict, own=not uses)
                or (wrong and self._blame_pattern(trial, uses, verdict))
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
        alone = examine(probe.trial, self._judge)
        data = [value.value for value in probe.node.operands[:2] if value.is_constant]
        arrays = (*probe.trial.feeds.values(), *probe.trial.expected, *data)
        if alone.right or not self._evidence.is_telling(probe, alone):
            return False
        if alone.outcome is Outcome.WRONG and not own and any(map(is_extreme, arrays)):
            return False
        if (key := probe.trial.model.SerializeToString()) in self._blamed:
            return False
        self._blamed.add(key)
        self._evidence.add(probe, alone)
        return True

    def _blame_pattern(self, trial: Trial, uses: list[Use], verdict: Verdict) -> bool:
        """Avoid one without which the model is right. Against a wrong answer, a refusal will do."""
        suspects = sorted(uses, key=lambda use: len(use.pattern.ops))[:_MAX_SUSPECTS]
        wrong = verdict.outcome is Outcome.WRONG
        inputs = [f"{array.dtype}{list(array.shape)}" for array in trial.feeds.values()]
        detours = (self._detour(trial, use) for use in suspects)
        avoided = next(filter(None, detours), _like(uses[0]) if wrong and uses else [])
        what = f"a result {verdict.detail}" if wrong else f"it {verdict.outcome}"
        for use in avoided:
            self._evidence.avoided.setdefault(use, f"On {', '.join(inputs)} {what}.")
        return bool(avoided)

    def _detour(self, trial: Trial, suspect: Use) -> list[Use]:
        """What to avoid for a right answer: the suspect, and any that fail in its place."""
        avoided: list[Use] = []
        for _ in range(_MAX_DETOUR):
            avoided += _like(suspect)
            if (fitted := rewritten(trial, self._evidence.target(*avoided))) is None:
                break
            if self._judge(fitted[0]).right:
                return avoided
            if not (successors := [use for use in fitted[1] if use[1:] == suspect[1:]]):
                break
            suspect = successors[0]
        return []


def _is_wrong_anywhere(trial: Trial) -> bool:
    """Then the toolchain is not to blame, and the check of a real rewrite would raise."""

    def run(model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray]:
        return Session(ONNXRUNTIME, model.SerializeToString()).run(feeds)

    try:
        return not Judge(run, Traits())(trial).right
    except RunFailure:
        return False


def _like(use: Use) -> list[Use]:
    """A failure in float32 counts for all floats, and one in an integer for those no narrower."""
    types = [use.data_type]
    if use.data_type == "float32":
        types += ["float16", "float64"]
    elif "int" in use.data_type and use.data_type in TYPES:
        width = np.dtype(use.data_type).itemsize
        types = [name for name in TYPES if "int" in name and np.dtype(name).itemsize >= width]
    return [use._replace(data_type=name) for name in types]
