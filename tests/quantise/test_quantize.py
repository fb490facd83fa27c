"""rewrite(quantize=...), judged on a sample that calibration has not seen."""

import json

import numpy as np
import onnx
import pytest
from models import CORE, normal, ops_of, parse, run
from quantised_models import QDQ, attention, code_types, coded_ops, error_on, sampler, with_weights

import decompose
from decompose.cli.main import main

pytestmark = pytest.mark.filterwarnings("error::decompose.DecomposeWarning", "ignore:in float16")
NO_SAMPLER = decompose.Target.load("snpe").without("GridSample")


@pytest.mark.parametrize(("kind", "limit"), [("uint8", 0.04), ("int8", 0.04), ("uint16", 0.02)])
def test_a_samplers_positions_are_not_rounded(kind, limit):
    model, (unseen, *samples) = sampler()
    result = decompose.rewrite(model, NO_SAMPLER, quantize=kind, inputs=samples)
    onnx.checker.check_model(result, full_check=True)
    assert ops_of(result) <= NO_SAMPLER.ops | QDQ
    assert kind in code_types(result) and "Conv" in coded_ops(result)
    assert error_on(unseen, model, result) < limit
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)


@pytest.mark.parametrize("hidden", [-np.inf, -3.4e38, -1e9, -1e4])
def test_a_mask_leaves_codes_for_the_scores(hidden):
    model, (unseen, *samples) = attention(hidden)
    result = decompose.rewrite(model, "snpe", quantize="uint8", inputs=samples)
    assert {"MatMul", "Add", "Softmax"} <= coded_ops(result)
    assert error_on(unseen, model, result) < 0.06


@pytest.mark.parametrize("kind", ["uint8", "uint16"])
def test_nms_keeps_the_boxes_that_it_kept_in_float(kind):
    model = parse(
        """(float[1,300,4] raw, float[1,1,300] scores) => (int64[n,3] rows)
        <int64[1] most = {5}, float[1] iou = {0.5}, float pixels = {640}> {
        boxes = Mul (raw, pixels) rows = NonMaxSuppression (boxes, scores, most, iou) }"""
    )

    def scene(seed):
        random = np.random.default_rng(seed)
        corners, scores = random.random((1, 300, 2)), random.random((1, 1, 300)) / 2
        scores[0, 0, random.choice(300, 5, replace=False)] = [0.99, 0.9, 0.8, 0.7, 0.6]
        raw = np.concatenate([corners, corners + 0.03], 2)
        return {"raw": np.float32(raw), "scores": np.float32(scores)}

    samples = [scene(seed) for seed in range(4)]
    result = decompose.rewrite(model, "snpe", quantize=kind, inputs=samples, max_detections=5)
    assert kind in code_types(result)
    np.testing.assert_array_equal(run(result, **scene(9))[0], run(model, **scene(9))[0])


def test_rows_that_change_places_are_no_error(tmp_path):
    model = parse(
        """(float[40] scores, float[40,4] boxes) => (float[40,4] y) <int64[1] k = {40}> {
        s = Sigmoid (scores) best, order = TopK (s, k) y = Gather (boxes, order) }"""
    )
    feeds, path = {"scores": normal(40) / 50, "boxes": normal(40, 4, seed=1)}, tmp_path / "r.json"
    with pytest.warns(decompose.diagnostics.DeviceCaveat, match="TopK"):
        result = decompose.rewrite(model, "snpe", quantize="uint8", inputs=feeds, report=path)
    assert error_on(feeds, model, result) > 0.3 and code_types(result) == {"uint8"}
    assert json.loads(path.read_text())["quantised"]["errors"]["y"] < 0.02


def test_a_sum_that_cancels_gets_a_wider_type():
    model = parse(
        """(float[4,64] x) => (float[4,64] y) <float far = {200}> {
        shifted = Add (x, far) back = Sub (shifted, far) y = Tanh (back) }"""
    )
    unseen, *samples = [{"x": normal(4, 64, seed=n)} for n in range(5)]
    result = decompose.rewrite(model, "snpe", quantize="uint8", inputs=samples)
    assert "uint16" in code_types(result)
    assert error_on(unseen, model, result) < 0.05


