"""Learning a target from a toolchain."""

import json
from pathlib import Path

import numpy as np
import pytest
import tomli
from models import normal, parse, run
from onnx.numpy_helper import to_array

import decompose
from decompose.cli.main import main
from decompose.device.verdicts import Judge, Outcome, Tolerance, Trial
from decompose.runtime.child import LATE, Crashed, Refused
from decompose.runtime.toolchain import Toolchain
from decompose.targets.target import Rules
from decompose.targets.vendors import Traits
from decompose.tools.probe.campaign import Plan, probe_toolchain
from decompose.tools.probe.end_to_end import rewritten
from decompose.tools.probe.probes import Probe
from decompose.tools.probe.standard import standard_tests
from decompose.tools.probe.survey import survey
from decompose.verify.device_model import DeviceModel


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def learnt(fault, *ops, draws=12):
    """The target of an onnxruntime whose results `fault(nodes, results)` may spoil."""

    def faulty(model, feeds):
        try:
            results = run(model, **feeds)
        except Exception as error:
            raise Refused(str(error)) from error
        return fault(model.graph.node, results)

    evidence = probe_toolchain("faulty", "1.0", Judge(faulty, Traits()), Plan(ops, draws, 17))
    Path("faulty.toml").write_text(evidence.as_toml())
    return decompose.Target.load("faulty.toml")


def is_kept(graph, target):
    report = decompose.analyze(parse(graph, opset=17), target)
    return report.fits and not report.replaced


def test_an_attribute_that_is_accepted_and_wrong_is_excluded():
    def edge_is_wrong(nodes, results):
        edge = any(attribute.s == b"edge" for node in nodes for attribute in node.attribute)
        return [result + 1 for result in results] if edge else results

    target = learnt(edge_is_wrong, "Pad")
    pad = '(float[3] x) => (float[5] y) <int64[2] p = {1, 1}> { y = Pad <mode = "%s"> (x, p) }'
    assert is_kept(pad % "reflect", target)
    assert not is_kept(pad % "edge", target)


def test_a_pattern_that_is_wrong_only_as_a_whole_is_avoided():
    def bad_fusion(nodes, results):
        ops = [node.op_type for node in nodes]
        return [r + 1 for r in results] if "LeakyRelu" in ops or ops == ["Mul", "Max"] else results

    target = learnt(bad_fusion, "LeakyRelu", "Max", "Mul", "Relu", "Sub", "Neg", "Add", "Min")
    model = parse("(float[3] x) => (float[3] y) { y = LeakyRelu <alpha = 0.1> (x) }", opset=17)
    assert tomli.loads(Path("faulty.toml").read_text())["avoid"]
    fitted, x = decompose.rewrite(model, target), normal(3)
    np.testing.assert_allclose(bad_fusion(fitted.graph.node, run(fitted, x=x)), run(model, x=x))


def test_a_few_refusals_do_not_cost_a_pattern_that_is_mostly_right():
    def avoided_after_refusing(ranks):
        def fault(nodes, results):
            ops = [node.op_type for node in nodes]
            if "Abs" in ops or (ops == ["Sub", "Max"] and results[0].ndim in ranks):
                refused.append(ops)
                raise Refused("no such layer")
            return results

        refused = []
        learnt(fault, "Abs", "Max", "Sub", "Relu", "Add", draws=24)
        assert ["Sub", "Max"] in refused
        return " ".join(tomli.loads(Path("faulty.toml").read_text()).get("avoid", ()))

    assert "float32" not in avoided_after_refusing({3})
    assert "float32" in avoided_after_refusing(range(9))


def test_the_cause_is_sought_after_a_crash_but_not_after_a_timeout():
    def sizes_tried(message):
        def fault(nodes, results):
            if nodes[0].op_type == "HardSigmoid":
                raise Refused("no such layer")
            sizes.add(len(nodes))
            if len(nodes) > 1:
                raise Crashed(message)
            return results

        sizes = set()
        learnt(fault, "HardSigmoid", "Mul", "Add", "Min", "Max", draws=4)
        return sizes

    assert {1} < sizes_tried(f"{LATE} in 60 seconds") < sizes_tried("it died")


def test_a_node_that_passes_nan_through_changes_nothing():
    model, x = parse("(float[2] x) => (float[2] y) { y = Identity (x) }"), np.float32([1, np.nan])
    assert Probe.of(Trial(model, {"x": x}, [x])).changes_nothing
    assert not Probe.of(Trial(model, {"x": x}, [x[::-1]])).changes_nothing


