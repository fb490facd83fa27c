"""`max_sizes`: one model of fixed shapes for inputs of every size up to a bound."""

import json

import numpy as np
import onnx
import pytest
from models import assert_close, normal, old_kernels_fail, ops_of, parse, run, session_of

import decompose
from decompose.cli.main import main
from decompose.ir.interface import KEY
from decompose.passes.bound_sizes import padding

pytestmark = old_kernels_fail
CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {-1},
    int64 start = {0}, int64 step = {1}, float[1,1,3] w = {1, 2, 3}"""
CACHE = f"""(float[1,tokens,2] x, float[1,past,2] cache, float[1,"past + tokens"] mask)
    => (float[1,?,2] y, float[1,?,2] present) <{CONSTANTS}> {{
    present = Concat<axis = 1>(cache, x)
    keys = Transpose<perm = [0, 2, 1]>(present)
    scores = MatMul(x, keys)
    biased = Add(scores, mask)
    shares = Softmax(biased)
    y = MatMul(shares, present) }}"""


def along_time(body, outputs="float[?,?,?] y"):
    return parse(f"(float[1,1,n] x) => ({outputs}) <{CONSTANTS}> {{ {body} }}")


def cached(mask="past + tokens"):
    model = parse(CACHE.replace('"past + tokens"', "total"))
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = mask
    return model


def step(tokens, past):
    shapes = {"x": (1, tokens, 2), "cache": (1, past, 2), "mask": (1, past + tokens)}
    return {name: normal(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())}


def assert_same(model, fitted, samples):
    for feeds in samples:
        got = decompose.Runner(session_of(fitted)).run(None, feeds)
        for ours, theirs in zip(got, run(model, **feeds), strict=True):
            assert_close(ours, theirs, rtol=1e-5, atol=1e-5)


def shapes_of(infos):
    return {i.name: [d.dim_value for d in i.type.tensor_type.shape.dim] for i in infos}


def test_inputs_take_the_bounds_and_the_sizes_come_last_in_the_order_of_the_keys():
    fitted = decompose.rewrite(cached(), "snpe", max_sizes={"past": 5, "tokens": 3})
    wanted = {"x": [1, 3, 2], "cache": [1, 5, 2], "mask": [1, 8], "sizes": [2]}
    assert list(shapes_of(fitted.graph.input).items()) == list(wanted.items())
    assert shapes_of(fitted.graph.output) == {"y": [1, 3, 2], "present": [1, 8, 2]}
    feeds, padded = step(2, 3), {"sizes": np.int32([3, 2])}
    for name, array in feeds.items():
        padded[name] = np.full(wanted[name], 3e38, np.float32)
        padded[name][tuple(map(slice, array.shape))] = array
    (y, present), (want_y, want_present) = run(fitted, **padded), run(cached(), **feeds)
    assert_close(y[:, :2], want_y, atol=1e-6)
    assert_close(present[:, :5], want_present)


@pytest.mark.parametrize("mask", ["past + tokens", "total", "past + 1"])
def test_a_length_that_is_a_sum_follows_from_the_others(mask):
    bounds = {"tokens": 3, "past": 5}
    fitted = decompose.rewrite(cached(mask), "snpe", max_sizes=bounds, inputs=step(2, 4))
    assert_same(cached(mask), fitted, [step(3, 0), step(1, 5), step(3, 5)])


def test_a_sum_may_have_a_bound_of_its_own():
    bounds = {"tokens": 3, "past": 5, "total": 8}
    fitted = decompose.rewrite(cached("total"), "snpe", max_sizes=bounds)
    assert_same(cached("total"), fitted, [step(3, 0), step(2, 4)])


def test_only_the_new_rows_of_a_cache_are_returned_and_the_runner_appends_them():
    fitted = decompose.rewrite(cached(), "snpe", max_sizes={"tokens": 1, "past": 5}, new_rows=True)
    assert shapes_of(fitted.graph.output)["present"] == [1, 1, 2]
    assert_same(cached(), fitted, [step(1, 0), step(1, 3)])
    with pytest.raises(decompose.DecomposeError, match="has none"):
        decompose.rewrite(along_time("y = Relu(x)"), "snpe", max_sizes={"n": 4}, new_rows=True)


def test_nothing_is_masked_where_padding_cannot_reach_a_real_value():
    model = along_time("a = Relu(x) c = Conv<strides = [2]>(a, w) y = Tanh(c)")
    fitted = decompose.rewrite(model, "snpe", max_sizes={"n": 21})
    assert ops_of(fitted) == {"Relu", "Conv", "Tanh"}
    assert_same(model, fitted, [{"x": normal(1, 1, n)} for n in range(3, 22)])


def test_filler_that_may_be_nan_is_not_masked_by_a_product():
    model = along_time("a = Conv<pads = [1, 1]>(x, w) b = Div(a, a) y = ReduceSum(b, two)")
    assert_same(
        model, decompose.rewrite(model, "snpe", max_sizes={"n": 9}), [{"x": normal(1, 1, 2)}]
    )


def test_attention_over_no_keys_gives_zeros():
    model = parse(CACHE.replace("Concat<axis = 1>(cache, x)", "Relu(cache)").replace("Add", "Max"))
    model.graph.node[3].input[1] = "scores"
    del model.graph.input[2]
    fitted = decompose.rewrite(model, "snpe", max_sizes={"tokens": 3, "past": 5}, verify=False)
    feeds = {"x": normal(1, 2, 2), "cache": normal(1, 0, 2)}
    assert not decompose.Runner(session_of(fitted))(feeds)["y"].any()


def test_a_pooled_sum_of_no_rows_is_zero_behind_a_large_mask():
    model = along_time("a = Softmax(x) b = Mul(a, x) y = ReduceSum(b, two)")
    fitted = decompose.rewrite(model, "snpe", max_sizes={"n": 100})
    assert_same(model, fitted, [{"x": normal(1, 1, n)} for n in (0, 1, 100)])


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("y = MaxPool<kernel_shape = [3], strides = [2], ceil_mode = 1>(x)", (2, 3, 7)),
        (
            """to = Constant<value = int64[3] {1, 1, 7}>()
            y = Resize<mode = "linear">(x, , , to)""",
            (2, 5, 7),
        ),
        (
            """n = Shape<start = 2>(x) count = Squeeze(n) end = Cast<to = 1>(count)
            low = Constant<value = float {0}>() by = Constant<value = float {0.5}>()
            ramp = Range(low, end, by) axes = Concat<axis = 0>(zero, one)
            y = Unsqueeze(ramp, axes)""",
            (1, 4, 7),
        ),
    ],
)
def test_sizes_at_the_edge_of_a_window_a_resize_and_a_range(body, sizes):
    model = along_time(body)
    fitted = decompose.rewrite(model, "core", max_sizes={"n": 7})
    assert_same(model, fitted, [{"x": normal(1, 1, n)} for n in sizes])


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Squeeze(x) y = Relu(a)", "must name its axes"),
        (
            "to = Constant<value = int64[3] {1, 1, 4}>() y = Reshape(x, to)",
            "only a size of 4 gives",
        ),
    ],
)
def test_what_holds_only_at_some_sizes_is_refused(body, message, partial):
    with pytest.raises(decompose.UnsupportedError, match=message):
        decompose.rewrite(along_time(body, "y"), "snpe", max_sizes={"n": 6}, partial=partial)


def test_the_sizes_of_a_result_cannot_be_made_constant():
    fitted = decompose.rewrite(along_time("y = Softmax(x)"), "snpe", max_sizes={"n": 6})
    with pytest.raises(decompose.DecomposeError, match="rewrite the original"):
        decompose.rewrite(fitted, "snpe", constants={"sizes": [3]})


def test_a_branch_on_a_size_that_is_always_the_same_is_taken():
    model = along_time(
        """n = Shape<start = 2>(x) some = Greater(n, last)
        y = If(some) <then_branch = a () => (float[?,?,?] p) { p = Softmax(x) },
                      else_branch = b () => (float[?,?,?] q) { q = Neg(x) }>"""
    )
    assert_same(
        model, decompose.rewrite(model, "snpe", max_sizes={"n": 6}), [{"x": normal(1, 1, 4)}]
    )


def test_a_layer_in_a_branch_does_not_rule_sizes_out():
    model = along_time(
        """n = Shape<start = 2>(x) long = Greater(n, two)
        y = If(long) <
            then_branch = a () => (float[1,1,1] p) { c = Conv(x, w) p = ReduceSum(c, two) },
            else_branch = b () => (float[1,1,1] q) { q = ReduceSum(x, two) }>"""
    )
    with pytest.raises(decompose.UnsupportedError, match="If 'y'"):
        decompose.rewrite(model, "snpe", max_sizes={"n": 6})


def test_a_length_that_depends_on_the_data_goes_through_layers_with_a_proof():
    model = along_time(
        """a = Abs(x) total = ReduceSum<keepdims = 0>(a) count = Cast<to = 7>(total)
        places = Range(start, count, step) ramp = Cast<to = 1>(places)
        axes = Concat<axis = 0>(zero, one) wave = Unsqueeze(ramp, axes)
        smooth = Conv<pads = [1, 1]>(wave, w) y = ConvTranspose<strides = [3]>(smooth, w)"""
    )
    with pytest.raises(decompose.UnsupportedError, match="max_detections"):
        decompose.rewrite(model, "snpe", max_sizes={"n": 4})
    ones = [{"x": np.full((1, 1, n), value, np.float32)} for n, value in ((2, 1), (4, 2.5), (4, 3))]
    fitted = decompose.rewrite(model, "snpe", max_sizes={"n": 4}, max_detections=30, inputs=ones[0])
    assert_same(model, fitted, ones[:2])
    with pytest.raises(decompose.VerificationError, match="is_exact is false"):
        decompose.Runner(fitted)(ones[2])


def test_noise_that_is_turned_off_goes_and_the_result_is_still_judged():
    model = along_time("r = RandomNormalLike(x) z = Cast<to = 1>(zero) q = Mul(r, z) y = Add(x, q)")
    feeds = {"x": normal(1, 1, 3)}
    fitted, report = decompose.rewrite(
        model, "snpe", max_sizes={"n": 6}, inputs=feeds, return_report=True
    )
    assert_same(model, fitted, [feeds])
    assert report.simulated.error > 0


def test_the_check_finds_a_mask_that_is_missing(monkeypatch):
    monkeypatch.setattr(padding, "masked", lambda padder, value, *_: value)
    model = along_time("s = Softmax(x) t = Floor(s) y = Add(s, t)")
    with pytest.raises(decompose.VerificationError, match="first at Softmax"):
        decompose.rewrite(model, "snpe", max_sizes={"n": 6}, inputs={"x": normal(1, 1, 6)})


def test_compare_reads_the_interface():
    model = along_time("y = Softmax(x)")
    fitted = decompose.rewrite(model, "snpe", max_sizes={"n": 6})
    assert decompose.compare(model, fitted).samples > 2
    with pytest.raises(decompose.VerificationError):
        decompose.compare(along_time("y = Sigmoid(x)"), fitted)


def test_calibration_sees_only_real_rows():
    model = along_time("d = Constant<value = float[1,1,2] {-1, 1}>() y = Conv(x, d)")
    ramps = [{"x": np.arange(n, dtype=np.float32)[None, None]} for n in (2, 100, 200)]
    fitted = decompose.rewrite(
        model, "snpe-htp", max_sizes={"n": 200}, quantize="uint16", inputs=ramps
    )
    (last,) = (node for node in fitted.graph.node if node.output[0] == "y")
    (step,) = (tensor for tensor in fitted.graph.initializer if tensor.name == last.input[1])
    assert onnx.numpy_helper.to_array(step) < 3 / 65535  # the padding makes a jump of 99


@pytest.mark.parametrize(
    ("pool", "seen", "unseen"),
    [("ReduceMean(a, one)", 40, 2), ("ReduceSum(a, one)", 4, 64)],
)
def test_a_quantised_model_is_right_at_sizes_that_no_sample_has(pool, seen, unseen):
    model = parse(
        f"""(float[1,n,32] x) => (float[1,1,32] y) <int64[1] one = {{1}}> {{
        h = MatMul(x, w) a = Relu(h) p = {pool} y = MatMul(p, w) }}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(32, 32) / 6, "w"))
    samples = [{"x": normal(1, seen + n, 32, seed=n)} for n in range(6)]
    fitted = decompose.rewrite(
        model, "snpe-htp", max_sizes={"n": 64}, inputs=samples, quantize="uint8"
    )
    feeds = {"x": normal(1, unseen, 32, seed=9)}
    got, (want,) = decompose.Runner(session_of(fitted))(feeds)["y"], run(model, **feeds)
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)


