"""TensorList and TensorArray as their tensors, wherever the graph tells which those are.

A node that writes a list only has its items noted. It goes once nothing reads it.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from decompose.errors import Refusal
from decompose.formats.tensorflow import tensors
from decompose.formats.tensorflow.signatures import neutral
from decompose.ir import schema
from decompose.ir.node import Graph, Node
from decompose.ir.value import Value

Item = Value | None  # None where nothing was written


@dataclasses.dataclass(frozen=True)
class _List:
    """Its items, or else the tensor whose rows they are."""

    items: Sequence[Item] = ()
    stack: Value | None = None
    grows: bool = False
    blank: Value | None = None  # what an unwritten item reads as, if the list was told its shape


class Lists:
    def __init__(self, max_items: int) -> None:
        self._max_items = max_items
        self._known: dict[Value, _List] = {}
        self._nodes: list[Node] = []
        self._stem = ""

    def dissolve(self, node: Node) -> list[Node] | None:
        """The nodes that take the place of `node`. It is the last of them if it gives a list."""
        rule, operands = _RULES.get(node.op), node.operands
        if rule is None or (node.op in _PASSING and operands[-1] not in self._known):
            return None
        if "TensorArray" in node.op and len(operands) > 1:  # the flow stands for the array
            operands = [operands[-1], *operands[1:-1]]
        self._nodes, self._stem = [], node.name
        with contextlib.suppress(Refusal):
            result = rule(self, node, *operands)
            if isinstance(result, _List):
                self._known[node.results[-1]] = result
                return [*self._nodes, node]
            if node.results == node.outputs[:1]:
                return [*self._nodes, Node("Identity", [result], node.outputs[:1])]
        return None

    def read_by_rows(self, body: Graph) -> None:
        """Have a body gather from the tensors behind the lists that it only reads."""
        for node in body.walk():
            if _RULES.get(node.op) is Lists._get:
                source = self._known.get(node.operands[-1 if "TensorArray" in node.op else 0])
                if source and source.stack:
                    node.op, node.inputs = "Gather", [source.stack, node.inputs[1]]
                    node.attributes, node.origin = {"axis": 0}, None

    def _emit(self, op: str, *inputs: Value, **attributes: Any) -> Value:
        result = Value()
        self._nodes.append(Node(op, [*inputs], [result], attributes, self._stem))
        return result

    def _list(self, handle: Value) -> _List:
        _require(handle in self._known)
        return self._known[handle]

    def _items(self, handle: Value) -> list[Item]:
        source = self._list(handle)
        return [*source.items] if source.stack is None else [*self._rows(source.stack)]

    def _rows(self, stack: Value) -> list[Value]:
        _require(stack.size(0) <= self._max_items)
        return [self._emit("Gather", stack, _whole(k), axis=0) for k in range(stack.size(0))]

    def _with(self, handle: Value, items: Sequence[Item]) -> _List:
        _require(len(items) <= self._max_items)
        return dataclasses.replace(self._list(handle), items=items, stack=None)

    def _filled(self, handle: Value, like: Value | None = None) -> list[Value]:
        """An unwritten item reads as zeros."""
        items, blank = self._items(handle), self._list(handle).blank
        if blank is None and None in items:
            like = next((item for item in items if item), like)
            _require(like)
            blank = like and self._emit(neutral("ZerosLike"), like)
        return [value for item in items if (value := item or blank)]

    def _packed(self, items: Sequence[Value]) -> Value:
        _require(items)
        rows = [self._emit("Unsqueeze", item, Value.of(np.zeros(1, np.int64))) for item in items]
        return self._emit("Concat", *rows, axis=0)

    def _reserve(self, node: Node, shape: Value, length: Value) -> _List:
        count = 0 if node.op == neutral("EmptyTensorList") else length.value.item()
        _require(0 <= count <= self._max_items)
        blank, kind = None, node.attributes.get("element_dtype")
        if shape.is_constant and (shape.value >= 0).all() and kind not in (None, "None", "object"):
            blank = Value.of(np.zeros(shape.value.ravel(), kind))
        return _List([None] * count, blank=blank)

    def _array(self, node: Node, length: Value) -> _List:
        _require(node.outputs[-1] and len(node.outputs) == 2)
        _require(0 <= length.value.item() <= self._max_items)
        return _List([None] * length.value.item(), grows=node.attributes.get("dynamic_size", False))

    def _from_tensor(self, _: Node, x: Value, _shape: Value) -> _List:
        return _List(stack=x)

    def _same(self, _: Node, handle: Value) -> _List:
        return self._list(handle)

    def _set(self, node: Node, handle: Value, index: Value, item: Value) -> _List:
        grows = self._list(handle).grows or node.attributes.get("resize_if_index_out_of_bounds")
        if index.is_constant:
            return self._placed(handle, [index.value.item()], [item], grows)
        _require(not grows and index.dims == ())
        olds = self._filled(handle, item)
        _require(item.is_static and all(x.dims in (item.dims, None) for x in olds))
        hits = (self._emit("Equal", index, _whole(k)) for k in range(len(olds)))
        return self._with(handle, [self._emit("Where", h, item, x) for h, x in zip(hits, olds)])

    def _placed(self, handle: Value, at: list[int], new: Sequence[Item], grows: object) -> _List:
        items = self._items(handle)
        missing = max(at, default=-1) + 1 - len(items)
        _require(min(at, default=0) >= 0 and missing <= (self._max_items if grows else 0))
        items += [None] * missing
        for place, item in zip(at, new):
            items[place] = item
        return self._with(handle, items)

    def _scatter(self, node: Node, handle: Value, first: Value, second: Value) -> _List:
        in_array = "TensorArray" in node.op
        x, places = (second, first.value) if in_array else (first, second.value)
        source = self._list(handle)
        _require(len(places) == x.size(0))
        if source.stack is None and places.tolist() == [*range(len(source.items))]:
            return dataclasses.replace(source, stack=x)
        return self._placed(handle, places.tolist(), self._rows(x), source.grows or not in_array)

    def _push(self, _: Node, handle: Value, item: Value) -> _List:
        return self._with(handle, [*self._items(handle), item])

    def _resize(self, _: Node, handle: Value, length: Value) -> _List:
        _require(0 <= (count := length.value.item()) <= self._max_items)
        return self._with(handle, [*self._items(handle), *[None] * count][:count])

    def _select(self, _: Node, flag: Value, chosen: Value, other: Value) -> _List:
        pairs = [*zip(self._items(chosen), self._items(other))]
        _require(len(self._items(chosen)) == len(self._items(other)))
        items: list[Item] = []
        for x, y in pairs:
            if x is not y:
                _require(len({item.dims for item in (x, y) if item and item.dims is not None}) < 2)
                zeros = None if x and y else self._emit(neutral("ZerosLike"), *filter(None, (x, y)))
                x = self._emit("Where", flag, *(item for v in (x, y) if (item := v or zeros)))
            items.append(x)
        return self._with(other, items)

    def _length(self, _: Node, handle: Value) -> Value:
        source = self._list(handle)
        return _whole(len(source.items) if source.stack is None else source.stack.size(0))

    def _stack(self, _: Node, handle: Value, *_shape: Value) -> Value:
        return self._list(handle).stack or self._packed(self._filled(handle))

    def _concat(self, _: Node, handle: Value, *_shapes: Value) -> Value:
        _require((items := self._items(handle)) and all(items))
        return self._emit("Concat", *filter(None, items), axis=0)

    def _get(self, node: Node, handle: Value, index: Value, *_shape: Value) -> Value:
        """One item, or several as one tensor."""
        if index.is_constant and self._list(handle).stack is None:
            items, places = self._filled(handle), index.value.ravel().tolist()
            _require(all(0 <= place < len(items) for place in places))
            return self._packed([items[k] for k in places]) if index.rank else items[places[0]]
        # An iteration that the original never reaches may hold any index.
        last = _whole(self._length(node, handle).value - 1)
        within = self._emit("Max", self._emit("Min", index, last), _whole(0))
        return self._emit("Gather", self._stack(node, handle), within, axis=0)


_PASSING = ("Identity", "Where")
_RULES: dict[str, Callable[..., _List | Value]] = {"Identity": Lists._same, "Where": Lists._select}
_RULES |= {
    neutral(op): rule
    for ops, rule in (
        ("EmptyTensorList TensorListReserve", Lists._reserve),
        ("TensorArrayV3", Lists._array),
        ("TensorListFromTensor", Lists._from_tensor),
        ("TensorListSetItem TensorArrayWriteV3", Lists._set),
        ("TensorListScatterIntoExistingList TensorArrayScatterV3", Lists._scatter),
        ("TensorListPushBack", Lists._push),
        ("TensorListResize", Lists._resize),
        ("TensorListLength TensorArraySizeV3", Lists._length),
        ("TensorListStack", Lists._stack),
        ("TensorListConcatV2 TensorArrayConcatV3", Lists._concat),
        ("TensorListGetItem TensorListGather TensorArrayReadV3 TensorArrayGatherV3", Lists._get),
    )
    for op in ops.split()
}


def is_selection(node: Node) -> bool:
    """A choice between two lists, which TensorFlow cannot write."""
    return node.op == "Where" and node.results[0].element is tensors.LIST


def reads_list(node: Node) -> bool:
    return node.op in _RULES and bool(schema.parts(node.op)[0])


def _whole(number: Any) -> Value:
    return Value.of(np.array(number, np.int32))


def _require(condition: object) -> None:
    if not condition:
        raise Refusal("the list stays")
