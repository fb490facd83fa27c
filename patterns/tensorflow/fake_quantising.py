"""The nodes that training for quantisation leaves in a graph."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, pattern
from decompose.patterns.support.tensorflow import defined, name_of, tf

_ARGS, _VARS = "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars"


def _grid(low: Any, high: Any, num_bits: int, narrow_range: int) -> tuple[np.ndarray, ...]:
    """The least and the greatest value, the step and its inverse, once 0 is moved onto a code.

    All is in float32 and in TensorFlow's order, or a value at a tie would get another code.
    """
    low, high = np.asarray(low, np.float32), np.asarray(high, np.float32)
    first, last = np.float32(bool(narrow_range)), np.float32(2**num_bits - 1)
    span = np.where(high == low, np.float32(1), high - low)
    step, inverse = span / (last - first), (last - first) / span
    zero = np.floor(np.clip(first - low / step, first, last) + np.float64(0.5)).astype(np.float32)
    used = (high != low).astype(np.float32)  # a range that training never set gives zeros
    return (first - zero) * step * used, (last - zero) * step * used, step, inverse


def _on_grid(b: Builder, x: Tensor, low: Any, high: Any, bits: int, narrow_range: int) -> Tensor:
    least, most, step, inverse = _grid(low, high, bits, narrow_range)
    zero = np.floor(-least * inverse + np.float32(0.5))
    above = b.Max(b.Min(x, most), least) - least
    steps = above / step if name_of(b.op) == _VARS else above * inverse  # as each kernel has it
    return b.Floor(steps - zero + 0.5) * step


@pattern(*tf(_ARGS))
def tensorflow_fake_quant(
    b: Builder,
    x: Tensor,
    *,
    min: float = -6,
    max: float = 6,
    num_bits: int = 8,
    narrow_range: int = 0,
) -> Tensor:
    """Clip to the range, and round to the nearest of its steps"""
    b.require(min < max, "min must be below max")
    return _on_grid(b, x, min, max, num_bits, narrow_range)


@pattern(*tf(f"{_VARS} {_VARS}PerChannel"))
def tensorflow_fake_quant_of_variables(
    b: Builder, x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: int = 0
) -> Tensor:
    """Clip to the stored range, and round to the nearest of its steps"""
    unset = (low.value == 0) & (high.value == 0)
    b.require((unset | (low.value < high.value)).all(), "min must be below max")
    return _on_grid(b, x, low.value, high.value, num_bits, narrow_range)


def _case(d: Draw) -> Case:
    x = np.asarray(d.array(d.shape(1)) * np.float32(2))
    options: dict[str, Any] = {"num_bits": d.choice(None, 2, 4, 16), "narrow_range": d.flag()}
    shape = x.shape[-1:] if d.op.endswith("PerChannel") else ()
    low = np.asarray(d.array(shape) - 1, np.float32)
    high = np.asarray(low + abs(d.array(shape)) * 3 + 0.5, np.float32)
    if name_of(d.op) == _ARGS:
        return d.case(x, min=float(low), max=float(high), **options)
    return d.case(x, Fixed(low), Fixed(high), **options)


def _faked(
    x: np.ndarray,
    min: Any = -6,
    max: Any = 6,
    num_bits: int = 8,
    narrow_range: int = 0,
    divides: bool = False,
) -> np.ndarray:
    least, most, step, inverse = _grid(min, max, num_bits, narrow_range)
    half, above = np.float32(0.5), np.clip(x, least, most) - least
    codes = (above / step if divides else above * inverse) - np.floor(half - least * inverse)
    return np.asarray(np.floor(codes + half) * step)


CASES = defined(f"{_ARGS} {_VARS}PerChannel", _case, _faked, undefined=("nan",))
VARS_CASES = defined(_VARS, _case, functools.partial(_faked, divides=True), undefined=("nan",))
