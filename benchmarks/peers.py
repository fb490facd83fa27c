"""Other tools on the same work. onnxsim and onnxslim are left out when they are not installed."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable

import onnx
import onnx.inliner

Peer = Callable[[onnx.ModelProto], onnx.ModelProto]


def by_function_bodies(model: onnx.ModelProto) -> onnx.ModelProto:
    model.graph.value_info.extend(  # the inliner does not read types from initializers
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
    )
    called = sorted({(node.domain, node.op_type) for node in model.graph.node})
    return onnx.inliner.inline_selected_functions(model, called, inline_schema_functions=True)


def by_onnxsim(model: onnx.ModelProto) -> onnx.ModelProto:
    import onnxsim

    return onnxsim.simplify(model, extra_optimizers=["rewrite_gridsample_to_gather"])[0]


def by_onnxslim(model: onnx.ModelProto) -> onnx.ModelProto:
    import onnxslim

    return onnxslim.slim(model)


def installed() -> dict[str, Peer]:
    tools = {"onnxsim": by_onnxsim, "onnxslim": by_onnxslim}
    return {name: peer for name, peer in tools.items() if importlib.util.find_spec(name)}
