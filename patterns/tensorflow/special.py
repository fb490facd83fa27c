"""TensorFlow's special functions, and its arithmetic that guards against NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, bounds_of, dtypes, pattern
from decompose.patterns.support.curve_fitting import centred, fit
from decompose.patterns.support.index_math import INT32_MAX
from decompose.patterns.support.tensorflow import defined, name_of, tf

_LENIENT: dict[str, Any] = {"incompatible_shape_error": 0}
_VANISHES = 10.5  # erfc rounds to 0 in float32 from here on


def _scaled_tail(inverse: float) -> float:
    x = 1 / inverse - 2
    return math.erfc(x) * math.exp(x * x) / inverse


@pattern(*tf("Erfc"), error=6e-7, wide=True)
def tensorflow_erfc(b: Builder, x: Tensor) -> Tensor:
    """exp(-x^2) * t * P(t) with t = 1 / (|x| + 2), and 2 minus that where x is negative

    1 - erf(x) would lose the tail, which a Gelu multiplies by x.
    """
    b.require(x.dtype == np.float32, "the type must be no wider than float32")
    size = b.Min(abs(x), _VANISHES)
    inverse = b.Reciprocal(size + 2)
    fitted = fit(_scaled_tail, 1 / (_VANISHES + 2), 0.5, 8)
    tail = b.Exp(-size * size) * inverse * centred(inverse, fitted)
    return tail + (x < 0).cast(x.dtype) * (2 - tail * 2)


def _is_negative(b: Builder, x: Tensor) -> Tensor:
    """-0 too."""
    return b.Min(x, b.Reciprocal(x)) < 0


def angle(b: Builder, y: Tensor, x: Tensor) -> Tensor:
    rise, run = (b.Min(abs(side), np.finfo(side.dtype).max) for side in (y, x))
    longer = b.Max(rise, run)
    turn = b.Atan(b.Min(rise, run) / (longer + b.Equal(longer, 0).cast(x.dtype)))
    turn = abs((rise > run).cast(x.dtype) * (math.pi / 2) - turn)
    turn = abs(_is_negative(b, x).cast(x.dtype) * math.pi - turn)
    return turn * (1 - _is_negative(b, y).cast(x.dtype) * 2)


@pattern(*tf("Atan2"), wide=True)
def tensorflow_atan2(b: Builder, y: Tensor, x: Tensor) -> Tensor:
    """atan of the shorter side over the longer one, mirrored into the right octant"""
    return angle(b, y, x)


def _bessel(x: np.ndarray) -> np.ndarray:
    return (np.i0(x.astype(float)) * np.exp(-abs(x.astype(float)))).astype(x.dtype)


@pattern(*tf("BesselI0e"))
def tensorflow_bessel(b: Builder, x: Tensor) -> Tensor:
    """Its value, for a constant such as a Kaiser window"""
    b.require(abs(x.value).max(initial=0) < 700, "its input must be below 700")
    return b.constant(_bessel(x.value))


# The formula, and its meaning in numpy.
_FORMULAS: dict[str, tuple[Callable[..., Tensor], Callable[..., Any]]] = {
    "Expm1": (lambda b, x: b.emit("Expm1", x), np.expm1),
    "IsFinite": (lambda b, x: abs(x) < np.inf, np.isfinite),
    "IsInf": (lambda b, x: b.IsInf(x), np.isinf),
    "IsNan": (lambda b, x: b.IsNaN(x), np.isnan),
}
# The input whose zero makes the result zero, the formula elsewhere, and that in numpy.
_GUARDED: dict[str, tuple[int, Callable[..., Tensor], Callable[..., Any]]] = {
    "MulNoNan": (1, lambda b, x, y: x * y, np.multiply),
    "Xdivy": (0, lambda b, x, y: x / y, np.divide),
    "Xlog1py": (0, lambda b, x, y: x * b.emit("Log1p", y), lambda x, y: x * np.log1p(y)),
    "Xlogy": (0, lambda b, x, y: x * b.Log(y), lambda x, y: x * np.log(y)),
}


@pattern(*tf(" ".join(_FORMULAS)))
def tensorflow_function(b: Builder, x: Tensor) -> Tensor:
    """Its counterpart in ONNX; IsFinite is |x| < inf"""
    return _FORMULAS[name_of(b.op)][0](b, x)


@pattern(*tf(" ".join(_GUARDED)))
def tensorflow_zero_wins(b: Builder, *inputs: Tensor) -> Tensor:
    """0 where one factor is 0, whatever the other is"""
    guard, formula, _ = _GUARDED[name_of(b.op)]
    return b.Where(b.Equal(inputs[guard], 0), 0, formula(b, *inputs))


@pattern(*tf("EnsureShape PreventGradient"))
def tensorflow_unchanged(b: Builder, x: Tensor, **_notes: Any) -> Tensor:
    """x"""
    return x


@pattern(*tf("BitwiseAnd BitwiseOr BitwiseXor"))
def tensorflow_bitwise(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """The operator of that name"""
    return b.emit(name_of(b.op), x, y)


@pattern(*tf("TruncateMod"))
def tensorflow_remainder(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Mod with the sign of x"""
    return b.Mod(x, y, fmod=1)


