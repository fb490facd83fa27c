"""What a quantiser can win, and what must stay right on inputs that it has not seen."""

import functools
import json
import types

import numpy as np
import onnx
import pytest
from models import normal, ops_of, parse, run
from quantised_models import code_types, coded_ops, error_on, with_weights

import decompose

ANY = ["Conv", "Sigmoid", "Mul", "QuantizeLinear", "DequantizeLinear"]


def correlated(seed, shape, axis):
    """Channels that follow from four causes, as those of real layers do."""
    mixing = normal(4, shape[axis], seed=99)
    causes = normal(*np.delete(shape, axis), 4, seed=seed)
    return np.ascontiguousarray(np.moveaxis(causes @ mixing, -1, axis)) + 1


@pytest.mark.parametrize(
    ("node", "shape", "weights", "axis"),
    [
        ("MatMul (x, w)", (32, 300), (300, 8), 1),
        ("Gemm <transB = 1> (x, w, b)", (32, 64), (8, 64), 1),
        ("Conv <strides = [2, 1], pads = [1, 1, 1, 1]> (x, w, b)", (1, 32, 9, 9), (8, 32, 3, 3), 1),
        ("Conv <group = 2, dilations = [2]> (x, w)", (2, 64, 20), (8, 32, 2), 1),
    ],
)
def test_the_errors_of_weights_cancel(node, shape, weights, axis):
    text = f"(float{list(shape)} x) => (float[{','.join('?' * len(shape))}] y) {{ y = {node} }}"
    w, bias = normal(*weights), normal(8)
    others = tuple(range(1, w.ndim)) if len(w) == 8 else 0
    steps = abs(w).max(others, keepdims=True) / 127
    model, nearest = (
        with_weights(parse(text), w=own, b=bias) for own in (w, np.rint(w / steps) * steps)
    )
    unseen, *samples = [{"x": correlated(seed, shape, axis)} for seed in range(9)]
    result = decompose.rewrite(model, "snpe", quantize="uint16", inputs=samples, optimize=False)
    stored = {tensor.data_type for tensor in result.graph.initializer if tensor.dims[1:]}
    assert stored == {onnx.TensorProto.INT8}
    assert error_on(unseen, model, result) < error_on(unseen, model, nearest) / 2


def weak_spot():
    before, after = (" ".join(f"{p}{n + 1} = Sin ({p}{n})" for n in range(8)) for p in ("a", "b"))
    model = parse(
        f"""(float[16,64] a0) => (float[16,64] b8) <float far = {{200}}> {{ {before}
        [up] high = Add (a8, far) [down] b0 = Sub (high, far) {after} }}"""
    )
    return model, [{"a0": normal(16, 64, seed=n)} for n in range(9)]


def test_only_the_weak_spot_gets_16_bits():
    model, (unseen, *samples) = weak_spot()
    result, report = decompose.rewrite(
        model, "snpe", quantize="uint8", inputs=samples, return_report=True
    )
    assert error_on(unseen, model, result) < 0.05
    assert report.quantised.nodes == {"uint8": 16, "uint16": 2}
    assert (report.quantised.held_out, report.nodes_after) == (2, len(result.graph.node))


def test_a_looser_limit_widens_nothing_and_the_report_shows_where_the_error_is(tmp_path):
    model, samples = weak_spot()
    given = {"quantize": "uint8", "inputs": samples, "max_error": 10}
    assert code_types(decompose.rewrite(model, "snpe", report=tmp_path / "r.json", **given)) == {
        "uint8"
    }
    sources = json.loads((tmp_path / "r.json").read_text())["quantised"]["sources"]
    assert sources["result of Add up"] > 0.9
    decompose.rewrite(model, "snpe", report=tmp_path / "r.html", **given)
    assert "<td>result of Add up</td><td><meter" in (tmp_path / "r.html").read_text()


def test_an_input_beyond_the_samples_has_room_in_16_bits():
    model = parse("(float[64] x) => (float[64] y) { t = Abs (x) y = Add (t, x) }")
    result = decompose.rewrite(model, "snpe", quantize="uint16", inputs={"x": normal(64)})
    assert error_on({"x": normal(64) * 2}, model, result) < 1e-3


def test_values_that_an_activation_ignores_take_no_codes():
    model = parse("(float[4096] x) => (float[4096] y) { y = HardSwish (x) }")
    feeds = {"x": np.minimum(normal(4096) * 100, 3 + normal(4096, seed=1))}
    result = decompose.rewrite(model, "snpe", quantize="uint8", inputs=feeds)
    assert code_types(result) == {"uint8"} and error_on(feeds, model, result) < 0.02


def test_angles_are_right_past_the_positions_of_the_samples():
    model = parse(
        """(float[1,8] x, int64[1,1] position) => (float[1,8] y) {
        at = Cast <to = 1> (position) angles = Mul (at, rates) c = Cos (angles) y = Mul (x, c) }"""
    )
    with_weights(model, rates=np.float32(0.5) ** np.arange(8, dtype=np.float32))
    samples = [{"x": normal(1, 8, seed=n), "position": np.array([[n % 2]])} for n in range(8)]
    result = decompose.rewrite(model, "snpe", quantize="uint16", inputs=samples)
    assert error_on({"x": normal(1, 8), "position": np.array([[77]])}, model, result) < 0.01


