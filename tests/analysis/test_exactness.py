"""A pattern that is right alone is not used where the graph around it would make it wrong."""

import numpy as np
import pytest
from models import CORE, assert_same, ops_of, parse, run

import decompose

COUNT = "(float[47] x) => (%s y) <float[1] four = {4}> { s = ReduceSum (x) %s }"
ENDINGS = [
    ("float[1]", "y = Floor (s)"),
    ("int64[1]", "y = Cast <to = 7> (s)"),
    ("bool[1]", "y = Less (s, four)"),
    ("float[1]", "a = Neg (s) b = Add (a, four) y = Ceil (b)"),
    (
        "float[1]",
        """c = Constant <value = int64 {2}> () y = Loop (c, , four) <body = b
        (int64 i, bool go, float[1] a) => (bool on, float[1] o) {
        on = Identity (go) f = Floor (a) o = Add (f, s) }>""",
    ),
]
ONLY_MEAN = CORE.without("ReduceSum", "MatMul", "Gemm", "Conv", "Split", "Slice", "Gather")
FOUR = np.float32(np.arange(47) < 4)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_count_stays_whole(ending):
    model = parse(COUNT % ending)
    fitted = decompose.rewrite(model, CORE.without("ReduceSum"), verify=False)
    assert_same(model, fitted, 0, x=FOUR)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_count_that_cannot_stay_whole_needs_approximate_and_is_warned_of(ending):
    model = parse(COUNT % ending)
    with pytest.raises(
        decompose.UnsupportedError, match=r"needs its exact result.*\n.*approximate"
    ):
        decompose.rewrite(model, ONLY_MEAN)
    with pytest.warns(decompose.DecomposeWarning, match="reduce_sum_by_mean may miss"):
        decompose.rewrite(model, ONLY_MEAN, approximate=True, verify=False)


@pytest.mark.parametrize(
    "body",
    [
        "y = Neg (s)",
        "t = Tanh (s) y = Floor (t)",
        "w = Constant <value = float[1,1] {0.3}> () t = MatMul (s, w) y = Floor (t)",
    ],
)
def test_rounding_is_allowed_where_the_original_rounds_too(body):
    target = [*ONLY_MEAN.ops, *(["MatMul"] * ("MatMul" in body))]
    assert decompose.analyze(parse(COUNT % ("float[1]", body)), target).fits


def test_integers_are_never_divided_by_a_rounded_inverse():
    model = parse("(int16[2] x) => (int16[2] y) <int16 d = {41}> { y = Div (x, d) }")
    assert not decompose.analyze(model, CORE.without("Div"), approximate=True).fits


def test_a_power_of_two_has_an_exact_inverse():
    model = parse("(float[2] x) => (float[2] y) <float d = {8}> { q = Div (x, d) y = Floor (q) }")
    fitted = decompose.rewrite(model, CORE.without("Div"))
    assert run(fitted, x=np.float32([8, 23]))[0].tolist() == [1, 2]


def test_a_pattern_can_ask_for_an_exact_value():
    def thirds(exact):
        @decompose.pattern("my::Third")
        def third(b, x):
            return b.exact(x / 3) if exact else x / 3

        model = parse("(float[2] x) => (float[2] y) { y = my.Third (x) }", my=1)
        return decompose.analyze(model, CORE.without("Div"), patterns=[third], approximate=True)

    assert thirds(False).fits and not thirds(True).fits


GUARDED = """(float[n] x, float[n] d) => (float[n] y) <float zero = {0}, float one = {1}> {
    c = Greater (d, zero) %s y = Where (c, q, zero) }"""


@pytest.mark.parametrize("risky", ["q = Div (x, d)", "q = Log (d)", "r = Sqrt (d) q = Neg (r)"])
def test_a_guard_against_nan_is_not_replaced_by_arithmetic(risky):
    with pytest.raises(decompose.UnsupportedError, match="finite inputs can bring NaN"):
        decompose.rewrite(parse(GUARDED % risky), CORE.without("Where"))


@pytest.mark.parametrize(
    "harmless",
    ["q = Neg (x)", "s = Mul (d, d) t = Add (s, one) r = Sqrt (t) q = Div (x, r)", "q = Exp (x)"],
)
def test_a_guard_is_replaced_where_that_is_shown_to_be_safe(harmless):
    model = parse(GUARDED % harmless)
    fitted = decompose.rewrite(model, CORE.without("Where"))
    assert "Where" not in ops_of(fitted)
    assert_same(model, fitted, x=np.float32([100, 1, 100]), d=np.float32([0, 2, -1]))


def test_relu_of_an_infinity_is_not_taken_by_halves():
    model = parse("(float[2] x) => (float[2] y) { a = Abs (x) l = Log (a) y = Relu (l) }")
    assert not decompose.analyze(model, ["Abs", "Log", "Add", "Mul"]).fits


@pytest.mark.parametrize("name", ["None", "-1", "?", "dynamic"])
def test_sizes_with_a_placeholder_for_a_name_are_not_taken_to_be_equal(name):
    model = parse(
        """(float[1,1,A,A] x, float[1,1,A,A] like) => (float[?,?,?,?] y) {
        s = Shape (like) y = Resize <mode = "linear"> (x, , , s) }"""
    )
    for info in model.graph.input:
        for dim in info.type.tensor_type.shape.dim[2:]:
            dim.dim_param = name
    fitted = decompose.rewrite(model, [*CORE.ops, "Shape", "Range"], verify=False)
    assert_same(model, fitted, x=np.ones((1, 1, 4, 4), "f"), like=np.ones((1, 1, 8, 6), "f"))


@pytest.mark.parametrize("size", ["2", "n"])
@pytest.mark.parametrize(("op", "want"), [("MaxPool", 12), ("AveragePool", 9)])
def test_a_pool_over_less_than_its_kernel_gives_one_window(op, want, size):
    model = parse(
        f"""(float[1,1,{size}] x) => (float[1,1,?] y) {{
        y = {op} <kernel_shape = [3], strides = [2]> (x) }}"""
    )
    fitted = decompose.rewrite(model, [*CORE.without(op).ops, "Shape"], verify=False)
    assert run(fitted, x=np.float32([[[6, 12]]]))[0].tolist() == [[[want]]]


@pytest.mark.parametrize("opset", [11, 18])
def test_an_empty_open_axis_survives_a_reshape(opset):
    model = parse("(float[a,b,c] x) => (float[?,?] y) { y = Flatten <axis = 2> (x) }", opset)
    fitted = decompose.rewrite(model, [*CORE.ops, "Shape"], verify=False)
    for shape in ((2, 3, 0), (2, 0, 3), (0, 2, 0), (2, 3, 4)):
        assert_same(model, fitted, x=np.ones(shape, np.float32))