def test_a_pattern_is_avoided_only_for_the_types_that_fail():
    Path("t.toml").write_text(
        'operators = ["Mul"]\navoid = ["neg_by_mul for Neg on float64, int8"]'
    )
    negation = "(%s[2] x) => (%s[2] y) { y = Neg (x) }"
    assert decompose.analyze(parse(negation % ("float", "float")), "t.toml").fits
    with pytest.raises(decompose.UnsupportedError, match="fails on neg_by_mul for float64"):
        decompose.rewrite(parse(negation % ("double", "double")), "t.toml")


def test_an_answer_that_is_wrong_for_some_values_is_not_put_down_to_a_shape():
    def low_values_are_wrong(_, results):
        return [np.where(result < -0.9, 0, result).astype(result.dtype) for result in results]

    assert learnt(low_values_are_wrong, "Tanh", "Sigmoid").ops == {"Sigmoid"}


def test_one_wrong_cast_costs_no_other():
    def saturates(nodes, results):
        return [np.minimum(r, 100) if r.dtype == np.uint8 else r for r in results]

    target = learnt(saturates, "Cast", draws=4)
    assert not is_kept("(int32[2] x) => (uint8[2] y) { y = Cast <to = 2> (x) }", target)
    assert is_kept("(int32[2] x) => (int8[2] y) { y = Cast <to = 3> (x) }", target)
    assert is_kept("(bool[2] x) => (uint8[2] y) { y = Cast <to = 2> (x) }", target)


def test_an_operator_that_loses_infinities_needs_approximate():
    def clamps(_, results):
        return [np.nan_to_num(r, nan=np.nan) if r.dtype == np.float16 else r for r in results]

    target = learnt(clamps, "Cast", draws=4)
    model = parse("(float[2] x) => (float16[2] y) { y = Cast <to = 10> (x) }", opset=17)
    with pytest.raises(decompose.UnsupportedError, match=r"(?s)neither infinite.*approximate=True"):
        decompose.rewrite(model, target)
    assert decompose.rewrite(model, target, approximate=True) == model
    assert is_kept("(float[2] x) => (double[2] y) { y = Cast <to = 11> (x) }", target)


def test_a_comparison_that_holds_for_nan_is_mirrored():
    def greater_is_not_at_most(model, feeds):
        node, known = model.graph.node[0], {t.name: to_array(t) for t in model.graph.initializer}
        if node.op_type != "Greater":
            return run(model, **feeds)
        x, y = ((known | feeds)[name] for name in node.input)
        return [np.asarray(~(x <= y))]

    plan = Plan(["Greater", "Less"], 12, 17)
    target = probe_toolchain("t", "1", Judge(greater_is_not_at_most, Traits()), plan).target()
    graph = "(%s[2] x, %s[2] y) => (bool[2] z) { z = Greater (x, y) }"
    fitted = decompose.rewrite(parse(graph % ("float", "float"), opset=17), target)
    assert [node.op_type for node in fitted.graph.node] == ["Less"]
    assert is_kept(graph % ("int32", "int32"), target)


def test_integers_that_saturate_are_excluded():
    def saturates(model, feeds):
        known = {t.name: to_array(t) for t in model.graph.initializer} | feeds
        operands = [known.get(name) for name in model.graph.node[0].input]
        if model.graph.node[0].op_type != "Add" or operands[0].dtype != np.int16:
            return run(model, **feeds)
        return [np.asarray(np.clip(np.add(*operands, dtype=int), -32768, 32767), np.int16)]

    target = probe_toolchain("t", "1", Judge(saturates, Traits()), Plan(["Add"], 8, 17)).target()
    for shape in ("[2]", "[2,2]", "[2,2,2,2]"):
        graph = f"(T{shape} x) => (T{shape} y) {{ y = Add (x, x) }}"
        assert not is_kept(graph.replace("T", "int16"), target)
        assert is_kept(graph.replace("T", "int32"), target)


def test_integers_divided_as_floats_are_a_fact():
    def in_floats(model, feeds):
        if model.graph.node[0].op_type != "Div":
            return run(model, **feeds)
        x, y = feeds.values()
        return [(x.astype(np.float32) / y.astype(np.float32)).astype(x.dtype)]

    facts = survey(Judge(in_floats, Traits()), 17)
    assert (facts.integers_in_float32, facts.int64_inputs, facts.caveats) == (("Div",), "", ())