def test_a_norm_is_right_on_rows_of_any_size():
    model = parse(
        """(float[8,64] x) => (float[8,64] y) <int64[1] last = {1}, float tiny = {1e-6}> {
        squares = Mul (x, x) mean = ReduceMean (squares, last) safe = Add (mean, tiny)
        root = Sqrt (safe) y = Div (x, root) }"""
    )
    feeds = {"x": normal(8, 64) * np.logspace(-2, 0.5, 8, dtype=np.float32)[:, None]}
    result = decompose.rewrite(model, "snpe", quantize="uint16", inputs=feeds)
    assert "Sqrt" not in coded_ops(result) and error_on(feeds, model, result) < 0.01


def off_on_the_htp(htp, model, result, feeds):
    (want,), (got,) = run(model, **feeds), htp.run(result, feeds)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def swish_layer(height, width):
    model = parse(
        f"""(float[1,32,{height},{width}] x) => (float[1,32,{height},{width}] y) {{
        c = Conv (x, w) s = Sigmoid (c) y = Mul (c, s) }}"""
    )
    return with_weights(model, w=normal(32, 32, 1, 1) / 6), {"x": normal(1, 32, height, width)}


@pytest.mark.parametrize("size", [(8, 8), (10, 10), (12, 40), (20, 8), (20, 20)], ids=str)
def test_swish_in_16_bits_is_right_on_the_htp_at_any_size(size, htp):
    model, feeds = swish_layer(*size)
    result = decompose.rewrite(model, "snpe-htp", quantize="uint16", inputs=feeds)
    assert off_on_the_htp(htp, model, result, feeds) < 0.02


def test_so_is_swish_in_a_model_that_came_quantised(htp):
    model, feeds = swish_layer(10, 10)
    elsewhere = decompose.rewrite(model, ANY, quantize="uint16", inputs=feeds)
    result = decompose.rewrite(elsewhere, "snpe-htp", inputs=feeds)
    assert (
        off_on_the_htp(htp, model, result, feeds)
        < 0.02
        < off_on_the_htp(htp, model, elsewhere, feeds)
    )


@pytest.mark.parametrize("gain", [0, 1e-7])
def test_a_dead_channel_is_right_on_the_htp(gain, htp):
    model = parse("(float[16,32] x) => (float[16,32] y) { y = Gemm (x, w, b) }")
    gains, feeds = np.float32([gain, *[1] * 31]), {"x": normal(16, 32)}
    with_weights(model, w=normal(32, 32, seed=1) * gains, b=normal(32) * gains)
    result = decompose.rewrite(model, "snpe-htp", quantize="uint16", inputs=feeds)
    assert off_on_the_htp(htp, model, result, feeds) < 0.01


def test_so_is_one_in_a_model_that_came_quantised(htp):
    model = parse(
        """(float[16,32] x) => (float[16,32] y) <float s = {0.001}, uint16 z = {32768}> {
        q = QuantizeLinear (x, s, z) a = DequantizeLinear (q, s, z)
        real = DequantizeLinear (w, steps) bias = DequantizeLinear <axis = 0> (b, products)
        sum = Gemm (a, real, bias) p = QuantizeLinear (sum, s, z)
        y = DequantizeLinear (p, s, z) }""",
        21,
    )
    steps, feeds = np.float32([1e-9, *[0.005] * 31]), {"x": normal(16, 32)}
    codes = {"w": np.int8(normal(32, 32) * 30), "b": np.int32(normal(32) * 1e4)}
    with_weights(model, steps=steps, products=steps / 1000, **codes)
    result = decompose.rewrite(model, "snpe-htp", inputs=feeds)
    np.testing.assert_array_equal(run(result, **feeds), run(model, **feeds))
    assert off_on_the_htp(htp, model, result, feeds) < 0.005
    assert off_on_the_htp(htp, model, model, feeds) > 0.1


def test_a_product_of_two_tensors_keeps_16_bits_on_the_htp(htp):
    model = parse(
        "(float[2,16,32] a, float[2,32,16] b) => (float[2,16,16] y) { y = MatMul (a, b) }"
    )
    feeds = {"a": normal(2, 16, 32), "b": normal(2, 32, 16, seed=1)}
    result = decompose.rewrite(model, "snpe-htp", quantize="uint16", inputs=feeds)
    assert off_on_the_htp(htp, model, result, feeds) < 0.002


BY_ONNXRUNTIME = {
    "first factor": ("y = MatMul (w, x)", (16, 16)),
    "stack of weights": ("y = MatMul (x, w)", (1, 16, 16)),
    "norm": ("h = MatMul (x, w) y = LayerNormalization (h, b, b)", (16, 16)),
    "bias": ("h = MatMul (x, w) y = Add (h, b)", (16, 16)),
}