def _positions(d: Draw) -> Case:
    return d.case(Fixed(d.integers(d.shape(1), 0, 99)), Fixed(np.int64(d.integer(1, 9))))


@pattern(*tf("FloorDiv FloorMod"), draw=_positions)
def tensorflow_divide_position(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """The division in int32, for a position such as ArgMax gives and a constant width"""
    b.only_if(x.dtype == np.int64 and y.is_constant)
    (low, high), (least, most) = bounds_of(x) or (-1, 0), bounds_of(y) or (0, 0)
    b.only_if(low >= 0 and least > 0 and max(high, most) <= INT32_MAX)
    x, y = x.cast(np.int32), y.cast(np.int32)
    result = (x / y if name_of(b.op) == "FloorDiv" else b.Mod(x, y)).cast(np.int64)
    result.bounds = 0, high
    return result


@pattern(*tf("Bitcast"))
def tensorflow_bit_cast(b: Builder, x: Tensor, *, type: str) -> Tensor:
    """BitCast, between types of one width"""
    plain = type not in ("None", "object") and "complex" not in f"{x.dtype}{type}"
    b.require(plain and np.dtype(type).itemsize == x.dtype.itemsize, "it must keep the width")
    return x if x.dtype == type else b.BitCast(x, to=dtypes.to_code(type))


@pattern(*tf("Equal NotEqual"), draw=lambda d: d.case(*_whole_numbers(d).inputs, **_LENIENT))
def tensorflow_lenient_equal(
    b: Builder, x: Tensor, y: Tensor, *, incompatible_shape_error: int = 1
) -> Tensor:
    """Equal, where the shapes are known to broadcast"""
    b.only_if(not incompatible_shape_error)
    pairs = zip(*((z.dims or ())[: z.rank][::-1] for z in (x, y)))
    b.require(all(1 in p or (p[0] == p[1] and p[0]) for p in pairs), "its shapes must broadcast")
    return b.Equal(x, y) if name_of(b.op) == "Equal" else ~b.Equal(x, y)


def _one(d: Draw) -> Case:
    return d.case(d.array(d.shape(1)) * np.float32(2))


def _extreme(d: Draw) -> Case:
    values = np.array([0, -2, 3e38, np.inf, -np.inf, np.nan], np.float32)
    return d.case(d.random.choice(values, d.shape(1)))


def _with_zeros(d: Draw) -> Case:
    shape = d.shape(1)
    x, y = d.array(shape).round(), d.array(d.broadcastable(shape)).round()
    return d.case(x, np.asarray(abs(y) if "log" in d.op else y))


def _whole_numbers(d: Draw) -> Case:
    shape = d.shape(1)
    return d.case(d.array(shape, np.int32), d.maybe_fixed(d.array(shape[-1:], np.int32)))


def _unless_zero(guard: int, meaning: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *inputs: np.where(inputs[guard] == 0, 0, meaning(*inputs))


CASES = (
    defined("Atan2", _with_zeros, np.arctan2),
    defined("BesselI0e", lambda d: d.case(Fixed(d.array(d.shape(1)) * 5)), _bessel),
    defined(
        "Bitcast",
        lambda d: d.case(d.array(d.shape(1), d.choice("float32", "int32")), type="int32"),
        lambda x, type: x.view(type),
    ),
    defined("BitwiseAnd", _whole_numbers, np.bitwise_and),
    defined("BitwiseOr", _whole_numbers, np.bitwise_or),
    defined("BitwiseXor", _whole_numbers, np.bitwise_xor),
    defined("EnsureShape PreventGradient", _one, lambda x, **_: x),
    defined("Erfc", _one, lambda x: np.vectorize(math.erfc, [float])(x).astype(x.dtype)),
    defined(
        "TruncateMod",
        lambda d: d.case(d.array(d.shape(1), np.int32), Fixed(np.int32(d.choice(3, -2)))),
        np.fmod,
    ),
    *(defined(n, _extreme if "Is" in n else _one, f) for n, (_, f) in _FORMULAS.items()),
    *(defined(n, _with_zeros, _unless_zero(at, f)) for n, (at, _, f) in _GUARDED.items()),
)
