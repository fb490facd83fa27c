"""Sizes that onnx's shape inference does not find, or finds otherwise than onnxruntime does."""

from __future__ import annotations

import collections
import math

import numpy as np

from decompose.analysis.symbols import entries_of, record
from decompose.ir.constant import Constant
from decompose.ir.node import Node
from decompose.ir.value import Dims


def pooled(node: Node) -> None:
    """The two disagree about SAME padding with dilations."""
    dilated = max(node.attributes.get("dilations") or [1]) > 1
    for result in node.results if dilated and "SAME" in node.attributes["auto_pad"] else ():
        result.dims = result.dims and (*result.dims[:2], *[None] * (result.rank - 2))


def sliced(node: Node) -> None:
    """Backwards to the largest end, the standard takes nothing, and onnxruntime everything."""
    ends, steps, result = node.inputs[2], [*node.inputs, None, None][4], node.results[0]
    if ends is None or steps is None or not (ends.is_constant and steps.is_constant):
        return
    if np.any((steps.value < 0) & np.isin(ends.value, [2**31 - 1, 2**63 - 1])):
        result.dims = result.dims and (None,) * result.rank


def resized(node: Node) -> None:
    """10 * 0.7 is 7 in float32, and just under that in float64."""
    x, result = node.operands[0], node.results[0]
    scales = [*node.inputs, None, None][2 if node.op == "Resize" else 1]
    if scales is None or not scales.is_constant or x.dims is None or result.dims is None:
        return
    dims = list(result.dims)
    for axis, scale in zip(node.attributes.get("axes") or range(x.rank), scales.value.ravel()):
        if isinstance(size := x.dims[axis], int):
            dims[axis] = int(np.float32(size) * scale)
    result.dims = tuple(dims)


def cast(node: Node) -> None:
    if node.operands[0].entries is not None and node.results[0].element in (np.int32, np.int64):
        record(node.results[0], node.operands[0].entries)


def read_shape(node: Node) -> None:
    x, result = node.operands[0], node.results[0]
    if node.op == "Size":
        if x.is_static:
            record(result, np.array(x.known_elements, object))
    elif x.dims is not None:
        part = slice(node.attributes["start"], node.attributes.get("end"))
        record(result, np.array(x.dims[part], object))


def compared(node: Node) -> None:
    """Exporters test sizes against -1 before an Expand; a named size is never negative."""
    if all(value.entries is None for value in node.operands):
        return
    left, right = (entries_of(value) for value in node.operands)
    if left is None or right is None or not node.results[0].is_static:
        return
    left, right = np.broadcast_arrays(left, right)
    pairs = zip(left.flat, right.flat)
    if all(isinstance(b, int) and (isinstance(a, int) or (a and b < 0)) for a, b in pairs):
        node.results[0].constant = Constant(np.asarray(left == right, bool))


def reshaped(node: Node) -> None:
    (x, shape), result = node.operands, node.results[0]
    if result.is_static or (entries := entries_of(shape)) is None:
        return
    dims = list(entries.flat)
    for axis, dim in enumerate(dims):
        if dim == 0 and not node.attributes["allowzero"]:
            dims[axis] = x.dims[axis] if x.dims and axis < len(x.dims) else None
    if -1 in dims:
        dims[dims.index(-1)] = _quotient(x.dims, tuple(dim for dim in dims if dim != -1))
    result.dims = tuple(dims)


def _quotient(whole: Dims | None, part: Dims) -> int | str | None:
    if whole is None or None in whole or None in part:
        return None
    names = collections.Counter(dim for dim in whole if isinstance(dim, str))
    names.subtract(dim for dim in part if isinstance(dim, str))
    above, below = (math.prod(d for d in dims if isinstance(d, int)) for dims in (whole, part))
    if not below or above % below or -names:
        return None
    left = list(names.elements())
    if not left:
        return above // below
    return left[0] if len(left) == 1 and above == below else None


def filled(node: Node) -> None:
    *given, shape = node.operands
    own = given[0].dims if given else ()
    if shape.entries is None or own is None:
        return
    wanted = tuple(shape.entries.flat)
    rank = max(len(own), len(wanted))
    own, wanted = ((1,) * (rank - len(dims)) + dims for dims in (own, wanted))
    node.results[0].dims = tuple(_broadcast(a, b) for a, b in zip(own, wanted))


def _broadcast(a: int | str | None, b: int | str | None) -> int | str | None:
    if a == 1 or a == b:
        return b
    if b == 1 or isinstance(a, int):
        return a
    return b if isinstance(b, int) else None
