"""Large tensors stay where they lie, and nothing that leaves the library shows it."""

import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import assert_same, normal, parse, run
from onnx import TensorProto, helper

import decompose
from decompose.cli.main import main
from decompose.formats.opening import open_model
from decompose.ir import arrays, dtypes
from decompose.runtime import session
from decompose.weights import stubs, writing

SIDE = 128
X = normal(2, SIDE)
pytestmark = pytest.mark.filterwarnings("error::decompose.DecomposeWarning")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def weight(name, seed=0, side=SIDE):
    return arrays.from_array(normal(side, side, seed=seed) / np.float32(side**0.5), name)


def layers(side=SIDE, count=2):
    nodes = (f"m{i} = MatMul (x{i}, w{i})  x{i + 1} = Softsign (m{i})" for i in range(count))
    model = parse(f"(float[2,{side}] x0) => (float[2,{side}] x{count}) {{ {' '.join(nodes)} }}")
    model.graph.initializer.extend(weight(f"w{i}", i, side) for i in range(count))
    return model


def everywhere():
    """Weights as an initializer, a default, a Constant node and in both branches."""
    model = parse(
        f"""(float[2,{SIDE}] x, bool c, float[{SIDE},{SIDE}] d) => (float[2,{SIDE}] y) {{
        k = Constant <value = float {{0}}> ()  a = MatMul (x, w)  b = MatMul (a, k)
        e = MatMul (b, d)  s = Softsign (e)
        y = If (c) <then_branch = t () => (float[2,{SIDE}] p) {{ p = MatMul (s, u) }},
                    else_branch = f () => (float[2,?] q) {{ q = Gemm <transB = 1> (s, v) }}> }}"""
    )
    model.graph.initializer.extend([weight("w"), weight("d", 1)])
    model.graph.initializer[0].doc_string = "kept"
    model.graph.initializer[0].data_location = TensorProto.DEFAULT  # as onnx.load leaves it
    model.graph.node[0].attribute[0].t.CopyFrom(weight("k", 2))
    for seed, (name, branch) in enumerate(zip("uv", model.graph.node[-1].attribute), 3):
        branch.g.initializer.append(weight(name, seed))
    return model


