"""Inverses and linear systems of small matrices, which exporters leave outside the standard."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.contrib.retired import ATEN
from decompose.patterns.support.index_math import iota


def solved(b: Builder, a: Tensor, sides: Tensor | None = None) -> Tensor:
    """x of a @ x = sides, or the inverse, by Gauss-Jordan elimination with row exchanges."""
    size, row_axis = a.size(-1), a.rank - 2
    b.require(size > 0 and a.size(-2) == size, "the matrix must be square")
    b.reserve(nodes=20 * size)
    if sides is not None and (a.dims or ())[:-2] != (sides.dims or ())[:-2]:
        return solved(b, a) @ sides
    if sides is None:
        sides = b.constant(np.eye(size), a.dtype).expand(*a.extents)
    rows, x = iota(b, size, trailing=1), b.Concat(a, sides, axis=-1)
    for step in range(size):  # each drops the column that it clears
        best = b.ArgMax(abs(x[..., step:, :1]), axis=row_axis).cast(np.int32)
        is_pivot = b.Equal(best + step, rows)
        pivot_row = b.Where(is_pivot, x, 0).sum(row_axis, keepdims=True)
        x = b.Where(is_pivot, x[..., step : step + 1, :], x)
        unit = pivot_row[..., 1:] / pivot_row[..., :1]
        x = b.Where(np.arange(size)[:, None] == step, unit, x[..., 1:] - x[..., :1] * unit)
    return x


def _flipped(x: Tensor) -> Tensor:
    return x.transpose(*range(x.rank - 2), x.rank - 1, x.rank - 2)


def _is_set(flag: Tensor | None, default: bool = False) -> bool:
    return default if flag is None else bool(flag.value)


def _solve(b: Builder, a: Tensor, sides: Tensor, left: Tensor | None = None) -> Tensor:
    if not _is_set(left, True):
        return _flipped(solved(b, _flipped(a), _flipped(sides)))
    if sides.rank == 1 or (sides.rank == a.rank - 1 and sides.shape == a.shape[:-1]):  # vectors
        return solved(b, a, sides.unsqueeze([sides.rank])).squeeze([a.rank - 1])
    return solved(b, a, sides)


def _triangle(b: Builder, a: Tensor, upper: bool, unit: bool = False) -> Tensor:
    eye = np.eye(a.size(-1))
    kept = np.triu(eye == eye, unit) if upper else np.tril(eye == eye, -unit)
    return b.Where(kept, a, b.constant(eye, a.dtype))


def _solve_triangular(
    b: Builder, a: Tensor, sides: Tensor, upper: Tensor, left: Tensor, unit: Tensor
) -> Tensor:
    a = _triangle(b, a, _is_set(upper), _is_set(unit))
    if _is_set(left):
        return solved(b, a, sides)
    return _flipped(solved(b, _flipped(a), _flipped(sides)))


def _cholesky_inverse(b: Builder, factor: Tensor, upper: Tensor | None = None) -> Tensor:
    inverse = solved(b, _triangle(b, factor, _is_set(upper)))
    return inverse @ _flipped(inverse) if _is_set(upper) else _flipped(inverse) @ inverse


def _power(b: Builder, x: Tensor, exponent: Tensor) -> Tensor:
    if not (count := int(exponent.value)):
        return b.constant(np.eye(x.size(-1)), x.dtype).expand(*x.extents)
    b.reserve(nodes=abs(count))
    return functools.reduce(b.MatMul, [solved(b, x) if count < 0 else x] * abs(count))


def _numpy_triangle(a: np.ndarray, upper: Any, unit: Any = False) -> np.ndarray:
    part = np.triu(a, int(unit)) if upper else np.tril(a, -int(unit))
    return part + np.eye(a.shape[-1]) * unit


def _numpy_solve(a: np.ndarray, sides: np.ndarray, left: Any = True) -> np.ndarray:
    if left and (sides.ndim == 1 or sides.shape == a.shape[:-1]):
        return np.linalg.solve(a, sides[..., None])[..., 0]
    return np.linalg.inv(a) @ sides if left else sides @ np.linalg.inv(a)


def _numpy_solve_triangular(a: np.ndarray, sides: np.ndarray, *flags: Any) -> np.ndarray:
    inverse = np.linalg.inv(_numpy_triangle(a, *flags[::2]))
    return inverse @ sides if flags[1] else sides @ inverse


def _numpy_cholesky_inverse(factor: np.ndarray, upper: Any = False) -> np.ndarray:
    lower = np.tril(factor.swapaxes(-1, -2) if upper else factor)
    return np.linalg.inv(lower @ lower.swapaxes(-1, -2))


# PyTorch's name: how many inputs it may have, its form, and its meaning in numpy.
_OPERATORS: dict[str, tuple[tuple[int, ...], Callable[..., Tensor], Callable[..., Any]]] = {
    "inverse": ((1,), solved, np.linalg.inv),
    "linalg_inv": ((1,), solved, np.linalg.inv),
    "linalg_solve": ((2, 3), _solve, _numpy_solve),
    "linalg_solve_triangular": ((5,), _solve_triangular, _numpy_solve_triangular),
    "cholesky_inverse": ((1, 2), _cholesky_inverse, _numpy_cholesky_inverse),
    "cholesky_solve": (
        (2, 3),
        lambda b, sides, *factor: _cholesky_inverse(b, *factor) @ sides,
        lambda sides, *factor: _numpy_cholesky_inverse(*factor) @ sides,
    ),
    "linalg_matrix_power": ((2,), _power, lambda x, n: np.linalg.matrix_power(x, int(n))),
    "matrix_power": ((2,), _power, lambda x, n: np.linalg.matrix_power(x, int(n))),
    "det": ((1,), lambda b, x: b.Det(x), np.linalg.det),
    "linalg_det": ((1,), lambda b, x: b.Det(x), np.linalg.det),
    "logdet": ((1,), lambda b, x: b.Log(b.Det(x)), lambda x: np.log(np.linalg.det(x))),
    "tril": ((1, 2), lambda b, *inputs: b.Trilu(*inputs, upper=0), np.tril),
    "triu": ((1, 2), lambda b, *inputs: b.Trilu(*inputs, upper=1), np.triu),
    "mT": ((1,), lambda b, x: _flipped(x), lambda x: x.swapaxes(-1, -2)),
}


def _regular(d: Draw) -> np.ndarray:
    """Well conditioned, and with its rows in any order."""
    size = d.integer(1, 4)
    x = d.array([*d.shape(0, 2, high=3), size, size]) + np.eye(size, dtype=np.float32) * 6
    return np.asarray(x[..., d.random.permutation(size), :])


def _aten_case(d: Draw) -> Case:
    name, x = d.choice(*_OPERATORS), _regular(d)
    if "cholesky" in name or "triangular" in name:
        x = np.clip(x, -1, 1) + np.eye(x.shape[-1], dtype=np.float32) * 4
    sides = d.array(d.choice(x.shape, x.shape[-2:]))
    flags = [Fixed(bool(d.flag())) for _ in range(3)]
    inputs: dict[str, list[Any]] = {
        "linalg_solve": d.choice([x, sides, flags[0]], [x, d.array(x.shape[:-1])]),
        "linalg_solve_triangular": [x, sides, *flags],
        "cholesky_inverse": [x, flags[0]],
        "cholesky_solve": [sides, x, flags[0]],
    }
    rest = [Fixed(d.integer(-2, 3))] * ("power" in name or name in ("tril", "triu"))
    return d.case(*inputs.get(name, [x, *rest]), operator=name)


def _aten(x: np.ndarray, *rest: np.ndarray, operator: str, **_: object) -> np.ndarray:
    return np.asarray(_OPERATORS[operator][2](x.astype(float), *rest), x.dtype)


@pattern(*ATEN, wide=True, finite=True, draw=_aten_case, reference=_aten)
def aten_linear_algebra(
    b: Builder, *inputs: Tensor, operator: str, overload_name: str = ""
) -> Tensor:
    """Products, triangles, and elimination with row exchanges"""
    b.only_if(operator in _OPERATORS)
    counts, form, _ = _OPERATORS[operator]
    b.require(len(inputs) in counts and None not in inputs, f"{operator} has other inputs")
    return form(b, *inputs)


@pattern("com.microsoft::Inverse", wide=True, finite=True)
def inverse_by_elimination(b: Builder, x: Tensor) -> Tensor:
    """Gauss-Jordan elimination with row exchanges"""
    return solved(b, x)


@cases("com.microsoft::Inverse", undefined=("ties", "huge", "inf", "nan", "mask", "wide", "offset"))
def inverse_cases(d: Draw) -> Case:
    return d.case(_regular(d))
