"""On a target without float64, sizes are counted exactly and the rest needs approximate=True."""

import random
import re

import numpy as np
import onnx
import pytest
from models import assert_close, assert_same, nodes_of, normal, parse, run, session_of

import decompose

TARGET = "tensorrt-8"
SIZES = np.array([*range(1, 1300), 2**24 + 1, 2**24 + 3, 10**9, 2**31 - 1])


def of_sizes(steps, result="int64"):
    """Computes on `h` and `w`, the float64 sizes of an input that holds no elements."""
    numbers = {"half": 0.5, "two": 2, "three": 3, "seven": 7, "most": 0.9, "odd": 0.7, "top": 800}
    used = set(re.findall(r"\w+", steps))
    stored = "".join(f"double {n} = {{{float(numbers[n])}}}, " for n in sorted(used & {*numbers}))
    return parse(
        f"""(float[0, height, width] x) => ({result} y)
        <{stored} int64 i = {{1}}, int64 j = {{2}}> {{
            shape = Shape (x)
            sizes = Cast <to = 11> (shape)
            h = Gather (sizes, i)
            {"w = Gather (sizes, j)" * ("w" in used)}
            {steps}
            y = Cast <to = {onnx.TensorProto.DataType.Value(result.upper())}> (r)
        }}""",
        opset=17,
    )


def assert_no_float64(model):
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    graphs = [graph, *(a.g for node in nodes_of(graph) for a in node.attribute)]
    types = {info.type.tensor_type.elem_type for g in graphs for info in g.value_info}
    assert onnx.TensorProto.DOUBLE not in types | {t.data_type for t in graph.initializer}


def results(model, sizes=SIZES):
    session = session_of(model)
    feeds = ({"x": np.empty((0, h, h % 37 + 1), np.float32)} for h in sizes)
    return np.array([session.run(None, feed)[0] for feed in feeds])


@pytest.mark.parametrize(
    "steps",
    [
        "r = Mul (h, half)",
        "a = Sub (seven, h) r = Div (a, three)",
        "a = Sub (seven, h) b = Div (a, three) r = Floor (b)",
        "a = Div (h, seven) r = Ceil (a)",
        "a = Sub (seven, h) b = Div (a, two) r = Round (b)",
        "a = Mul (h, most) b = Sub (h, a) r = Div (b, two)",
        "a = Div (h, seven) b = Ceil (a) c = Mul (b, seven) r = Min (c, top)",
        "a = Mul (h, top) r = Div (a, w)",
        "a = Neg (w) b = Div (h, a) r = Round (b)",
        "a = Div (h, three) b = Less (a, w) r = Where (b, a, w)",
    ],
)
def test_sizes_need_nothing_and_are_exact(steps):
    model = of_sizes(steps)
    fitted = decompose.rewrite(model, TARGET)
    assert_no_float64(fitted)
    np.testing.assert_array_equal(results(fitted), results(model))


@pytest.mark.parametrize("seed", range(4))
def test_drawn_arithmetic_is_exact_or_refused(seed, drawing):
    draw, fitting = random.Random(seed + 4 * drawing["seed"]), 0
    for _ in range(drawing["examples"]):
        names, steps = ["h"], []
        for name in [*"abcd"[: draw.randint(1, 4)], "r"]:
            op = draw.choice(["Add", "Sub", "Mul", "Mul", "Div", "Max", "Floor", "Ceil", "Round"])
            others = ["half", "two", "three", "seven", "most", "odd", "w"] + names * (op != "Div")
            other = "" if op in ("Floor", "Ceil", "Round") else f", {draw.choice(others)}"
            steps.append(f"{name} = {op} ({names[-1]}{other})")
            names.append(name)
        model = of_sizes(" ".join(steps))
        if decompose.analyze(model, TARGET).fits:
            fitted, fitting = decompose.rewrite(model, TARGET, verify=False), fitting + 1
            np.testing.assert_array_equal(results(fitted), results(model), str(steps))
    assert fitting


@pytest.mark.parametrize("steps", ["r = Mul (h, odd)", "a = Div (h, seven) r = Mul (a, seven)"])
def test_a_size_that_hangs_on_float64_s_rounding_is_never_changed_silently(steps):
    assert int(90 * 0.7) == 62  # where 7/10 of it is 63
    with pytest.raises(decompose.UnsupportedError, match="approximate=True"):
        decompose.rewrite(of_sizes(steps), TARGET)
    with pytest.warns(decompose.DecomposeWarning, match="may be off by one"):
        assert_no_float64(decompose.rewrite(of_sizes(steps), TARGET, approximate=True))


