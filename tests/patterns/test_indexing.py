"""Traps of the indexing, reducing and moving operators, with their right values."""

import numpy as np
import pytest
from models import CORE, assert_same, normal, ops_of, parse, run

import decompose

INF = np.inf


def lowered(graph, *without, opset=18, target=CORE):
    target = target.without(*without)
    fitted = decompose.rewrite(parse(graph, opset), target, verify=False)
    assert ops_of(fitted) <= target.ops
    return fitted


def check(got, want):
    np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("shape", [(2, 3), (0, 3), (2, 0)])
def test_shape_of_free_axes_ignores_the_data(shape):
    fitted = lowered("(float[n,m] x) => (int64[2] y) {y = Shape(x)}")
    check(run(fitted, x=np.full(shape, np.nan, np.float32))[0], np.array(shape))


@pytest.mark.parametrize("length", [0, 1, 37])
def test_cumsum_of_a_free_length_keeps_infinity_out_of_earlier_sums(length):
    fitted = lowered("(float[n] x) => (float[n] y) <int64 axis = {0}> {y = CumSum(x, axis)}")
    x = np.arange(length, dtype=np.float32)
    x[20:21] = INF
    check(run(fitted, x=x)[0], np.cumsum(x))


def test_integer_sums_keep_their_low_bits():
    fitted = lowered(
        """(int64[2] x, int64[2,1] at) => (int64[2] running, int64[2] added) <int64 axis = {0}>
        {running = CumSum(x, axis) added = ScatterND<reduction = "add">(x, at, x)}"""
    )
    running, added = run(fitted, x=np.array([2**60, 1]), at=np.array([[1], [1]]))
    check(running, np.array([2**60, 2**60 + 1]))
    check(added, np.array([2**60, 2**60 + 2]))


def test_log_sum_exp_neither_overflows_nor_loses_masked_rows():
    fitted = lowered(
        """(float[5,2] x) => (float[5] total, float[5,2] running) <int64[1] axes = {1}>
        {total = ReduceLogSumExp<keepdims = 0>(x, axes) running = LogCumSumExp<axis = 1>(x)}""",
        opset=29,
    )
    x = np.float32([[1000, 1000], [-1e9, -1e9], [-INF, -INF], [INF, 1], [-3e38, 3e38]])
    total, running = run(fitted, x=x)
    want = np.logaddexp.accumulate(x.astype(np.float64), 1)
    np.testing.assert_allclose(running, want, rtol=1e-6)
    np.testing.assert_allclose(total, want[:, 1], rtol=1e-6)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_a_large_scatter_needs_no_table_of_rows_by_updates(reduction):
    graph = f"""(float[100000] x, int64[50000,1] at, float[50000] new) => (float[100000] y)
        {{y = ScatterND<reduction = "{reduction}">(x, at, new)}}"""
    at = np.random.default_rng(0).integers(-100_000, 100_000, (50_000, 1))
    feeds = {"x": normal(100_000), "at": at, "new": normal(50_000, seed=1)}
    assert_same(parse(graph), lowered(graph), **feeds)


def test_a_scatter_of_no_updates_changes_nothing():
    fitted = lowered(
        """(float[3] x, int64[n,1] at, float[n] new) => (float[3] y, float[3] z)
        {y = ScatterND(x, at, new) z = ScatterND<reduction = "add">(x, at, new)}"""
    )
    for result in run(fitted, x=normal(3), at=np.zeros((0, 1), np.int64), new=normal(0)):
        check(result, normal(3))


def test_an_integer_scatter_mean_rounds_down_and_is_not_left_to_an_older_opset():
    fitted = lowered(
        """(int32[2] x, int64[2] at, int32[2] new) => (int32[2] y)
        {y = ScatterElements<reduction = "mean">(x, at, new)}""",
        opset=29,
        target=decompose.Target("scatters", {*CORE.ops, "ScatterElements"}, max_opset=21),
    )
    feeds = {"x": np.int32([-1, 7]), "at": np.array([0, 0]), "new": np.int32([-1, -2])}
    check(run(fitted, **feeds)[0], np.int32([-2, 7]))


@pytest.mark.parametrize("without", [(), ("ReduceMax",)])
def test_top_k_takes_each_minus_infinity_once(without):
    graph = "(float[5] x) => (float[4] v, int64[4] i) <int64[1] k = {4}> {v, i = TopK(x, k)}"
    values, indices = run(lowered(graph, "TopK", *without), x=np.float32([-INF, 2, -INF, 2, -INF]))
    check(values, np.float32([2, 2, -INF, -INF]))
    check(indices, np.array([1, 3, 0, 2]))


