"""Bodies within bodies, and names that mean different tensors in different scopes."""

import numpy as np
import pytest
from models import CORE, assert_same, normal, ops_of, parse

import decompose


def test_bodies_inside_an_unrolled_loop_are_lowered():
    model = parse(
        """(float[3] x, bool c) => (float[3] y) <int64 n = {2}, bool t = {1}> {
        y = Loop (n, t, x) <body = b (int64 i, bool go, float[3] s) => (bool on, float[3] o) {
            on = Identity (go)
            o = If (c) <then_branch = p () => (float[3] a) { a = LeakyRelu (s) },
                        else_branch = q () => (float[3] e) { e = Softsign (s) }> }> }"""
    )
    result = decompose.rewrite(model, CORE.ops | {"If"})
    assert ops_of(result) - CORE.ops == {"If"}
    assert_same(model, result, x=normal(3), c=np.array(False))


def test_an_outer_tensor_is_not_captured_by_a_body_input_of_the_same_name():
    model = parse(
        """(float[3] x) => (float[3] y) <int64 n = {3}, bool t = {1}> { d = Dropout (x)
        y = Loop (n, t, x) <body = b (int64 i, bool go, float[3] x) => (bool on, float[3] o) {
            on = Identity (go) o = Add (x, d) }> }"""
    )
    assert_same(model, decompose.rewrite(model, CORE.ops | {"Loop"}, verify=False), x=normal(3))


def test_a_folded_tensor_does_not_collide_with_a_name_in_an_earlier_body():
    model = parse(
        """(float[3] x, bool c) => (float[3] y, int64[1] z) {
        y = If (c) <then_branch = p () => (float[3] a) { s = Relu (x) a = Neg (s) },
                    else_branch = q () => (float[3] e) { e = Abs (x) }>
        s = Shape (x) k = ArgMax (x) z = Add (s, k) }"""
    )
    result = decompose.rewrite(model, CORE.ops | {"If"}, verify=False)
    assert_same(model, result, x=normal(3), c=np.array(True))


def test_a_function_that_stays_cannot_change_its_opset():
    function = """<domain: "my", opset_import: ["": 18]>
        F (p) => (q) { axes = Constant <value_ints = [1]> () q = ReduceMean (p, axes) }"""
    model = parse("(float[2,3] x) => (float[2,1] y) { y = my.F (x) }", functions=function, my=1)
    with pytest.raises(decompose.UnsupportedError, match="F is written for opset 18"):
        decompose.rewrite(model, decompose.Target("old", ["my::F"], max_opset=13))
