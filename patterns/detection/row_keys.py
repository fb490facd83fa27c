"""Proving that a TopK sorts NMS's rows by their own scores, or that a mask keeps whole classes.

Then the best few rows of all classes are enough. The proof runs the nodes in between on every row
that NMS could give, with each score's position in place of its value.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from decompose.analysis.folding import evaluate
from decompose.errors import DecomposeError
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.value import Value

_MOST_ROWS, _MOST_NODES = 1 << 22, 200
_OTHER = -1  # an element that is not one of the scores


class _Unproven(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class _Traced:
    array: np.ndarray
    varies: bool = False  # it depends on the data, and `array` holds positions


class _Tracing:
    def __init__(self, written: dict[Value, Node], selected: Value, scores: Value) -> None:
        self._written, root = written, scores
        while (node := written.get(root)) and _only_moves(node) and node.operands[0].is_static:
            root = node.operands[0]
        if max(root.known_elements, scores.known_elements) > _MOST_ROWS:
            raise _Unproven
        rows = np.indices(scores.shape).reshape(3, -1).T
        positions = np.arange(root.known_elements, dtype=np.int32).reshape(root.shape)
        self._known = {selected: _Traced(rows), root: _Traced(positions, True)}
        self.scores = self.of(scores).array.reshape(-1, scores.size(2))

    def of(self, value: Value) -> _Traced:
        if value not in self._known:
            if len(self._known) > _MOST_NODES:
                raise _Unproven
            self._known[value] = _Traced(np.zeros(0))  # counts towards the limit from now on
            try:
                self._known[value] = self._computed(value)
            except BaseException:
                del self._known[value]
                raise
        return self._known[value]

    def _computed(self, value: Value) -> _Traced:
        node = self._written.get(value)
        if value.is_constant:
            return _Traced(value.value)
        if value.is_static and not (node and (_only_moves(node) or node.op == "Shape")):
            if value.entries is not None and node:
                return self._evaluated(node, value)
            return _Traced(np.broadcast_to(np.int32(_OTHER), value.shape), True)
        if node is None:
            raise _Unproven
        return self._evaluated(node, value)

    def _evaluated(self, node: Node, value: Value) -> _Traced:
        given = [None if v is None else self.of(v) for v in node.inputs]
        varying = {index for index, x in enumerate(given) if x and x.varies}
        arrays = [x and x.array for x in given]
        if _keeps_type(node):
            return self.of(node.operands[0])
        if has(node.op, Trait.READS_SHAPE):
            varying = set()
        elif not has(node.op, Trait.FOLDS | Trait.MOVES | Trait.FILTERS):
            raise _Unproven
        elif varying:
            copied = range(len(given))[info_of(node.op).copies or slice(0)]
            if not has(node.op, Trait.MOVES) or not varying.issubset(copied):
                raise _Unproven
            for index in set(copied) - varying:
                arrays[index] = np.full(np.shape(arrays[index]), _OTHER, np.int32)  # type: ignore[arg-type]
        try:
            results = evaluate(node, arrays)  # type: ignore[arg-type]
        except DecomposeError:
            raise _Unproven from None
        return _Traced(results[node.results.index(value)], bool(varying))


def _keeps_type(node: Node) -> bool:
    return has(node.op, Trait.CASTS) and node.operands[0].element == node.results[0].element


def _only_moves(node: Node) -> bool:
    moves = has(node.op, Trait.MOVES) and info_of(node.op).copies == slice(1)
    return _keeps_type(node) or (moves and all(v.is_constant for v in node.operands[1:]))


@dataclasses.dataclass
class RowKeys:
    """For the rows of one NMS, of which filters may have left only `lanes`."""

    written: dict[Value, Node]
    selected: Value
    scores: Value
    lanes: tuple[int, ...]

    def is_score(self, keys: Value, fixed: int) -> bool:
        try:
            tracing = _Tracing(self.written, self.selected, self.scores)
            found = tracing.of(keys)
        except _Unproven:
            return False
        own, line = tracing.scores[list(self.lanes)].ravel(), found.array.ravel()
        if not found.varies or line.size != own.size + fixed:
            return False
        return np.array_equal(line[line != _OTHER], own)

    def narrowed(self, mask: Value) -> tuple[RowKeys, frozenset[int]] | None:
        try:
            found = _Tracing(self.written, self.selected, self.scores).of(mask)
        except _Unproven:
            return None
        shape = len(self.lanes), self.scores.size(2)
        if found.varies or found.array.size != math.prod(shape) or len(mask.bounded_axes) != 1:
            return None
        flags = found.array.reshape(shape).astype(bool)
        lanes = tuple(lane for lane, row in zip(self.lanes, flags) if row[0])
        if not lanes or (flags != flags[:, :1]).any():
            return None
        return dataclasses.replace(self, lanes=lanes), frozenset(lanes)
