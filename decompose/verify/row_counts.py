"""What the outputs should be when the original has more rows than `max_detections`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from decompose.ir.op_info import Trait, has
from decompose.runtime.runnable import Runnable
from decompose.runtime.session import Feeds, RunFailure
from decompose.verify import agreement
from decompose.verify.divergence import ancestors

_NEAR = 1e-4  # of an output's peak. It only pairs rows, which are then compared as any others


def rows_kept(outputs: Sequence[tuple[np.ndarray, np.ndarray, int]]) -> list[int]:
    """Which of the original's rows are there, in order, from (want, got, axis) of each output.

    The first ones, if the rows are not the original's.
    """
    tables = [[np.moveaxis(x, axis, 0) for x in pair] for *pair, axis in outputs]
    first = list(range(min((len(got) for _, got in tables), default=0)))
    if not tables or any(want.shape[1:] != got.shape[1:] for want, got in tables):
        return first
    limits = [_NEAR * agreement.peak([want]) for want, _ in tables]

    def match(row: int, place: int) -> bool:
        return all(
            np.allclose(want[row], got[place], 0, limit, equal_nan=True)
            for (want, got), limit in zip(tables, limits)
        )

    kept: list[int] = []
    for row in range(min(len(want) for want, _ in tables)):
        if len(kept) < len(first) and match(row, len(kept)):
            kept.append(row)
    return kept if len(kept) == len(first) else first


def with_rows_cut(
    original: Runnable, feeds: Feeds, output: str, rows: int, found: int | None
) -> Iterator[tuple[int, Any]]:
    """(a number of rows, the output had the original seen only `rows` of them).

    `found` is that number, where another output shows it. Otherwise each size past `rows` may be.
    """
    steps = {step.tensor: step for step in original.steps()}
    readers = [steps[n] for n in ancestors(steps, [output]) if has(steps[n].op, Trait.READS_SHAPE)]
    if not readers:
        return
    sizes, types = original.capture([s.tensor for s in readers], feeds), original.types(feeds)
    shapes = {s.tensor: types[s.reads[0]].shape for s in readers if s.reads[0] in types}
    longer = {size for shape in shapes.values() for size in shape if size > rows}
    for count in sorted(longer & {found} if found else longer):
        known = {
            name: _cut(sizes[name], count, rows) for name, shape in shapes.items() if count in shape
        }
        with contextlib.suppress(RunFailure):
            computed = known if output in known else original.capture([output], feeds, known)
            yield count, computed[output]


def _cut(sizes: np.ndarray, count: int, rows: int) -> np.ndarray:
    """Of a shape, or of a number of elements."""
    cut = np.where(sizes == count, rows, sizes) if sizes.ndim else sizes // count * rows
    return np.asarray(cut, sizes.dtype)
