"""Computing an operator in another element type, where the target or its opset lacks this one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from decompose.analysis.bounds import may_reduce_nothing
from decompose.authoring import Builder, Case, Draw, Tensor, bounds_of, dtypes, pattern
from decompose.patterns.cases.generic import typed_case
from decompose.patterns.support.float16_range import largest_count
from decompose.patterns.support.index_math import INT32_MAX

_MOVING = ("Concat", "Expand", "Gather", "Pad", "Slice", "Split", "Tile", "Transpose", "Where")
_COMPARING = ("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_SELECTING = ("Clip", "Max", "Min", "ReduceMax", "ReduceMin", "TopK")
_WRAPPING = ("Add", "Sub", "Mul", "MatMul", "CumSum")  # the low bits depend only on low bits
EXACT_OPS = (*_MOVING, *_COMPARING, *_SELECTING)
_SIGNED = ("Abs", "Neg", "Relu")
_SCALING = ("Div", "Sigmoid", "Tanh", "MaxPool")  # rounding errors stay a share of the result
_SUMMING = (
    *("Softmax", "Gemm", "ReduceSum", "ReduceMean"),
    *("Conv", "ConvTranspose", "AveragePool", "GlobalAveragePool"),
)
_OTHER_REAL = ("Ceil", "Floor", "Round", "Sqrt", "Exp", "Log", "Pow", "Sin", "Cos", "Reciprocal")
_DATA_INPUTS = {"Where": slice(1, 3), "Pad": slice(0, 3, 2)} | dict.fromkeys(
    ("Expand", "Gather", "Reshape", "Slice", "Split", "Tile", "TopK", "CumSum"), slice(1)
)
FLOAT32_SUM_ERROR = 2e-4

Inputs = Sequence[Tensor | None]


def _data_positions(op: str, inputs: Inputs) -> range:
    default = slice(1) if op.startswith("Reduce") else slice(None)
    return range(len(inputs))[_DATA_INPUTS.get(op, default)]


def _data(op: str, inputs: Inputs) -> list[Tensor]:
    return [x for index in _data_positions(op, inputs) if (x := inputs[index]) is not None]


def data_type(b: Builder, inputs: Inputs) -> np.dtype:
    return _data(b.op, inputs)[0].dtype


def converted(
    b: Builder,
    inputs: Inputs,
    attributes: dict[str, Any],
    convert: Callable[[Tensor], Tensor],
    restore: Callable[[Tensor], Tensor],
) -> list[Tensor]:
    data = _data_positions(b.op, inputs)
    operands = [convert(x) if x is not None and i in data else x for i, x in enumerate(inputs)]
    results = b.emit_many(b.op, len(b.wanted), *operands, **attributes)
    restored = 0 if b.op in _COMPARING else len(results) if b.op == "Split" else 1
    return [*map(restore, results[:restored]), *results[restored:]]


def _computed_in(
    b: Builder, dtype: type, inputs: Inputs, attributes: dict[str, Any]
) -> list[Tensor]:
    own = data_type(b, inputs)
    return converted(b, inputs, attributes, lambda x: x.cast(dtype), lambda y: y.cast(own))


def _drawing(*types: str) -> Callable[[Draw], Case]:
    return lambda d: typed_case(d, np.dtype("int8" if d.op in _SIGNED else d.choice(*types)))


def is_within(b: Builder, inputs: Inputs, limit: int) -> bool:
    """Whether the data, and all that is computed from it, is proven to be at most `limit` big."""

    def fits(x: Tensor) -> bool:
        least = -limit - (b.op in _MOVING and limit == INT32_MAX)  # any int32 can be moved
        return (bounds := bounds_of(x)) is not None and least <= bounds[0] and bounds[1] <= limit

    if not all(map(fits, data := _data(b.op, inputs))):
        return False
    if b.op in ("Add", "Sub", "Mul"):
        return fits(b.emit(b.op, *(x.cast(np.int64) for x in data)))
    return _is_filled(b, inputs)


def _is_filled(b: Builder, inputs: Inputs) -> bool:
    given = (x for x in inputs if x is not None)
    return b.op not in ("ReduceMax", "ReduceMin") or not may_reduce_nothing(*given)


def _require_filled(b: Builder, inputs: Inputs) -> None:
    b.require(_is_filled(b, inputs), "the axes that it reduces must have fixed sizes above 0")


@pattern(
    *EXACT_OPS,
    *_WRAPPING,
    *_SIGNED,
    *_SCALING,
    *_SUMMING,
    *_OTHER_REAL,
    draw=lambda d: typed_case(d, np.dtype(np.float16)),
)
def half_in_float32(b: Builder, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    """Cast float16 or bfloat16 to float32, compute, and cast back."""
    b.only_if(data_type(b, inputs) in dtypes.HALVES)
    return _computed_in(b, np.float32, inputs, attributes)


@pattern(
    *EXACT_OPS,
    "Add",
    "Sub",
    "Mul",
    *_SIGNED,
    "Div",
    "Reshape",
    draw=_drawing("int8", "uint8", "int16", "uint16"),
)
def narrow_integer_in_int32(b: Builder, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    """Cast to int32, compute, and cast back, which wraps round as the narrow type does."""
    x = _data(b.op, inputs)[0]
    b.only_if(x.dtype.kind in "biu" and x.dtype.itemsize < 4)
    _require_filled(b, inputs)
    return _computed_in(b, np.int32, inputs, attributes)


@pattern(*EXACT_OPS, *_WRAPPING, "Reshape", draw=_drawing("uint32", "uint64"))
def unsigned_in_int64(b: Builder, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    """Cast to int64; where order matters, uint64 has its top bit flipped."""
    x = _data(b.op, inputs)[0]
    b.only_if(x.dtype in (np.uint32, np.uint64))
    _require_filled(b, inputs)
    if x.dtype == np.uint32 or b.op in (*_MOVING, *_WRAPPING, "Reshape"):
        return _computed_in(b, np.int64, inputs, attributes)
    top = np.uint64(2**63)
    return converted(
        b, inputs, attributes, lambda v: (v + top).cast(np.int64), lambda y: y.cast(x.dtype) + top
    )


def _bounded_int64_case(d: Draw) -> Case:
    return typed_case(d, np.dtype(np.int64), fixed=True)


@pattern(*EXACT_OPS, "Add", "Sub", "Mul", "Div", *_SIGNED, draw=_bounded_int64_case)
def int64_in_int32(b: Builder, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    """Compute in int32, where every value is proven to fit."""
    b.only_if(data_type(b, inputs) == np.int64)
    b.require(is_within(b, inputs, INT32_MAX), "its values must be proven to fit int32")
    return _computed_in(b, np.int32, inputs, attributes)


@pattern(*EXACT_OPS, "Add", "Sub", "Mul", *_SIGNED, draw=_drawing("int8", "uint8"))
def small_integer_in_float32(b: Builder, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    """Compute in float32, where every value is proven to be an integer that it holds exactly."""
    own = data_type(b, inputs)
    b.only_if(own.kind in "biu")
    fits = is_within(b, inputs, largest_count(b))
    b.require(fits, f"its values must be proven to stay within {largest_count(b):,}")
    # Only a cast between integers wraps round.
    step = own if b.op in EXACT_OPS else np.dtype(np.int32)
    return converted(
        b, inputs, attributes, lambda x: x.cast(np.float32), lambda y: y.cast(step).cast(own)
    )


def _float64_case(d: Draw) -> Case:
    return typed_case(d, np.dtype(np.float64))


def _narrowed(b: Builder, inputs: Inputs, attributes: dict[str, Any]) -> list[Tensor]:
    b.only_if(data_type(b, inputs) == np.float64)
    return _computed_in(b, np.float32, inputs, attributes)


@pattern(
    *(*_MOVING, *_SIGNED, *_SCALING, "Mul", "Clip", "Max", "Min", "ReduceMax", "ReduceMin"),
    finite=True,
    error=3e-7,
    draw=_float64_case,
)
def float64_in_float32(b: Builder, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    """Round to float32, compute, and cast back. The values must be within float32's range."""
    return _narrowed(b, inputs, attributes)


@pattern(
    *_SUMMING,
    "Add",
    "Sub",
    "MatMul",
    "CumSum",
    finite=True,
    error=FLOAT32_SUM_ERROR,
    draw=_float64_case,
)
def float64_sum_in_float32(b: Builder, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
    """Round to float32, compute, and cast back. Terms may cancel, so the error follows their
    size: the bound is for terms up to about 1000."""
    return _narrowed(b, inputs, attributes)
