"""How operators bound their integer results. Each rule takes the node and the result's index."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from decompose.analysis.bounds import LONGEST_AXIS, Bounds, bounds_of, may_reduce_nothing, of_copies
from decompose.ir.node import Node


def position(node: Node, index: int) -> Bounds:
    x = node.operands[0]
    return 0, (x.known_elements if x.is_static else LONGEST_AXIS)


def ranked(node: Node, index: int) -> Bounds | None:
    return position(node, index) if index else of_copies(node)


def size(node: Node, index: int) -> Bounds:
    return 0, LONGEST_AXIS


def converted(node: Node, index: int) -> Bounds | None:
    return bounds_of(node.operands[0])


def extreme(node: Node, index: int) -> Bounds | None:
    return None if may_reduce_nothing(*node.operands) else of_copies(node)


def corners(function: Callable[[int, int], int]) -> Callable[[Node, int], Bounds | None]:
    """For a function of two inputs that is monotonic in each."""

    def rule(node: Node, index: int) -> Bounds | None:
        ranges = [bounds for value in node.operands if (bounds := bounds_of(value))]
        if len(node.operands) != 2 or len(ranges) != 2:
            return of_copies(node)
        ends = [function(a, b) for a, b in itertools.product(*ranges)]
        return min(ends), max(ends)

    return rule
