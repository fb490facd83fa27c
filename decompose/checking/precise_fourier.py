"""Running DFT and STFT in float64, so that the check can rely on them.

Unless the length is a power of two, onnxruntime's float32 kernels err by 9e-5 of the peak at 400
samples and by 5e-3 at 16,000: a correct replacement would be taken for a wrong one.
"""

from __future__ import annotations

import onnx
from onnx import helper

from decompose.graph import schema
from decompose.graph.naming import Namespace

_REAL_INPUTS = {"DFT": (0,), "STFT": (0, 2)}


def with_precise_fourier(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with casts around each transform of the main graph, or `model` if it has none."""
    graph = model.graph
    ops = [schema.qualified(node.domain, node.op_type) for node in graph.node]
    if _REAL_INPUTS.keys().isdisjoint(ops):
        return model
    given = [info.name for info in graph.input] + [tensor.name for tensor in graph.initializer]
    names = Namespace([*given, *(name for node in graph.node for name in node.output)])
    precise = onnx.ModelProto()
    precise.CopyFrom(model)
    del precise.graph.node[:]
    for op, node in zip(ops, graph.node):
        precise.graph.node.extend(_widened(node, names) if op in _REAL_INPUTS else [node])
    return precise


def _widened(node: onnx.NodeProto, names: Namespace) -> list[onnx.NodeProto]:
    wide, casts = onnx.NodeProto.FromString(node.SerializeToString()), []
    for index, name in enumerate(node.input):
        if name and index in _REAL_INPUTS[node.op_type]:
            wide.input[index] = cast = names.fresh(f"{name}_float64")
            casts.append(helper.make_node("Cast", [name], [cast], to=onnx.TensorProto.DOUBLE))
    wide.output[0] = names.fresh(f"{node.output[0]}_float64")
    narrow = helper.make_node("CastLike", [wide.output[0], node.input[0]], node.output)
    return [*casts, wide, narrow]
