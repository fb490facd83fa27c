"""Targets that have no booleans and no integers."""

import numpy as np
import onnx
import pytest
from models import assert_same, normal, ops_of, parse, run

import decompose

OPERATORS = """Abs Add Concat Floor MatMul Max Min Mul Neg ReduceMax ReduceMin Relu Reshape Sign
    Slice Squeeze Sub Unsqueeze""".split()  # noqa: SIM905


@pytest.fixture
def floats(tmp_path):
    path = tmp_path / "floats.toml"
    path.write_text(f'operators = {OPERATORS}\ntypes = ["float32"]\nstatic_shapes = true')
    return path


def model_of(body, result="float[3,4]"):
    constants = "<float half = {0.5}, int64[2] flat = {4, 3}, int64[2] back = {3, 4}>"
    return parse(f"(float[3,4] x, float[3,4] z) => ({result} y) {constants} {{ {body} }}")


@pytest.mark.parametrize(
    "body",
    [
        "c = Less (x, z) y = Where (c, x, half)",
        "a = Greater (x, z) b = LessOrEqual (z, x) n = Not (b) c = Or (a, n) y = Where (c, x, z)",
        "a = Equal (x, z) b = GreaterOrEqual (x, z) c = Xor (a, b) y = Cast <to = 1> (c)",
        "a = Less (x, z) b = Reshape (a, flat) c = Reshape (b, back) y = Cast <to = 1> (c)",
        "i = Cast <to = 7> (x) y = Cast <to = 1> (i)",
        "i = ArgMax <axis = 0, keepdims = 0> (z) g = Gather (x, i) y = MatMul (x, g)",
        "y = Hardmax (x)",
        "y = ThresholdedRelu <alpha = 0.5> (x)",
    ],
)
def test_booleans_and_indices_inside_a_model_become_floats(body, floats):
    model = model_of(body)
    fitted = decompose.rewrite(model, floats)
    assert ops_of(fitted) <= set(OPERATORS)
    inferred = onnx.shape_inference.infer_shapes(fitted).graph.value_info
    assert {info.type.tensor_type.elem_type for info in inferred} == {onnx.TensorProto.FLOAT}
    x, z = (np.round(normal(3, 4, seed=seed) * 4) / 2 for seed in (1, 2))  # with ties
    assert_same(model, fitted, x=x, z=z)


def test_the_report_says_that_a_comparison_holds_for_finite_values(floats):
    report = decompose.analyze(model_of("c = Less (x, z) y = Cast <to = 1> (c)"), floats)
    assert [(item.op, item.finite_only) for item in report.replaced] == [("Less", True)]


def test_a_boolean_output_is_refused_or_else_cast(floats):
    model = model_of("y = Less (x, z)", "bool[3,4]")
    with pytest.raises(decompose.UnsupportedError, match=r"Output 'y': it is bool"):
        decompose.rewrite(model, floats)
    with pytest.warns(decompose.DecomposeWarning):
        partly = decompose.rewrite(model, floats, partial=True)
    feeds = {"x": normal(3, 4), "z": normal(3, 4, seed=1)}
    np.testing.assert_array_equal(run(partly, **feeds), run(model, **feeds))


def test_an_integer_input_is_refused(floats):
    model = parse("(int32[2] i) => (float[2] y) { y = Cast <to = 1> (i) }")
    with pytest.raises(decompose.UnsupportedError, match=r"Input 'i': it is int32"):
        decompose.rewrite(model, floats)


@pytest.mark.parametrize("guard", ["IsNaN (x)", "IsInf (x)", "Equal (x, x)"])
def test_a_guard_against_nan_or_infinity_is_refused(guard, floats):
    with pytest.raises(decompose.UnsupportedError, match="cannot tell NaN"):
        decompose.rewrite(model_of(f"c = {guard} y = Where (c, half, x)"), floats)


def test_integer_arithmetic_that_might_pass_24_bits_is_refused(floats):
    body = "i = Cast <to = 6> (x) p = Mul (i, i) y = Cast <to = 1> (p)"
    with pytest.raises(decompose.UnsupportedError, match="proven to stay within 16,777,216"):
        decompose.rewrite(model_of(body), floats)


def test_large_integers_stay_whole_in_a_partial_rewrite(floats):
    model = parse("(int64[1,2] i) => (int64[2] y) <int64[1] s = {2}> { y = Reshape (i, s) }")
    with pytest.warns(decompose.DecomposeWarning):
        partly = decompose.rewrite(model, floats, partial=True)
    assert run(partly, i=np.array([[2**24 + 1, 123456789]]))[0].tolist() == [2**24 + 1, 123456789]


def test_a_small_float64_is_not_taken_for_false(floats):
    floats.write_text(
        f'operators = {OPERATORS}\ntypes = ["float32", "float64"]\n'
        '[ops.Cast]\ntypes = ["float32", "float64"]\nto = [1, 11]'
    )
    model = parse("(double[1] x) => (float[1] y) { c = Cast <to = 9> (x) y = Cast <to = 1> (c) }")
    with pytest.raises(decompose.UnsupportedError):
        decompose.rewrite(model, floats)


@pytest.mark.parametrize(
    ("more", "graph"),
    [
        (["Cast"], "(uint8[2] x) => (float[2] y) { y = Cast <to = 1> (x) }"),
        (["Cast", "ArgMax"], "(float[2] x) => (float[1] y) { i = ArgMax (x) y = Cast <to=1> (i) }"),
        (["Where"], "(bool[2] x) => (float[2] y) { y = Cast <to = 1> (x) }"),
    ],
)
def test_a_target_that_reads_other_types_keeps_them(more, graph, floats):
    floats.write_text(f'operators = {OPERATORS + more}\ntypes = ["float32"]')
    assert ops_of(decompose.rewrite(parse(graph), floats)) == set(more)


def test_an_extreme_of_integers_is_not_taken_in_floats_where_there_may_be_none(floats):
    floats.write_text('operators = ["Cast", "Add"]\n[ops.ReduceMin]\ntypes = ["float32"]')
    graph = "(bool[%s] x) => (int32[1] y) { c = Cast <to = 6> (x) y = ReduceMin (c) }"
    assert decompose.analyze(parse(graph % "3"), floats).fits
    assert not decompose.analyze(parse(graph % "n"), floats).fits