def test_arg_min_finds_the_lowest_integer():
    fitted = lowered("(int32[3] x) => (int64[1] y) {y = ArgMin(x)}")
    check(run(fitted, x=np.int32([0, -(2**31), 5]))[0], np.array([1]))


def test_one_hot_of_an_index_beyond_int32_is_all_off():
    fitted = lowered(
        """(int64[2] x) => (float[2,3] y) <int64 depth = {3}, float[2] values = {0, 1}>
        {y = OneHot(x, depth, values)}"""
    )
    check(run(fitted, x=np.array([2**32 + 1, -1]))[0], np.float32([[0, 0, 0], [0, 0, 1]]))


def test_a_huge_one_hot_is_refused_before_it_is_built():
    with pytest.raises(decompose.UnsupportedError, match="4,000,000,000 bytes"):
        lowered(
            """(int64[1] x) => (float[1,n] y)
            <int64 depth = {1000000000}, float[2] values = {0, 1}> {y = OneHot(x, depth, values)}"""
        )


def test_filters_give_empty_results():
    fitted = lowered(
        """(float[2,3] x, bool[2] keep) => (int64[2,n] at, float[m,3] kept)
        {at = NonZero(x) kept = Compress<axis = 0>(x, keep)}"""
    )
    at, kept = run(fitted, x=np.zeros((2, 3), np.float32), keep=np.zeros(2, bool))
    assert (at.shape, kept.shape) == ((2, 0), (0, 3))


def test_det_exchanges_rows_and_survives_a_singular_matrix():
    fitted = lowered("(float[2,2,2] x) => (float[2] y) {y = Det(x)}")
    check(run(fitted, x=np.float32([[[0, 2], [3, 1]], [[0, 1], [0, 5]]]))[0], np.float32([-6, 0]))


def test_narrow_integers_still_wrap_round_at_an_opset_without_them():
    target = decompose.Target("old", CORE.ops, max_opset=13)
    fitted = lowered("(uint8[2] x) => (uint8[2] y) {y = Mul(x, x)}", target=target)
    check(run(fitted, x=np.uint8([16, 255]))[0], np.uint8([0, 1]))


def limited(tmp_path, limits):
    path = tmp_path / "limited.toml"
    path.write_text(f'format = 1\nextends = "core"\n[ops]\n{limits}')
    return decompose.Target.load(path)


def test_int64_is_narrowed_only_where_its_range_is_proven(tmp_path):
    target = limited(tmp_path, 'Mul = { types = ["int32"] }')
    proven = "(float[3] x) => (int64[1] y) {i = ArgMax(x) y = Mul(i, i)}"
    check(run(lowered(proven, target=target), x=np.float32([0, 1, 2]))[0], np.array([4]))
    with pytest.raises(decompose.UnsupportedError, match="proven to fit int32"):
        lowered("(int64[1] x) => (int64[1] y) {y = Mul(x, x)}", target=target)


def test_float64_is_narrowed_only_on_request(tmp_path):
    target = limited(tmp_path, 'Mul = { types = ["float32"] }')
    model = parse("(double[3] x, double[3] w) => (double[3] y) {y = Mul(x, w)}")
    with pytest.raises(decompose.UnsupportedError, match="Mul"):
        decompose.rewrite(model, target)
    feeds = {"x": normal(3, dtype=np.float64), "w": normal(3, seed=1, dtype=np.float64)}
    assert_same(model, decompose.rewrite(model, target, approximate=True), **feeds)


def test_a_broadcast_along_a_free_axis_becomes_explicit(tmp_path):
    graph = "(float[n,3] x, float[3] gain) => (float[n,3] y) {y = Mul(x, gain)}"
    target = limited(tmp_path, 'Mul = { broadcast = "none" }\nShape = {}')
    fitted = lowered(graph, target=target)
    assert "Expand" in ops_of(fitted)
    assert_same(parse(graph), fitted, x=normal(4, 3), gain=normal(3))


def test_rank_six_with_a_free_batch_comes_down_to_rank_four():
    graph = """(float[n,32] x, float[4] w) => (float[n,32] y)
        <int64[6] six = {0,2,2,2,2,2}, int64[4] gaps = {2,1,2,1}, int64[2] flat = {0,32}> {
            a = Reshape(x, six)
            v = Reshape(w, gaps)
            b = Mul(a, v)
            c = Transpose<perm = [0,5,4,3,2,1]>(b)
            d = Softmax<axis = 2>(c)
            y = Reshape(d, flat)
        }"""
    fitted = lowered(graph, target=decompose.Target("flat", CORE.ops, max_rank=4))
    assert_same(parse(graph), fitted, x=normal(3, 32), w=normal(4))
