"""Test cases of TensorFlow's scans, diagonals, scatters and counts, and their meaning in numpy."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, Fixed
from decompose.patterns.support.tensorflow import defined, whole


def _scan(d: Draw) -> Case:
    x = d.array(d.shape(1, 3))
    return d.case(x, whole(d.axis(x.ndim)), exclusive=d.flag(), reverse=d.flag())


def _scanned(
    how: np.ufunc, x: np.ndarray, axis: np.ndarray, exclusive: int = 0, reverse: int = 0
) -> np.ndarray:
    rows = np.moveaxis(x, axis.item(), 0)[:: -1 if reverse else 1]
    if exclusive:
        rows = np.concatenate([np.full_like(rows[:1], how.identity), rows[:-1]])
    totals = how.accumulate(rows, dtype=x.dtype)
    return np.moveaxis(totals[:: -1 if reverse else 1], 0, axis.item())


def _roll(d: Draw) -> Case:
    axes = d.axes((x := d.array(d.shape(1, 3))).ndim)
    return d.case(x, whole(d.integers([len(axes)], -5, 5)), whole(axes))


def _two_shapes(d: Draw) -> Case:
    shape = d.shape(1)
    one, other = (np.array(d.broadcastable(shape) or [1], np.int32) for _ in range(2))
    return d.case(one, d.maybe_fixed(other))


def _band(d: Draw) -> Case:
    return d.case(d.array(d.shape(2, 3)), whole(d.integer(-1, 1)), whole(d.integer(-1, 1)))


def _banded(x: np.ndarray, below: np.ndarray, above: np.ndarray) -> np.ndarray:
    x = x if below < 0 else np.triu(x, -below.item())
    return x if above < 0 else np.tril(x, above.item())


def _diagonal(d: Draw) -> Case:
    return d.case(d.array(d.shape(1, 2)), *map(whole, (0, -1, -1)), Fixed(np.float32(d.flag())))


def _on_diagonal(x: np.ndarray, *others: np.ndarray, **_: str) -> np.ndarray:
    return np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], others[-1])


def _new_diagonal(d: Draw) -> Case:
    x = d.array(d.shape(2, 3))
    return d.case(x, d.array([*x.shape[:-2], min(x.shape[-2:])]), whole(0))


def _with_diagonal(x: np.ndarray, new: np.ndarray, _k: np.ndarray, **_: str) -> np.ndarray:
    y, places = x.copy(), np.arange(new.shape[-1])
    y[..., places, places] = new
    return y


def _scatter(d: Draw) -> Case:
    """An update names no place twice, since TensorFlow leaves open which one wins."""
    x = d.array(d.shape(1, 3, low=2))
    rows = d.random.permutation(len(x))[:2] if "Update" in d.op else d.integers([3], 0, len(x) - 1)
    places, updates = d.maybe_fixed(rows[:, None].astype(np.int32)), d.array(x[rows].shape)
    if d.op.endswith("ScatterNd"):
        return d.case(places, updates, whole(x.shape))
    return d.case(x, places, updates)


def _scattered(how: Any, x: np.ndarray, places: np.ndarray, updates: np.ndarray) -> np.ndarray:
    y, index = x.copy(), tuple(np.moveaxis(places, -1, 0))
    if how:
        how.at(y, index, updates)
    else:
        y[index] = updates
    return y


def _summed_at(places: np.ndarray, updates: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return _scattered(np.add, np.zeros(shape, updates.dtype), places, updates)


def _segments(d: Draw) -> Case:
    x = d.array(d.shape(1, 3))
    return d.case(x, d.maybe_fixed(d.integers(x.shape[:1], -2, 2, np.int32)), whole(3))


def _segment_sums(x: np.ndarray, segments: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.stack([x[segments == segment].sum(0, x.dtype) for segment in range(count)])


def _bins(d: Draw) -> Case:
    x, binary = d.integers(d.shape(1, 2), 0, 4, np.int32), d.flag()
    weights = d.array(x.shape) if d.flag() > binary else Fixed(np.zeros(0, np.float32))
    return d.case(x, whole(4), weights, binary_output=binary)


def _binned(x: np.ndarray, size: Any, weights: np.ndarray, binary_output: int = 0) -> np.ndarray:
    hits = x[..., None] == np.arange(size)
    counts = np.where(hits, weights[..., None] if weights.size else 1, 0).sum(-2)
    return (hits.any(-2) if binary_output else counts).astype(weights.dtype)


def _search(d: Draw) -> Case:
    rows = np.sort(d.array(d.shape(2, 2)).round())
    return d.case(d.maybe_fixed(rows), d.array([len(rows), 3]).round())


def _searched(side: Any, rows: np.ndarray, x: np.ndarray, out_type: str = "int32") -> np.ndarray:
    return np.array([np.searchsorted(*pair, side) for pair in zip(rows, x)], out_type)


def moving_slice(d: Draw) -> Case:
    x = d.array(d.shape(1, 3, low=3))
    return d.case(x, d.integers([x.ndim], 0, 1, np.int32), whole(d.shape(x.ndim, x.ndim, high=2)))


def moving_index(d: Draw) -> Case:
    x, begin = d.array(d.shape(2, 4, low=2)), d.integers([2], -2, 1, np.int32)
    masks = d.choice(
        {"shrink_axis_mask": 3},
        {"shrink_axis_mask": 2, "ellipsis_mask": 1},
        {"shrink_axis_mask": 2, "begin_mask": 1, "end_mask": 1},
    )
    return d.case(x, begin, begin + 1, whole([1, 1]), **masks)


_SCATTERS = {"Add": np.add, "Max": np.maximum, "Min": np.minimum, "Sub": np.subtract}
CASES = (
    defined("BroadcastArgs", _two_shapes, lambda *x: np.array(np.broadcast_shapes(*x), x[0].dtype)),
    defined(
        "Bucketize",
        lambda d: d.case(d.array(d.shape(1)).round(), boundaries=(-1.0, 0.5, 1.0)),
        lambda x, boundaries: np.searchsorted(boundaries, x, "right").astype(np.int32),
    ),
    defined("Cumprod", _scan, functools.partial(_scanned, np.multiply)),
    defined("Cumsum", _scan, functools.partial(_scanned, np.add)),
    defined("DenseBincount", _bins, _binned),
    defined("LowerBound", _search, functools.partial(_searched, "left"), gentle=[0]),
    defined("MatrixBandPart", _band, _banded),
    defined(
        "MatrixDiagPartV3",
        lambda d: d.case(d.array(d.shape(2, 3, 2)), whole(d.integer(-1, 1)), Fixed(np.float32(0))),
        lambda x, k, _, **__: np.diagonal(x, k.item(), -2, -1),
    ),
    defined("MatrixDiagV3", _diagonal, _on_diagonal),
    defined("MatrixSetDiagV3", _new_diagonal, _with_diagonal),
    defined("Roll", _roll, lambda x, *at: np.roll(x, *(tuple(each.flat) for each in at))),
    defined("ScatterNd", _scatter, _summed_at),
    defined(
        "ShapeN",
        lambda d: d.case(d.array(d.shape()), d.array(d.shape()), outputs=2),
        lambda *inputs, out_type="int32": [np.array(x.shape, out_type) for x in inputs],
    ),
    *(
        defined(
            f"TensorScatter{kind}", _scatter, functools.partial(_scattered, _SCATTERS.get(kind))
        )
        for kind in (*_SCATTERS, "Update")
    ),
    defined("UnsortedSegmentSum", _segments, _segment_sums),
    defined("UpperBound", _search, functools.partial(_searched, "right"), gentle=[0]),
)
