"""One probe of a toolchain, from the survey to the finished evidence."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

from decompose.device.verdicts import Judge, Outcome, Trial
from decompose.errors import DecomposeError
from decompose.ir import schema
from decompose.options import Progress, silently
from decompose.tools.probe import drawn
from decompose.tools.probe.covering import Observation
from decompose.tools.probe.drawn import Style
from decompose.tools.probe.end_to_end import EndToEnd
from decompose.tools.probe.evidence import Evidence, tally
from decompose.tools.probe.probes import Probe, at_opset
from decompose.tools.probe.standard import standard_tests
from decompose.tools.probe.survey import survey

_HOPELESS = 16  # failures, with nothing right, after which an operator is given up
_CONFIRMATIONS = 8
_TRIES = 3  # probes drawn for each one that is to be within the limits
_AUDIT = 2  # probes in each style, for each of the plan's draws
_BETTER_REWRITTEN = {"CastLike"}  # only Cast is tried between every two types
_ENOUGH_TO_LOWER = 20  # with fewer operators, few others can be rewritten into them


@dataclasses.dataclass(frozen=True)
class Plan:
    ops: Sequence[str] = ()  # all, if empty
    draws: int = 24  # for each operator, in its main type
    max_opset: int | None = None
    seed: int = 0
    progress: Progress = silently


def probe_toolchain(name: str, version: str, judge: Judge, plan: Plan) -> Evidence:
    evidence = Evidence(name, survey(judge, plan.max_opset))
    assert evidence.facts.min_opset and evidence.facts.max_opset
    opsets = range(evidence.facts.min_opset, evidence.facts.max_opset + 1)
    tests: dict[str, list[Trial]] = {}
    for trial in standard_tests().values():
        node = trial.model.graph.node[-1]
        tests.setdefault(schema.qualified(node.domain, node.op_type), []).append(trial)
    ops = plan.ops or sorted({*drawn.drawable_ops(), *tests} - _BETTER_REWRITTEN)
    whole_models: list[Trial] = []
    for op in plan.progress(ops, "operators"):
        study = _Study(drawn.Source(op, opsets, plan.seed), evidence, judge, plan.draws)
        listed = drawn.listed(op, opsets[-1])
        study.explore(itertools.chain(listed, _at_opset(tests.get(op, ()), opsets)))
        study.confirm()
        whole_models += [*tests.get(op, ()), *study.rejected()]
    if len(ops) >= _ENOUGH_TO_LOWER:
        whole_models += [trial for op in tests if op not in ops for trial in tests[op]]
    still_wrong = EndToEnd(evidence, judge).run(whole_models, plan.progress)
    if not evidence.target().ops:
        raise DecomposeError(f"no operator is right often enough: {tally(evidence.counts())}")
    _conclude(evidence, version, plan, still_wrong)
    return evidence


def _at_opset(trials: Iterable[Trial], opsets: range) -> Iterator[Probe]:
    for trial in trials:
        own = next((o.version for o in trial.model.opset_import if not o.domain), opsets[-1])
        model = at_opset(trial.model, min(max(own, opsets[0]), opsets[-1]))
        if model is not None and (probe := Probe.of(dataclasses.replace(trial, model=model))):
            yield probe


@dataclasses.dataclass
class _Study:
    """Of one operator."""

    source: drawn.Source
    evidence: Evidence
    judge: Judge
    draws: int

    def explore(self, standard: Iterable[Probe]) -> None:
        main, others = self.source.types[:1], self.source.types[1:]
        first = self.source.probes(main * self.draws, "main")
        usual = self.source.probes(main * self.draws, "typical", Style.TYPICAL)
        mixed = itertools.chain.from_iterable(itertools.zip_longest(usual, first, standard))
        self._ask(probe for probe in mixed if probe)
        self._ask(usual, patience=_HOPELESS + self.draws)  # it may work in one usual form alone
        if any(len(probe.trial.feeds) > 1 and not v.right for probe, v in self._seen()):
            self._ask(self.source.probes(main * self.draws, "stored", Style.STORED))
        # Indices and masks need these three far more than the rest.
        common = [name for name in others if name in ("int64", "int32", "bool")]
        types = common * (self.draws // 6) + others * max(self.draws // 8, 1)
        self._ask(self.source.probes(types, "types"))
        if not self.evidence.facts.static_shapes:
            self._ask(self.source.probes(main * (self.draws // 6 + 1), "open", Style.OPEN))

    def confirm(self) -> None:
        """Limits that dodge failures may do so by luck. So they are tried on variations of the
        failures, and on new probes."""
        if not self.source.types or not self._failures():
            return
        if wrong := self._failures(Outcome.WRONG):
            self._ask(self.source.near(wrong, self.draws, "near wrong"))
        main = self.source.types[0]
        right = [p for p, verdict in self._seen() if verdict.right and p.node.data_type == main]
        if 10 * len(left_out := [p for p in right if not self.evidence.admits(p)]) > len(right):
            self._ask(self.source.near(left_out, 2 * self.draws, "near left out"))
        unaudited = bool(self._failures(Outcome.WRONG))
        for number in range(_CONFIRMATIONS):
            taken = {
                t for limits in self.evidence.limits(self.source.op) for t in limits.types or ()
            }
            failures = [probe for probe in self._failures() if probe.node.data_type in taken]
            wrong = [probe for probe in self._failures(Outcome.WRONG) if probe in failures]
            types = sorted({probe.node.data_type for probe in failures} & set(self.source.types))
            many, series = _TRIES * self.draws, f"again {number}"
            outcomes = [
                *self._ask_admitted(self.source.near(wrong, 2 * many, f"{series} wrong")),
                *self._ask_admitted(self.source.near(failures, many, f"{series} failed")),
                *self._ask_admitted(self.source.near(right if wrong else (), many, series)),
                *self._ask_admitted(self.source.probes((types * many)[:many], series)),
            ]
            if unaudited and Outcome.WRONG not in outcomes:
                outcomes += self._audit([t for t in self.source.types if t in taken], series)
            unaudited = Outcome.WRONG in outcomes
            if set(outcomes) <= {Outcome.RIGHT}:
                return
        if Outcome.WRONG in outcomes:
            self.evidence.distrust(self.source.op)

    def _audit(self, types: list[str], series: str) -> list[Outcome]:
        """An operator with one fault often has another, too rare for the first draws to meet.

        Returns the wrong answers among many new probes within its limits.
        """
        count, outcomes = _AUDIT * self.draws, []
        mixed = list(itertools.islice(itertools.cycle(types), _TRIES * count))
        for style in (Style.ANY, Style.STORED, Style.TYPICAL):
            probes = self.source.probes(mixed, f"{series} {style.name}", style)
            outcomes += self._ask_admitted(probes, count)
        return [outcome for outcome in outcomes if outcome is Outcome.WRONG]

    def _failures(self, kind: Outcome | None = None) -> list[Probe]:
        telling = (item for item in self._seen() if self.evidence.is_telling(*item))
        return [
            p for p, verdict in telling if not verdict.right and kind in (None, verdict.outcome)
        ]

    def _ask_admitted(self, probes: Iterable[Probe], count: int | None = None) -> list[Outcome]:
        admitted = filter(self.evidence.admits, probes)
        return self._ask(list(itertools.islice(admitted, count or max(self.draws // 2, 1))))

    def rejected(self) -> list[Trial]:
        """A few drawn models that patterns will have to replace."""
        main, others = self.source.types[:1], self.source.types[1:]
        types = main * (self.draws // 3) + others * (self.draws // 16)
        probes = self.source.probes(types, "end to end")
        return [probe.trial for probe in probes if not self.evidence.admits(probe)]

    def _seen(self) -> list[Observation]:
        return self.evidence.observations.get(self.source.op, [])

    def _ask(self, probes: Iterable[Probe], patience: int = _HOPELESS) -> list[Outcome]:
        outcomes = []
        for probe in probes:
            seen = self._seen()
            if len(seen) >= patience and not any(v.right for _, v in seen):
                break
            verdict = drawn.examine(probe.trial, self.judge)
            self.evidence.add(probe, verdict)
            outcomes.append(verdict.outcome)
            if verdict.outcome is Outcome.WRONG and (twin := self.source.in_main_type(probe)):
                self.evidence.add(twin, drawn.examine(twin.trial, self.judge))
        return outcomes


def _conclude(evidence: Evidence, version: str, plan: Plan, still_wrong: int) -> None:
    caveats, counts = list(evidence.facts.caveats), evidence.counts()
    verdicts = (verdict for seen in evidence.observations.values() for _, verdict in seen)
    if all(verdict.error is None for verdict in verdicts):
        caveats.append("The toolchain only converted the probes: no result was compared.")
    if still_wrong:
        caveats.append(f"{still_wrong} of the rewritten test models still gave a wrong answer.")
    how = f"decompose probe, {plan.draws} draws, seed {plan.seed}"
    evidence.facts = dataclasses.replace(
        evidence.facts,
        description=version,
        evidence="measured",
        source=f"{how}. Of {sum(counts.values()):,} probes: {tally(counts)}.",
        caveats=tuple(caveats),
    )
