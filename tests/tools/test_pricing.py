"""Costs are recovered from estimates, and shown as estimates."""

import json
import random

import onnx
import pytest
from models import ops_of, parse

import decompose
from decompose.cli.main import main
from decompose.runtime.toolchain import Estimate
from decompose.tools.bench.estimating import Estimates, Row
from decompose.tools.probe.pricing import Priced, fitted_costs

SAMPLER = """(float[1,64,32,32] x, float[1,32,32,2] g) => (float[1,64,32,32] y)
    { %s y = GridSample (image, g) }"""


def test_the_costs_behind_the_estimates_are_recovered():
    true = {
        ("Add", "node"): 3000,
        ("Add", "element"): 0.5,
        ("Gather", "node"): 9000,
        ("Gather", "row"): 200,
    }
    chance, plans = random.Random(0), []
    for _ in range(200):
        amounts = {key: 10 ** chance.uniform(0, 1 if key[1] == "node" else 5) for key in true}
        plans.append(Priced("", amounts, round(sum(true[k] * amounts[k] for k in true)), 0, 0))
    table = fitted_costs(plans)
    assert {(op, name): table[op][name] for op, name in true} == pytest.approx(true, rel=0.1)


@pytest.mark.parametrize(("target", "gathers"), [("snpe", False), ("rknn", False), ("core", True)])
def test_an_npu_samples_without_gather_and_the_report_says_what_that_needs(target, gathers):
    model = parse(SAMPLER % "image = Relu (x)", 17)
    assert ("Gather" in ops_of(decompose.rewrite(model, target, verify=False))) == gathers
    assert decompose.analyze(model, target).replaced[0].finite_only != gathers


def test_an_image_that_can_hold_infinity_is_still_gathered():
    model = parse(SAMPLER % "image = Log (x)", 17)
    assert "Gather" in ops_of(decompose.rewrite(model, "snpe", verify=False))


def test_a_replacement_that_dominates_is_named_with_a_way_out():
    (note,) = decompose.analyze(parse(SAMPLER % "image = Relu (x)", 17), "snpe").costly
    assert "'y' is estimated at" in note and "decompose split" in note
    small = parse("(float[64] x) => (float[64] y) { a = Relu (x) b = Exp (a) y = Sum (b, x, a) }")
    assert not decompose.analyze(small, "core").costly


def test_estimates_are_marked_as_such_in_the_table_the_plot_and_the_json():
    row = Row("GridSample", Estimate(1000), Estimate(2500, unpriced=2))
    found = Estimates("snpe", "a compiler", "cycles", Row("m.onnx", None, row.after), (row,))
    assert "as estimated by a compiler" in found.table()
    assert found.table().splitlines()[-1].split() == [
        "GridSample",
        "1,000",
        "2,500",
        "(2",
        "unpriced)",
        "2.50",
    ]
    assert "nothing ran" in found.plot()
    assert json.loads(found.to_json())["operators"][0]["after"]["unpriced"] == 2


def test_a_toolchain_that_tells_no_costs_is_refused_at_once(tmp_path, capsys):
    onnx.save(parse(SAMPLER % "image = Relu (x)", 17), path := tmp_path / "m.onnx")
    assert main(["bench", str(path), "-t", "core", "--on", "opencv"]) == 2
    assert "tells no costs, as htp and rknn do" in capsys.readouterr().err
