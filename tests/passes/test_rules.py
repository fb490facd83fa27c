"""Patterns that match several nodes."""

import numpy as np
import onnx
import pytest
from models import CORE, assert_same, normal, ops_of, parse, run

import decompose
from decompose import diagnostics
from decompose.authoring import equation
from decompose.testing import check_pattern

GELU = """(float[2,8] x) => (float[2,8] y)
    <float root = {%s}, float one = {1}, float half = {0.5}> {
    a = Div (x, root) e = Erf (a) g = Add (one, e) p = Mul (g, x) y = Mul (p, half) }"""
LAYER_NORM = """(float[2,8] x) => (float[2,8] y) <float two = {2}, float eps = {0.001}> {
    m = ReduceMean <axes = [%d]> (x) d = Sub (x, m) s = Pow (d, two)
    v = ReduceMean <axes = [%d]> (s)
    w = Add (v, eps) r = Sqrt (w) y = Div (d, r) }"""


def test_gelu_is_fused_for_a_target_without_erf():
    model = parse(GELU % 1.4142135, 20)
    result = decompose.rewrite(model, CORE.ops | {"Gelu"})
    assert [node.op_type for node in result.graph.node] == ["Gelu"]
    assert not result.graph.initializer
    assert_same(model, result, x=normal(2, 8))


def test_the_opset_rises_where_only_the_whole_operator_fits():
    assert ops_of(decompose.rewrite(parse(GELU % 1.4142135, 13), ["Gelu"])) == {"Gelu"}


def test_parts_that_the_target_has_are_left_alone():
    model = parse(GELU % 1.4142135, 20)
    assert decompose.rewrite(model, CORE.ops | {"Gelu", "Erf"}, optimize=False) == model


def test_another_constant_is_no_gelu():
    assert "Gelu" not in ops_of(decompose.rewrite(parse(GELU % 1.41, 20), CORE.ops | {"Gelu"}))


@pytest.mark.parametrize(("axes", "fused"), [((-1, -1), True), ((0, 0), True), ((1, 0), False)])
def test_layer_normalization_is_fused_only_where_both_means_agree(axes, fused):
    model = parse(LAYER_NORM % axes, 17)
    result = decompose.rewrite(model, CORE.without("Pow").ops | {"LayerNormalization"})
    assert ("LayerNormalization" in ops_of(result)) == fused
    assert_same(model, result, x=normal(2, 8))


def test_the_caller_can_remove_a_combination_and_keep_a_shared_part():
    @decompose.pattern("Add(a, Neg(b))")
    def subtract(builder, a, b):
        return a - b

    model = parse(
        "(float[3] x, float[3] z) => (float[3] y, float[3] n) { n = Neg (z) y = Add (n, x) }"
    )
    result = decompose.rewrite(model, "core", patterns=[subtract])
    assert [node.op_type for node in result.graph.node] == ["Neg", "Sub"]
    assert_same(model, result, x=normal(3), z=normal(3, seed=1))


def test_an_equation_works_in_both_directions():
    both = [equation("softsign", "Softsign(x)", "Div(x, Add(Abs(x), 1))")]
    whole = parse("(float[3] x) => (float[3] y) { y = Softsign (x) }")
    parts = decompose.rewrite(whole, ["Div", "Add", "Abs"], patterns=both)
    assert ops_of(parts) == {"Div", "Add", "Abs"}
    assert ops_of(decompose.rewrite(parts, ["Softsign"], patterns=both)) == {"Softsign"}


def test_a_wrong_match_is_caught():
    @decompose.pattern("Sqrt(Mul(x, x))")
    def drop_the_sign(b, x):
        return x

    model = parse("(float[8] x) => (float[8] y) { s = Mul (x, x) y = Sqrt (s) }")
    with pytest.raises(decompose.VerificationError):
        decompose.rewrite(model, "core", patterns=[drop_the_sign])


