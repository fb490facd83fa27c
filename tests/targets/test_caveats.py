"""What a target knows of its device acts: as a limit, or as a caveat where it touches the model."""

import numpy as np
import pytest
from models import assert_same, normal, ops_of, parse

import decompose
from decompose.formats.opening import open_model
from decompose.targets.caveats import caveats_for
from decompose.targets.files import Facts, shipped
from decompose.targets.target import Rules


@pytest.mark.parametrize(
    ("caveat", "told"),
    [
        ("Add is slow.", True),
        ("Arithmetic on int64 is not exact beyond 2**31.", True),
        ("Add of int64 fails.", True),
        ("Relu of int64 fails.", False),
        ("TopK puts the last of equal values first.", False),
        ("None known", False),
    ],
)
def test_a_caveat_is_told_where_one_node_has_what_it_names(caveat, told):
    model = parse(
        "(int64[2] i, float[2] x) => (int64[2] j, float[2] y) { j = Add(i, i) y = Relu(x) }"
    )
    graph = open_model(model).read(Rules("core"))
    assert caveats_for(graph, Facts(caveats=(caveat,))) == [caveat] * told


def test_every_shipped_caveat_names_an_operator_of_its_target():
    caveats = [(rules, text) for rules in map(Rules, shipped()) for text in rules.facts.caveats]
    assert caveats
    assert [text for rules, text in caveats if rules.limits.keys().isdisjoint(text.split())] == []


def test_unequal_batches_are_expanded_for_qualcomms_cpu():
    model = parse("(float[2,1,2,3] x, float[1,3,3,2] w) => (float[2,3,2,2] y) { y = MatMul(x, w) }")
    fitted = decompose.rewrite(model, "snpe-cpu")
    assert model.graph.node[0] not in fitted.graph.node
    assert_same(model, fitted, x=normal(2, 1, 2, 3), w=normal(1, 3, 3, 2))


@pytest.mark.parametrize(
    ("target", "node"),
    [
        ("openvino-myriad", 'Resize<mode = "linear">(x, "", scales)'),
        ("ascend310", "Slice(x, zero, four, last, two)"),
    ],
)
def test_a_form_that_the_vendor_doubts_is_replaced(target, node):
    model = parse(
        f"""(float[1,1,4,4] x) => (float[?,?,?,?] y) <float[4] scales = {{1, 1, 2, 2}},
        int64[1] zero = {{0}}, int64[1] two = {{2}}, int64[1] last = {{3}}, int64[1] four = {{4}}>
        {{ y = {node} }}""",
        13,
    )
    assert [item.op for item in decompose.analyze(model, target).replaced] == [node[:6].strip("(")]
    assert_same(model, decompose.rewrite(model, target), x=normal(1, 1, 4, 4))


LOOKUP = """(float[8,4] x, int64[64] i) => (float[64,4] y) <float[4] k = {0, 0, 0, 0}> {
    t = Add(x, k) y = Gather(t, i) }"""


@pytest.fixture
def dear_sums(tmp_path):
    """It would rather multiply by a one-hot matrix, which spreads an infinity to every row."""
    (path := tmp_path / "t.toml").write_text(
        'extends = "core"\nwithout = ["Gather"]\nfinite_forms = true\ncosts.ReduceSum.node = 1e9'
    )
    return path


@pytest.mark.parametrize(("first", "k"), [(np.inf, 0), (np.nan, 0), (0, -np.inf)])
def test_a_form_for_finite_values_is_not_chosen_where_others_are_seen(first, k, dear_sums):
    feeds = {"x": normal(8, 4), "i": np.arange(64) % 8}
    model = parse(LOOKUP)
    assert "MatMul" in ops_of(decompose.rewrite(model, dear_sums, inputs=feeds))
    feeds["x"][0, 0] = first
    model.graph.initializer[0].float_data[0] = k
    fitted = decompose.rewrite(model, dear_sums, inputs=feeds if first else None)
    assert "MatMul" not in ops_of(fitted)
    assert_same(model, fitted, **feeds)


def test_with_no_other_form_the_model_is_refused(tmp_path):
    (target := tmp_path / "t.toml").write_text(
        'extends = "core"\nwithout = ["Gather"]\navoid = ["gather_by_masked_sum",'
        ' "gather_by_gather_nd", "gather_by_gather_elements"]'
    )
    feeds = {"x": np.full((8, 4), np.inf, np.float32), "i": np.arange(64) % 8}
    with pytest.raises(decompose.UnsupportedError, match="brings infinity"):
        decompose.rewrite(parse(LOOKUP), target, inputs=feeds)
