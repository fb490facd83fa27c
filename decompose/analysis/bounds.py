"""Proven ranges of integer tensors, which tell when a narrower type is safe."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable

import numpy as np

from decompose.ir.node import Node
from decompose.ir.value import Value

Bounds = tuple[int, int]
_LONGEST_AXIS = 2**31 - 1  # what an axis of unknown size is taken to stay within
_CORNERS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Max": max,
    "Min": min,
}
_SELECTED = {"Concat": slice(None), "Where": slice(1, 3)} | dict.fromkeys(
    """Expand Flatten Gather GatherElements GatherND Identity ReduceMax ReduceMin Reshape Slice
    Split Squeeze Tile Transpose Unsqueeze""".split(),  # noqa: SIM905
    slice(0, 1),
)


def bounds_of(value: Value) -> Bounds | None:
    """The least and the greatest element that an integer or boolean tensor can hold."""
    if value.element is None or value.element.kind not in "biu":
        return None
    if value.is_constant:
        return (int(value.value.min()), int(value.value.max())) if value.value.size else (0, 0)
    return value.bounds or _type_bounds(value.element)


def propagate(node: Node) -> None:
    for index, result in enumerate(node.outputs):
        if result is None or result.is_constant or result.element not in (np.int64, np.int32):
            continue
        bounds = _derive(node, index)
        if bounds is not None and _is_narrower(bounds, _type_bounds(result.dtype)):
            result.bounds = _coarsen(bounds)


def may_reduce_nothing(x: Value, axes: Value | None = None) -> bool:
    """The maximum of no elements is the lowest value of their type, whatever their bounds."""
    if x.dims is None:
        return True
    listed = axes.value.ravel().tolist() if axes is not None and axes.is_constant else []
    sizes = [size for i, size in enumerate(x.dims) if {i, i - x.rank} & {*listed} or not listed]
    return not all(isinstance(size, int) and size for size in sizes)


def _is_narrower(bounds: Bounds, limits: Bounds) -> bool:
    return bounds != limits and limits[0] <= bounds[0] and bounds[1] <= limits[1]


def _derive(node: Node, index: int) -> Bounds | None:
    if node.op in ("ArgMax", "ArgMin") or (node.op == "TopK" and index == 1):
        x = node.operands[0]
        return 0, (x.known_elements if x.is_static else _LONGEST_AXIS)
    if node.op in ("Shape", "NonZero", "NonMaxSuppression"):
        return 0, _LONGEST_AXIS
    if node.op == "Cast":
        return bounds_of(node.operands[0])
    if node.op not in _SELECTED and node.op not in _CORNERS:
        return None
    if node.op.startswith("Reduce") and may_reduce_nothing(*node.operands):
        return None
    sources = node.operands[_SELECTED.get(node.op, slice(None))]
    ranges = [bounds for value in sources if (bounds := bounds_of(value))]
    if len(ranges) != len(sources):
        return None
    if node.op in _CORNERS and len(ranges) == 2:
        ends = [_CORNERS[node.op](a, b) for a, b in itertools.product(*ranges)]
    else:
        ends = [end for bounds in ranges for end in bounds]
    return min(ends), max(ends)


def _coarsen(bounds: Bounds) -> Bounds:
    """Widen to powers of two, so that similar nodes share one plan."""
    low, high = bounds
    return -(1 << (-low - 1).bit_length()) if low < 0 else 0, (1 << max(high, 0).bit_length()) - 1


def _type_bounds(dtype: np.dtype) -> Bounds:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
