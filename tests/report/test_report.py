"""The report as JSON and as a page."""

import html.parser
import json
import shutil
import subprocess

import onnx
import pytest
from models import ops_of, parse

import decompose

HOSTILE = '<script>document.title="x"</script><img src=x>'


def model():
    graph = "(float[2] x) => (float[2] y) { [one] a = Elu (x) [two] b = Elu (a) y = my.Op (b) }"
    built = parse(graph, my=1)
    built.graph.node[0].name = built.graph.node[2].op_type = HOSTILE
    return built


def tags_of(page):
    found = set()
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag, *dict(attributes)])
    parser.feed(page)
    return found


def test_names_from_the_model_stay_text_and_nothing_is_fetched():
    page = decompose.analyze(model(), "core").to_html()
    assert html.escape(HOSTILE) in page
    assert {"svg", "h1"} <= tags_of(page)
    assert not tags_of(page) & {"script", "img", "link", "src", "href"}


def test_a_refusal_still_writes_the_report_with_every_target(tmp_path):
    with pytest.raises(decompose.UnsupportedError):
        decompose.rewrite(model(), "core", report=tmp_path / "r.json")
    stored = json.loads((tmp_path / "r.json").read_text())
    by_target = {fit["target"]: fit for fit in stored["targets"]}
    assert (by_target["core"]["replaced"], by_target["snpe-cpu"]["replaced"]) == (2, 0)
    assert len(stored["ways_out"]) == 4


def test_the_survey_says_of_each_target_what_analyze_says(tmp_path):
    given = parse("(float[2,5] x) => (int64[2,1] y) { a = Mish (x)  y = ArgMax <axis = 1> (a) }")
    fits = decompose.analyze(given, "core", report=tmp_path / "r.json").targets
    assert {fit.fits for fit in fits} == {True, False}
    for fit in fits:
        own = decompose.analyze(given, fit.target)
        assert (fit.fits, {*fit.blocked}) == (own.fits, {blocker.op for blocker in own.blockers})


def test_the_page_stays_small_for_a_large_model():
    large = parse("(float[2] t0) => (float[2] t5000) { t1 = Elu (t0) }")
    large.graph.node.extend(
        onnx.helper.make_node("Elu", [f"t{i}"], [f"t{i + 1}"]) for i in range(1, 5000)
    )
    page = decompose.analyze(large, "core").to_html()
    assert "And 4,800 more" in page
    assert len(page) < 20_000


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_the_verdict_and_runs_nothing(tmp_path):
    (page := tmp_path / "r.html").write_text(decompose.analyze(model(), "core").to_html())
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert "<title>the model for core</title>" in shown
    assert '<h1 class="no">the model does not fit core: 1 of 3 nodes' in shown


@pytest.mark.parametrize(("keep", "left"), [("two", 1), (["Elu"], 2)])
def test_kept_nodes_stay_and_are_listed(keep, left):
    elus = parse("(float[2] x) => (float[2] y) { [one] a = Elu (x) [two] y = Elu (a) }")
    result = decompose.rewrite(elus, "core", keep=keep)
    assert [node.op_type for node in result.graph.node].count("Elu") == left
    assert ("Exp" in ops_of(result)) == (left == 1)
    assert decompose.analyze(elus, "core", keep=keep).kept == ("one", "two")[-left:]
    with pytest.raises(decompose.DecomposeError, match="Did you mean 'two'"):
        decompose.rewrite(elus, "core", keep=["twoo"])
