"""The place in the user's graph at which a repair looks back and writes."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from decompose.authoring import Builder, Tensor
from decompose.errors import Refusal
from decompose.ir.links import Links
from decompose.ir.node import Node
from decompose.ir.value import Value

# A device may divide by multiplying with the inverse, so both must be normal numbers.
LEAST, MOST = 2.0**-13, 2.0**13


class Site:
    def __init__(self, b: Builder, links: Links, kept: Container[Node]) -> None:
        self.b, self._links, self._kept = b, links, kept
        self.inputs: dict[Value, Tensor] = {}

    def look_at(self, node: Node) -> Node:
        floats = node.results[0].element in (np.float32, np.float16)
        self.b.only_if(floats and not node.results[0].is_constant and node not in self._kept)
        return node

    def source(self, value: Value) -> Node:
        """The node that gives `value`. Raises Refusal if there is none to look into."""
        if (node := self._links.producer(value)) is None:
            raise Refusal("")
        return self.look_at(node)

    def read(self, value: Value) -> Tensor:
        if value.is_constant:
            return self.b.adopt(value)
        if value not in self.inputs:
            self.inputs[value] = self.b.adopt(value)
        return self.inputs[value]

    def again(self, node: Node, data: Tensor) -> Tensor:
        """The node on other data."""
        rest = (None if value is None else self.read(value) for value in node.inputs[1:])
        return self.b.emit(node.op, data, *rest, **node.attributes)


def number(value: Value | None) -> float:
    """Raises Refusal for anything but a constant of one element."""
    if value is None or not value.is_constant or value.known_elements != 1:
        raise Refusal("")
    return float(value.value.item())
