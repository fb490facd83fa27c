"""Results that look right by a careless measure, and those that only look wrong."""

import contextlib

import numpy as np
import onnx
import pytest
from models import parse, run

import decompose
from decompose.cli.main import main

RANDOM = np.random.default_rng(0)
WAVE = parse(
    """(float[1,64] x) => (float[1,64] y) <float k = {1000}> {
        p = Mul(x, k) [sin] y = Sin(p) }"""
)
PHASES = {"x": np.float32(RANDOM.uniform(0, 10, (1, 64)))}


def test_a_split_is_judged_by_the_outputs_of_its_chain(tmp_path):
    with pytest.raises(decompose.AccuracyError, match="the output 'y' is off"):
        decompose.split(WAVE, "snpe-htp", output=tmp_path, inputs=PHASES, keep="sin")
    assert list(tmp_path.iterdir()) == []


def test_a_part_whose_error_does_not_reach_the_outputs_is_no_refusal(tmp_path):
    model = parse("(float[8] x) => (float[8] y) { s = Mul(x, x) t = Mul(s, s) [a] y = Add(t, x) }")
    small = {"x": np.float32(RANDOM.uniform(0, 1e-3, 8))}
    chain = decompose.split(model, "snpe-htp", output=tmp_path, inputs=small, keep="a")
    np.testing.assert_allclose(chain.run(small)["y"], small["x"], 1e-6)


