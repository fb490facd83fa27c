"""Bounded dimensions: sizes that depend on the data, with a fixed capacity and a count."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Self

from decompose.errors import Refusal, Remedy

if TYPE_CHECKING:
    from decompose.ir.value import Value

_numbers = itertools.count()


class BoundedDim(str):
    """A named size, so that shape inference follows it. Its real rows always come first."""

    capacity: int  # the fixed length
    length: Value  # int64[1]: how many rows are real
    most: int | None  # how many the original can have, where that is known
    nodes_for_all: int  # what computing them all would take, if max_nodes prevented that

    def __new__(
        cls, capacity: int, length: Value, most: int | None, nodes_for_all: int = 0
    ) -> Self:
        dim = super().__new__(cls, f"decompose.bounded.{next(_numbers)}")
        dim.capacity, dim.length, dim.most, dim.nodes_for_all = (
            capacity,
            length,
            most,
            nodes_for_all,
        )
        return dim

    @property
    def is_whole(self) -> bool:
        """Whether no row of the original can have been cut off."""
        return self.most is not None and self.most <= self.capacity

    def require_all(self) -> None:
        if self.is_whole:
            return
        reason = f"it needs every row that NonMaxSuppression keeps, not the first {self.capacity}"
        if self.nodes_for_all:
            reason += f", and they would take {self.nodes_for_all:,} nodes, over the limit"
            raise Refusal(reason, Remedy.MAX_NODES, self.nodes_for_all)
        raise Refusal(f"{reason}, and nothing in the graph bounds their number")
