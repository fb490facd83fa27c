"""Broken files, graphs and patterns get one message that names the cause, and lose nothing."""

import contextlib
import resource
import signal
import subprocess
import sys
from pathlib import Path

import hypothesis
import numpy as np
import onnx
import pytest
from hypothesis import strategies as st
from models import normal, parse

import decompose
from decompose import DecomposeError

GOOD = parse(
    """(float[2,3] x) => (float[2,3] y) <float[3] w = {1, 2, 3}, int64[1] axes = {1}> {
    a = PRelu (x, w) m = ReduceL2 (a, axes) b = Div (a, m) y = Elu <alpha = 2.0> (b) }"""
)
FILES = {
    b"": "is empty",
    GOOD.SerializeToString()[:-40]: "cut short or not an ONNX model",
    b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n": "Git LFS pointer",
    b"PK\x03\x04archive/data.pkl": "PyTorch checkpoint",
    onnx.ModelProto(ir_version=8).SerializeToString(): "holds no ONNX graph",
}
GRAPHS = {
    "[n] a = Add (x, y) y = Neg (a)": "a cycle through",
    "[n] y = Add (x, ghost)": "Add 'n' reads 'ghost', which nothing produces",
    "y = Neg (x) y = Abs (x)": "two tensors of the model have the name 'y'",
    "z = Neg (x)": "nothing in the model produces its output 'y'",
    "[n] y = Elu (x, x)": "Elu 'n' is invalid",
    "[n] y = Elu ()": "Elu 'n' is invalid",
    '[n] y = Elu <alpha = "big"> (x)': "Elu 'n' is invalid",
    "[n] y = If (x)": "If 'n' is invalid",
}


@pytest.mark.parametrize("data", FILES, ids=FILES.values())
def test_a_file_that_is_no_model(data, tmp_path):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(DecomposeError, match=rf"m\.onnx.* {FILES[data]}|m\.onnx {FILES[data]}"):
        decompose.rewrite(tmp_path / "m.onnx", "core")


@pytest.mark.parametrize("nodes", GRAPHS)
def test_a_broken_graph(nodes):
    with pytest.raises(DecomposeError, match=GRAPHS[nodes]):
        decompose.rewrite(parse(f"(float[2] x) => (float[2] y) {{ {nodes} }}"), "core")


def test_an_opset_from_the_future():
    model = parse("(float[2] x) => (float[2] y) { y = Neg (x) }")
    model.opset_import[0].version = 99
    with pytest.raises(DecomposeError, match="uses opset 99"):
        decompose.rewrite(model, "core")


def calling(bodies):
    header = '<domain: "f", opset_import: ["": 18, "f": 1]>'
    functions = " ".join(f"{header} F{i} (a) => (b) {{ {body} }}" for i, body in enumerate(bodies))
    return parse("(float[2] x) => (float[2] y) { y = f.F0 (x) }", functions=functions, f=1)


def test_functions_that_recurse_or_multiply():
    with pytest.raises(DecomposeError, match="'F0' calls itself"):
        decompose.rewrite(calling(["b = f.F1 (a)", "b = f.F0 (a)"]), "core")
    doubling = [f"c = f.F{i + 1} (a) b = f.F{i + 1} (c)" for i in range(40)]
    with pytest.raises(DecomposeError, match="over 1,000,000 nodes"):
        decompose.rewrite(calling([*doubling, "b = Neg (a)"]), "core")


@pytest.mark.parametrize(
    ("location", "message"),
    [("gone.data", "not beside the model"), ("../w.data", "outside"), ("short.data", "cut short")],
)
def test_bad_external_data(location, message, tmp_path):
    model = parse("(float[4] x) => (float[4] y) { y = PRelu (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(4), "w"))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, 0, 16)
    model.graph.initializer[0].ClearField("raw_data")
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "w.data").write_bytes(bytes(16)), (folder / "short.data").write_bytes(bytes(8))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(DecomposeError, match=f"'w' keeps its data in .*{message}"):
        decompose.rewrite(folder / "m.onnx", "core")