def test_custom_operators_are_not_generated_for_a_model_that_is_wrong(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(WAVE, "m.onnx")
    np.savez("s.npz", **PHASES)
    assert (
        main(
            [
                "udo",
                "m.onnx",
                "-t",
                "snpe-htp",
                "--keep",
                "Sin",
                "--for",
                "snpe",
                "--inputs",
                "s.npz",
                "-o",
                "udo",
            ]
        )
        == 1
    )


def test_scores_that_share_an_offset_are_no_near_ties():
    model = parse(
        """(float[1,10] x) => (int64[1] y) <float k = {8000}> {
            s = Add(x, k) y = ArgMax<axis = 1, keepdims = 0>(s) }"""
    )
    samples = [{"x": np.float32(RANDOM.normal(size=(1, 10)))} for _ in range(20)]
    with pytest.raises(decompose.AccuracyError):
        decompose.rewrite(model, "snpe-htp", inputs=samples)


@pytest.mark.parametrize("on", [None, "htp"])
def test_a_large_negative_result_is_no_mask(on, htp):
    model = parse("(float[4] x) => (float[4] y) { s = Mul(x, x) y = Neg(s) }")
    feeds = {"x": np.float32([1000, 1, 2, 3])}
    result = decompose.rewrite(model, "snpe-htp", inputs=feeds, on=on)
    np.testing.assert_allclose(htp.run(result, feeds)[0], [-1e6, -1, -4, -9], 2e-3)


def test_a_toolchain_gets_every_sample_where_one_is_far_off(htp):
    model = parse(
        """(float[8] x) => (float[8] y, float[8] z) <float k = {100}> {
            p = Mul(x, k) y = Sigmoid(p) z = Neg(x) }""",
        21,
    )
    samples = [{"x": np.float32(RANDOM.uniform(5, 10, 8))} for _ in range(10)]
    samples[2] = {"x": np.float32(RANDOM.uniform(0.005, 0.015, 8))}
    given = {"inputs": samples, "quantize": "uint8", "return_report": True, "max_error": 0.02}
    with pytest.raises(decompose.AccuracyError):
        decompose.rewrite(model, "snpe-dsp", on="htp", **given)


def test_no_samples_at_all_are_an_error():
    with pytest.raises(decompose.DecomposeError, match="holds no sample"):
        decompose.rewrite(WAVE, "snpe-htp", inputs=[])


@pytest.mark.parametrize(
    "table",
    [
        "Operator,Supported,Runs on\nRelu,Yes,NPU\nErf,Yes,CPU",
        "Operator,Notes\nRelu,\nErf,software only",
        "Operator,Notes\nRelu,\nErf,npu: false",
        "# NPU\nRelu\n# CPU operators\nErf",
    ],
)
def test_an_operator_that_may_run_elsewhere_is_not_taken_for_supported(table, tmp_path):
    (path := tmp_path / "t.txt").write_text(table)
    with pytest.raises(decompose.DecomposeError, match="not certain"):
        decompose.Target.load(path)


def test_a_decision_between_equal_branches_is_no_error_beside_a_near_tie():
    model = parse(
        """(float[8] x, float[3] scores, float[3,8] rows) => (float[8] y) <float e = {1e-5}> {
            up = Add(x, e) moved = Greater(up, x) either = Where(moved, up, x)
            gap = Sub(up, x) some = Sign(gap) flag = Cast<to = 9>(some)
            same = Where(flag, x, either)
            best = ArgMax<keepdims = 0>(scores) row = Gather(rows, best) y = Add(row, same) }"""
    )
    feeds = {
        "x": np.float32(RANDOM.uniform(1, 2, 8)),
        "scores": np.float32([0.9, 0.9001, 0.1]),
        "rows": np.float32(RANDOM.normal(size=(3, 8))),
    }
    _, report = decompose.rewrite(model, "snpe-htp", inputs=feeds, return_report=True)
    assert report.simulated.error < 0.01


def test_small_steps_from_a_grid_are_not_lost(htp):
    grid = ", ".join(map(str, range(100, 108)))
    model = parse(
        f"""(float[8] a, float[8] b) => (float[8] y) <float[8] grid = {{{grid}}}> {{
            first = Add(grid, a) second = Add(b, first) y = Sub(second, grid) }}"""
    )
    feeds = {name: np.float32(RANDOM.uniform(0.01, 0.02, 8)) for name in "ab"}
    result = decompose.rewrite(model, "snpe-htp", inputs=feeds)
    np.testing.assert_allclose(htp.run(result, feeds)[0], feeds["a"] + feeds["b"], 2e-3)


@pytest.mark.parametrize(
    "ranking",
    [
        "m = Add(s, mask) y = ArgMax<axis = 1>(m)",
        "ten = Constant<value = int64[1] {10}>() best, y = TopK(s, ten)",
    ],
)
def test_neither_a_mask_nor_a_sort_excuses_an_offset(ranking):
    model = parse(
        f"""(float[1,10] x) => (int64[1,?] y)
        <float k = {{3000}}, float[10] mask = {{-1e30, 0, 0, 0, 0, 0, 0, 0, 0, 0}}> {{
            s = Add(x, k) {ranking} }}"""
    )
    samples = [{"x": np.float32(RANDOM.normal(size=(1, 10)))} for _ in range(16)]
    with pytest.raises(decompose.AccuracyError):
        decompose.rewrite(model, "snpe-htp", inputs=samples, optimize=False)


def test_a_norm_in_parts_is_still_known_where_its_input_is_rescaled():
    model = parse(
        """(float[4,32] x) => (float[4,32] y)
        <float k = {300}, float two = {2}, float one = {1}, float e = {1e-6}, int64[1] last = {1}> {
            a = Mul(x, k) big = Add(a, x) s = Pow(big, two) m = ReduceMean(s, last) g = Add(m, e)
            root = Sqrt(g) inverse = Div(one, root) y = Mul(big, inverse) }"""
    )
    feeds = {"x": np.float32(RANDOM.normal(size=(4, 32)) * 300)}
    result, report = decompose.rewrite(model, "rknn", inputs=feeds, return_report=True)
    assert "LayerNormalization" in {node.op_type for node in result.graph.node}
    assert "smaller scale" in report.repairs[0] and report.simulated.error < 0.01


@pytest.mark.parametrize(("rows", "forgiven"), [(8, True), (24, False)])
def test_picks_among_scores_that_all_underflow_count_only_if_they_are_read(rows, forgiven):
    """As the classes of a detector's background are not. The first row is a near tie."""
    model = parse(
        f"""(float[24,3] x) => (int64[{rows},1] y)
        <int64[1] start = {{0}}, int64[1] end = {{{rows}}}> {{
        s = Mul(x, x) t = Mul(s, x) a = ArgMax<axis = 1>(t) y = Slice(a, start, end) }}"""
    )
    x = np.float32([[0.9, 0.90001, 0.2], *[[0.1, 0.2, 0.9]] * 7, *[[1e-4, 3e-4, 2e-4]] * 16])
    with contextlib.nullcontext() if forgiven else pytest.raises(decompose.AccuracyError):
        result = decompose.rewrite(model, "snpe", inputs={"x": x}, optimize=False)
        assert run(result, x=x)[0][0] == 1
