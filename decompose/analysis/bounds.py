"""Proven ranges of integer tensors, which tell when a narrower type is safe."""

from __future__ import annotations

import numpy as np

from decompose.ir.node import Node
from decompose.ir.op_info import info_of
from decompose.ir.value import Value

Bounds = tuple[int, int]
LONGEST_AXIS = 2**31 - 1  # what an axis of unknown size is taken to stay within


def bounds_of(value: Value) -> Bounds | None:
    """The least and the greatest element that an integer or boolean tensor can hold."""
    if value.element is None or value.element.kind not in "biu":
        return None
    if value.constant and not (value.constant.is_lazy and value.bounds):
        return (int(value.value.min()), int(value.value.max())) if value.value.size else (0, 0)
    return value.bounds or _type_bounds(value.element)


def propagate(node: Node) -> None:
    for index, result in enumerate(node.outputs):
        if result is None or result.element not in (np.int64, np.int32):
            continue
        if result.constant and not result.constant.is_lazy:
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


def of_copies(node: Node) -> Bounds | None:
    """For an operator whose result holds only elements of its inputs."""
    copied = info_of(node.op).copies
    ranges = [bounds_of(value) for value in node.operands[copied]] if copied else [None]
    ends = [end for bounds in ranges if bounds for end in bounds]
    return (min(ends), max(ends)) if all(ranges) else None


def _derive(node: Node, index: int) -> Bounds | None:
    rule = info_of(node.op).bounds
    return rule(node, index) if rule else of_copies(node)


def _coarsen(bounds: Bounds) -> Bounds:
    """Widen to powers of two, so that similar nodes share one plan."""
    low, high = bounds
    return -(1 << (-low - 1).bit_length()) if low < 0 else 0, (1 << max(high, 0).bit_length()) - 1


def _type_bounds(dtype: np.dtype) -> Bounds:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
