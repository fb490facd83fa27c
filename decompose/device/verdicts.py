"""Sorting a toolchain's answer into right, refused, wrong or crashed."""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from decompose.ir import dtypes
from decompose.ir.op_info import Trait, has
from decompose.runtime.child import Crashed, Refused
from decompose.runtime.session import Feeds
from decompose.targets.vendors import Traits
from decompose.verify import accuracy, agreement
from decompose.verify.agreement import Gap, Leeway
from decompose.verify.reordering import in_nearest_order

Run = Callable[[onnx.ModelProto, Feeds], list[np.ndarray] | None]
# Two runs that round each in their own way differ by 1.4 times the error of one.
_OTHER_ROUNDING, _QUANTISED_FLOOR, _MOST_NOISE = 1.5, 0.02, 0.3
ROUNDED = 0.05  # a whole model in float16 that is further off is worth a search for the cause


class Tolerance(NamedTuple):
    """For each value. The defaults are those of the standard's tests."""

    relative: float = 1e-3
    absolute: float = 1e-7


class Outcome(str, enum.Enum):
    RIGHT = "right"
    REFUSED = "refused"
    WRONG = "wrong"
    CRASHED = "crashed"

    __str__ = str.__str__


@dataclasses.dataclass(frozen=True, eq=False)
class Trial:
    """A model with inputs and the right outputs. A test of the standard has its own tolerance."""

    model: onnx.ModelProto
    feeds: Feeds
    expected: Sequence[np.ndarray]
    tolerance: Tolerance | None = None
    noise: Sequence[float] = ()  # if it is quantised: how far each output lies from the float one


@dataclasses.dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str = ""
    error: float | None = None  # as a share of the output's scale; None if nothing was compared
    by_values: bool = False  # it is wrong, and the same model is right on milder values

    @classmethod
    def of(cls, refusal: Refused) -> Verdict:
        return cls(
            Outcome.CRASHED if isinstance(refusal, Crashed) else Outcome.REFUSED, str(refusal)
        )

    @property
    def why(self) -> str:
        return f"a result {self.detail}" if self.outcome is Outcome.WRONG else self.detail

    @property
    def right(self) -> bool:
        return self.outcome is Outcome.RIGHT


@dataclasses.dataclass(frozen=True)
class Judge:
    """With `whole`, a model is not judged value by value, and in float16 may be off by that."""

    run: Run
    traits: Traits
    whole: float = 0.0

    def __call__(self, trial: Trial) -> Verdict:
        try:
            results = self.run(trial.model, trial.feeds)
        except Refused as error:
            return Verdict.of(error)
        return self.of(trial, results)

    def of(self, trial: Trial, results: Sequence[np.ndarray] | None) -> Verdict:
        if results is None:
            return Verdict(Outcome.RIGHT)
        if len(results) != len(trial.expected):
            return Verdict(Outcome.WRONG, f"has {len(results)} outputs, not {len(trial.expected)}")
        floats = [array for array in trial.expected if dtypes.is_float(array.dtype)]
        if self.whole and _are_zeros(results) and not _are_zeros(floats):
            return Verdict(Outcome.WRONG, "holds only zeros")
        outputs = itertools.zip_longest(trial.expected, results, trial.noise)
        gap = agreement.worst(self._gap(trial, *output) for output in outputs)
        return Verdict(Outcome.WRONG if gap.fault else Outcome.RIGHT, gap.fault or "", gap.error)

    def _leeway(self, trial: Trial) -> Leeway:
        types = [array.dtype for array in (*trial.feeds.values(), *trial.expected)]
        # Toolchains commonly compute float64 in float32; a target's facts say when.
        types.append(np.dtype(np.float16 if self.traits.float16 else np.float32))
        return Leeway(
            agreement.WHOLE_MODEL_FACTOR if self.whole else 1,
            input_peak=agreement.peak(trial.feeds.values()),
            nan_is_undefined=True,
            coarsest=agreement.tolerance(types),
        )

    def _gap(self, trial: Trial, want: np.ndarray, got: np.ndarray, noise: float | None) -> Gap:
        if self.traits.drops_unit_axes and want.squeeze().shape == got.squeeze().shape:
            got = got.reshape(want.shape)
        if got.shape != want.shape:
            return Gap(fault=f"has the shape {list(got.shape)}, not {list(want.shape)}")
        if noise is not None:
            limit = min(noise, _MOST_NOISE) * _OTHER_ROUNDING + _QUANTISED_FLOOR
            return _gap_as_rounded(trial, want, got, limit)
        if self.whole and self.traits.float16:
            return _gap_as_rounded(trial, want, got, self.whole)
        # Toolchains hand results back in types of their own choice: only the values count.
        if not dtypes.is_float(want.dtype):
            return agreement.gap(want.astype(object), got.astype(object), Leeway())
        with np.errstate(all="ignore"):
            got = got.astype(want.dtype)
            gap = agreement.gap(want, got, self._leeway(trial))
            if trial.tolerance and not self.traits.float16:
                differs = ~_near(want, got, trial.tolerance)
                return Gap(gap.error, agreement.describe(want, got, differs))
            if gap.fault and not self.whole:
                rest = np.where(_near(want, got, Tolerance()), want, got)
                return Gap(gap.error, agreement.gap(want, rest, self._leeway(trial)).fault)
        return gap


def _are_zeros(results: Sequence[np.ndarray]) -> bool:
    return not any(array.any() for array in results)


def _gap_as_rounded(trial: Trial, want: np.ndarray, got: np.ndarray, limit: float) -> Gap:
    """A few values may jump at a threshold, and rows may change places after a ranking."""
    ranks = any(has(node.op_type, Trait.RANKS) for node in trial.model.graph.node)
    with np.errstate(all="ignore"):
        got = got.astype(want.dtype)
    error = accuracy.distance(want, got).share
    if ranks and error > limit:
        error = min(error, accuracy.distance(want, in_nearest_order(want, got)).share)
    if not (ranks or dtypes.is_float(want.dtype) or agreement.peak(trial.feeds.values())):
        limit = 0  # no float was there to round
    return Gap(error, accuracy.damage(want, got) if error > limit else None)


def _near(want: np.ndarray, got: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """Infinities and NaN must be met exactly."""
    # Where terms cancel, as in a DFT, not even onnxruntime comes within the standard's 1e-7.
    absolute = max(tolerance.absolute, agreement.TOLERANCES["float32"] * agreement.peak([want]))
    return np.isclose(got.astype(float), want.astype(float), tolerance.relative, absolute, True)
