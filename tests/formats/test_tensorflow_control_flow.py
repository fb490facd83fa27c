"""Functions, loops and branches as TensorFlow traces them, run by it before and after."""

import json

import numpy as np
import pytest
from graphs import FLOAT, graph_of, node, ops_of, placeholder, run, run_each

import decompose
from decompose.formats.tensorflow.topology import Topology

tf = pytest.importorskip("tensorflow")
pytestmark = pytest.mark.filterwarnings("error::decompose.DecomposeWarning")

ATLAS, OLD = map(decompose.Target.load, ("atlas500", "tensorflow-1.12"))
# From rows that end a loop at once to rows that never do, and on both sides of each test.
SAMPLES = [np.random.default_rng(0).random((3, 4), "f") * scale for scale in (0.1, 0.6, 1.2, 4)]


def traced(function, form="functional", shape=(3, 4)):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    if form == "version 1":
        tf.compat.v1.disable_control_flow_v2()
        with tf.Graph().as_default() as graph:
            results = function(tf.compat.v1.placeholder(tf.float32, shape, "x"))
            names = [tf.identity(y).op.name for y in tf.nest.flatten(results)]
        return tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), names)
    tf.compat.v1.enable_control_flow_v2()
    concrete = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
    frozen = convert_variables_to_constants_v2(concrete) if form == "frozen" else concrete
    return frozen.graph.as_graph_def()


def assert_rewrites(graph, target, **options):
    fitted = decompose.rewrite(graph, target, verify=False, **options)
    assert options.get("partial") or ops_of(fitted) - {"NoOp"} <= target.ops
    outputs = Topology(graph.node).outputs
    samples = [{"x:0": x} for x in SAMPLES]
    for results in zip(*(run_each(each, outputs, samples) for each in (fitted, graph))):
        for got, want in zip(*results):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)
    return fitted


def scan(x):
    return tf.scan(lambda total, row: total * row + 1, x, reverse=True)


def early_exit(x):
    def step(i, total, rows):
        return i + 1, total + x[i], rows.write(i, total + x[i])

    start = 0, tf.zeros(4), tf.TensorArray(tf.float32, 3, element_shape=(4,))
    i, total, rows = tf.while_loop(lambda i, s, _: (i < 3) & (tf.reduce_sum(s) < 3), step, start)
    return i, total, rows.stack()


def countdown(x):
    return tf.while_loop(
        lambda i, y: (i >= 0) & (y[0] < 1), lambda i, y: (i - 1, y + x[i]), (2, x[0])
    )


def bounded(x):
    count = tf.clip_by_value(tf.cast(x[0, 0] * 4, tf.int32), 0, 5)
    return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y * 1.5 + 1), (0, x))[1]


def broken_off(x):
    """As AutoGraph traces a `break`. The index leaves the table once the loop is over."""

    def going(i, token, _):
        return tf.cond(i < 4, lambda: token < 3, lambda: False)

    def step(i, token, y):
        y += tf.gather(x, token)
        return i + 1, token + tf.cast(y[0] * 2, tf.int32), y

    return tf.while_loop(going, step, (0, 0, x[0]))


def growing(x):
    def step(i, rows):
        return i + 1, tf.concat([rows, tf.reduce_mean(rows, 0, keepdims=True) * 2], 0)

    shapes = tf.TensorShape([]), tf.TensorShape([None, 4])
    rows = tf.while_loop(lambda i, _: i < 3, step, (0, x), shapes)[1]
    return tf.nn.leaky_relu(rows - tf.cast(tf.shape(rows)[0], tf.float32))


def prefixes(x):
    def step(i, rows):
        return i + 1, rows.write(i, x[: i + 1])

    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
    return tf.while_loop(lambda i, _: i < 3, step, (0, rows))[1].concat()


def swapping(x):
    return tf.while_loop(lambda i, *_: i < 3, lambda i, a, b: (i + 1, b, a), (0, x, x * 2))[1:]


def lagging(x):
    """The tested variable takes the counter's value, but starts elsewhere."""

    def step(i, _, y):
        return (following := i + 1), following, y * 2

    return tf.while_loop(lambda _, j, __: j < 3, step, (5, 0, x))


def nested(x):
    def row(values):
        return tf.map_fn(lambda y: tf.cond(y > 0.4, lambda: y * 2, lambda: -y), values)

    return tf.cond(x[0, 0] > 0.3, lambda: tf.map_fn(row, x), lambda: scan(x))


def guarded_logarithm(x):
    """The branch that is not taken is NaN."""
    return tf.cond(x[0, 0] > 0.5, lambda: tf.math.log(x[0, 0] - 0.5), lambda: x[0, 1])


def three_ways(x):
    index = tf.cast(x[0, 0] * 3, tf.int32) - 1  # -1 and those past the end take the last
    return tf.switch_case(index, [lambda: x + 1, lambda: -x, lambda: x * x])


def asserting(x):
    with tf.control_dependencies([tf.debugging.assert_non_negative(x)]):
        return tf.nn.silu(tf.debugging.check_numerics(x, "x"))


