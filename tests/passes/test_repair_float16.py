"""A repair is equal in float32, and right in float16 where the user's own form is not."""

import warnings

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from models import normal, parse, run

import decompose

CONSTANTS = """<float two = {2}, float eps = {1e-5}, float tiny = {1e-10}, float tinier = {1e-12},
    float root = {-0.5}, float one = {1}, float zero = {0}, float least = {-3.4e38},
    float codes = {65535}, int64[1] last = {-1}, int64[2] all = {3, 8}>"""
MEAN = "ReduceMean (%s, last)"
# Each with a size of its input at which float16 fails it.
FORMS = {
    "rms": (f"s = Pow (x, two) m = {MEAN % 's'} e = Add (m, eps) r = Sqrt (e) y = Div (x, r)", 900),
    "rsqrt": (
        f"s = Mul (x, x) m = {MEAN % 's'} e = Add (eps, m) r = Pow (e, root) y = Mul (x, r)",
        900,
    ),
    "layer": (
        f"u = {MEAN % 'x'} d = Sub (x, u) s = Mul (d, d) m = {MEAN % 's'} e = Add (m, tinier)"
        " r = Sqrt (e) y = Div (d, r)",
        1e-4,
    ),
    "moments": (
        f"s = Mul (x, x) m = {MEAN % 's'} u = {MEAN % 'x'} p = Mul (u, u) v = Sub (m, p)"
        " w = Max (v, zero) y = Sqrt (w)",
        900,
    ),
    "variance": ("s = Mul (x, x) y = ReduceMean <keepdims = 0> (s)", 150),
    "hypot": ("z = Neg (x) a = Mul (x, x) b = Pow (z, two) s = Add (a, b) y = Sqrt (s)", 900),
    "spectrum": ("s = Mul (x, x) p = ReduceSum (s, last) e = Add (p, tiny) y = Log (e)", 2e-5),
    "decibels": ("s = Mul (x, x) t = Transpose (s) e = Clip (t, tiny) y = Log (e)", 2e-5),
    "mel": ("s = Pow (x, two) m = MatMul (s, bank) e = Max (m, tiny) y = Log (e)", 900),
    "guarded log": ("r = Relu (x) e = Add (r, tinier) y = Log (e)", 1),
    "normalise": (
        "z = Mul (x, zero) n = ReduceL2 (z, last) c = Clip (n, tinier) w = Expand (c, all)"
        " q = Div (z, w) y = Add (q, x)",
        1,
    ),
    "mask": (
        "b = Greater (x, one) m = Cast <to = 1> (b) h = Mul (m, least)"
        " s = Add (x, h) y = Softmax (s)",
        1,
    ),
    "samples": ("a = Div (x, codes) y = Mul (a, two)", 9000),
}


def model_of(name):
    model = parse(f"(float[3,8] x) => (y) {CONSTANTS} {{ {FORMS[name][0]} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(abs(normal(8, 4)), "bank"))
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("target", ["snpe", "rknn"])
@pytest.mark.parametrize("name", FORMS)
def test_what_float16_spoils_is_repaired_and_listed(name, target):
    model, feeds = model_of(name), {"x": normal(3, 8) * FORMS[name][1]}
    every = [node.op_type for node in model.graph.node]
    with pytest.raises(decompose.AccuracyError):
        decompose.rewrite(model, "snpe-gpu", inputs=feeds, keep=every, max_error=0.05)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        decompose.rewrite(model, target, inputs=feeds)
    assert any(
        "for float16" in line for line in decompose.analyze(model, target, optimize=False).repairs
    )


@pytest.mark.parametrize("name", FORMS)
def test_a_repair_is_equal_in_float32(name, drawing):
    model = model_of(name)
    repaired = decompose.rewrite(model, "snpe", verify=False)

    @seed(drawing["seed"])
    @settings(
        max_examples=drawing["examples"],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 999), st.integers(-8, 8), st.integers(0, 3))
    def check(number, exponent, zero_rows):
        x = normal(3, 8, seed=number) * np.float32(10.0**exponent)
        x[:zero_rows] = 0
        (want,), (got,) = run(model, x=x), run(repaired, x=x)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())

    check()


def test_a_kept_node_and_a_float32_target_get_no_repair():
    assert not decompose.analyze(model_of("hypot"), "snpe", keep="Sqrt").repairs
    assert not decompose.analyze(model_of("hypot"), "core").repairs


def test_a_repair_that_the_target_cannot_run_is_not_made(tmp_path):
    ops = ["Neg", "Mul", "Pow", "Add", "Sqrt"]
    (path := tmp_path / "t.toml").write_text(f"operators = {ops}\ncomputes_in_float16 = true")
    report = decompose.analyze(model_of("hypot"), path)
    assert report.fits and not report.repairs


def test_a_root_that_a_floor_reads_stays_exact():
    model = parse(
        "(float[2] x) => (float[1] y)"
        "{ s = Mul (x, x) t = ReduceSum (s) r = Sqrt (t) y = Floor (r) }"
    )
    assert not decompose.analyze(model, "snpe").repairs


@pytest.mark.parametrize("name", FORMS)
def test_a_repaired_model_needs_no_second_repair(name):
    repaired = decompose.rewrite(model_of(name), "snpe", verify=False)
    assert not decompose.analyze(repaired, "snpe").repairs


def test_distances_between_boxes_do_not_feel_the_offsets_of_their_class():
    """As Ultralytics compares rotated boxes. Near 640, float16 has steps of a half."""
    model = parse(
        """(float[4,1] x, int64[4,1] labels) => (float[4,4] y)
        <float step = {8}, int64[2] row = {1, 4}> {
        real = Cast<to = 1>(labels) offsets = Mul(real, step) moved = Add(x, offsets)
        others = Reshape(moved, row) y = Sub(moved, others) }"""
    )
    feeds = {"x": normal(4, 1) / 4, "labels": np.full((4, 1), 79)}
    fitted, report = decompose.rewrite(model, "snpe", inputs=feeds, return_report=True)
    assert report.simulated.error < 0.002
    np.testing.assert_allclose(run(fitted, **feeds)[0], feeds["x"] - feeds["x"].T, atol=1e-6)
