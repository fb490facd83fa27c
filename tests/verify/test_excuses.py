"""The check excuses a difference where it can show the cause, and nowhere else."""

import io
import sys
import warnings

import numpy as np
import pytest
from models import CORE, normal, parse, run

import decompose
from decompose import DecomposeWarning, VerificationError
from decompose.runtime import batches, session


@pytest.mark.parametrize("scale", ["1e-5", "1e-12"])
@pytest.mark.parametrize("ending", ["Div (e, s)", "Sign (e)"])
def test_a_wrong_node_is_no_rounding_for_being_small(scale, ending):
    graph = f"""(float[2,8] x) => (float[2,8] y) <float s = {{{scale}}}> {{
        a = Mul (x, s) e = %s (a) y = {ending} }}"""
    with pytest.raises(VerificationError):
        decompose.compare(parse(graph % "Relu"), parse(graph % "Neg"))


def test_a_wrong_node_is_no_rounding_beside_large_values():
    graph = """(float[8] x) => (float[4] y) <float[8] s = {1, 1, 1, 1, 1e-7, 1e-7, 1e-7, 1e-7},
        int64[1] from = {4}, int64[1] to = {8}, float up = {1e7}> {
        a = Mul (x, s) e = %s (a) small = Slice (e, from, to) y = Mul (small, up) }"""
    x = np.float32([1, 2, 3, 4, -1, -2, -3, -4])
    with pytest.raises(VerificationError):
        decompose.compare(parse(graph % "Relu"), parse(graph % "Abs"), inputs={"x": x})


ROUNDED_TWO_WAYS = """(float[4096] x) => (float[4096] y)
    <float k = {41}, float r = {%r}, float big = {1e7}> { %%s %%s }"""
ROUNDED_TWO_WAYS %= 1 / 41


def compared(ending, x):
    models = (parse(ROUNDED_TWO_WAYS % (q, ending)) for q in ("q = Div (x, k)", "q = Mul (x, r)"))
    return decompose.compare(*models, inputs={"x": x})


def test_a_near_tie_is_excused_and_named():
    with pytest.warns(DecomposeWarning, match="near tie at Floor 'y'"):
        compared("y = Floor (q)", np.arange(4096) * 41)


def test_a_model_that_magnifies_its_own_rounding_is_excused():
    with pytest.warns(DecomposeWarning, match="original moves as far"):
        compared("p = Mul (q, big) y = Sin (p)", normal(4096))


def test_a_difference_is_traced_a_few_tensors_at_a_time(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 10_000)
    sizes, ask = [], session._Engines.ask

    def measured(child, *request):
        reply = ask(child, *request)
        sizes.append(sum(array.nbytes for array in reply))
        return reply

    monkeypatch.setattr(session._Engines, "ask", measured)
    chain = " ".join(f"t{i + 1} = Neg (t{i})" for i in range(30))
    graph = f"(float[256] t0) => (float[256] y) {{ {chain} [last] y = %s (t30) }}"
    with pytest.raises(VerificationError, match="first at Sin 'last'"):
        decompose.compare(parse(graph % "Sin"), parse(graph % "Cos"))
    assert 2_000 < max(sizes) <= 10_000


@pytest.mark.parametrize("fixed", [False, True])
def test_a_grid_on_whole_pixels_is_no_false_alarm(fixed):
    model = parse(
        """(float[40,1,16,20] x, float[40,7,7,2] g) => (float[40,1,7,7] y) {
        y = GridSample <align_corners = 1> (x, g) }"""
    )
    pixels = np.random.default_rng(0).integers(0, [20, 16], (40, 7, 7, 2)).astype(np.float32)
    grid = {"g": 2 * pixels / np.float32([19, 15]) - 1}
    feeds = grid | {"x": normal(40, 1, 16, 20)}
    fitted = decompose.rewrite(model, "snpe", inputs=feeds, constants=grid if fixed else None)
    got = run(fitted, **{info.name: feeds[info.name] for info in fitted.graph.input})
    np.testing.assert_allclose(got, run(model, **feeds), atol=1e-4)


@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("int64[?,3] rows, int64 n", "s = Shape (rows) n = Gather (s, zero)"),
        ("int64 n", "s = Size (rows) n = Add (s, s)"),
    ],
)
def test_a_detector_may_count_its_own_rows_past_max_detections(outputs, body):
    model = parse(
        f"""(float[1,12,4] b, float[1,2,12] p) => ({outputs})
        <int64[1] most = {{12}}, float[1] iou = {{0.5}}, int64 zero = {{0}}> {{
        rows = NonMaxSuppression (b, p, most, iou) {body} }}"""
    )
    with pytest.warns(DecomposeWarning, match="only 5 are kept"):
        decompose.rewrite(model, "core", max_detections=5)


NOISY_LOOP = """(float[4] x) => (float[4] y, float[4] z) <int64 n = {2}> { z = %s (x)
    y = Loop (n, , x) <body = b (int64 i, bool c, float[4] a) => (bool d, float[4] o) {
    d = Identity (c) u = RandomNormalLike %s (x) o = Sub (u, a) }> }"""


@pytest.mark.parametrize("seed", ["", "<seed = 1.0>"])
def test_each_iteration_draws_its_own_random_numbers(seed):
    with pytest.warns(DecomposeWarning, match="draws random numbers"):
        fitted = decompose.rewrite(
            parse(NOISY_LOOP % ("Neg", seed)), [*CORE.ops, "RandomNormalLike"]
        )
    assert run(fitted, x=np.zeros(4, np.float32))[0].all()


def test_random_numbers_excuse_only_what_follows_from_them():
    with pytest.raises(VerificationError, match="first at Neg"):
        decompose.compare(parse(NOISY_LOOP % ("Neg", "")), parse(NOISY_LOOP % ("Abs", "")))


def test_a_terminal_is_shown_the_progress_and_a_log_is_not(monkeypatch):
    def shown(is_terminal):
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda: is_terminal
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            decompose.rewrite(parse("(float[2] x) => (float[2] y) { y = Softsign (x) }"), "snpe")
        return stream.getvalue()

    stages = ("checking replacements", "checking the model", "simulating the device")
    assert all(stage in shown(True) for stage in stages) and shown(False) == ""
