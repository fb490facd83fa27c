"""An ONNX model that computes in onnxruntime as the target's facts say that its device does."""

from __future__ import annotations

import collections
import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from decompose.ir import arrays, dtypes, schema
from decompose.ir.naming import Namespace
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.ordering import in_running_order, names_read
from decompose.ir.value import Value
from decompose.targets.faults import OUTPUT, WrongValues, exclusion
from decompose.targets.files import Facts

_HALF, _SINGLE, _DOUBLE = _FLOATS = TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE
_INT32, _INT64 = TensorProto.INT32, TensorProto.INT64
_UNSIGNED = TensorProto.UINT32, TensorProto.UINT64
_LARGEST_HALF, _PAST_HALF = 65504.0, 65536.0  # the second is infinity's bits, read as a number
_NEARLY_INFINITE = 2.99e38  # exporters write float32's lowest for a mask
_LARGEST_MASK = 1 << 20  # elements; a larger constant is a weight, and finite
_WHERE_OPSET, _CLIP_OPSET = 9, 12


def departs(facts: Facts) -> bool:
    """Whether the device computes otherwise than onnxruntime."""
    floats = facts.computes_in_float16, facts.float64_in_float32, facts.wrong_values
    integers = facts.int64_inputs, facts.int64_constants, facts.integer_results
    return any((*floats, *integers, facts.integers_in_float32))