def test_a_probe_writes_the_facts_that_a_simulated_device_follows():
    stated = Rules("openvino").facts

    def simulated(model, feeds):
        return run(DeviceModel(model, stated).model, **feeds)

    evidence = probe_toolchain("t", "1", Judge(simulated, Traits()), Plan(["Neg"], 2, 17))
    Path("t.toml").write_text(evidence.as_toml())
    found = Rules("t.toml").facts
    integers = ("int64_inputs", "int64_constants", "integer_results", "integers_in_float32")
    for key in (*integers, "float64_in_float32", "wrong_values"):
        assert repr(getattr(found, key)) == repr(getattr(stated, key))


def test_the_usual_form_of_an_operator_is_found_among_refusals(monkeypatch):
    # With Resize alone, the search for each of the standard's forms must fail, which is slow.
    monkeypatch.setattr("decompose.tools.probe.campaign.standard_tests", dict)

    def only_nearest(nodes, results):
        words = {attribute.s for node in nodes for attribute in node.attribute}
        if nodes[0].op_type == "Resize" and not {b"asymmetric", b"floor", b"nearest"} <= words:
            raise Refused("no such layer")
        return results

    form = 'mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "%s"'
    graph = f"""(float[1,2,4,4] x) => (float[1,2,8,8] y) <float[4] s = {{1, 1, 2, 2}}>
        {{ y = Resize <{form}> (x, "", s) }}"""
    target = learnt(only_nearest, "Resize")
    assert is_kept(graph % "floor", target)
    assert not is_kept(graph % "ceil", target)


def test_a_command_is_probed_once_and_its_crashes_are_survived(capsys):
    script = "echo >> calls; grep -q Tanh {model} && kill -ABRT $$; ! grep -q Erf {model}"
    flags = ["--command", f"sh -c '{script}'", "--ops", "erf,Tanh,Relu", "--draws", "2"]
    arguments = ["probe", *flags, "--max-opset", "13", "-o", "mine.toml", "--json"]
    assert main(arguments) == 0
    found, calls = json.loads(capsys.readouterr().out), Path("calls").read_text()
    assert found["ops"] == ["Relu"] == sorted(decompose.Target.load("mine.toml").ops)
    assert found["probes"]["crashed"] and found["probes"]["refused"]
    assert "no result was compared" in found["caveats"][0]
    first = Path("mine.toml").read_text()
    assert main(arguments) == 0
    assert (Path("calls").read_text(), Path("mine.toml").read_text()) == (calls, first)


def test_a_toolchain_that_takes_nothing_writes_no_target(capsys):
    assert main(["probe", "--command", "false {model}", "--max-opset", "13", "-o", "t.toml"]) == 2
    assert "not even Add" in capsys.readouterr().err
    assert not Path("t.toml").exists()


def test_opencv_is_probed():
    flags = ["--ops", "Relu,Det", "--draws", "3", "--max-opset", "17"]
    assert main(["probe", "--on", "opencv", *flags, "-o", "cv.toml"]) == 0
    written = tomli.loads(Path("cv.toml").read_text())
    assert (written["evidence"], written["description"][:6]) == ("measured", "OpenCV")
    assert "float32" in written["ops"]["Relu"][0]["types"]


def test_a_sample_of_the_standard_rewritten_for_opencv_is_right_on_opencv():
    target, sample = decompose.Target.load("opencv"), list(standard_tests().items())[::12]
    with Toolchain("opencv") as toolchain:
        judge = Judge(toolchain.run, toolchain.traits)
        before = [judge(trial).outcome for _, trial in sample]
        fitted = {name: rewritten(trial, target) for name, trial in sample}
        after = {name: judge(found[0]).outcome for name, found in fitted.items() if found}
    assert [name for name, outcome in after.items() if outcome is Outcome.WRONG] == []
    right = list(after.values()).count(Outcome.RIGHT)
    assert right > max(before.count(Outcome.RIGHT), 0.85 * len(sample))


@pytest.mark.parametrize(
    ("want", "got", "outcome"),
    [
        (np.float32([1, 2]), np.float32([1, 2.0001]), Outcome.RIGHT),
        (np.float32([1, 2]), np.float32([1, 2.01]), Outcome.WRONG),
        (np.float32([1, 2]), np.float32([1, np.nan]), Outcome.WRONG),
        (np.float32([1, 2]), np.float32([[1, 2]]), Outcome.WRONG),
        (np.int64([1, 2]), np.int32([1, 2]), Outcome.RIGHT),
        (np.int64([1, 2]), np.float32([1, 2.5]), Outcome.WRONG),
        (np.uint8([255]), np.int8([-1]), Outcome.WRONG),
    ],
)
def test_values_and_shapes_are_judged_but_not_the_type_they_come_in(want, got, outcome):
    assert Judge(lambda *_: [got], Traits())(Trial(None, {}, [want])).outcome is outcome


