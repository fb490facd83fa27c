"""Forms that RKNN-Toolkit2 fails on or leaves to the CPU are gone, and their values stay.

With RKNN_PYTHON set, the results also run in the toolkit.
"""

import os
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import assert_same, normal, parse, run

import decompose
from decompose.runtime.toolchain import Toolchain

pytestmark = pytest.mark.filterwarnings("ignore::decompose.DecomposeWarning")
IMAGE = {"x": normal(1, 8, 12, 12)}
STORED = {
    "w": normal(8, 8, 5, 5) / 8,
    "pads": np.array([0, 0, 2, 1, 0, 0, 1, 2]),
    "sizes": np.array([1, 8, 24, 24]),
    "uneven": np.array([1, 8, 17, 20]),
}
LINEAR = 'mode = "linear", coordinate_transformation_mode'
FOR_THE_CPU = {
    "padded average": "AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
    "ceil_mode": "AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)",
    "large average": "AveragePool<kernel_shape = [9, 9], pads = [4, 4, 4, 4]>(x)",
    "stride 3": "ConvTranspose<strides = [3, 3]>(x, w)",
    "stride 5": "ConvTranspose<strides = [5, 5]>(x, w)",
    "wrapping": 'Pad<mode = "wrap">(x, pads)',
    "align_corners": f'Resize<{LINEAR} = "align_corners">(x, , , sizes)',
    "uneven scales": f'Resize<{LINEAR} = "half_pixel">(x, , , uneven)',
    "dilated maximum": "MaxPool<kernel_shape = [3, 3], dilations = [2, 2]>(x)",
}


@pytest.fixture(scope="module")
def rknn():
    if not os.environ.get("RKNN_PYTHON"):
        pytest.skip("RKNN_PYTHON is not set")
    with Toolchain("rknn") as toolchain:
        yield toolchain


def model_of(body, feeds, opset=19, **stored):
    inputs = (
        f"{'int64' if x.dtype == int else 'float'}{list(x.shape)} {n}" for n, x in feeds.items()
    )
    model = parse(f"({', '.join(inputs)}) => (y) {{ {body} }}", opset)
    read = {name for node in model.graph.node for name in node.input}
    for name in sorted(read & {*STORED, *stored}):
        model.graph.initializer.append(onnx.numpy_helper.from_array((STORED | stored)[name], name))
    return onnx.shape_inference.infer_shapes(model)


def assert_right_on(toolchain, original, fitted, feeds):
    (want,), (got,) = run(original, **feeds), toolchain.run(fitted, feeds)
    np.testing.assert_allclose(got.reshape(want.shape), want, atol=0.01 * abs(want).max())


@pytest.mark.parametrize("name", FOR_THE_CPU)
def test_a_form_for_the_cpu_is_replaced(name):
    model = model_of(f"y = {FOR_THE_CPU[name]}", IMAGE)
    fitted, report = decompose.rewrite(model, "rknn", inputs=IMAGE, return_report=True)
    assert report.replaced
    assert "on its CPU" not in str(report)
    assert_same(model, fitted, 1e-4, **IMAGE)


@pytest.mark.parametrize("name", FOR_THE_CPU)
def test_its_replacement_stays_on_the_npu(name, rknn):
    model = model_of(f"y = {FOR_THE_CPU[name]}", IMAGE)
    fitted = decompose.rewrite(model, "rknn", inputs=IMAGE)
    assert rknn.estimate(fitted).on_cpu == []
    assert_right_on(rknn, model, fitted, IMAGE)


def test_the_summary_names_what_falls_to_the_cpu():
    report = decompose.analyze(model_of("r = Relu(x) [wave] y = Sin(r)", IMAGE), "rknn")
    assert "the rk3588 runs 1 x Sin on its CPU" in str(report)
    assert "They stand for 'wave'" in str(report)