@pytest.mark.parametrize("pairs", [False, True], ids=["codes", "as training leaves them"])
@pytest.mark.parametrize("kind", BY_ONNXRUNTIME)
def test_scales_by_channel_from_onnxruntime_are_right_on_the_htp(kind, pairs, htp, tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    body, shape = BY_ONNXRUNTIME[kind]
    model = parse(f"(float[1,16,16] x) => (float[1,16,16] y) {{ {body} }}")
    model, feeds = with_weights(model, w=normal(*shape), b=normal(16)), {"x": normal(1, 16, 16)}
    reader = types.SimpleNamespace(get_next=functools.partial(next, iter([feeds]), None))
    options = {"per_channel": True, "extra_options": {"AddQDQPairToWeight": pairs}}
    quantization.quantize_static(model, path := tmp_path / "m.onnx", reader, **options)
    result = decompose.rewrite(path, "snpe-htp", inputs=feeds)
    assert off_on_the_htp(htp, onnx.load(path), result, feeds) < 0.04


CODES = np.random.default_rng(0).integers(0, 256, (1536, 16)).astype(np.uint8)
CAME_IN_CODES = {
    "dynamic": """(float[4,1536] x) => (float[4,16] y) <uint8 z = {128}, float s = {0.004}> {
        codes, step, zero = DynamicQuantizeLinear (x) sums = MatMulInteger (codes, w, zero, z)
        real = Cast <to = 1> (sums) both = Mul (step, s) y = Mul (real, both) }""",
    "weights alone": """(float[4,1536] x) => (float[4,16] y) {
        real = DequantizeLinear (w, steps, zeros) y = MatMul (x, real) }""",
    "table": """(int64[4] x) => (float[4,16] y) <uint8 z = {128}, float s = {0.004}> {
        rows = Gather (w, x) real = DequantizeLinear (rows, s, z) y = Tanh (real) }""",
}


@pytest.mark.parametrize("kind", CAME_IN_CODES)
def test_weights_that_came_in_codes_run_on_the_htp(kind, htp):
    model = with_weights(parse(CAME_IN_CODES[kind]), w=CODES, zeros=CODES[0], steps=normal(16) ** 2)
    feeds = {"x": np.array([5, 1500, 0, 77]) if kind == "table" else normal(4, 1536)}
    result = decompose.rewrite(model, "snpe-htp", inputs=feeds)
    assert (
        "MatMulInteger" not in ops_of(result) and off_on_the_htp(htp, model, result, feeds) < 0.02
    )


def test_a_softmax_in_parts_keeps_its_negative_logits():
    model = parse(
        """(float[8,16] x) => (float[8,16] y) <int64[1] last = {1}> {
        e = Exp (x) total = ReduceSum (e, last) y = Div (e, total) }"""
    )
    feeds = {"x": normal(8, 16) * 2.5}
    result = decompose.rewrite(model, "snpe", quantize="uint16", inputs=feeds)
    assert error_on({"x": feeds["x"] / 2}, model, result) < 0.05


def test_an_input_that_became_a_constant_is_no_sample():
    model = parse(
        "(float[64] x, float[1] gain) => (float[64] y) { t = Tanh (x) y = Mul (t, gain) }"
    )
    feeds, constants = {"x": normal(64)}, {"gain": np.float32([3])}
    result = decompose.rewrite(model, "snpe", quantize="uint8", inputs=feeds, constants=constants)
    np.testing.assert_allclose(run(result, **feeds)[0], np.tanh(feeds["x"]) * 3, atol=0.06)


def test_pixels_are_no_counts():
    model = parse(
        """(uint8[4,16] x) => (float[4,8] y) <float most = {255}> {
        real = Cast <to = 1> (x) unit = Div (real, most) y = MatMul (unit, w) }"""
    )
    with_weights(model, w=normal(16, 8))
    result = decompose.rewrite(model, "snpe-htp", quantize="uint8", inputs={"x": CODES[:4]})
    assert coded_ops(result) & {"MatMul", "Gemm"}


@pytest.mark.parametrize(
    ("node", "kind"),
    [
        ("InstanceNormalization (x, scale, bias)", "uint8"),
        ("LayerNormalization (x, scale, bias)", "int8"),
    ],
)
@pytest.mark.parametrize("limit", [0.01, 0.002])
def test_a_widened_norm_runs_on_the_htp(node, kind, limit, htp):
    model = parse(f"(float[1,16,16] x) => (float[1,16,16] y) {{ t = {node} y = Abs (t) }}")
    with_weights(model, scale=normal(16, seed=1), bias=normal(16, seed=2))
    feeds = {"x": normal(1, 16, 16)}
    result = decompose.rewrite(model, "snpe-htp", quantize=kind, inputs=feeds, max_error=limit)
    assert off_on_the_htp(htp, model, result, feeds) < 2 * limit
