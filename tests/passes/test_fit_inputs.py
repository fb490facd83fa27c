import numpy as np
from models import normal, parse, run

import decompose


def test_an_empty_input_is_dropped_where_the_target_cannot_take_it():
    model = parse(
        """(float[1,2] new, float[1,past] cache) => (float[1,total] y) {
            old = Sigmoid(cache) both = Concat<axis = 1>(old, new) y = Relu(both) }"""
    )
    feeds = {"new": np.float32([[-1, 2]]), "cache": np.zeros((1, 0), np.float32)}
    fitted = decompose.rewrite(model, "rknn", inputs=feeds)
    assert [node.op_type for node in fitted.graph.node] == ["Relu"]
    assert run(fitted, new=feeds["new"])[0].tolist() == [[0, 2]]
    report = decompose.analyze(model, "rknn", shapes={"cache": (1, 0)})
    assert report.interface == ("the input 'cache' is now gone, for it is empty.",)
    assert len(decompose.rewrite(model, "snpe", inputs=feeds).graph.input) == 2


def test_a_scalar_input_gets_an_axis_where_the_target_needs_one():
    model = parse("(float[2,3] x, int64 row) => (float[3] y) { y = Gather(x, row) }")
    x = normal(2, 3)
    fitted = decompose.rewrite(model, "rknn", inputs={"x": x, "row": 1})
    np.testing.assert_array_equal(run(fitted, x=x, row=np.int64([1]))[0], x[1], strict=True)
    assert decompose.analyze(model, "rknn").interface == ("the input 'row' is now int64[1].",)
    assert decompose.analyze(model, "snpe").interface == ()
