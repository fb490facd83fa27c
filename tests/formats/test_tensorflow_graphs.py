"""Whole graphs that TensorFlow builds, run by it before and after."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from graphs import ops_of, run
from models import normal

import decompose
from decompose.formats.tensorflow.document import TensorFlowDocument
from decompose.ir.conditions import Conditions
from decompose.passes.infer_types import infer_graph
from decompose.planning.registry import Registry
from decompose.planning.tracing import Tracer
from decompose.targets.target import Rules

tf2 = pytest.importorskip("tensorflow")
tf = pytest.importorskip("tensorflow.compat.v1")
pytestmark = pytest.mark.filterwarnings("error::decompose.DecomposeWarning")

ATLAS = decompose.Target.load("atlas500")


def built(function, **shapes):
    """With TensorFlow 1's loops and branches. The result is named y."""
    tf.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        inputs = (tf.placeholder(tf.float32, shape, name) for name, shape in shapes.items())
        tf.identity(function(*inputs), "y")
    return tf.graph_util.extract_sub_graph(graph.as_graph_def(), ["y"])


def assert_same(graph, fitted, **feeds):
    feeds = {f"{name}:0": value for name, value in feeds.items()}
    want = run(graph, "y:0", feeds)
    np.testing.assert_allclose(run(fitted, "y:0", feeds), want, rtol=1e-5, atol=1e-5, strict=True)


def test_yolov3_keeps_its_detections_on_atlas500():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "yolov3.py"))
    graph, feeds = example["build"](size=64, classes=3, width=0.03)
    fitted = decompose.rewrite(graph, ATLAS, max_detections=20, verify=False)
    assert type(fitted) is tf.GraphDef and ops_of(fitted) <= ATLAS.ops
    outputs = ["boxes:0", "scores:0", "labels:0"]
    *padded, (count,) = run(fitted, [*outputs, "num_detections:0"], feeds)
    assert 1 < count < 20  # of 40 candidates
    for got, want in zip(padded, run(graph, outputs, feeds)):
        np.testing.assert_allclose(got[:count], want, rtol=1e-5, strict=True)
        assert len(got) == 20 and not got[count:].any()


def test_nodes_in_a_loop_are_rewritten():
    def loop(x):
        def step(i, v):
            return i + 1, tf.nn.leaky_relu(v - 1, 0.5) + tf.nn.leaky_relu(tf.constant(-2.0))

        return tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]

    graph = built(loop, x=[4])
    fitted = decompose.rewrite(graph, "tensorflow-1.12")
    assert "LeakyRelu" not in ops_of(fitted)
    assert_same(graph, fitted, x=normal(4))


def test_a_branch_of_constants_still_runs_only_when_taken():
    def branches(x):
        return tf.cond(
            x[0] > 0,
            lambda: tf.nn.leaky_relu(tf.constant([-1.0, 2.0])),
            lambda: tf.nn.leaky_relu(tf.cast(-tf.raw_ops.Shape(input=x), tf.float32)) + x,
        )

    graph = built(branches, x=[2])
    fitted = decompose.rewrite(graph, "tensorflow-1.12")
    assert "LeakyRelu" not in ops_of(fitted)
    for sign in (1, -1):
        assert_same(graph, fitted, x=np.float32([sign, 3]))


def test_a_loop_is_refused_by_name_or_left_in_part():
    graph = built(lambda x: tf.while_loop(lambda v: v < 9, lambda v: v + 2, [x]), x=[])
    with pytest.raises(decompose.UnsupportedError, match="NextIteration 'while/NextIteration'"):
        decompose.rewrite(graph, ATLAS)
    with pytest.warns(decompose.DecomposeWarning, match="does not fit"):
        fitted = decompose.rewrite(graph, ATLAS, partial=True)
    assert "AddV2" not in ops_of(fitted)
    assert_same(graph, fitted, x=np.float32(0))


def test_the_check_names_the_first_node_that_differs():
    def network(slope):
        return built(lambda x: tf.exp(tf.nn.leaky_relu(tf.sin(x), slope, "leaky")), x=[8])

    with pytest.raises(decompose.VerificationError, match="first at LeakyRelu 'leaky'"):
        decompose.compare(network(0.1), network(0.2))


