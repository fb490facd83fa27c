"""Tensors that overflow float16 on the samples are held at a smaller scale."""

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from models import normal, parse, run

import decompose
from decompose.fitting import fit
from decompose.formats.opening import open_model
from decompose.options import Options
from decompose.targets.target import Rules


def with_weights(text, **weights):
    model = parse(text)
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    return model


def in_float16(model, x):
    """By onnxruntime, with a Cast there and back after every node."""
    model, nodes = onnx.shape_inference.infer_shapes(model), []
    floats = {i.name for i in model.graph.value_info if i.type.tensor_type.elem_type == 1}
    for node in model.graph.node:
        nodes.append(node)
        if (name := node.output[0]) in floats:
            node.output[0] = f"{name} raw"
            nodes.append(onnx.helper.make_node("Cast", [f"{name} raw"], [f"{name} 16"], to=10))
            nodes.append(onnx.helper.make_node("Cast", [f"{name} 16"], [name], to=1))
    model.graph.CopyFrom(
        onnx.helper.make_graph(
            nodes, "g", model.graph.input, model.graph.output, model.graph.initializer
        )
    )
    return run(model, x=x)[0]


NORM = "q{0} = Mul({0}, {0}) m{0} = ReduceMean(q{0}, last) e{0} = Add(m{0}, tiny) r{0} = Sqrt(e{0})"
MODELS = {
    "hidden layer": with_weights(
        "(float[16,32] x) => (float[16,32] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }",
        a=normal(32, 32) * 2e4,
        b=normal(32, 32, seed=1) * 1e-4,
    ),
    "residual stream": with_weights(
        f"""(float[16,32] x) => (float[16,32] y) <int64[1] last = {{-1}}, float tiny = {{1e-6}}> {{
            h = MatMul(x, a) r = Relu(h) o = MatMul(r, b) s = Add(x, o)
            {NORM.format("s")} n = Div(s, rs) p = MatMul(n, a) t = Add(s, p)
            y = LayerNormalization(t, gain, gain) }}""",
        a=normal(32, 32) * 50,
        b=normal(32, 32, seed=1) * 200,
        gain=np.ones(32),
    ),
    "spectrum": with_weights(
        """(float[16,32] x) => (float[16,32] y) <float full = {32768}, float floor = {1e-7}> {
            pcm = Mul(x, full) re = MatMul(pcm, a) im = MatMul(pcm, b)
            u = Mul(re, re) v = Mul(im, im) power = Add(u, v)
            kept = Max(power, floor) y = Log(kept) }""",
        a=normal(32, 32),
        b=normal(32, 32, seed=1),
    ),
    "scores": with_weights(
        """(float[16,32] x) => (float[16,16] y) <float scale = {1e-5}> {
            q = MatMul(x, a) k = Transpose(q) s = MatMul(q, k)
            r = Relu(s) t = Mul(r, scale) y = Softmax(t) }""",
        a=normal(32, 32) * 15,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_overflow_is_repaired_for_samples_that_were_not_seen(name):
    model, x = MODELS[name], normal(16, 32, seed=5) * 2
    fitted, report = decompose.rewrite(
        model, "rknn", inputs={"x": normal(16, 32, seed=4)}, return_report=True
    )
    (want,) = run(model, x=x)
    assert any("smaller scale" in repair for repair in report.repairs)
    assert not np.isfinite(in_float16(model, x)).all()
    assert np.linalg.norm(in_float16(fitted, x) - want) < 0.02 * np.linalg.norm(want)


def test_weights_take_up_the_factors():
    fitted = decompose.rewrite(MODELS["hidden layer"], "snpe", inputs={"x": normal(16, 32)})
    assert [node.op_type for node in fitted.graph.node] == ["MatMul", "Relu", "MatMul"]


STEPS = [
    *("Add({0}, {1})", "Sub({0}, c)", "Mul({0}, {1})", "Mul({0}, {0})", "Mul(c, {0})", "Relu({0})"),
    *("MatMul({0}, w)", "MatMul({0}, {1})", "Gemm({0}, w, c)", "Gemm({0}, {1}, {0})", "Tanh({0})"),
    *("Transpose({0})", "Max({0}, c)", "Pow({0}, three)", "Div({0}, c)", "Div({0}, p)", "Sqrt(p)"),
    *("Log(p)", "Reciprocal(p)", "LayerNormalization({0}, c)", "Where(flags, {0}, c)"),
    *("Clip({0}, '', three)", "LeakyRelu({0})", "CumSum({0}, one)", "Div(c, p)"),
]


def test_any_peaks_leave_the_model_equal(drawing):
    """The peaks are drawn, and not measured, so that every kind of node meets every exponent."""
    step = st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.sampled_from([1, 1e5, 1e7]))
    rules, x = Rules(["Abs", *(text.partition("(")[0] for text in STEPS)]), normal(4, 4)

    @seed(drawing["seed"])
    @settings(
        max_examples=drawing["examples"] * 8,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.lists(step, min_size=1, max_size=5), st.sampled_from([1, 1e6]))
    def check(steps, positive):
        names, lines, peaks = ["x"], [], {"p": positive}
        for index, (text, other, peak) in enumerate(steps):
            text = text.format(names[-1], names[other % len(names)]).replace("''", '""')
            lines.append(f"t{index} = {text}")
            names.append(f"t{index}")
            peaks[names[-1]] = peak
        model = with_weights(
            f"""(float[4,4] x, bool[4] flags) => (float[4,4] {names[-1]}, float[4,4] p)
            <float three = {{3}}, int64 one = {{1}}> {{
            a = Abs(x) p = Add(a, three) {" ".join(lines)} }}""",
            w=normal(4, 4, seed=1),
            c=normal(4, seed=2) + 3,
        )
        fitting = fit(source := open_model(model), rules, Options(peaks=peaks))
        result, flags = source.write(fitting.graph, fitting.dialect).model, np.arange(4) > 1
        for got, want in zip(*(run(m, x=x, flags=flags) for m in (result, model))):
            np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4 * max(abs(want).max(), 1))

    check()
