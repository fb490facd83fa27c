"""The check's simulation of a device that computes in float16."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import normal, parse, run

import decompose
from decompose.targets.files import Facts
from decompose.verify.device_model import DeviceModel


def warnings_of(model, target="rknn", keep=(), **feeds):
    """`keep` holds a form that would otherwise be repaired."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        decompose.rewrite(model, target, inputs=feeds or None, keep=keep)
    return [str(item.message) for item in caught]


def unary(body, size=64):
    return parse(f"(float[{size}] x) => (float[{size}] y) {{ {body} }}")


ROOT_OF_SQUARE = "[square] s = Mul(x, x) [root] y = Sqrt(s)"


def test_every_node_is_rounded_as_numpy_rounds_it():
    model = unary("k = Constant<value = float {100.03}>() s = Add(x, k) y = Sub(s, k)")
    x, k = normal(64), np.float16(100.03)
    got = run(DeviceModel(model, Facts(computes_in_float16=True)).model, x=x)[0]
    np.testing.assert_array_equal(got, (x.astype(np.float16) + k) - k)


def test_an_overflow_is_named_in_a_model_that_fits_as_it_is():
    (warning,) = warnings_of(unary(ROOT_OF_SQUARE), keep="root", x=np.full(64, 300, np.float32))
    assert "Mul 'square' overflows (it reaches 9e+04), and so the output 'y'" in warning


def test_an_overflow_is_named_beside_a_replacement_and_in_the_report(tmp_path):
    model = unary("[square] s = Mul(x, x) r = Sqrt(s) y = Softsign(r)")
    report = tmp_path / "report.json"
    with pytest.warns(decompose.DecomposeWarning, match="Mul 'square' overflows"):
        decompose.rewrite(model, "rknn", inputs={"x": normal(64) * 300}, keep="Sqrt", report=report)
    assert "Mul 'square' overflows" in report.read_text()


def test_an_overflow_that_heals_is_no_fault():
    assert warnings_of(unary("s = Mul(x, x) y = Tanh(s)"), x=normal(64) * 300) == []


def test_a_variance_that_cancels_is_blamed_on_the_subtraction():
    model = parse(
        """(float[8,64] x) => (float[8,1] y) {
            last = Constant<value = int64[1] {1}>()
            mean = ReduceMean(x, last)   squares = Mul(x, x)
            a = ReduceMean(squares, last)   b = Mul(mean, mean)
            [variance] v = Sub(a, b)   y = Abs(v) }"""
    )
    (warning,) = warnings_of(model, keep="Mul", x=normal(8, 64) + 100)
    assert "Sub 'variance' is off by" in warning


def test_a_tiny_epsilon_is_named():
    model = unary("eps = Constant<value = float {1e-12}>() s = Add(x, eps) y = Log(s)")
    (warning,) = warnings_of(model, "rknn", keep="Log", x=np.zeros(64, np.float32))
    assert "the constant 'eps', which becomes 0 (it is at most 1e-12)" in warning


@pytest.mark.parametrize(
    ("masking", "harmful"),
    [
        ("f = Cast<to = 1>(hidden) b = Mul(f, low) m = Add(x, b)", True),
        ("m = Where(hidden, low, x)", False),
    ],
)
def test_a_huge_mask_is_named_only_where_it_does_harm(masking, harmful):
    model = parse(
        f"""(float[8] x, bool[8] hidden) => (float[8] y) <float low = {{-1e9}}> {{
            {masking} y = Softmax(m) }}"""
    )
    found = warnings_of(model, keep="Mul" * harmful, x=normal(8), hidden=np.arange(8) > 5)
    assert ["the constant 'low', which overflows" in warning for warning in found] == [
        True
    ] * harmful


