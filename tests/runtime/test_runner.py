"""A Runner is called as the original is."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import assert_close, normal, parse, run

import decompose
from decompose.ir.interface import KEY

FILTER = """(float[6] x, float limit) => (float[n] y) { kept = Greater(x, limit)
    y = Compress<axis = 0>(x, kept) }"""
POOLED = """(float[1,1,n] x) => (float[1,2,n] y) <float[3] twice = {1, 1, 2}> {
    half = MaxPool<kernel_shape = [2], strides = [2]>(x) back = Resize(half, "", twice)
    y = Concat<axis = 1>(x, back) }"""
RELEASED = Path(__file__).parent.parent / "released"


def test_rows_are_trimmed_by_their_count_and_a_scalar_gets_its_axis():
    feeds = {"x": normal(6), "limit": np.array(0, np.float32)}
    runner = decompose.Runner(decompose.rewrite(parse(FILTER), "rknn", max_detections=6))
    assert_close(runner.run(["y"], feeds)[0], run(parse(FILTER), **feeds)[0])
    assert list(runner(feeds)) == ["y"]


def test_an_input_that_became_a_constant_takes_only_that_value():
    fitted = decompose.rewrite(parse(FILTER), "snpe", max_detections=6, constants={"limit": 0.1})
    runner, x = decompose.Runner(fitted), normal(6)
    assert_close(runner({"x": x, "limit": np.float32(0.1)})["y"], x[x > 0.1])
    with pytest.raises(decompose.DecomposeError, match="'limit' is a constant"):
        runner({"x": x, "limit": np.float32(0.5)})


def test_the_interface_survives_a_second_rewrite():
    once = decompose.rewrite(parse(FILTER), "snpe", max_detections=6)
    twice, x = decompose.rewrite(once, "rknn"), normal(6)
    assert_close(decompose.Runner(twice)({"x": x, "limit": np.float32(0)})["y"], x[x > 0])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": normal(1, 1, 12)}, "n is 12, and the model takes 2 to 10"),
        ({"x": normal(1, 1, 5)}, "does not run with n = 5"),
        ({"x": normal(2, 1, 4)}, r"has the shape \[1, 1, 4\], not \[2, 1, 4\]"),
        ({"x": normal(4)}, "has 3 axes"),
        ({}, "'x' is missing"),
    ],
)
def test_inputs_that_the_model_does_not_answer_for_are_refused(feeds, message):
    runner = decompose.Runner(decompose.rewrite(parse(POOLED), "snpe", max_sizes={"n": 10}))
    with pytest.raises(decompose.DecomposeError, match=message):
        runner(feeds)


def test_another_runtime_gets_the_padded_inputs(tmp_path):
    path, seen = tmp_path / "m.onnx", []
    fitted = decompose.rewrite(parse(POOLED), "snpe", max_sizes={"n": 10}, output=path)
    runner = decompose.Runner(path, execute=lambda x: seen.append(x) or run(fitted, **x))
    assert runner({"x": normal(1, 1, 4)})["y"].shape == (1, 2, 4)
    assert seen[0]["x"].shape == (1, 1, 10) and seen[0]["sizes"].tolist() == [4]


def test_a_model_whose_interface_is_unchanged_stores_none_and_runs():
    fitted = decompose.rewrite(parse("(float[2] x) => (float[2] y) { y = Selu(x) }"), "snpe")
    assert not fitted.metadata_props
    assert decompose.Runner(fitted)({"x": np.zeros(2, np.float32)})["y"].tolist() == [0, 0]


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "upgrade"), ("{", "damaged")])
def test_an_interface_that_cannot_be_read_says_so(text, message):
    onnx.helper.set_model_props(model := parse(POOLED), {KEY: text})
    with pytest.raises(decompose.DecomposeError, match=message):
        decompose.Runner(model)


def test_an_interface_of_format_1_opens():
    stored = json.loads((RELEASED / "interface.json").read_text())
    onnx.helper.set_model_props(model := parse(POOLED), {KEY: json.dumps(stored)})
    runner = decompose.Runner(model, execute=lambda feeds: [np.tile(feeds["x"], (1, 2, 1))])
    assert runner({"x": normal(1, 1, 4)})["y"].shape == (1, 2, 4)
    assert json.loads(json.dumps(runner.interface.as_data())).items() >= stored.items()


def test_a_float_layer_with_weights_in_codes_keeps_its_small_inputs():
    model = parse(
        """(float[1,64] x) => (float[1,64] y) <float step = {0.5}, int8 zero = {0}> {
        w = DequantizeLinear (codes, step, zero) y = MatMul (x, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype=np.int8), "codes"))
    x = np.float32([[1000] + [1] * 63])
    np.testing.assert_allclose(decompose.Runner(model)({"x": x})["y"], x / 2)
