"""Between real numbers and their quantised codes."""

from __future__ import annotations

from collections.abc import Callable

import ml_dtypes
import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern

# Several of onnxruntime's kernels pass through int32 before they saturate, and so wrap round.
UNQUANTISABLE = ("mask", "huge", "inf", "nan")


def saturate(b: Builder, steps: Tensor, zero: Tensor | None, dtype: np.dtype) -> Tensor:
    """The integer code nearest to `steps` above the float32 `zero`."""
    limits = ml_dtypes.iinfo(dtype)
    rounded = b.Round(steps)
    return b.Clip(rounded if zero is None else rounded + zero, limits.min, limits.max).cast(dtype)


def real_zero(zero: Tensor | None) -> Tensor | None:
    """A zero point as float32, or None where it changes nothing."""
    if zero is None or (zero.is_constant and not zero.value.astype(np.float32).any()):
        return None
    return zero.cast(np.float32)


def along_axis(parameter: Tensor, rank: int, axis: int) -> Tensor:
    """A scale or zero point for a whole tensor or for each slice, shaped to broadcast."""
    if parameter.is_static and parameter.known_elements == 1:
        return parameter.reshape()
    return parameter.unsqueeze(range(1, rank - axis % rank))


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    if not block_size or (parameter.is_static and parameter.known_elements == 1):
        return along_axis(parameter, x.rank, axis)
    return parameter.take(np.arange(x.size(axis), dtype=np.int32) // block_size, x.axis(axis))


def _is_integer(dtype: np.dtype) -> bool:
    return "int" in dtype.name


@pattern("QuantizeLinear")
def quantize_by_rounding(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    **options: int,
) -> Tensor:
    """clip(round(x / scale) + zero_point)"""
    unsigned = dtypes.to_code(np.uint8)
    dtype = dtypes.from_code(output_dtype or unsigned) if zero_point is None else zero_point.dtype
    usual = scale.dtype if dtypes.is_float(scale.dtype) else np.dtype(np.float32)
    working = dtypes.from_code(precision) if precision else usual
    b.require(
        working in (*dtypes.HALVES, np.float32), "it must divide in float32 or a narrower float"
    )
    # Rounded by a cast of its own: onnxruntime would leave the result of a float16 Div unrounded.
    dividend, divisor = (value.cast(working).cast(np.float32) for value in (x, scale))
    steps = (dividend / _spread(divisor, x, axis, block_size)).cast(working).cast(np.float32)
    zero = real_zero(zero_point)
    if _is_integer(dtype):
        return saturate(
            b, steps, None if zero is None else _spread(zero, x, axis, block_size), dtype
        )
    b.require(zero is None, "the zero point of a floating-point code must be a constant zero")
    return b.Cast(steps, to=dtypes.to_code(dtype), saturate=options["saturate"])


@pattern("DequantizeLinear")
def dequantize_by_scaling(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
) -> Tensor:
    """(x - zero_point) * scale"""
    steps = x.cast(np.float32)
    if (zero := real_zero(zero_point)) is not None:
        steps = steps - _spread(zero, x, axis, block_size)
    real = steps * _spread(scale.cast(np.float32), x, axis, block_size)
    return real.cast(dtypes.from_code(output_dtype) if output_dtype else scale.dtype)


def draw_codes(d: Draw, shape: list[int], dtype: str) -> np.ndarray:
    limits = ml_dtypes.iinfo(dtype)
    return d.integers(shape, int(limits.min), int(limits.max), dtype)


def draw_scales(d: Draw, shape: list[int], dtype: str = "float32") -> np.ndarray:
    """Some are powers of two, which make ties."""
    return np.asarray(d.random.choice([0.5, 0.25, 0.013, 0.07, 2.0], tuple(shape)), dtype)


@cases("QuantizeLinear", "DequantizeLinear", gentle=(1,), undefined=UNQUANTISABLE)
def linear_quantisation_cases(d: Draw) -> Case:
    shape, real = d.shape(1, 4, high=5), d.choice("float32", "float32", "float16")
    code = d.choice("uint8", "int8", "uint16", "int16")
    axis, block_size = d.axis(len(shape)), d.choice(0, 0, 2, 3)
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // max(block_size, 1))
    granules = blocks if block_size else d.choice([], [shape[axis]])
    if block_size and np.prod(blocks) == 1:  # runtimes take a single block for a scalar
        granules, block_size = [], 0
    zero = d.maybe_fixed(draw_codes(d, granules, code)) if d.flag() else None
    scale = d.maybe_fixed(draw_scales(d, granules, real))
    if d.op == "DequantizeLinear":
        return d.case(draw_codes(d, shape, code), scale, zero, axis=axis, block_size=block_size)
    named = dtypes.to_code(code) if zero is None and d.flag() else None
    x = d.array(shape, real)
    return d.case(x, scale, zero, axis=axis, block_size=block_size, output_dtype=named)


def codes_by_range(
    b: Builder, x: Tensor, divide: Callable[[Tensor, Tensor], Tensor]
) -> list[Tensor]:
    """The codes, the step and the zero point, all in floats."""
    low = b.Min(x.min(range(x.rank)), 0)
    span = b.Max(x.max(range(x.rank)), 0) - low
    scale = b.Where(span > 0, divide(span, b.constant(255, x.dtype)), 1)
    zero = b.Round(b.Clip(divide(-low, scale), 0, 255))
    return [b.Clip(b.Round(divide(x, scale)) + zero, 0, 255), scale, zero]


def _quantized_by_range(
    b: Builder, x: Tensor, divide: Callable[[Tensor, Tensor], Tensor]
) -> list[Tensor]:
    codes, scale, zero = codes_by_range(b, x, divide)
    return [codes.cast(np.uint8), scale, zero.cast(np.uint8)]


@pattern("DynamicQuantizeLinear")
def dynamic_quantize_by_range(b: Builder, x: Tensor) -> list[Tensor]:
    """Quantise so that 0 to 255 spans the values and zero"""
    return _quantized_by_range(b, x, b.Div)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two parts of 12 bits each, so that float32 holds their products exactly."""
    stretched = x * (2**12 + 1)
    high = stretched - (stretched - x)
    return high, x - high


@pattern("DynamicQuantizeLinear")
def dynamic_quantize_by_remainders(b: Builder, x: Tensor) -> list[Tensor]:
    """The same, with each quotient corrected by its exact remainder.

    A toolchain that multiplies by the reciprocal is off in the last bit, which decides ties.
    """
    b.only_if(not b.conditions.float16)

    def divide(dividend: Tensor, divisor: Tensor) -> Tensor:
        rough = dividend / divisor
        (high, low), (upper, lower) = _halves(rough), _halves(divisor)
        remainder = dividend - high * upper - high * lower - low * upper - low * lower
        step = remainder / divisor
        return b.Where(abs(step) < abs(rough), rough + step, rough)  # not where _halves overflows

    return _quantized_by_range(b, x, divide)


@cases("DynamicQuantizeLinear", undefined=("huge", "inf", "nan"))
def dynamic_quantize_cases(d: Draw) -> Case:
    x = d.array(d.shape(1))
    return d.case(d.choice(x, abs(x), -abs(x), x * 0), outputs=3)
