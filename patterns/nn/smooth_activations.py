"""Activations built on the exponential, in forms that do not overflow."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.support.elementwise import unary_case

_MISH_FLOOR = -17


@cases("Sigmoid", "Tanh", "Softplus", "Softsign", "Mish")
def plain_activation_cases(d: Draw) -> Case:
    return unary_case(d)


@pattern("Sigmoid")
def sigmoid_by_exp(b: Builder, x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))"""
    return b.Reciprocal(b.Exp(-x) + 1)


@pattern("Sigmoid", error=2e-7)
def sigmoid_by_tanh(b: Builder, x: Tensor) -> Tensor:
    """tanh(x / 2) / 2 + 1 / 2"""
    return b.Tanh(x * 0.5) * 0.5 + 0.5


@pattern("Tanh", error=4e-7, wide=True)
def tanh_by_sigmoid(b: Builder, x: Tensor) -> Tensor:
    """2 * sigmoid(2 * x) - 1"""
    b.require(x.dtype != np.float64, "it loses small float64 results")
    return b.Sigmoid(x * 2) * 2 - 1


@pattern("Tanh", error=1.7e-15, draw=lambda d: d.case(d.array(d.shape(), np.float64)))
def tanh_by_expm1(b: Builder, x: Tensor) -> Tensor:
    """e / (e + 2), where e = expm1(2 * x)"""
    b.require(x.dtype == np.float64, "the type must be float64")
    grown = b.Expm1(b.Min(x, 20) * 2)
    return grown / (grown + 2)


@cases("Elu", "Celu")
def elu_cases(d: Draw) -> Case:
    return unary_case(d, alpha=d.choice(None, 2.0, 0.3, -0.5))


@cases("Selu")
def selu_cases(d: Draw) -> Case:
    return unary_case(d, alpha=d.choice(None, 2.0, -0.5), gamma=d.choice(None, 3.0, -1.0))


@pattern("Elu", wide=True)
def elu_by_exp(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    """relu(x) + alpha * (exp(min(x, 0)) - 1)"""
    return b.Relu(x) + (b.Exp(b.Min(x, 0)) - 1) * alpha


@pattern("Elu")
def elu_by_selu(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    """Selu with a gamma of 1"""
    return b.Selu(x, alpha=alpha, gamma=1.0)


@pattern("Elu")
def elu_by_unit_elu(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    """LeakyRelu(Elu(x), alpha), for an Elu without alpha"""
    b.require(alpha != 1, "alpha must not be 1")
    return b.LeakyRelu(b.Elu(x), alpha=alpha)


@pattern("Selu")
def selu_by_elu(b: Builder, x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    """gamma * Elu(x, alpha)"""
    return b.Elu(x, alpha=alpha) * gamma


@pattern("Celu", wide=True)
def celu_by_exp(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    """relu(x) + alpha * (exp(min(x, 0) / alpha) - 1)"""
    b.require(alpha != 0, "alpha must not be 0")
    return b.Relu(x) + (b.Exp(b.Min(x, 0) / alpha) - 1) * alpha


@pattern("Celu", draw=unary_case)
def celu_by_elu(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    """Elu, where alpha is 1"""
    b.require(alpha == 1, "alpha must be 1")
    return b.Elu(x)


@pattern("Softplus", wide=True)
def softplus_by_log1p(b: Builder, x: Tensor) -> Tensor:
    """relu(x) + log1p(exp(-|x|))"""
    return b.Relu(x) + b.Log1p(b.Exp(-abs(x)))


@pattern("Softplus", error=3e-7, wide=True)
def softplus_by_sigmoid(b: Builder, x: Tensor) -> Tensor:
    """relu(x) - log(sigmoid(|x|))"""
    return b.Relu(x) - b.Log(b.Sigmoid(abs(x)))


@pattern("Softsign")
def softsign_by_abs(b: Builder, x: Tensor) -> Tensor:
    """x / (1 + |x|)"""
    return x / (abs(x) + 1)


@pattern("Softsign")
def softsign_by_max(b: Builder, x: Tensor) -> Tensor:
    """x / max(1 + x, 1 - x), for converters that fuse the other form back into Softsign"""
    return x / b.Max(x + 1, 1 - x)


@pattern("Mish", wide=True)
def mish_by_softplus(b: Builder, x: Tensor) -> Tensor:
    """x * tanh(softplus(x))"""
    return x * b.Tanh(b.Softplus(x))


@pattern("Mish", wide=True)
def mish_by_exp(b: Builder, x: Tensor) -> Tensor:
    """x * q / (2 - q), where q = p * (2 - p) and p = 1 / (1 + exp(-x))"""
    # In float16 exp(-x) overflows from x = -11; with Log, the form by Softplus does not.
    b.only_if(not (b.conditions.float16 and b.conditions.lists_any("Log")))
    # Sigmoid kernels have a fixed absolute error, which a very negative x would multiply.
    share = b.Reciprocal(b.Exp(-x) + 1)
    rise = share * (2 - share)
    return x * (rise / (2 - rise))


@pattern("Mish", wide=True, rounds=True)
def mish_by_sigmoid(b: Builder, x: Tensor) -> Tensor:
    """x * q / (2 - q), where q = p * (2 - p) and p = sigmoid(x)"""
    # It errs by a share of |x|, which only float16 hides. Past the floor, Mish is under 1e-6.
    b.only_if(b.conditions.float16 or b.conditions.operators is None)
    b.only_if(x.dtype != np.float64)
    x = b.Clip(x, _MISH_FLOOR)
    share = b.Sigmoid(x)
    rise = share * (2 - share)
    return x * (rise / (2 - rise))


@cases("Swish")
def swish_cases(d: Draw) -> Case:
    return unary_case(d, alpha=d.choice(None, 1.702, -0.5))


@pattern("Swish")
def swish_by_sigmoid(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    """x * sigmoid(alpha * x)"""
    return x * b.Sigmoid(x * alpha)


@cases("Gelu")
def gelu_cases(d: Draw) -> Case:
    return unary_case(d, approximate=d.choice(None, "tanh"))


@pattern("Gelu", wide=True)
def gelu_by_erf(b: Builder, x: Tensor, *, approximate: str) -> Tensor:
    """x / 2 * (1 + erf(x / sqrt(2)))"""
    b.require(approximate == "none", "approximate must be 'none'")
    return x * 0.5 * (b.Erf(x / math.sqrt(2)) + 1)  # RKNN fuses it back only with a Div


@pattern("Gelu", wide=True)
def gelu_by_tanh(b: Builder, x: Tensor, *, approximate: str) -> Tensor:
    """x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))"""
    b.require(approximate == "tanh", "approximate must be 'tanh'")
    # The standard gives both constants as float32, whatever the type of x.
    scale, cubic = math.sqrt(np.float32(2 / math.pi)), float(np.float32(0.044715))
    return x * 0.5 * (b.Tanh(x * (x * x * (cubic * scale) + scale)) + 1)


@pattern("Gelu", wide=True)
def gelu_by_tanh_of_cube(b: Builder, x: Tensor, *, approximate: str) -> Tensor:
    """The same with Pow(x, 3), step by step as compilers know it"""
    b.require(approximate == "tanh", "approximate must be 'tanh'")
    b.require(x.dtype != np.float64, "its constants are float32's")
    inner = (x + b.Pow(x, 3) * 0.044715) * math.sqrt(2 / math.pi)  # they know it to the last bit
    return x * 0.5 * (b.Tanh(inner) + 1)