def test_a_scale_from_a_size_needs_nothing():
    model = of_sizes("a = Sqrt (h) r = Div (two, a)", "float")
    fitted = decompose.rewrite(model, TARGET)
    assert_no_float64(fitted)
    np.testing.assert_allclose(results(fitted), results(model), rtol=3e-7)


def widened(steps, k="0.1, 2.0, 3.0"):
    return parse(
        f"""(float[2, 3] x, bool c) => (float[2, 3] y)
        <double[3] k = {{{k}}}, int64 n = {{3}}, int64 one = {{1}}> {{
            d = Cast <to = 11> (x)
            {steps}
            y = Cast <to = 1> (r)
        }}""",
        opset=17,
    )


@pytest.mark.parametrize("target", [TARGET, "snpe", "rknn"])
@pytest.mark.parametrize(
    "steps",
    [
        "a = Abs (d) b = Sqrt (a) r = Pow (b, k)",
        "a = Exp (d) b = Log (a) e = Sin (b) r = Div (e, k)",
        "a = CumSum (d, one) r = LayerNormalization (a, k)",
        "a = Shape (d) b = ConstantOfShape <value = double[1] {2.5}> (a) r = Sum (b, d, k)",
        """r = If (c) <then_branch = t () => (double[2, 3] a) { a = Mul (d, k) },
            else_branch = e () => (double[2, 3] b) { s = Shape (d) b = Expand (k, s) }>""",
        """r = Loop (n, c, d) <body = g (int64 i, bool go, double[2, 3] a)
            => (bool on, double[2, 3] b) { on = Identity (go) b = Mul (a, k) }>""",
    ],
)
def test_all_else_needs_only_approximate(steps, target):
    model = widened(steps)
    with pytest.raises(decompose.UnsupportedError, match="approximate=True"):
        decompose.rewrite(model, target)
    fitted = decompose.rewrite(model, target, approximate=True)
    assert_no_float64(fitted)
    for flag in (True, False):
        c = np.full([1] * (target == "rknn"), flag)  # it takes no scalar input
        want, got = run(model, x=normal(2, 3), c=np.array(flag)), run(fitted, x=normal(2, 3), c=c)
        assert_close(got[0], want[0], rtol=1e-5, atol=1e-5)


def test_a_constant_beyond_float32_is_refused():
    model = widened("a = Mul (d, k) r = Div (a, k)", k="1.0, 2.0, 1e300")
    with pytest.raises(decompose.UnsupportedError):
        decompose.rewrite(model, TARGET, approximate=True, verify=False)


def test_the_interface_keeps_its_types_where_the_target_can_cast_them(tmp_path):
    model = parse("(double[3] x) => (double[3] a, double[3] y) { a = Exp (x) y = Sqrt (a) }")
    (target := tmp_path / "narrow.toml").write_text(
        'format = 1\ntypes = ["float32"]\noperators = ["Add", "Exp", "Sqrt"]\n'
        'ops.Cast.types = ["float32", "float64"]'
    )
    fitted = decompose.rewrite(model, target, approximate=True)
    assert [node.op_type for node in fitted.graph.node].count("Cast") == 3
    assert_same(model, fitted, x=normal(3, dtype=np.float64))


@pytest.mark.parametrize("target", ["snpe", "rknn"])
@pytest.mark.parametrize(
    ("graph", "changed"),
    [
        ("(double[3] x) => (double[3] y) { y = Add (x, x) }", ["input 'x'", "output 'y'"]),
        ("(double[3] x) => (float[3] y) { y = Cast <to = 1> (x) }", ["input 'x'"]),
        ("(float[3] x) => (double[3] y) { s = Neg (x) y = Cast <to = 11> (s) }", ["output 'y'"]),
    ],
)
def test_elsewhere_it_becomes_float32_and_the_report_says_so(graph, changed, target):
    model, x = parse(graph), normal(3, dtype=np.float64) / 3
    with pytest.raises(decompose.UnsupportedError, match="approximate=True"):
        decompose.rewrite(model, target)
    fitted = decompose.rewrite(model, target, approximate=True, inputs={"x": x})
    assert_no_float64(fitted)
    want = run(model, x=x if "(double[3] x" in graph else x.astype("f"))[0]
    np.testing.assert_allclose(run(fitted, x=x.astype("f"))[0], want, rtol=1e-6)
    told = decompose.analyze(model, target, approximate=True).interface
    assert list(told) == [f"the {end} is now float32[3]." for end in changed]


def test_a_target_with_float64_keeps_it():
    model = widened("a = Sign (d) r = Mul (a, k)")
    fitted = decompose.rewrite(model, "core", approximate=True)
    assert onnx.TensorProto.DOUBLE in {tensor.data_type for tensor in fitted.graph.initializer}
