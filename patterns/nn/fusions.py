"""Operators written as their parts, for targets that have the whole and lack a part."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, equation, pattern


def _halved_products(gate: str) -> list[str]:
    """x * gate / 2, in each order that exporters write."""
    return [
        f"Mul(Mul(x, {gate}), 0.5)",
        f"Mul(Mul(x, 0.5), {gate})",
        f"Mul(x, Mul({gate}, 0.5))",
    ]


_GELUS = [
    product
    for scaled in (f"Div(x, {2**0.5})", f"Mul(x, {0.5**0.5})")
    for product in _halved_products(f"Add(Erf({scaled}), 1)")
]
_TANH_GELUS = [
    product
    for cube in ("Pow(x, 3)", "Mul(Mul(x, x), x)")
    for product in _halved_products(
        f"Add(Tanh(Mul(Add(x, Mul({cube}, 0.044715)), {(2 / np.pi) ** 0.5})), 1)"
    )
]


@pattern(*_GELUS)
def gelu_from_parts(b: Builder, x: Tensor) -> Tensor:
    """Gelu(x)"""
    return b.Gelu(x)


@pattern(*_TANH_GELUS)
def tanh_gelu_from_parts(b: Builder, x: Tensor) -> Tensor:
    """Gelu(x), in its tanh form"""
    return b.Gelu(x, approximate="tanh")


_SWISH, _MISH = "Mul(x, Sigmoid(x))", "Mul(x, Tanh(Softplus(x)))"
_HARD_SWISH = f"Mul(x, HardSigmoid(x, alpha={1 / 6}, beta=0.5))"

mish = equation("mish", "Mish(x)", _MISH)


@pattern(_SWISH, _HARD_SWISH)
def swish_from_parts(b: Builder, x: Tensor) -> Tensor:
    """Swish(x) or HardSwish(x)"""
    return b.Swish(x) if b.op == _SWISH else b.HardSwish(x)


@cases(*_GELUS, *_TANH_GELUS, _SWISH, _MISH, _HARD_SWISH)
def activation_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape()))


def _normalised(x: str, square: str) -> str:
    return f"Div({x}, Sqrt(Add(ReduceMean({square}, axes), epsilon)))"


_CENTRED = "Sub(x, ReduceMean(x, axes))"
_LAYER_NORMS = [_normalised(_CENTRED, s.format(_CENTRED)) for s in ("Pow({0}, 2)", "Mul({0}, {0})")]
_RMS_NORMS = [_normalised("x", square) for square in ("Pow(x, 2)", "Mul(x, x)")]


@pattern(*_LAYER_NORMS, *_RMS_NORMS)
def normalisation_from_parts(b: Builder, x: Tensor, axes: Tensor, epsilon: Tensor) -> Tensor:
    """LayerNormalization or RMSNormalization, with a scale of 1"""
    listed = sorted(x.axis(axis) for axis in axes.value.tolist())
    b.require(listed and listed == list(range(listed[0], x.rank)), "the axes must be the last ones")
    b.require(epsilon.value.size == 1, "epsilon must be one number")
    b.require(x.dtype == np.float32, "the fused operator computes in float32")
    scale = np.ones([x.size(axis) for axis in listed], x.dtype)
    b.require(scale.size, "the rows must not be empty")
    op = "LayerNormalization" if b.op in _LAYER_NORMS else "RMSNormalization"
    return b.emit(op, x, scale, axis=listed[0], epsilon=epsilon.value.item())


@cases(*_LAYER_NORMS, *_RMS_NORMS, undefined=("huge", "inf"))
def normalisation_cases(d: Draw) -> Case:
    shape = d.shape(1, low=2)
    axes = np.arange(-d.integer(1, len(shape)), 0)
    return d.case(d.array(shape), Fixed(axes), Fixed(np.float32(d.choice(1e-5, 1e-2))))
