"""From a ModelProto to the neutral graph. Local functions are inlined on the way."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence

import onnx
from onnx import AttributeProto

from decompose.errors import DecomposeError
from decompose.formats.onnx import tensors, validity, versions
from decompose.formats.onnx.versions import Opsets, Origin
from decompose.ir import schema
from decompose.ir.node import Graph, Node
from decompose.ir.ordering import in_running_order
from decompose.ir.value import Value
from decompose.targets.files import OLDEST_OPSET

MAX_NESTING = 64  # of functions and bodies
MAX_INLINED_NODES = 1_000_000
_FIRST_IR_WITH_DEFAULTS = 4  # before it, every initializer had to be listed as an input


class _Tensors(dict[str, Value | None]):
    """The tensors of one graph by name. Indexing also finds those of the graphs around it."""

    def __init__(self, outer: _Tensors | None = None) -> None:
        self.outer = outer

    def __missing__(self, name: str) -> Value | None:
        if self.outer is None:
            raise KeyError(name)
        return self.outer[name]

    def sees(self, name: str) -> bool:
        return name in self or (self.outer is not None and self.outer.sees(name))


@dataclasses.dataclass(frozen=True)
class _Scope:
    values: _Tensors
    opsets: Opsets
    declared: dict[str, onnx.TypeProto] = dataclasses.field(default_factory=dict)
    prefix: str = ""  # inside a function: the name of its call
    arguments: dict[str, AttributeProto] | None = None  # inside a function: its attributes
    results: dict[str, Value] = dataclasses.field(default_factory=dict)  # the caller's outputs
    depth: int = 0


def read(model: onnx.ModelProto, kept: Collection[str]) -> Graph:
    """`kept` names the functions that stay calls."""
    scope = _Scope(_Tensors(), versions.opsets_of(model))
    return _Reader(model, kept).graph(model.graph, scope)


class _Reader:
    def __init__(self, model: onnx.ModelProto, kept: Collection[str]) -> None:
        self._has_defaults = model.ir_version >= _FIRST_IR_WITH_DEFAULTS
        self._functions = {
            (op, function.overload): function
            for function in model.functions
            if (op := schema.qualified(function.domain, function.name)) not in kept
        }
        self._sizes: dict[tuple[str, str], int | None] = {}
        nodes = model.graph.node
        size = sum(map(self._inlined_size, nodes)) if self._functions else len(nodes)
        if size > MAX_INLINED_NODES:
            raise DecomposeError(f"the model has over {MAX_INLINED_NODES:,} nodes, the limit")

    def graph(self, proto: onnx.GraphProto, outer: _Scope) -> Graph:
        declared = {info.name: info.type for info in (*proto.value_info, *proto.output)}
        scope = dataclasses.replace(
            outer, values=_Tensors(outer.values), declared=declared, results={}
        )
        validity.text(proto.name)
        graph = Graph([], [], [], origin=proto)
        stored = {tensor.name: tensors.stored(tensor) for tensor in proto.initializer}
        stored |= {s.values.name: tensors.sparse(s) for s in proto.sparse_initializer}
        for info in proto.input:
            if self._has_defaults or info.name not in stored:
                value = schema.typed_value(info.type)
                if (default := stored.pop(info.name, None)) and value.dims is None:
                    value.element, value.dims = default.element, default.dims
                graph.inputs.append(self._define(info.name, value, scope))
        graph.initializers = [self._define(name, value, scope) for name, value in stored.items()]
        self._nodes(proto.node, scope, graph.nodes)
        for info in proto.output:
            if not scope.values.sees(info.name) or (output := scope.values[info.name]) is None:
                raise DecomposeError(f"nothing in the model produces its output {info.name!r}")
            graph.outputs.append(output)
        return graph

    def _define(self, name: str, value: Value, scope: _Scope) -> Value:
        if name in scope.values:
            raise DecomposeError(f"two tensors of the model have the name {name!r}")
        if name in scope.results:
            value = scope.results[name].learn(value)
        elif scope.prefix:
            value.hint = f"{scope.prefix}/{name}"
        else:
            value.name = value.hint = validity.text(name)
        scope.values[name] = value
        return value

    def _nodes(self, protos: Sequence[onnx.NodeProto], scope: _Scope, nodes: list[Node]) -> None:
        if scope.depth > MAX_NESTING:
            raise DecomposeError(f"bodies and functions nest over {MAX_NESTING} deep, the limit")
        for proto, names in in_running_order(protos, scope.values.sees):
            if scope.arguments is not None:
                proto = _with_arguments(proto, scope.arguments, scope.prefix)
            op = _qualified(proto.domain, proto.op_type)
            inputs = [scope.values[name] if name else None for name in names]
            given = proto.attribute
            # A target may ask how a Constant is written. A tensor is read only when it is needed.
            unread = op == "Constant" and not all(a.name.startswith("value_") for a in given)
            attributes = self._attributes(proto, scope) if given and not unread else {}
            outputs = [self._output(name, scope) if name else None for name in proto.output]
            node = Node(op, inputs, outputs, attributes, validity.text(proto.name))
            if self._functions and (function := self._functions.get((op, proto.overload))):
                self._inline(function, proto, node, scope, nodes)
                continue
            node.origin = Origin(proto, opset := _opset(node, scope.opsets))
            validity.check_node(node, given, opset)
            if op == "Constant":
                node.results[0].learn(tensors.of_constant_node(proto))
            else:
                versions.modernise(node, opset)
            nodes.append(node)

    def _output(self, name: str, scope: _Scope) -> Value:
        declared = scope.declared.get(name)
        return self._define(name, schema.typed_value(declared) if declared else Value(), scope)

    def _attributes(self, proto: onnx.NodeProto, scope: _Scope) -> dict[str, object]:
        return {
            attribute.name: self.graph(attribute.g, _deeper(scope))
            if attribute.type == AttributeProto.GRAPH
            else schema.attribute_value(attribute)
            for attribute in proto.attribute
        }

    def _inline(
        self,
        function: onnx.FunctionProto,
        proto: onnx.NodeProto,
        call: Node,
        outer: _Scope,
        nodes: list[Node],
    ) -> None:
        values = _Tensors()
        values.update(dict.fromkeys(function.input) | dict(zip(function.input, call.inputs)))
        wanted = [(name, v) for name, v in zip(function.output, call.outputs) if v is not None]
        scope = _Scope(
            values,
            outer.opsets | versions.opsets_of(function),
            {info.name: info.type for info in function.value_info},
            call.label,
            {
                attribute.name: attribute
                for attribute in (*function.attribute_proto, *proto.attribute)
            },
            dict(wanted),
            outer.depth + 1,
        )
        self._nodes(function.node, scope, nodes)
        for name, result in wanted:
            if (value := values.get(name)) is None:
                raise DecomposeError(f"function {function.name!r} never produces {name!r}")
            if value is not result:
                nodes.append(Node("Identity", [value], [result]))

    def _inlined_size(self, node: onnx.NodeProto) -> int:
        """Counted first: a small file can nest calls that multiply."""
        key = (_qualified(node.domain, node.op_type), node.overload)
        if key not in self._functions:
            return 1 + sum(self._inlined_size(n) for a in node.attribute for n in a.g.node)
        if key not in self._sizes:
            if sum(size is None for size in self._sizes.values()) > MAX_NESTING:
                raise DecomposeError(f"functions nest over {MAX_NESTING} deep, the limit")
            self._sizes[key] = None
            self._sizes[key] = sum(map(self._inlined_size, self._functions[key].node))
        if (size := self._sizes[key]) is None:
            raise DecomposeError(f"function {node.op_type!r} calls itself")
        return size


@functools.cache
def _qualified(domain: str, op_type: str) -> str:
    return schema.qualified(validity.text(domain), validity.text(op_type))


def _deeper(scope: _Scope) -> _Scope:
    return dataclasses.replace(scope, depth=scope.depth + 1)


def _opset(node: Node, opsets: Opsets) -> int:
    domain = schema.parts(node.op)[0]
    if domain not in opsets and node.op in schema.standard_ops():
        raise DecomposeError(f"{node.op} {node.label!r}: the model imports no opset for it")
    opset = opsets.get(domain, 1)
    if (
        not domain
        and opset < OLDEST_OPSET
        and not versions.same_version(node.op, opset, OLDEST_OPSET)
    ):
        raise DecomposeError(
            f"{node.op} {node.label!r} is of opset {opset}, and the oldest that can be read is"
            f" {OLDEST_OPSET}. Raise it with onnx.version_converter, or export again."
        )
    return opset


def _with_arguments(
    proto: onnx.NodeProto, arguments: dict[str, AttributeProto], prefix: str
) -> onnx.NodeProto:
    """A function's node with the call's attributes filled in."""
    bound = onnx.NodeProto()
    bound.CopyFrom(proto)
    bound.name = f"{prefix}/{proto.name}" if proto.name else ""
    del bound.attribute[:]
    for attribute in proto.attribute:
        given = arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if given is not None:
            bound.attribute.append(given)
            bound.attribute[-1].name = attribute.name
    return bound