def test_a_normalisation_is_folded_into_its_convolution():
    model = parse(
        """(float[1,8,6,6] x) => (float[1,8,4,4] y) {
        c = Conv (x, w) y = BatchNormalization (c, scale, bias, mean, variance) }"""
    )
    rows = {name: normal(8, seed=n) for n, name in enumerate(["scale", "bias", "mean"])}
    with_weights(model, w=normal(8, 8, 3, 3), variance=np.exp(normal(8, seed=5)), **rows)
    unseen, *samples = [{"x": normal(1, 8, 6, 6, seed=n)} for n in range(9)]
    result = decompose.rewrite(model, "snpe", quantize="uint8", inputs=samples)
    assert ops_of(result) == {"Conv"} | QDQ
    assert error_on(unseen, model, result) < 0.05


@pytest.mark.parametrize(
    ("node", "turned"),
    [("MatMul (x, w)", False), ("Gemm (x, w, b)", False), ("Gemm <transB = 1> (x, w, b)", True)],
)
def test_a_faint_channel_keeps_its_weights(node, turned):
    weights = normal(32, 16) * np.float32([100, *[1] * 15])
    model = parse(f"(float[8,32] x) => (float[8,16] y) {{ y = {node} }}")
    with_weights(model, w=weights.T if turned else weights, b=normal(16))
    feeds = {"x": normal(8, 32, seed=1)}
    result = decompose.rewrite(model, "snpe", quantize="uint16", inputs=feeds)
    (want,), (got,) = run(model, **feeds), run(result, **feeds)
    np.testing.assert_allclose(got[:, 1:], want[:, 1:], atol=0.2)


def test_a_cure_is_repeated_with_its_layer():
    layers = " ".join(
        f"s{n} = Add (x{n}, far) b{n} = Sub (s{n}, far) x{n + 1} = Neg (b{n})" for n in range(12)
    )
    model = parse(f"(float[4,64] x0) => (float[4,64] x12) <float far = {{200}}> {{ {layers} }}")
    feeds = {"x0": normal(4, 64)}
    result = decompose.rewrite(model, "snpe", quantize="uint8", inputs=feeds)
    assert error_on(feeds, model, result) < 0.05


def test_a_mask_that_no_sample_uses_still_hides():
    model = parse(
        """(float[4,8] x, float[1,8] seen) => (float[4,8] y) <float one = {1}, float far = {-1e4}> {
        hidden = Sub (one, seen) mask = Mul (hidden, far) s = Add (x, mask) y = Softmax (s) }"""
    )
    feeds = {"x": normal(4, 8), "seen": np.ones((1, 8), np.float32)}
    result = decompose.rewrite(model, "snpe", quantize="uint8", inputs=feeds)
    assert error_on(feeds | {"seen": np.float32([[1] * 3 + [0] * 5])}, model, result) < 0.1


def test_masked_scores_have_room_for_higher_ones_than_the_samples_show():
    model = parse(
        """(float[4,4] x) => (float[4,4] y) <float[4] mask = {0, 0, 0, -1e9}> {
        s = Add (x, mask) y = Softmax (s) }"""
    )
    result = decompose.rewrite(model, "snpe-htp", quantize="uint16", inputs={"x": normal(4, 4)})
    assert error_on({"x": 2 * normal(4, 4)}, model, result) < 0.01


def test_a_mask_that_holds_a_bias_hides_higher_scores_than_the_samples_show():
    model = parse(
        """(float[4,4] x) => (float[4,4] y) <float[4] mask = {0, -0.5, -1, -1e9}> {
        s = Add (x, mask) y = Softmax (s) }"""
    )
    x = np.float32([[-9, -9, -9, 9], [9, 0, 0, 0]] * 2)
    result = decompose.rewrite(model, "snpe-htp", quantize="uint16", inputs={"x": x})
    assert run(result, x=2 * x)[0][:, -1].max() < 1e-3


