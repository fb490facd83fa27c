"""Draws that the cases of the indexing operators share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from decompose.authoring import Draw, Fixed


def number_type(d: Draw) -> np.dtype:
    return d.choice(d.float_type(), np.dtype(d.choice("float32", "int32", "int64")))


def any_type(d: Draw) -> np.dtype:
    return d.choice(number_type(d), number_type(d), np.dtype(d.choice("bool", "uint8")))


def fixed_ints(values: Sequence[int] | int) -> Fixed:
    return Fixed(np.array(values, np.int64))


def positions(d: Draw, shape: Sequence[int], size: int, dtype: DTypeLike = np.int64) -> np.ndarray:
    """Valid indices into an axis of this size, negative ones and repeats included."""
    return d.integers(shape, -size, size - 1, dtype)


def coordinates(d: Draw, shape: Sequence[int], sizes: Sequence[int]) -> np.ndarray:
    return np.stack([positions(d, shape, size) for size in sizes], -1)
