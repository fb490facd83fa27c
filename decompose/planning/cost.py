"""How lowerings are ranked: accuracy first, then estimated work."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from decompose.ir.node import Node
from decompose.ir.value import Dims, Value

NODE_OVERHEAD = 4000  # starting one node costs about as much as touching this many elements
_ROW_OVERHEAD = 40  # the same for one row of a Gather
_MATRIX_OVERHEAD = 400  # and for one matrix of a batched MatMul
_CACHED_ELEMENTS = 1 << 17  # those of a tensor past this many cost double
_UNKNOWN_SIZE = 16
_PRODUCTS_PER_ELEMENT = 8  # matrix kernels multiply this much faster than memory moves
_VIEWS = frozenset(("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"))
_PARTIAL_READERS = frozenset(("Gather", "GatherElements", "GatherND", "Shape", "Slice"))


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


def work_of(node: Node) -> float:
    """Roughly the elements that a node reads and writes."""
    if node.op in _VIEWS:
        return NODE_OVERHEAD / 2
    written = sum(map(_elements, node.results))
    read = written if node.op in _PARTIAL_READERS else sum(map(_elements, node.operands))
    return NODE_OVERHEAD + written + read + products_of(node) / _PRODUCTS_PER_ELEMENT


def stalls_of(node: Node) -> float:
    """What a CPU adds: leaving its cache, starting on each gathered row, and on each matrix."""
    if node.op in _VIEWS:
        return 0
    touched = [*node.results, *(() if node.op in _PARTIAL_READERS else node.operands)]
    stalls = sum(max(_elements(value) - _CACHED_ELEMENTS, 0) for value in touched)
    if node.op == "Gather":
        data, indices = node.operands
        outer = (data.dims or ())[: node.attributes.get("axis", 0)]
        return stalls + _count(outer) * _elements(indices) * _ROW_OVERHEAD
    if node.op == "MatMul" and len(node.operands[1].dims or ()) > 2:
        return stalls + _count((node.results[0].dims or ())[:-2]) * _MATRIX_OVERHEAD
    return stalls


def _elements(value: Value) -> int:
    return _count(value.dims or ())


def _count(dims: Dims) -> int:
    return math.prod(dim if isinstance(dim, int) else _UNKNOWN_SIZE for dim in dims)


def products_of(node: Node) -> float:
    if node.op not in ("MatMul", "Gemm", "Conv", "ConvTranspose"):
        return 0
    (x, weights), y = node.operands[:2], node.results[0]
    if node.op in ("MatMul", "Gemm"):
        return _elements(y) * _count((x.dims or ())[-1:])
    per_output = _count((weights.dims or ())[1:])
    return _elements(y if node.op == "Conv" else x) * per_output
