"""The loop, against OpenCV behind a command that plants one fault in it."""

import json
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import pytest
import tomli
from models import CORE, assert_same, normal, ops_of, parse

import decompose
from decompose.cli.main import main

RUNNER = """
import sys
import cv2, numpy as np
model, inputs, outputs = sys.argv[1:]
text = open(model, "rb").read()
has = lambda *ops: all(b'"' + bytes([len(op)]) + op.encode() in text for op in ops)
net = cv2.dnn.readNetFromONNX(model)
for name, array in np.load(inputs).items():
    net.setInput(array, name)
names = net.getUnconnectedOutLayersNames()
results = dict(zip(names, net.forward(names)))
%s
np.savez(outputs, **results)
"""
ZEROS = "results = {name: array * 0 for name, array in results.items()}"
MODEL = """(float[2,8] x, float[2,8] z) => (float[2,8] y) {
    [first] a = Abs (x) [sum] b = Add (a, z) [gate] c = Sigmoid (b) [last] y = Mul (c, x) }"""
FEEDS = {"x": normal(2, 8), "z": normal(2, 8, seed=1)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planted(fault):
    Path("runner.py").write_text(RUNNER % textwrap.dedent(fault))
    return (
        f"command:{sys.executable} {Path('runner.py').resolve()} {{model}} {{inputs}} {{outputs}}"
    )


def test_nodes_that_are_wrong_together_are_found_repaired_and_saved():
    toolchain = planted(f'if has("Add", "Sigmoid", "Abs"): {ZEROS}')
    model = parse(MODEL, 13)
    result = decompose.rewrite(
        model, "core", inputs=FEEDS, on=toolchain, save_target="mine.toml", report="report.json"
    )
    assert not {"Abs", "Add", "Sigmoid"} <= ops_of(result)
    assert_same(model, result, **FEEDS)
    report = json.loads(Path("report.json").read_text())
    finding = report["findings"][0]
    assert (finding["outcome"], finding["nodes"]) == ("wrong", ["first", "sum", "gate"])
    assert ops_of(onnx.parser.parse_model(finding["model"])) == {"Abs", "Add", "Sigmoid"}
    assert report["on_toolchain"]["error"] < 1e-5
    saved = tomli.loads(Path("mine.toml").read_text())
    assert (saved["extends"], saved["exclude"][0]) == ("core", "Abs -> Add -> Sigmoid")
    assert decompose.rewrite(model, "mine.toml").graph.node == result.graph.node


def test_a_node_that_hangs_the_toolchain_is_replaced(capsys):
    onnx.save(parse("(float[2,8] x) => (float[2,8] y) { y = Sigmoid (x) }", 13), "model.onnx")
    np.savez("x.npz", x=FEEDS["x"])
    command = planted('while has("Sigmoid"): __import__("time").sleep(1)').partition(":")[2]
    flags = ["--command", command, "--timeout", "6", "--inputs", "x.npz", "-o", "out.onnx"]
    assert main(["rewrite", "model.onnx", "-t", "core", *flags]) == 0
    assert "crashes on 'y': no answer in 6 seconds" in capsys.readouterr().out
    assert "Sigmoid" not in ops_of(onnx.load("out.onnx"))


def test_a_fault_with_no_way_round_is_an_error_and_writes_no_model():
    model = parse("(float[2,8] x) => (float[2,8] y) { a = Neg (x) [power] y = Exp (a) }", 13)
    toolchain, feeds = planted(f'if has("Exp"): {ZEROS}'), {"x": FEEDS["x"]}
    with pytest.raises(decompose.VerificationError, match="No other form") as caught:
        decompose.rewrite(model, ["Neg", "Exp"], inputs=feeds, on=toolchain, output="out.onnx")
    assert caught.value.node == "power"
    assert not Path("out.onnx").exists()


def test_a_split_leaves_to_the_cpu_what_the_toolchain_cannot_be_made_to_run():
    model = parse("(float[2,8] x) => (float[2,8] y) { a = Neg (x) [power] y = Exp (a) }", 13)
    toolchain, feeds = planted('if has("Exp"): sys.exit("no such layer")'), {"x": FEEDS["x"]}
    chain = decompose.split(model, ["Neg", "Exp"], inputs=feeds, on=toolchain, output="parts")
    assert [part["device"] for part in chain.manifest["parts"]] == ["accelerator", "cpu"]
    assert chain.manifest["findings"][0]["exclude"] == ["Exp[2,8]"]


def test_verify_blames_the_fault_that_reaches_the_outputs(capsys):
    """The Cos is wrong too, and earlier, but only where the Relu after it gives 0 anyway."""
    model = parse(
        """(float[2,8] x) => (float[2,8] y)
        { c = Cos (x) r = Relu (c) [guilty] y = Tanh (r) }""",
        13,
    )
    onnx.save(model, "model.onnx")
    np.savez("x.npz", x=FEEDS["x"] * 3)
    fault = f"""
        if "c" in results: results["c"] = np.where(results["c"] < 0, -9, results["c"])
        if has("Tanh"): {ZEROS}"""
    command = planted(fault).partition(":")[2]
    assert main(["verify", "model.onnx", "--command", command, "--inputs", "x.npz"]) == 1
    assert "first at Tanh 'guilty'" in capsys.readouterr().err


def test_a_command_can_declare_float16():
    onnx.save(parse("(float[2,8] x) => (float[2,8] y) { y = Tanh (x) }", 13), "model.onnx")
    np.savez("x.npz", x=FEEDS["x"])
    command = planted("results['y'] = results['y'].astype('float16')").partition(":")[2]
    verify = ["verify", "model.onnx", "--command", command, "--inputs", "x.npz"]
    assert (main(verify), main([*verify, "--float16"])) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"on": "opencb"}, "Did you mean 'opencv'"),
        ({"on": True}, "named by a string"),
        ({"save_target": "t.toml"}, "name one with on="),
        ({"on": "opencv", "save_target": "t.txt"}, r"written as \.toml"),
        ({"on": "opencv", "partial": True}, "split it instead"),
    ],
)
def test_arguments_that_cannot_work_are_refused(arguments, message):
    with pytest.raises(decompose.DecomposeError, match=message):
        decompose.rewrite(parse(MODEL, 13), CORE, **arguments)


