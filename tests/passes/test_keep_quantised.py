"""A replacement between DequantizeLinear and QuantizeLinear stays quantised, or says why not."""

import numpy as np
import pytest
from models import ops_of, parse, run
from quantised_models import code_types, with_weights

import decompose

pytestmark = pytest.mark.filterwarnings("ignore:every node agrees")
TARGET = decompose.Target.load("snpe").without("LeakyRelu", "PRelu", "HardSwish", "HardSigmoid")
EVERY_CODE = np.arange(-128, 128).reshape(1, 1, 16, 16)


def quantised(middle, kind="int8", zero=0, scale=0.05):
    return parse(
        f"""({kind}[1,1,16,16] q) => ({kind}[1,1,16,16] y)
        <float s = {{0.05}}, float t = {{{scale}}}, {kind} z = {{{zero}}},
        int8[1,1,1,1] w = {{60}}> {{
        x = DequantizeLinear (q, s, z) weight = DequantizeLinear (w, s)
        {middle} y = QuantizeLinear (r, t, z) }}"""
    )


def float_islands(model):
    makers = {name: node.op_type for node in model.graph.node for name in node.output}
    return [
        (node.op_type, name)
        for node in model.graph.node
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear", "Clip")
        for name in node.input
        if makers.get(name) != "DequantizeLinear"
    ]


def steps_off(model, result, codes):
    (want,), (got,) = run(model, q=codes), run(result, q=codes)
    return np.abs(want.astype(int) - got).max()


@pytest.mark.parametrize(("kind", "zero"), [("int8", 0), ("uint8", 100)])
@pytest.mark.parametrize(
    "op", ["LeakyRelu <alpha = 0.1> (x)", "PRelu (x, weight)", "HardSwish (x)"]
)
def test_new_tensors_get_grids(op, kind, zero):
    model = quantised(f"r = {op}", kind, zero)
    result = decompose.rewrite(model, TARGET.without("Where"))
    assert float_islands(result) == []
    assert steps_off(model, result, EVERY_CODE.astype(kind)) <= 2


@pytest.mark.filterwarnings("ignore:in float16")
@pytest.mark.parametrize(
    "target", [TARGET.without("Sub", "Add", "Sum", "Where"), TARGET], ids=["by Max", "by Relus"]
)
def test_a_slope_fused_to_a_convolution_is_not_clipped(target):
    model = quantised("c = Conv (x, weight) r = LeakyRelu <alpha = 0.125> (c)")
    result, report = decompose.rewrite(model, target, return_report=True)
    assert any("1 nodes, such as 'c', now run twice" in note for note in report.costly)
    assert float_islands(result) == []
    assert steps_off(model, result, EVERY_CODE.astype(np.int8)) == 0


@pytest.mark.filterwarnings("ignore::decompose.DecomposeWarning")
@pytest.mark.parametrize("sampled", [False, True])
def test_another_fused_activation_gets_one_grid_for_its_input(sampled):
    model, codes = quantised("c = Conv (x, weight) r = HardSwish (c)"), EVERY_CODE.astype(np.int8)
    result = decompose.rewrite(model, TARGET, inputs={"q": codes} if sampled else None)
    assert float_islands(result) == []
    assert steps_off(model, result, codes) <= 2


def test_a_replacement_that_cannot_stay_accurate_stays_in_float_and_says_so():
    model = quantised("r = Softplus (x)", scale=0.0001)
    with pytest.warns(decompose.DecomposeWarning, match="replaced in float, such as Softplus"):
        result = decompose.rewrite(model, TARGET)
    assert steps_off(model, result, EVERY_CODE.astype(np.int8)) <= 1


def test_an_integer_only_target_refuses_it():
    model = quantised("r = Softplus (x)", "uint8", scale=0.0001, zero=128)
    with pytest.raises(decompose.UnsupportedError, match=r"Softplus.* steps.* inputs="):
        decompose.rewrite(model, decompose.Target.load("snpe-dsp").without("Softplus"))


