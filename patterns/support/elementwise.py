"""What the elementwise patterns share: conditions, small formulas, and drawing operands."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, dtypes

SIGNED = ("int32", "int64", "int8", "int16")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")


def require_float(b: Builder, x: Tensor) -> None:
    b.require(dtypes.is_float(x.dtype), "the type must be floating-point")


def require_integer(b: Builder, x: Tensor) -> None:
    b.require(x.dtype.kind in "iu", "the type must be an integer")


def require_finite_constants(b: Builder, *operands: Tensor) -> None:
    """A pattern for finite inputs must not be chosen where one is known not to be."""
    known = [x.value for x in operands if x.is_constant]
    b.require(all(np.isfinite(array).all() for array in known), "its constants must be finite")
    if b.conditions.float16:
        floats = (array for array in known if dtypes.is_float(array.dtype))
        fits = all((abs(array) <= dtypes.largest(np.float16)).all() for array in floats)
        b.require(fits, "its constants must be finite in float16, which the target computes in")


def single_value(b: Builder, x: Tensor, beside: Tensor) -> float:
    """The one number in the constant `x`, which must not add axes to `beside`."""
    b.require(x.is_constant and x.value.size == 1, f"{x.hint} must be a single constant")
    b.require(x.rank == 0 or x.rank <= beside.rank, f"{x.hint} must not raise the rank")
    return x.value.item()


def constant_last(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The operands of a commutative operator, with a constant in second place."""
    return (y, x) if x.is_constant and not y.is_constant else (x, y)


def precision(dtype: np.dtype) -> int:
    """The significant bits of a floating-point type."""
    return int(ml_dtypes.finfo(dtype).nmant) + 1


def leading_bits(x: Tensor, bits: int) -> Tensor:
    """`x` rounded to this many significant bits, by Veltkamp's splitting."""
    stretched = x * (2.0 ** (precision(x.dtype) - bits) + 1)
    return stretched - (stretched - x)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Horner's rule. The constant term comes first."""
    *lower, leading = map(float, coefficients)
    start = x * leading + lower.pop()
    return functools.reduce(lambda total, term: total * x + term, reversed(lower), start)


def nan_or_zero(x: Tensor) -> Tensor:
    """NaN where `x` is, by arithmetic alone, which keeps NaN on every toolchain."""
    inverse = 1 / (abs(x) + 1)
    return inverse * 0


def number_type(d: Draw, integers: Sequence[str] = (*SIGNED, *UNSIGNED)) -> np.dtype:
    """A floating-point type, or less often one of `integers`."""
    return d.float_type() if d.integer(0, 4) < 3 else np.dtype(d.choice(*integers))


def whole_range(d: Draw, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Integers of every size, the type's extremes included."""
    info = np.iinfo(dtype)
    extremes = d.random.choice(np.array([info.min, info.max], dtype), tuple(shape))
    options = [d.array(shape, dtype), d.integers(shape, info.min, info.max, dtype), extremes]
    return np.asarray(np.choose(d.integers(shape, 0, 2), options))


def operands(d: Draw, dtype: np.dtype, count: int = 2) -> list[np.ndarray | Fixed]:
    """Arrays that broadcast together. At least one is fed at run time."""
    shape, live = d.shape(), d.integer(0, count - 1)
    arrays = [d.array(d.choice(shape, d.broadcastable(shape)), dtype) for _ in range(count)]
    return [x if index == live else d.maybe_fixed(x) for index, x in enumerate(arrays)]


def unary_case(d: Draw, **attributes: Any) -> Case:
    return d.case(d.array(d.shape(), d.float_type()), **attributes)


def with_scalar(*values: float) -> Callable[[Draw], Case]:
    """Draws a floating-point tensor and a constant second operand from `values`."""

    def draw(d: Draw) -> Case:
        x = d.array(d.shape(), d.float_type())
        return d.case(x, Fixed(np.array(d.choice(*values), x.dtype)))

    return draw
