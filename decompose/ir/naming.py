"""Names for new tensors and nodes that collide with none of the user's."""

from __future__ import annotations

import collections
from collections.abc import Iterable

from decompose.ir.node import Graph, Node
from decompose.ir.value import Value


class Namespace:
    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._tried: collections.Counter[str] = collections.Counter()

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._tried[stem] += 1
            name = f"{stem}_{self._tried[stem]}"
        self._taken.add(name)
        return name


class Names:
    """A tensor of the user's keeps its name; any other is named after its hint."""

    def __init__(self, graph: Graph) -> None:
        graphs = list(graph.graphs())
        if len(graphs) > 1:
            _unshadow(graphs)
        taken = [value.name for inner in graphs for value in _values(inner)]
        self._tensors = Namespace(taken)
        self._nodes = Namespace(())
        self._given: dict[Value, str] = {}

    def of_value(self, value: Value) -> str:
        if value.name:
            return value.name
        if value not in self._given:
            self._given[value] = self._tensors.fresh(value.hint or "constant")
        return self._given[value]

    def of_node(self, node: Node) -> str:
        """Inlined bodies may repeat a name, and onnxruntime refuses that."""
        return node.name and self._nodes.fresh(node.name)


def _unshadow(graphs: list[Graph]) -> None:
    """A rewrite can bring an outer tensor into a body that has another of the same name."""
    hoisted = {value.name for value in graphs[0].captures()}  # constants that lost their node
    for body in graphs[1:]:
        outer = hoisted.union(value.name for value in body.captures())
        for value in (
            *body.inputs,
            *body.initializers,
            *(v for n in body.nodes for v in n.results),
        ):
            if value.name in outer:
                value.name = None


def _values(graph: Graph) -> list[Value]:
    used = [v for node in graph.nodes for v in node.inputs + node.outputs if v is not None]
    return [*graph.inputs, *graph.initializers, *graph.outputs, *used]
