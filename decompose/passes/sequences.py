"""Dissolving sequences into their tensors, wherever the graph tells which those are.

Exporters write Python's lists this way: split, unbind and chunk, or appending in a loop.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import Any

import numpy as np

from decompose.errors import Refusal, Remedy
from decompose.ir import control_flow, dtypes, schema
from decompose.ir.conditions import Conditions
from decompose.ir.node import Graph, Node, instantiate
from decompose.ir.seeds import reseed
from decompose.ir.value import Value

OPERATORS = frozenset(op for op in schema.standard_ops() if "Sequence" in op) - {"ReverseSequence"}
_READERS = ("ConcatFromSequence", "SequenceAt", "SequenceLength")


def needs_dissolving(graph: Graph, conditions: Conditions, kept: Set[Node]) -> bool:
    nodes = [node for node in graph.walk() if node.op in OPERATORS]
    return kept.isdisjoint(nodes) and not all(conditions.lists_any(node.op) for node in nodes)


class Dissolver:
    """Sees the nodes in running order. One that makes a sequence stays until nothing reads it."""

    def __init__(self, max_nodes: int) -> None:
        self._limit = self._room = max_nodes
        self._lacking = 0  # nodes for which there was no room
        self._items: dict[Value, list[Value]] = {}
        self._splits: dict[Value, Node] = {}
        self._seen: dict[Node, None] = {}
        self._new: list[Node] = []
        self._stem = ""

    def expand(self, node: Node) -> list[Node] | None:
        """The nodes to put in its place, if any."""
        if node in self._seen or not _touches_sequences(node):
            return None
        self._new, self._stem = [], node.label
        if node.op in ("Loop", "SequenceMap"):
            results = self._unrolled(node) if node.op == "Loop" else self._mapped(node)
        elif node.op in _READERS:
            results = [tensor] if (tensor := self._read(node)) else None
        else:
            if (items := self._made(node)) is not None:
                self._items[node.results[0]] = items
            self._seen[node] = None
            return [*self._new, node]
        if results is None:
            return None
        self._seen[node] = None
        pairs = zip(results, node.outputs)
        return self._new + [Node("Identity", [a], [b]) for a, b in pairs if b is not None]

    def finish(self, graph: Graph) -> list[Node]:
        """Drop what is no longer read, and return the user's nodes that are gone."""
        for inner in reversed(list(graph.graphs())):
            inner.nodes = inner.live_nodes()
        left = set(graph.walk())
        return [node for node in self._seen if node.origin and node not in left]

    def why_left(self, graph: Graph, blocked: Iterable[Node]) -> dict[Node, Refusal]:
        """For the blocked nodes that make or read a sequence."""
        reason = "the number of items in its sequence, and their positions, must be known"
        refusal = Refusal(reason, None if all(x.is_static for x in graph.inputs) else Remedy.SHAPES)
        if any(value.container for value in (*graph.inputs, *graph.outputs)):
            refusal = Refusal(
                "the model takes or returns a sequence; export it with tensors instead"
            )
        elif self._lacking:
            needed = self._limit - self._room + self._lacking
            reason = f"its sequence would take {needed:,} nodes, over the limit of {self._limit:,}"
            refusal = Refusal(reason, Remedy.MAX_NODES, needed)
        return {node: refusal for node in blocked if _touches_sequences(node)}

    def _made(self, node: Node) -> list[Value] | None:
        if node.op in ("SequenceEmpty", "SequenceConstruct"):
            return node.operands
        if node.op == "SplitToSequence":
            self._splits[node.results[0]] = node
            return self._pieces(node)
        items = self._items.get(node.operands[0])
        if items is None or node.op == "Identity":
            return items
        if node.op == "SequenceInsert":
            at = _position(node.operands[2:], len(items), default=len(items), last=len(items))
            return None if at is None else [*items[:at], node.operands[1], *items[at:]]
        if node.op == "SequenceErase":
            at = _position(node.operands[1:], len(items), default=-1, last=len(items) - 1)
            return None if at is None else items[:at] + items[at + 1 :]
        return None

    def _pieces(self, node: Node) -> list[Value] | None:
        (x, *given), axis = node.operands, node.attributes["axis"]
        split = given[0] if given else _integers(1)
        if split.dims == () and split.is_constant and x.dims and -x.rank <= axis < x.rank:
            length, step = x.dims[axis], split.value.item()
            if (
                not isinstance(length, int)
                or min(length, step) <= 0
                or not self._fits(length // step)
            ):
                return None
            split = _integers([min(step, length - start) for start in range(0, length, step)])
        if (
            not split.is_static
            or split.rank != 1
            or not split.size(0)
            or not self._fits(split.size(0))
        ):
            return None
        pieces = [Value() for _ in range(split.size(0))]
        self._emit("Split", x, self._int64(split), outputs=pieces, axis=axis)
        return [self._piece(node, piece) for piece in pieces]

    def _piece(self, split: Node, piece: Value) -> Value:
        # The standard ignores keepdims beside a size. PyTorch's unbind relies on onnxruntime,
        # which does so only beside a list of sizes.
        if split.attributes["keepdims"] or any(size.dims for size in split.operands[1:]):
            return piece
        return self._emit("Squeeze", piece, _integers([split.attributes["axis"]]))

    def _read(self, node: Node) -> Value | None:
        items = self._items.get(node.operands[0])
        if node.op == "SequenceAt":
            return self._item(items, *node.operands)
        if node.op == "SequenceLength" and items is not None:
            return _integers(len(items))
        if node.op == "ConcatFromSequence" and items:
            return self._joined(items, node.attributes["axis"], node.attributes["new_axis"])
        return None

    def _item(self, items: list[Value] | None, sequence: Value, position: Value) -> Value | None:
        if items is None:
            return self._slice(self._splits.get(sequence), position)
        if (at := _position([position], len(items), 0, len(items) - 1)) is not None:
            return items[at]
        if position.dims == () and len({x.dims for x in items}) == 1 and items[0].is_static:
            return self._emit("Gather", self._joined(items, 0, stack=True), position, axis=0)
        return None

    def _slice(self, split: Node | None, position: Value) -> Value | None:
        """One of equal pieces is known even where their number is not."""
        if split is None or not position.is_constant or (index := position.value.item()) < 0:
            return None
        x, step = [*split.operands, _integers(1)][:2]
        if step.dims != ():
            return None
        step = self._int64(step)
        start, end = (self._emit("Mul", step, _integers([at])) for at in (index, index + 1))
        axes = _integers([split.attributes["axis"]])
        return self._piece(split, self._emit("Slice", x, start, end, axes))

    def _joined(self, items: list[Value], axis: int, stack: bool) -> Value:
        parts = [self._emit("Unsqueeze", x, _integers([axis])) for x in items] if stack else items
        return self._emit("Concat", *parts, axis=axis)

    def _unrolled(self, loop: Node) -> list[Value] | None:
        body, carried = loop.attributes["body"], [x for x in loop.inputs[2:] if x is not None]
        if not (trips := control_flow.trips(loop)) or not self._has_room(trips, body):
            return None
        rows = []
        for index in range(trips):
            counter = _integers(np.full(body.inputs[0].shape, index))
            going = Value.of(np.ones(body.inputs[1].shape, bool))
            _, *results = self._inline(body, [counter, going, *carried], index)
            carried, row = results[: len(carried)], results[len(carried) :]
            rows.append(row)
        return carried + [self._joined(list(column), 0, stack=True) for column in zip(*rows)]

    def _mapped(self, node: Node) -> list[Value] | None:
        body = node.attributes["body"]
        count = len(self._items.get(node.operands[0], ()))
        inputs = [x for x in node.inputs if x is not None]
        columns = [self._items.get(x, []) if x.container else [x] * count for x in inputs]
        if not count or {len(c) for c in columns} != {count} or not self._has_room(count, body):
            return None
        rows = [self._inline(body, list(row), index) for index, row in enumerate(zip(*columns))]
        sequences = [result.twin() if result else Value() for result in node.outputs]
        for sequence, column in zip(sequences, zip(*rows)):
            self._new.append(Node("SequenceConstruct", list(column), [sequence]))
        return sequences

    def _fits(self, nodes: int) -> bool:
        self._lacking += nodes * (nodes > self._room)
        return nodes <= self._room

    def _has_room(self, copies: int, body: Graph) -> bool:
        unrolled = len(body.outputs) + sum(map(control_flow.unrolled_size, body.nodes))
        if fits := self._fits(copies * unrolled):
            self._room -= copies * (len(body.outputs) + len(body.nodes))
        return fits

    def _inline(self, body: Graph, arguments: list[Value], copy: int) -> list[Value]:
        results = [value.twin() for value in body.outputs]
        reseed(nodes := instantiate(body, arguments, results), copy)
        for node in nodes:
            node.name, node.origin = f"{self._stem}/{schema.parts(node.op)[1]}", None
            self._new.append(node)
        return results

    def _int64(self, x: Value) -> Value:
        return x if x.element == np.int64 else self._emit("Cast", x, to=dtypes.to_code(np.int64))

    def _emit(
        self, op: str, *inputs: Value, outputs: list[Value] | None = None, **attributes: Any
    ) -> Value:
        outputs, name = outputs or [Value()], f"{self._stem}/{op}"
        for value in outputs:
            value.hint = f"{name}_output"
        self._new.append(Node(op, [*inputs], [*outputs], schema.defaults(op) | attributes, name))
        return outputs[0]


def _touches_sequences(node: Node) -> bool:
    if node.op in ("Identity", "Loop"):
        return any(value.container for value in node.operands)
    return node.op in OPERATORS


def _position(given: list[Value], length: int, default: int, last: int) -> int | None:
    """Counted from the front. None if it is not known, or out of range."""
    if given and not given[0].is_constant:
        return None
    position = given[0].value.item() if given else default
    position += length if position < 0 else 0
    return position if 0 <= position <= last else None


def _integers(values: Any) -> Value:
    return Value.of(np.array(values, np.int64))