def test_a_chain_of_floats_between_codes_is_an_island():
    model = quantised("a = Relu (x) b = Sigmoid (a) r = Tanh (b)", "uint8")
    assert "only integers" in decompose.analyze(model, "snpe-dsp").blockers[0].reason


@pytest.mark.parametrize(
    ("op", "kind", "target", "message"),
    [
        ("Relu", "int8", "snpe-dsp", "computes on uint8, and the model has int8"),
    ],
)
def test_codes_that_the_target_lacks_get_a_warning(op, kind, target, message):
    (warning,) = decompose.analyze(quantised(f"r = {op} (x)", kind, zero=3), target).warnings
    assert message in warning


def test_an_operator_that_the_target_gets_wrong_in_those_codes_is_replaced():
    model = quantised("r = Neg (x)", "int8", zero=3)
    result = decompose.rewrite(model, "snpe")
    assert "Neg" not in {node.op_type for node in result.graph.node}
    assert steps_off(model, result, EVERY_CODE.astype(np.int8)) <= 1


def test_a_zero_point_that_the_parser_refuses_is_replaced_or_told(tmp_path):
    model = quantised("r = Relu (x)", "int8", zero=3)
    replaced = {item.op for item in decompose.analyze(model, "tensorrt-8").replaced}
    assert replaced == {"DequantizeLinear", "QuantizeLinear"}
    (target := tmp_path / "t.toml").write_text('extends = "snpe"\nsymmetric = true')
    assert "no zero point but 0" in decompose.analyze(model, target).warnings[0]


def test_inner_tensors_get_16_bits_where_8_are_too_coarse():
    model = quantised("r = Mish (x)", scale=0.002)
    result = decompose.rewrite(model, TARGET)
    assert float_islands(result) == [] and "uint16" in code_types(result)
    assert steps_off(model, result, EVERY_CODE.astype(np.int8)) <= 2


def test_weights_keep_a_scale_for_each_channel():
    model = parse(
        """(uint8[4,6] q) => (uint8[4,3] y) <float s = {0.02}, float t = {0.1}, uint8 z = {128},
        float[3] steps = {0.0001, 0.002, 0.02}> {
        x = DequantizeLinear (q, s, z) weight = DequantizeLinear <axis = 0> (w, steps)
        r = Gemm <transB = 1> (x, weight) y = QuantizeLinear (r, t, z) }"""
    )
    random = np.random.default_rng(0)
    with_weights(model, w=random.integers(-127, 127, (3, 6), np.int8))
    result = decompose.rewrite(model, TARGET.without("Gemm"))
    assert float_islands(result) == [] and "Gemm" not in ops_of(result)
    assert steps_off(model, result, random.integers(0, 255, (4, 6), np.uint8)) == 0


def test_onnxruntimes_own_16_bit_nodes_are_quantisation_too():
    model = parse(
        """(uint16[1,1,256,256] q) => (uint16[1,1,256,256] y)
        <float s = {0.0002}, uint16 z = {30000}> { x = com.microsoft.DequantizeLinear (q, s, z)
        r = LeakyRelu <alpha = 0.1> (x) y = com.microsoft.QuantizeLinear (r, s, z) }""",
        com_microsoft=1,
    )
    result, codes = decompose.rewrite(model, TARGET), np.arange(1 << 16, dtype=np.uint16)
    assert float_islands(result) == [] and code_types(result) == {"uint16"}
    assert steps_off(model, result, codes.reshape(1, 1, 256, 256)) <= 2


def test_no_two_nodes_dequantise_one_constant():
    """The HTP gives both the same parameters."""
    model = quantised(
        "h = HardSwish (x) c = QuantizeLinear (h, s, z)"
        " d = DequantizeLinear (c, s, z) r = HardSwish (d)"
    )
    result = decompose.rewrite(model, TARGET, verify=False)
    stored = {tensor.name for tensor in result.graph.initializer}
    read = [n.input[0] for n in result.graph.node if n.op_type == "DequantizeLinear"]
    codes = [name for name in read if name in stored]
    assert len(codes) == len(set(codes)) > 2