def test_the_variance_of_a_single_row_does_not_spoil_the_ranges():
    model = parse(
        """(float[1,n,32] x) => (float[1,n,32] y) <int64[1] one = {1}, float tiny = {1e-9}> {
        h = MatMul(x, w) u = ReduceMean(h, one) d = Sub(h, u) q = Mul(d, d) v = ReduceMean(q, one)
        e = Add(v, tiny) r = Sqrt(e) z = Div(d, r) y = MatMul(z, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(32, 32) / 6, "w"))
    samples = [{"x": normal(1, 20 + n, 32, seed=n)} for n in range(6)]
    options = {"max_sizes": {"n": 64}, "inputs": samples, "return_report": True}
    _, report = decompose.rewrite(model, "snpe-htp", quantize="uint8", **options)
    assert max(report.quantised.errors.values()) < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_sizes": {"token": 4, "past": 4}}, "Did you mean 'tokens'"),
        ({"max_sizes": {"tokens": 4}}, "'past' is open too"),
        ({"max_sizes": {"tokens": 0}}, "whole numbers from 1"),
        ({"max_sizes": {"tokens": 10**6, "past": 10**6}}, "lower a bound"),
        ({"max_sizes": {"tokens": 4, "past": 4}, "shapes": {"x": (1, 2, 2)}}, "drop one"),
        ({"max_sizes": {"tokens": 2, "past": 4}, "inputs": step(3, 1)}, "tokens is 3"),
        ({"new_rows": True}, "needs max_sizes"),
    ],
)
def test_bounds_that_cannot_be_met_say_why(options, message):
    with pytest.raises(decompose.DecomposeError, match=message):
        decompose.rewrite(cached(), "snpe", **options)


def test_what_cannot_be_bounded_is_refused_at_its_node():
    model = along_time("a = Relu(x) [sum] y = Add(a, w)")
    with pytest.raises(decompose.UnsupportedError) as refusal:
        decompose.rewrite(model, "snpe", max_sizes={"n": 6})
    assert [blocker.nodes for blocker in refusal.value.report.blockers] == [("sum",)]


def test_the_advice_for_open_sizes_names_bounds_that_work():
    (blocker,) = decompose.analyze(cached(), "snpe").blockers
    bounds = json.loads(blocker.remedy.split("max_sizes=")[1].split(" (")[0])
    assert list(bounds) == ["tokens", "past"]
    assert decompose.analyze(cached(), "snpe", max_sizes=bounds).fits


def test_the_command_line_stores_one_interface_in_the_model_and_the_report(tmp_path):
    onnx.save(cached(), source := tmp_path / "m.onnx")
    result, report = tmp_path / "fitted.onnx", tmp_path / "report.json"
    words = f"rewrite {source} -t snpe -o {result} --report {report} --max-size tokens=3"
    assert main([*words.split(), "--max-size", "past=5"]) == 0
    stored = json.loads({e.key: e.value for e in onnx.load(result).metadata_props}[KEY])
    assert stored == json.loads(report.read_text())["interface_data"]
    assert stored["outputs"][1]["true_shape"] == [1, {"weights": [1, 1], "offset": 0}, 2]


def test_two_results_share_one_file_of_weights(tmp_path):
    def with_weights(seed):
        model = parse("(float[1,n,128] x) => (float[1,n,128] y) { y = MatMul(x, w) }")
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(normal(128, 128, seed=seed), "w")
        )
        return model

    data, feeds, written = tmp_path / "shared.data", {"x": normal(1, 1, 128)}, []
    for name, seed, bound in (("prompt", 0, 8), ("step", 0, 1), ("other", 1, 8)):
        path = tmp_path / f"{name}.onnx"
        decompose.rewrite(
            with_weights(seed), "core", max_sizes={"n": bound}, output=path, weights=data
        )
        written.append((path, seed, data.stat().st_size))
    assert [size // 128**2 // 4 for *_, size in written] == [1, 1, 2]
    for path, seed, _ in written:
        assert_close(
            decompose.Runner(path)(feeds)["y"], run(with_weights(seed), **feeds)[0], atol=1e-4
        )


def test_weights_are_never_added_to_a_file_of_another_kind(tmp_path):
    (data := tmp_path / "pytorch_model.bin").write_bytes(b"PK an archive")
    with pytest.raises(decompose.DecomposeError, match="was not written by weights="):
        decompose.rewrite(
            along_time("y = Relu(x)"), "core", output=tmp_path / "m.onnx", weights=data
        )
    assert data.read_bytes() == b"PK an archive"
    with pytest.raises(decompose.DecomposeError, match="weights is a path"):
        decompose.rewrite(cached(), "core", output=tmp_path / "m.onnx", weights=True)


def test_on_the_emulator(htp):
    bounds, samples = {"tokens": 3, "past": 5}, [step(2, 3), step(1, 0)]
    _, report = decompose.rewrite(
        cached(), "snpe-htp", max_sizes=bounds, inputs=samples, on=htp, return_report=True
    )
    assert report.on_toolchain.error < 0.01 and not report.findings
