"""What a target excludes is gone from the result, whoever wrote the nodes."""

import numpy as np
import pytest
from models import assert_same, normal, ops_of, parse

import decompose

GATES = """(float[1,8] x, float[1,8] z) => (float[1,4] a, float[1,4] b)
    { q = Add (x, z) %s a, b = Split <axis = 1> (s) }"""


def excluding(folder, *entries, base='extends = "core"'):
    (path := folder / "t.toml").write_text(f"{base}\nexclude = {list(entries)}")
    return path


@pytest.mark.parametrize("middle", ["s = Sigmoid (q)", "p = Identity (q) s = Tanh (p)"])
def test_the_users_own_chain_is_broken_for_snpe(middle):
    model = parse(GATES % middle, 14)
    result = decompose.rewrite(model, "snpe")
    assert "Split" not in ops_of(result)
    assert_same(model, result, x=normal(1, 8), z=normal(1, 8, seed=1))


def test_the_same_nodes_in_another_order_stay():
    model = parse(GATES % "s = Relu (q)", 14)
    assert decompose.rewrite(model, "snpe") == model


def test_a_chain_that_a_replacement_completes_is_broken(tmp_path):
    model = parse("(float[4] x) => (float[4] y) { a = Softsign (x) y = Exp (a) }")
    assert "Div" in ops_of(decompose.rewrite(model, "core"))
    result = decompose.rewrite(model, excluding(tmp_path, "Div -> Exp"))
    assert not {"Div", "Exp"} <= ops_of(result)
    assert_same(model, result, x=normal(4))


def test_a_chain_that_nothing_breaks_is_refused(tmp_path):
    target = excluding(tmp_path, "Exp -> Log", base='operators = ["Exp", "Log"]')
    model = parse("(float[4] x) => (float[4] y) { a = Exp (x) y = Log (a) }")
    with pytest.raises(decompose.UnsupportedError, match="fails on Exp -> Log"):
        decompose.rewrite(model, target)


def test_one_node_is_excluded_only_on_its_shape(tmp_path):
    model = parse(
        "(float[4] x, float[5] z) => (float[4] a, float[5] b) { a = Neg (x) b = Neg (z) }"
    )
    report = decompose.analyze(model, excluding(tmp_path, "Neg[5]"))
    assert [group.nodes for group in report.replaced] == [("b",)]


def test_no_two_gathers_of_one_tensor_at_computed_places_reach_rknn():
    model = parse(
        """(float[6,2] d, int64[1] i, int64[1] j) => (float[1,2] y) <int64[1] k = {3}>
        { p = Gather (d, i) q = Gather (d, j) r = Gather (d, k) y = Sum (p, q, r) }""",
        17,
    )
    result = decompose.rewrite(model, "rknn")
    assert [n.input[1] for n in result.graph.node if n.op_type == "Gather"] == ["i", "k"]
    assert_same(model, result, d=normal(6, 2), i=np.array([1]), j=np.array([-2]))


@pytest.mark.parametrize(
    ("entry", "message"),
    [("Add -> Sigmod", "Did you mean 'Sigmoid'"), ("Add(x)", "entries such as"), ("", "such as")],
)
def test_an_entry_that_means_nothing_is_an_error(entry, message, tmp_path):
    with pytest.raises(decompose.DecomposeError, match=message):
        decompose.Target.load(excluding(tmp_path, entry))
