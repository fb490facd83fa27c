"""Driving onnxruntime's quantiser by a plan.

It gives each tensor one type for all its readers. So a reader of another precision gets a tensor
of its own, behind an Identity that is taken out afterwards.
"""

from __future__ import annotations

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from decompose.ir.arrays import to_array
from decompose.ir.naming import Namespace
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.ordering import names_read
from decompose.ir.quantisation import LARGEST_WIDE_WEIGHT, Range
from decompose.quantise.network import in_order
from decompose.quantise.plan import Plan
from decompose.quantise.scheme import Precision
from decompose.weights.stubs import loaded

TYPE_NAMES = {"uint8": "QUInt8", "int8": "QInt8", "uint16": "QUInt16", "int16": "QInt16"}
_HEADROOM = 1.5  # it divides 65,535, so the highest value seen keeps a code of its own
_LEAST_SCORE_SPAN = 4  # with finer steps, the HTP's 16-bit Softmax is wrong
_LARGEST = 1e38  # a span of twice this is still a float32
Overrides = dict[str, dict[str, Any]]


@dataclasses.dataclass
class Prepared:
    """The float model with a tensor for each precision, and what each is to be quantised to."""

    model: onnx.ModelProto
    activations: Overrides = dataclasses.field(default_factory=dict)
    constants: Overrides = dataclasses.field(default_factory=dict)
    ranges: dict[str, Range] = dataclasses.field(default_factory=dict)
    copies: dict[str, str] = dataclasses.field(default_factory=dict)  # behind an Identity


def quantised(plan: Plan) -> onnx.ModelProto:
    from onnxruntime import quantization
    from onnxruntime.quantization.calibrate import TensorsData
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    def typed(overrides: Overrides) -> dict[str, list[dict[str, Any]]]:
        return {
            name: [given | {"quant_type": quantization.QuantType[given["quant_type"]]}]
            for name, given in overrides.items()
        }

    prepared, asked = prepare(plan), plan.scheme.codes[Precision.ASKED]
    config = get_qnn_qdq_config(
        prepared.model,
        None,
        activation_type=quantization.QuantType[TYPE_NAMES[asked]],
        weight_type=quantization.QuantType[TYPE_NAMES[asked.replace("16", "8")]],
        init_overrides=typed(prepared.activations),
        add_qtype_converts=False,
        activation_symmetric=plan.scheme.rules.facts.symmetric,
        keep_removable_activations=True,  # without its Clip, a divisor could become 0
    )
    options = config.extra_options | {"ForceQuantizeNoInputCheck": True}
    options["QuantizeBias"] = plan.scheme.coded_bias
    options["TensorQuantOverrides"] |= typed(prepared.constants)
    ranges = {
        name: tuple(np.array(np.clip(end, -_LARGEST, _LARGEST), np.float32) for end in ends)
        for name, ends in prepared.ranges.items()
    }
    nodes = prepared.model.graph.node
    quantiser = quantization.QDQQuantizer(
        loaded(prepared.model),
        False,
        False,
        config.weight_type,
        config.activation_type,
        TensorsData(quantization.CalibrationMethod.MinMax, ranges),
        [],
        [node.name for node in nodes if plan.of(node) is Precision.FLOAT],
        [node.op_type for node in nodes],
        options,
    )
    for name in prepared.copies:
        quantiser.quantize_activation_tensor(name)
    with np.errstate(all="ignore"), _without_log():
        quantiser.quantize_model()
    return loaded(_finished(quantiser.model.model, plan, prepared))


@contextlib.contextmanager
def _without_log() -> Iterator[None]:
    """The quantiser tells the root logger of each absent input."""
    quiet, root = logging.Filter(__name__), logging.getLogger()
    root.addFilter(quiet)
    root.addHandler(handler := logging.NullHandler())  # or logging would configure itself
    try:
        yield
    finally:
        root.removeFilter(quiet)
        root.removeHandler(handler)


def prepare(plan: Plan) -> Prepared:
    network, prepared = plan.network, Prepared(onnx.ModelProto())
    prepared.model.CopyFrom(network.model)
    graph = prepared.model.graph
    names = Namespace([*network.dtypes, *network.producers, *(node.name for node in graph.node)])
    own: dict[tuple[object, ...], str] = {}
    for node in [node for node in graph.node if plan.of(node) is not Precision.FLOAT]:
        precision = plan.of(node)
        for name in network.floats(node.output):
            _note_activation(prepared, plan, name, name, precision)
        for position, name in enumerate(node.input):
            if name in network.constants and name in network.extents:
                use = node.op_type, position, _channel_axis(plan, node)
                key: tuple[object, ...] = name, precision, use
                if key not in own:
                    alone = len(network.readers[name]) == 1
                    own[key] = name if alone else names.fresh(name)
                    _note_constant(prepared, plan, node, position, own[key])
            elif name in network.extents and plan.of(network.producers.get(name)) != precision:
                if (key := (name, precision)) not in own:
                    own[key] = copy = names.fresh(f"{name}_{plan.scheme.name(precision)}")
                    graph.node.append(helper.make_node("Identity", [name], [copy], copy))
                    prepared.copies[copy] = name
                    _note_activation(prepared, plan, copy, name, precision)
            else:
                continue
            node.input[position] = own[key]
    _declare_types(prepared, plan)
    return prepared