def raises(b, x, *, alpha):
    raise KeyError("oops")


def returns_an_array(b, x, *, alpha):
    return np.zeros(3)


def returns_another_shape(b, x, *, alpha):
    return x.reshape(-1)


def never_ends(b, x, *, alpha):
    while True:
        x = x + 1


def test_a_faulty_pattern_is_named():
    for function, message in {
        raises: "raised KeyError",
        returns_an_array: "returned ndarray",
        returns_another_shape: r"returned float32\[6\] for an output of float32\[2,3\]",
    }.items():
        with pytest.raises(DecomposeError, match=f"{function.__name__}, on Elu 'y', {message}"):
            decompose.rewrite(GOOD, "core", patterns=[decompose.pattern("Elu")(function)])


@pytest.mark.parametrize("function", [never_ends, lambda b, x, *, alpha: b.Elu(x, alpha=alpha)])
def test_a_pattern_that_loops_is_given_up(function):
    model = parse("(float[2] x) => (float[2] y) { y = Elu (x) }")
    with pytest.raises(decompose.UnsupportedError, match="Elu 'y'"):
        decompose.rewrite(
            model, ["Add"], patterns=[decompose.pattern("Elu")(function)], max_nodes=99
        )


@hypothesis.settings(derandomize=True, deadline=None, database=None, max_examples=300)
@hypothesis.given(
    st.dictionaries(st.integers(0, GOOD.ByteSize() - 1), st.integers(0, 255), max_size=2)
)
def test_a_damaged_file_never_gives_a_traceback(tmp_path_factory, damage):
    data = bytes(damage.get(i, byte) for i, byte in enumerate(GOOD.SerializeToString()))
    (path := tmp_path_factory.getbasetemp() / "damaged.onnx").write_bytes(data)
    with contextlib.suppress(DecomposeError):
        assert decompose.rewrite(path, "core", verify=False).graph.output


def command(*flags, limit):
    def restrict():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(*limit)

    return subprocess.run(
        [sys.executable, "-m", "decompose", "rewrite", *map(str, flags), "-t", "core"],
        cwd=Path(__file__).parent.parent,
        preexec_fn=restrict,
        capture_output=True,
        text=True,
    )


def test_a_full_disk_leaves_the_earlier_output_whole(tmp_path):
    onnx.save(GOOD, path := tmp_path / "m.onnx")
    onnx.save(GOOD, source := tmp_path / "source.onnx")
    done = command(source, "-o", path, "--no-verify", limit=(resource.RLIMIT_FSIZE, (100, 100)))
    assert (done.returncode, "cannot write" in done.stderr) == (2, True)
    assert (onnx.load(path), sorted(tmp_path.iterdir())) == (GOOD, [path, source])


def test_a_small_file_that_asks_for_a_huge_tensor_is_refused(tmp_path):
    graph = """(int64[64] i) => (float[64,?] y) <int64 n = {10000000000}, float[2] v = {0, 1}> {
        y = OneHot (i, n, v) }"""
    onnx.save(parse(graph), path := tmp_path / "m.onnx")
    done = command(path, "-o", tmp_path / "o.onnx", limit=(resource.RLIMIT_AS, (8 << 30, 8 << 30)))
    assert (done.returncode, "over the limit" in done.stderr) == (1, True), done.stderr


def test_arguments_are_checked_even_when_the_model_fits():
    model = parse("(float[3] x, float k) => (float[3] y) { y = Mul (x, k) }")
    with pytest.raises(DecomposeError, match="unknown input 'kk'"):
        decompose.rewrite(model, "core", inputs={"x": normal(3), "kk": 1})
    with pytest.raises(DecomposeError, match="None is no value"):
        decompose.rewrite(model, "core", constants={"k": None})
