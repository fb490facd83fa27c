"""The custom operators of a model: its blocked and kept nodes, grouped by their interface."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np
import onnx

from decompose.analysis.inference import Inference
from decompose.errors import UnsupportedError
from decompose.formats.onnx.versions import Origin
from decompose.ir import schema
from decompose.ir.node import Graph, Node, copy_graph
from decompose.ir.value import Value
from decompose.tools.custom_ops.identifiers import Identifiers


@dataclasses.dataclass(eq=False)
class Use:
    """One node. `typed` is its copy, with assumed types where the model declares none."""

    node: Node
    typed: Node
    assumed: bool

    @property
    def positions(self) -> list[int]:
        """Which of the node's operands the user wrote as tensors, and not as attributes."""
        written = sum(v is not None for v in self.node.inputs[: len(self.node.origin.proto.input)])
        given = sum(value is not None for value in self.node.inputs)
        return [*range(written), *range(given, len(self.node.operands))]

    @property
    def inputs(self) -> list[Value]:
        return [self.typed.operands[position] for position in self.positions]

    @property
    def attributes(self) -> dict[str, onnx.AttributeProto]:
        """As the user wrote them, with the defaults written out."""
        origin = self.node.origin
        definition = schema.schema_at(self.node.op, origin.opset)
        defaults = schema.schema_defaults(definition) if definition else {}
        given = {n: schema.make_attribute(n, value, definition) for n, value in defaults.items()}
        given |= {attribute.name: attribute for attribute in origin.proto.attribute}
        return dict(sorted(given.items()))


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or an output of an operator."""

    name: str
    dtype: np.dtype
    is_image: bool  # of rank 4 in some node
    is_stored: bool


@dataclasses.dataclass(eq=False)
class Operator:
    """Every name but `op` is a safe identifier. Absent optional inputs are left out."""

    op: str
    name: str
    uses: list[Use]

    @property
    def inputs(self) -> list[Port]:
        return _ports("input", [use.inputs for use in self.uses])

    @property
    def outputs(self) -> list[Port]:
        return _ports("output", [use.typed.results for use in self.uses])

    def parameters(self, use: Use | None = None) -> dict[str, onnx.AttributeProto]:
        """The attributes of one node, or of the first, by their new names."""
        names, attributes = Identifiers(), (use or self.uses[0]).attributes
        return {names.snake(name, "p_"): attribute for name, attribute in attributes.items()}

    def distinct(self) -> list[list[Use]]:
        """Its nodes, grouped by their shapes, attributes and constants."""
        groups: dict[Hashable, list[Use]] = {}
        for use in self.uses:
            groups.setdefault(use.typed.signature, []).append(use)
        return list(groups.values())

    def refusal(self, reason: str) -> UnsupportedError:
        return refusal(self.uses[0].node, reason)


def refusal(node: Node, reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"{schema.plain(node.op)} {node.label!r} cannot be a custom operator: {reason}."
        " `decompose split` runs it on the CPU."
    )


def operators_of(graph: Graph, nodes: Sequence[Node], declared: Sequence[Value]) -> list[Operator]:
    """`declared` are the model's inputs. Converters store those that have a default."""
    typed_graph = copy_graph(graph, {})
    defaults = {value.name: value.value for value in declared if value.is_constant}
    for value, copy in zip(graph.inputs, typed_graph.inputs):
        if value.name in defaults:
            copy.learn(Value.of(defaults[value.name]))
    typed, assumed = dict(zip(graph.nodes, typed_graph.nodes)), _assume_types(typed_graph)
    groups: dict[Hashable, list[Use]] = {}
    for node in nodes:
        if not isinstance(node.origin, Origin):
            raise refusal(node, "it is a step of a replacement")
        use = Use(node, typed[node], typed[node] in assumed)
        if not use.inputs:
            raise refusal(node, "it has no input")
        if any(value.element is None for value in (*use.inputs, *use.typed.results)):
            raise refusal(node, "it reads or gives something that is not a tensor of known type")
        groups.setdefault(_interface(use), []).append(use)
    names, found = Identifiers(), []
    for uses in groups.values():
        op = schema.plain(uses[0].node.op)
        found.append(Operator(op, names.camel(schema.parts(op)[1], "Udo"), uses))
    return found


def _interface(use: Use) -> Hashable:
    node = use.typed
    return (
        node.op,
        tuple(value is None for value in (*node.inputs, *node.outputs)),
        tuple((str(value.element), value.is_constant) for value in use.inputs),
        tuple(str(value.element) for value in node.results),
        tuple((name, a.type, a.t.data_type) for name, a in use.attributes.items()),
    )


def _ports(stem: str, by_node: list[list[Value]]) -> list[Port]:
    return [
        Port(
            f"{stem}{index}",
            values[0].dtype,
            any(len(value.dims or ()) == 4 for value in values),
            stem == "input" and values[0].is_constant,
        )
        for index, values in enumerate(zip(*by_node))
    ]


def _assume_types(graph: Graph) -> set[Node]:
    """An unknown operator's results are taken to be like its first input.

    `graph` is a copy, so that no rewrite ever rests on the guess.
    """
    inference, assumed = Inference(lambda _: None), set()
    for copy in graph.nodes:
        vague = [v for v in copy.results if v.container is None and v.dims is None]
        if vague and schema.schema_of(copy.op) is not None:
            inference.infer(copy)
        elif vague and copy.operands:
            assumed.add(copy)
            for value in vague:
                value.dims = copy.operands[0].dims
                value.element = copy.operands[0].element if value.element is None else value.element
    return assumed
