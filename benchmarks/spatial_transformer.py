"""A spatial transformer on [1,64,32,32], rewritten for openvino-myriad and run on a toolchain.

python benchmarks/spatial_transformer.py --on openvino
"""

from __future__ import annotations

import argparse
import sys

import numpy as np
import onnx

import decompose
from decompose.cli.toolchains import add_toolchain, toolchain_of
from decompose.formats.onnx.running import OnnxRunnable
from decompose.targets.files import Facts
from decompose.verify.device_model import DeviceModel

MODEL = """<ir_version: 9, opset_import: ["": 20]>
transformer (float[1,64,32,32] x, float[1,2,3] theta) => (float[1,64,32,32] y)
<int64[4] size = {1, 64, 32, 32}> {
    grid = AffineGrid (theta, size)
    y = GridSample (x, grid)
}"""
FLOAT32_LIMIT = 1e-4


def in_float16(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> np.ndarray:
    """The output when inputs, weights and the result of every node are rounded to float16."""
    return OnnxRunnable(DeviceModel(model, Facts(computes_in_float16=True)).model).run(feeds)[0]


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
