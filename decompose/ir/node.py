"""Nodes, graphs, and copying them."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from decompose.ir.constant import array_key
from decompose.ir.value import Value

Mapping = dict[Value, Value]


class Source(NamedTuple):
    """The node of the user's that a node of ours stands in for."""

    op: str
    label: str

    @classmethod
    def of(cls, node: Node) -> Source:
        return node.source or cls(node.op, node.label)


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    """One operator. `op` is 'Relu', 'domain::Op', or 'Softmax@11' for a superseded meaning."""

    op: str
    inputs: list[Value | None]
    outputs: list[Value | None]
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    name: str = ""
    origin: Any = None  # the format's own record of a node that the user wrote
    source: Source | None = None  # None where it does the model's own work, and no more

    @property
    def bodies(self) -> list[Graph]:
        if not self.attributes:
            return []
        return [value for value in self.attributes.values() if type(value) is Graph]

    @property
    def operands(self) -> list[Value]:
        """All that the node reads: its inputs, then what its bodies take from outside."""
        operands = [value for value in self.inputs if value is not None]
        for body in self.bodies if self.attributes else ():
            operands += body.captures()
        return operands

    @property
    def results(self) -> list[Value]:
        return [value for value in self.outputs if value is not None]

    @property
    def data(self) -> Value | None:
        """The input that the node works on, as opposed to its parameters."""
        operands = self.operands
        return operands[1 if self.op == "Where" else 0] if operands else None

    @property
    def data_type(self) -> str:
        return str(None if (data := self.data) is None else data.element)

    @property
    def label(self) -> str:
        """The node's name, or that of its first result."""
        return self.name or next((value.hint for value in self.results if value.hint), self.op)

    @property
    def signature(self) -> Hashable:
        """Equal for nodes that the same plan serves."""
        return (
            self.op,
            attributes_key(self.attributes),
            tuple([None if value is None else value.key for value in self.inputs]),
            tuple([None if v is None else (v.type_key, v.exactness) for v in self.outputs]),
        )


@dataclasses.dataclass(eq=False)
class Graph:
    """Nodes in running order. A constant that no node produces is stored with the model."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    initializers: list[Value] = dataclasses.field(default_factory=list)
    origin: Any = None
    _links: tuple[list[Node], Links] | None = dataclasses.field(
        default=None, init=False, repr=False
    )

    @property
    def links(self) -> Links:
        """Of every node, bodies included. They are made anew once `nodes` has been assigned."""
        if self._links is None or self._links[0] is not self.nodes:
            self._links = self.nodes, Links(self.walk())
        return self._links[1]

    def relink(self) -> None:
        """After nodes were edited in place."""
        self._links = None

    def assign(self, nodes: Iterable[Node]) -> None:
        """Take these nodes, less those that only the nodes taken out had read."""
        live = set(self.live_nodes())
        unused = [value for node in self.nodes if node not in live for value in node.results]
        self.nodes = Graph([], list(nodes), self.outputs + unused).live_nodes()

    def walk(self) -> Iterator[Node]:
        """Every node, those in bodies included."""
        for node in self.nodes:
            yield node
            for body in node.bodies if node.attributes else ():
                yield from body.walk()

    def graphs(self) -> Iterator[Graph]:
        """This graph and every body in it."""
        yield self
        for node in self.nodes:
            for body in node.bodies if node.attributes else ():
                yield from body.graphs()

    def captures(self) -> list[Value]:
        own = {*self.inputs, *self.initializers, *(v for n in self.nodes for v in n.results)}
        read = [*(value for node in self.nodes for value in node.operands), *self.outputs]
        return [value for value in dict.fromkeys(read) if value not in own]

    def live_nodes(self) -> list[Node]:
        """The nodes that the outputs depend on."""
        needed, live = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.operands)
                live.append(node)
        return live[::-1]


def attributes_key(attributes: dict[str, Any]) -> Hashable:
    if not attributes:
        return ()
    return tuple(
        [
            (name, array_key(value) if isinstance(value, np.ndarray) else value)
            for name, value in sorted(attributes.items())
        ]
    )


def copy_node(node: Node, mapping: Mapping) -> Node:
    """A copy that reads through `mapping`. Its new results are added to `mapping`."""
    attributes = {
        name: copy_graph(value, mapping) if type(value) is Graph else value
        for name, value in node.attributes.items()
    }
    inputs = [None if value is None else mapping.get(value, value) for value in node.inputs]
    outputs = [None if value is None else _renew(value, mapping) for value in node.outputs]
    return Node(node.op, inputs, outputs, attributes, node.name, node.origin, node.source)


def copy_graph(graph: Graph, mapping: Mapping) -> Graph:
    inputs = [_renew(value, mapping) for value in graph.inputs]
    initializers = [_renew(value, mapping) for value in graph.initializers]
    nodes = [copy_node(node, mapping) for node in graph.nodes]
    outputs = [mapping.get(value, value) for value in graph.outputs]
    return Graph(inputs, nodes, outputs, initializers, graph.origin)


def instantiate(graph: Graph, operands: Sequence[Value], results: Sequence[Value]) -> list[Node]:
    """A copy of `graph` that reads `operands` and produces the very objects in `results`."""
    mapping = dict(zip(graph.inputs, operands, strict=True))
    for value in graph.initializers:
        _renew(value, mapping)
    produced = {value for node in graph.nodes for value in node.results}
    bound: Mapping = {}
    for output, result in zip(graph.outputs, results, strict=True):
        if output in produced:
            bound.setdefault(output, result)
    nodes = []
    for node in graph.nodes:
        nodes.append(copy := copy_node(node, mapping))
        for index, made in enumerate(node.outputs):
            if made is not None and made in bound:
                copy.outputs[index] = mapping[made] = bound[made].learn(made)
    for output, result in zip(graph.outputs, results):
        if (source := mapping.get(output, output)) is not result:
            nodes.append(Node("Identity", [source], [result.learn(source)]))
    return nodes


def redirect(node: Node, mapping: Mapping) -> None:
    """Make `node` and its bodies read through `mapping`."""
    node.inputs = [None if value is None else mapping.get(value, value) for value in node.inputs]
    for body in node.bodies if node.attributes else ():
        for inner in body.nodes:
            redirect(inner, mapping)
        body.outputs = [mapping.get(value, value) for value in body.outputs]


def _renew(value: Value, mapping: Mapping) -> Value:
    mapping[value] = value.twin()
    return mapping[value]


class Links:
    """Use-def links. Readers are found when first asked for. A body's node reads for itself too."""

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
