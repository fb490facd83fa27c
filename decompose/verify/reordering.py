"""Matching the rows of two results that may hold them in different orders."""

from __future__ import annotations

import numpy as np

_MAX_MOVED = 2048  # rows; matching them takes their number squared


def in_nearest_order(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """`got`, with its rows along one axis moved to the places of their counterparts."""
    if want.shape != got.shape or not want.size:
        return got
    orders = [got]
    for axis in (axis for axis, count in enumerate(want.shape) if 1 < count <= _MAX_MOVED):
        ours, theirs = _pairs(want, got, axis)
        orders.append(got.take(theirs[ours.argsort()], axis))
    with np.errstate(invalid="ignore"):
        return min(orders, key=lambda rows: np.nansum(abs(rows.astype(float) - want)))


def _pairs(want: np.ndarray, got: np.ndarray, axis: int) -> np.ndarray:
    """[2, rows]: each row of `want` with a row of `got` of its own, the closest pairs first."""
    count = want.shape[axis]
    wanted, given = (np.moveaxis(x, axis, 0).reshape(count, -1).astype(float) for x in (want, got))
    with np.errstate(invalid="ignore"):
        distances = np.array([np.nan_to_num(abs(given - row)).sum(1) for row in wanted])
    free, pairs = list(range(count)), []
    for row in distances.min(1).argsort(kind="stable"):
        pairs.append((row, free.pop(int(distances[row, free].argmin()))))
    return np.array(sorted(pairs, key=lambda pair: distances[pair])).T
