"""A refusal's advice is true, and following it once is enough."""

import json
import re

import numpy as np
import pytest
from graphs import FLOAT, const, graph_of, node, placeholder
from models import normal, parse, run
from onnx import numpy_helper

import decompose


def model_of(inputs, body, **stored):
    model = parse(f"({inputs}) => (float y) {{ {body} }}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in stored.items()
    )
    return model


def advised_shapes(report):
    return json.loads(re.search(r"shapes=(\{.*?\})", str(report))[1])


IMAGE = "float[n,c,h,w] x"
CONV = model_of(IMAGE, "y = Conv (x, k)", k=normal(4, 3, 3, 3))
TABLE = model_of(
    "float[n,t,4] x",
    """s = Shape (x) length = Gather (s, one) places = Range (zero, length, one)
    rows = Gather (table, places) y = Add (x, rows)""",
    table=normal(77, 4),
    zero=0,
    one=1,
)
PATCHES = model_of("float[n,t] x", "y = Reshape (x, to)", to=[1, 6, 5])
CACHE = "float[1,past] cache, float[1,new] x, float[1,total] mask"
OPEN = {
    "channels": (CONV, {"x": [1, 3, 224, 224]}),
    "grey": (model_of(IMAGE, "y = Conv (x, k)", k=normal(4, 1, 3, 3)), {"x": [1, 1, 224, 224]}),
    "groups": (
        model_of(IMAGE, "y = Conv <group = 3> (x, k)", k=normal(6, 2, 1, 1)),
        {"x": [1, 6, 224, 224]},
    ),
    "dense": (
        model_of("float[n,2,h,w] x", "f = Flatten (x) y = MatMul (f, k)", k=normal(2 * 28 * 28, 2)),
        {"x": [1, 2, 28, 28]},
    ),
    "expanded": (model_of("float[n,t] x", "y = Expand (x, to)", to=[1, 7]), {"x": [1, 7]}),
    "table": (TABLE, {"x": [1, 77, 4]}),
    "elements": (PATCHES, {"x": [1, 30]}),
    "multiple": (
        model_of("float[1,t] x", "y = Reshape (x, to)", to=[-1, 5, 6]),
        {"x": [1, 240]},
    ),
    "mask": (
        model_of(CACHE, "keys = Concat <axis = 1> (cache, x) y = Mul (keys, mask)"),
        {"cache": [1, 224], "x": [1, 224], "mask": [1, 448]},
    ),
    "only a run shows it": (
        model_of(
            "float[1,t] x",
            """f = IsNaN (x) i = Cast <to = 7> (f) ones = Add (i, one) places = CumSum (ones, one)
            y = Gather (table, places)""",
            table=normal(100),
            one=1,
        ),
        {"x": [1, 99]},
    ),
}


@pytest.mark.parametrize("kind", OPEN)
def test_proposed_shapes_run(kind):
    model, meant = OPEN[kind]
    assert advised_shapes(decompose.analyze(model, "snpe")) == meant
    assert run(model, **{name: normal(*shape) for name, shape in meant.items()})[0].size


def test_no_shapes_are_proposed_where_none_were_found():
    model = model_of(
        IMAGE,
        "a = Conv (x, k) b = Conv (x, j) y = Add (a, b)",
        k=normal(1, 3, 1, 1),
        j=normal(1, 4, 1, 1),
    )
    remedy = decompose.analyze(model, "snpe").blockers[0].remedy
    assert remedy.startswith("No sizes were found that run. Pass a real sample")


@pytest.mark.parametrize(
    ("model", "shape", "why"),
    [
        (CONV, [1, 5, 8, 8], "take 3 channels, and its input has 5"),
        (CONV, [1, 3, 2, 2], "too small for its window"),
        (
            model_of(IMAGE, "y = InstanceNormalization (x, k, k)", k=normal(7)),
            [1, 5, 2, 2],
            "take 7",
        ),
        (
            model_of(
                "uint8[n,c,h,w] x",
                "i = ConvInteger (x, k) y = Cast <to = 1> (i)",
                k=np.ones((1, 3, 1, 1), "B"),
            ),
            [1, 5, 2, 2],
            "take 3",
        ),
        (TABLE, [1, 78, 4], "need 78 places"),
        (PATCHES, [1, 31], "does not hold the elements"),
    ],
)
def test_shapes_that_cannot_run_are_an_error_without_a_run(model, shape, why):
    with pytest.raises(decompose.DecomposeError, match=why):
        decompose.analyze(model, "snpe", shapes={"x": shape})


def test_a_tensorflow_convolution_takes_a_multiple_of_its_channels():
    conv = node("y", "Conv2D", "x", "k", T=FLOAT, strides=(1, 1, 1, 1), padding="SAME")
    graph = graph_of(placeholder("x", (None,) * 4), const("k", normal(1, 1, 3, 4)), conv)
    assert decompose.analyze(graph, "atlas500", shapes={"x:0": [1, 2, 2, 6]}).fits
    with pytest.raises(decompose.DecomposeError, match="take 3 channels"):
        decompose.analyze(graph, "atlas500", shapes={"x:0": [1, 2, 2, 5]})


