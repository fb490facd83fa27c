"""Patterns that match several nodes."""

import pytest
from models import CORE, assert_same, normal, ops_of, parse

import decompose
from decompose.authoring import equation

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
    assert decompose.rewrite(model, CORE.ops | {"Gelu", "Erf"}) == model


def test_another_constant_is_no_gelu():
    assert "Gelu" not in ops_of(decompose.rewrite(parse(GELU % 1.41, 20), CORE.ops | {"Gelu"}))


@pytest.mark.parametrize(("axes", "fused"), [((-1, -1), True), ((0, 0), False), ((1, 0), False)])
def test_layer_normalization_is_fused_only_over_the_last_axes(axes, fused):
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