@pytest.mark.parametrize(
    ("function", "form"),
    [
        *((scan, form) for form in ("frozen", "functional")),
        *((early_exit, form) for form in ("frozen", "version 1")),
        (countdown, "functional"),
        (bounded, "version 1"),
        (broken_off, "frozen"),
        (growing, "frozen"),
        (prefixes, "version 1"),
        (swapping, "functional"),
        (lagging, "functional"),
        *((nested, form) for form in ("functional", "version 1")),
        (guarded_logarithm, "frozen"),
        *((three_ways, form) for form in ("frozen", "functional")),
        (asserting, "frozen"),
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_control_flow_becomes_a_straight_line(function, form):
    fitted = assert_rewrites(traced(function, form), ATLAS)
    assert not fitted.library.function
    assert [proto.name for proto in fitted.node if proto.op == "Placeholder"] == ["x"]


@pytest.mark.parametrize(("function", "stays"), [(growing, True), (early_exit, False)])
def test_a_target_with_loops_keeps_those_without_lists(function, stays):
    assert ("LoopCond" in ops_of(assert_rewrites(traced(function), OLD))) == stays


def test_a_loop_over_an_open_batch_is_unrolled():
    def by_columns(x):
        return tf.scan(tf.add, tf.transpose(x))

    assert_rewrites(traced(by_columns, "frozen", shape=(None, 4)), OLD)


def test_a_loop_of_open_length_asks_for_shapes():
    graph = traced(scan, "frozen", shape=(None, 4))
    with pytest.raises(
        decompose.UnsupportedError, match=r"(?s)Input 'x:0'.*trip count.*--shape x:0="
    ):
        decompose.rewrite(graph, OLD)
    assert_rewrites(graph, ATLAS, shapes={"x:0": [3, 4]})


def test_the_results_of_a_call_keep_their_order(tmp_path):
    inner = tf.function(lambda x: tuple(tf.math.top_k(x, 2))[::-1], autograph=False)
    graph = traced(lambda x: tf.function(inner, autograph=False)(x))
    fitted = assert_rewrites(graph, ATLAS, report=tmp_path / "report.json")
    assert ops_of(fitted) == {"TopKV2"}
    assert json.loads((tmp_path / "report.json").read_text())["removed"]["PartitionedCall"] >= 1


def test_the_later_results_of_a_last_call_are_renamed_with_a_warning():
    last = node("y", "IdentityN", "x", "twice")
    last.attr["T"].list.type.extend([1, 1])
    graph = graph_of(placeholder("x", (2,)), node("twice", "Add", "x", "x", T=FLOAT), last)
    with pytest.warns(decompose.DecomposeWarning, match="'y:1' is now 'y/output_1:0'"):
        fitted = decompose.rewrite(graph, ATLAS, verify=False)
    got = run(fitted, ["y:0", "y/output_1:0"], {"x:0": [1, 2]})
    np.testing.assert_array_equal(got, [[1, 2], [2, 4]])


def endless(x):
    return tf.while_loop(lambda y: y[0, 0] < 9, lambda y: (tf.nn.leaky_relu(y * 2),), (x,))[0] + 1


def noisy(x):
    """Copies of a seeded node would all draw the same numbers."""
    return tf.map_fn(lambda row: row + tf.random.uniform([4], seed=1), x)


def uneven(x):
    return tf.cond(x[0, 0] > 0.3, lambda: x[:1], lambda: x) + 1


def indexing(x):
    index = tf.cast(x[0, 0] * 8, tf.int32)
    return tf.cond(index < 3, lambda: tf.gather(x, index), lambda: x[0])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (endless, "its trip count must be a constant, or have a known bound"),
        (noisy, "RandomUniform .* draws numbers"),
        (uneven, "must give the same shapes"),
        (indexing, "Gather in a branch could fail"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_what_cannot_be_opened_is_named_once(function, reason):
    with pytest.raises(decompose.UnsupportedError, match=reason) as caught:
        decompose.rewrite(traced(function, "frozen"), ATLAS)
    named = [b for b in caught.value.report.blockers if "RandomUniform" not in b.op]
    assert [len(blocker.nodes) for blocker in named] == [1]


def test_a_functional_loop_without_a_bound_is_written_as_version_1_had_it():
    assert "NextIteration" in ops_of(assert_rewrites(traced(endless), OLD))


def test_a_long_loop_names_the_limit():
    with pytest.raises(decompose.UnsupportedError, match="--max-nodes"):
        decompose.rewrite(traced(scan), ATLAS, max_nodes=8)


def test_a_kept_loop_stays():
    graph = traced(swapping, "frozen")
    fitted = assert_rewrites(graph, OLD.without("Exit"), keep=["Exit"], partial=True)
    assert "Exit" in ops_of(fitted)


def test_a_kept_assertion_still_rejects_inputs():
    fitted = assert_rewrites(traced(asserting, "frozen"), OLD, keep=["Assert"])
    with pytest.raises(tf.errors.InvalidArgumentError, match="x >= 0"):
        run(fitted, Topology(fitted.node).outputs, {"x:0": -SAMPLES[0]})
