"""Huawei CANN: the operator descriptions that `msopgen` makes a project from."""

from __future__ import annotations

from typing import Any

from onnx import AttributeProto

from decompose.formats.base import Document
from decompose.ir.node import Node
from decompose.tools.custom_ops.extension import DOMAIN, Extension, custom_node
from decompose.tools.custom_ops.operators import Operator, Port, Use
from decompose.tools.custom_ops.package import MODEL, Package

_FILE = "msopgen.json"
_TYPES = {"float64": "double", "object": "string"} | {
    name: name
    for name in (
        *("float16", "float32", "bfloat16", "bool", "complex64", "complex128"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}
_ATTRIBUTES = {
    AttributeProto.INT: "int",
    AttributeProto.FLOAT: "float",
    AttributeProto.STRING: "string",
    AttributeProto.INTS: "list_int",
    AttributeProto.FLOATS: "list_float",
}


def generate(extension: Extension) -> tuple[Document, Package]:
    package = Package()
    package.add_json(_FILE, list(map(_description, extension.operators)))
    package.steps.append("# Set SOC to your chip's version. For the AI CPU, pass -c aicpu.")
    for index, item in enumerate(extension.operators):
        package.steps.append(
            f'msopgen gen -i {_FILE} -op {item.name} -f onnx -c "ai_core-$SOC" -lan cpp'
            f" -out project{' -m 1' * bool(index)}"
        )
    package.steps += [
        "# Write the kernels and the ONNX plugins in project/, then build and install it.",
        f"# The nodes in {MODEL} are of the domain {DOMAIN}, version 1.",
    ]
    return extension.model(_nodes), package


def _nodes(item: Operator, use: Use) -> list[Node]:
    inputs = [use.node.operands[position] for position in use.positions]
    return [custom_node(item.name, use, inputs, use.node.results, item.parameters(use))]


def _description(item: Operator) -> dict[str, Any]:
    """No attribute has a default: msopgen would paste it into the code that it writes."""
    attributes = []
    for name, attribute in item.parameters().items():
        if attribute.type not in _ATTRIBUTES:
            kind = AttributeProto.AttributeType.Name(attribute.type)
            raise item.refusal(f"msopgen has no attribute of the kind {kind}")
        kind = _ATTRIBUTES[attribute.type]
        attributes.append({"name": name, "param_type": "required", "type": kind})
    return {
        "op": item.name,
        "input_desc": [_tensor(item, port) for port in item.inputs],
        "output_desc": [_tensor(item, port) for port in item.outputs],
        "attr": attributes,
    }


def _tensor(item: Operator, port: Port) -> dict[str, Any]:
    if (kind := _TYPES.get(str(port.dtype))) is None:
        raise item.refusal(f"msopgen has no {port.dtype}")
    return {"name": port.name, "param_type": "required", "format": ["ND"], "type": [kind]}