class DeviceModel:
    """`model` has the source's inputs and outputs. A result keeps its name for its value as the
    device holds it.

    What follows from constants and shapes alone is narrowed once, as a converter folds it first.
    """

    def __init__(self, source: onnx.ModelProto, facts: Facts) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(source)
        self.constants: dict[str, str] = {}  # the name of each one's value on the device
        self.producers: dict[str, onnx.NodeProto] = {}  # of what varies, in running order
        graph, self._facts, self._declared = source.graph, facts, _declared(source)
        given = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        given |= {sparse.values.name for sparse in graph.sparse_initializer}
        self._writer = _Writer(self.model, Namespace(given | _names_made(graph)))
        self._types = self._writer.types
        for name, value in self._declared.items():
            if value.element is not None:
                self._types[name] = dtypes.to_code(value.element)
        self._varying = {info.name for info in graph.input} - {t.name for t in graph.initializer}
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._held: dict[str, str] = {}  # as `constants`, for what varies
        self._peaks: dict[str, float] = {}  # the sizes at which tensors stop
        self._early = _PAST_HALF if facts.saturates_at < math.inf else math.inf
        self._readers: dict[str, list[onnx.NodeProto]] = collections.defaultdict(list)
        self._outputs, nodes = {info.name for info in graph.output}, []
        for node, _ in in_running_order(list(graph.node), given.__contains__):
            given.update(node.output)
            nodes.append(node)
            if not has(node.op_type, Trait.READS_SHAPE) and self._varying & {*names_read(node)}:
                self.producers |= dict.fromkeys(filter(None, node.output), node)
                self._varying.update(filter(None, node.output))
                for name in names_read(node):
                    self._readers[name].append(node)
        for node in nodes:
            if self._varying.isdisjoint(node.output):
                self._writer.nodes.append(node)
            else:
                self._add(node)
        del self.model.graph.node[:]
        self.model.graph.node.extend(self._writer.nodes)

    def _add(self, node: onnx.NodeProto) -> None:
        writer = self._writer
        read = [self._read(x) if self._narrows(node, i) else x for i, x in enumerate(node.input)]
        inputs, faults = list(read), self._faults_of(node, read)
        for fault, index in faults:
            if fault.replaces_input:
                inputs[index] = writer.imitated(fault, read[index], inputs[index])
        if stand_in := self._stand_in_type(node):
            inputs = [
                writer.cast(x, stand_in) if self._narrows(node, i) and x in self._types else x
                for i, x in enumerate(inputs)
            ]
        for name, result in zip(node.output, self._computed(node, inputs)):
            if name in self._types:
                self._types[result] = stand_in or self._types[name]
                if stand_in == _SINGLE:
                    result = writer.cast(result, self._types[name])
                result = self._widened(result)
                for fault, index in faults:
                    if not fault.replaces_input and self._types[name] in _FLOATS:
                        result = writer.imitated(fault, read[index], result)
                result = self._hold(node, name, result, read)
            if name:
                writer.rename(result, name)

    def _computed(self, node: onnx.NodeProto, inputs: list[str]) -> list[str]:
        writer, shortfall = self._writer, self._facts.reciprocal_shortfall
        if node.op_type != "Div" or not shortfall or self._types.get(inputs[1]) != _SINGLE:
            return writer.copy(node, inputs)
        one = 1 if self._is_single_constant(node.input[1]) else 1 - shortfall
        inverse = writer.emit("Div", writer.number(one, inputs[1]), inputs[1])
        inverse = writer.through(writer.clip(inverse, -_LARGEST_HALF, _LARGEST_HALF), _HALF)
        return [writer.emit("Mul", inputs[0], inverse)]

    def _hold(self, node: onnx.NodeProto, name: str, result: str, read: list[str]) -> str:
        """The result as the device holds it, in its declared type."""
        op, facts, own = node.op_type, self._facts, self._types[name]
        peak = self._early if op in facts.saturates_early else facts.saturates_at
        if copied := info_of(op).copies:
            peak = max(self._peaks.get(x, facts.saturates_at) for x in read[copied])
        elif own == _SINGLE and facts.casts_in_float32 and has(op, Trait.CASTS):
            return result  # it is rounded when another kind of node reads it
        elif not self._is_fused(node, name):
            enters = has(op, Trait.CASTS) and self._types.get(read[0]) in _UNSIGNED
            way = facts.int64_inputs if enters else facts.integer_results
            result = self._narrowed(result, way, peak)
        is_own = self._types[result] == own
        self._held[name] = result if own == _HALF and not is_own else name
        self._peaks[self._held[name]] = peak
        return result if is_own else self._writer.cast(result, own)

    def _read(self, name: str) -> str:
        """The device's value. That of an input or a constant is made when it is first read."""
        facts, varies = self._facts, name in self._varying
        held = self._held if varies else self.constants
        if name in self._types and name not in held:
            x, peak = self._widened(name), facts.saturates_at if varies else self._early
            is_mask = name not in self._stored or _may_be_infinite(self._stored[name])
            if facts.saturates_at < math.inf and self._types[x] in _FLOATS and is_mask:
                x = self._writer.where(self._writer.emit("IsNaN", x), facts.saturates_at, x)
            if facts.infinite_constants and self._types[x] == _SINGLE and is_mask and not varies:
                x = self._writer.with_infinity_as(x, facts.infinite_constants)
            x = self._narrowed(x, facts.int64_inputs if varies else facts.int64_constants, peak)
            held[name], self._peaks[x] = x, peak
        return held.get(name, name)

    def _widened(self, x: str) -> str:
        """float16 is followed in float32: onnxruntime would not round it, and it ends too soon."""
        is_half = self._types[x] == _HALF and self._facts.computes_in_float16
        return self._writer.cast(x, _SINGLE) if is_half else x

    def _narrowed(self, x: str, integers: str, peak: float) -> str:
        code, facts, writer = self._types[x], self._facts, self._writer
        if code == _INT64 and integers == "wrap":
            return writer.through(x, _INT32)
        if code == _INT64 and integers == "clamp":
            return writer.clip(x, -(2**31), 2**31 - 1)
        if code in _UNSIGNED and integers and facts.int64_inputs == "clamp":
            return writer.cast(writer.clip(writer.cast(x, _INT64), 0, 2**31 - 1), code)
        if code == TensorProto.UINT64 and integers:
            return writer.through(x, TensorProto.UINT32)
        if code not in _FLOATS or not facts.computes_in_float16:
            return writer.through(x, _SINGLE) if code == _DOUBLE and facts.float64_in_float32 else x
        if facts.saturates_at == math.inf:
            return writer.through(x, _HALF)
        if peak <= _PAST_HALF or code == _DOUBLE:
            return writer.clip(writer.through(x, _HALF), -peak, peak)
        return writer.with_half_digits(writer.clip(x, -peak, peak))

    def _narrows(self, node: onnx.NodeProto, index: int) -> bool:
        """Whether the device computes with this input, and does not take it for a setting."""
        op, code = node.op_type, self._types.get(node.input[index])
        if code == _HALF:
            return not any(attribute.HasField("g") for attribute in node.attribute)
        if index >= (info_of(op).settings_from or len(node.input)):
            return False
        if code in _FLOATS:
            return not (self._facts.casts_in_float32 and has(op, Trait.CASTS))
        if (signature := schema.schema_of(op)) is None or not signature.inputs:
            return False
        variable = schema.formal(signature.inputs, index).type_str
        return variable in (signature.inputs[0].type_str, signature.outputs[0].type_str)

    def _faults_of(self, node: onnx.NodeProto, read: list[str]) -> list[tuple[WrongValues, int]]:
        """With the position of each input that can bring them about."""
        return [
            (fault, index)
            for fault in self._facts.wrong_values
            if fault.op == node.op_type
            for index, (name, held) in enumerate(zip(node.input, read))
            if fault.input in (index, None) and self._types.get(held) in _FLOATS
            if not (fault.by_size and fault.low > self._peaks.get(held, math.inf))
            if fault.single_constants or not self._is_single_constant(name)
        ]

    def _is_fused(self, node: onnx.NodeProto, name: str) -> bool:
        """Whether one of it and its one reader only rescales, and the device does both at once."""
        readers = self._readers[name] + [onnx.NodeProto(op_type=OUTPUT)] * (name in self._outputs)
        if len(readers) != 1:
            return False
        reader, pairs = readers[0], (exclusion(text).steps[:2] for text in self._facts.fused)
        if not any(node.op_type in a.ops and reader.op_type in b.ops for a, b in pairs):
            return False
        if has(node.op_type, Trait.ELEMENTWISE) and not any(
            map(self._is_single_constant, node.input)
        ):
            return False
        data = reader.input[: info_of(reader.op_type).settings_from]
        return all(x == name or self._is_single_constant(x) for x in data)

    def _is_single_constant(self, name: str) -> bool:
        value = self._declared.get(name, Value())
        return name not in self._varying and value.is_static and value.known_elements == 1

    def _stand_in_type(self, node: onnx.NodeProto) -> int | None:
        """The type in which the device's integer arithmetic is followed, if not its own."""
        own = self._types.get(node.output[0])
        if own in (_INT32, _INT64) and node.op_type in self._facts.integers_in_float32:
            return _SINGLE
        saturates = self._facts.integer_results == "clamp" and has(node.op_type, Trait.WRAPS)
        return _INT64 if own == _INT32 and saturates else None


