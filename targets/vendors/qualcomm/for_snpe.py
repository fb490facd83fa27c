"""Qualcomm SNPE: one user-defined operation (UDO) package for each operator.

A DSP library holds one operator, so each has a config of its own.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto, numpy_helper

from decompose.errors import Refusal
from decompose.formats.base import Document
from decompose.ir import dtypes
from decompose.ir.node import Node
from decompose.ir.value import Value
from decompose.tools.custom_ops.extension import Extension, custom_node
from decompose.tools.custom_ops.kernel_files import Carriers, add_kernels
from decompose.tools.custom_ops.operators import Operator, Port, Use
from decompose.tools.custom_ops.package import MODEL, Package

# The format has no such types, so they travel as these.
_CARRIERS: Carriers = {
    np.dtype("bool"): np.dtype("uint8"),
    np.dtype("int8"): np.dtype("int32"),
    np.dtype("int16"): np.dtype("int32"),
    np.dtype("int64"): np.dtype("int32"),
}
_TYPES = {
    "float16": "FLOAT_16",
    "float32": "FLOAT_32",
    "int32": "INT_32",
    "uint8": "UINT_8",
    "uint16": "UINT_16",
    "uint32": "UINT_32",
}
_SCALARS = {
    AttributeProto.INT: "INT_32",
    AttributeProto.FLOAT: "FLOAT_32",
    AttributeProto.STRING: "INT_32",  # a string crashes the converter of release 2.25
}
_LISTS = {AttributeProto.INTS: "INT_32", AttributeProto.FLOATS: "FLOAT_32"}
# Beside the CPU, which the quantiser always needs.
_CORES = {"snpe-cpu": [], "snpe-gpu": ["GPU"], "snpe-dsp": ["DSP"], "snpe-htp": ["DSP"]}


def generate(extension: Extension) -> tuple[Document, Package]:
    package, configs = Package(), []
    for item in extension.operators:
        configs.append(f"{item.name}.json")
        package.add_json(configs[-1], _config(item, extension))
    model = extension.model(_nodes)
    for item in extension.operators:
        try:
            add_kernels(package, item, extension.meanings, _CARRIERS)
        except Refusal as refusal:
            package.warnings.append(f"{item.name} has no reference kernel: {refusal.reason}.")
        words = {name: [w.decode() for w in _words(item, name)] for name in item.parameters()}
        if words := {name: listed for name, listed in words.items() if listed}:
            package.add_json(f"{item.name}_strings.json", words)
            package.steps.append(
                f"# A string parameter is its position in {item.name}_strings.json."
            )
        if any(port.is_image for port in item.inputs + item.outputs):
            package.notes.append(
                f"{item.name}'s kernels take images as NCHW. tensor_layout would say so, but it"
                " crashes the generator: check the converter's graph, which may hand them NHWC."
            )
        if any(_type(item, port.dtype) == "INT_32" for port in item.inputs + item.outputs):
            package.notes.append(
                f"{item.name} has INT_32 tensors, a type that the manual shows only for scalars."
                " Their values must fit 32 bits."
            )
    package.steps += [
        "# This needs Mako, and QNN_SDK_ROOT and SNPE_UDO_ROOT in the environment.",
        *(f"snpe-udo-package-generator -p {config} -o ." for config in configs),
        "# Fill in each package's kernels and build it. Then convert.",
        f"snpe-onnx-to-dlc --input_network {MODEL} --udo_config_paths {' '.join(configs)}",
    ]
    return model, package


def _config(item: Operator, extension: Extension) -> dict[str, Any]:
    target = extension.rules.name.partition(" ")[0]
    cores = ["CPU", *_CORES.get(target, ["GPU", "DSP"])]
    if not all(dtypes.is_float(port.dtype) for port in item.inputs + item.outputs):
        cores = [core for core in cores if core != "GPU"]
    # The manual has FIXED_8, on which the generator crashes. Its own examples use UINT_8.
    fixed = f"UINT_{_quantised_bits(item, extension)}"
    operator = {
        "type": item.name,
        "inputs": [_tensor(item, port, cores, fixed) for port in item.inputs],
        "outputs": [_tensor(item, port, cores, fixed) for port in item.outputs],
        **_parameters(item),
        "core_types": cores,
    }
    if "DSP" in cores:
        operator["dsp_arch_types"] = (
            ["v66"] if target == "snpe-dsp" else ["v68", "v69", "v73", "v75"]
        )
    return {"UdoPackage_0": {"Operators": [operator], "UDO_PACKAGE_NAME": f"{item.name}Package"}}


def _quantised_bits(item: Operator, extension: Extension) -> int:
    """16 where the model quantises a result to 16 bits, and else the quantiser's usual 8."""
    results = {value for use in item.uses for value in use.node.results}
    after = (
        n for n in extension.graph.nodes if n.op == "QuantizeLinear" and n.inputs[0] in results
    )
    return 16 if any(str(n.results[0].element) in ("int16", "uint16") for n in after) else 8