@pytest.mark.parametrize(
    ("want", "got", "outcome"),
    [
        ([np.inf, np.nan], [np.inf, np.nan], Outcome.RIGHT),
        ([np.inf, 1], [np.finfo(np.float32).max, 1], Outcome.WRONG),
        ([np.nan, 1], [0, 1], Outcome.WRONG),
        ([1e-3, 1e-3], [1e-3, 1.005e-3], Outcome.WRONG),
    ],
)
def test_the_standard_allows_no_stand_in_for_infinity_or_nan(want, got, outcome):
    trial = Trial(None, {"x": normal(2)}, [np.float32(want)], Tolerance())
    assert Judge(lambda *_: [np.float32(got)], Traits())(trial).outcome is outcome


@pytest.mark.parametrize(
    ("limit", "taken", "refused"),
    [
        ("Add.min_input_rank = 1", "Add (x, x)", "Add (x, one)"),
        ("Add.variable = ['B']", "Add (one, x)", "Add (x, one)"),
        ("Add.dynamic = false", "Add (x, x)", "Add (open, open)"),
        ("Add.empty = false", "Add (x, x)", "Add (none, none)"),
        ("Add.max_batch = 1", "Add (row, row)", "Add (x, x)"),
        ("Add.kept_axes = 1", "Add (x, row)", "Add (row, x)"),
        ("Add.single = ['B']", "Add (x, one)", "Add (x, row)"),
        ("Add.single_constants = false", "Add (x, row)", "Add (x, one)"),
        ("Add.broadcast = 'channel'", "Add (x, row)", "Add (x, x)"),
        ("Max.max_inputs = 2", "Max (x, x)", "Max (x, x, x)"),
        ("Max.min_inputs = 2", "Max (x, x)", "Max (x)"),
        ("Clip.present = ['max']", "Clip (x, one, one)", "Clip (x, one)"),
        ("Gather.input_values.indices = [0]", "Gather (x, first)", "Gather (x, index)"),
        ("Clip.absent = ['max']", "Clip (x, one)", "Clip (x, one, one)"),
        ("Transpose.absent = ['perm']", "Transpose (x)", "Transpose <perm = [1, 0]> (x)"),
        ("Gather.nonnegative = ['indices']", "Gather (x, first)", "Gather (x, index)"),
        ("Gather.input_types.indices = ['int32']", "Gather (x, index)", "Gather (x, first)"),
    ],
)
def test_each_limit_that_probes_learn(limit, taken, refused):
    Path("t.toml").write_text(f"[ops]\n{limit}")
    graph = """(float[2,3] x, float[1,3] row, float[n,3] open, float[0,3] none, int32[1] index)
        => (float[?,?] y) <float one = {1}, int64[1] first = {0}> { y = %s }"""
    assert is_kept(graph % taken, "t.toml")
    assert not is_kept(graph % refused, "t.toml")


def test_padding_can_be_limited_to_even():
    Path("t.toml").write_text("[ops]\nMaxPool.uneven_pads = false")
    graph = "(float[1,1,4] x) => (float[1,1,?] y) { y = MaxPool <kernel_shape = [3], %s> (x) }"
    assert is_kept(graph % "pads = [1, 1]", "t.toml")
    assert not is_kept(graph % "pads = [0, 1]", "t.toml")


def test_an_empty_output_is_refused_where_the_toolchain_has_none():
    Path("t.toml").write_text('operators = ["Relu"]\nempty_outputs = false')
    with pytest.raises(decompose.UnsupportedError, match="cannot give an empty output"):
        decompose.rewrite(parse("(float[2,0] x) => (float[2,0] y) { y = Relu (x) }"), "t.toml")


def test_a_constant_output_gets_a_node_where_the_toolchain_needs_one():
    Path("t.toml").write_text('operators = ["Max"]\nstored_outputs = false')
    model = parse("(float[2] x) => (float[2] y) <float[2] c = {-1, 2}> { y = Neg (c) }")
    fitted = decompose.rewrite(model, "t.toml")
    assert [node.output for node in fitted.graph.node] == [["y"]]
    np.testing.assert_array_equal(run(fitted, x=normal(2)), [[1, -2]])
