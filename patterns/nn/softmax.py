"""Softmax, LogSoftmax and Hardmax, along one axis or, up to opset 12, over all axes from one on."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.indexing.pad import padded
from decompose.patterns.support.index_math import iota
from decompose.patterns.support.regrouping import merge_axes


def _spanned_axes(b: Builder, x: Tensor, axis: int) -> list[int]:
    if b.op.endswith("@11"):
        return list(range(axis, 0) if axis < 0 else range(axis, x.rank))
    return [axis]


@pattern("Softmax", "LogSoftmax", "Hardmax")
def softmax_on_last_axis(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """The same operator between two transposes that make its axis the last."""
    b.require(x.axis(axis) != x.rank - 1, "the axis is already the last")
    return b.emit(b.op, x.moveaxis(axis, -1), axis=x.rank - 1).moveaxis(-1, axis)


@pattern("Softmax", "LogSoftmax", "Hardmax")
def softmax_on_rows(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """The same operator on the rows of a matrix."""
    b.require(x.rank != 2 and x.axis(axis) == x.rank - 1, "the axis must be the last")
    return b.emit(b.op, merge_axes(x, x.rank - 1, 1), axis=1).reshape(*x.shape)


@pattern("Softmax@11", "LogSoftmax@11", "Hardmax@11")
def softmax_over_merged_axes(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """The one-axis operator, with all axes from `axis` on merged into one."""
    op, first = b.op.removesuffix("@11"), x.axis(axis)
    if first == x.rank - 1:
        return b.emit(op, x, axis=first)
    return b.emit(op, merge_axes(x, first, x.rank - first), axis=1).reshape(*x.extents)


@pattern("Softmax", "Softmax@11", wide=True)
def softmax_by_exp(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """e / sum(e), where e = exp(x - max(x))"""
    axes = _spanned_axes(b, x, axis)
    powers = b.Exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


@pattern("Softmax", wide=True)
def softmax_by_log_softmax(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """exp(LogSoftmax(x))"""
    return b.Exp(b.LogSoftmax(x, axis=axis))


@pattern("LogSoftmax", "LogSoftmax@11", wide=True)
def log_softmax_by_exp(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """s - log(sum(exp(s))), where s = x - max(x)

    log(Softmax(x)) would be -inf for anything about 100 below the maximum.
    """
    axes = _spanned_axes(b, x, axis)
    shifted = x - x.max(axes, keepdims=True)
    return shifted - b.Log(b.Exp(shifted).sum(axes, keepdims=True))


@pattern("LogSoftmax", "LogSoftmax@11", wide=True)
def log_softmax_by_negated_log(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """s + -log(sum(exp(s))), where s = x - max(x)

    For toolchains that fuse the plain form back into a log(Softmax(x)) of their own.
    """
    axes = _spanned_axes(b, x, axis)
    shifted = x - x.max(axes, keepdims=True)
    return shifted + b.Neg(b.Log(b.Exp(shifted).sum(axes, keepdims=True)))


@pattern("Hardmax")
def hardmax_by_argmax(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    """position == ArgMax(x)"""
    axis = x.axis(axis)
    if 0 in (x.dims or ()):
        return x
    scores = x
    if not isinstance(
        (x.dims or ())[axis], int
    ):  # ArgMax needs an element, and ties go to the first
        scores = padded(b, x, {axis: (0, 1)}, b.constant(-np.inf, x.dtype))
    first_best = b.ArgMax(scores, axis=axis, keepdims=1).cast(np.int32)
    places = iota(b, x.extents[axis], trailing=x.rank - 1 - axis)
    return b.Equal(first_best, places).cast(x.dtype)


@cases("Softmax", "Softmax@11", "LogSoftmax", "LogSoftmax@11", undefined=("inf", "nan"))
def softmax_cases(d: Draw) -> Case:
    shape = d.shape(1)
    return d.case(d.array(shape, d.float_type()), axis=d.axis(len(shape)))


@cases("Hardmax", "Hardmax@11", undefined=("nan",))
def hardmax_cases(d: Draw) -> Case:
    shape = d.shape(1)
    return d.case(d.array(shape), axis=d.axis(len(shape)))