def _type(item: Operator, dtype: np.dtype) -> str:
    if (name := _TYPES.get(str(_CARRIERS.get(dtype, dtype)))) is None:
        raise item.refusal(f"a UDO has no tensors of {dtype}")
    return name


def _tensor(item: Operator, port: Port, cores: list[str], fixed: str) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": port.name}
    own = _type(item, port.dtype)
    if dtypes.is_float(port.dtype):
        by_core = {"CPU": "FLOAT_32", "GPU": own, "DSP": fixed}
        entry["per_core_data_types"] = {core: by_core[core] for core in cores}
    else:
        entry["data_type"] = own
    return entry | ({"static": True} if port.is_stored else {})


def _parameters(item: Operator) -> dict[str, list[dict[str, str]]]:
    scalars, tensors = [], []
    for name, attribute in item.parameters().items():
        if attribute.type in _SCALARS:
            scalars.append({"name": name, "data_type": _SCALARS[attribute.type]})
        elif attribute.type in _LISTS:
            tensors.append({"name": name, "data_type": _LISTS[attribute.type]})
        elif attribute.type == AttributeProto.TENSOR:
            dtype = dtypes.from_code(attribute.t.data_type)
            tensors.append({"name": name, "data_type": _type(item, dtype)})
        else:
            kind = AttributeProto.AttributeType.Name(attribute.type)
            raise item.refusal(f"a UDO has no parameter of the kind {kind}")
    return {"scalar_params": scalars, "tensor_params": tensors}


def _nodes(item: Operator, use: Use) -> list[Node]:
    """The custom node, between the casts to and from the types that the format has."""
    before, after, inputs, outputs = [], [], [], []
    for position, typed in zip(use.positions, use.inputs):
        inputs.append(value := use.node.operands[position])
        if typed.dtype in _CARRIERS and value.is_constant:
            inputs[-1] = Value.of(_carried(item, value.value))
        elif typed.dtype in _CARRIERS:
            inputs[-1] = _carrier(typed)
            before.append(_cast(value, inputs[-1], inputs[-1].dtype))
    for value, typed in zip(use.node.results, use.typed.results):
        outputs.append(_carrier(typed) if typed.dtype in _CARRIERS else value)
        if outputs[-1] is not value:
            after.append(_cast(outputs[-1], value, typed.dtype))
    parameters = {name: _parameter(item, name, a) for name, a in item.parameters(use).items()}
    return [*before, custom_node(item.name, use, inputs, outputs, parameters), *after]


def _words(item: Operator, name: str) -> list[bytes]:
    """The values of a string attribute. Each travels as its position here."""
    given = (item.parameters(use)[name] for use in item.uses)
    return sorted({attribute.s for attribute in given if attribute.type == AttributeProto.STRING})


def _parameter(item: Operator, name: str, attribute: AttributeProto) -> AttributeProto:
    if attribute.type == AttributeProto.STRING:
        return AttributeProto(type=AttributeProto.INT, i=_words(item, name).index(attribute.s))
    _carried(item, np.array([attribute.i, *attribute.ints], np.int64))
    if attribute.type != AttributeProto.TENSOR:
        return attribute
    tensor = numpy_helper.from_array(_carried(item, numpy_helper.to_array(attribute.t)))
    return AttributeProto(type=AttributeProto.TENSOR, t=tensor)


def _carried(item: Operator, array: np.ndarray) -> np.ndarray:
    carried = array.astype(_CARRIERS.get(array.dtype, array.dtype))
    if array.dtype in _CARRIERS and not np.array_equal(carried, array):
        raise item.refusal("a UDO has no int64, and one of its constants does not fit 32 bits")
    return carried


def _carrier(like: Value) -> Value:
    value = Value(_CARRIERS[like.dtype], like.dims)
    value.hint = f"{like.hint}_{value.dtype}"
    return value


def _cast(source: Value, result: Value, to: np.dtype) -> Node:
    return Node("Cast", [source], [result], {"to": dtypes.to_code(to)})
