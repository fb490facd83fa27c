"""Forms that the HTP refuses or gets wrong as they are written, with their right values."""

import numpy as np
import onnx
import pytest
from models import normal, ops_of, parse, run

import decompose

I4, I8, F4 = np.int32, np.int64, np.float32
ROWS = F4([[1, 2], [3, 4], [5, 6]])
CUT = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}"
# The graph, its inputs, and its result.
REPAIRED = {
    "pixels": (
        "(uint8[1,3] x) => (float[3,1] y) { t = Transpose(x) y = Cast<to = 1>(t) }",
        {"x": np.uint8([[0, 7, 255]])},
        [[0], [7], [255]],
    ),
    "audio": (
        f"(int16[2] x) => (float[1,2] y) <{CUT}> {{ u = Unsqueeze(x, zero) y = Cast<to = 1>(u) }}",
        {"x": np.int16([-2000, 3])},
        [[-2000, 3]],
    ),
    "int8": (
        "(int8[1,2] x) => (float[2,1] y) { t = Transpose(x) y = Cast<to = 1>(t) }",
        {"x": np.int8([[-128, 127]])},
        [[-128], [127]],
    ),
    "low bits": (
        "(int32[3] x) => (uint8[3] y) { y = Cast<to = 2>(x) }",
        {"x": I4([-1, 5, 257])},
        [255, 5, 1],
    ),
    "truth": (
        "(int32[3] x) => (int32[3] y) { b = Cast<to = 9>(x) y = Cast<to = 6>(b) }",
        {"x": I4([-3, 0, 256])},
        [1, 0, 1],
    ),
    "truncation": (
        "(float[2] x) => (int64[2] y) { i = Cast<to = 6>(x) y = Cast<to = 7>(i) }",
        {"x": F4([0.75, -1.5])},
        [0, -1],
    ),
    "int64 output": (
        "(float[2] x) => (int64[2] y) { y = Cast<to = 7>(x) }",
        {"x": F4([0.75, -1.5])},
        [0, -1],
    ),
    "halving": (
        "(int32[2] x) => (int32[2] y) <int32 k = {2}> { y = Div(x, k) }",
        {"x": I4([-7, 7])},
        [-3, 3],
    ),
    "negative index": (
        "(float[3,2] x, int32[2] i) => (float[2,2] y) { y = Gather(x, i) }",
        {"x": ROWS, "i": I4([-1, 0])},
        [[5, 6], [1, 2]],
    ),
    "negative element": (
        "(float[3,2] x, int64[1,2] i) => (float[1,2] y) { y = GatherElements(x, i) }",
        {"x": ROWS, "i": I8([[-1, -2]])},
        [[5, 4]],
    ),
    "negative tuple": (
        "(float[3,2] x, int64[1,2] i, float[1] u) => (float[3,2] y) { y = ScatterND(x, i, u) }",
        {"x": ROWS, "i": I8([[-1, -2]]), "u": F4([9])},
        [[1, 2], [3, 4], [9, 6]],
    ),
    "zeros after a cut": (
        f"""(int32[1,4] x) => (int32[1,3] y) <{CUT}, int32[1,1] k = {{0}}> {{
            s = Slice(x, zero, two, one) y = Concat<axis = 1>(s, k) }}""",
        {"x": I4([[1, 2, 3, 4]])},
        [[1, 2, 0]],
    ),
    "empty part": (
        f"""(float[3,2] x) => (float[3,2] y) <{CUT}> {{
            e = Slice(x, zero, zero) c = Concat<axis = 0>(e, x) y = Neg(c) }}""",
        {"x": ROWS},
        -ROWS,
    ),
    "padded axes": (
        """(float[1,2] x) => (float[1,3] y) <int64[2] pads = {1, 0}, int64[1] axes = {1}> {
            y = Pad(x, pads, "", axes) }""",
        {"x": ROWS[:1]},
        [[0, 1, 2]],
    ),
    "constant softmax": (
        "(float[1,2] x) => (float[1,2] y) <float[1,2] k = {3, 3}> { s = Softmax(k) y = Mul(x, s) }",
        {"x": ROWS[:1]},
        [[0.5, 1]],
    ),
}


@pytest.mark.parametrize("target", ["snpe", "snpe-htp"])
@pytest.mark.parametrize("name", REPAIRED)
def test_the_repair_is_right_on_the_emulator(name, target, htp):
    graph, feeds, want = REPAIRED[name]
    fitted = decompose.rewrite(parse(graph), target, inputs=feeds)
    np.testing.assert_array_equal(run(fitted, **feeds)[0], want)
    np.testing.assert_allclose(htp.run(fitted, feeds)[0], want, rtol=1e-6)


def test_an_index_that_is_proven_not_negative_is_left_alone():
    model = parse(
        "(float[3,2] x) => (float[2,2] y) { i = ArgMax<keepdims = 0>(x) y = Gather(x, i) }"
    )
    assert decompose.rewrite(model, "snpe") == model


