"""The sizes at which a model runs. A size that follows from them is a table with an entry for each.

So sizes are compared by their values and not by their formulas, whatever arithmetic an exporter
wrote. The first root counts along a table's last axis, so that a later root only adds an axis.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from decompose.errors import Refusal

Table: TypeAlias = np.ndarray
MAX_ENTRIES = 1 << 24  # of one table


def fit_together(*tables: Table) -> bool:
    return math.prod(np.broadcast_shapes(*(table.shape for table in tables))) <= MAX_ENTRIES


class Domain:
    """`allowed` holds what an earlier run found out: where each node that it met can run."""

    def __init__(self, allowed: Sequence[Table] = ()) -> None:
        self.roots: list[Table] = []
        self.allowed = {table.shape: table for table in allowed}
        self.is_certain = True  # the original runs the node at hand, whatever its inputs hold
        self._valid: dict[tuple[int, ...], Table] = {}

    def add(self, most: int) -> Table:
        if most >= MAX_ENTRIES:
            raise Refusal(f"a size that varies must stay under {MAX_ENTRIES:,}")
        self.roots.append(np.arange(most + 1).reshape(-1, *[1] * len(self.roots)))
        return self.roots[-1]

    def valid(self, table: Table) -> Table:
        """Which entries count. It errs towards more."""
        if (shape := table.shape) not in self._valid:
            each = (_projected(allowed, shape) for allowed in self.allowed.values())
            self._valid[shape] = functools.reduce(np.logical_and, each, np.ones(shape, bool))
        return self._valid[shape]

    def always(self, condition: Table) -> bool:
        return bool(np.all(condition, where=self.valid(np.asarray(condition))))

    def equal(self, one: Table, other: Table) -> bool:
        return one is other or (fit_together(one, other) and self.always(one == other))

    def span(self, table: Table) -> tuple[int, int]:
        values = table[self.valid(table)]
        return values.min().item(), values.max().item()

    def restrict(self, condition: Table, reason: str) -> None:
        """Elsewhere the original fails, and so any result will do."""
        if self.always(condition := np.asarray(condition)):
            return
        if not self.is_certain:
            raise Refusal(f"{reason}, which not every size gives, and it lies in a branch")
        read = [root for root, size in zip(self.roots, condition.shape[::-1]) if size > 1]
        if self.always(~condition) or any(self.always(~(condition & (root > 0))) for root in read):
            raise Refusal(f"{reason}, which no size up to the bounds gives")
        self.allowed[condition.shape] = condition & self.allowed.get(condition.shape, True)
        self._valid.clear()
        for low, high in (self.span(root) for root in read if root.size > 2):
            if low == high:  # an exporter wrote its example's size into the graph
                raise Refusal(f"{reason}, which only a size of {low} gives: the model fixes it")

    def simplest(self, table: Table) -> Table:
        """Without the roots that it does not depend on."""
        table = np.asarray(table)
        for axis in range(table.ndim):
            if table.shape[axis] > 1:
                valid = self.valid(table)
                one = np.take_along_axis(table, valid.argmax(axis, keepdims=True), axis)
                table = one if np.all(table == one, where=valid) else table
        while table.ndim and len(table) == 1:
            table = table[0, ...]
        return table

    def linear(self, table: Table) -> tuple[list[int], int] | None:
        """The weight of each root, and the offset, if the table is such a sum."""
        if table.dtype.kind not in "iu":
            return None
        places = np.argwhere(self.valid(table))
        some = places[np.random.default_rng(0).integers(len(places), size=64)]
        known = (some - some[0])[:, ::-1].astype(float)
        values = table[tuple(some.T)].astype(float)
        fitted = np.linalg.lstsq(known, values - values[0], rcond=None)[0]
        weights = [round(weight) for weight in fitted] + [0] * (len(self.roots) - table.ndim)
        total = np.asarray(sum(w * root for w, root in zip(weights, self.roots) if w))
        low, high = self.span(table - total)
        return (weights, low) if low == high else None

    def steps(self, table: Table) -> tuple[list[np.ndarray], np.ndarray]:
        """For each root the sizes at which the table changes, and its values between them."""
        table = table.reshape((1,) * (len(self.roots) - table.ndim) + table.shape).T
        edges = []
        for axis in range(table.ndim):
            rows = np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)
            edges.append(np.flatnonzero((rows[1:] != rows[:-1]).any(1)) + 1)
            table = table.take([0, *edges[-1]], axis)
        return edges, table


def _projected(allowed: Table, shape: tuple[int, ...]) -> Table:
    own = ((1,) * allowed.ndim + shape)[len(shape) :]
    kept = np.asarray(allowed.any(tuple(a for a, n in enumerate(own) if n == 1), keepdims=True))
    return kept.reshape(kept.shape[max(kept.ndim - len(shape), 0) :])
