"""Activations made of straight pieces."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.support.elementwise import number_type, require_float, unary_case


@cases("Relu")
def relu_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape(), number_type(d, ["int32", "int8"])))


@pattern("Relu")
def relu_by_max(b: Builder, x: Tensor) -> Tensor:
    """max(x, 0)"""
    return b.Max(x, 0)


@pattern("Relu", finite=True)
def relu_by_abs(b: Builder, x: Tensor) -> Tensor:
    """x / 2 + |x / 2|"""
    require_float(b, x)
    half = x * 0.5
    return half + abs(half)


@pattern("Relu", finite=True)
def relu_by_leaky_relu(b: Builder, x: Tensor) -> Tensor:
    """LeakyRelu with a slope of 0"""
    require_float(b, x)
    return b.LeakyRelu(x, alpha=0.0)


@cases("LeakyRelu")
def leaky_relu_cases(d: Draw) -> Case:
    return unary_case(d, alpha=d.choice(0.1, None, 1.5, -0.3, 0.0, 1.0, -4.0))


def _larger_or_smaller(b: Builder, x: Tensor, slope: np.ndarray) -> Tensor:
    # A slope of 0 would turn inf into NaN, which Max then picks.
    gentle = np.all((slope <= 1) & (slope != 0))
    b.require(gentle or np.all(slope >= 1), "slopes must be nonzero and on one side of 1")
    return b.emit("Max" if gentle else "Min", x, x * slope)


@pattern("LeakyRelu")
def leaky_relu_by_max(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    """max(x, alpha * x), or min for alpha > 1"""
    return _larger_or_smaller(b, x, np.array(alpha, x.dtype))


@pattern("LeakyRelu")
def leaky_relu_by_prelu(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    """PRelu with one slope"""
    return b.PRelu(x, alpha if x.dims == () else [alpha])


@cases("PRelu", gentle=[1])
def prelu_cases(d: Draw) -> Case:
    x = d.array(d.shape(), number_type(d, ["int32"]))
    slope = d.array(d.broadcastable(x.shape), x.dtype)
    slope = d.choice(slope, np.clip(slope, -1, 1), abs(slope) + 1, np.full_like(slope, 0.25))
    return d.case(x, d.maybe_fixed(np.asarray(slope)))


@pattern("PRelu")
def prelu_by_max(b: Builder, x: Tensor, slope: Tensor) -> Tensor:
    """max(x, slope * x), or min for slopes above 1"""
    require_float(b, x)
    return _larger_or_smaller(b, x, slope.value)


def _with_one_slope(d: Draw) -> Case:
    x = d.array(d.shape(), d.float_type())
    return d.case(x, Fixed(np.full(d.broadcastable(x.shape), d.choice(0.25, 0, -2), x.dtype)))


@pattern("PRelu", draw=_with_one_slope)
def prelu_by_leaky_relu(b: Builder, x: Tensor, slope: Tensor) -> Tensor:
    """LeakyRelu, where all slopes are the same"""
    require_float(b, x)
    slopes = np.unique(slope.value.astype(np.float64))
    b.require(slopes.size == 1, "all slopes must be the same")
    b.require(slopes[0] == np.float32(slopes[0]), "the slope must fit float32")
    return b.LeakyRelu(x, alpha=slopes[0])


@pattern("PRelu")
def prelu_by_where(b: Builder, x: Tensor, slope: Tensor) -> Tensor:
    """slope * x where x < 0, else x"""
    return b.Where(x < 0, x * slope, x)


@pattern("PRelu")
def prelu_by_halves(b: Builder, x: Tensor, slope: Tensor) -> Tensor:
    """max(x, 0) + slope * min(x, 0)"""
    return x if x.dtype.kind == "u" else b.Relu(x) + b.Min(x, 0) * slope


@pattern("PRelu")
def prelu_by_relu(b: Builder, x: Tensor, slope: Tensor) -> Tensor:
    """relu(x) - slope * relu(-x)"""
    require_float(b, x)
    return b.Relu(x) - b.Relu(-x) * slope


@cases("ThresholdedRelu")
def thresholded_relu_cases(d: Draw) -> Case:
    return unary_case(d, alpha=d.choice(None, 0.3, 0.0, -1.0))


@pattern("ThresholdedRelu", wide=True)
def thresholded_relu_by_where(b: Builder, x: Tensor, *, alpha: float) -> Tensor:
    """x where x > alpha, else 0"""
    return b.Where(x > alpha, x, 0)


def _shrink(x: np.ndarray, *, bias: float, lambd: float) -> np.ndarray:
    """onnxruntime rounds every type to float32."""
    real = x.astype(np.float64)
    shrunk = np.where(real < -lambd, real + bias, np.where(real > lambd, real - bias, 0))
    return shrunk.astype(x.dtype)


@cases("Shrink", reference=_shrink)
def shrink_cases(d: Draw) -> Case:
    x = d.array(d.shape(), number_type(d))
    return d.case(x, bias=d.choice(None, 0.5, -1.5), lambd=d.choice(None, 1.5, 0.0, -0.5))


@pattern("Shrink", wide=True)
def shrink_by_where(b: Builder, x: Tensor, *, bias: float, lambd: float) -> Tensor:
    """x + bias below -lambd, x - bias above lambd, else 0"""
    real = x.cast(np.result_type(x.dtype, np.float32))
    if not bias:
        return b.Where(abs(real) > lambd, x, 0)
    shrunk = b.Where(real < -lambd, real + bias, b.Where(real > lambd, real - bias, 0))
    return shrunk.cast(x.dtype)


@cases("HardSigmoid")
def hard_sigmoid_cases(d: Draw) -> Case:
    return unary_case(d, alpha=d.choice(None, 1 / 6, -0.5, 2.0), beta=d.choice(None, 0.6, 0.0))


@pattern("HardSigmoid")
def hard_sigmoid_by_clip(b: Builder, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    """clip(alpha * x + beta, 0, 1)"""
    return b.Clip(x * alpha + beta, 0, 1)


@cases("HardSwish")
def hard_swish_cases(d: Draw) -> Case:
    return unary_case(d)


@pattern("HardSwish")
def hard_swish_by_hard_sigmoid(b: Builder, x: Tensor) -> Tensor:
    """x * HardSigmoid(x), with a slope of 1/6"""
    return x * b.HardSigmoid(x, alpha=np.float32(1 / 6), beta=0.5)
