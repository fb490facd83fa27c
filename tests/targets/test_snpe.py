"""What Qualcomm's NPU refuses or gets wrong is rewritten, though the operator is listed."""

import numpy as np
import pytest
from models import assert_same, normal, ops_of, parse

import decompose


@pytest.mark.parametrize(
    ("op", "body"),
    [
        (
            "Pad",
            'p = Constant<value_ints = [0, 0, 1, 2, 0, 0, 2, 1]>() y = Pad<mode = "edge">(x, p)',
        ),
        ("Resize", 's = Constant<value_ints = [1, 2, 9, 13]>() y = Resize(x, "", "", s)'),
        (
            "AveragePool",
            "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)",
        ),
        ("Cast", "whole = Cast<to = 6>(x) y = Cast<to = 1>(whole)"),
    ],
)
def test_a_node_that_the_npu_gets_wrong_is_replaced_there_and_kept_on_the_gpu(op, body):
    model = parse(f"(float[1,2,4,6] x) => (float[?,?,?,?] y) {{ {body} }}")
    (wrong, *_) = (node for node in model.graph.node if node.op_type == op)
    fitted = decompose.rewrite(model, "snpe")
    assert wrong not in fitted.graph.node
    assert_same(model, fitted, x=normal(1, 2, 4, 6) * np.float32(3))
    assert wrong in decompose.rewrite(model, "snpe-gpu").graph.node


def test_rank_5_is_lowered_only_for_the_operators_that_lack_it():
    model = "(float[2,2,2,2,2] x) => (float[2,2,2,2,2] y) {{ y = {}(x) }}"
    assert ops_of(decompose.rewrite(parse(model.format("Relu")), "snpe")) == {"Relu"}
    assert ops_of(decompose.rewrite(parse(model.format("Tanh")), "snpe")) == {"Reshape", "Tanh"}


@pytest.mark.parametrize(("scale", "stays"), [(2, True), (1.5, True), (0.5, True), (0.6, False)])
def test_a_linear_resize_can_stay_one_node_unless_its_size_is_rounded(scale, stays, tmp_path):
    cheap = "[costs]\nResize = { node = 1, element = 0, tiled = 0 }"  # or products win at this size
    (target := tmp_path / "t.toml").write_text(f'extends = "snpe"\n{cheap}')
    model = parse(
        f"""(float[1,2,4,6] x) => (float[?,?,?,?] y) <float[4] s = {{1, 1, {scale}, {scale}}}> {{
            y = Resize<mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel">(
                x, "", s) }}"""
    )
    fitted = decompose.rewrite(model, target)
    assert (ops_of(fitted) == {"Resize"}) == stays
    assert_same(model, fitted, x=normal(1, 2, 4, 6))
