"""A spatial transformer on [1,64,32,32], rewritten for openvino-myriad and run on a toolchain.

python benchmarks/spatial_transformer.py --on openvino
"""

from __future__ import annotations

import argparse
import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import decompose
from decompose.cli.toolchains import add_toolchain, toolchain_of
from decompose.running.onnx_models import OnnxRunnable

MODEL = """<ir_version: 9, opset_import: ["": 20]>
transformer (float[1,64,32,32] x, float[1,2,3] theta) => (float[1,64,32,32] y)
<int64[4] size = {1, 64, 32, 32}> {
    grid = AffineGrid (theta, size)
    y = GridSample (x, grid)
}"""
FLOAT32_LIMIT = 1e-4


def in_float16(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> np.ndarray:
    """The output when inputs, weights and the result of every node are rounded to float16."""
    model = onnx.shape_inference.infer_shapes(model)
    graph, nodes = model.graph, []
    infos = (*graph.value_info, *graph.output)
    floats = {i.name for i in infos if i.type.tensor_type.elem_type == TensorProto.FLOAT}
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            rounded = _rounded(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    for node in graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in floats:
                node.output[index] = wide = f"{name}/wide"
                nodes.append(
                    helper.make_node("Cast", [wide], [f"{name}/half"], to=TensorProto.FLOAT16)
                )
                nodes.append(
                    helper.make_node("Cast", [f"{name}/half"], [name], to=TensorProto.FLOAT)
                )
    graph.CopyFrom(helper.make_graph(nodes, "half", graph.input, graph.output, graph.initializer))
    return OnnxRunnable(model).run({name: _rounded(array) for name, array in feeds.items()})[0]


def _rounded(array: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return array.astype(np.float16).astype(np.float32)


def _errors(got: np.ndarray, want: np.ndarray) -> str:
    difference = np.abs(got - want)
    typical = np.sqrt(np.mean(difference**2))
    return f"largest error {difference.max():.1e}, root mean square {typical:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_toolchain(parser, timeout=600, required=True)
    toolchain = toolchain_of(parser.parse_args())
    assert toolchain is not None
    x = np.random.default_rng(0).standard_normal((1, 64, 32, 32), np.float32)
    feeds = {"x": x, "theta": np.array([[[0.9, -0.4, 0.1], [0.4, 0.9, -0.2]]], np.float32)}
    model = onnx.parser.parse_model(MODEL)
    fitted, want = decompose.rewrite(model, "openvino-myriad"), OnnxRunnable(model).run(feeds)[0]
    with toolchain:
        results = toolchain.run(fitted, feeds)
        assert results is not None, "the command must write {outputs}"
        print(f"{len(fitted.graph.node)} nodes on {toolchain.version}: {_errors(results[0], want)}")
    print(f"float16, rewritten: {_errors(in_float16(fitted, feeds), want)}")
    print(f"float16, fused: {_errors(in_float16(model, feeds), want)}")
    return int(not np.abs(results[0] - want).max() <= FLOAT32_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
