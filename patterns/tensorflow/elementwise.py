"""TensorFlow's elementwise operators, by ONNX's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, dtypes, pattern
from decompose.patterns.support.tensorflow import defined, name_of, tf

_SELU = 1.0507009873554805, 1.6732632423543772


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, np.zeros_like(x))


def _elu(x: np.ndarray, alpha: float = 1) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _log_softmax(x: np.ndarray) -> np.ndarray:
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _truncated_quotient(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _one(d: Draw) -> Case:
    return d.case(d.array(d.shape(1)) * np.float32(3))


def _two(d: Draw) -> Case:
    """The second is never zero."""
    name, shape = name_of(d.op), d.shape()
    dtype = d.choice("float32", "float32" if name in ("RealDiv", "Pow", "DivNoNan") else "int32")
    dtype = {"TruncateDiv": "int32", "LogicalAnd": "bool", "LogicalOr": "bool"}.get(name, dtype)
    x, y = d.array(shape, dtype), d.array(d.broadcastable(shape), dtype)
    if name == "DivNoNan":
        y = np.asarray(y.round())
    elif dtype == "int32":
        y = np.where(y == 0, np.int32(4), y)
    return d.case(np.asarray(abs(x)) if name == "Pow" else x, d.maybe_fixed(y))


# TensorFlow's name: ONNX's name, and the meaning in numpy.
_Renamed = dict[str, tuple[str, Callable[..., Any]]]
_UNARY: _Renamed = {
    name: (name, getattr(np, name.lower().replace("a", "arc", name[0] == "A" and name != "Abs")))
    for name in """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log Log1p Reciprocal
    Round Sign Sin Sinh Sqrt Tan Tanh""".split()  # noqa: SIM905
} | {
    "Addons>Mish": ("Mish", lambda x: x * np.tanh(_softplus(x))),
    "Elu": ("Elu", _elu),
    "Erf": ("Erf", lambda x: np.vectorize(math.erf, [float])(x).astype(x.dtype)),
    "LogSoftmax": ("LogSoftmax", _log_softmax),
    "Neg": ("Neg", np.negative),
    "Relu": ("Relu", lambda x: np.maximum(x, 0)),
    "Rint": ("Round", np.rint),
    "Selu": ("Selu", lambda x: _SELU[0] * _elu(x, _SELU[1])),
    "Sigmoid": ("Sigmoid", lambda x: np.exp(-_softplus(-x))),
    "Softmax": ("Softmax", lambda x: np.exp(_log_softmax(x))),
    "Softplus": ("Softplus", _softplus),
    "Softsign": ("Softsign", lambda x: x / (1 + abs(x))),
}
_BINARY: _Renamed = {
    "Add": ("Add", np.add),
    "AddV2": ("Add", np.add),
    "Div": ("Div", _truncated_quotient),
    "Equal": ("Equal", lambda x, y, **_: x == y),
    "FloorMod": ("Mod", np.mod),
    "Greater": ("Greater", np.greater),
    "GreaterEqual": ("GreaterOrEqual", np.greater_equal),
    "Less": ("Less", np.less),
    "LessEqual": ("LessOrEqual", np.less_equal),
    "LogicalAnd": ("And", np.logical_and),
    "LogicalOr": ("Or", np.logical_or),
    "Maximum": ("Max", np.maximum),
    "Minimum": ("Min", np.minimum),
    "Mul": ("Mul", np.multiply),
    "Pow": ("Pow", np.power),
    "RealDiv": ("Div", np.divide),
    "Sub": ("Sub", np.subtract),
    "TruncateDiv": ("Div", _truncated_quotient),
}
_RENAMED = _UNARY | _BINARY


@pattern(*tf(" ".join(name for name in _RENAMED if name != "AddV2")))
def tensorflow_renamed(b: Builder, *inputs: Tensor) -> Tensor:
    """Its counterpart in ONNX"""
    return b.emit(_RENAMED[name_of(b.op)][0], *inputs)


@pattern(*tf("AddV2"))
def tensorflow_add(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Add"""
    return x + y


@pattern(*tf("LeakyRelu"))
def tensorflow_leaky_relu(b: Builder, x: Tensor, *, alpha: float = 0.2) -> Tensor:
    """x where it is positive, else alpha * x"""
    return b.LeakyRelu(x, alpha=alpha)