def test_the_cause_is_found_far_from_the_output_and_harmless_noise_is_passed_over():
    chain = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(40))
    model = unary(
        f"""k = Constant<value = float {{1000}}>()
        far = Add(x, k) near = Sub(far, k) noise = Sub(near, x) same = Add(x, noise)
        exact = Max(x, x) big = Mul(exact, k) [culprit] t0 = Mul(big, k) {chain}
        y = Mul(t40, exact)"""
    )
    (warning,) = warnings_of(model, x=normal(64))
    assert "Mul 'culprit' overflows" in warning


def test_an_index_that_float16_cannot_count_to_is_named():
    model = parse("(int32[4] x) => (int32[4] y) { f = Cast<to = 1>(x) [back] y = Cast<to = 6>(f) }")
    (warning,) = warnings_of(model, x=np.array([1, 2, 2049, 3001], np.int32))
    assert "Cast 'back' differs in 50% of its values" in warning


def test_a_model_in_float16_is_rounded_between_its_nodes():
    model = parse(f"(float16[4] x) => (float16[4] y) {{ {ROOT_OF_SQUARE} }}")
    (warning,) = warnings_of(model, keep="root", x=np.full(4, 300, np.float16))
    assert "Mul 'square' overflows" in warning


def test_settings_and_shape_arithmetic_keep_their_precision():
    model = parse(
        """(float[1,1,1,4098] x) => (float[1,1,1,?] y) <float[4] scales = {1, 1, 1, 0.33334}> {
            y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(
                x, "", scales) }"""
    )
    assert (
        run(DeviceModel(model, Facts(computes_in_float16=True)).model, x=normal(1, 1, 1, 4098))[
            0
        ].shape[3]
        == 1366
    )


def test_external_weights_are_rounded(tmp_path):
    model = unary("[scale] s = Mul(x, w) y = Neg(s)", 512)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(512, 1e5, "f"), "w"))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    assert "the constant 'w', which overflows" in warnings_of(tmp_path / "model.onnx")[0]


@pytest.mark.parametrize(("target", "size"), [("snpe", 3), ("snpe-cpu", 300), ("core", 300)])
def test_there_is_no_warning_without_cause(target, size):
    assert warnings_of(unary(ROOT_OF_SQUARE), target, x=normal(64) * size) == []


def test_near_ties_are_told_only_where_they_change_what_is_picked():
    x = np.array([1, 1.0001, 0], np.float32)
    model = "(float[3] x) => (int64[{0}] y) <int64[1] k = {{{0}}}> {{ v, y = TopK(x, k) }}"
    assert warnings_of(parse(model.format(2)), x=x) == []
    assert "nearly equal values change places" in warnings_of(parse(model.format(1)), x=x)[0]


def test_a_tiny_constant_is_not_blamed_for_damage_that_came_before_it():
    model = unary("e = Constant<value = float {1e-12}>() [square] s = Mul(x, x) y = Add(s, e)")
    (warning,) = warnings_of(model, x=normal(64) * 300)
    assert "Mul 'square' overflows" in warning and "constant" not in warning


def test_a_huge_variance_is_folded_before_it_is_rounded():
    model = parse(
        """(float[4,1] x) => (float[4,1] y) <float[1] one = {1}, float[1] variance = {1e8}> {
            y = BatchNormalization(x, one, one, one, variance) }"""
    )
    assert warnings_of(model, x=normal(4, 1) * 1e4) == []


def test_the_demo_ends_without_a_warning(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "detector.py"
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert "Checked with onnxruntime" in done.stdout
    assert "warning" not in (done.stdout + done.stderr).lower()


SORTED_ROWS = """(float[8] x, float[8,4] table) => (float[8,4] y)
    <int64[1] k = {8}, float m = {%s}> {
    s = Mul (x, m) v, order = TopK (s, k) y = Gather (table, order) }"""


def test_rows_are_excused_for_changing_places_only_after_a_near_tie():
    feeds = {"x": np.float32([1, 1.0001, 2, 3, 4, 5, 6, 7]), "table": normal(8, 4)}
    assert warnings_of(parse(SORTED_ROWS % "1"), **feeds) == []
    assert "overflows" in warnings_of(parse(SORTED_ROWS % "40000"), **feeds)[0]
