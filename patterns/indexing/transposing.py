"""Transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.cases.indices import any_type
from decompose.patterns.support.index_math import flattened, iota, product


def _order(x: Tensor, perm: Sequence[int] | None) -> list[int]:
    return list(reversed(range(x.rank))) if perm is None else [x.axis(axis) for axis in perm]


def _runs(x: Tensor, order: list[int]) -> list[list[int]]:
    """The axes longer than 1, in the result's order, in groups that stay neighbours."""
    real = [axis for axis, size in enumerate(x.dims or ()) if size != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in order if axis in real):
        if runs and real.index(axis) == real.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _high_rank_case(d: Draw) -> Case:
    x = d.array(d.shape(5, 6, low=d.choice(2, 1), high=3), any_type(d))
    return d.case(x, perm=d.random.permutation(x.ndim).tolist())


@pattern("Transpose", draw=_high_rank_case)
def transpose_in_fewer_axes(b: Builder, x: Tensor, *, perm: Sequence[int] | None) -> Tensor:
    """Merge the axes that move together; if over four remain, move one group at a time."""
    order, sizes = _order(x, perm), x.extents
    runs = _runs(x, order)
    b.only_if(len(runs) < x.rank or x.rank > 4)
    current = sorted(runs)

    def merged(*parts: list[list[int]]) -> Tensor:
        return x.reshape(*(product([sizes[a] for run in part for a in run]) for part in parts))

    if 1 < len(runs) <= 4:
        x = merged(*([run] for run in current)).transpose(*map(current.index, runs))
    elif len(runs) > 4:
        for place, run in enumerate(runs):
            start = stop = current.index(run)
            if start == place:
                continue
            while stop < len(runs) and current[stop] == runs[place + stop - start]:
                stop += 1
            done, passed = current[:place], current[place:start]
            moved, rest = current[start:stop], current[stop:]
            x = merged(done, passed, moved, rest).transpose(0, 2, 1, 3)
            current = done + moved + passed + rest
    return x.reshape(*(sizes[axis] for axis in order))


@pattern("Transpose")
def transpose_with_listed_order(b: Builder, x: Tensor, *, perm: Sequence[int] | None) -> Tensor:
    """The same with the reversed order written out."""
    b.only_if(perm is None)
    return x.transpose(*_order(x, perm))


@pattern("Transpose")
def transpose_by_gather(b: Builder, x: Tensor, *, perm: Sequence[int] | None) -> Tensor:
    """One Gather from the flattened data, with the trailing axes that stay put as rows."""
    order, shape = _order(x, perm), x.shape
    moved = max((axis + 1 for axis in range(x.rank) if order[axis] != axis), default=0)
    if not moved:
        return x
    count = math.prod(shape[:moved])
    sources = np.transpose(iota(b, count).value.reshape(shape[:moved]), order[:moved])
    rows = flattened(x) if moved == x.rank else x.reshape(count, math.prod(shape[moved:]))
    return rows.take(sources.ravel()).reshape(*(shape[axis] for axis in order))


@cases("Transpose")
def transpose_cases(d: Draw) -> Case:
    x = d.array(d.shape(1), any_type(d))
    return d.case(x, perm=d.choice(d.random.permutation(x.ndim).tolist(), None))
