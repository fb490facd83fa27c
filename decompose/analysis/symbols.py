"""Following shape vectors that are only partly known, such as [batch, 3, 224, 224]."""

from __future__ import annotations

import collections
import math

import numpy as np

from decompose.analysis.folding import evaluate
from decompose.errors import DecomposeError
from decompose.ir.constant import Constant
from decompose.ir.node import Node
from decompose.ir.value import Dims, Value

_MAX_ENTRIES = 64
# The inputs whose elements each operator only moves about.
_MOVED = {"Concat": slice(None), "Where": slice(1, 3)} | dict.fromkeys(
    ("Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"), slice(0, 1)
)


def propagate(node: Node) -> None:
    """Refine the node's results with what shape vectors tell."""
    if node.op in ("Shape", "Size"):
        _read_shape(node)
    elif node.op == "Reshape":
        _infer_reshape(node)
    if not any(value is not None and value.entries is not None for value in node.inputs):
        return
    if node.op in _MOVED:
        _move(node)
    elif node.op == "Cast" and node.results[0].element in (np.int32, np.int64):
        _record(node.results[0], entries_of(node.operands[0]))
    elif node.op == "Equal":
        _compare(node)
    elif node.op in ("ConstantOfShape", "Expand"):
        _infer_fill(node)


def entries_of(value: Value) -> np.ndarray | None:
    """The elements of a small integer tensor as Dims, with None where nothing is known."""
    if value.entries is not None:
        return value.entries
    if not value.is_static or value.known_elements > _MAX_ENTRIES:
        return None
    return value.value.astype(object) if value.is_constant else np.full(value.shape, None)


def _record(result: Value, entries: np.ndarray | None) -> None:
    if entries is None or result.element is None:
        return
    result.dims = entries.shape
    if all(isinstance(entry, int) for entry in entries.flat):
        result.constant = Constant(entries.astype(result.dtype))
    else:
        result.entries = entries


def _read_shape(node: Node) -> None:
    x, result = node.operands[0], node.results[0]
    if node.op == "Size":
        if x.is_static:
            _record(result, np.array(x.known_elements, object))
    elif x.dims is not None:
        part = slice(node.attributes["start"], node.attributes.get("end"))
        _record(result, np.array(x.dims[part], object))


def _move(node: Node) -> None:
    """Run the node on the positions of the entries, then look them up."""
    moved = range(len(node.inputs))[_MOVED[node.op]]
    table: list[object] = []
    arrays: list[np.ndarray | None] = []
    for index, value in enumerate(node.inputs):
        if value is None:
            arrays.append(None)
        elif index in moved and (entries := entries_of(value)) is not None:
            arrays.append(len(table) + np.arange(entries.size).reshape(entries.shape))
            table += entries.flat
        elif index not in moved and value.is_constant:
            arrays.append(value.value)
        else:
            return
    try:
        positions = evaluate(node, arrays)
    except DecomposeError:
        return
    for result, position in zip(node.results, positions):
        _record(result, np.array(table, object)[position.ravel()].reshape(position.shape))


def _compare(node: Node) -> None:
    """Exporters test sizes against -1 before an Expand; a named size is never negative."""
    left, right = (entries_of(value) for value in node.operands)
    if left is None or right is None or not node.results[0].is_static:
        return
    left, right = np.broadcast_arrays(left, right)
    pairs = zip(left.flat, right.flat)
    if all(isinstance(b, int) and (isinstance(a, int) or (a and b < 0)) for a, b in pairs):
        node.results[0].constant = Constant(np.asarray(left == right, bool))


def _infer_reshape(node: Node) -> None:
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


def _infer_fill(node: Node) -> None:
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
