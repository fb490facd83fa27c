"""From the neutral graph to a GraphProto. What the user wrote is copied, not rebuilt."""

from __future__ import annotations

from collections.abc import Hashable

import onnx
from onnx import helper

from decompose.formats.onnx import tensors, versions
from decompose.formats.onnx.opset_conversion import convert
from decompose.formats.onnx.versions import Opsets, Origin
from decompose.ir import arrays, dtypes, schema, signatures
from decompose.ir.naming import Names
from decompose.ir.node import Graph, Node
from decompose.ir.ordering import names_read
from decompose.ir.value import Value
from decompose.weights import stubs
from decompose.weights.lightening import copy_fields

MIN_IR_VERSION = 4  # the first in which an initializer need not be an input
_REBUILT = ("node", "input", "output", "initializer", "sparse_initializer", "value_info")

Slots = list[Value | None]


def opset_for(node: Node, opsets: Opsets) -> int:
    domain = schema.parts(node.op)[0]
    if domain in opsets:
        return opsets[domain]
    return (
        node.origin.opset if isinstance(node.origin, Origin) else signatures.OPSETS.get(domain, 1)
    )


def stays_as_written(node: Node, opset: int) -> bool:
    origin = node.origin
    if not isinstance(origin, Origin) or origin.is_edited:
        return False
    return origin.opset == opset or versions.same_version(node.op, origin.opset, opset)


def used_opsets(graph: Graph, opsets: Opsets) -> Opsets:
    kinds = {node.op: node for node in graph.walk()}
    return {schema.parts(op)[0]: opset_for(node, opsets) for op, node in kinds.items()}


def ir_version_for(opsets: Opsets) -> int:
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return max(helper.find_min_ir_version_for(imports, ignore_unknown=True), MIN_IR_VERSION)


def standalone(piece: Graph, opsets: Opsets) -> onnx.ModelProto:
    """A model of its own. Constant inputs are stored in it, as stubs where they are stubs."""
    graph = Graph([v for v in piece.inputs if not v.is_constant], piece.nodes, piece.outputs)
    used = {"": opsets.get("", 21)} | used_opsets(graph, opsets)
    model = onnx.ModelProto(ir_version=ir_version_for(used))
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in used.items())
    Writer(graph, opsets, model.graph).write()
    return model


