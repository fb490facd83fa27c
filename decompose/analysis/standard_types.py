"""The types and shapes that the standard gives a node's results."""

from __future__ import annotations

import functools

import numpy as np
import onnx
from onnx import defs, helper, shape_inference

from decompose.errors import gist
from decompose.ir import arrays, dtypes, installed, schema
from decompose.ir.constant import EAGER_ELEMENTS
from decompose.ir.node import Node
from decompose.ir.signatures import Signature
from decompose.ir.value import Dim, Value

_STAND_INS = tuple(map(np.dtype, ("float32", "int64", "uint8")))


def steers_shape(value: Value, node: Node) -> bool:
    limit = max(EAGER_ELEMENTS, len(node.outputs)) if value.element == "int64" else 16
    return value.is_constant and len(value.dims or ()) <= 1 and value.known_elements <= limit


def standard_types(node: Node) -> list[Value | None] | str:
    """One for each output, or why the node is invalid."""
    signature = schema.schema_of(node.op)
    assert signature is not None
    given = {index: value for index, value in enumerate(node.inputs) if value is not None}
    known = installed.inferring(signature)
    if known is None or any(v.element is None and v.container is None for v in given.values()):
        return [None] * len(node.outputs)
    if node.op == "STFT" and (signal := given[0]).dims and signal.rank == 2:
        given[0] = Value(signal.element, (*signal.dims, 1))  # as PyTorch exports a real signal
    if isinstance(variables := _bind(signature, given), str):
        return variables
    taken = {index: _as_taken_by(known, index, value) for index, value in given.items()}
    try:
        results = _ask_onnx(known, signature, node, taken)
    except (onnx.checker.ValidationError, shape_inference.InferenceError, ValueError) as error:
        return gist(error)
    bounded: dict[Dim, Dim] = {dim: dim for v in given.values() for _, dim in v.bounded_axes}
    for index, value in enumerate(results):
        if value is not None and value.element is not None:
            value.element = variables.get(
                schema.formal(signature.outputs, index).type_str, value.element
            )
            # onnx hands back plain names.
            value.dims = value.dims and tuple(bounded.get(dim, dim) for dim in value.dims)
    return results


def _bind(signature: Signature, given: dict[int, Value]) -> dict[str, np.dtype] | str:
    """The element type of each type variable, or what is wrong with the inputs' types."""
    variables: dict[str, np.dtype] = {}
    for index, value in given.items() if signature.inputs else ():
        formal, element = schema.formal(signature.inputs, index), value.element
        if element is None:
            continue
        if dtypes.schema_name(element) not in formal.types:
            return f"its input {formal.name} cannot be {element}"
        if formal.is_homogeneous and variables.setdefault(formal.type_str, element) != element:
            return f"it mixes {variables[formal.type_str]} and {element}"
    return variables


def _as_taken_by(known: defs.OpSchema, index: int, value: Value) -> Value:
    """An older version takes fewer types, and gives the same shapes for any."""
    if value.element is None or not (taken := _input_types(known)):
        return value
    types = schema.formal(taken, index)
    if dtypes.schema_name(value.element) in types:
        return value
    return Value(next((t for t in _STAND_INS if dtypes.schema_name(t) in types), None), value.dims)


@functools.cache
def _input_types(known: defs.OpSchema) -> list[set[str]]:
    """onnx copies them at every look."""
    return [formal.types for formal in known.inputs]


def _ask_onnx(
    known: defs.OpSchema, signature: Signature, node: Node, given: dict[int, Value]
) -> list[Value | None]:
    inputs = ["" if value is None else f"i{index}" for index, value in enumerate(node.inputs)]
    outputs = ["" if value is None else f"o{index}" for index, value in enumerate(node.outputs)]
    proto = installed.node_for(known, signature, inputs, outputs, node.attributes)
    types = {f"i{index}": schema.type_proto(value) for index, value in given.items()}
    steering = {f"i{i}": v.value for i, v in given.items() if steers_shape(v, node)}
    stored = {name: arrays.from_array(array, name) for name, array in steering.items()}
    opsets = [helper.make_opsetid(known.domain, known.since_version)]
    if "" in inputs:  # the oldest infer_node_outputs takes an absent input for a present one
        types = _infer_in_a_model(proto, types, stored, opsets)
    else:
        types = shape_inference.infer_node_outputs(known, proto, types, stored, None, opsets)
    return [schema.typed_value(types[name]) if name in types else None for name in outputs]


def _infer_in_a_model(
    proto: onnx.NodeProto,
    types: dict[str, onnx.TypeProto],
    stored: dict[str, onnx.TensorProto],
    opsets: list[onnx.OperatorSetIdProto],
) -> dict[str, onnx.TypeProto]:
    infos = [helper.make_value_info(name, kind) for name, kind in types.items()]
    graph = helper.make_graph([proto], "node", infos, [], list(stored.values()))
    model = helper.make_model(graph, opset_imports=opsets)
    results = shape_inference.infer_shapes(
        model, check_type=True, strict_mode=True
    ).graph.value_info
    names = {dim.dim_param for kind in types.values() for dim in kind.tensor_type.shape.dim}
    for dim in (dim for info in results for dim in info.type.tensor_type.shape.dim):
        if dim.dim_param and dim.dim_param not in names:  # made up, and the same for every node
            dim.ClearField("dim_param")
    return {info.name: info.type for info in results}