def given_as(kind, model):
    if kind == "memory":
        return model
    path = "m.textproto" if kind == "text" else "m..onnx" if kind == "dots" else "m.onnx"
    apart = {"location": "m.data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(stubs.copied(model), path, save_as_external_data=kind == "apart", **apart)
    if kind == "linked":
        os.link(path, "other.onnx")
    return path


@pytest.mark.parametrize("kind", ["memory", "file", "text"])
def test_a_model_that_fits_leaves_as_the_same_bytes(kind):
    model = everywhere()
    function = model.functions.add(name="unused", domain="own")
    function.node.append(helper.make_node("Own", [], ["z"], table=weight("table")))
    typed = helper.make_tensor("typed", TensorProto.FLOAT, [SIDE, SIDE], normal(SIDE * SIDE))
    model.graph.initializer.append(typed)
    before, source = model.SerializeToString(), given_as(kind, model)
    assert len(stubs.stubs_in(open_model(source).model)) == 5
    target = ["Constant", "MatMul", "Gemm", "Softsign", "If"]
    result = decompose.rewrite(source, target, output="out.onnx", verify=False)
    assert {result.SerializeToString(), Path("out.onnx").read_bytes()} == {before}
    assert model.SerializeToString() == before


@pytest.mark.parametrize("kind", ["memory", "file", "apart", "linked", "dots"])
def test_weights_are_checked_and_written_wherever_they_are(kind, scratch):
    source = given_as(kind, model := everywhere())
    target = decompose.Target.load("core").without("Gemm")
    result, report = decompose.rewrite(source, target, output="out.onnx", return_report=True)
    assert report.check.engine == "onnxruntime"
    assert open_model(source).runnable().in_reference().run({"x": X, "c": np.array(True)})
    assert len(list(Path().glob("out.onnx*"))) == 1 + (kind == "apart")
    for rewritten in (result, onnx.load("out.onnx")):
        for branch in (True, False):
            assert_same(model, rewritten, x=X, c=np.array(branch))
    session.release_weights()
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("code", [TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT4])
def test_a_stub_of_any_type_is_decoded(code):
    array = (normal(SIDE + 1, 2 * SIDE + 1) * 2).clip(-7, 7).astype(dtypes.from_code(code))
    (model := layers()).graph.initializer.append(arrays.from_array(array, "odd"))
    document = open_model(given_as("file", model))
    stub = document.model.graph.initializer[-1]
    assert not stub.raw_data and arrays.to_array(stub).tobytes() == array.tobytes()


@pytest.mark.parametrize("shift", range(4))
def test_weights_at_any_offset_give_the_same_numbers(shift):
    model = parse(
        f"""(float[2,{SIDE}] x) => (float[2,{SIDE}] y, float[{SIDE},{SIDE}] z, float[1,1] s)
        {{ y = MatMul (x, w)  t = Tanh (w)  z = Mul (t, w)  s = ReduceMax (w) }}"""
    )
    model.graph.initializer.append(weight("w"))
    model.doc_string = "." * shift
    got = open_model(given_as("file", model)).runnable().run({"x": X})
    for own, want in zip(got, run(model, x=X), strict=True):
        np.testing.assert_allclose(own, want, atol=1e-5)


def test_too_many_weights_for_one_file_go_beside_it_in_every_call(monkeypatch, scratch):
    monkeypatch.setattr(writing, "MAX_INLINE_BYTES", 100_000)
    model = layers()
    (want,) = run(model, x0=X)
    decompose.rewrite(model, "core", output="out.onnx", on="onnxruntime")
    assert Path("out.onnx").stat().st_size < 10_000
    assert_same(model, onnx.load("out.onnx"), x0=X)
    decompose.compare(model, "out.onnx")
    assert "whole model" in str(decompose.bench(model, "core", runs=1, seconds=0))
    chain = decompose.split(model, "core", output="parts", keep=["Softsign"])
    np.testing.assert_allclose(chain.run({"x0": X})["x2"], want, atol=1e-5)
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("kind", ["memory", "apart"])
def test_a_quantised_model_and_its_overrides_need_no_other_file(kind):
    source, samples = given_as(kind, model := layers()), [{"x0": X}]
    decompose.rewrite(source, "snpe", quantize="uint16", inputs=samples, output="out.onnx")
    decompose.rewrite(source, "snpe", overrides="overrides", inputs=samples)
    for path in ("out.onnx", "overrides/float.onnx"):
        assert_same(model, onnx.load(path, load_external_data=False), 0.05, x0=X)


def test_a_file_that_changes_during_the_call_is_refused():
    @decompose.pattern("Softsign")
    def meddles(b, x):
        onnx.save(layers(count=3), "m.onnx")
        return x / (abs(x) + 1)

    path, target = given_as("file", layers()), ["MatMul", "Div", "Abs", "Add"]
    with pytest.raises(decompose.DecomposeError, match="has changed since it was opened"):
        decompose.rewrite(path, target, patterns=[meddles], output="out.onnx", verify=False)
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("cut", [1, 1000, 70_000])
def test_a_file_that_is_cut_in_a_weight_is_refused(cut):
    Path("m.onnx").write_bytes(layers().SerializeToString()[:-cut])
    with pytest.raises(decompose.DecomposeError, match="cut short"):
        decompose.analyze("m.onnx", "core")


def test_a_model_that_had_to_make_room_still_runs(monkeypatch):
    monkeypatch.setattr(session, "_LEAST_ROOM", 0)
    first, second = (open_model(layers(count=count)).runnable() for count in (2, 3))
    for count, runnable in [(2, first), (3, second)] * 2:
        np.testing.assert_allclose(
            runnable.run({"x0": X}), run(layers(count=count), x0=X), atol=1e-5
        )
        assert sum(session._engines().loaded.values()) == count * 4 * SIDE**2


def test_a_checked_rewrite_holds_few_weights_at_once():
    path = given_as("file", layers(512, 24))
    decompose.rewrite(layers(), "snpe")  # imports count too
    tracemalloc.start()
    try:
        assert main(["rewrite", path, "-t", "snpe", "-o", "out.onnx"]) == 0
        assert tracemalloc.get_traced_memory()[1] < os.path.getsize(path) / 3
    finally:
        tracemalloc.stop()


def test_a_function_that_names_its_attributes_is_read():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18, "my": 1]>
        g (float[2] x) => (float[2] y) { y = my.Leaky<slope = 0.5>(x) }
        <domain: "my", opset_import: ["": 18]>
        Leaky<slope>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    )
    assert decompose.analyze(model, "core").fits
