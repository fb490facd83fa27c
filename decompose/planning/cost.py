"""How lowerings are ranked: accuracy first, then estimated work."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.value import Dims, elements_in
from decompose.targets.devices import TILE, Costs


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


def amounts_of(node: Node, cached_elements: float = math.inf) -> dict[str, float]:
    """How much of each thing that has a cost, by the names of Costs' fields."""
    if has(node.op, Trait.VIEW):
        rows = {(value.dims or ())[-1:] for value in (node.operands[0], *node.results)}
        return {"view": 1, "relaid": elements_in(node.results[0].dims) * (len(rows) > 1)}
    info, partial = info_of(node.op), has(node.op, Trait.READS_PART)
    touched = node.results if partial else node.results + node.operands
    sizes = [elements_in(value.dims) for value in touched]
    uncached = sum(max(size - cached_elements, 0) for size in sizes)
    return {
        "node": 1,
        "element": sum(sizes) * (1 + partial) + uncached,
        "tiled": sum(tiled_elements(value.dims) for value in touched if not value.is_constant),
        "broadcast": sizes[0]
        if has(node.op, Trait.ELEMENTWISE) and _broadcasts_inside(node)
        else 0,
        "product": info.products(node) if info.products else 0,
        "padded": info.padded_products(node) if info.padded_products else 0,
        "tap": sizes[0] * math.prod(node.attributes.get("kernel_shape", [0])) * (not info.products),
        "high_rank": sum(
            elements_in(v.dims) for v in touched if len(v.dims or ()) > 4 and not v.is_constant
        ),
        "strided": sizes[0] * (node.op == "Slice" and _takes_single_elements(node)),
        "row": info.lookups(node) if info.lookups else 0,
        "matrix": info.matrices(node) if info.matrices else 0,
    }


def work_of(node: Node, costs: Costs) -> float:
    amounts = amounts_of(node, costs.cached_elements)
    return sum(amount * getattr(costs, name) for name, amount in amounts.items())


def tiled_elements(dims: Dims | None) -> int:
    sizes = [1] * len(TILE) + [elements_in((dim,)) for dim in dims or ()]
    inner = (-(-size // tile) * tile for size, tile in zip(sizes[-len(TILE) :], TILE))
    return math.prod(sizes[: -len(TILE)]) * math.prod(inner)


def _takes_single_elements(node: Node) -> bool:
    before, after = ((value.dims or ())[-1:] for value in (node.operands[0], node.results[0]))
    return after == (1,) != before


def _broadcasts_inside(node: Node) -> bool:
    """Whether an input is stretched along an axis after one along which it varies."""
    whole = node.results[0].dims or ()
    for value in node.operands:
        own = value.dims or ()
        varies = [size != 1 for size, full in zip(own[::-1], whole[::-1]) if full != 1]
        if varies != sorted(varies, reverse=True):
            return True
    return False
