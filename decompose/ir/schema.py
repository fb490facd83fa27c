"""The ONNX standard's operator schemas, and attributes as plain Python values."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper

from decompose.errors import DecomposeError
from decompose.ir import arrays, dtypes, signatures
from decompose.ir.signatures import Signature
from decompose.ir.value import Value

NEWEST_OPSET = signatures.OPSETS[""]  # every operator means what it does here
WHOLE = "Cast@whole"  # a Cast of floats that are known to be values of the new type already
_OWN_MARKS = re.compile(
    r"decompose:: | (Best|Padded|Shortlist)(?=NonMax) | (?<=tensorflow)\.\w+(?=::)"
    r"| (?<=[A-Za-z])@(\d+|whole)\b",
    re.VERBOSE,
)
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


def shown(text: str) -> str:
    """An operator, or a sentence, with those of our own making as the ones that they stand for."""
    return _OWN_MARKS.sub("", text).replace("TruePlaces", "NonZero")


@functools.cache
def parts(op: str) -> tuple[str, str]:
    """(domain, op_type)"""
    domain, _, op_type = plain(op).rpartition("::")
    return domain, op_type


@functools.cache
def schema_at(op: str, opset: int) -> Signature | None:
    """Raises DecomposeError for a version that came after those that we know."""
    domain, op_type = parts(op)
    if opset > (last := signatures.OPSETS.get(domain, opset)) and _may_differ(op, opset, last):
        raise DecomposeError(
            f"{plain(op)} may mean something else at opset {opset}, and decompose knows it only"
            f" up to {last}. Export at an older opset, or upgrade decompose."
        )
    known = signatures.versions_of(qualified(domain, op_type))
    return next((each for each in reversed(known) if each.since_version <= opset), None)


def _may_differ(op: str, opset: int, last: int) -> bool:
    """Only an onnx that knows `opset` can tell that it leaves the operator as it was."""
    domain, op_type = parts(op)
    if opset > defs.C.schema_version_map().get(domain, (0, 0))[1]:
        return True
    known = defs.has(op_type, opset, domain)
    return known and defs.get_schema(op_type, opset, domain).since_version > last


@functools.cache
def schema_of(op: str) -> Signature | None:
    """The schema that gives `op` its neutral meaning: the newest that is not deprecated."""
    version = op.partition("@")[2]
    newest = signatures.OPSETS.get(parts(op)[0], 0)
    schema = schema_at(op, int(version) if version.isdigit() else newest)
    while schema is not None and schema.deprecated:
        older = schema_at(op, schema.since_version - 1)
        if older is None:
            break
        schema = older
    return schema


def standard_ops() -> frozenset[str]:
    return signatures.OPERATORS


@functools.cache
def defaults(op: str) -> dict[str, Any]:
    schema = schema_of(op)
    return {} if schema is None else schema_defaults(schema)


def schema_defaults(schema: Signature) -> dict[str, Any]:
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
        return arrays.to_array(value)
    return attribute.SerializeToString()


def make_attribute(name: str, value: Any, schema: Signature | None) -> AttributeProto:
    if isinstance(value, bytes):
        return AttributeProto.FromString(value)
    if isinstance(value, np.ndarray):
        return helper.make_attribute(name, arrays.from_array(value))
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
    schema: Signature | None,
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
