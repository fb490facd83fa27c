"""Carrying a padded axis through a node, so that filler rows never reach real ones."""

from __future__ import annotations

import math

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.builder import Builder
from decompose.ir.node import Node
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.passes.bound_sizes import row_sources
from decompose.passes.bound_sizes.rows import Padder, replace_input


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVES = _names("Cast Expand Flatten Identity Reshape Split Squeeze Transpose Unsqueeze")
# These treat rows apart whenever the padded axis reaches the result once.
_APART = _MOVES | _names(
    """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor CastLike Ceil Celu Clip Concat ConstantOfShape Cos Cosh DequantizeLinear
    Div Elu Equal Erf Exp Floor Gelu Gemm Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN
    LeakyRelu Less LessOrEqual Log MatMul Max Mean Min Mish Mod Mul Neg Not OneHot Or PRelu Pow
    QuantizeLinear Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Sub Sum Tan Tanh ThresholdedRelu TopK Where Xor"""
)
_BATCHED = _names(
    """AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool
    GlobalMaxPool GridSample InstanceNormalization LRN MaxPool SpaceToDepth"""
)
_ALONG_AXIS = _names("Hardmax LogSoftmax LpNormalization Softmax")
_FROM_AXIS_ON = _names("Hardmax@11 LayerNormalization LogSoftmax@11 Softmax@11")
_ZERO_NEUTRAL = _names("ReduceL1 ReduceL2 ReduceSum ReduceSumSquare")
_MIXING = "it may mix the filler rows of max_detections into real results"


def carry(padder: Padder, node: Node) -> None:
    """Append `node`, or nodes that stand for it. Its results are already inferred."""
    data, axis = node.operands[0], padder.axis(node.inputs[0]) if node.inputs else None
    if node.op == "Slice" and axis is not None:
        return row_sources.slice_rows(padder, node)
    if node.op == "Concat":
        joined = data.axis(node.attributes["axis"])
        if any(padder.axis(part) == joined for part in node.operands):
            return row_sources.join_rows(padder, node, joined)
    if node.op == "TopK" and axis == data.axis(node.attributes["axis"]):
        return _rank_rows(padder, node)
    if node.op.startswith("Reduce") and axis is not None and axis in _reduced_axes(node):
        _reduce_rows(padder, node)
    elif node.op in ("Gather", "GatherElements", "GatherND"):
        _gather(padder, node)
    elif node.op == "RoiAlign" and axis is None:
        _pool_regions(padder, node)
    else:
        _prepare(padder, node)
        if not _treats_rows_apart(padder, node):
            raise Refusal(_MIXING)
        if node.op in _MOVES and data in padder.zero_filled:
            padder.zero_filled.update(node.results)
    padder.nodes.append(node)


def _prepare(padder: Padder, node: Node) -> None:
    """Keep filler from changing the node's meaning, and name the axis where inference does not."""
    data, result = node.operands[0], node.results[0]
    axis = padder.axis(data)
    if node.op in ("Div", "Mod") and padder.axes(divisor := node.operands[1]):
        if not dtypes.is_float(divisor.dtype):
            replace_input(node, 1, padder.filled(divisor, 1))
    elif node.op == "Squeeze" and len(node.operands) == 1:
        ones = [index for index, dim in enumerate(data.dims or ()) if dim == 1]
        if sum(not isinstance(dim, int) for dim in data.dims or ()) > 1:
            raise Refusal("it must name the axes to squeeze")
        node.op, node.origin = "Squeeze" if ones else "Identity", None
        node.inputs = [data, Value.of(np.array(ones, np.int64))] if ones else [data]
        padder.tracer.inference.infer(node)
    elif node.op == "Tile" and axis is not None and node.operands[1].value[axis] == 1:
        padder.mark(result, axis, padder.rows(data))


def _treats_rows_apart(padder: Padder, node: Node) -> bool:
    axes = [padder.axes(result) for result in node.results]
    if any(len(found) != 1 for found in axes):
        return False
    (after, rows), data = axes[0][0], node.operands[0]
    if any(other is not rows for value in node.operands for _, other in padder.axes(value)):
        return False
    before = padder.axis(data)
    if node.op in ("Reshape", "Flatten"):
        return before is not None and _leading(data, before) == _leading(node.results[0], after)
    if node.op in _APART or node.op == "Tile" or node.op.startswith("Reduce"):
        return True
    if before is None:
        return False
    if node.op in _BATCHED:
        return before == 0 and len(node.results) == 1
    if node.op in _ALONG_AXIS:
        return before != data.axis(node.attributes["axis"])
    return node.op in _FROM_AXIS_ON and before < data.axis(node.attributes["axis"])


