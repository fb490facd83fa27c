"""The simulation gives what the toolchains were measured to give."""

import numpy as np
import pytest
from models import normal, parse, run

from decompose.targets.files import Facts
from decompose.targets.target import Rules
from decompose.verify.device_model import DeviceModel, departs

INF, NAN, TOP = np.inf, np.nan, 2**31 - 1
MASKED = "m = Mul(x, k) a = Add(m, scores) y = Softmax<axis = 0>(a)"
SCORES = "float[2] scores = {1, 2}, float k = {-1e9}"
# The target, the types of x and y, the constants, the nodes, x, and the toolchain's y.
MEASURED = [
    ("snpe", "ff", "", "y = Mul(x, x)", [300, 400, -INF, NAN], [89984, 131008, 131008, 131008]),
    ("snpe", "ff", "", "s = Mul(x, x) y = Sqrt(s)", [300, 1000], [300, 362]),
    ("snpe", "ee", "", "s = Mul(x, x) y = Sqrt(s)", [300, 1000], [300, 362]),
    ("rknn", "ff", "", "s = Mul(x, x) y = Sqrt(s)", [200, 300], [200, INF]),
    ("snpe", "ff", "", "y = Sub(x, x)", [INF, NAN], [0, 0]),
    ("snpe", "ff", "float k = {1e9}", "y = Mul(x, k)", [0, 0.5], [0, 32768]),
    ("snpe", "ff", "", "y = Relu(x)", [60000, 1e5], [60000, 65536]),
    ("snpe", "ff", SCORES, MASKED, [0, 1], [1, 0]),
    ("snpe", "ff", SCORES, MASKED, [1, 1], [0.5, 0.5]),
    ("rknn", "ff", "float k = {-3.4e38}", "y = Mul(x, k)", [0, 1], [0, -10000]),
    ("rknn", "ff", "float k = {0.125}", "s = MatMul(x, x) y = Mul(s, k)", [256, 256], 16384),
    ("snpe", "ff", "float k = {0.125}", "s = MatMul(x, x) y = Mul(s, k)", [256, 256], 8192),
    ("snpe", "f?", "float k = {5}", "y = Greater(x, k)", [6e4, 1e5], [True, False]),
    ("snpe", "fl", "", "y = ArgMax(x)", [1e5, 2, 3], [2]),
    ("snpe", "ff", "float k = {1}", "y = Div(k, x)", [0, -1e-6, 17000], [65504, -65504, 0]),
    ("snpe", "ff", "float k = {30000}", "y = Div(x, k)", [60000], [2047 / 1024]),
    ("snpe", "ff", "float[2] k = {11, 7}", "q = Div(x, k) y = Floor(q)", [11, 21], [0, 3]),
    ("snpe", "ff", "", "y = Log(x)", [0, 1], [-7.625, 0]),
    ("snpe", "fi", "", "y = Cast<to = 6>(x)", [30001, 2.9999], [30001, 2]),
    ("rknn", "fi", "", "y = Cast<to = 6>(x)", [30001, 2.9999], [30000, 3]),
    ("snpe", "ll", "int64 k = {1}", "y = Add(x, k)", [TOP, 2**32 + 5], [TOP, 6]),
    ("snpe", "ll", "int64 k = {3000000000}", "y = Add(x, k)", [1], [-1294967295]),
    ("snpe", "ii", "", "y = Mul(x, x)", [3, 50000], [9, TOP]),
    ("snpe", "ii", "", "y = ReduceSum(x)", [2**26 + 1, 2], [2**26]),
    ("rknn", "ll", "int64 k = {1}", "y = Add(x, k)", [2**40], [2**40 + 1]),
    ("openvino", "ll", "int64 k = {1}", "y = Add(x, k)", [TOP, 2**32 + 5], [-TOP - 1, 6]),
    ("openvino-2023", "ll", "int64 k = {-1}", "y = Add(x, k)", [2**32 + 5], [TOP - 1]),
    ("openvino", "ll", "int64 k = {9223372036854775807}", "y = Min(x, k)", [1], [1]),
    ("openvino", "ii", "int32 k = {3}", "y = Div(x, k)", [2**26, 7], [22369622, 2]),
    ("openvino", "dd", "double k = {1}", "y = Sub(x, k)", [1 + 1e-9], [0]),
    ("opencv", "ff", "", "y = Relu(x)", [NAN, INF], [0, INF]),
    ("ncnn", "ff", "", "y = Log(x)", [0, 1], [NAN, 0]),
]
_NAMES = {"f": "float", "e": "float16", "d": "double", "i": "int32", "l": "int64", "?": "bool"}


def simulated(model, target, **feeds):
    device = DeviceModel(model, Rules(target).facts).model
    assert (device.graph.input, device.graph.output) == (model.graph.input, model.graph.output)
    return run(device, **feeds)[0]


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(("target", "types", "constants", "nodes", "x", "y"), MEASURED)
def test_the_simulation_gives_what_was_measured(target, types, constants, nodes, x, y, opset):
    if opset == 11 and "Min" in nodes:
        pytest.skip("Min takes integers from opset 12")
    ends = f"({_NAMES[types[0]]}[{len(x)}] x) => ({_NAMES[types[1]]}{list(np.shape(y)) or ''} y)"
    model = parse(f"{ends} {constants and f'<{constants}>'} {{ {nodes} }}", opset)
    got = simulated(model, target, x=np.array(x, types[0].replace("l", "q")))
    np.testing.assert_array_equal(got, np.array(y, got.dtype))


def test_a_device_without_infinity_rounds_as_float16_does_within_its_range():
    x = (normal(4096) * 10.0 ** np.linspace(-3, 4, 4096)).astype(np.float32)
    x[:6] = 2049, 2051, 1e-6, 6e-8, 2e-8, -3e-5
    model = parse("(float[4096] x) => (float[4096] y) { y = Neg(x) }")
    np.testing.assert_array_equal(simulated(model, "snpe", x=x), -x.astype(np.float16))


def test_the_end_of_a_slice_is_a_setting_and_does_not_wrap():
    model = parse(
        """(int64[3] x) => (int64[2] y) <int64[1] one = {1}, int64[1] end = {9223372036854775807}>
        { y = Slice(x, one, end) }"""
    )
    assert simulated(model, "snpe", x=np.int64([4, 5, 6])).tolist() == [5, 6]


def test_what_is_only_moved_is_not_rounded_again():
    steps = " ".join(f"t{i + 1} = Transpose(t{i})" for i in range(9))
    model = parse(f"(float[2,2] t0) => (float[2,2] t9) {{ {steps} }}")
    device = DeviceModel(model, Facts(computes_in_float16=True))
    assert len(device.model.graph.node) == 9 + 2
    assert list(device.producers) == [f"t{i + 1}" for i in range(9)]


def test_only_a_target_that_states_a_difference_departs():
    names = ("snpe", "rknn", "tensorrt-8", "opencv", "core", "snpe-cpu")
    assert [departs(Rules(name).facts) for name in names] == [True] * 4 + [False] * 2
