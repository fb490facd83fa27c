"""The command line, as a user types it."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import normal, ops_of, parse, run

import decompose
from decompose.cli.main import main

ROOT = Path(__file__).parents[2]


def model_with(op):
    model = parse(f"(float[n,3] x, float[1] slope) => (float[n,3] y) {{ y = {op} (x, slope) }}")
    model.graph.input[0].name = model.graph.node[0].input[0] = "in/x:0"
    return model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_with("PRelu"), "model.onnx")
    return tmp_path


def test_the_example_detector_fits_and_finds_the_same_boxes(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["detector.py"])
    script = ROOT / "examples" / "detector.py"
    with pytest.raises(SystemExit) as exit_:
        runpy.run_path(str(script), run_name="__main__")
    assert exit_.value.code == 0
    assert set(re.findall(r"\w*NonMax\w*", capsys.readouterr().out)) == {"NonMaxSuppression"}
    original, fitted = (onnx.load(f"out/{n}.onnx") for n in ("detector", "detector.snpe"))
    assert ops_of(fitted) <= decompose.Target.load("snpe").without("LeakyRelu").ops
    image = normal(1, 3, 64, 64, seed=7)
    (want, _), (got, _, count) = run(original, image=image), run(fitted, image=image)
    assert count == [len(want)] != [0]
    np.testing.assert_allclose(got[: len(want)], want, atol=1e-4)


def test_check_exits_with_one_until_the_model_can_fit(capsys):
    assert main(["check", "model.onnx", "-t", "snpe"]) == 1
    assert "--shape in/x:0=1,3" in capsys.readouterr().out
    assert main(["check", "model.onnx", "-t", "snpe", "--shape", "in/x:0=1,3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["fits"]


@pytest.mark.parametrize("shape", ["in/x:0=2,3", "2x3", "in/x:0=[2, 3]", "(2 X 3)"])
def test_shapes_as_people_write_them(shape):
    command = ["rewrite", "model.onnx", "-t", "snpe", "-o", "out.onnx", "--no-verify"]
    assert main([*command, "--shape", shape, "--constant", "slope=0.5"]) == 0
    (given,) = onnx.load("out.onnx").graph.input
    assert [dim.dim_value for dim in given.type.tensor_type.shape.dim] == [2, 3]


@pytest.mark.parametrize(
    "flags", [["s.npz"], ["in/x:0=x.npy", "--inputs", "slope=s.npy"], ["data"]], ids=str
)
def test_samples_as_people_save_them(flags, capsys):
    x, slope = np.ones((2, 3)), np.ones(1)  # float64, as numpy saves by default
    np.savez("s.npz", **{"in/x:0": x, "slope": slope})
    np.save("x.npy", x), np.save("s.npy", slope)
    Path("data/test_data_set_0").mkdir(parents=True)
    for index, array in enumerate((x, slope)):
        onnx.save_tensor(
            onnx.numpy_helper.from_array(array), f"data/test_data_set_0/input_{index}.pb"
        )
    assert (
        main(["rewrite", "model.onnx", "-t", "core", "-o", "o.onnx", "--json", "--inputs", *flags])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["check"]["samples"] == 1


def test_verify_tells_equal_from_different(capsys):
    assert main(["rewrite", "model.onnx", "-t", "core", "-o", "same.onnx"]) == 0
    onnx.save(model_with("Mul"), "other.onnx")
    assert main(["verify", "model.onnx", "same.onnx"]) == 0
    assert main(["verify", "model.onnx", "other.onnx"]) == 1
    assert "first at PRelu 'y'" in capsys.readouterr().err


def test_text_is_written_without_loss_or_not_at_all():
    third = np.float32([1 / 3])
    model = parse("(float[1] x) => (float[1] y) { y = PRelu (x, slope) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(third, "slope"))
    onnx.save(model, "third.onnx")
    status = main(["rewrite", "third.onnx", "-t", "core", "-o", "third.onnxtxt"])
    if "0.33333334" in onnx.printer.to_text(model):
        assert main(["verify", "third.onnx", "third.onnxtxt"]) == status == 0
    else:
        assert (status, Path("third.onnxtxt").exists()) == (2, False)


def test_patterns_from_a_file_come_first(capsys):
    Path("mine.py").write_text(
        "import decompose\n@decompose.pattern('PRelu')\ndef mine(b, x, s):\n"
        "    'my formula'\n    return b.Where(x < 0, x * s, x)\n"
    )
    assert main(["check", "model.onnx", "-t", "core", "--patterns", "mine.py"]) == 0
    assert "PRelu: my formula" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["model.onnx", "-t", "snep"], "Did you mean 'snpe'?"),
        (["modle.onnx", "-t", "core"], "Did you mean 'model.onnx'?"),
        (["model.onnx", "-t", "core", "--shape", "in/x=1,3"], "Did you mean 'in/x:0'?"),
        (["model.onnx", "-t", "core", "--shape", "in/x:0=1,4"], "not of shape [1, 4]"),
        (["model.onnx", "-t", "core", "--shape", "1,3"], "write INPUT=1,3"),
        (["model.onnx", "-t", "core", "--without", "Wher"], "Did you mean 'Where'?"),
        (["model.onnx", "-t", "core", "--inputs", "absent.npz"], "cannot read absent.npz"),
        (["model.onnx", "-t", "core", "--report", "no/report.json"], "there is no folder no"),
        (["model.onnx", "-t", "core", "--max-detections", "0"], "a whole number from 1"),
    ],
)
def test_bad_usage_gets_one_line_and_writes_nothing(flags, message, folder, capsys):
    assert main(["rewrite", *flags, "-o", "out.onnx"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in folder.iterdir()] == ["model.onnx"]


def test_listings(capsys):
    assert main(["targets", "--json"]) == 0
    listed = {target["name"]: target for target in json.loads(capsys.readouterr().out)}
    assert (len(listed["core"]["ops"]), listed["core"]["evidence"]) == (56, "defined")
    assert main(["targets", "snpe"]) == main(["patterns", "leakyrelu"]) == 0
    shown = capsys.readouterr().out
    assert "static_shapes: True" in shown
    assert "max(x, alpha * x)" in shown


def test_a_script_without_a_main_guard_works_and_prints_nothing():
    Path("export.py").write_text(
        f"import sys\nsys.path.insert(0, {str(ROOT)!r})\nimport decompose\n"
        "decompose.rewrite('model.onnx', 'core', output='out.onnx')\n"
    )
    done = subprocess.run([sys.executable, "export.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert "PRelu" not in ops_of(onnx.load("out.onnx"))
