"""What the rules for speed make of blocks of published networks."""

import collections

import numpy as np
import onnx
import pytest
from models import assert_same, normal, parse

import decompose
from decompose.options import silently
from decompose.targets.target import Rules
from decompose.tools.probe.fusing import fused


def block(shape, body, /, opset=17, **stored):
    """A tuple in `stored` is the shape of random weights, and a list holds whole numbers."""
    model = parse(f"(float{list(shape)} x) => (y) {{ {body} }}", opset)
    for name, given in stored.items():
        kinds = {tuple: lambda own: normal(*own) / 4, list: np.int64}
        array = kinds.get(type(given), np.float32)(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.output[0].CopyFrom(next(v for v in model.graph.value_info if v.name == "y"))
    return model


def steps(model, target="snpe-htp", **options):
    result = decompose.rewrite(model, target, **options)
    sizes = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim]
    assert_same(model, result, x=normal(*sizes))
    return [node.op_type for node in result.graph.node]


MLP = block(
    (1, 32, 64),
    """a = MatMul(x, w) b = Add(a, c) d = Div(b, root) e = Erf(d) f = Add(e, one) g = Mul(b, f)
    h = Mul(g, half) i = MatMul(h, v) y = Add(i, k)""",
    **{"w": (64, 128), "c": (128,), "v": (128, 64), "k": (64,)},
    **{"root": 2**0.5, "one": 1, "half": 0.5},
)
ATTENTION = block(
    (2, 32, 64),
    """a = MatMul(x, w) b = Add(a, c) r = Reshape(b, packed) t = Transpose<perm=[2,0,3,1,4]>(r)
    q0, k0, v0 = Split(t) q = Squeeze(q0, first) k = Squeeze(k0, first) v = Squeeze(v0, first)
    kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt) m = Mul(s, scale) p = Softmax(m)
    o = MatMul(p, v) y = Transpose<perm=[0,2,1,3]>(o)""",
    **{"w": (64, 192), "c": (192,), "packed": [2, 32, 3, 2, 32], "first": [0], "scale": 0.2},
)


def test_an_mlp_stays_a_matrix_and_its_gelu_is_one_node():
    assert steps(MLP) == ["Reshape", "Gemm", "Gelu", "Gemm", "Reshape"]


def test_packed_heads_get_a_gemm_each_with_the_scale_in_it():
    counts = collections.Counter(steps(ATTENTION))
    assert (counts["Gemm"], counts["Mul"], counts["Split"]) == (3, 0, 0)


def test_a_norm_over_the_channels_is_recognised_and_needs_no_guard():
    body = """m = ReduceMean<axes=[1]>(x) d = Sub(x, m) p = Mul(d, d) v = ReduceMean<axes=[1]>(p)
        e = Add(v, tiny) r = Sqrt(e) y = Div(d, r)"""
    found = steps(block((1, 32, 8, 8), body, tiny=1e-6))
    assert found == ["Transpose", "LayerNormalization", "Transpose"]


def test_parts_that_the_compiler_fuses_stay_as_they_are():
    body = """r = Reshape(x, groups) n = InstanceNormalization(r, s, s) back = Reshape(n, shape)
        m = Mul(back, gain) y = Add(m, shift)"""
    stored = {"groups": [1, 2, -1], "shape": [1, 8, 4, 4], "s": (2,), "shift": (8, 1, 1)}
    model = block((1, 8, 4, 4), body, gain=np.ones((8, 1, 1)), **stored)
    assert decompose.rewrite(model, "snpe-htp") == model


def test_a_channel_shuffle_goes_into_the_next_weights():
    body = """a = Conv(x, w) b = Relu(a) c = Concat<axis=1>(x, b) r = Reshape(c, groups)
        t = Transpose<perm=[0,2,1,3,4]>(r) s = Reshape(t, shape) y = Conv(s, v)"""
    stored = {"groups": [1, 2, 16, 28, 28], "shape": [1, 32, 28, 28]}
    model = block((1, 16, 28, 28), body, w=(16, 16, 1, 1), v=(8, 32, 1, 1), **stored)
    assert steps(model) == ["Conv", "Relu", "Concat", "Conv"]


def test_steps_change_places_where_every_shape_is_the_same():
    body = "a = Transpose(x) b = Relu(a) y = Transpose(b)"
    assert steps(block((8, 8), body)) == ["Relu"]


def test_what_follows_from_constants_is_computed():
    body = "s = CumSum(w, axis) t = Softmax(s) y = Add(x, t)"
    assert steps(block((3, 4), body, w=(3, 4), axis=[1])) == ["Add"]


def test_a_kept_node_keeps_the_name_of_its_result():
    result = decompose.rewrite(MLP, "snpe-htp", keep="Erf")
    assert [[*node.output] for node in result.graph.node if node.op_type == "Erf"] == [["e"]]


def test_the_report_has_the_work_before_and_after():
    report = decompose.analyze(ATTENTION, "snpe-htp")
    assert 0 < report.estimate.after < report.estimate.before
    assert f"{report.estimate.after:,} for {report.estimate.before:,}" in str(report)
    assert max(item.gain for item in report.simplified) > 0


@pytest.mark.parametrize("model", [MLP, ATTENTION], ids=["mlp", "attention"])
def test_the_compiler_finds_the_result_no_slower(model, htp):
    usual = decompose.rewrite(model, "snpe-htp")
    measured, report = decompose.rewrite(model, "snpe-htp", measure="htp", return_report=True)
    cycles = [htp.estimate(own).cycles for own in (measured, usual, model)]
    assert cycles == sorted(cycles)
    assert (report.estimate.after, report.estimate.before) == (cycles[0], cycles[2])


def test_the_compiler_settles_whether_a_favoured_rule_is_used(htp):
    target = "snpe-htp"
    model = block((1, 3, 16, 16), "y = Conv<strides=[2,2]>(x, w)", w=(4, 3, 2, 2))
    assert "SpaceToDepth" in steps(model, target)
    best = htp.estimate(decompose.rewrite(model, target, measure="htp")).cycles
    assert best == min(htp.estimate(m).cycles for m in (model, decompose.rewrite(model, target)))


def test_a_probe_finds_the_spelling_that_is_fused(htp):
    assert "gelu_by_tanh_of_cube" in [*fused(htp, Rules("snpe"), silently)]


@pytest.mark.parametrize(
    "body",
    [
        "r = Reciprocal(x) s = Slice(r, zero, seven, last) y = Pad(s, pads)",
        "r = Reciprocal(x) y = Gather<axis = 1>(r, order)",
    ],
)
def test_what_is_not_finite_and_is_discarded_stays_out(body):
    stored = {"zero": [0], "seven": [7], "last": [3], "pads": [0] * 7 + [1], "order": [3, 0, 1]}
    model, x = block((1, 4, 8, 8), body, **stored), np.ones((1, 4, 8, 8), np.float32)
    x[0, 2, :, 7] = 0
    assert_same(model, decompose.rewrite(model, "snpe-htp", verify=False), x=x)


def test_an_open_size_is_not_taken_for_one():
    model = parse(
        """(float[2,3,4] x, float[n,4] o) => (float[2,3,4] y)
        <int64[2] rows = {6, 4}, int64[3] back = {2, 3, 4}> {
            r = Reshape(x, rows) s = Add(r, o) y = Reshape(s, back) }"""
    )
    assert_same(model, decompose.rewrite(model, "core"), x=normal(2, 3, 4), o=normal(6, 4))