def test_a_state_that_is_always_0_gets_a_warning():
    model = parse("(float[4] x, float[4] state) => (float[4] y) { y = Add (x, state) }")
    with pytest.warns(decompose.DecomposeWarning, match="'state' is 0 in every sample"):
        decompose.rewrite(
            model, "snpe", quantize="uint8", inputs={"x": normal(4), "state": [0] * 4}
        )


def test_a_size_is_not_held_to_that_of_the_samples():
    model = parse(
        """(float[n,8] x) => (float[n,8] y) { t = Tanh (x)
        rows = Shape <end = 1> (x) count = Cast <to = 1> (rows) y = Div (t, count) }"""
    )
    result = decompose.rewrite(model, "openvino", quantize="uint8", inputs={"x": normal(8, 8) * 2})
    assert error_on({"x": normal(32, 8)}, model, result) < 0.02


def test_a_gemm_keeps_its_beta_and_the_result_fits():
    model = parse("(float[4,16] x) => (float[4,8] y) { y = Gemm <beta = 1.5> (x, w, b) }")
    with_weights(model, w=normal(16, 8) / 8, b=normal(8, seed=1))
    for target in ("rknn", "tensorrt-8"):
        result = decompose.rewrite(model, target, quantize="int8", inputs={"x": normal(4, 16)})
        assert error_on({"x": normal(4, 16)}, model, result) < 0.02
        assert str(decompose.analyze(result, target)).endswith("as it is.")


def test_a_body_reads_a_quantised_tensor():
    model = parse(
        """(float[2,8] x, bool k) => (float[2,8] y) { c = Tanh (x) y = If (k) <
        then_branch = t () => (float[2,8] a) { a = Relu (c) },
        else_branch = e () => (float[2,8] b) { b = Neg (c) }> }"""
    )
    feeds = {"x": normal(2, 8), "k": np.array(True)}
    result = decompose.rewrite(model, "tensorrt-8", quantize="int8", inputs=feeds)
    assert "If" in ops_of(result) and error_on(feeds, model, result) < 0.02


def test_a_float16_output_is_scored_as_a_float():
    model = parse("(float[2,64] x) => (float16[2,64] y) { t = Tanh (x) y = Cast <to = 10> (t) }")
    result = decompose.rewrite(model, "snpe", quantize="uint8", inputs={"x": normal(2, 64)})
    assert code_types(result) == {"uint8"}


def test_the_report_gives_our_error_beside_the_plainly_quantised_originals(tmp_path):
    (model, samples), path = attention(-1e9), tmp_path / "report.json"
    result = decompose.rewrite(model, "snpe", quantize="uint8", inputs=samples[0], report=path)
    found = json.loads(path.read_text())["quantised"]
    assert found["errors"]["y"] == pytest.approx(error_on(samples[0], model, result), rel=1e-3)
    assert found["errors"]["y"] < 0.05 and found["plain_errors"]["y"] > 0.3


def test_a_result_that_stays_wrecked_is_refused():
    model = parse(
        """(float[4,64] x) => (float[4,64] y) <float far = {200}> {
        shifted = Add (x, far) y = Sub (shifted, far) }"""
    )
    with pytest.raises(decompose.AccuracyError, match="in uint8, the output 'y' is off by"):
        decompose.rewrite(model, "snpe-dsp", quantize="uint8", inputs={"x": normal(4, 64)})


def test_an_integer_only_target_gets_no_float_node():
    model = parse("(float[1,4,8,8] x) => (float[1,4,8,8] y) { y = Softplus (x) }")
    target = decompose.Target.load("snpe-dsp").without("Softplus")
    unseen, *samples = [{"x": normal(1, 4, 8, 8, seed=n)} for n in range(9)]
    result = decompose.rewrite(model, target, quantize="uint8", inputs=samples)
    assert code_types(result) == {"uint8"} and coded_ops(result) >= ops_of(result) - QDQ
    assert error_on(unseen, model, result) < 0.05


