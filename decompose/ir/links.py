"""Use-def links: which node gives a tensor, and which nodes read it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from decompose.ir.node import Node
    from decompose.ir.value import Value


class Links:
    """Readers are worked out when they are first asked for. A body's node reads for itself too."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self._producers: dict[Value, Node] = {}
        self._readers: dict[Value, list[Node]] = {}
        self._unread: list[Node] = []
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        self._unread.append(node)
        for value in node.outputs:
            if value is not None:
                self._producers[value] = node

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value)

    def readers(self, value: Value) -> Sequence[Node]:
        """A node that reads the tensor twice is there twice."""
        for node in self._unread:
            for operand in node.operands:
                self._readers.setdefault(operand, []).append(node)
        self._unread.clear()
        return self._readers.get(value, ())
