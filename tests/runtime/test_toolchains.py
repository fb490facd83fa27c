"""Running models on toolchains: the child process, `verify --on`, and the shipped targets."""

import json
import shlex
import sys

import numpy as np
import onnx
import pytest
from models import normal, ops_of, parse, run

import decompose
from decompose.cli.main import main
from decompose.runtime.child import Crashed, Refused
from decompose.runtime.toolchain import Toolchain

CHAIN = """(float[2,3] x) => (float[2,3] y) {
    [first] a = Abs (x)
    [second] b = Sigmoid (a)
    [third] c = Add (b, x)
    [fourth] y = Neg (c)
}"""
# A runtime with one faulty kernel.
FAULTY = """
import sys, numpy, onnx, onnx.reference
model = onnx.load(sys.argv[1])
for node in model.graph.node:
    node.op_type = node.op_type.replace("Sigmoid", "Tanh")
results = onnx.reference.ReferenceEvaluator(model).run(None, dict(numpy.load(sys.argv[2])))
numpy.savez(sys.argv[3], **{o.name: r for o, r in zip(model.graph.output, results)})
"""


def converter(op, reaction):
    return f"sh -c 'if grep -q {op} {{model}}; then {reaction}; fi'"


def unary(op):
    return parse(f"(float[2] x) => (float[2] y) {{ y = {op} (x) }}")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(CHAIN), "model.onnx")


@pytest.mark.parametrize(
    ("reaction", "kind", "message"),
    [
        ("echo no such layer >&2; exit 3", Refused, "exit status 3: no such layer"),
        ("kill -ABRT $$", Crashed, "exit status -6"),
        ("kill -KILL $PPID", Crashed, "crashed"),
        ("sleep 600", Crashed, "no answer in 5 seconds"),
    ],
)
def test_the_next_model_runs_after_a_failure(reaction, kind, message):
    with Toolchain(f"command:{converter('Tanh', reaction)}", timeout=5) as toolchain:
        with pytest.raises(Refused, match=message) as failure:
            toolchain.run(unary("Tanh"), {"x": normal(2)})
        assert failure.type is kind
        assert toolchain.run(unary("Relu"), {"x": normal(2)}) is None


def test_verify_names_the_first_wrong_node(tmp_path, capsys):
    (tmp_path / "faulty.py").write_text(FAULTY)
    command = f"{shlex.quote(sys.executable)} faulty.py {{model}} {{inputs}} {{outputs}}"
    assert main(["verify", "model.onnx", "--command", command, "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert found["node"] == "second"
    assert "is wrong on the model, first at Sigmoid" in found["error"]


def test_verify_names_the_first_refused_node(capsys):
    assert main(["verify", "model.onnx", "--command", converter("Add", "exit 1")]) == 1
    assert "refuses the model, first at Add 'third'" in capsys.readouterr().err


def test_verify_says_when_a_command_only_converts(capsys):
    assert main(["verify", "model.onnx", "--command", "true {model}"]) == 0
    printed = capsys.readouterr().out
    assert "no result was compared" in printed
    assert "Checked" not in printed


def test_verify_compares_two_models_and_runs_the_second(capsys):
    target = decompose.Target.load("opencv").without("Sigmoid")
    decompose.rewrite("model.onnx", target, output="fitted.onnx")
    assert main(["verify", "model.onnx", "fitted.onnx", "--on", "opencv"]) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert "onnxruntime" in first
    assert "OpenCV" in second


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give a second model"),
        (["--on", "opencb"], "Did you mean 'opencv'"),
        (["--on", "onnxruntime:abacus"], "no provider 'abacus'"),
        (["--on", "opencv", "--python", "no-such-python"], "does not start in no-such-python"),
        (["--on", "opencv", "--timeout", "0"], "positive number"),
        (["--command", "true"], "must hold {model}"),
        (["--command", "no-such-converter {model}"], "no program 'no-such-converter'"),
    ],
)
def test_bad_usage_is_explained(flags, message, capsys):
    assert main(["verify", "model.onnx", *flags]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("target", ["openvino-myriad", "rknn", "opencv"])
def test_a_spatial_transformer_fits_and_runs_in_opencv(target):
    model = parse(
        """(float[1,4,8,8] x, float[1,2,3] theta) => (float[1,4,8,8] y)
        <int64[4] size = {1, 4, 8, 8}>
        { grid = AffineGrid (theta, size) y = GridSample (x, grid) }""",
        opset=20,
    )
    feeds = {"x": normal(1, 4, 8, 8), "theta": normal(1, 2, 3)}
    fitted = decompose.rewrite(model, target)
    assert ops_of(fitted) <= decompose.Target.load(target).ops
    with Toolchain("opencv") as toolchain:
        np.testing.assert_allclose(toolchain.run(fitted, feeds), run(model, **feeds), atol=1e-4)
