"""Drawing one valid node at random, for property-based tests."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Fixed:
    """An input that is a constant of the model. A bare array is fed at run time."""

    value: ArrayLike


@dataclasses.dataclass(frozen=True)
class Case:
    """One node. `outputs` is their number, or a flag for each."""

    inputs: Sequence[np.ndarray | Fixed | None]
    attributes: dict[str, Any]
    outputs: int | Sequence[bool] = 1
    build: Callable[..., Any] | None = None  # `f(b, *inputs)` writes several nodes instead


class Draw:
    """Choices that hypothesis makes and shrinks. `op` is the operator to draw a node of."""

    def __init__(self, op: str, integer: Callable[[int, int], int]) -> None:
        self.op = op
        self.integer = integer  # (low, high), both included
        self.random = np.random.default_rng(integer(0, 2**16))

    def choice(self, *options: T) -> T:
        return options[self.integer(0, len(options) - 1)]

    def flag(self) -> int:
        return self.integer(0, 1)

    def shape(self, min_rank: int = 0, max_rank: int = 4, low: int = 1, high: int = 4) -> list[int]:
        return [self.integer(low, high) for _ in range(self.integer(min_rank, max_rank))]

    def axis(self, rank: int) -> int:
        return self.integer(-rank, rank - 1)

    def axes(self, rank: int, at_least: int = 1) -> list[int]:
        """Distinct axes in any order, some counted from the end."""
        chosen = self.random.permutation(rank)[: self.integer(min(at_least, rank), rank)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def broadcastable(self, shape: Sequence[int]) -> list[int]:
        """A shape that broadcasts to `shape`."""
        return [self.choice(size, 1) for size in shape[self.integer(0, len(shape)) :]]

    def float_type(self) -> np.dtype:
        return np.dtype(self.choice("float32", "float32", "float16", "float64"))

    def array(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> np.ndarray:
        """Normal floats, small integers, or booleans."""
        kind = np.dtype(dtype).kind
        if kind in "biu":
            return self.integers(shape, -9 * (kind == "i"), 1 if kind == "b" else 9, dtype)
        return np.asarray(self.random.standard_normal(tuple(shape))).astype(dtype)

    def integers(
        self, shape: Sequence[int], low: int, high: int, dtype: DTypeLike = np.int64
    ) -> np.ndarray:
        wide = np.uint64 if high >= 2**63 else np.int64
        drawn = self.random.integers(low, high, tuple(shape), dtype=wide, endpoint=True)
        return np.asarray(drawn).astype(dtype)

    def maybe_fixed(self, array: np.ndarray) -> np.ndarray | Fixed:
        return Fixed(array) if self.flag() else array

    def graph(self, build: Callable[..., Any], *inputs: np.ndarray | Fixed) -> Case:
        """Several nodes, written by `build(b, *inputs)`. The expression must match the last."""
        return Case(inputs, {}, build=build)

    def case(
        self,
        *inputs: np.ndarray | Fixed | None,
        outputs: int | Sequence[bool] = 1,
        **attributes: Any,
    ) -> Case:
        """Attributes that are None are left out."""
        return Case(inputs, {k: v for k, v in attributes.items() if v is not None}, outputs)
