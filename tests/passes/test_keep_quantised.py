"""A replacement between DequantizeLinear and QuantizeLinear stays quantised, or is refused."""

import numpy as np
import pytest
from models import parse, run

import decompose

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


@pytest.mark.filterwarnings("ignore:every node agrees")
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
    ("target", "steps"),
    [(TARGET.without("Sub", "Add", "Sum", "Where"), 0), (TARGET, 1)],
    ids=["exact by Max", "rounded twice by the faster Relus"],
)
def test_a_slope_fused_to_a_convolution_is_not_clipped(target, steps):
    model = quantised("c = Conv (x, weight) r = LeakyRelu <alpha = 0.125> (c)")
    with pytest.warns(decompose.DecomposeWarning, match="1 nodes, such as 'c', now run twice"):
        result = decompose.rewrite(model, target)
    assert float_islands(result) == []
    assert steps_off(model, result, EVERY_CODE.astype(np.int8)) == steps


@pytest.mark.filterwarnings("ignore::decompose.DecomposeWarning")
@pytest.mark.parametrize("sampled", [False, True])
def test_another_fused_activation_gets_one_grid_for_its_input(sampled):
    model, codes = quantised("c = Conv (x, weight) r = HardSwish (c)"), EVERY_CODE.astype(np.int8)
    result = decompose.rewrite(model, TARGET, inputs={"q": codes} if sampled else None)
    assert float_islands(result) == []
    assert steps_off(model, result, codes) <= 2


def test_a_replacement_that_cannot_stay_accurate_is_refused():
    model = quantised("r = Softplus (x)", scale=0.0001)
    with pytest.raises(decompose.UnsupportedError, match="rewrite the model before quantising"):
        decompose.rewrite(model, TARGET)
