"""What cannot be lowered is named, with the argument that would clear it."""

import json
import re

import pytest
from models import CORE, ops_of, parse

import decompose

DETECTOR = """(float[n,8,4] boxes, float[n,1,8] scores) => (int64[?,3] kept)
    <int64[1] limit = {4}, float[1] overlap = {0.5}> {
    [nms] kept = NonMaxSuppression (boxes, scores, limit, overlap) }"""
PRIVATE = """(float[2] x) => (float[2] y) {
    [one] a = vendor.Secret (x) [two] b = vendor.Secret (a) y = vendor.Other (b) z = Elu (x) }"""


def test_one_error_lists_every_blocker_by_cause():
    with pytest.raises(decompose.UnsupportedError) as raised:
        decompose.rewrite(parse(PRIVATE, vendor=1), "core")
    assert str(raised.value).splitlines()[:4] == [
        "the model does not fit core: 3 of 4 nodes have no lowering.",
        "  vendor::Secret 'one', 'two': core has no vendor::Secret, and it has no pattern.",
        "  vendor::Other 'y': core has no vendor::Other, and it has no pattern.",
        "Ways out:",
    ]
    assert [blocker.nodes for blocker in raised.value.report.blockers] == [("one", "two"), ("y",)]


def test_the_suggested_arguments_clear_the_blockers():
    model = parse(DETECTOR)
    with pytest.raises(decompose.UnsupportedError) as raised:
        decompose.rewrite(model, "snpe")
    shapes = json.loads(re.search(r"shapes=({.*?})", str(raised.value))[1])
    rows = int(re.search(r"max_detections=(\d+)", str(raised.value))[1])
    result = decompose.rewrite(model, "snpe", shapes=shapes, max_detections=rows)
    assert ops_of(result) <= decompose.Target.load("snpe").ops


def test_a_refusal_names_what_the_patterns_need():
    model = parse("(float[2] x) => (float[2] y) { y = LeakyRelu (x) }")
    with pytest.raises(decompose.UnsupportedError, match=r"its patterns need .*Mul"):
        decompose.rewrite(model, ["Abs"])


def test_partial_lowers_the_rest_and_says_what_is_left():
    model = parse("(float[2] x) => (float[2] y) { a = Elu (x) y = vendor.Secret (a) }", vendor=1)
    with pytest.warns(decompose.DecomposeWarning) as caught:
        result = decompose.rewrite(model, "core", partial=True)
    assert ops_of(result) - CORE.ops == {"Secret"}
    messages = "\n".join(str(warning.message) for warning in caught)
    assert "1 of 2 nodes has no lowering" in messages
    assert "the whole model was not checked" in messages


def test_growth_past_the_limit_is_refused_with_the_figure():
    model = parse(
        """(float[10000,1,2] x, float[1,3,2] w, float[1,3,3] r) => (float[10000,1,1,3] y) {
        y = RNN <hidden_size = 3> (x, w, r) }"""
    )
    with pytest.raises(decompose.UnsupportedError, match=r"over the limit of 1,000.\n.*max_nodes="):
        decompose.rewrite(model, "core", max_nodes=1000)


def test_analyze_gives_each_plan_without_raising(tmp_path):
    model = parse("(float[2] x) => (float[2] y) { a = LeakyRelu (x) y = vendor.S (a) }", vendor=1)
    report = decompose.analyze(model, "core", report=tmp_path / "report.json")
    assert not report.fits
    assert [(item.op, item.new_ops) for item in report.replaced] == [
        ("LeakyRelu", {"Mul": 1, "Max": 1})
    ]
    stored = json.loads((tmp_path / "report.json").read_text())
    assert (stored["format"], stored["blockers"][0]["op"]) == (1, "vendor::S")


def test_a_stored_default_can_be_made_constant_as_suggested():
    graph = (
        "(float[6] x, int64[2] s) => (float[?,?] y) <int64[2] s = {2, 3}> { y = Reshape (x, s) }"
    )
    with pytest.raises(decompose.UnsupportedError, match=re.escape('constants={"s": ...}')):
        decompose.rewrite(parse(graph), "snpe")
    result = decompose.rewrite(parse(graph), "snpe", constants={"s": ...})
    assert [info.name for info in result.graph.input] == ["x"]


def test_approximate_is_suggested_only_where_it_works():
    model = parse("(float[2] x, float[2] p) => (float[2] y) { y = Pow (x, p) }")
    assert "approximate=True" in str(decompose.analyze(model, CORE.without("Pow")))
    assert decompose.analyze(model, CORE.without("Pow"), approximate=True).fits
    assert "approximate" not in str(decompose.analyze(model, CORE.without("Pow", "Log")))


@pytest.mark.parametrize(("length", "helps"), [("Abs (n)", True), ("Add (n, found)", False)])
def test_a_constant_is_suggested_only_where_it_would_fix_the_size(length, helps):
    graph = """(float[99,2,2] x, int64[1] n) => (float[?,2,2] y)
        <int64[1] zero = {0}, int64[1] flat = {-1}> {
        row = Reshape (x, flat) found = ArgMax (row) end = %s cut = Slice (x, zero, end)
        y = DFT <axis = 0> (cut) }"""
    assert ('constants={"n"' in str(decompose.analyze(parse(graph % length), "core"))) == helps