HEADS = {name: normal(1, 2, 16, 16, seed=seed) for seed, name in enumerate("qkv")}
ROWS = {
    "x": normal(30, 4),
    "labels": normal(30),
    "i": np.arange(30)[::-1].copy(),
    "p": normal(5, 8),
}
FRAMES = np.arange(0, 16000 - 399, 160)[:, None] + np.arange(400)
# The nodes, their inputs, and a chain of operators that must be broken.
FAULTY = {
    "attention without a scale": (
        "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)",
        HEADS,
        ("MatMul", "Softmax"),
    ),
    "attention on transposed scores": (
        "s = MatMul(q, k) t = Transpose<perm = [0, 1, 3, 2]>(s) p = Softmax(t) y = MatMul(p, v)",
        HEADS,
        ("Transpose", "Softmax"),
    ),
    "attention with transposed weights": (
        """s = MatMul(q, k) h = Mul(s, half) p = Softmax(h) t = Transpose<perm = [0, 1, 3, 2]>(p)
        y = MatMul(t, v)""",
        HEADS,
        ("Mul", "Softmax"),
    ),
    "constants that are no tensors": (
        """c = Constant<value_float = 1.5>() form = Constant<value_ints = [8, 5]>()
        more = Mul(p, c) y = Reshape(more, form)""",
        {"p": ROWS["p"]},
        None,
    ),
    "three lookups, joined": (
        """a = Gather<axis = 3>(q, picks) b = Gather<axis = 3>(k, picks)
        c = Gather<axis = 3>(v, picks) y = Concat<axis = 3>(a, b, c)""",
        HEADS,
        ("Gather", "Concat"),
    ),
    "framing": (
        "wave = Relu(x) y = Gather(wave, frames)",
        {"x": normal(16000)},
        ("Relu", "Gather"),
    ),
    "the greatest of all, before a column": (
        """top = ReduceMax<keepdims = 0>(x) own = Gather(labels, i) column = Unsqueeze(own, one)
        offsets = Mul(column, top) z = Gemm<transB = 1>(p, square) line = Flatten<axis = 0>(z)
        y = Add(offsets, line)""",
        ROWS,
        None,
    ),
}


def faulty(name):
    body, feeds, _ = FAULTY[name]
    stored = {"half": np.float32(0.5), "one": np.array([1]), "square": normal(8, 8)}
    model = model_of(body, feeds, 18, frames=FRAMES, picks=np.array([7, 0, 2]), **stored)
    return model, decompose.rewrite(model, "rknn", inputs=feeds), feeds


@pytest.mark.parametrize("name", FAULTY)
def test_a_form_that_spoils_the_build_is_gone(name):
    model, fitted, feeds = faulty(name)
    makers = {node.output[0]: node.op_type for node in fitted.graph.node}
    chains = {(makers.get(node.input[0]), node.op_type) for node in fitted.graph.node}
    assert FAULTY[name][2] not in chains
    assert all(node.input[1:] for node in fitted.graph.node if node.op_type == "ReduceMax")
    assert all(a.name[:6] != "value_" for node in fitted.graph.node for a in node.attribute)
    assert_same(model, fitted, 1e-4, **feeds)


@pytest.mark.parametrize("name", FAULTY)
def test_its_other_form_is_right_in_the_toolkit(name, rknn):
    assert_right_on(rknn, *faulty(name))


@pytest.mark.parametrize("view", ["Squeeze(x)", "Gather(x, first)"])
def test_no_two_lookups_read_one_table_through_views(view):
    feeds = {"x": normal(1, 6, 2), "i": np.array([1, 5]), "j": np.array([0, 3])}
    body = f"a = Reshape(x, rows) b = {view} p = Gather(a, i) q = Gather(b, j) y = Sub(p, q)"
    model = model_of(body, feeds, 17, rows=np.array([6, 2]), first=np.array(0))
    fitted = decompose.rewrite(model, "rknn", inputs=feeds)
    lookups = [node.input[1] for node in fitted.graph.node if node.op_type == "Gather"]
    assert len({"i", "j"}.intersection(lookups)) == 1
    assert_same(model, fitted, **feeds)


@pytest.mark.parametrize("candidates", [None, 256])
def test_the_example_detector_is_right_in_all_20_rows(candidates, rknn):
    model = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "detector.py"))["build"]()
    feeds = {"image": normal(1, 3, 64, 64, seed=1)}
    options = {"max_detections": 20, "max_candidates": candidates, "inputs": feeds}
    fitted = decompose.rewrite(model, "rknn", shapes={"image": (1, 3, 64, 64)}, **options)
    (boxes, scores), (found, sure, count, *_) = run(model, **feeds), rknn.run(fitted, feeds)
    nearest = abs(boxes[:, None] - found).max(2).argmin(1)  # near ties may change places
    assert count.item() == len(boxes) == len(set(nearest)) == 20
    np.testing.assert_allclose(found[nearest], boxes, atol=0.05)
    np.testing.assert_allclose(sure[nearest], scores, atol=0.01)
