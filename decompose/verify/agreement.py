"""Whether two results are the same but for rounding."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from decompose.ir import dtypes

# For one operator, as a share of the result's largest magnitude.
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
WHOLE_MODEL_FACTOR = 10
NOISE_FACTOR = 8  # how far past the original's own sensitivity to rounding a result may lie
_MAX_NOISE_SHARE = 1e-2  # an original that jumps at a threshold excuses no more than this

_MASK = 1e4  # from this magnitude, a value far above all the rest is taken for a mask


@dataclasses.dataclass(frozen=True)
class Leeway:
    factor: float = 1.0
    stated: float = 0.0  # the error bound of an approximation
    input_peak: float = 0.0
    noise: float = 0.0  # how far the original moves when its inputs move by one rounding step
    slack: Any = 0.0  # for each element: how far the original's own slope explains a difference
    nan_is_undefined: bool = False  # any answer will do where the original gives NaN
    coarsest: float = 0.0  # the tolerance of the narrowest float type on the way
    own_scale: bool = False  # a small result is not judged against its inputs
    loops: bool = False  # after no iteration, onnxruntime gives 0 for the open sizes of a stack
    masks_apart: bool = False  # values such as -1e9 do not set the scale for the others


@dataclasses.dataclass(frozen=True)
class Gap:
    error: float = 0.0  # as a share of the scale
    fault: str | None = None


def tolerance(types: Iterable[np.dtype | None]) -> float:
    return max((TOLERANCES.get(str(dtype), 0.0) for dtype in types), default=0.0)


def peak(arrays: Iterable[Any]) -> float:
    """The largest finite magnitude among the floating-point arrays."""
    floats = (np.abs(a) for a in arrays if is_float_array(a))
    return max((float(a.max(initial=0, where=np.isfinite(a))) for a in floats), default=0.0)


def has_nan(result: Any) -> bool:
    return is_float_array(result) and bool(np.isnan(result).any())


def is_float_array(item: Any) -> bool:
    return isinstance(item, np.ndarray | np.generic) and dtypes.is_float(item.dtype)


def distance(one: Any, other: Any) -> float:
    """The largest finite difference between two float arrays of one shape, or else 0."""
    if not (is_float_array(one) and is_float_array(other) and one.shape == other.shape):
        return 0.0
    with np.errstate(all="ignore"):
        return peak([one.astype(np.float64) - other.astype(np.float64)])


def gap(want: Any, got: Any, leeway: Leeway) -> Gap:
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        want, got = list(want.values()), [got[key] for key in want]
    if isinstance(want, list) and isinstance(got, list):
        if len(want) != len(got):
            return Gap(fault=f"has {len(got)} items, not {len(want)}")
        return worst(gap(a, b, leeway) for a, b in zip(want, got))
    want, got = np.asarray(want), np.asarray(got)
    if leeway.loops and want.ndim == got.ndim and want.shape[:1] == got.shape[:1] == (0,):
        got = got[tuple(slice(None if size else 0) for size in want.shape)]
    texts = want.dtype.kind in "OU" and got.dtype.kind in "OU"
    if want.shape != got.shape or (want.dtype != got.dtype and not texts):
        return Gap(fault=f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
    if not dtypes.is_float(want.dtype):
        return Gap(fault=describe(want, got, (want != got) & ((want == want) | (got == got))))
    if np.array_equal(want, got):
        return Gap()
    if leeway.masks_apart and (masked := _masked(want)) is not None:
        sides = ((np.where(side, want, 0), np.where(side, got, 0)) for side in (masked, ~masked))
        return worst(_float_gap(a.astype(want.dtype), b, leeway) for a, b in sides)
    return _float_gap(want, got, leeway)


def _masked(array: np.ndarray) -> np.ndarray | None:
    magnitudes = np.abs(array.astype(np.float64))
    large = magnitudes >= _MASK * 0.9  # a mask may have had a logit added
    if not large.any() or large.all():
        return None
    return large if magnitudes[large].min() > 100 * peak([magnitudes[~large]]) else None


def worst(gaps: Iterable[Gap]) -> Gap:
    return max(gaps, key=lambda gap: (gap.fault is not None, gap.error), default=Gap())


def _float_gap(want: np.ndarray, got: np.ndarray, leeway: Leeway) -> Gap:
    share = max(TOLERANCES[str(want.dtype)], leeway.coarsest) * leeway.factor
    # A result near zero is judged against the inputs that cancelled, up to 1.
    cancelled = 0 if leeway.own_scale else min(leeway.input_peak, 1.0)
    scale = max(peak([want]), cancelled, dtypes.smallest_normal(want.dtype))
    noise = min(
        NOISE_FACTOR * leeway.noise, max(_MAX_NOISE_SHARE * scale, share * leeway.input_peak)
    )
    allowed = share * scale + leeway.stated * max(scale, 1.0) + noise + leeway.slack
    limit = dtypes.largest(want.dtype)  # rounding may tip the largest values into infinity
    a, b = (np.clip(array.astype(np.float64), -limit, limit) for array in (want, got))
    with np.errstate(all="ignore"):
        difference = np.asarray(np.abs(a - b))
    close = (difference <= allowed) | (np.isnan(a) & (np.isnan(b) | leeway.nan_is_undefined))
    return Gap(peak([difference]) / scale, describe(want, got, ~close))


def describe(want: np.ndarray, got: np.ndarray, differs: Any) -> str | None:
    if not np.any(differs):
        return None
    first = np.unravel_index(np.argmax(differs), want.shape)
    return (
        f"differs in {np.count_nonzero(differs):,} of {want.size:,} values, such as"
        f" {got[first]} for {want[first]} at {list(map(int, first))}"
    )