def test_the_indices_that_a_pattern_computes_are_not_wrapped():
    model = parse(
        """(float[1,64,32,32] x, float[1,9,9,2] g) => (float[?,?,?,?] y) {
            y = GridSample<mode = "nearest">(x, g) }""",
        20,
    )
    report = decompose.analyze(model, "snpe")
    assert "Gather" in ops_of(decompose.rewrite(model, "snpe", verify=False))
    assert report.repairs == ()


def test_an_output_of_a_type_that_the_device_cannot_give_is_refused():
    model = parse("(int16[2] x) => (int16[2] y) { y = Add(x, x) }")
    with pytest.raises(decompose.UnsupportedError, match="no Cast from int32 to int16"):
        decompose.rewrite(model, "snpe")


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("p = Pad(x, pads) y = Conv(p, w)", [(1, 32, 28, 28), (8, 32, 3, 3)]),
        ("y = Conv<pads = [3, 3, 3, 3]>(x, w)", [(1, 32, 28, 28), (8, 32, 3, 3)]),
        ("y = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(x, w)", [(1, 3, 32, 32), (8, 3, 3, 3)]),
        ("s = Sigmoid(x) p = Pad(s, pads) y = Conv(p, w)", [(1, 12, 16, 16), (8, 12, 2, 2)]),
        (
            "r = Relu(x) p = Pad(r, ends) y = MaxPool<kernel_shape = [2, 2]>(p)",
            [(1, 12, 16, 16), (1,)],
        ),
        ("r = Reshape(x, eights) y = MatMul(r, w)", [(1, 8, 8, 64), (8, 24)]),
    ],
)
def test_wide_pads_and_batches_of_rank_4_are_right(body, shapes, htp):
    x, w = (normal(*shape) for shape in shapes)
    stored = "<int64[8] pads = {0, 0, 3, 3, 0, 0, 3, 3}, int64[4] eights = {8, 8, 8, 8},"
    stored += " int64[8] ends = {0, 0, 0, 0, 0, 0, 1, 1}>"
    model = parse(f"(float{list(x.shape)} x) => (float[?,?,?,?] y) {stored} {{ {body} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    (want,), (got,) = run(model, x=x), htp.run(decompose.rewrite(model, "snpe-htp"), {"x": x})
    np.testing.assert_allclose(got, want, atol=3e-3 * abs(want).max())


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        ("s = Add(x, z)", (1, 16, 64)),
        ("s = Mul(z, x)", (16, 1)),
        ("first = Add(x, z) t = Relu(x) s = Add(first, t)", (16, 64)),
    ],
)
@pytest.mark.parametrize("options", [{}, {"quantize": "uint16"}])
def test_a_norm_is_right_behind_rows_that_a_batch_shares(body, rows, options, htp):
    feeds = {"x": normal(2, 16, 64), "z": normal(*rows)}
    model = parse(
        f"(float[2,16,64] x, float{list(rows)} z) => (float[2,16,64] y)"
        f" {{ {body} y = LayerNormalization(s, scale) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64), "scale"))
    fitted = decompose.rewrite(model, "snpe", inputs=feeds, **options)
    (want,), (got,) = run(model, **feeds), htp.run(fitted, feeds)
    assert np.linalg.norm(got - want) < 0.02 * np.linalg.norm(want)


def test_a_gate_after_its_input_is_no_hard_swish(htp):
    model = parse("(float[1,8,4,4] x) => (float[1,8,4,4] y) { g = HardSigmoid(x) y = Mul(x, g) }")
    feeds = {"x": normal(1, 8, 4, 4) * 3}
    (want,), (got,) = run(model, **feeds), htp.run(decompose.rewrite(model, "snpe"), feeds)
    np.testing.assert_allclose(got, want, atol=0.02)


def test_roi_align_of_an_old_opset_is_not_shifted(htp):
    model = parse(
        """(float[1,4,9,9] x, float[2,4] boxes) => (float[2,4,3,3] y) <int64[2] image = {0, 0}> {
        y = RoiAlign<output_height = 3, output_width = 3, sampling_ratio = 2>(x, boxes, image) }""",
        11,
    )
    feeds = {"x": normal(1, 4, 9, 9), "boxes": F4([[1, 2, 6, 7], [0.5, 0, 8, 4.5]])}
    (want,), (got,) = run(model, **feeds), htp.run(decompose.rewrite(model, "snpe-htp"), feeds)
    np.testing.assert_allclose(got, want, atol=0.02)


def test_a_softmax_of_a_constant_is_computed_ahead():
    model = parse("(float[100,8] x) => (float[8,100,8] y) { p = Softmax(s) y = MatMul(p, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(8, 100, 100), "s"))
    fitted, x = decompose.rewrite(model, "snpe"), normal(100, 8)
    assert "Softmax" not in ops_of(fitted)
    np.testing.assert_allclose(run(fitted, x=x), run(model, x=x), atol=1e-5)