def _floor_quotient(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return b.Floor(x / y) if dtypes.is_float(x.dtype) else (x - b.Mod(x, y)) / y


_FORMULAS: dict[str, Any] = {
    "AddN": lambda b, *terms: functools.reduce(operator.add, terms),
    "ClipByValue": lambda b, x, low, high: b.Max(b.Min(x, high), low),
    "DivNoNan": lambda b, x, y: b.Where(b.Equal(y, 0), 0, x / y),
    "FloorDiv": _floor_quotient,
    "LogicalNot": lambda b, x: ~x,
    "NotEqual": lambda b, x, y: ~b.Equal(x, y),
    "Relu6": lambda b, x: b.Clip(x, 0, 6),
    "Rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
    "SelectV2": lambda b, condition, x, y: b.Where(condition, x, y),
    "Snapshot": lambda b, x: x,
    "Square": lambda b, x: x * x,
    "SquaredDifference": lambda b, x, y: (gap := x - y) * gap,
    "StopGradient": lambda b, x: x,
}


@pattern(*tf(" ".join(_FORMULAS)))
def tensorflow_formula(b: Builder, *inputs: Tensor) -> Tensor:
    """The operator's own formula, such as 1 / sqrt(x) for Rsqrt"""
    return _FORMULAS[name_of(b.op)](b, *inputs)


@pattern(*tf("Select"))
def tensorflow_select(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Where, with a vector of conditions choosing whole rows"""
    rows = condition.rank == 1
    return b.Where(condition.unsqueeze(range(1, x.rank)) if rows else condition, x, y)


@pattern(*tf("Cast"))
def tensorflow_cast(b: Builder, x: Tensor, *, DstT: str, Truncate: int = 0) -> Tensor:
    """Cast"""
    plain = DstT not in ("None", "object") and "complex" not in f"{x.dtype}{DstT}"
    b.require(plain and not Truncate, "it must be between real numbers, without Truncate")
    return x.cast(DstT)


@pattern(*tf("Assert"))
def tensorflow_assert(b: Builder, holds: Tensor, *_shown: Tensor, summarize: int = 3) -> Tensor:
    """Nothing, where the condition is known to hold"""
    b.require(holds.value.all(), "its condition is false")
    return holds


def _select_case(d: Draw) -> Case:
    shape, dtype = d.shape(1), d.choice("float32", "int32")
    if name_of(d.op) == "Select":
        shapes = d.choice(shape, shape[:1], []), shape, shape
    else:
        shapes = d.broadcastable(shape), d.broadcastable(shape), shape
    return d.case(d.array(shapes[0], bool), *(d.array(dims, dtype) for dims in shapes[1:]))


def _select(condition: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


def _terms(d: Draw) -> Case:
    shape = d.shape()
    return d.case(*(d.array(shape) for _ in range(d.integer(1, 3))))


CASES = (
    *(defined(name, _one, meaning) for name, (_, meaning) in _UNARY.items()),
    *(defined(name, _two, meaning) for name, (_, meaning) in _BINARY.items()),
    defined("AddN", _terms, lambda *terms: functools.reduce(np.add, terms)),
    defined("Assert", lambda d: d.case(Fixed(True), d.array([2])), lambda c, _, **__: c),
    defined(
        "Cast",
        lambda d: d.case(
            d.array(d.shape(), d.choice("float32", "int32", "bool")),
            DstT=d.choice("float32", "int32", "int64", "bool"),
        ),
        lambda x, DstT, Truncate=0: x.astype(DstT),
        gentle=[0],
    ),
    defined(
        "ClipByValue",
        lambda d: d.case(d.array(d.shape()), np.array(-0.5, "f"), d.maybe_fixed(np.array(1, "f"))),
        lambda x, low, high: np.maximum(np.minimum(x, high), low),
    ),
    defined("DivNoNan", _two, lambda x, y: np.where(y == 0, 0, x / y)),
    defined("FloorDiv", _two, lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // y),
    defined(
        "LeakyRelu",
        lambda d: d.case(d.array(d.shape()), alpha=d.choice(0.1, None, 1.5, -0.5)),
        lambda x, alpha=0.2: np.where(x > 0, x, alpha * x),
    ),
    defined("LogicalNot", lambda d: d.case(d.array(d.shape(), bool)), np.logical_not),
    defined("NotEqual", _two, lambda x, y, **_: x != y),
    defined("Relu6", _one, lambda x: np.clip(x, 0, 6)),
    defined("Rsqrt", _one, lambda x: 1 / np.sqrt(x)),
    defined("Select", _select_case, _select),
    defined("SelectV2", _select_case, np.where),
    defined("Snapshot StopGradient", _one, lambda x: x),
    defined("Square", _one, np.square),
    defined("SquaredDifference", _two, lambda x, y: np.square(x - y)),
)