def _leading(value: Value, axis: int) -> int:
    return math.prod(value.size(earlier) for earlier in range(axis))


def _reduced_axes(node: Node) -> list[int]:
    data, *given = node.operands
    if given and given[0].value.size:
        return [data.axis(axis) for axis in given[0].value.ravel()]
    return [] if node.attributes.get("noop_with_empty_axes") else list(range(data.rank))


def _reduce_rows(padder: Padder, node: Node) -> None:
    """Fill with the value that changes nothing."""
    data = node.operands[0]
    if node.op in _ZERO_NEUTRAL or node.op == "ReduceProd":
        neutral: float = node.op == "ReduceProd"
    elif node.op in ("ReduceMax", "ReduceMin"):
        neutral = _loser(data, node.op == "ReduceMax")
    else:
        raise Refusal(_MIXING)
    padder.rows(data).require_all()
    replace_input(node, 0, padder.filled(data, neutral))


def _loser(data: Value, largest_wins: bool) -> float:
    low, high = bounds_of(Value(data.dtype)) or (-math.inf, math.inf)
    return low if largest_wins else high


def _rank_rows(padder: Padder, node: Node) -> None:
    """TopK along the rows. Filler comes last, so it loses ties too."""
    data, k = node.operands
    axis, rows = padder.axes(data)[0]
    rows.require_all()
    replace_input(node, 0, padder.filled(data, _loser(data, node.attributes["largest"])))
    if k.is_constant:
        if k.value.item() > rows.capacity:
            raise Refusal(f"it asks for more than the {rows.capacity} rows that there can be")
    else:
        replace_input(node, 1, Value.of(np.array([rows.capacity], np.int64)))
        node.attributes = node.attributes | {"sorted": 1}
        if not padder.holds_count(k):
            rows = padder.open(rows.capacity, k, rows.capacity)
        for result in node.results:
            result.dims = data.dims
            padder.mark(result, axis, rows)
    padder.nodes.append(node)


def _gather(padder: Padder, node: Node) -> None:
    (data, indices), result = node.operands, node.results[0]
    along, index_axis = padder.axis(data), padder.axis(indices)
    if node.op == "GatherND":
        if node.attributes["batch_dims"] or index_axis == indices.rank - 1:
            raise Refusal(_MIXING)
        looked_up = along is not None and along < indices.size(-1)
    else:
        looked_up = along == data.axis(node.attributes["axis"])
    if node.op == "GatherElements" and not looked_up:
        # Its other axes pair each index with the data at the same place.
        paired = index_axis != data.axis(node.attributes["axis"])
        if padder.axes(data) != (padder.axes(indices) if paired else []):
            raise Refusal(_MIXING)
    expected = (index_axis is not None) + (along is not None and not looked_up)
    if len(padder.axes(result)) != min(expected, 1) or (
        expected > 1 and node.op != "GatherElements"
    ):
        raise Refusal("it would give a tensor two axes that depend on the data")
    if looked_up:
        indices = _index_real_rows(padder, node)
    elif data in padder.zero_filled and index_axis is None:
        padder.zero_filled.add(result)
    if index_axis is not None:  # what filler computes could be out of range
        indices = padder.filled(indices, 0)
    replace_input(node, 1, indices)
    if (bounds := bounds_of(data)) is not None:
        result.bounds = bounds


def _index_real_rows(padder: Padder, node: Node) -> Value:
    """The indices, with negative ones counted from the last real row."""
    data, indices = node.operands
    (along, rows), (low, high) = padder.axes(data)[0], bounds_of(indices) or (-1, 0)
    if low < 0 or high >= rows.capacity:
        rows.require_all()
    if low >= 0:
        return indices

    def wrap(b: Builder, index: Tensor, count: Tensor) -> Tensor:
        length = count.reshape().cast(index.dtype)
        if node.op == "GatherND":
            length = length * (np.arange(index.size(-1)) == along)
        return b.Where(index < 0, index + length, index)

    wrapped = padder.build(wrap, indices, rows.count)
    wrapped.dims = indices.dims
    return wrapped


def _pool_regions(padder: Padder, node: Node) -> None:
    rois, images = node.operands[1:]
    if padder.axis(rois) != 0 or padder.axes(rois) != padder.axes(images):
        raise Refusal(_MIXING)
    replace_input(node, 1, padder.filled(rois, 0))
    replace_input(node, 2, padder.filled(images, 0))
    padder.mark(node.results[0], 0, padder.rows(rois))