class Writer:
    """`refine` writes inferred sizes over the symbolic ones that the model declares.

    Given `weights`, large new constants become stubs, and are added to it.
    """

    def __init__(
        self,
        graph: Graph,
        opsets: Opsets,
        proto: onnx.GraphProto,
        refine: bool = False,
        weights: list[stubs.Weight] | None = None,
    ) -> None:
        self._graph, self._opsets, self._proto, self._refine = graph, opsets, proto, refine
        self._names, self._weights = Names(graph), weights
        self._defined: set[Value] = set()
        self._read: set[Value] = set()
        self._converted: dict[Hashable, onnx.NodeProto] = {}  # without inputs and outputs
        self._stored: dict[Hashable, str] = {}
        self._new_constants: list[tuple[str, Value]] = []

    def write(self) -> None:
        self._write_graph(self._graph, self._proto, "graph")
        for name, value in self._new_constants:
            self._store(value, tensor := self._proto.initializer.add())
            tensor.name = name

    def _store(self, value: Value, tensor: onnx.TensorProto) -> None:
        if isinstance(value.constant, tensors.Stub):
            tensor.CopyFrom(value.constant.tensor)
            return
        array = value.value
        if (
            self._weights is None
            or array.size < stubs.LARGE
            or str(array.dtype) not in dtypes.NAMES
        ):
            tensor.CopyFrom(arrays.from_array(array))
        else:
            tensor.dims[:], tensor.data_type = array.shape, dtypes.to_code(array.dtype)
            self._weights.append(stubs.Weight(array.tobytes, array.nbytes))
            self._weights[-1].stub(tensor)

    def _write_graph(self, graph: Graph, proto: onnx.GraphProto, name: str) -> None:
        origin = graph.origin if isinstance(graph.origin, onnx.GraphProto) else onnx.GraphProto()
        copy_fields(origin, proto, but=_REBUILT)
        proto.name = origin.name or name
        self._defined.update(graph.inputs, graph.initializers)
        for node in graph.nodes:
            self._write_node(node, proto.node.add())
        for side, values, infos in (
            (proto.input, graph.inputs, origin.input),
            (proto.output, graph.outputs, origin.output),
        ):
            declared = {info.name: info for info in infos}
            side.extend(self._info(v, self._name(v), declared.get(v.name or "")) for v in values)
        initializers = self._needed(graph, origin)
        self._write_initializers(graph.inputs, initializers, origin, proto)
        if origin.value_info:
            known = (*initializers, *(v for node in graph.nodes for v in node.results))
            named = {value.name: value for value in known}
            kept = (info for info in origin.value_info if info.name in named)
            proto.value_info.extend(self._info(named[info.name], info.name, info) for info in kept)

    def _needed(self, graph: Graph, origin: onnx.GraphProto) -> list[Value]:
        """All initializers but those that the rewrite left unread."""
        if self._read.issuperset(graph.initializers):
            return graph.initializers
        once_read = {None, *(name for node in origin.node for name in names_read(node))}
        return [v for v in graph.initializers if v in self._read or v.name not in once_read]

    def _write_initializers(
        self,
        inputs: list[Value],
        initializers: list[Value],
        origin: onnx.GraphProto,
        proto: onnx.GraphProto,
    ) -> None:
        wanted = {value.name for value in (*inputs, *initializers)}
        for tensor in origin.initializer:
            if tensor.name in wanted:
                proto.initializer.add().CopyFrom(tensor)  # extend would encode and parse it
        sparse = [tensor for tensor in origin.sparse_initializer if tensor.values.name in wanted]
        proto.sparse_initializer.extend(sparse)
        copied = {t.name for t in origin.initializer} | {tensor.values.name for tensor in sparse}
        for value in initializers:
            if value.name not in copied:
                proto.initializer.append(arrays.from_array(value.value, self._name(value)))

    def _write_node(self, node: Node, proto: onnx.NodeProto) -> None:
        opset = opset_for(node, self._opsets)
        if as_written := stays_as_written(node, opset):
            proto.CopyFrom(node.origin.proto)
            inputs, outputs = node.inputs[: len(proto.input)], node.outputs
        else:
            if isinstance(node.origin, Origin):
                copy_fields(node.origin.proto, proto, but=("input", "output", "attribute"))
            inputs, outputs = self._convert(node, opset, proto)
        name = self._names.of_node(node)
        if name and not (as_written and name == node.name):
            proto.name = name
        if node.bodies:
            for attribute in proto.attribute:
                if type(body := node.attributes.get(attribute.name)) is Graph:
                    attribute.g.Clear()
                    self._write_graph(body, attribute.g, attribute.name)
        self._defined.update(node.results)
        for side, values in ((proto.input, inputs), (proto.output, outputs)):
            names = ["" if value is None else self._name(value) for value in values]
            if side != names:
                side[:] = names

    def _convert(self, node: Node, opset: int, proto: onnx.NodeProto) -> tuple[Slots, Slots]:
        key = node.signature if node.origin is None else None
        if key in self._converted:
            proto.MergeFrom(self._converted[key])
            return node.inputs, node.outputs
        converted = convert(_with_value(node), opset)
        attributes = {
            name: onnx.GraphProto() if type(value) is Graph else value
            for name, value in converted.attributes.items()
        }
        bare = schema.make_node(
            converted.op, (), (), attributes, schema.schema_at(converted.op, opset)
        )
        proto.MergeFrom(bare)
        if (
            key
            and node.inputs
            and (converted.inputs, converted.outputs) == (node.inputs, node.outputs)
        ):
            self._converted[key] = bare
        return converted.inputs, converted.outputs

    def _name(self, value: Value) -> str:
        if value in self._defined:
            self._read.add(value)
            return value.name or self._names.of_value(value)
        # Equal new constants are stored once, but for codes: a backend gives each name one scale.
        key = value if value.name or value.stored else value.key
        if key not in self._stored:
            self._stored[key] = self._names.of_value(value)
            self._new_constants.append((self._stored[key], value))
        return self._stored[key]

    def _info(
        self, value: Value, name: str, declared: onnx.ValueInfoProto | None
    ) -> onnx.ValueInfoProto:
        if declared is None:
            return onnx.ValueInfoProto(name=name, type=schema.type_proto(value))
        stated = schema.typed_value(declared.type)
        dims = _reconcile(stated.dims, value, self._refine)
        narrowed = (str(stated.element), str(value.element)) == ("float64", "float32")
        if (dims == stated.dims and not narrowed) or value.element is None:
            return declared
        info = onnx.ValueInfoProto()
        info.CopyFrom(declared)
        info.type.tensor_type.CopyFrom(schema.type_proto(Value(value.element, dims)).tensor_type)
        return info


def _with_value(node: Node) -> Node:
    if node.op != "Constant":
        return node
    return Node("Constant", [], node.outputs, {"value": node.results[0].value})


def _reconcile(
    stated: tuple[int | str | None, ...] | None, value: Value, refine: bool
) -> tuple[int | str | None, ...] | None:
    """The declared shape, corrected where it is known to be wrong."""
    if value.dims is None or (stated is None and not refine):
        return stated
    if stated is None or len(stated) != len(value.dims):
        return value.dims
    return tuple(
        known if isinstance(known, int) and (refine or isinstance(dim, int)) else dim
        for dim, known in zip(stated, value.dims)
    )
