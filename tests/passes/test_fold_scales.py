"""A replacement's scale goes into the convolution before it."""

from models import parse
from stages import after, ops_in

from decompose.passes import fold_scales


def model(outputs):
    return parse(
        f"""(float[1,1,2,2] x) => ({outputs}) <float[1,1,1,1] w = {{3}}>
        {{ c = Conv (x, w) y = Neg (c) }}"""
    )


def test_the_product_is_gone_and_the_weights_hold_it():
    fitting = after(fold_scales, model("float[1,1,2,2] y"), ["Conv", "Mul"])
    assert ops_in(fitting) == ["Conv"]
    assert fitting.graph.nodes[0].inputs[1].value.item() == -3


def test_a_result_that_is_read_elsewhere_is_not_scaled():
    both = model("float[1,1,2,2] y, float[1,1,2,2] c")
    assert ops_in(after(fold_scales, both, ["Conv", "Mul"])) == ["Conv", "Mul"]
