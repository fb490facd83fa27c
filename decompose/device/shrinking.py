"""From a model that a toolchain fails on to the fewest nodes that show the failure."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import difflib
import functools
import re
import time

import onnx

from decompose.device.parts import Parts
from decompose.device.verdicts import Judge, Outcome, Trial, Verdict
from decompose.errors import VerificationError
from decompose.ir.ordering import names_read
from decompose.report.text import VERBS
from decompose.runtime.child import LATE, Refused
from decompose.runtime.session import RunFailure
from decompose.runtime.toolchain import Toolchain

_MAX_TRIALS, _MAX_NAMED = 80, 6
# A part of a model that hangs gets these seconds, or so many times what the slowest other took.
_LEAST_PATIENCE, _PATIENCE_PER_NODE, _SLOWER = 10.0, 0.05, 3
_ALIKE = 0.6  # how like the whole model's message a part's must be
Subset = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Shrunk:
    nodes: list[onnx.NodeProto]
    trial: Trial
    verdict: Verdict  # on these nodes' own results


@dataclasses.dataclass(frozen=True)
class Failure:
    toolchain: str
    verdict: Verdict  # on the whole model
    shrunk: Shrunk

    @property
    def labels(self) -> list[str]:
        return [node.name or next(filter(None, node.output)) for node in self.shrunk.nodes]

    def error(self, *notes: str) -> VerificationError:
        named = [f"{n.op_type} {label!r}" for n, label in zip(self.shrunk.nodes, self.labels)]
        lines = [
            f"{self.toolchain} {VERBS[self.verdict.outcome]} the model, first at {named[-1]}:"
            f" {self.verdict.why}"
        ]
        if len(named) > 1:
            listed = ", ".join(named[-_MAX_NAMED:])
            lines.append(f"It takes {len(named):,} nodes together, which end in {listed}.")
        if self.shrunk.verdict.right:
            lines.append("Their results are within rounding, and the rest magnifies that.")
        return VerificationError("\n  ".join([*lines, *notes]), self.labels[-1])


def shrink(trial: Trial, verdict: Verdict, judge: Judge, toolchain: Toolchain) -> Failure:
    """A part counts as wrong only if its results spoil the whole model's outputs."""
    search = _Search(trial, verdict, judge, toolchain)
    return Failure(toolchain.version, verdict, _shrunk(trial, verdict, search))


def _shrunk(trial: Trial, verdict: Verdict, search: _Search) -> Shrunk:
    if not (nodes := search.parts.live):
        return Shrunk(list(trial.model.graph.node), trial, verdict)
    places = tuple(range(len(nodes)))
    end = 1 + bisect.bisect(places[:-1], False, key=lambda i: search.fails(places[: i + 1]))
    start = bisect.bisect(places[1:end], False, key=lambda i: not search.fails(places[i:end]))
    kept = places[start:end]
    if search.fails(ancestors := _ancestors_of_last(kept, nodes)):
        kept = ancestors
    kept = search.thinned(kept)
    if len(kept) == len(nodes):
        return Shrunk(nodes, trial, verdict)
    small = search.parts.only([nodes[index] for index in kept])
    return Shrunk([nodes[index] for index in kept], small, search.verdicts[kept])


def _ancestors_of_last(subset: Subset, nodes: list[onnx.NodeProto]) -> Subset:
    wanted, kept = set(nodes[subset[-1]].output), []
    for index in reversed(subset):
        if not wanted.isdisjoint(nodes[index].output):
            wanted.update(names_read(nodes[index]))
            kept.append(index)
    return tuple(reversed(kept))


class _Search:
    def __init__(self, trial: Trial, verdict: Verdict, judge: Judge, toolchain: Toolchain) -> None:
        self._trial, self._verdict, self._toolchain = trial, verdict, toolchain
        self._judge, self._slowest = judge, 0.0
        self.parts = Parts(trial)
        self.verdicts: dict[Subset, Verdict] = {}
        self.fails = functools.cache(self._fails)

    def thinned(self, subset: Subset) -> Subset:
        """Drop runs of nodes, ever shorter, while the failure stays."""
        size = len(subset)
        while size > 1:
            size, start = (size + 1) // 2, 0
            while start < len(subset) and self.fails.cache_info().currsize < _MAX_TRIALS:
                rest = subset[:start] + subset[start + size :]
                if rest and self.fails(rest):
                    subset = rest
                else:
                    start += size
        return subset

    def _fails(self, subset: Subset) -> bool:
        if len(subset) == len(self.parts.live):
            return True
        with contextlib.suppress(RunFailure):
            part = self.parts.only([self.parts.live[index] for index in subset])
            try:
                results = self._timed(part, len(subset))
            except Refused as error:
                self.verdicts[subset] = Verdict(self._verdict.outcome, str(error))
                return self._verdict.outcome is not Outcome.WRONG and self._is_alike(str(error))
            self.verdicts[subset] = own = self._judge.of(part, results)
            if self._verdict.outcome is not Outcome.WRONG or results is None:
                return False
            return self._spoils_outputs(part, results, own)
        return False

    def _spoils_outputs(self, part: Trial, results: list, own: Verdict) -> bool:
        names = [info.name for info in part.model.graph.output]
        try:
            given = zip(names, results, part.expected, strict=True)
            known = {name: got.astype(want.dtype).reshape(want.shape) for name, got, want in given}
            return not self._judge.of(self._trial, self.parts.outputs_given(known)).right
        except (ValueError, RunFailure):  # such as a wrong shape, or an index out of range
            return not own.right

    def _timed(self, part: Trial, nodes: int) -> list | None:
        """A part that is given up too soon only misleads the search: a cure is judged whole."""
        patience = max(_LEAST_PATIENCE + _PATIENCE_PER_NODE * nodes, _SLOWER * self._slowest)
        patience = min(patience, self._toolchain.timeout) * self._verdict.detail.startswith(LATE)
        start = time.monotonic()
        results = self._toolchain.run(part.model, part.feeds, patience)
        self._slowest = max(self._slowest, time.monotonic() - start)
        return results

    def _is_alike(self, message: str) -> bool:
        """A part can be refused for another reason, such as a type that is now an input's."""
        own, whole = (re.findall(r"[A-Za-z_]+", text) for text in (message, self._verdict.detail))
        shared = sum(
            m.size for m in difflib.SequenceMatcher(None, own, whole).get_matching_blocks()
        )
        return shared >= _ALIKE * len(own)