@pytest.mark.parametrize(
    ("function", "shape", "target"),
    [
        (lambda x: x * tf.tanh(tf.nn.softplus(x)), [2, 3], ATLAS.without("Softplus")),
        (lambda x: tf.floor(x) + tf.ceil(x) * tf.reduce_mean(x), [2, 3], ATLAS),
        (lambda x: tf.einsum("bij,bkj->bik", x, x), [2, 3, 4], ATLAS),
        (lambda x: tf.abs(tf.signal.rfft(x)), [2, 12], ATLAS),
        (
            lambda x: tf.image.resize_bilinear(x, [5, 7], half_pixel_centers=True),
            [1, 3, 4, 2],
            ATLAS,
        ),
        (lambda x: tf.where_v2(x[:, :1] > 0, x, 1.0), [None, 3], "tensorflow-1.12"),
        (lambda x: tf.raw_ops.BatchMatMulV2(x=x, y=x), [None, 3, 3], "tensorflow-1.12"),
    ],
)
def test_what_a_converter_lacks_is_decomposed(function, shape, target):
    graph = built(function, x=shape)
    fitted = decompose.rewrite(graph, target)
    assert ops_of(fitted) != ops_of(graph) and ops_of(fitted) <= set(Rules(target).limits)
    assert_same(graph, fitted, x=normal(*(size or 2 for size in shape)) * 3)


def test_the_shapes_of_layers_are_inferred_as_tensorflow_does():
    with tf.Graph().as_default() as graph:
        x, kernel = tf.placeholder(tf.float32, [2, 12, 18, 4]), normal(3, 2, 4, 5)
        for padding in ("SAME", "VALID"):
            tf.nn.conv2d(x, kernel, [1, 2, 5, 1], padding)
            tf.nn.conv2d(x, kernel, [1] * 4, padding, dilations=[1, 2, 3, 1])
            tf.nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], padding)
            tf.nn.atrous_conv2d(x, kernel, 5, padding)
            tf.nn.max_pool(x, [1, 3, 2, 1], [1, 2, 5, 1], padding)
            tf.nn.avg_pool(x, [1, 3, 2, 1], [1, 5, 2, 1], padding)
        tf.nn.conv2d(x, kernel, [1, 2, 2, 1], [[0, 0], [1, 2], [3, 0], [0, 0]])
        tf.nn.conv2d_transpose(x, normal(2, 2, 3, 4), [2, 24, 36, 3], [1, 2, 2, 1])
        tf.image.crop_and_resize(x, normal(3, 4), [0, 1, 0], [5, 6])
        tf.nn.lrn(tf.depth_to_space(x, 2)), tf.space_to_depth(x, 3)
    neutral = TensorFlowDocument.of(graph.as_graph_def()).read(Rules(ATLAS))
    infer_graph(neutral, Tracer(Registry(), Conditions()).inference, open_branches=False)
    inferred = {value.name: value.dims for node in neutral.nodes for value in node.results}
    assert inferred == {name: tuple(graph.get_tensor_by_name(name).shape) for name in inferred}


def test_a_rewritten_branch_is_right_under_the_default_optimiser():
    graph = built(lambda x: tf.cond(x[0] > 0, lambda: tf.nn.leaky_relu(x), lambda: x * 3), x=[2])
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(decompose.rewrite(graph, "tensorflow-1.12"), name="")
        np.testing.assert_allclose(session.run("y:0", {"x:0": [1, -2]}), [1, -0.4], rtol=1e-6)
        np.testing.assert_allclose(session.run("y:0", {"x:0": [-1, -2]}), [-3, -6])


def test_an_unread_result_that_is_gone_is_named():
    graph = built(lambda x: tf.split(x, [1, 2], name="parts")[0], x=[3])
    with pytest.warns(decompose.DecomposeWarning, match="nothing read parts:1"):
        decompose.rewrite(graph, ATLAS.without("Split"))


