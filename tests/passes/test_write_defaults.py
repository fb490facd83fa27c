"""Attributes that a converter guesses differently are written out, and the report says so."""

import onnx
import pytest
from models import parse

import decompose


@pytest.mark.parametrize(
    ("target", "node", "stated"),
    [
        ("snpe", "Softmax (x)", {"axis": -1}),
        (
            "rknn",
            "LayerNormalization (x, w, w)",
            {"axis": -1, "epsilon": pytest.approx(1e-5), "stash_type": 1},
        ),
    ],
)
def test_the_node_states_its_defaults(target, node, stated):
    model = parse(
        f"(float[1,3,2] x) => (float[1,3,2] y) <float[2] w = {{1, 2}}> {{ y = {node} }}", 17
    )
    (written,) = decompose.rewrite(model, target).graph.node
    assert {a.name: onnx.helper.get_attribute_value(a) for a in written.attribute} == stated
    assert "as it is" not in str(decompose.analyze(model, target))
    assert not model.graph.node[0].attribute
