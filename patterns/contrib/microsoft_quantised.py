"""The quantised operators that onnxruntime's quantiser and optimiser write."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.quantised.quantisation import UNQUANTISABLE, draw_codes, real_zero, saturate


def _quantise(b: Builder, real: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return saturate(b, real / scale, real_zero(zero), like.dtype)


def _scale(d: Draw) -> Fixed:
    return Fixed(np.array(d.random.uniform(0.01, 0.1), np.float32))


def _quantised(d: Draw, shape: list[int], code: str) -> list[np.ndarray | Fixed]:
    return [draw_codes(d, shape, code), _scale(d), Fixed(draw_codes(d, [], code))]


@pattern("com.microsoft::QuantizeLinear", "com.microsoft::DequantizeLinear")
def microsoft_quantisation_as_standard(
    b: Builder, x: Tensor, scale: Tensor, zero: Tensor | None, *, axis: int = 1
) -> Tensor:
    """The standard operator of the same name"""
    return b.emit(b.op.rpartition("::")[2], x, scale, zero, axis=axis)


@cases(
    "com.microsoft::QuantizeLinear",
    "com.microsoft::DequantizeLinear",
    gentle=(1,),
    undefined=UNQUANTISABLE,
)
def microsoft_quantisation_cases(d: Draw) -> Case:
    codes, scale, zero = _quantised(d, shape := d.shape(1), d.choice("uint8", "int8", "uint16"))
    return d.case(codes if "Dequantize" in d.op else d.array(shape), scale, zero)


@pattern("com.microsoft::MatMulIntegerToFloat")
def integer_product_scaled(
    b: Builder,
    x: Tensor,
    w: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    x_zero: Tensor | None,
    w_zero: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """MatMulInteger(x, w) * x_scale * w_scale + bias"""
    b.require(x_scale.dtype == np.float32, "its scales must be float32")
    y = b.MatMulInteger(x, w, x_zero, w_zero).cast(np.float32) * (x_scale * w_scale)
    return y if bias is None else y + bias


@pattern("com.microsoft::DynamicQuantizeMatMul")
def dynamic_product_in_steps(
    b: Builder, x: Tensor, w: Tensor, w_scale: Tensor, w_zero: Tensor | None, bias: Tensor | None
) -> Tensor:
    """MatMulIntegerToFloat(DynamicQuantizeLinear(x), w)"""
    codes, scale, zero = b.emit_many("DynamicQuantizeLinear", 3, x)
    return integer_product_scaled(b, codes, w, scale, w_scale, zero, w_zero, bias)


@cases(
    "com.microsoft::MatMulIntegerToFloat",
    "com.microsoft::DynamicQuantizeMatMul",
    undefined=("huge", "inf", "nan"),
)
def scaled_product_cases(d: Draw) -> Case:
    shape, columns = d.shape(2, 3), d.integer(1, 4)
    x, x_scale, x_zero = _quantised(d, shape, "uint8")
    w, w_scale, w_zero = _quantised(d, [shape[-1], columns], "uint8")
    bias = d.choice(None, Fixed(d.array([columns])))
    if "Dynamic" in d.op:
        return d.case(d.array(shape), w, w_scale, w_zero, bias)
    return d.case(x, w, x_scale, w_scale, x_zero, w_zero, bias)


@pattern("com.microsoft::QGemm")
def quantised_gemm_by_integers(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    bias: Tensor | None,
    y_scale: Tensor | None,
    y_zero: Tensor | None,
    **options: float,
) -> Tensor:
    """(MatMulInteger(x, w) + bias) * alpha * x_scale * w_scale, quantised if it has a y_scale"""
    x = x.transpose(1, 0) if options.get("transA") else x
    w = w.transpose(1, 0) if options.get("transB") else w
    sums = b.MatMulInteger(x, w, x_zero, w_zero)
    real = (sums if bias is None else sums + bias).cast(np.float32)
    scale = x_scale * options.get("alpha", 1.0) * w_scale
    if y_scale is None or y_zero is None:
        b.require(y_scale is y_zero, "its output's scale and zero point must come together")
        return real * scale
    return saturate(b, real * (scale / y_scale), real_zero(y_zero), y_zero.dtype)


@cases("com.microsoft::QGemm")
def quantised_gemm_cases(d: Draw) -> Case:
    (rows, terms, columns), flip_x, flip_w = d.shape(3, 3), d.flag(), d.flag()
    return d.case(
        *_quantised(d, [terms, rows] if flip_x else [rows, terms], "uint8"),
        *_quantised(d, [columns, terms] if flip_w else [terms, columns], "uint8"),
        d.choice(None, d.integers([columns], -900, 900, np.int32)),
        *d.choice([], _quantised(d, [], "uint8")[1:]),
        transA=flip_x,
        transB=flip_w,
        alpha=d.choice(None, 0.03),
    )


@pattern("com.microsoft::QLinearAdd", "com.microsoft::QLinearMul")
def quantised_arithmetic_by_floats(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
) -> Tensor:
    """quantise(dequantise(x) + dequantise(y)), or the same with their product"""
    left, right = b.DequantizeLinear(x, x_scale, x_zero), b.DequantizeLinear(y, y_scale, y_zero)
    return _quantise(b, b.emit(b.op.rpartition("QLinear")[2], left, right), scale, zero, x)


@cases("com.microsoft::QLinearAdd", "com.microsoft::QLinearMul")
def quantised_arithmetic_cases(d: Draw) -> Case:
    shape, code = d.shape(1), d.choice("uint8", "int8")
    x, y, result = (_quantised(d, s, code) for s in (shape, d.broadcastable(shape), []))
    return d.case(*x, *y, *result[1:])


@pattern("com.microsoft::QLinearSigmoid", "com.microsoft::QLinearLeakyRelu")
def quantised_activation_by_floats(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
    *,
    alpha: float | None,
) -> Tensor:
    """quantise(activation(dequantise(x)))"""
    real = b.DequantizeLinear(x, x_scale, x_zero)
    return _quantise(b, b.emit(b.op.rpartition("QLinear")[2], real, alpha=alpha), scale, zero, x)


@pattern("com.microsoft::QLinearGlobalAveragePool")
def quantised_mean_by_floats(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    *,
    channels_last: int = 0,
) -> Tensor:
    """quantise(mean(dequantise(x))) over the image"""
    image = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    mean = (x.cast(np.float32) - x_zero.cast(np.float32)).mean(image, keepdims=True)
    return _quantise(b, mean * x_scale, scale, zero, x)


@cases(
    "com.microsoft::QLinearSigmoid",
    "com.microsoft::QLinearLeakyRelu",
    "com.microsoft::QLinearGlobalAveragePool",
)
def quantised_unary_cases(d: Draw) -> Case:
    code = d.choice("uint8", "int8")
    return d.case(
        *_quantised(d, d.shape(3, 4), code),
        *_quantised(d, [], code)[1:],
        alpha=d.choice(None, 0.3) if d.op.endswith("Relu") else None,
        channels_last=d.flag() if d.op.endswith("Pool") else None,
    )


@pattern("com.microsoft::QLinearConcat")
def quantised_concat_by_floats(
    b: Builder, scale: Tensor, zero: Tensor, *triples: Tensor, axis: int
) -> Tensor:
    """quantise(concat(dequantise(x) for each x))"""
    reals = [b.DequantizeLinear(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return _quantise(b, b.concat(reals, axis), scale, zero, zero)


@cases("com.microsoft::QLinearConcat")
def quantised_concat_cases(d: Draw) -> Case:
    shape, code = d.shape(1), d.choice("uint8", "int8")
    parts = [item for _ in range(d.integer(2, 4)) for item in _quantised(d, shape, code)]
    return d.case(*parts[1:], axis=d.axis(len(shape)))
