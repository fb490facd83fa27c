"""Python's garbage collector would search a large graph again and again while it is built."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_ALLOCATIONS = 100_000  # between two collections, where the default is 700 or 2,000


@contextlib.contextmanager
def seldom_collecting() -> Iterator[None]:
    """Only whoever raises the threshold puts it back, so threads cannot leave it raised."""
    if raises := 0 < (usual := gc.get_threshold()[0]) < _ALLOCATIONS:
        gc.set_threshold(_ALLOCATIONS)
    try:
        yield
    finally:
        if raises:
            gc.set_threshold(usual)
