"""One plain node of any common operator, for the patterns that serve many operators."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from decompose.authoring import Case, Draw, Fixed
from decompose.patterns.cases.indices import fixed_ints, positions

UNARY = """Abs Cast Ceil Clip Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Neg
    Not Reciprocal Relu Round Sigmoid Sign Sin Softplus Sqrt Tanh""".split()  # noqa: SIM905
BINARY = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "And", "Or", "Xor"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
)
_LOGICAL = ("And", "Or", "Xor", "Not")
_ALONG_AXIS = ("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization")

Maker = Callable[[list[int]], np.ndarray]


def typed_case(
    d: Draw, dtype: np.dtype, shape: list[int] | None = None, fixed: bool = False
) -> Case:
    """A node of `d.op` on data of this type. Narrow integers span their whole range."""
    dtype = np.dtype(bool) if d.op in _LOGICAL else dtype

    def data(sizes: list[int]) -> np.ndarray:
        if dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4):
            return d.integers(sizes, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), dtype)
        return d.array(sizes, dtype)

    shape = d.shape(2, 3) if shape is None else shape
    case = _elementwise(d, data, shape) or _layer(d, data, shape) or _indexing(d, data, shape)
    if fixed:
        inputs = [Fixed(x) if isinstance(x, np.ndarray) else x for x in case.inputs]
        return dataclasses.replace(case, inputs=inputs)
    return case


def _elementwise(d: Draw, data: Maker, shape: list[int]) -> Case | None:
    def thinned() -> list[int]:
        return [d.choice(size, 1) for size in shape]

    if d.op in BINARY:
        x, y = data(d.choice(shape, thinned())), data(d.choice(thinned(), d.broadcastable(shape)))
        if d.op in ("Div", "Mod"):
            y = np.where((y == 0) | (y == -1), np.ones_like(y), y)
        return d.case(x, y, fmod=1 if d.op == "Mod" else None)
    if d.op == "Where":
        return d.case(d.array(thinned(), bool), data(thinned()), data(d.broadcastable(shape)))
    if d.op == "PRelu":
        return d.case(data(shape), data(thinned()))
    if d.op == "Clip":
        low, high = np.sort(data([2]))
        return d.case(data(shape), Fixed(low), d.choice(Fixed(high), None))
    return d.case(data(shape), to=11 if d.op == "Cast" else None) if d.op in UNARY else None


def _layer(d: Draw, data: Maker, shape: list[int]) -> Case | None:
    if d.op == "MatMul":
        return d.case(data(shape), data([*d.broadcastable(shape[:-2]), shape[-1], 2]))
    if d.op == "Gemm":
        return d.case(data(shape[:2]), data([shape[1], 2]), data([2]))
    if d.op in ("Conv", "ConvTranspose"):
        return d.case(data([1, 2, 4, 3]), data([2, 2, 2, 2]), data([2]))
    if d.op.endswith("Pool"):
        return d.case(data([1, 2, 4, 3]), kernel_shape=None if "Global" in d.op else [2, 2])
    return None


def _indexing(d: Draw, data: Maker, shape: list[int]) -> Case:
    x, rank = data(shape), len(shape)
    axis, axes = d.axis(rank), d.axes(rank)
    size = shape[axis]
    if d.op.startswith("Reduce"):
        return d.case(x, fixed_ints(axes), keepdims=d.flag())
    if d.op in _ALONG_AXIS:
        return d.case(x, axis=axis, keepdims=d.flag() if d.op.startswith("Arg") else None)
    match d.op:
        case "Concat":
            return d.case(x, data(shape), axis=axis)
        case "CumSum":
            return d.case(x, fixed_ints(axis), reverse=d.flag())
        case "Expand":
            return d.case(data([d.choice(1, n) for n in shape]), fixed_ints(shape))
        case "Gather":
            return d.case(x, positions(d, d.shape(0, 2), size), axis=axis)
        case "Pad":
            return d.case(x, Fixed(d.integers([2 * rank], 0, 1)), Fixed(data([])))
        case "Reshape":
            return d.case(x, fixed_ints(shape[::-1]))
        case "Slice":
            starts = [d.integer(0, shape[a] - 1) for a in axes]
            return d.case(x, fixed_ints(starts), fixed_ints([9] * len(axes)), fixed_ints(axes))
        case "Split":
            doubled = np.concatenate([x, data(shape)], axis)
            return d.case(doubled, fixed_ints([1, 2 * size - 1]), axis=axis, outputs=2)
        case "Tile":
            return d.case(x, Fixed(d.integers([rank], 1, 2)))
        case "TopK":
            return d.case(x, fixed_ints([d.integer(1, size)]), axis=axis, outputs=2)
        case "Transpose":
            return d.case(x, perm=d.random.permutation(rank).tolist())
    return d.case(x)
