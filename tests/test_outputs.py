"""A call's files appear together or not at all, and never over what the call reads."""

import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import normal, parse, run

import decompose
from decompose import diagnostics
from decompose.cli.main import main

MODEL = "(float[1,8] x) => (float[1,8] y) { a = Abs(x) b = Softsign(a) y = Neg(b) }"
UNKNOWN = "(float[1,8] x) => (float[1,8] y) { a = Softsign(x) y = my.Op(a) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(MODEL), "model.onnx")
    np.savez("sample.npz", x=normal(1, 8))
    Path("list.json").write_text('["Abs", "Add", "Div", "Neg"]')
    Path("base.toml").write_text('extends = "core"')
    Path("npu.toml").write_text('extends = "base.toml"')
    Path("mine.py").write_text("import decompose\np = decompose.pattern('Neg')(lambda b, x: 0 - x)")
    os.link("model.onnx", "twin.onnx")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "flags",
    [
        "-t core -o model.onnx",
        "-t core -o twin.onnx",
        "-t list.json -o out.onnx --report list.json",
        "-t npu.toml -o npu.toml",
        "-t npu.toml -o base.toml",
        "-t npu.toml -o out.onnx --on opencv --save-target base.toml",
        "-t core -o out.json --report out.json",
        "-t core -o mine.py --patterns mine.py",
        "-t snpe -o float.onnx --inputs sample.npz --quantize uint8 --overrides .",
        "-t snpe -o out.onnx --inputs sample.npz --overrides . --report onnxruntime.json",
    ],
)
def test_no_file_is_written_over_another_of_the_same_call(flags, capsys):
    before = contents()
    assert main(["rewrite", "model.onnx", *flags.split()]) == 2
    assert "overwrite" in (said := capsys.readouterr().err) or "both" in said
    assert contents() == before


@pytest.mark.parametrize("failing", ["fsync", "replace"])
@pytest.mark.parametrize("nth", range(4))
def test_a_split_that_fails_at_any_file_leaves_the_earlier_one(failing, nth, monkeypatch):
    decompose.split("model.onnx", "core", keep="Abs", output="parts")
    before, calls, real = contents(), iter(range(99)), getattr(os, failing)

    def fails(*arguments):
        if next(calls) == nth:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, failing, fails)
    if failing == "replace":
        monkeypatch.setattr(Path, "replace", lambda path, new: fails(path, new))
    with pytest.raises(decompose.DecomposeError, match="No space left"):
        decompose.split("model.onnx", "core", keep="Softsign", output="parts", verify=False)
    assert contents() == before


def test_a_warning_that_is_made_an_error_leaves_no_file():
    before, files = contents(), {"output": "out.onnx", "report": "report.json"}
    with warnings.catch_warnings(), pytest.raises(diagnostics.LeftUnlowered):
        warnings.simplefilter("error", diagnostics.AsAsked)
        decompose.rewrite(parse(UNKNOWN, my=1), "core", partial=True, **files)
    assert contents() == before


def test_strict_makes_a_warning_an_error(capsys):
    onnx.save(parse(UNKNOWN, my=1), "unknown.onnx")
    command = ["rewrite", "unknown.onnx", "-t", "core", "--partial", "-o", "out.onnx"]
    assert main([*command, "--strict"]) == 1
    assert "ModelNotRun: the whole model was not checked" in capsys.readouterr().err
    assert not Path("out.onnx").exists()
    assert main(command) == 0


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(diagnostics.NotChecked) as caught:
        decompose.rewrite(parse(UNKNOWN, my=1), "core", keep="Op")
    assert {item.filename for item in caught} == {__file__}


def test_a_link_into_another_folder_is_refused_for_a_model_with_its_weights_beside_it():
    model = parse("(float[512] x) => (float[512] y) { a = Softsign(x) y = Mul(a, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(512), "w"))
    (want,) = run(model, x=normal(512))
    onnx.save(model, "large.onnx", save_as_external_data=True, location="large.data")
    Path("releases").mkdir()
    Path("latest.onnx").symlink_to("releases/first.onnx")
    Path("near.onnx").symlink_to("real.onnx")
    before = contents()
    with pytest.raises(decompose.DecomposeError, match="links into another folder"):
        decompose.rewrite("large.onnx", "core", output="latest.onnx")
    assert contents() == before
    decompose.rewrite("large.onnx", "core", output="near.onnx")
    np.testing.assert_allclose(run(onnx.load("near.onnx"), x=normal(512))[0], want, atol=1e-6)
