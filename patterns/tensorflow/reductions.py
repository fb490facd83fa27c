"""TensorFlow's reductions, searches and matrix products, by ONNX's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, dtypes, pattern
from decompose.patterns.support.index_math import product, scalar
from decompose.patterns.support.tensorflow import defined, name_of, tf, whole

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name.lower()) for name in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")
}


@pattern(*tf(" ".join(_REDUCTIONS)))
def tensorflow_reduce(b: Builder, x: Tensor, axes: Tensor, *, keep_dims: int = 0) -> Tensor:
    """The Reduce operator of that name; All and Any count the elements that decide them"""
    name, listed = name_of(b.op), sorted({*map(x.axis, axes.value.ravel())})
    if not listed:
        return x
    if name in ("All", "Any"):
        found = (x if name == "Any" else ~x).cast(np.float32).sum(listed, bool(keep_dims)) > 0
        return found if name == "Any" else ~found
    b.require(name != "Mean" or dtypes.is_float(x.dtype), "a mean must be of floats")
    if name == "Mean" and isinstance(count := product([x.extents[i] for i in listed]), Tensor):
        wide = np.result_type(x.dtype, np.float32)  # and the mean of nothing is NaN
        return (x.cast(wide).sum(listed, bool(keep_dims)) / scalar(b, count, wide)).cast(x.dtype)
    return b.emit(f"Reduce{name}", x, listed, keepdims=keep_dims)


@pattern(*tf("ArgMax ArgMin"))
def tensorflow_arg_extreme(
    b: Builder, x: Tensor, axis: Tensor, *, output_type: str = "int64"
) -> Tensor:
    """ArgMax or ArgMin, in the type asked for"""
    x = x.cast(np.int32) if x.dtype == bool else x
    return b.emit(name_of(b.op), x, axis=axis.value.item(), keepdims=0).cast(output_type)


@pattern(*tf("TopKV2"))
def tensorflow_top_k(b: Builder, x: Tensor, k: Tensor, *, sorted: int = 1) -> list[Tensor]:
    """TopK along the last axis"""
    b.require(sorted, "its result must be sorted, or its order is TensorFlow's own")
    values, places = b.emit_many("TopK", 2, x, k.reshape(1).cast(np.int64), axis=-1)
    return [values, places.cast(np.int32)]


@pattern(*tf("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3"))
def tensorflow_matmul(
    b: Builder,
    x: Tensor,
    y: Tensor,
    *,
    transpose_a: int = 0,
    transpose_b: int = 0,
    adj_x: int = 0,
    adj_y: int = 0,
) -> Tensor:
    """MatMul, after the transposes asked for"""
    b.require(x.dtype == y.dtype and x.dtype.kind != "c", "both sides must be of one real type")
    b.require(x.dtype.itemsize > 1, "8-bit products must not be widened")
    x = x.moveaxis(-1, -2) if transpose_a or adj_x else x
    return x @ (y.moveaxis(-1, -2) if transpose_b or adj_y else y)


@pattern(*tf("Einsum"))
def tensorflow_einsum(b: Builder, *inputs: Tensor, equation: str) -> Tensor:
    """Einsum"""
    return b.Einsum(*inputs, equation=equation)


def _reduction(d: Draw) -> Case:
    x = d.array(d.shape(1), bool if name_of(d.op) in ("All", "Any") else np.float32)
    return d.case(x, whole(d.axes(x.ndim, 0)), keep_dims=d.flag())


def _reduced(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, keep_dims=0: function(x, tuple(axes.flat), keepdims=bool(keep_dims))


def _search(d: Draw) -> Case:
    x = d.array(d.shape(1), d.choice("float32", "float32", "bool"))
    return d.case(x, whole(d.axis(x.ndim)), output_type=d.choice("int32", "int64"))


def _found(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis, output_type="int64": function(x, axis.item()).astype(output_type)


def _top_k(d: Draw) -> Case:
    return d.case(x := d.array(d.shape(1, 3)), whole(d.integer(1, x.shape[-1])), outputs=2)


def _largest(x: np.ndarray, k: np.ndarray, sorted: int = 1) -> list[np.ndarray]:
    backwards = np.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1]
    places = (x.shape[-1] - 1 - backwards)[..., :k]
    return [np.take_along_axis(x, places, -1), places.astype(np.int32)]


def _product(d: Draw) -> Case:
    name, (rows, inner, columns) = name_of(d.op), d.shape(3, 3)
    batch = [] if name == "MatMul" else d.shape(1, 2, high=3)
    other = batch if name == "BatchMatMul" else d.broadcastable(batch)
    x, y, left, right = (
        d.array([*batch, rows, inner]),
        d.array([*other, inner, columns]),
        d.flag(),
        d.flag(),
    )
    flags = ("transpose_a", "transpose_b") if name == "MatMul" else ("adj_x", "adj_y")
    x, y = _turned(x, left).copy(), _turned(y, right).copy()
    return d.case(x, d.maybe_fixed(y), **dict(zip(flags, (left, right))))


def _turned(x: np.ndarray, flag: int) -> np.ndarray:
    return x.swapaxes(-1, -2) if flag else x


def _multiplied(x: np.ndarray, y: np.ndarray, **flags: int) -> np.ndarray:
    left = flags.get("transpose_a", flags.get("adj_x", 0))
    return _turned(x, left) @ _turned(y, flags.get("transpose_b", flags.get("adj_y", 0)))


def _einsum(d: Draw) -> Case:
    equation = d.choice("ij,jk->ik", "bij,bkj->bik", "abc,cd->abd", "ijk->kj")
    sizes = dict(zip("abcdijk", d.shape(7, 7)))
    terms = equation.partition("->")[0].split(",")
    return d.case(*(d.array([sizes[c] for c in term]) for term in terms), equation=equation)


CASES = (
    *(defined(name, _reduction, _reduced(function)) for name, function in _REDUCTIONS.items()),
    defined("ArgMax", _search, _found(np.argmax)),
    defined("ArgMin", _search, _found(np.argmin)),
    defined("Einsum", _einsum, lambda *inputs, equation: np.einsum(equation, *inputs)),
    defined("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", _product, _multiplied),
    defined("TopKV2", _top_k, _largest),
)
