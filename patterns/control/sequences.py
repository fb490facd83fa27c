"""Sequences as their tensors, wherever the graph tells which those are.

Exporters write Python's lists this way: split, unbind and chunk, or appending in a loop. A rule for
a node that makes a sequence only notes its items; the node goes once nothing reads it.
"""

from __future__ import annotations

import numpy as np

from decompose.errors import Refusal, Remedy
from decompose.ir import dtypes
from decompose.ir.control_flow import unrolled_size
from decompose.ir.node import Node
from decompose.ir.seeds import reseed
from decompose.ir.sequences import Sequences, integers
from decompose.ir.value import Value


def construct(s: Sequences, node: Node) -> None:
    s.items[node.results[0]] = node.operands


def hand_on(s: Sequences, node: Node) -> None:
    if (items := s.items.get(node.operands[0])) is not None:
        s.items[node.results[0]] = items


def insert(s: Sequences, node: Node) -> None:
    if (items := s.items.get(node.operands[0])) is not None:
        at = _position(node.operands[2:], len(items), default=len(items), last=len(items))
        if at is not None:
            s.items[node.results[0]] = [*items[:at], node.operands[1], *items[at:]]


def erase(s: Sequences, node: Node) -> None:
    if (items := s.items.get(node.operands[0])) is not None:
        at = _position(node.operands[1:], len(items), default=-1, last=len(items) - 1)
        if at is not None:
            s.items[node.results[0]] = items[:at] + items[at + 1 :]


def split(s: Sequences, node: Node) -> None:
    s.splits[node.results[0]] = node
    (x, *given), axis = node.operands, node.attributes["axis"]
    sizes = given[0] if given else integers(1)
    if sizes.dims == () and sizes.is_constant and x.dims and -x.rank <= axis < x.rank:
        length, step = x.dims[axis], sizes.value.item()
        if not isinstance(length, int) or min(length, step) <= 0 or not s.fits(length // step):
            return
        sizes = integers([min(step, length - start) for start in range(0, length, step)])
    if sizes.is_static and sizes.rank == 1 and sizes.size(0) and s.fits(sizes.size(0)):
        pieces = [Value() for _ in range(sizes.size(0))]
        s.emit("Split", x, _int64(s, sizes), outputs=pieces, axis=axis)
        s.items[node.results[0]] = [_piece(s, node, piece) for piece in pieces]


def _piece(s: Sequences, splitter: Node, piece: Value) -> Value:
    # The standard ignores keepdims beside a size. PyTorch's unbind relies on onnxruntime,
    # which does so only beside a list of sizes.
    if splitter.attributes["keepdims"] or any(size.dims for size in splitter.operands[1:]):
        return piece
    return s.emit("Squeeze", piece, integers([splitter.attributes["axis"]]))


def length(s: Sequences, node: Node) -> list[Value] | None:
    items = s.items.get(node.operands[0])
    return None if items is None else [integers(len(items))]


def join(s: Sequences, node: Node) -> list[Value] | None:
    items, attributes = s.items.get(node.operands[0]), node.attributes
    return [_joined(s, items, attributes["axis"], attributes["new_axis"])] if items else None


def item(s: Sequences, node: Node) -> list[Value] | None:
    sequence, position = node.operands
    if (items := s.items.get(sequence)) is None:
        return _slice(s, s.splits.get(sequence), position)
    if (at := _position([position], len(items), 0, len(items) - 1)) is not None:
        return [items[at]]
    if position.dims == () and len({x.dims for x in items}) == 1 and items[0].is_static:
        return [s.emit("Gather", _joined(s, items, 0, stack=True), position, axis=0)]
    return None


def _slice(s: Sequences, splitter: Node | None, position: Value) -> list[Value] | None:
    """One of equal pieces is known even where their number is not."""
    if splitter is None or not position.is_constant or (index := position.value.item()) < 0:
        return None
    x, step = [*splitter.operands, integers(1)][:2]
    if step.dims != ():
        return None
    step = _int64(s, step)
    start, end = (s.emit("Mul", step, integers([at])) for at in (index, index + 1))
    axes = integers([splitter.attributes["axis"]])
    return [_piece(s, splitter, s.emit("Slice", x, start, end, axes))]


def _joined(s: Sequences, items: list[Value], axis: int, stack: bool) -> Value:
    parts = [s.emit("Unsqueeze", x, integers([axis])) for x in items] if stack else items
    return s.emit("Concat", *parts, axis=axis)


def unroll(s: Sequences, loop: Node) -> list[Value] | None:
    """By the loop's own patterns. The sequences in its iterations then dissolve in turn."""
    for unrolled in s.decomposer.definitions(loop):
        if isinstance(unrolled, Refusal):
            s.limit = unrolled if unrolled.remedy is Remedy.MAX_NODES else s.limit
        elif s.fits(sum(map(unrolled_size, unrolled.nodes))):
            return s.inline(unrolled, loop.operands)
    return None


def map_items(s: Sequences, node: Node) -> list[Value] | None:
    body, count = node.attributes["body"], len(s.items.get(node.operands[0], ()))
    inputs = [x for x in node.inputs if x is not None]
    columns = [s.items.get(x, []) if x.container else [x] * count for x in inputs]
    if not count or {len(c) for c in columns} != {count} or not s.fits(count * unrolled_size(node)):
        return None
    rows = []
    for index, arguments in enumerate(zip(*columns)):
        start = len(s.nodes)
        rows.append(s.inline(body, arguments))
        reseed(s.nodes[start:], index)
    wanted = [(result, column) for result, column in zip(node.outputs, zip(*rows)) if result]
    return [s.emit("SequenceConstruct", *column, outputs=[y.twin()]) for y, column in wanted]


def _int64(s: Sequences, x: Value) -> Value:
    return x if x.element == np.int64 else s.emit("Cast", x, to=dtypes.to_code(np.int64))


def _position(given: list[Value], length: int, default: int, last: int) -> int | None:
    """Counted from the front. None if it is not known, or out of range."""
    if given and not given[0].is_constant:
        return None
    position = given[0].value.item() if given else default
    position += length if position < 0 else 0
    return position if 0 <= position <= last else None
