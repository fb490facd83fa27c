"""Sizes that onnx's shape inference and onnxruntime disagree about. The runtime decides."""

from __future__ import annotations

import numpy as np

from decompose.ir.node import Node

_SCALES = {"Resize": 2, "Resize@10": 1, "Upsample": 1}  # the position of that input


def correct(node: Node) -> None:
    if node.op in _SCALES:
        _scale_in_float32(node)
    elif node.op == "Slice" and _runs_back_to_the_largest_end(node):
        result = node.results[0]
        result.dims = result.dims and (None,) * result.rank
    elif node.op in ("AveragePool", "LpPool", "MaxPool"):
        dilated = max(node.attributes.get("dilations") or [1]) > 1
        for result in node.results if dilated and "SAME" in node.attributes["auto_pad"] else ():
            result.dims = result.dims and (*result.dims[:2], *[None] * (result.rank - 2))


def _runs_back_to_the_largest_end(node: Node) -> bool:
    """The standard then takes nothing, and onnxruntime everything."""
    ends, steps = node.inputs[2], [*node.inputs, None, None][4]
    if ends is None or steps is None or not (ends.is_constant and steps.is_constant):
        return False
    return bool(np.any((steps.value < 0) & np.isin(ends.value, [2**31 - 1, 2**63 - 1])))


def _scale_in_float32(node: Node) -> None:
    """10 * 0.7 is 7 in float32, and just under that in float64."""
    x, result = node.operands[0], node.results[0]
    scales = [*node.inputs, None, None][_SCALES[node.op]]
    if scales is None or not scales.is_constant or x.dims is None or result.dims is None:
        return
    dims = list(result.dims)
    for axis, scale in zip(node.attributes.get("axes") or range(x.rank), scales.value.ravel()):
        if isinstance(size := x.dims[axis], int):
            dims[axis] = int(np.float32(size) * scale)
    result.dims = tuple(dims)
