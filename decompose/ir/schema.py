"""The ONNX standard's operator schemas, and attributes as plain Python values."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper, numpy_helper

from decompose.ir import dtypes
from decompose.ir.value import Value

NEWEST_OPSET = defs.onnx_opset_version()
WHOLE = "Cast@whole"  # a Cast of floats that are known to be values of the new type already
# Exporters give these, like "?" and "-1", to every open size. Such sizes need not be equal.
_ANY_SIZE = (
    "any",
    "dyn",
    "dynamic",
    "dynamicdimension",
    "nan",
    "nil",
    "none",
    "null",
    "unk",
    "unknown",
)


def qualified(domain: str, op_type: str) -> str:
    return op_type if domain in ("", "ai.onnx") else f"{domain}::{op_type}"


@functools.cache
def plain(op: str) -> str:
    """The operator as targets list it: 'Softmax@11' is 'Softmax'."""
    return op.partition("@")[0]


@functools.cache
def parts(op: str) -> tuple[str, str]:
    """(domain, op_type)"""
    domain, _, op_type = plain(op).rpartition("::")
    return domain, op_type


@functools.cache
def schema_at(op: str, opset: int) -> defs.OpSchema | None:
    domain, op_type = parts(op)
    return defs.get_schema(op_type, opset, domain) if defs.has(op_type, opset, domain) else None


@functools.cache
def schema_of(op: str) -> defs.OpSchema | None:
    """The schema that gives `op` its neutral meaning: the newest that is not deprecated."""
    version = op.partition("@")[2]
    schema = schema_at(op, int(version) if version.isdigit() else NEWEST_OPSET)
    while schema is not None and schema.deprecated:
        older = schema_at(op, schema.since_version - 1)
        if older is None:
            break
        schema = older
    return schema


@functools.cache
def standard_ops() -> frozenset[str]:
    return frozenset(qualified(s.domain, s.name) for s in defs.get_all_schemas_with_history())


@functools.cache
def defaults(op: str) -> dict[str, Any]:
    schema = schema_of(op)
    return {} if schema is None else schema_defaults(schema)


def schema_defaults(schema: defs.OpSchema) -> dict[str, Any]:
    return {
        name: attribute_value(attribute.default_value)
        for name, attribute in schema.attributes.items()
        if attribute.default_value.type
    }


def formal(parameters: Sequence[Any], index: int) -> Any:
    """The schema's parameter for a position; a variadic last one serves all the rest."""
    return parameters[min(index, len(parameters) - 1)]


@functools.cache
def input_names(op: str) -> tuple[str, ...]:
    schema = schema_of(op)
    return () if schema is None else tuple(parameter.name for parameter in schema.inputs)


def attribute_value(attribute: AttributeProto) -> Any:
    """An int, float, str, array, or a tuple of them. Other kinds stay serialised."""
    kind = AttributeProto.AttributeType.Name(attribute.type)
    value = helper.get_attribute_value(attribute)
    if kind in ("INT", "FLOAT"):
        return value
    if kind in ("INTS", "FLOATS"):
        return tuple(value)
    if kind == "STRING":
        return value.decode(errors="surrogateescape")
    if kind == "STRINGS":
        return tuple(text.decode(errors="surrogateescape") for text in value)
    if kind == "TENSOR":
        return numpy_helper.to_array(value)
    return attribute.SerializeToString()


def make_attribute(name: str, value: Any, schema: defs.OpSchema | None) -> AttributeProto:
    if isinstance(value, bytes):
        return AttributeProto.FromString(value)
    if isinstance(value, np.ndarray):
        return helper.make_attribute(name, numpy_helper.from_array(value))
    declared: Any = schema.attributes.get(name) if schema else None
    kind: Any = (
        declared.type.value if declared else AttributeProto.INTS if value in ((), []) else None
    )
    if kind == AttributeProto.FLOAT:
        value = float(value)
    elif isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    return helper.make_attribute(name, value, attr_type=kind)


def make_node(
    op: str,
    inputs: Iterable[str],
    outputs: Iterable[str],
    attributes: dict[str, Any],
    schema: defs.OpSchema | None,
) -> onnx.NodeProto:
    domain, op_type = parts(op)
    node = onnx.NodeProto(op_type=op_type, input=inputs, output=outputs, domain=domain or None)
    node.attribute.extend(make_attribute(k, v, schema) for k, v in sorted(attributes.items()))
    return node


def type_proto(value: Value) -> onnx.TypeProto:
    if value.container is not None:
        return value.container
    if value.element is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(dtypes.to_code(value.element), value.dims)


def typed_value(proto: onnx.TypeProto, name: str | None = None) -> Value:
    value = Value(name=name)
    if proto.HasField("tensor_type"):
        tensor = proto.tensor_type
        value.element = dtypes.from_code(tensor.elem_type) if tensor.elem_type else None
        if tensor.HasField("shape"):
            value.dims = tuple(_dim(dim) for dim in tensor.shape.dim)
    elif proto.WhichOneof("value"):
        value.container = proto
    return value


def _dim(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None  # exporters write -1 for "any"
    named = re.search(r"[^\W\d_]", dim.dim_param) and dim.dim_param.lower() not in _ANY_SIZE
    return dim.dim_param if named else None
