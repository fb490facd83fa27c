"""Elementwise operators on scalars and vectors, for toolchains that take only matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, pattern
from decompose.patterns.cases.generic import BINARY, UNARY, typed_case


def _case(d: Draw) -> Case:
    return typed_case(d, np.dtype(np.float32), d.shape(0, 1))


def _raised(x: Tensor) -> Tensor:
    return x.reshape(*[1] * (2 - x.rank), *x.extents) if x.rank < 2 else x


@pattern(*UNARY, draw=_case)
def unary_in_two_axes(b: Builder, x: Tensor, *others: Tensor | None, **attributes: Any) -> Tensor:
    """The same on a matrix of one row."""
    b.only_if(x.dims is not None and x.rank < 2)
    return b.emit(b.op, _raised(x), *others, **attributes).reshape(*x.extents)


@pattern(*BINARY, "Where", draw=_case)
def broadcast_in_two_axes(b: Builder, *inputs: Tensor, **attributes: Any) -> Tensor:
    """The same with each scalar or vector as a matrix of one row."""
    b.only_if(all(x.dims is not None for x in inputs) and min(x.rank for x in inputs) < 2)
    result = b.emit(b.op, *map(_raised, inputs), **attributes)
    return result.squeeze(range(2 - max(x.rank for x in inputs)))
