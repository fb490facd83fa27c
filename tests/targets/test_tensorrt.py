"""Forms that the importers of TensorRT 8.6 refuse or misread do not stay."""

import numpy as np
import onnx
import pytest
from models import assert_same, normal, ops_of, parse, run

import decompose

STORED = """<int64[8] cuts = {0,0,-1,1,0,0,1,-1}, int64[8] pads = {0,0,1,1,0,0,1,1}, int64 n = {2},
    float[8] roi = {0,0,0,0,1,1,1,1}, float[4] twice = {1,1,2,2}, float[2] two = {1,2},
    int64[0] none = {}, float[2,1,2,2] k = {1,2,3,4,5,6,7,8}, int64[6] deep = {1,2,2,2,2,2},
    int64[5] volume = {1,2,2,2,4}, int64[5] places = {1,2,2,2,3}, int64[3] line = {1,2,16},
    int64[4] start = {0,0,0,0}, int64[4] end = {1,1,2,2}, int64[1] first = {0},
    int64[1] last = {24}, int64[1] flat = {32}, float[2] mean = {0,1}, float[2] var = {1,3}>"""
REPLACED = [
    "y = Pad (x, cuts)",
    "y = Pow (x, n)",
    "y, m, v = BatchNormalization <training_mode = 1> (x, two, two, mean, var)",
    "r = Reshape (x, deep) y = InstanceNormalization (r, two, two)",
    "r = Reshape (x, line) y = LpPool <kernel_shape = [2]> (r)",
    "y = ConvTranspose <output_shape = [7, 7], strides = [2, 2]> (x, k)",
    "w = Slice (x, start, end) v = Concat <axis = 1> (w, w) y = Conv (x, v)",
    "y = GlobalLpPool <p = 1> (x)",
    "y = ReduceSum (x, none)",
    """v = Reshape (x, volume) f = Reshape (x, flat) s = Slice (f, first, last)
    g = Reshape (s, places) y = GridSample (v, g)""",
]


def model_of(body, opset=17):
    model = parse(f"(float[1,2,4,4] x) => (y) {STORED} {{ {body} }}", opset)
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("body", REPLACED)
def test_the_form_is_replaced(body):
    model = model_of(body, 20 if "GridSample" in body else 17)
    result, report = decompose.rewrite(model, "tensorrt-8", optimize=False, return_report=True)
    assert report.replaced
    assert_same(model, result, 1e-4, x=normal(1, 2, 4, 4))


def test_tensorflows_nearest_is_replaced():
    form = 'nearest_mode = "floor", coordinate_transformation_mode = "tf_half_pixel_for_nn"'
    model = model_of(f"y = Resize <{form}> (x, roi, twice)", 11)
    result = decompose.rewrite(model, "tensorrt-8")
    assert b"tf_half_pixel" not in result.SerializeToString()
    assert_same(model, result, x=normal(1, 2, 4, 4))


def test_trilu_states_its_side():
    (node,) = decompose.rewrite(model_of("y = Trilu (x)"), "tensorrt-8").graph.node
    assert [(item.name, item.i) for item in node.attribute] == [("upper", 1)]


def test_a_part_of_a_shape_is_sliced():
    model = parse("(float[n,c,t] x) => (int64[1] y) { y = Shape <start = 1, end = 2> (x) }", 17)
    result = decompose.rewrite(model, "tensorrt-8")
    assert not any(a.i for n in result.graph.node if n.op_type == "Shape" for a in n.attribute)
    assert run(result, x=normal(2, 3, 4))[0].tolist() == [3]


def test_more_indices_than_data_are_not_scattered_as_they_are():
    model = parse(
        """(float[2] x, int64[3] i, float[3] u) => (float[2] y)
        { y = ScatterElements (x, i, u) }""",
        17,
    )
    assert "ScatterElements" in {
        item.op for item in decompose.analyze(model, "tensorrt-8").replaced
    }


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("(float[3] x) => (float[3] y) { u = Cast <to = 2> (x) y = Cast <to = 1> (u) }", "f"),
        ("(uint8[3] x) => (int32[3] y) { y = Cast <to = 6> (x) }", "B"),
        ("(uint8[3] x) => (bool[3] y) { y = Cast <to = 9> (x) }", "B"),
        ("(int32[3] x) => (uint8[3] y) { m = Mul (x, x) y = Cast <to = 2> (m) }", "i"),
        ("(uint8[3] x) => (uint8[3] y) { a = Add (x, x) y = Mul (a, x) }", "B"),
        ("(uint8[3] x) => (float[3] y) { t = Transpose (x) y = Cast <to = 1> (t) }", "B"),
    ],
)
def test_uint8_is_only_cast_at_the_edges_and_only_with_floats(text, x):
    model = parse(text, 17)
    result = onnx.shape_inference.infer_shapes(decompose.rewrite(model, "tensorrt-8"))
    graph = result.graph
    types = {
        v.name: v.type.tensor_type.elem_type
        for v in (*graph.input, *graph.output, *graph.value_info)
    }
    assert {name for name in types if types[name] == 2} <= {"x", "y"}
    for node in graph.node:
        seen = {types.get(name) for name in (*node.input, *node.output)}
        assert 2 not in seen or (node.op_type, seen) == ("Cast", {1, 2})
    assert_same(model, result, x=np.array([0, 7.5, 200]).astype(x))


@pytest.mark.parametrize("operator", ["inverse", "linalg_inv"])
def test_pytorchs_inverse_exchanges_rows(operator):
    model = parse(
        f"""(float[2,2] x) => (float[2,2] y)
        {{ y = org.pytorch.aten.ATen <operator = "{operator}", overload_name = ""> (x) }}""",
        17,
    )
    model.opset_import.add(domain="org.pytorch.aten", version=1)
    result = decompose.rewrite(model, "tensorrt-8")
    assert "ATen" not in ops_of(result)
    np.testing.assert_allclose(
        run(result, x=np.float32([[0, 2], [4, 0]]))[0], [[0, 0.25], [0.5, 0]]
    )


def test_an_integer_exponent_keeps_its_last_bit():
    model = parse("(float[3] x, int32[3] n) => (float[3] y) { y = Pow (x, n) }", 17)
    result = decompose.rewrite(model, "tensorrt-8")
    got = run(result, x=np.float32([-1, -2, 0]), n=np.int32([2**24 + 1, -3, -1]))
    assert got[0].tolist() == [-1, -0.125, np.inf]
