"""Sizes and values worked out ahead of time are those that onnxruntime gives."""

import numpy as np
import onnx
import pytest
from models import CORE, normal, parse, run

import decompose

DISPUTED = {
    "float32 scale": "<float[3] s = {1, 1, 0.7}> { r = Resize (x, , s)",
    "no axes": "<int64[0] a = {}> { r = Squeeze (x, a)",
    "backwards": "<int64[1] s = {-1}, int64[1] e = {2147483647}> { r = Slice (x, s, e, s, s)",
    "dilated": '{ r = MaxPool <kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER"> (x)',
}


@pytest.mark.parametrize("text", DISPUTED.values(), ids=DISPUTED)
def test_a_folded_shape_is_the_runtimes(text):
    model = parse(f"(float[1,1,10] x) => (int64[?] y) {text} y = Shape (r) }}")
    result, x = decompose.rewrite(model, "core", verify=False), normal(1, 1, 10)
    np.testing.assert_array_equal(run(result, x=x), run(model, x=x))


def test_a_lowered_resize_has_the_runtimes_size():
    model = parse(f"(float[1,1,10] x) => (float[1,1,?] r) {DISPUTED['float32 scale']} }}")
    assert run(decompose.rewrite(model, "core"), x=normal(1, 1, 10))[0].shape == (1, 1, 7)


def test_a_long_chain_of_large_constants_folds():
    chain = " ".join(f"c{index + 1} = Neg (c{index})" for index in range(401))
    model = parse(f"(float[5000] x) => (float[5000] y) {{ {chain} y = Add (x, c401) }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(5000), "c0"))
    result = decompose.rewrite(model, CORE.without("Neg"), verify=False)
    assert not run(result, x=normal(5000))[0].any()
