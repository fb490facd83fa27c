"""A drawn case as a model of one node."""

from __future__ import annotations

from collections.abc import Container

import numpy as np
import onnx
from onnx import helper

from decompose.errors import Refusal
from decompose.formats.onnx import writer
from decompose.formats.onnx.document import OnnxDocument
from decompose.formats.onnx.opset_conversion import convert
from decompose.ir import arrays, dtypes, installed, schema
from decompose.ir.drawing import Case, Fixed
from decompose.ir.node import Node
from decompose.ir.signatures import Signature
from decompose.ir.value import Value


def model_of(
    op: str, case: Case, open_axes: Container[int] = ()
) -> tuple[OnnxDocument, dict[str, np.ndarray]]:
    """The model and its feeds. Beside `open_axes`, empty axes are left open too."""
    graph, feeds = onnx.GraphProto(name="case"), {}
    names = ["" if given is None else f"x{index}" for index, given in enumerate(case.inputs)]
    while names and not names[-1]:
        names.pop()
    for name, given in zip(names, case.inputs):
        if isinstance(given, Fixed):
            graph.initializer.append(arrays.from_array(np.asarray(given.value), name))
        elif given is not None:
            array = feeds[name] = np.asarray(given)
            dims = [
                f"{name}_size{axis or ''}"
                if open_axes and (axis in open_axes or not size)
                else size
                for axis, size in enumerate(array.shape)
            ]
            graph.input.append(
                helper.make_tensor_value_info(name, dtypes.to_code(array.dtype), dims)
            )
    wanted = [True] * case.outputs if isinstance(case.outputs, int) else case.outputs
    outputs = [f"y{index}" if flag else "" for index, flag in enumerate(wanted)]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)
    definition = schema.schema_of(op)
    graph.node.append(schema.make_node(op, names, outputs, case.attributes, definition))
    opsets = {"": installed.newest_runnable_opset()}
    opsets[schema.parts(op)[0]] = _opset(op, definition, case)
    model = onnx.ModelProto(graph=graph, ir_version=writer.ir_version_for(opsets))
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
    return OnnxDocument(model), feeds


def _opset(op: str, definition: Signature | None, case: Case) -> int:
    domain, runnable = schema.parts(op)[0], installed.newest_runnable_opset()
    if definition is None:
        return 1 if domain else runnable
    newest = None if domain else schema.schema_at(op, runnable)
    if newest and (newest is definition or _suits_an_older_onnx(op, case, newest)):
        return runnable
    if definition.since_version > installed.OPSET or not installed.nearest(definition):
        raise Refusal(f"onnx {onnx.__version__} is too old for the drawn {op}")
    return max(definition.since_version, 1 if domain else 7)


def _suits_an_older_onnx(op: str, case: Case, older: Signature) -> bool:
    """Whether the installed onnx lags behind, and the node means the same in its older version."""
    if installed.OPSET >= schema.NEWEST_OPSET or "@" in op or older.deprecated:
        return False
    given = [x.value if isinstance(x, Fixed) else x for x in case.inputs]
    inputs = [None if x is None else Value.of(np.asarray(x)) for x in given]
    count = case.outputs if isinstance(case.outputs, int) else len(case.outputs)
    outputs: list[Value | None] = [Value() for _ in range(count)]
    try:
        convert(
            Node(op, inputs, outputs, schema.defaults(op) | case.attributes), older.since_version
        )
    except Refusal:
        return False
    return case.attributes.keys() <= older.attributes.keys()
