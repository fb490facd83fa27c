"""Values that are known before the model runs."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Hashable

import numpy as np

EAGER_ELEMENTS = 4096  # a larger constant waits until something reads it


class Constant:
    """An array that is loaded or computed only when something reads it."""

    def __init__(
        self, source: np.ndarray | Callable[[], np.ndarray], depth: int = 0, recipe: Hashable = None
    ) -> None:
        self.depth = depth  # how many pending computations lie behind it
        self._source, self._recipe = source, recipe

    @property
    def is_lazy(self) -> bool:
        return callable(self._source)

    @functools.cached_property
    def array(self) -> np.ndarray:
        array = np.asarray(self._source() if callable(self._source) else self._source).view()
        array.flags.writeable = False  # shared between patterns and with the caller
        return array

    @functools.cached_property
    def key(self) -> Hashable:
        """Equal only for equal values. A lazy constant stays unread, and is known by its recipe."""
        return self._recipe or self if self.is_lazy else array_key(self.array)


def array_key(array: np.ndarray) -> Hashable:
    if array.dtype == object:
        return array.shape, tuple(array.flat)
    data = array.tobytes()
    return array.dtype, array.shape, data if len(data) <= 64 else hashlib.blake2b(data).digest()