def test_an_integer_only_target_names_what_would_stay_in_float():
    (model, samples), target = sampler(), decompose.Target.load("snpe-dsp").without("GridSample")
    with pytest.raises(decompose.UnsupportedError, match=r"GridSample 'warp'.* only integers"):
        decompose.rewrite(model, target, quantize="uint8", inputs=samples)


def test_the_forms_that_the_htp_gets_wrong_are_avoided():
    model = parse(
        "(float[4,8] x) => (float[4,8] y, float[4,8] z) { y = Reciprocal (x) z = Softmax (x) }"
    )
    feeds = {"x": np.linspace(0.01, 0.1, 32).reshape(4, 8)}
    result = decompose.rewrite(model, "snpe", quantize="uint16", inputs=feeds)
    assert coded_ops(result) >= ops_of(result) - QDQ and "Reciprocal" not in ops_of(result)
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in result.graph.initializer}
    (scores,) = (node.input[0] for node in result.graph.node if node.op_type == "Softmax")
    (source,) = (node for node in result.graph.node if scores in node.output)
    assert stored[source.input[1]] * 65535 == pytest.approx(4, rel=1e-3)


def test_a_symmetric_target_gets_no_zero_points():
    model, samples = attention(-1.0)
    result = decompose.rewrite(model, "tensorrt-8", quantize="int8", inputs=samples)
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in result.graph.initializer}
    zeros = [stored[node.input[2]] for node in result.graph.node if node.op_type in QDQ]
    assert zeros and not any(zero.any() for zero in zeros)


def test_the_quantised_model_is_what_runs_on_the_toolchain(tmp_path):
    (model, samples), path = attention(-1e9), tmp_path / "report.json"
    options = {"quantize": "uint8", "inputs": samples, "on": "onnxruntime", "report": path}
    assert code_types(decompose.rewrite(model, "snpe", **options)) == {"uint8"}
    assert json.loads(path.read_text())["on_toolchain"]["samples"] == 3


def test_the_flag_gives_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, samples = attention(-1e9)
    onnx.save(model, "m.onnx")
    np.savez("x.npz", **samples[0])
    command = "rewrite m.onnx -t snpe --quantize uint8 --inputs x.npz -o q.onnx"
    assert main(command.split()) == 0
    called = decompose.rewrite(model, "snpe", quantize="uint8", inputs=samples[0])
    assert onnx.load("q.onnx") == called


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("snpe", {"quantize": "int4"}, "quantize is uint8 or int8 or uint16"),
        ("snpe", {"inputs": None}, "ranges from real samples"),
        ("snpe", {"inputs": []}, "holds no sample"),
        ("snpe", {"inputs": {"x": np.full((1, 8, 16), np.nan)}}, "sample 1 has NaN in 'x'"),
        ("snpe", {"partial": True}, "a partial model is not quantised"),
        ("snpe-dsp", {"quantize": "uint16"}, "computes on uint8, not on uint16"),
        (CORE.without(*QDQ & CORE.ops), {}, "cannot be quantised to uint8"),
    ],
)
def test_what_cannot_be_quantised_says_why(target, options, message):
    model, samples = attention(-1.0)
    with pytest.raises(decompose.DecomposeError, match=message):
        decompose.rewrite(model, target, **{"quantize": "uint8", "inputs": samples} | options)


def test_nothing_is_quantised_twice():
    model, samples = attention(-1.0)
    once = decompose.rewrite(model, "snpe", quantize="uint8", inputs=samples)
    with pytest.raises(decompose.DecomposeError, match="quantised already"):
        decompose.rewrite(once, "snpe", quantize="uint8", inputs=samples)