def test_the_followers_of_an_unknown_node_are_rewritten():
    graph = built(lambda x: tf.nn.leaky_relu(tf.math.lgamma(x) + x[:, :1]), x=[2, 3])
    fitted = decompose.rewrite(graph, ATLAS, keep=["Lgamma"], verify=False)
    assert ops_of(fitted) - ATLAS.ops == {"Lgamma"}
    assert_same(graph, fitted, x=normal(2, 3))


def test_a_replacement_that_the_optimiser_undoes_is_caught():
    @decompose.pattern("tensorflow::Round")
    def round_by_a_large_sum(b, x):
        return (x + 1.5 * 2**23) + -1.5 * 2**23  # the optimiser adds the constants first

    graph = built(lambda x: tf.round(tf.tanh(x) * 9), x=[8])
    target = decompose.Target.load("tensorflow-1.12").without("Round")
    with pytest.raises(decompose.VerificationError, match="with TensorFlow's optimiser on"):
        decompose.rewrite(graph, target, patterns=[round_by_a_large_sum])


@pytest.mark.parametrize("target", ["atlas500", "tensorflow-1.12"])
def test_soft_nms_ranks_negative_scores_as_they_were(target):
    def kept(boxes, scores):
        rows, lowered, count = tf.raw_ops.NonMaxSuppressionV5(
            boxes=boxes,
            scores=scores,
            max_output_size=4,
            iou_threshold=0.1,
            score_threshold=-9,
            soft_nms_sigma=0.1,
            pad_to_max_output_size=True,
        )
        return tf.stack([tf.cast(rows, tf.float32), lowered]) + tf.cast(count, tf.float32)

    graph = built(kept, boxes=[4, 4], scores=[4])
    boxes = np.float32([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6], [0, 1, 4, 4]])
    fitted = decompose.rewrite(graph, target, verify=False)
    assert_same(graph, fitted, boxes=boxes, scores=np.float32([0.9, -2, -1, 0.8]))


def test_gelu_keeps_its_tail():
    graph = built(lambda x: tf2.nn.gelu(x), x=[3])
    fitted = decompose.rewrite(graph, ATLAS, verify=False)
    got = run(fitted, "y:0", {"x:0": [-6, -1e4, 1e4]})
    np.testing.assert_allclose(got, [-5.9195e-09, 0, 1e4], rtol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.reduce_mean(tf.boolean_mask(x, x > 0.5)),
        lambda x: tf.reduce_mean(tf.boolean_mask(x, x[:, 0] > 9), 0),
        lambda x: tf.cast(tf.argmax(x, 1) // 2 + tf.argmax(x, 1) % 4, tf.float32),
        lambda x: tf2.math.bincount(
            tf.cast(abs(x) * 3, tf.int32), minlength=4, maxlength=4, axis=-1, dtype=tf.float32
        ),
    ],
    ids=["masked mean", "mean of nothing", "row and column", "bincount"],
)
def test_sizes_and_positions_from_the_data_need_no_argument(function):
    graph = built(function, x=[4, 9])
    assert_same(graph, decompose.rewrite(graph, ATLAS, verify=False), x=normal(4, 9))


@pytest.mark.parametrize("by_size", [False, True])
def test_rows_that_are_cut_and_padded_at_run_time_need_no_argument(by_size):
    with tf.Graph().as_default() as built:
        x = tf.placeholder(tf.float32, (7, 2), "x")
        rows = tf.boolean_mask(x, x[:, 0] > 0)
        count = tf.minimum(3, tf.shape(rows)[0])
        rows = tf.slice(rows, [0, 0], [count, -1]) if by_size else rows[:count]
        tf.pad(rows, [[0, 3 - tf.shape(rows)[0]], [0, 0]], name="y")
    graph = built.as_graph_def()
    fitted = decompose.rewrite(graph, ATLAS, verify=False)
    for shift in (1.5, 5.5, -9):
        feeds = {"x:0": np.arange(14, dtype=np.float32).reshape(7, 2) / 2 - shift}
        np.testing.assert_array_equal(*(run(g, "y:0", feeds) for g in (fitted, graph)))
