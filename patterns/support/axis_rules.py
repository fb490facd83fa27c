"""Where an input's axis goes. Each rule gives the result's axis, or None where places mix."""

from __future__ import annotations

from decompose.ir import dtypes
from decompose.ir.node import Node
from decompose.ir.value import Value


def _given(node: Node, position: int) -> Value:
    value = node.inputs[position]
    assert value is not None
    return value


def _optional(node: Node, position: int) -> list[float] | None:
    value = node.inputs[position] if position < len(node.inputs) else None
    return value.value.ravel().tolist() if value is not None and value.known_elements else None


def _own_axis(node: Node) -> int:
    return _given(node, 0).axis(node.attributes["axis"])


def broadcast(node: Node, position: int, axis: int) -> int:
    return axis + node.results[0].rank - _given(node, position).rank


def divided(node: Node, position: int, axis: int) -> int | None:
    """Filler in an integer divisor would divide by 0."""
    traps = position == 1 and not dtypes.is_float(_given(node, 1).dtype)
    return None if traps else broadcast(node, position, axis)


def same(node: Node, position: int, axis: int) -> int | None:
    return None if position else axis


def expanded(node: Node, position: int, axis: int) -> int | None:
    return None if position else broadcast(node, 0, axis)


def batch(node: Node, position: int, axis: int) -> int | None:
    return 0 if (position, axis, len(node.results)) == (0, 0, 1) else None


def sampled(node: Node, position: int, axis: int) -> int | None:
    """The batch of both inputs, the image's channels, and the grid's points."""
    if position == 0 or axis == 0:
        return axis if axis <= 1 else None
    return axis + 1 if axis < _given(node, 1).rank - 1 else None


def beside_its_axis(node: Node, position: int, axis: int) -> int | None:
    return None if position or axis == _own_axis(node) else axis


def before_its_axis(node: Node, position: int, axis: int) -> int | None:
    return None if position or axis >= _own_axis(node) else axis


def joined(node: Node, position: int, axis: int) -> int | None:
    return None if axis == _own_axis(node) else axis


def transposed(node: Node, position: int, axis: int) -> int:
    order = node.attributes.get("perm") or range(_given(node, 0).rank)[::-1]
    return list(order).index(axis)


def reduced_axes(node: Node) -> list[int]:
    data = _given(node, 0)
    if listed := _optional(node, 1):
        return [data.axis(int(axis)) for axis in listed]
    return [] if node.attributes.get("noop_with_empty_axes") else list(range(data.rank))


def _after_dropping(node: Node, dropped: list[int], axis: int) -> int | None:
    if axis in dropped:
        return None
    return axis if node.attributes["keepdims"] else axis - sum(other < axis for other in dropped)


def reduced(node: Node, position: int, axis: int) -> int | None:
    return None if position else _after_dropping(node, list({*reduced_axes(node)}), axis)


def searched(node: Node, position: int, axis: int) -> int | None:
    return _after_dropping(node, [_own_axis(node)], axis)


def scanned(node: Node, position: int, axis: int) -> int | None:
    return None if position or axis == _given(node, 0).axis(_given(node, 1).value.item()) else axis


def sliced(node: Node, position: int, axis: int) -> int | None:
    cut = _optional(node, 3) or range(_given(node, 1).known_elements)
    return None if position or axis in (_given(node, 0).axis(int(own)) for own in cut) else axis


def padded(node: Node, position: int, axis: int) -> int | None:
    data = _given(node, 0)
    listed = [data.axis(int(own)) for own in _optional(node, 3) or range(data.rank)]
    margins = dict(zip(listed, map(any, _given(node, 1).value.reshape(2, -1).T)))
    return None if position or margins.get(axis) else axis


def tiled(node: Node, position: int, axis: int) -> int | None:
    return None if position or _given(node, 1).value[axis] != 1 else axis


def resized(node: Node, position: int, axis: int) -> int | None:
    """With a scale of 1, every way to place the pixels but these two leaves them where they are."""
    data, result = _given(node, 0), node.results[0]
    if position or node.attributes.get("coordinate_transformation_mode", "").startswith("tf_"):
        return None
    listed = [data.axis(own) for own in node.attributes.get("axes") or range(data.rank)]
    if scales := _optional(node, 2 if node.op == "Resize" else 1):
        return axis if dict(zip(listed, scales)).get(axis, 1) == 1 else None
    stretches = node.attributes["keep_aspect_ratio_policy"] == "stretch" or axis not in listed
    return axis if stretches and data.size(axis) == result.size(axis) else None


def gathered(node: Node, position: int, axis: int) -> int | None:
    """Filler among the indices might be out of range."""
    along = _own_axis(node)
    if position or axis == along:
        return None
    return axis if axis < along else axis + _given(node, 1).rank - 1


def one_hot(node: Node, position: int, axis: int) -> int | None:
    new = node.results[0].axis(node.attributes["axis"])
    return None if position else axis + (axis >= new)


def multiplied(node: Node, position: int, axis: int) -> int | None:
    own, other = _given(node, position).rank, _given(node, 1 - position).rank
    if own == 1 or axis == own - 1 - position:
        return None
    if other == 1:
        return min(axis, own - 2)
    return broadcast(node, position, axis)


def gemm(node: Node, position: int, axis: int) -> int | None:
    if position == 2 or node.results[0].rank != 2:
        return broadcast(node, position, axis) if position == 2 else None
    flipped = node.attributes["transB" if position else "transA"]
    return position if axis == position ^ flipped else None
