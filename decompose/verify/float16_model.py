"""An ONNX model that computes as a float16 device does: every node's result is rounded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import TensorProto, helper

from decompose.formats.onnx.running import with_float16_rounding
from decompose.ir.naming import Namespace
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.ordering import in_running_order, names_read
from decompose.targets.faults import WrongValues

_WIDE = (TensorProto.FLOAT, TensorProto.DOUBLE)


class Float16Model:
    """The outputs of `model` are those of the source, then the largest magnitude of each tensor
    in `watched` before it was rounded. A tensor that varies keeps its name for its rounded value.

    What follows from constants and shapes alone is rounded once, as a converter folds it first.
    """

    def __init__(self, source: onnx.ModelProto, faults: Sequence[WrongValues] = ()) -> None:
        self._faults = faults
        self.model = with_float16_rounding(_copy(source))
        self.watched: list[str] = []
        self.constants: dict[str, str] = {}  # the name of each one's rounded value
        self.producers: dict[str, onnx.NodeProto] = {}  # of what varies, in running order
        graph = self.model.graph
        self._types = _wide_types(self.model)
        given = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        given |= {sparse.values.name for sparse in graph.sparse_initializer}
        self._names = Namespace(given | _names_made(graph))
        self._varying = {info.name for info in graph.input} - {t.name for t in graph.initializer}
        self._inputs: dict[str, str] = {}
        self._nodes: list[onnx.NodeProto] = []
        for node, _ in in_running_order(list(graph.node), given.__contains__):
            given.update(node.output)
            self._add(node)
        del graph.node[:]
        graph.node.extend(self._nodes)
        self._find_producers(source)

    def _find_producers(self, source: onnx.ModelProto) -> None:
        made = {name: node for node in source.graph.node for name in node.output}
        for name in (name for node in self._nodes for name in node.output):
            if name in made and name in self._varying:
                self.producers[name] = made[name]

    def _add(self, original: onnx.NodeProto) -> None:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        if has(node.op_type, Trait.READS_SHAPE) or self._varying.isdisjoint(names_read(node)):
            self._nodes.append(node)
            return
        for index in range(info_of(node.op_type).settings_from or len(node.input)):
            node.input[index] = self._read(node.input[index])
        self._nodes.append(node)
        for index, name in enumerate(original.output):
            self._varying.update(filter(None, [name]))
            if name in self._types:
                node.output[index] = self._names.fresh(name)
                self._round(name, self._as_on_the_device(node, index, name), name)
                self._watch(name, node.output[index])
                self._inputs[name] = name

    def _as_on_the_device(self, node: onnx.NodeProto, index: int, name: str) -> str:
        result = node.output[index]

        def constant(value: float) -> str:
            tensor = helper.make_tensor("", self._types[name], [], [value])
            return self._emit("Constant", value=tensor)

        for fault in self._faults:
            if fault.op == node.op_type and (x := node.input[fault.input :][:1]):
                below = self._emit("Less", x[0], constant(fault.low))
                outside = self._emit("Or", below, self._emit("Greater", x[0], constant(fault.high)))
                result = self._emit("Where", outside, result, constant(fault.gives))
        return result

    def _read(self, name: str) -> str:
        """The rounded value of an input or a constant, made when it is first read."""
        if name not in self._types:
            return name
        rounded = self._inputs if name in self._varying else self.constants
        if name not in rounded:
            rounded[name] = self._names.fresh(name)
            self._round(name, name, rounded[name])
            if name in self._varying:
                self._watch(name, name)
        return rounded[name]

    def _round(self, name: str, raw: str, rounded: str) -> None:
        half = self._emit("Cast", raw, to=TensorProto.FLOAT16)
        self._nodes.append(helper.make_node("Cast", [half], [rounded], to=self._types[name]))

    def _watch(self, name: str, raw: str) -> None:
        peak = self._emit("ReduceMax", self._emit("Abs", raw), keepdims=0)
        self.model.graph.output.add(name=peak)
        self.watched.append(name)

    def _emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        result = self._names.fresh(op)
        self._nodes.append(helper.make_node(op, inputs, [result], **attributes))
        return result


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _wide_types(model: onnx.ModelProto) -> dict[str, int]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    infos = (*graph.input, *graph.value_info, *graph.output)
    types = {info.name: info.type.tensor_type.elem_type for info in infos}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {name: code for name, code in types.items() if code in _WIDE}


def _names_made(graph: onnx.GraphProto) -> set[str]:
    names = {name for node in graph.node for name in node.output}
    for node in graph.node:
        for body in (a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH):
            names |= _names_made(body) | {info.name for info in body.input}
            names |= {tensor.name for tensor in body.initializer}
    return names