def scaled_conv(outputs="float[1,2,4,4] y", tail="y = Mul (s, c)"):
    model = parse(
        f"""(float[1,2,4,4] x) => ({outputs}) <float[2,1,1] s = {{3, -2}}> {{
            [layer] c = Conv <pads = [1, 1, 1, 1]> (x, w) {tail} }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(2, 2, 3, 3), "w"))
    return model


def test_an_expression_binds_attributes_and_knows_that_mul_commutes():
    result, report = decompose.rewrite(scaled_conv(), "core", return_report=True)
    assert [(node.op_type, node.name) for node in result.graph.node] == [("Conv", "layer")]
    assert [(item.rule, item.count) for item in report.simplified] == [("scale_joins_conv", 1)]
    assert_same(scaled_conv(), result, x=normal(1, 2, 4, 4))


def test_a_result_with_another_reader_is_not_computed_twice():
    both = scaled_conv("float[1,2,4,4] y, float[1,2,4,4] c")
    assert decompose.rewrite(both, "core") == both


@pytest.mark.parametrize("argument", [{"optimize": False}, {"keep": "layer"}, {"keep": "Mul"}])
def test_what_the_target_takes_can_be_left_alone(argument):
    assert decompose.rewrite(scaled_conv(), "core", **argument) == scaled_conv()


def test_a_replacements_scale_is_folded_without_optimize():
    model = scaled_conv(tail="y = Neg (c)")
    result = decompose.rewrite(model, ["Conv", "Mul"], optimize=False)
    assert ops_of(result) == {"Conv"}
    assert_same(model, result, x=normal(1, 2, 4, 4))


def test_equal_nodes_are_shared_and_every_output_keeps_its_name():
    model = parse(
        """(float[4] x) => (float[4] y, float[4] p, float[4] q) {
            a = Exp (x) b = Exp (x) y = Add (a, b) p = Tanh (a) q = Tanh (b) }"""
    )
    result = decompose.rewrite(model, "core")
    assert [node.op_type for node in result.graph.node].count("Exp") == 1
    assert [info.name for info in result.graph.output] == ["y", "p", "q"]
    assert_same(model, result, x=normal(4))


def test_steps_that_cancel_at_an_output_leave_a_model_that_fits():
    model = parse("(float[2,3] x) => (float[2,3] y) { t = Transpose (x) y = Transpose (t) }")
    for target in ("core", ["Transpose"], ["Reshape"]):
        assert_same(model, decompose.rewrite(model, target), x=normal(2, 3))


def test_an_output_that_is_an_input_gets_a_node_of_its_own():
    model = parse("(float[2,3] x) => (float[2,3] y) { y = Identity (x) }")
    result = decompose.rewrite(model, ["Reshape"])
    assert ops_of(result) == {"Reshape"}
    assert_same(model, result, x=normal(2, 3))


def test_an_expression_is_tested_with_no_drawing_function():
    @decompose.pattern("Conv(Pad(x, pads, value=None), w, bias=None, pads=own, **conv)")
    def pad_joins_conv(b, x, pads, value, w, bias, *, own, **conv):
        before, after = pads.value.reshape(2, -1)
        b.only_if(conv["auto_pad"] == "NOTSET" and (value is None or value.value == 0))
        b.only_if(pads.value.min() >= 0 and not (before[:2].any() or after[:2].any()))
        total = np.r_[before[2:], after[2:]] + (own or 0)
        return b.Conv(x, w, bias, pads=total.tolist(), **conv)

    check_pattern(pad_joins_conv, examples=12)
    wrong = decompose.pattern("Transpose(Transpose(x, perm=p), perm=q)")(
        lambda b, x, *, p, q: b.only_if(p and q) or x.transpose(*(q[i] for i in p)) * 2
    )
    with pytest.raises(decompose.VerificationError):
        check_pattern(wrong, examples=12)


def test_a_custom_operator_is_checked_against_its_reference():
    model = parse("(float[8] x) => (float[8] y) { y = my.Cube (x) }", my=1)
    declare = decompose.pattern("my::Cube", reference=lambda x: x**3)
    with pytest.warns(diagnostics.ModelNotRun):
        decompose.rewrite(model, "core", patterns=[declare(lambda b, x: x * x * x)])
    with pytest.raises(decompose.VerificationError, match="replacement of my::Cube"):
        decompose.rewrite(model, "core", patterns=[declare(lambda b, x: x * x)])


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        ("Softsign", "it is too dark"),
        ("Relu", "the target takes those nodes"),
        ("Elu", "the model has no Elu"),
        ("Neg(Relu(x))", "the model has no Neg"),
    ],
)
def test_a_pattern_that_was_never_used_is_reported(op, reason):
    model = parse("(float[8] x) => (float[8] y) { a = Relu (x) y = Softsign (a) }")
    mine = decompose.pattern(op)(lambda b, x: b.require(False, "it is too dark"))
    with pytest.warns(diagnostics.Unused, match=f"was not used: {reason}"):
        decompose.rewrite(model, "core", patterns=[mine])


WHOLE_TENTHS = (np.arange(4096, dtype=np.float32) / 7).reshape(64, 64)


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(x, p) b = Mul(a, q) c = Mul(x, p) d = Mul(c, q) y = Neg(b) z = Floor(d)",
        "a = Mul(x, p) b = Mul(a, q) z = Floor(b) y = Cast<to = 1>(b)",
        "t = Transpose(x) a = Mul(t, p) u = Transpose(a) b = Mul(u, q) z = Floor(b) y = Neg(x)",
    ],
    ids=["a twin", "an output", "after other rules"],
)
def test_what_a_floor_reads_is_never_rounded_anew(body):
    signature = "(float[64,64] x) => (float[64,64] y, float[64,64] z)"
    model = parse(f"{signature} <float p = {{0.7}}, float q = {{10}}> {{ {body} }}")
    result = decompose.rewrite(model, "core", verify=False)
    np.testing.assert_array_equal(*(run(own, x=WHOLE_TENTHS)[1] for own in (model, result)))


def test_operators_that_are_not_known_are_not_shared():
    model = parse("(float[2] x) => (float[2] y) { a = my.Noise(x) b = my.Noise(x) y = Sub(a, b) }")
    model.opset_import.add(domain="my", version=1)
    result = decompose.rewrite(model, ["my::Noise", "Sub"], verify=False)
    assert [node.op_type for node in result.graph.node] == ["Noise", "Noise", "Sub"]


def test_a_constant_is_found_on_either_side():
    body = "a = Mul(p, x) y = Mul(q, a)"
    model = parse(f"(float[2] x) => (float[2] y) <float p = {{2}}, float q = {{3}}> {{ {body} }}")
    assert len(decompose.rewrite(model, "core").graph.node) == 1
