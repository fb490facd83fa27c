"""Cleaning up where replacements meet: steps that merge or cancel, and repeated work.

Each rule is exact, and none edits a pair of nodes that both are the user's.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.formats.base import Dialect
from decompose.ir import schema
from decompose.ir.links import Links
from decompose.ir.node import Node, attributes_key
from decompose.ir.op_info import Trait, has, is_random
from decompose.ir.value import Value


class Canonicaliser:
    """Sees the nodes of one graph in order."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._seen: dict[Hashable, Node] = {}
        self.links = Links()

    def simplify(self, node: Node) -> Node | list[Value]:
        """A node to use in its place, or values that already hold its results."""
        while (simpler := self._merged(node)) is not None:
            if isinstance(simpler, Value):
                return [simpler]
            if self._dialect.why_illegal(simpler):
                break
            node = simpler
        if node.origin is None and not node.bodies and not is_random(node):
            earlier = self._seen.setdefault(_identity(node), node)
            if earlier is not node:
                return earlier.results
        return node

    def _merged(self, node: Node) -> Node | Value | None:
        if not _reshapes(node) and node.op not in ("Cast", "Transpose"):
            return None
        x, result = node.operands[0], node.results[0]
        if node.origin is None and _changes_nothing(node):
            return x
        previous = self.links.producer(x)
        if previous is None:
            return None
        if node.origin and previous.origin and not self._dialect.rules.why_rank_illegal(previous):
            return None
        source = previous.inputs[0] if previous.inputs else None
        if _reshapes(node) and _reshapes(previous):
            if (shape := _plain_shape(node, result)) is None:
                return None
            return Node("Reshape", [source, shape], node.outputs, {"allowzero": 0}, node.name)
        if node.op == previous.op == "Transpose" and x.dims is not None:
            perm = tuple(_perm(previous)[axis] for axis in _perm(node))
            return Node("Transpose", [source], node.outputs, {"perm": perm}, node.name)
        if node.op == "Cast" and previous.op == schema.WHOLE and source:
            return source if source.element == result.element else None
        if node.op == previous.op == "Cast" and _is_lossless(previous) and _is_lossless(node):
            return dataclasses.replace(node, inputs=[source], origin=None)
        return None


def _reshapes(node: Node) -> bool:
    return has(node.op, Trait.VIEW) and node.op != "Identity"


def _changes_nothing(node: Node) -> bool:
    x, result = node.operands[0], node.results[0]
    if node.op == "Cast":
        return x.element is not None and x.element == result.element
    if node.op == "Transpose":
        return x.dims is not None and _perm(node) == tuple(range(x.rank))
    return x.is_static and x.dims == result.dims


def _perm(node: Node) -> tuple[int, ...]:
    return node.attributes.get("perm") or tuple(reversed(range(node.operands[0].rank)))


def _plain_shape(node: Node, result: Value) -> Value | None:
    """A shape for `result` that copies no size from the input."""
    sizes = [dim if isinstance(dim, int) else -1 for dim in result.dims or ()]
    if result.dims is not None and result.known_elements and sizes.count(-1) <= 1:
        return Value.of(np.array(sizes, np.int64))
    shape = node.operands[-1]
    return shape if node.op == "Reshape" and shape.is_constant and shape.value.all() else None


def _is_lossless(cast: Node) -> bool:
    x, to = cast.operands[0], cast.results[0].element
    if x.element is None or to is None or to.kind not in "iuf":
        return False
    if (bounds := bounds_of(x)) is None:
        return x.element.kind == to.kind == "f" and to.itemsize >= x.element.itemsize
    if to.kind == "f":
        return max(map(abs, bounds)) <= 2 ** (np.finfo(to).nmant + 1)
    return np.iinfo(to).min <= bounds[0] and bounds[1] <= np.iinfo(to).max


def _identity(node: Node) -> Hashable:
    inputs = tuple([v.key if v is not None and v.is_constant else v for v in node.inputs])
    wanted = tuple([value is None for value in node.outputs])
    return node.op, attributes_key(node.attributes), inputs, wanted
