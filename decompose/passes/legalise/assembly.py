"""Collecting the nodes of one rewritten graph, and keeping its outputs in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from decompose.formats.base import Dialect
from decompose.ir.node import Graph, Links, Mapping, Node
from decompose.ir.value import Value


class Assembly:
    """`aliases` maps each tensor that is gone to the one that stands for it."""

    def __init__(self, graph: Graph, dialect: Dialect, aliases: Mapping) -> None:
        self._graph, self._dialect, self._aliases = graph, dialect, aliases
        self._links = Links()
        self._outputs = set(graph.outputs)
        self._nodes: list[Node] = []
        self._unused: list[Value] = []
        self._dropped: set[Value] = set()
        self._copies: dict[Value, Value] = {}  # outputs that equal another tensor

    def add(self, node: Node) -> None:
        for value in node.inputs:
            if value is not None and value.constant and self._links.producer(value):
                self._detach_constants(node)
                break
        self._nodes.append(node)
        self._links.add(node)

    def add_untouched(self, node: Node) -> None:
        """It keeps even the computation of its constants."""
        self._nodes.append(node)

    def add_unused(self, node: Node, fits: bool) -> None:
        """A node that no output needed stays, unless it would have to change."""
        if fits and self._dropped.isdisjoint(node.operands):
            self._unused += node.results
            self._nodes.append(node)
        else:
            self._dropped.update(node.results)

    def equate(self, results: Sequence[Value], sources: Sequence[Value]) -> None:
        for result, source in zip(results, sources, strict=True):
            self._aliases[result] = source
            if source.name is None and self._links.producer(source) and source not in self._outputs:
                source.name, source.hint = result.name, result.hint
                if result in self._outputs:
                    self._outputs.add(source)
                    self._graph.outputs = [
                        source if v is result else v for v in self._graph.outputs
                    ]
            elif result in self._outputs:
                self._copies[result] = source

    def store(self, constants: Sequence[Value], keep_names: bool) -> None:
        """They lose their node. The writer stores those that something reads."""
        for value in constants:
            if value in self._outputs:
                self.equate([value], [value.twin()])
            elif not keep_names:
                value.name = None

    def output_copies(self) -> Iterator[Node]:
        """The Identity nodes that outputs need, to be lowered and added last."""
        for output, source in list(self._copies.items()):
            del self._aliases[output]
            copy = Node("Identity", [source], [output.learn(source)])
            computed = Node("Max", [source, source], [output])
            unstored = source.is_constant and not self._dialect.rules.facts.stored_outputs
            if unstored and not self._dialect.why_illegal(computed):
                yield computed
            elif source.is_constant and self._dialect.why_illegal(copy):
                self._graph.initializers.append(output)
            else:
                yield copy

    def finish(self) -> None:
        graph = self._graph
        graph.nodes = Graph([], self._nodes, graph.outputs + self._unused).live_nodes()

    def _detach_constants(self, node: Node) -> None:
        """Where the target wants a constant, give it the value and not its computation."""
        inlined = self._dialect.attribute_positions(node)
        for position in (*inlined, *self._dialect.constant_positions(node)):
            value = node.inputs[position] if position < len(node.inputs) else None
            if (
                value is None
                or not value.is_constant
                or not (source := self._links.producer(value))
            ):
                continue
            if position in inlined or source.op != "Constant":
                node.inputs[position] = value.twin()
