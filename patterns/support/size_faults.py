"""Sizes on which an operator cannot run, although its schema lets them pass."""

from __future__ import annotations

from decompose.ir.node import Node


def convolved(node: Node) -> str | None:
    if len(node.operands) <= (place := 3 if node.op == "QLinearConv" else 1):
        return None
    x, weights, y = node.operands[0], node.operands[place], node.results[0]
    if not (x.dims and weights.is_static and x.rank == weights.rank > 2):
        return None
    is_transposed = node.op == "ConvTranspose"
    taken = weights.shape[0] if is_transposed else weights.shape[1] * node.attributes["group"]
    if type(x.dims[1]) is int and x.dims[1] != taken:
        return f"its weights take {taken} channels, and its input has {x.dims[1]}"
    if any(type(size) is int and size < 1 for size in (y.dims or ())[2:]):
        return f"its input of shape {list(x.dims)} is too small for its window"
    return None


def filtered(node: Node) -> str | None:
    """TensorFlow's convolutions tell their groups from the channels."""
    if len(node.operands) != 2 or not all(x.is_static and x.rank > 3 for x in node.operands):
        return None
    first = node.attributes.get("data_format", "").startswith("NC")
    channels, taken = node.operands[0].shape[1 if first else -1], node.operands[1].shape[-2]
    if taken and channels % taken:
        return f"its weights take {taken} channels, and its input has {channels}"
    return None


def normalised(node: Node) -> str | None:
    x, scale = node.operands[0], node.operands[-1]
    if x.is_static and x.rank > 1 and scale.is_static and scale.known_elements != x.shape[1]:
        return f"its weights take {scale.known_elements} channels, and its input has {x.shape[1]}"
    return None


def reshaped(node: Node) -> str | None:
    x, y = node.operands[0], node.results[0]
    if x.is_static and y.is_static and x.known_elements != y.known_elements:
        return f"the shape {list(y.shape)} does not hold the elements of {list(x.shape)}"
    return None


def gathered(node: Node) -> str | None:
    if len(node.operands) != 2 or not node.operands[1].is_constant:
        return None
    dims, indices, axis = (
        node.operands[0].dims or (),
        node.operands[1].value,
        node.attributes["axis"],
    )
    size = dims[axis] if -len(dims) <= axis < len(dims) else None
    if type(size) is int and indices.dtype.kind == "i" and indices.size:
        needed = max(int(indices.max()) + 1, -int(indices.min()))
        if needed > size:
            return f"its indices need {needed} places, and that axis of its input has {size}"
    return None
