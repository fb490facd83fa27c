"""How many rows of each bounded dimension the outputs depend on, which settles its capacity."""

from __future__ import annotations

import collections
from collections.abc import Callable, Container, Hashable

from decompose.ir.bounded import EVERY_ROW, NOTHING, BoundedDim, Need, Order
from decompose.ir.value import Value

Plan = dict[Hashable, Need]  # by the keys of dimensions
Transfer = Callable[[Need], Need]


class Needs:
    """Rules state what they read. A need then flows back to the dimensions that rows came from."""

    def __init__(self) -> None:
        self._stated: list[tuple[BoundedDim, Need, Value | None]] = []
        self._counts: list[tuple[BoundedDim, Value]] = []
        self._links: list[tuple[BoundedDim, BoundedDim, Transfer]] = []

    def state(self, rows: BoundedDim, need: Need = EVERY_ROW, of: Value | None = None) -> None:
        """`of` is a tensor that alone has this need, and that may turn out to be unused."""
        self._stated.append((rows, need, of))

    def count(self, rows: BoundedDim, of: Value) -> None:
        self._counts.append((rows, of))

    def link(self, child: BoundedDim, parent: BoundedDim, transfer: Transfer) -> None:
        self._links.append((child, parent, transfer))

    def solve(self, live: Container[Value], reported: BoundedDim | None, wanted: int) -> Plan:
        """A model's own count of the `reported` rows may stop at `wanted`, as ours does."""
        found: Plan = collections.defaultdict(lambda: NOTHING)

        def add(rows: BoundedDim, need: Need) -> bool:
            if rows.ranked and need.order is Order.BEST:
                need = Need(need.rows, Order.FIRST, need.lanes)
            before = found[rows.key]
            found[rows.key] |= Need(lanes=need.lanes) if need.rows >= rows.most else need
            return found[rows.key] != before

        for rows, need, of in self._stated:
            if of is None or of in live:
                add(rows, need)
        changed = True
        while changed:
            changed = False
            for rows, of in self._counts:
                if of in live and (rows is not reported or found[rows.key].rows > wanted):
                    changed |= add(rows, EVERY_ROW)
            for child, parent, transfer in reversed(self._links):
                if found[child.key] != NOTHING:
                    changed |= add(parent, transfer(found[child.key]))
        return dict(found)