def _note_activation(
    prepared: Prepared, plan: Plan, name: str, source: str, precision: Precision
) -> None:
    codes = plan.scheme.codes[precision]
    low, high = plan.ranges.get(source) or plan.network.extents[source][:2]
    if low == high:  # as for the padding of samples that have none
        low, high = -1, 1
    readers = plan.network.readers[source]
    if "16" in codes and any(has(node.op_type, Trait.TAKES_MASK) for node in readers):
        high = max(high, low + _LEAST_SCORE_SPAN)
    room = _HEADROOM if "16" in codes and source in plan.roomy else 1
    prepared.ranges[name] = low * room, high * room
    prepared.activations[name] = {"quant_type": TYPE_NAMES[codes]}
    clamped = any(has(node.op_type, Trait.CLAMPS) for node in readers)
    if clamped and name != source:  # with its reader's range, a device would drop both
        prepared.activations[name] |= {"rmin": np.float32(low), "rmax": np.float32(high)}


def _note_constant(
    prepared: Prepared, plan: Plan, node: onnx.NodeProto, position: int, name: str
) -> None:
    source, graph, precision = node.input[position], prepared.model.graph, plan.of(node)
    if name != source:
        graph.initializer.add().CopyFrom(plan.network.constants[source])
        graph.initializer[-1].name = name
    if source in plan.ranges:
        tensor = next(tensor for tensor in graph.initializer if tensor.name == name)
        clipped = to_array(tensor).clip(*np.array(plan.ranges[source], np.float32))
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(clipped), name))
    if node.op_type == "PRelu":  # a slope is a weight to an NPU
        narrow = plan.scheme.codes[precision].replace("16", "8")
        prepared.constants[name] = {"quant_type": TYPE_NAMES[narrow]}
    elif not has(node.op_type, Trait.WEIGHTED):
        prepared.constants[name] = {"quant_type": TYPE_NAMES[plan.scheme.codes[precision]]}
    elif info_of(node.op_type).products and position < 2 and precision is Precision.WIDE:
        reach = max(map(abs, plan.network.extents[source][:2])) * 0x7FFF / LARGEST_WIDE_WEIGHT
        own = {"symmetric": True, "rmin": -reach, "rmax": reach}
        prepared.constants[name] = {"quant_type": "QInt16"} | own
    elif position == 1 and (axis := _channel_axis(plan, node)) is not None:
        prepared.constants[name] = {"quant_type": "QInt8", "symmetric": True, "axis": axis}


def _channel_axis(plan: Plan, node: onnx.NodeProto) -> int | None:
    """Of a layer's weights, if each of its outputs can have a scale of its own."""
    weights, bias = map(plan.network.constants.get, [*node.input, "", ""][1:3])
    if weights is None or not plan.scheme.per_channel:
        return None
    if node.op_type == "Conv":
        return 0
    if node.op_type not in ("MatMul", "Gemm") or len(weights.dims) != 2:
        return None
    axis = int(not any(item.name == "transB" and item.i for item in node.attribute))
    return axis if bias is None or bias.dims == [weights.dims[axis]] else None


def _declare_types(prepared: Prepared, plan: Plan) -> None:
    """The quantiser passes over a tensor whose type it cannot infer."""
    graph = prepared.model.graph
    declared = {info.name for info in (*graph.input, *graph.output)}
    types = plan.network.dtypes | dict.fromkeys(prepared.copies, np.dtype(np.float32))
    del graph.value_info[:]
    graph.value_info.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in types.items()
        if name not in declared and name not in plan.network.constants
    )
    prepared.model.metadata_props.add(key="onnx.infer", value="onnxruntime.quant")


def _finished(model: onnx.ModelProto, plan: Plan, prepared: Prepared) -> onnx.ModelProto:
    source, graph = plan.network.model, model.graph
    skipped = {node.name: node.input[0] for node in graph.node if node.name in prepared.copies}
    for node in graph.node:
        if node.name in skipped and _would_fuse(plan, prepared.copies[node.name]):
            del skipped[node.name]
            if "Max" in plan.scheme.rules.limits:  # optimisers take an Identity out
                node.op_type = "Max"
                node.input.append(node.input[0])
    given = {node.name: node for node in source.graph.node}
    needed, nodes = {info.name for info in graph.output}, []
    for node in reversed(in_order(graph)):
        for position in plan.settings.get(node.name, ()):
            node.input[position] = given[node.name].input[position]
        node.input[:] = [skipped.get(name, name) for name in node.input]
        if not needed.isdisjoint(node.output):
            needed.update(names_read(node))
            nodes.append(node)
    stored = plan.network.constants | {tensor.name: tensor for tensor in graph.initializer}
    made = {name for node in nodes for name in node.output}
    result = onnx.ModelProto()
    result.CopyFrom(source)
    for field in ("node", "initializer", "value_info", "input"):
        result.graph.ClearField(field)
    result.graph.node.extend(reversed(nodes))
    needed -= made
    result.graph.initializer.extend(tensor for name, tensor in stored.items() if name in needed)
    result.graph.input.extend(i for i in source.graph.input if i.name not in plan.network.constants)
    result.ClearField("opset_import")
    result.opset_import.extend(model.opset_import)
    return result


def _would_fuse(plan: Plan, tensor: str) -> bool:
    """A float node between DequantizeLinear and QuantizeLinear is a quantised one to a device."""
    network, node = plan.network, plan.network.producers.get(tensor)
    if node is None or plan.precisions.get(node.name) is not Precision.FLOAT:
        return False
    varying = [name for name in network.floats(node.input) if name not in network.constants]
    return all(plan.of(network.producers.get(name)) is not Precision.FLOAT for name in varying)
