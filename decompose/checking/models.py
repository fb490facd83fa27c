"""Comparing two whole models, and finding the first node at which they part."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from decompose.checking import agreement
from decompose.checking.agreement import Gap, Leeway
from decompose.errors import DecomposeError, VerificationError
from decompose.graph.value import Value
from decompose.options import Samples
from decompose.reporting.report import Comparison
from decompose.rewriting.grids import MAX_STEPS, Grid
from decompose.running import samples
from decompose.running.runnable import Runnable
from decompose.running.runtime import ONNXRUNTIME, REFERENCE, Feeds, RunFailure

_RANDOM = ("Bernoulli", "Multinomial", "Random")
_LARGE_SHARE = 0.3


@dataclasses.dataclass
class ModelCheck:
    """`inputs` are those of `other`; the original also takes `constants`."""

    original: Runnable
    other: Runnable
    inputs: Sequence[Value]
    constants: Feeds
    rows: int = 0  # max_detections: the last output of `other` counts the valid rows
    stated: float = 0.0
    coarsest: float = 0.0
    grids: Mapping[str, Grid] = dataclasses.field(default_factory=dict)  # of quantised results
    warnings: list[str] = dataclasses.field(default_factory=list)

    def references(self, given: Samples | None) -> list[tuple[Feeds, list[Any]]]:
        """Samples with the original's results. Raises RunFailure when it cannot be run."""
        feeds = [] if given is None else samples.given(given, self.inputs, self.constants)
        self.original.load()
        if not feeds:
            return samples.generated(self.inputs, self._run_original)
        try:
            return [(sample, self._run_original(sample)) for sample in feeds]
        except RunFailure as failure:
            if self.original.engine == REFERENCE:
                raise
            raise DecomposeError(f"the original model fails on a sample: {failure}") from failure

    def compare(self, references: list[tuple[Feeds, list[Any]]]) -> Comparison:
        """Raises VerificationError."""
        error = max(self._compare(feeds, want) for feeds, want in references)
        for index, name in enumerate(self.original.outputs):
            if all(_is_vacuous(want[index]) for _, want in references):
                self.warnings.append(
                    f"the output {name!r} was empty or NaN on every sample, so comparing it proved"
                    " nothing. Pass a real sample with inputs= (--inputs)."
                )
        engines = dict.fromkeys((self.original.engine, self.other.engine))
        warnings = tuple(dict.fromkeys(self.warnings))
        return Comparison(" and ".join(engines), len(references), error, warnings)

    def _run_original(self, feeds: Feeds) -> list[Any]:
        return self.original.run(feeds | self.constants)

    def _compare(self, feeds: Feeds, want: list[Any]) -> float:
        try:
            got = self.other.run(feeds)
        except RunFailure as failure:
            if self.original.engine == REFERENCE:
                raise
            raise VerificationError(f"the new model does not run: {failure}") from failure
        if self.original.engine == ONNXRUNTIME and self.other.engine == REFERENCE:
            if self.other.rejection:
                raise VerificationError(f"the new model is invalid: {self.other.rejection}")
            self.warnings.append("onnxruntime runs the original but not the new model.")
        outputs = dict(zip(self.original.outputs, self._aligned(want, got)))
        wanted, leeway = dict(zip(self.original.outputs, want)), self._leeway(list(feeds.values()))
        gaps = {name: self._gap(wanted[name], outputs[name], leeway) for name in outputs}
        for name, gap in gaps.items():
            if gap.fault:
                self._explain(feeds, outputs, f"the output {name!r} {gap.fault}")
                break
            size, off = (
                agreement.peak([wanted[name]]),
                agreement.distance(wanted[name], outputs[name]),
            )
            if off > _LARGE_SHARE * size:
                self.warnings.append(
                    f"the output {name!r} passes only for being small: it reaches {size:.1e}, and"
                    f" differs by {off:.1e}."
                )
        return max(gap.error for gap in gaps.values())

    def _leeway(self, inputs: list[Any]) -> Leeway:
        peak = agreement.peak(inputs)
        return Leeway(
            agreement.WHOLE_MODEL_FACTOR,
            self.stated,
            peak,
            coarsest=self.coarsest,
            masks_apart=True,
        )

    def _aligned(self, want: list[Any], got: list[Any]) -> list[Any]:
        """The other model's outputs in the original's order, without filler rows."""
        if len(got) != len(want) + bool(self.rows):
            raise VerificationError(f"one model has {len(want)} outputs, the other {len(got)}")
        by_name = dict(zip(self.other.outputs, got))
        named = by_name.keys() >= set(self.original.outputs)
        ordered = [by_name[name] for name in self.original.outputs] if named else got[: len(want)]
        if not self.rows:
            return ordered
        return [self._trimmed(a, b, int(got[-1].item())) for a, b in zip(want, ordered)]

    def _trimmed(self, want: np.ndarray, got: np.ndarray, count: int) -> np.ndarray:
        axes = _differing_axes(want, got)
        return got.take(range(min(count, got.shape[axes[0]])), axes[0]) if axes else got

    def _gap(self, want: Any, got: Any, leeway: Leeway) -> Gap:
        axes = _differing_axes(want, got) if self.rows else []
        if axes and want.shape[axes[0]] > got.shape[axes[0]] == self.rows:
            self.warnings.append(
                f"a sample gave {want.shape[axes[0]]} detections, more than max_detections:"
                f" only the first {self.rows} are kept."
            )
            want = want.take(range(self.rows), axes[0])
        return agreement.gap(want, got, leeway)

    def _explain(self, feeds: Feeds, outputs: dict[str, Any], symptom: str) -> None:
        """Give each node of the original the other model's values, and see which disagrees.

        Where none does, every step is right, and the model itself magnifies rounding.
        """
        steps, theirs = self.original.steps(), {step.tensor for step in self.other.steps()}
        shared = [step.tensor for step in steps if step.tensor in theirs]
        try:
            own = self.original.capture(shared, feeds | self.constants)
            other = self.other.capture(shared, feeds) | outputs
            known = {name: other[name] for name in shared if _alike(own[name], other[name])}
            replayed = self.original.replay(known, feeds | self.constants)
        except RunFailure as failure:
            raise VerificationError(f"the models differ: {symptom}") from failure
        by_tensor = {step.tensor: step for step in steps if step.tensor in replayed}
        leeway = self._leeway(list(feeds.values()))
        for name in dict.fromkeys((*by_tensor, *outputs)):
            step, gap = by_tensor.get(name), self._gap(replayed[name], other[name], leeway)
            if grid := self.grids.get(name):
                off = grid.steps_between(replayed[name], other[name])
                gap = Gap(
                    fault=None if off <= MAX_STEPS else f"is off by {off:.0f} quantisation steps"
                )
            if gap.fault and step is None:
                raise VerificationError(f"the models differ: {symptom}")
            if gap.fault and step and not step.op.startswith(_RANDOM):
                raise VerificationError(
                    f"the models differ, first at {step.op} {step.node!r}: its result {gap.fault}",
                    step.node,
                )
        random = any(step.op.startswith(_RANDOM) for step in steps)
        cause = "draws random numbers" if random else "magnifies differences in rounding"
        within = f" (quantised ones within {MAX_STEPS} steps)" if self.grids else ""
        self.warnings.append(
            f"every node agrees on equal inputs{within}, but the model {cause}: {symptom}."
        )


def _differing_axes(one: Any, other: Any) -> list[int]:
    if not isinstance(one, np.ndarray) or one.ndim != np.ndim(other):
        return []
    return [axis for axis in range(one.ndim) if one.shape[axis] != other.shape[axis]]


def _alike(one: Any, other: Any) -> bool:
    arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return arrays and (one.dtype, one.shape) == (other.dtype, other.shape)


def _is_vacuous(result: Any) -> bool:
    if not isinstance(result, np.ndarray):
        return False
    return not result.size or (agreement.is_float_array(result) and bool(np.isnan(result).all()))