def test_an_interpreter_comes_from_the_toolchains_variable(monkeypatch):
    monkeypatch.setenv("RKNN_PYTHON", "no-such-python")
    with pytest.raises(decompose.DecomposeError, match="does not start in no-such-python"):
        decompose.rewrite(parse(MODEL, 13), "rknn", on="rknn")


def test_a_saved_target_keeps_what_was_taken_out_of_the_one_given():
    target = CORE.without("Sigmoid")
    decompose.rewrite(parse(MODEL, 13), target, inputs=FEEDS, on="opencv", save_target="t.toml")
    assert decompose.Target.load("t.toml").ops == target.ops


def test_a_small_fault_with_no_way_round_is_judged_by_max_error():
    model, feeds = parse("(float[2,8] x) => (float[2,8] y) { y = Exp (x) }", 13), {"x": FEEDS["x"]}
    toolchain = planted("results['y'] = results['y'] * 1.03")
    _, report = decompose.rewrite(model, ["Exp"], inputs=feeds, on=toolchain, return_report=True)
    assert report.on_toolchain.error == pytest.approx(0.03, rel=1e-3)
    assert [finding.nodes for finding in report.findings] == [("y",)]
    with pytest.raises(decompose.AccuracyError, match=r"off by 3%(?s:.*)max_error=0.03"):
        decompose.rewrite(model, ["Exp"], inputs=feeds, on=toolchain, max_error=0.02)


def test_no_max_error_accepts_only_zeros():
    model, feeds = parse("(float[2,8] x) => (float[2,8] y) { y = Exp (x) }", 13), {"x": FEEDS["x"]}
    with pytest.raises(decompose.VerificationError, match="only zeros"):
        decompose.rewrite(model, ["Exp"], inputs=feeds, on=planted(ZEROS), max_error=float("inf"))


def test_a_toolchain_that_picks_a_wrong_label_has_no_near_tie():
    model = parse("(float[1,8] x) => (int64[1] y) { y = ArgMax<axis=1, keepdims=0> (x) }", 13)
    toolchain = planted("results['y'] = results['y'] * 0 + 1")
    x = np.float32([[5, 5 - 1e-5, 0, 1, 2, 3, 4, 0]])
    decompose.rewrite(model, ["ArgMax"], inputs={"x": x}, on=toolchain)
    with pytest.raises(decompose.AccuracyError):
        decompose.rewrite(model, ["ArgMax"], inputs={"x": x - np.eye(8)[1] / 9}, on=toolchain)