def test_a_given_sample_gives_the_shapes_and_is_not_asked_for():
    samples = [{"x": normal(1, 3, size, size)} for size in (8, 9)]
    with pytest.raises(decompose.UnsupportedError, match="only samples of those sizes") as refusal:
        decompose.rewrite(CONV, "snpe", inputs=samples)
    assert advised_shapes(refusal.value) == {"x": [1, 3, 8, 8]}
    assert "inputs=" not in str(refusal.value)


def test_one_refusal_names_every_argument():
    model = model_of(
        "float[n,4] x, int64[4] pads, int64[2] times, double[2] d",
        """p = Pad (x, pads) t = Tile (p, times) e = Exp (d) s = Cast <to = 1> (e)
        u = ReduceSum (s) v = Greater (t, u) w = NonZero (v) y = Cast <to = 1> (w)""",
        pads=[0, 1, 0, 1],
        times=[1, 2],
    )
    said = str(decompose.analyze(model, "snpe"))
    assert 'constants={"pads": ..., "times": ...}' in said
    assert "max_detections=100" in said
    assert "approximate=True" in said
    options = {"constants": ..., "max_detections": 100, "approximate": True}
    assert decompose.analyze(model, "snpe", shapes=advised_shapes(said), **options).fits


def blamed(model, target, **options):
    return [(item.op, *item.nodes) for item in decompose.analyze(model, target, **options).blockers]


@pytest.mark.parametrize("target", ["snpe", "rknn", "openvino-2023"])
def test_an_open_input_is_one_blocker_however_many_nodes_wait_for_it(target):
    body = "s = Shape (x) c = ConstantOfShape (s) e = Expand (c, s) t = Tile (e, s) y = Neg (t)"
    assert blamed(model_of("float[1,n] x", body), target) == [("Input", "x")]


def test_what_fixed_shapes_would_not_clear_is_listed_with_them():
    model = model_of("int16[n] x", "s = Shape (x) r = Reshape (x, s) y = Abs (r)")
    assert blamed(model, decompose.Target("few", ["Abs"], static_shapes=True)) == [("Input", "x")]
    assert blamed(model, decompose.Target("few", ["Sin"], static_shapes=True))[1:] == [("Abs", "y")]


def test_nodes_after_a_size_that_depends_on_the_data_are_not_listed():
    body = "i = NonZero (x) s = Shape (i) c = ConstantOfShape (s) y = Tile (c, s)"
    assert blamed(model_of("float[8] x", body), "snpe") == [("NonZero", "i")]


def test_an_input_or_an_output_that_must_change_is_named():
    deep = "float[2,1,4,6,8]"
    model = parse(f"({deep} x) => ({deep} y) {{ a = Relu (x) y = Sigmoid (a) }}")
    assert blamed(model, "ncnn") == [("Input", "x"), ("Output", "y")]
    model = parse("(float[8] x) => (bool[8] y) <float zero = {0}> { y = Greater (x, zero) }")
    assert blamed(model, "ncnn") == [("Output", "y")]
    model = parse("(uint64[8] x) => (float[8] y) { a = Add (x, x) y = Cast <to = 1> (a) }")
    assert blamed(model, "snpe")[0] == ("Input", "x")


def test_what_follows_an_unknown_operator_is_not_listed_on_open_shapes():
    model = parse("(float[4] x) => (float[4] y) { a = my.Foo (x) b = Elu (a) y = Elu (b) }", my=1)
    assert blamed(model, "core") == [("my::Foo", "a")]


def test_a_size_that_the_target_cannot_follow_is_blamed_on_its_input():
    model = parse("(float[1,n] x) => (float[1,n] y) { y = Softmax (x) }")
    report = decompose.analyze(model, ["Softmax"], max_sizes={"n": 8})
    assert ("Input", ("x",)) in [(item.op, item.nodes) for item in report.blockers]
    assert "sizes/" not in str(report) and "--constant" not in str(report)


def test_a_sample_gives_analyze_the_shapes_to_advise():
    model = parse("(float[1,n] x) => (float[1,n] y) { y = Softmax (x) }")
    (blocker,) = decompose.analyze(model, "snpe", inputs=normal(1, 37)).blockers
    assert "--shape x=1,37" in blocker.remedy


@pytest.mark.parametrize("target", ["snpe", ["Relu", "Add"]], ids=str)
@pytest.mark.parametrize("candidates", [None, 4])
def test_a_report_names_nothing_of_our_own_making(target, candidates):
    model = model_of(
        "float[1,8,4] boxes, float[1,1,8] scores",
        "kept = NonMaxSuppression (boxes, scores, most) y = NonZero (kept)",
        most=[3],
    )
    report = decompose.analyze(model, target, max_detections=3, max_candidates=candidates)
    said = f"{report}{report.to_json()}{report.to_html()}"
    assert not re.search(r"decompose::|[a-z]NonMaxSuppression|TruePlaces", said)
    assert {label for item in report.blockers for label in item.nodes} <= {"kept", "y"}
