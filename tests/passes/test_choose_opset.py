"""The opset moves as little as it can."""

import pytest
from models import parse
from stages import after

import decompose
from decompose.passes import choose_opset


@pytest.mark.parametrize(("most", "chosen"), [(13, "opset 13"), (21, "opset 17")])
def test_the_model_keeps_its_opset_as_far_as_the_target_allows(most, chosen):
    model = parse("(float[2] x) => (float[2] y) { y = Neg (x) }", 17)
    target = decompose.Target("npu", ["Neg"], max_opset=most)
    assert after(choose_opset, model, target).dialect.version == chosen


def test_shapes_that_make_a_node_invalid_are_an_error():
    model = parse("(float[n] x, float[3] z) => (float[3] y) { y = Add (x, z) }")
    with pytest.raises(decompose.DecomposeError, match="invalid with the shapes"):
        after(choose_opset, model, shapes={"x": (2,)})
