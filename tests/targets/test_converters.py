"""Forms that a vendor's converter refuses or gets wrong do not stay, and bounds are met."""

import numpy as np
import onnx
import pytest
from models import assert_same, normal, ops_of, parse

import decompose

STORED = """<int64[8] pads = {0,0,1,1,0,0,1,1}, float grey = {0.447}, int64[2] flat = {1,32},
    int64[1] two = {2}, float[4,4] w = {1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7},
    int64[2,1] twice = {0,0}, float[2,2,4,4] updates = {%s}>""" % ",".join(["1"] * 64)  # noqa: UP031
GONE = [
    ("snpe", "y = Pad (x, pads, grey)"),
    ("snpe-cpu", "y = Reshape <allowzero = 1> (x, flat)"),
    ("snpe-htp", "y, i = TopK <largest = 0> (x, two)"),
    ("snpe-gpu", "y = LayerNormalization <axis = 2> (x, w, w)"),
    ("snpe", "m = Flatten <axis = 3> (x) n = Gemm <transA = 1> (m, m) y = Neg (n)"),
    ("snpe", "y = ReduceSum (x)"),
    ("tensorrt-8", 'y = ScatterND <reduction = "add"> (x, twice, updates)'),
    ("tensorrt-8", "y = MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (x)"),
    ("ascend310", "y = Pad (x, pads, grey)"),
    ("openvino-myriad", "y = Abs (x)"),
]


@pytest.mark.parametrize(("target", "body"), GONE)
def test_the_form_is_replaced(target, body):
    model = onnx.shape_inference.infer_shapes(
        parse(f"(float[1,2,4,4] x) => (y) {STORED} {{ {body} }}", 17)
    )
    assert decompose.analyze(model, target).replaced
    assert_same(model, decompose.rewrite(model, target), 1e-4, x=normal(1, 2, 4, 4))


@pytest.mark.parametrize(
    "pool",
    [
        "MaxPool <kernel_shape = [13, 13], pads = [6, 6, 6, 6]>",
        "MaxPool <kernel_shape = [7, 5], strides = [2, 2], pads = [3, 0, 1, 4]>",
        "AveragePool <kernel_shape = [8, 4], strides = [8, 4]>",
    ],
)
def test_a_large_pool_becomes_small_ones(pool, tmp_path):
    bounds = "{ max_values = { kernel_shape = 3, strides = 2 } }"
    (path := tmp_path / "t.toml").write_text(f"[ops]\nMaxPool = {bounds}\nAveragePool = {bounds}")
    model = parse(f"(float[1,2,16,16] x) => (float[1,2,?,?] y) {{ y = {pool} (x) }}")
    result = decompose.rewrite(model, path)
    assert (
        max(
            n
            for node in result.graph.node
            for a in node.attribute
            if a.name == "kernel_shape"
            for n in a.ints
        )
        <= 3
    )
    assert_same(model, result, x=normal(1, 2, 16, 16) - 3)


def test_top_k_past_tensorrts_bound_goes_in_rounds_and_keeps_ties_and_masks_in_order():
    model = parse(
        "(float[9000] x) => (float[8000] y, int64[8000] i)"
        "<int64[1] k = {8000}> { y, i = TopK (x, k) }",
        17,
    )
    result = decompose.rewrite(model, "tensorrt-8")
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in result.graph.initializer}
    assert max(stored[n.input[1]].item() for n in result.graph.node if n.op_type == "TopK") <= 3840
    x = normal(9000).round(1)
    assert_same(model, result, x=np.where(x < 0, -np.inf, x))


def test_a_gemm_on_quantised_weights_stays_for_snpe():
    model = parse(
        """(float[1,2] x) => (float[1,2] y) <int8[2,2] q = {1,2,3,4}, float s = {0.5}>
        { w = DequantizeLinear (q, s) y = Gemm (x, w) }""",
        17,
    )
    assert not decompose.analyze(model, "snpe").replaced


def test_also_adds_to_the_limits_that_are_inherited(tmp_path):
    (path := tmp_path / "t.toml").write_text('extends = "snpe"\n[also]\nPad = { max_size = 3 }')
    pad = (
        "(float[%d] x) => (float[?] y) <int64[2] p = {1, 1}, float v = {%d}> { y = Pad (x, p, v) }"
    )
    replaced = [
        bool(decompose.analyze(parse(pad % case), path).replaced)
        for case in [(3, 0), (4, 0), (3, 1)]
    ]
    assert replaced == [False, True, True]


@pytest.mark.parametrize(("depth", "stays"), [(1, False), (2, True)])
def test_rknn_gets_no_outer_product_of_computed_tensors(depth, stays):
    model = parse(
        f"(float[3,{depth}] a, float[{depth},4] b) => (float[3,4] y) {{ y = MatMul (a, b) }}"
    )
    assert bool({"MatMul", "Gemm"} & set(ops_of(decompose.rewrite(model, "rknn")))) == stays


@pytest.mark.parametrize(("target", "keeps"), [("rknn", True), ("snpe", False)])
def test_a_rotary_embedding_keeps_the_sign_without_which_rknn_never_ends(target, keeps):
    model = parse(
        """(float[1,8,64,32] a, float[1,8,64,32] b) => (float[1,8,64,64] y) {
        negated = Neg (b) turned = Concat <axis = 3> (negated, a) y = Mul (turned, sines) }"""
    )
    sines = np.sin(np.arange(4096, dtype=np.float32)).reshape(64, 64)
    model.graph.initializer.append(onnx.numpy_helper.from_array(sines, "sines"))
    assert (len(decompose.rewrite(model, target).graph.node) == 3) == keeps
