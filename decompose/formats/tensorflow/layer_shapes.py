"""The result types of layers that no pattern covers, so that later nodes know their inputs."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from decompose.errors import Refusal
from decompose.formats.tensorflow import tensors
from decompose.ir.node import Node
from decompose.ir.value import Dim, Dims, Value


def knows(op: str) -> bool:
    return op in _RULES


def infer(op: str, node: Node) -> None:
    for output in node.results:
        if op.startswith(("Tensor", "EmptyTensor")) and output.element is tensors.LIST:
            output.dims = ()
    if op not in _RULES or not node.outputs or (result := node.outputs[0]) is None:
        return
    if result.element is None and node.operands:
        data = node.operands[-1 if op == "Conv2DBackpropInput" else 0]
        result.element = np.dtype(np.float32) if op == "CropAndResize" else data.element
    # TensorFlow is the judge of a node that is malformed, and its shape just stays unknown.
    with contextlib.suppress(Refusal, LookupError, TypeError, ValueError, ZeroDivisionError):
        result.dims = _RULES[op](node)


def _dims(value: Value) -> Dims:
    return (None,) * 4 if value.dims is None else value.dims


def _times(dim: Dim, above: int, below: int = 1) -> Dim:
    return dim * above // below if isinstance(dim, int) else None


def _axes(node: Node) -> tuple[Sequence[int], int]:
    """The spatial axes, and that of the channels."""
    layout = node.attributes.get("data_format", "NHWC")
    return [layout.index("H"), layout.index("W")], layout.index("C")


def _slid(node: Node, window: Sequence[int], channels: Dim) -> Dims:
    dims, (spatial, channel), given = list(_dims(node.operands[0])), _axes(node), node.attributes
    for axis, width in zip(spatial, window):
        size, stride = dims[axis], given["strides"][axis]
        if not isinstance(size, int):
            dims[axis] = None
            continue
        if given["padding"] != "SAME":
            size += sum(given.get("explicit_paddings", ())[2 * axis : 2 * axis + 2])
            size -= (width - 1) * given.get("dilations", (1,) * 4)[axis]
        dims[axis] = max(0, -(-size // stride))
    dims[channel] = channels
    return tuple(dims)


def _convolved(node: Node) -> Dims:
    return _slid(node, (shape := node.operands[1].shape)[:2], shape[3])


def _convolved_apart(node: Node) -> Dims:
    return _slid(node, (shape := node.operands[1].shape)[:2], shape[2] * shape[3])


def _pooled(node: Node) -> Dims:
    (spatial, channel), window = _axes(node), node.attributes["ksize"]
    channels = _times(_dims(node.operands[0])[channel], 1, window[channel])
    return _slid(node, [window[axis] for axis in spatial], channels)


def _regrouped(node: Node, above: int, below: int) -> Dims:
    dims, (spatial, channel) = list(_dims(node.operands[0])), _axes(node)
    for axis in spatial:
        dims[axis] = _times(dims[axis], above, below)
    dims[channel] = _times(dims[channel], below**2, above**2)
    return tuple(dims)


def _space_to_batch(node: Node) -> Dims:
    (batch, *sizes), block = node.operands[0].dims or (), node.operands[1].value.tolist()
    cuts = zip(sizes, node.operands[2].value.sum(1).tolist(), block)
    spatial = [(n + margin) // step if isinstance(n, int) else None for n, margin, step in cuts]
    return (_times(batch, math.prod(block)), *spatial, *sizes[len(block) :])


def _batch_to_space(node: Node) -> Dims:
    (batch, *sizes), block = node.operands[0].dims or (), node.operands[1].value.tolist()
    cuts = zip(sizes, node.operands[2].value.sum(1).tolist(), block)
    spatial = [n * step - margin if isinstance(n, int) else None for n, margin, step in cuts]
    return (_times(batch, 1, math.prod(block)), *spatial, *sizes[len(block) :])


def _patches(node: Node) -> Dims:
    window = node.attributes["ksizes"][1:3]
    slid = dataclasses.replace(node, attributes={"dilations": node.attributes["rates"]})
    slid.attributes |= node.attributes
    return _slid(slid, window, _times(_dims(node.operands[0])[3], math.prod(window)))


def _cropped(node: Node) -> Dims:
    image, boxes, _, size = node.operands
    return (_dims(boxes)[0], *size.value.tolist(), _dims(image)[3])


def _stated(node: Node) -> Dims | None:
    sizes = node.operands[0].value.tolist()
    return tuple(sizes) if len(sizes) == 4 else None


_RULES: dict[str, Callable[[Node], Dims | None]] = {
    "AvgPool": _pooled,
    "BatchToSpaceND": _batch_to_space,
    "Conv2D": _convolved,
    "Conv2DBackpropInput": _stated,
    "CropAndResize": _cropped,
    "DepthToSpace": lambda node: _regrouped(node, node.attributes["block_size"], 1),
    "DepthwiseConv2dNative": _convolved_apart,
    "ExtractImagePatches": _patches,
    "FakeQuantWithMinMaxVars": lambda node: node.operands[0].dims,
    "LRN": lambda node: node.operands[0].dims,
    "MaxPool": _pooled,
    "ReverseSequence": lambda node: node.operands[0].dims,
    "SpaceToBatchND": _space_to_batch,
    "SpaceToDepth": lambda node: _regrouped(node, 1, node.attributes["block_size"]),
}
