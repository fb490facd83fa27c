"""The values that a device gets wrong are kept from it where possible, and simulated elsewhere."""

import numpy as np
import pytest
from models import parse, run

import decompose


@pytest.mark.parametrize("op", ["Exp", "Softplus"])
def test_no_exp_on_the_htp_reads_what_it_gets_wrong(op):
    model = parse(f"(float[4] x) => (float[4] y) {{ y = {op} (x) }}")
    x = np.float32([-1000, -100, 0, 10])
    target = decompose.Target.load("snpe").without("Sigmoid", "Tanh")  # so that Softplus needs Exp
    result = decompose.rewrite(model, target, inputs={"x": x})
    makers = {node.output[0]: node.op_type for node in result.graph.node}
    assert {makers[n.input[0]] for n in result.graph.node if n.op_type == "Exp"} == {"Clip"}
    np.testing.assert_allclose(run(result, x=x), run(model, x=x), rtol=1e-6, atol=1e-37)
    assert decompose.rewrite(result, "snpe", verify=False) == result


@pytest.mark.parametrize(
    ("body", "x", "damage"),
    [
        ("y = Div (one, x)", 20000, "Div 'y' becomes 0"),
        ("a = Log (x) y = Max (a, floor)", 0, "is off by"),
    ],
)
def test_a_value_that_only_the_htp_gets_wrong_is_refused(body, x, damage):
    model = parse(
        f"(float[1] x) => (float[1] y) <float one = {{9}}, float floor = {{-30}}> {{ {body} }}"
    )
    assert not decompose.analyze(model, "snpe").repairs
    with pytest.raises(decompose.AccuracyError, match=damage):
        decompose.rewrite(model, "snpe", inputs={"x": np.float32([x])})