class _Writer:
    """Collects nodes at the model's opset, and the element type of each result."""

    def __init__(self, model: onnx.ModelProto, names: Namespace) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.types: dict[str, int] = {}
        self._names, self._opset = names, _WHERE_OPSET
        self._makers: dict[str, onnx.NodeProto] = {}
        self._numbers: dict[tuple[float, int], str] = {}
        for entry in (entry for entry in model.opset_import if entry.domain in ("", "ai.onnx")):
            # The few operators that changed on the way then fail to load.
            entry.version = self._opset = max(entry.version, _WHERE_OPSET)

    def copy(self, original: onnx.NodeProto, inputs: list[str]) -> list[str]:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        node.input[:] = inputs
        node.output[:] = [name and self._names.fresh(name) for name in original.output]
        self.nodes.append(node)
        self._makers |= dict.fromkeys(node.output, node)
        return list(node.output)

    def rename(self, unread: str, name: str) -> None:
        outputs = self._makers[unread].output
        outputs[list(outputs).index(unread)] = name

    def emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        """The result is taken to have the type of the last input."""
        self.nodes.append(
            helper.make_node(op, inputs, [name := self._names.fresh(op)], **attributes)
        )
        self._makers[name] = self.nodes[-1]
        self.types[name] = self.types[inputs[-1]] if inputs else TensorProto.UNDEFINED
        return name

    def cast(self, x: str, code: int) -> str:
        self.types[result := self.emit("Cast", x, to=code)] = code
        return result

    def through(self, x: str, code: int) -> str:
        return self.cast(self.cast(x, code), self.types[x])

    def with_infinity_as(self, x: str, size: float) -> str:
        x = self.where(self.emit("Less", x, self.number(-_NEARLY_INFINITE, x)), -size, x)
        return self.where(self.emit("Greater", x, self.number(_NEARLY_INFINITE, x)), size, x)

    def with_half_digits(self, x: str) -> str:
        """A float32 rounded as to float16, but with no upper end."""
        large = self.emit("Mul", x, self.number(2**13 + 1, x))  # Veltkamp's split leaves 11 bits
        short = self.emit("Sub", large, self.emit("Sub", large, x))
        shift = self.number(0.75, x)  # float32's step here is float16's smallest
        return self.emit("Sub", self.emit("Add", short, shift), shift)

    def number(self, value: float, like: str) -> str:
        if (key := (value, code := self.types[like])) not in self._numbers:
            tensor = arrays.from_array(np.array(value, dtypes.from_code(code)), "")
            self._numbers[key] = self.emit("Constant", value=tensor)
            self.types[self._numbers[key]] = code
        return self._numbers[key]

    def where(self, condition: str, value: float, x: str) -> str:
        return self.emit("Where", condition, self.number(value, x), x)

    def clip(self, x: str, low: float, high: float) -> str:
        if self._opset >= _CLIP_OPSET:
            return self.emit("Clip", x, self.number(low, x), self.number(high, x))
        x = self.where(self.emit("Less", x, self.number(low, x)), low, x)
        return self.where(self.emit("Greater", x, self.number(high, x)), high, x)

    def imitated(self, fault: WrongValues, x: str, otherwise: str) -> str:
        """The fault's value where `x` is in its range."""
        x, tests = self.emit("Abs", x) if fault.by_size else x, []
        kind = dtypes.from_code(self.types[x]).type
        for op, end, away in (("Greater", fault.low, -math.inf), ("Less", fault.high, math.inf)):
            if math.isnan(end):
                return self.where(self.emit("IsNaN", x), fault.value, otherwise)
            if end != away or fault.low == -fault.high:
                with np.errstate(over="ignore"):
                    outside = np.nextafter(kind(end), kind(away))
                tests.append(self.emit(op, x, self.number(float(outside), x)))
        inside = self.emit("And", *tests) if len(tests) == 2 else tests[0]
        return self.where(inside, fault.value, otherwise)


def _may_be_infinite(tensor: TensorProto) -> bool:
    if tensor.data_type not in _FLOATS or math.prod(tensor.dims) > _LARGEST_MASK:
        return False
    if tensor.data_location == TensorProto.EXTERNAL:
        return True
    return not (np.abs(arrays.to_array(tensor).astype(float)) < _NEARLY_INFINITE).all()


def _declared(model: onnx.ModelProto) -> dict[str, Value]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    infos = (*graph.input, *graph.value_info, *graph.output)
    stored = {
        t.name: Value(dtypes.from_code(t.data_type), tuple(t.dims)) for t in graph.initializer
    }
    return {info.name: schema.typed_value(info.type) for info in infos} | stored


def _names_made(graph: onnx.GraphProto) -> set[str]:
    names = {name for node in graph.node for name in node.output}
    for node in graph.node:
        for body in (a.g for a in node.attribute if a.type == onnx.AttributeProto.GRAPH):
            names |= _names_made(body) | {info.name for info in body.input}
            names |= {tensor.name for tensor in body.initializer}
    return names
