"""The four operations, signs and sums, from each other."""

from __future__ import annotations

import functools
import operator

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, dtypes, pattern
from decompose.patterns.support.elementwise import (
    SIGNED,
    constant_last,
    number_type,
    operands,
    require_float,
    require_integer,
    unary_case,
    with_scalar,
)
from decompose.patterns.support.float16_range import largest_float


@cases("Add", "Sub", "Mul")
def arithmetic_cases(d: Draw) -> Case:
    return d.case(*operands(d, number_type(d)))


@cases("Div")
def div_cases(d: Draw) -> Case:
    x = d.array(d.shape(), number_type(d))
    y = d.array(d.broadcastable(x.shape), x.dtype)
    return d.case(x, d.maybe_fixed(np.where(y == 0, np.ones_like(y), y)))


@cases("Sum", "Mean")
def sum_cases(d: Draw) -> Case:
    return d.case(*operands(d, d.float_type(), d.integer(1, 4)))


@cases("Neg")
def neg_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape(), number_type(d, SIGNED)))


@cases("Abs", "Sign")
def sign_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape(), number_type(d)))


@cases("Reciprocal")
def reciprocal_cases(d: Draw) -> Case:
    return unary_case(d)


@pattern("Sum")
def sum_by_add(b: Builder, *inputs: Tensor) -> Tensor:
    """x + y + ..."""
    dtype = inputs[0].dtype
    partial = np.float32 if dtype in dtypes.HALVES and len(inputs) > 2 else dtype
    return functools.reduce(operator.add, [x.cast(partial) for x in inputs]).cast(dtype)


@pattern("Mean", wide=True)
def mean_by_sum(b: Builder, *inputs: Tensor) -> Tensor:
    """(x + y + ...) / n"""
    return b.Sum(*inputs) / len(inputs) if len(inputs) > 1 else inputs[0]


@pattern("Add")
def add_by_sum(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Sum(x, y)"""
    require_float(b, x)
    return b.Sum(x, y)


@pattern("Add")
def add_by_sub(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x - (0 - y)"""
    x, y = constant_last(x, y)
    return x - (0 - y)


@pattern("Sub")
def sub_by_add(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x + (-y)"""
    # An unsigned type's largest value acts as -1, because products wrap.
    return x + (y * np.iinfo(y.dtype).max if y.dtype.kind == "u" else -y)


@pattern("Neg")
def neg_by_mul(b: Builder, x: Tensor) -> Tensor:
    """x * -1"""
    return x * -1


@pattern("Neg")
def neg_by_sub(b: Builder, x: Tensor) -> Tensor:
    """0 - x"""
    return -0.0 - x  # the negative zero keeps the sign of a zero right


def _inverse(b: Builder, constant: Tensor) -> np.ndarray:
    require_float(b, constant)
    b.require(constant.is_constant, "an operand must be a constant")
    size = np.abs(constant.value.astype(np.float64))
    limit = largest_float(b, constant.dtype) / 4
    b.require(np.all((1 / limit < size) & (size < limit)), "the constant must have an inverse")
    return 1 / constant.value.astype(np.float64)


def _exact_inverse(b: Builder, constant: Tensor) -> np.ndarray:
    inverse = _inverse(b, constant)
    b.only_if(np.all(abs(np.frexp(inverse)[0]) == 0.5))
    return inverse


@pattern("Mul", draw=with_scalar(2, -0.5, 256))
def mul_by_exact_div(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x / (1 / c), for a constant power of two"""
    x, y = constant_last(x, y)
    return x / _exact_inverse(b, y)


@pattern("Div", draw=with_scalar(2, -0.5, 256))
def div_by_exact_mul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x * (1 / c), for a constant power of two"""
    return x * _exact_inverse(b, y)


def _shift_case(d: Draw) -> Case:
    x = d.array(d.shape(), np.dtype(d.choice("int32", "int64")))
    return d.case(x, Fixed(np.array(d.choice(2, 8, 256), x.dtype)))


@pattern("Div", draw=_shift_case)
def div_by_negated_divisor(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """0 - x / -c, which no device takes for a shift: that would round a negative x down"""
    b.only_if(x.dtype.kind == "i" and y.is_constant and np.all(y.value > 1))
    return 0 - x / -y.value


@pattern("Mul", error=2e-7, draw=with_scalar(3, -0.1, 255))
def mul_by_div(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x / (1 / c), for a constant c"""
    x, y = constant_last(x, y)
    return x / _inverse(b, y)


@pattern("Div", error=2e-7, draw=with_scalar(3, -0.1, 255))
def div_by_mul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x * (1 / c), for a constant c"""
    return x * _inverse(b, y)


@pattern("Div", error=3e-7, wide=True)
def div_by_reciprocal(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """x * Reciprocal(y)"""
    require_float(b, x)
    b.require(not y.is_constant, "the divisor must not be a constant")
    return x * b.Reciprocal(y)


@pattern("Div")
def div_of_integers_by_floats(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """divide in a floating-point type that holds both exactly, and cast back"""
    require_integer(b, x)
    b.require(x.dtype.itemsize <= 4, "no floating-point type holds 64-bit integers")
    real = np.float32 if x.dtype.itemsize <= 2 else np.float64
    return (x.cast(real) / y.cast(real)).cast(x.dtype)


@pattern("Reciprocal")
def reciprocal_by_div(b: Builder, x: Tensor) -> Tensor:
    """1 / x"""
    return 1 / x


@pattern("Reciprocal")
def reciprocal_by_pow(b: Builder, x: Tensor) -> Tensor:
    """x ** -1"""
    return b.Pow(x, -1)


@pattern("Abs")
def abs_by_max(b: Builder, x: Tensor) -> Tensor:
    """max(x, -x)"""
    return x if x.dtype.kind == "u" else b.Max(x, 0 - x)  # -x would make |0| a negative zero


@pattern("Abs")
def abs_by_relu(b: Builder, x: Tensor) -> Tensor:
    """relu(x) + relu(-x)"""
    require_float(b, x)
    return b.Relu(x) + b.Relu(-x)


@pattern("Abs")
def abs_by_sign(b: Builder, x: Tensor) -> Tensor:
    """x * sign(x)"""
    return x * b.Sign(x)


@pattern("Sign")
def sign_by_where(b: Builder, x: Tensor) -> Tensor:
    """1 where x > 0, -1 where x < 0, else x"""
    require_float(b, x)
    # onnxruntime keeps a NaN, except in 16-bit floats.
    rest = b.constant(0, x.dtype) if x.dtype in dtypes.HALVES else x
    return b.Where(x > 0, 1, b.Where(x < 0, -1, rest))


@pattern("Sign", finite=True)
def sign_by_comparisons(b: Builder, x: Tensor) -> Tensor:
    """(x > 0) - (x < 0)"""
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


@pattern("Sign")
def sign_by_clip(b: Builder, x: Tensor) -> Tensor:
    """clip(x, -1, 1), for integers"""
    require_integer(b, x)
    return b.Clip(x, 0 if x.dtype.kind == "u" else -1, 1)
