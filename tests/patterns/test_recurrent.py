"""LSTM, GRU and RNN: the traps that random nodes rarely meet."""

import numpy as np
import pytest
from models import assert_same, normal, ops_of, parse, run

import decompose


def lstm(steps, batch=2, attributes="", rest="", directions=1):
    return parse(
        f"""(float[{steps},{batch},3] x, float[{directions},8,3] w, float[{directions},8,2] r,
             int32[{batch}] n, float[{directions},{batch},2] start)
        => (float[?,?,?,?] y, float[?,?,?] h)
        {{ y, h = LSTM <hidden_size = 2 {attributes}> (x, w, r {rest}) }}"""
    )


def feeds(steps, lengths, directions=1):
    batch = len(lengths)
    shapes = {"x": (steps, batch, 3), "w": (directions, 8, 3), "r": (directions, 8, 2)}
    arrays = {name: normal(*shape, seed=len(name)) for name, shape in shapes.items()}
    return arrays | {"n": np.array(lengths, np.int32), "start": normal(directions, batch, 2)}


def test_padding_after_a_short_sequence_never_reaches_the_result():
    model = lstm(4, "B", ', direction = "bidirectional"', ', "", n, start', directions=2)
    given = feeds(4, [4, 2, 0], directions=2)
    given["x"][2:, 1] = np.nan
    rewritten = decompose.rewrite(model, "core", verify=False)
    assert "LSTM" not in ops_of(rewritten)
    assert_same(model, rewritten, **given)
    y, h = run(rewritten, **given)
    assert not y[2:, :, 1].any() and not h[:, 2].any() and np.isfinite(h).all()


def test_a_long_sequence_is_refused_with_its_size():
    with pytest.raises(decompose.UnsupportedError, match=r"130,000 nodes(.|\n)*max_nodes"):
        decompose.rewrite(lstm(10_000), "core")


def test_an_open_length_asks_for_shapes():
    with pytest.raises(decompose.UnsupportedError, match="shapes"):
        decompose.rewrite(lstm("T"), "core")


@pytest.mark.parametrize(("op", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_no_activation_is_split_since_the_htp_then_gives_zeros(op, gates):
    model = parse(
        f"""(float[3,1,4] x, float[1,{gates * 4},4] w, float[1,{gates * 4},4] r)
        => (float[3,1,1,4] y) {{ y = {op} <hidden_size = 4> (x, w, r) }}"""
    )
    nodes = decompose.rewrite(model, decompose.Target.load("snpe").without(op)).graph.node
    activated = {node.output[0] for node in nodes if node.op_type in ("Sigmoid", "Tanh")}
    split = {node.input[0] for node in nodes if node.op_type in ("Split", "Slice")}
    assert activated and split and not activated & split
