"""Running a few operators in a wider type, so that the check can rely on them.

Unless the length is a power of two, onnxruntime's float32 DFT and STFT err by 9e-5 of the peak at
400 samples and by 5e-3 at 16,000: a correct replacement would be taken for a wrong one. Its float16
AffineGrid fails on every input. MatMulNBits may round its input to 8 bits, and need not.
"""

from __future__ import annotations

import onnx
from onnx import helper

from decompose.ir import schema
from decompose.ir.naming import Namespace

_BLOCKED_PRODUCT = "com.microsoft::MatMulNBits"
_REAL_INPUTS = {"AffineGrid": (0,), "DFT": (0,), "STFT": (0, 2)}


def with_sound_kernels(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with casts around each such node of the main graph, or `model` if it has none."""
    graph = model.graph
    ops = [schema.qualified(node.domain, node.op_type) for node in graph.node]
    if _REAL_INPUTS.keys().isdisjoint(ops) and _BLOCKED_PRODUCT not in ops:
        return model
    given = [info.name for info in graph.input] + [tensor.name for tensor in graph.initializer]
    names = Namespace([*given, *(name for node in graph.node for name in node.output)])
    precise = onnx.ModelProto()
    precise.CopyFrom(model)
    del precise.graph.node[:]
    halves = _float16_tensors(model) if "AffineGrid" in ops else set()
    for op, node in zip(ops, graph.node):
        if op in ("DFT", "STFT"):
            precise.graph.node.extend(_widened(node, onnx.TensorProto.DOUBLE, names))
        elif op == "AffineGrid" and node.input[0] in halves:
            precise.graph.node.extend(_widened(node, onnx.TensorProto.FLOAT, names))
        else:
            precise.graph.node.append(node)
            for attribute in precise.graph.node[-1].attribute if op == _BLOCKED_PRODUCT else ():
                if attribute.name == "accuracy_level":
                    attribute.i = 0
    return precise


def _float16_tensors(model: onnx.ModelProto) -> set[str]:
    graph, half = onnx.shape_inference.infer_shapes(model).graph, onnx.TensorProto.FLOAT16
    infos = (*graph.input, *graph.value_info, *graph.output)
    return {info.name for info in infos if info.type.tensor_type.elem_type == half}


def _widened(node: onnx.NodeProto, to: int, names: Namespace) -> list[onnx.NodeProto]:
    wide, casts = onnx.NodeProto.FromString(node.SerializeToString()), []
    for index, name in enumerate(node.input):
        if name and index in _REAL_INPUTS[node.op_type]:
            wide.input[index] = cast = names.fresh(f"{name}_wide")
            casts.append(helper.make_node("Cast", [name], [cast], to=to))
    wide.output[0] = names.fresh(f"{node.output[0]}_wide")
    narrow = helper.make_node("CastLike", [wide.output[0], node.input[0]], node.output)
    return [*casts, wide, narrow]
