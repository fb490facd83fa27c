"""How TensorFlow converts arithmetic, comparisons, reductions and searches."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.formats.tensorflow.conversion import (
    Converter,
    constant,
    converts,
    indices,
    same_shape,
)
from decompose.ir import dtypes
from decompose.ir.value import Value

_ON_FLOATS = {
    op: op
    for op in """Ceil Cos Erf Exp Floor Log Pow Reciprocal Round Sigmoid Sin Softplus Softsign Sqrt
    Tanh""".split()  # noqa: SIM905
} | {"Div": "RealDiv"}
_ON_WIDE_FLOATS = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")
_ON_NUMBERS = {op: op for op in ("Abs", "Add", "Greater", "Less", "Mul", "Neg", "Relu", "Sub")}
_ON_NUMBERS |= {"GreaterOrEqual": "GreaterEqual", "LessOrEqual": "LessEqual", "Equal": "Equal"}
_REDUCTIONS = {f"Reduce{op}": op for op in ("Max", "Mean", "Min", "Prod", "Sum")}


@converts(*_ON_FLOATS)
def _of_floats(s: Converter, *inputs: Value) -> Value:
    s.require_number(inputs[0], "f")
    return s.emit(_ON_FLOATS[s.op], *inputs)


@converts(*_ON_WIDE_FLOATS)
def _of_wide_floats(s: Converter, x: Value) -> Value:
    s.require(x.dtype in (np.float32, np.float64), "on float32 and float64")
    return s.emit(s.op, x)


@converts(*_ON_NUMBERS)
def _of_numbers(s: Converter, *inputs: Value) -> Value:
    s.require_number(inputs[0])
    return s.emit(_ON_NUMBERS[s.op], *inputs)


@converts("Add")
def _newer_add(s: Converter, x: Value, y: Value) -> Value:
    s.require_number(x)
    return s.emit("AddV2", x, y)


@converts("Max", "Min")
def _extremum(s: Converter, *inputs: Value) -> Value:
    s.require_number(inputs[0])
    s.require(len(inputs) == 2, "of two inputs")
    return s.emit(f"{s.op}imum", *inputs)


@converts("And", "Or", "Not")
def _logic(s: Converter, *inputs: Value) -> Value:
    return s.emit(f"Logical{s.op}", *inputs)


@converts("Div")
def _truncating_division(s: Converter, x: Value, y: Value) -> Value:
    s.require_number(x, "i")
    return s.emit("TruncateDiv", x, y)


@converts("Div")
def _truncating_by_flooring(s: Converter, x: Value, y: Value) -> Value:
    s.require_number(x, "i")
    floored, zero = s.emit("FloorDiv", x, y), constant(0, x.dtype)
    exact = s.emit("Equal", s.emit("FloorMod", x, y), zero, element=bool)
    negative = s.emit("Less", floored, zero, element=bool)
    too_low = s.emit(
        "LogicalAnd", negative, s.emit("LogicalNot", exact, element=bool), element=bool
    )
    return s.emit("Add", floored, s.cast(too_low, x.dtype))


@converts("Mod")
def _modulo(s: Converter, x: Value, y: Value, *, fmod: int) -> Value:
    s.require(not fmod and x.dtype.name in ("int32", "int64"), "of integers, with fmod 0")
    return s.emit("FloorMod", x, y)


@converts("Cast")
def _cast(s: Converter, x: Value, **_: Any) -> Value:
    for dtype in (x.dtype, s.y.dtype):
        plain = dtype.kind in "bfi" or dtype in (np.uint8, np.uint16, dtypes.BFLOAT16)
        s.require(plain and "float8" not in dtype.name, f"between plain numbers, not {dtype}")
    return s.emit("Cast", x, DstT=s.y.dtype.name)


@converts("Softmax")
def _softmax(s: Converter, x: Value, *, axis: int) -> Value:
    s.require_number(x, "f")
    s.require(axis == -1 or axis == x.rank - 1, "over the last axis")
    return s.emit("Softmax", x)


@converts("Where")
def _select(s: Converter, condition: Value, x: Value, y: Value) -> Value:
    s.require(same_shape(condition, x, y), "on equal shapes")
    return s.emit("Select", condition, x, y)


@converts("Where")
def _broadcasting_select(s: Converter, condition: Value, x: Value, y: Value) -> Value:
    return s.emit("SelectV2", condition, x, y)


@converts("Where")
def _select_of_open_shapes(s: Converter, *inputs: Value) -> Value:
    """A sum of zeros has the common shape, whatever that turns out to be."""
    s.require(not s.y.is_static, "on equal shapes")
    common, *others = (s.emit("ZerosLike", x, like=x) for x in inputs)
    for zeros in others:
        common = s.emit("LogicalOr", common, s.cast(zeros, bool), element=bool)
    shape = s.shape(common)
    return s.emit("Select", *(s.emit("BroadcastTo", x, shape, element=x.dtype) for x in inputs))


@converts("MatMul")
def _matrix_product(s: Converter, x: Value, y: Value) -> Value:
    s.require_number(x, "f")
    s.require(x.rank == y.rank >= 2, "on matrices of one rank")
    if x.rank == 2:
        return s.emit("MatMul", x, y, transpose_a=False, transpose_b=False)
    batches = (Value(dims=(value.dims or ())[:-2]) for value in (x, y))
    s.require(same_shape(*batches), "on equal batch axes")
    return s.emit("BatchMatMul", x, y, adj_x=False, adj_y=False)


@converts(*_REDUCTIONS)
def _reduction(
    s: Converter, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int
) -> Value:
    s.require_number(x, "f" if s.op == "ReduceMean" else "fi")
    listed = [] if axes is None else [x.axis(axis) for axis in axes.value.ravel()]
    if not listed and not noop_with_empty_axes:
        listed = list(range(x.rank))
    return s.emit(_REDUCTIONS[s.op], x, constant(sorted(listed)), keep_dims=keepdims)


@converts("ArgMax", "ArgMin")
def _arg_extreme(
    s: Converter, x: Value, *, axis: int, keepdims: int, select_last_index: int
) -> Value:
    s.require_number(x)
    s.require(not keepdims and not select_last_index, "for the first index, without its axis")
    s.require(x.rank <= 5, "up to rank 5")
    return s.emit(s.op, x, constant(x.axis(axis)), output_type="int64")


@converts("TopK")
def _top_k(
    s: Converter, x: Value, k: Value, *, axis: int, largest: int, sorted: int
) -> tuple[Value, Value]:
    s.require_number(x)
    s.require(largest and x.axis(axis) == x.rank - 1, "for the largest along the last axis")
    if k.is_constant:
        count = constant(k.value.item())
    else:
        count = s.emit("Reshape", s.cast(k, np.int32), constant([]), like=indices(()))
    values = s.emit("TopKV2", x, count, element=x.dtype, sorted=True)
    s.nodes[-1].outputs.append(places := indices(s.y.dims))
    return values, s.cast(places, np.int64)


@converts("TopK")
def _top_k_of_longer_axis(
    s: Converter, x: Value, k: Value, **attributes: int
) -> tuple[Value, Value]:
    """Ties go to the lower index, so a last -inf is never taken."""
    s.require_number(x, "f")
    filler = constant(np.full((*x.shape[:-1], 1), -np.inf), x.dtype)
    longer = Value(x.dtype, (*x.shape[:-1], x.size(-1) + 1))
    longer = s.emit("ConcatV2", x, filler, constant(x.rank - 1), like=longer)
    return _top_k(s, longer, k, **attributes)


@converts("NonMaxSuppression")
def _suppression(
    s: Converter, boxes: Value, scores: Value, *limits: Value | None, center_point_box: int
) -> Value:
    s.require((scores.size(0), scores.size(1)) == (1, 1), "for one class of one image")
    given = [limit for limit in limits if limit is not None and limit.known_elements == 1]
    s.require(len(given) == 3 and not center_point_box, "for corners, with all three limits")

    def reshaped(x: Value, *shape: int) -> Value:
        return s.emit("Reshape", x, constant(shape), like=Value(x.dtype))

    most, iou, floor = (
        Value.of(x.value.reshape(())) if x.is_constant else reshaped(x) for x in given
    )
    operands = reshaped(boxes, -1, 4), reshaped(scores, -1), s.cast(most, np.int32), iou, floor
    kept = s.emit("NonMaxSuppressionV3", *operands, like=indices(None))
    rows = s.emit("Pad", reshaped(kept, -1, 1), constant([[0, 0], [2, 0]]), element=np.int32)
    return s.cast(rows, np.int64)
