"""How lowerings are ranked: accuracy first, then estimated work."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.value import elements_in
from decompose.targets.devices import Costs


class Looseness(enum.IntEnum):
    EXACT = 0
    WITHIN_ROUNDING = 1
    FINITE_ONLY = 2
    APPROXIMATE = 3
    IMPOSSIBLE = 4


class Cost(NamedTuple):
    looseness: Looseness
    work: float


FREE = Cost(Looseness.EXACT, 0)
IMPOSSIBLE = Cost(Looseness.IMPOSSIBLE, math.inf)


def work_of(node: Node, costs: Costs) -> float:
    """Roughly the elements that a node reads and writes."""
    info = info_of(node.op)
    if has(node.op, Trait.VIEW):
        return costs.view
    written = [elements_in(value.dims) for value in node.results]
    partial = has(node.op, Trait.READS_PART)
    touched = written if partial else written + [elements_in(v.dims) for v in node.operands]
    work = costs.node + sum(touched) * (1 + partial)
    work += sum(max(elements - costs.cached_elements, 0) for elements in touched)
    counted = ((info.products, costs.product), (info.lookups, costs.row))
    for count, cost in (*counted, (info.matrices, costs.matrix)):
        work += count(node) * cost if count and cost else 0
    return work
