"""A target that reads GraphDef. It lists TensorFlow's names, and inputs by their position."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import onnx

from decompose.errors import Refusal
from decompose.formats.onnx import writer
from decompose.formats.tensorflow import (
    convert_arithmetic,
    convert_movement,
    convert_windows,
    signatures,
    tensors,
)
from decompose.formats.tensorflow.conversion import CONVERSIONS, convert
from decompose.formats.tensorflow.functions import COMPILED
from decompose.formats.tensorflow.reader import GUARDED, Origin
from decompose.ir import installed, schema
from decompose.ir.decomposer import Definition
from decompose.ir.node import Graph, Node, copy_graph, instantiate
from decompose.ir.value import Value
from decompose.targets.target import Rules

__all__ = [
    "TensorFlowDialect",
    "as_onnx",
    "convert_arithmetic",
    "convert_movement",
    "convert_windows",
]

_STRUCTURAL = ("Const", "Identity", "NoOp", "Placeholder")  # every consumer reads these
_REDUCTIONS = ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")
_OPAQUE = ("None", str(tensors.LIST))  # types that no target file can name


@dataclasses.dataclass(frozen=True)
class Converted:
    """Nodes under TensorFlow's names, and what stands for each output of the neutral node."""

    nodes: list[Node]
    outputs: list[Value | None]
    illegality: Refusal | None


@dataclasses.dataclass(frozen=True)
class TensorFlowDialect:
    """`stored` names the tensors that are a Const, or one behind Identity nodes."""

    rules: Rules
    is_redundant = False
    version: str = "GraphDef"
    stored: frozenset[str] = frozenset()

    @property
    def is_old(self) -> bool:
        """Whether the target may not know the attributes that came after TensorFlow 1.12."""
        return self.rules.facts.max_opset is not None

    def newer(self) -> list[TensorFlowDialect]:
        return []

    def why_illegal(self, node: Node) -> Refusal | None:
        try:
            return self.converted(node).illegality
        except Refusal as refusal:
            return refusal.with_traceback(None)

    def converted(self, node: Node) -> Converted:
        """The first conversion that the target takes, else the first. Refuses if there is none."""
        found: list[Converted | Refusal] = []
        for candidate in self._candidates(node):
            if isinstance(candidate, Converted) and candidate.illegality is None:
                return candidate
            found.append(candidate)
        for candidate in found:
            if isinstance(candidate, Converted):
                return candidate
        name = schema.parts(node.op)[1]
        reasons = (candidate for candidate in found if isinstance(candidate, Refusal))
        raise next(reasons, Refusal(f"{self.rules.name} has no {name}"))

    def constant_positions(self, node: Node) -> list[int]:
        try:
            parts = self.converted(node).nodes
        except Refusal:
            return []
        fixed = {
            part.inputs[position]
            for part in parts
            for position in self.rules.constant_positions(_with_facts(part), None)
            if position < len(part.inputs)
        }
        return [
            position
            for position, value in enumerate(node.inputs)
            if value is not None and value in fixed and value.name not in self.stored
        ]

    def attribute_positions(self, node: Node) -> list[int]:
        return []

    def export(self, piece: Graph, define: Definition) -> onnx.ModelProto:
        return as_onnx(piece, define)

    def _candidates(self, node: Node) -> Iterator[Converted | Refusal]:
        domain, op = schema.parts(node.op)
        if isinstance(node.origin, Origin) or domain in (signatures.DOMAIN, GUARDED):
            yield self._judged([dataclasses.replace(node, op=op)], node.outputs)
            return
        for conversion in CONVERSIONS.get(node.op, ()):
            try:
                yield self._judged(*convert(node, conversion))
            except Refusal as refusal:
                yield refusal

    def _judged(self, nodes: list[Node], outputs: list[Value | None]) -> Converted:
        """No remedy is offered for one node while another has none."""
        refusals = filter(None, map(self._why_illegal, nodes))
        worst = min(refusals, key=lambda refusal: refusal.remedy is not None, default=None)
        return Converted(nodes, outputs, worst)

    def _why_illegal(self, part: Node) -> Refusal | None:
        if part.op in _STRUCTURAL:
            return None
        if refusal := self.rules.why_illegal(_with_facts(part), None):
            return refusal
        if any(value is tensors.FUNCTION for value in part.attributes.values()):
            return Refusal("it calls a function, and that one cannot be inlined")
        if self.is_old and (newer := signatures.newer_in_use(part)):
            return Refusal(f"{self.rules.name} does not know its attribute {newer[0]}")
        if self.is_old and _is_grouped(part):
            return Refusal(f"{self.rules.name} has no convolution in groups")
        own = isinstance(part.origin, Origin) and COMPILED not in part.origin.proto.attr
        if "Conv" in part.op and _has_channels_first(part) and not own:
            return Refusal("without XLA, not every TensorFlow convolves with the channels first")
        if part.origin is None:
            signatures.make_node(part.op, part)
        return None


def _has_channels_first(part: Node) -> bool:
    return str(part.attributes.get("data_format")).startswith("NC")


def _is_grouped(part: Node) -> bool:
    """No attribute says so: the filter has fewer channels than the image."""
    if part.op not in ("Conv2D", "Conv3D") or any(len(v.dims or ()) < 4 for v in part.operands):
        return False
    image, weights = (value.dims or () for value in part.operands)
    channels = {image[1 if _has_channels_first(part) else -1], weights[-2]}
    return len(channels) == 2 and all(isinstance(count, int) for count in channels)


def _with_facts(part: Node) -> Node:
    """The node as limits see it: with its types, `axes` and `whole_axis` as attributes."""
    facts = signatures.stated_types(part) | _worked_out(part) | part.attributes
    known = {k: v for k, v in facts.items() if not (isinstance(v, str) and v in _OPAQUE)}
    # Limits look at the second input of ONNX's operator of this name.
    inputs = part.inputs * (2 if part.op == "Where" else 1)
    return dataclasses.replace(part, inputs=inputs, attributes=known)


def _worked_out(part: Node) -> dict[str, object]:
    if part.op not in (*_REDUCTIONS, "TopKV2"):
        return {}
    x, given = part.operands
    if not given.is_constant or not x.dims:
        return {}
    if part.op == "TopKV2":
        return {"whole_axis": int(x.dims[-1] == given.value.item())}
    axes = sorted(axis % x.rank for axis in given.value.ravel().tolist())
    return {"axes": tuple(axes), "keep_dims": False}


def as_onnx(piece: Graph, define: Definition) -> onnx.ModelProto:
    """For the check, with each TensorFlow node as the ONNX nodes that define it."""
    graph = copy_graph(piece, {})
    pending, graph.nodes = graph.nodes[::-1], []
    while pending:
        node = pending.pop()
        if not schema.parts(node.op)[0]:
            graph.nodes.append(node)
        elif definition := define(node):
            pending += reversed(instantiate(definition, node.operands, node.results))
        else:
            raise Refusal(f"onnxruntime has nothing like this {schema.parts(node.op)[1]}")
    return writer.standalone(graph, {"": installed.newest_runnable_opset()})
