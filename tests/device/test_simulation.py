"""The judgement of a simulated device: what is refused, what is blamed, and what is no error."""

import json
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import normal, parse, run

import decompose
from decompose.diagnostics import NoRealSamples
from decompose.targets.files import Facts
from decompose.verify.device_model import DeviceModel


def refusal_of(model, target="rknn", keep=(), **feeds):
    """`keep` holds a form that would otherwise be repaired."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            decompose.rewrite(model, target, inputs=feeds or None, keep=keep)
        except decompose.AccuracyError as error:
            return str(error)
    return ""


def unary(body, size=64):
    return parse(f"(float[{size}] x) => (float[{size}] y) {{ {body} }}")


CANCELS = "k = Constant<value = float {1000}>() [far] s = Add(x, k) [back] y = Sub(s, k)"


def test_a_refusal_gives_the_figure_the_node_and_a_value_that_is_enough(tmp_path):
    model, x, files = unary(CANCELS), normal(64), {"output": tmp_path / "out.onnx"}
    rounded = (x.astype(np.float16) + np.float16(1000)) - np.float16(1000)
    with pytest.raises(decompose.AccuracyError, match="off by 17%") as caught:
        decompose.rewrite(model, "rknn", inputs={"x": x}, report=tmp_path / "r.json", **files)
    assert caught.value.error == pytest.approx(
        np.linalg.norm(rounded - x) / np.linalg.norm(x), 1e-4
    )
    assert caught.value.node == "back"
    assert [path.name for path in tmp_path.iterdir()] == ["r.json"]
    assert json.loads((tmp_path / "r.json").read_text())["refusal"] == str(caught.value)
    enough = float(re.search(r"max_error=(\S+)", str(caught.value))[1])
    _, report = decompose.rewrite(
        model, "rknn", inputs={"x": x}, max_error=enough, return_report=True, **files
    )
    assert (report.simulated.error, report.warnings) == (caught.value.error, ())


def test_generated_inputs_give_a_warning_that_asks_for_real_ones():
    with pytest.warns(NoRealSamples, match="Sub 'back' is off by"):
        decompose.rewrite(unary(CANCELS), "rknn")


def test_an_output_beyond_float16_is_refused():
    said = refusal_of(unary("[square] y = Mul(x, x)"), "rknn", x=np.full(64, 3000, np.float32))
    assert "Mul 'square' overflows (it reaches 9e+06)" in said


def test_every_node_is_rounded_as_numpy_rounds_it():
    model = unary("k = Constant<value = float {100.03}>() s = Add(x, k) y = Sub(s, k)")
    x, k = normal(64), np.float16(100.03)
    got = run(DeviceModel(model, Facts(computes_in_float16=True)).model, x=x)[0]
    np.testing.assert_array_equal(got, (x.astype(np.float16) + k) - k)


def test_settings_and_shape_arithmetic_keep_their_precision():
    model = parse(
        """(float[1,1,1,4098] x) => (float[1,1,1,?] y) <float[4] scales = {1, 1, 1, 0.33334}> {
            y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(
                x, "", scales) }"""
    )
    rounded = DeviceModel(model, Facts(computes_in_float16=True)).model
    assert run(rounded, x=normal(1, 1, 1, 4098))[0].shape[3] == 1366


def test_a_model_in_float16_is_rounded_between_its_nodes():
    model = parse("(float16[4] x) => (float16[4] y) { [square] s = Mul(x, x) y = Sqrt(s) }")
    said = refusal_of(model, keep=("Mul", "Sqrt"), x=np.full(4, 300, np.float16))
    assert "Mul 'square' overflows" in said


def test_an_overflow_that_heals_is_no_error():
    assert not refusal_of(unary("s = Mul(x, x) y = Tanh(s)"), x=normal(64) * 300)


def test_a_variance_that_cancels_is_blamed_on_the_subtraction():
    model = parse(
        """(float[8,64] x) => (float[8,1] y) {
            last = Constant<value = int64[1] {1}>()
            mean = ReduceMean(x, last)   squares = Mul(x, x)
            a = ReduceMean(squares, last)   b = Mul(mean, mean)
            [variance] v = Sub(a, b)   y = Relu(v) }"""
    )
    assert "Sub 'variance' is off by" in refusal_of(model, keep="Mul", x=normal(8, 64) + 100)


def test_a_tiny_epsilon_is_named():
    model = unary("eps = Constant<value = float {1e-12}>() s = Add(x, eps) y = Log(s)")
    said = refusal_of(model, keep="Log", x=np.zeros(64, np.float32))
    assert "the constant 'eps', which becomes 0 (it is at most 1e-12)" in said


@pytest.mark.parametrize(
    ("masking", "harmful"),
    [
        ("f = Cast<to = 1>(hidden) b = Mul(f, low) m = Add(x, b) y = Softmax(m)", True),
        ("m = Where(hidden, low, x) y = Softmax(m)", False),
        ("y = Where(hidden, low, x)", False),
    ],
)
def test_a_huge_mask_is_named_only_where_it_does_harm(masking, harmful):
    model = parse(
        f"(float[8] x, bool[8] hidden) => (float[8] y) <float low = {{-1e9}}> {{ {masking} }}"
    )
    said = refusal_of(model, keep="Mul" * harmful, x=normal(8), hidden=np.arange(8) > 5)
    assert "the constant 'low', which overflows" in said if harmful else not said


def test_a_mask_in_an_output_does_not_hide_the_error_of_the_rest():
    model = parse(
        """(float[64] x, bool[64] hidden) => (float[64] y) <float low = {-1e4}, float k = {2000}> {
            s = Add(x, k) t = Sub(s, k) y = Where(hidden, low, t) }"""
    )
    assert "off by" in refusal_of(model, x=normal(64), hidden=np.arange(64) > 50)


def test_the_cause_is_found_far_from_the_output_and_harmless_noise_is_passed_over():
    chain = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(40))
    model = unary(
        f"""k = Constant<value = float {{1000}}>()
        far = Add(x, k) near = Sub(far, k) noise = Sub(near, x) same = Add(x, noise)
        exact = Max(x, x) big = Mul(exact, k) [culprit] t0 = Mul(big, k) {chain}
        y = Mul(t40, exact)"""
    )
    assert "Mul 'culprit' overflows" in refusal_of(model, x=normal(64))


def test_one_index_that_float16_cannot_count_to_is_an_error():
    model = parse("(int32[4] x) => (int32[4] y) { f = Cast<to = 1>(x) [back] y = Cast<to = 6>(f) }")
    said = refusal_of(model, x=np.array([1, 2, 3, 3001], np.int32))
    assert "Cast 'back' differs in 1 of its 4 values, such as 3000 for 3001" in said


def test_pixels_that_are_off_by_one_are_no_error():
    model = parse(
        """(float[4096] x) => (int8[4096] y) <float k = {37}, float m = {900}> {
            a = Mul(x, k) b = Add(a, m) c = Sub(b, m) y = Cast<to = 3>(c) }"""
    )
    assert not refusal_of(model, x=normal(4096).clip(-3, 3))


def test_external_weights_are_rounded(tmp_path):
    model = unary("[scale] s = Mul(x, w) y = Relu(s)", 512)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(512, 1e5, "f"), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    assert "the constant 'w', which overflows" in refusal_of(tmp_path / "model.onnx", x=normal(512))


@pytest.mark.parametrize(("target", "size"), [("snpe", 3), ("snpe-cpu", 3000), ("core", 3000)])
def test_there_is_no_refusal_without_cause(target, size):
    assert not refusal_of(unary("y = Mul(x, x)"), target, x=normal(64) * size)


def test_a_tiny_constant_is_not_blamed_for_damage_that_came_before_it():
    model = unary("e = Constant<value = float {1e-12}>() [square] s = Mul(x, x) y = Add(s, e)")
    said = refusal_of(model, x=normal(64) * 300)
    assert "Mul 'square' overflows" in said and "constant" not in said


def test_a_huge_variance_is_folded_before_it_is_rounded():
    model = parse(
        """(float[4,1] x) => (float[4,1] y) <float[1] one = {1}, float[1] variance = {1e8}> {
            y = BatchNormalization(x, one, one, one, variance) }"""
    )
    assert not refusal_of(model, "snpe", x=normal(4, 1) * 1e4)


def test_the_demo_ends_without_a_warning(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "detector.py"
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert "Checked with onnxruntime" in done.stdout
    assert "warning" not in (done.stdout + done.stderr).lower()


PICKED_ROWS = """(float[8] x, float[8,4] table) => (float[%d,4] y)
    <int64[1] k = {%d}, float m = {%s}> {
    s = Mul (x, m) e = Exp (s) v, order = TopK (e, k) y = Gather (table, order) }"""
NEARLY_TIED = {"x": np.float32([1, 1.0001, 0.5, 0.4, 0.3, 0.2, 0.1, 0]), "table": normal(8, 4)}


@pytest.mark.parametrize("rows", [1, 8])
def test_a_near_tie_may_change_the_order_and_what_is_picked(rows):
    assert not refusal_of(parse(PICKED_ROWS % (rows, rows, "1")), **NEARLY_TIED)


def test_the_same_rows_in_a_wrong_order_are_an_error():
    feeds = NEARLY_TIED | {"x": NEARLY_TIED["x"][::-1].copy()}
    assert "overflows" in refusal_of(parse(PICKED_ROWS % (8, 8, "60")), **feeds)


def test_many_labels_that_turn_are_an_error_although_each_is_close():
    model = parse("(float[256,4] x) => (int64[256] y) { y = ArgMax<axis=1, keepdims=0>(x) }")
    assert not refusal_of(model, x=normal(256, 4) + 30)
    assert "off by" in refusal_of(model, x=normal(256, 4) + 3000)


def test_a_threshold_excuses_only_what_lies_on_it():
    model = """(float[1] x) => (float[1] y) <float k = {%s}, float at = {0.5}, float low = {-3}> {
        a = Add(x, k) b = Sub(a, k) over = Greater(b, at) y = Where(over, x, low) }"""
    assert not refusal_of(parse(model % 1), x=np.float32([0.5001]))
    assert refusal_of(parse(model % 4000), x=np.float32([0.9]))
