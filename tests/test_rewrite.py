"""The main job: what rewrite changes, and what it leaves alone."""

import gc

import numpy as np
import onnx
import onnx_graphsurgeon
import pytest
from models import CORE, assert_same, nodes_of, normal, ops_of, parse, run

import decompose

LEAKY = "(float[2,3] x) => (float[2,3] y) { [act] y = LeakyRelu <alpha = 0.2> (x) }"


def test_without_optimize_a_model_that_fits_comes_back_equal():
    model = parse(
        """(float[n,3] x) => (float[n,3] y) <float[3] w = {1, 2, 3}, float unused = {0}> {
        k = Constant <value = float {2}> ()
        scaled = Mul (w, k)
        spare = Neg (x)
        y = Add (x, scaled) }"""
    )
    result = decompose.rewrite(model, "core", optimize=False)
    assert result == model
    assert result is not model


def test_the_argument_and_untouched_parts_stay_as_they_were():
    model = parse(
        """(float[2,3] x) => (float[2,3] y) <float unused = {7}> {
        [first] a = Relu (x)
        [act] b = LeakyRelu (a)
        [spare] c = Neg (a)
        [last] y = Abs (b) }"""
    )
    model.graph.node[0].doc_string = "kept"
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    before = model.SerializeToString()
    result = decompose.rewrite(model, "core")
    assert model.SerializeToString() == before
    assert result.metadata_props == model.metadata_props
    assert model.graph.initializer[0] in result.graph.initializer
    old = [node for node in model.graph.node if node.name != "act"]
    assert [node for node in result.graph.node if not node.name.startswith("act/")] == old


def test_it_returns_the_kind_that_it_was_given(tmp_path):
    model = parse(LEAKY)
    onnx.save(model, path := tmp_path / "modèle 1.onnx")
    expected = decompose.rewrite(model, "core", output=tmp_path / "out.onnx")
    assert decompose.rewrite(path, "core") == expected == onnx.load(tmp_path / "out.onnx")
    graph = onnx_graphsurgeon.import_onnx(model)
    rewritten = decompose.rewrite(graph, "core")
    assert [node.op for node in graph.nodes] == ["LeakyRelu"]
    assert [node.op for node in rewritten.nodes] == ["Mul", "Max"]


def test_repeated_constants_are_stored_once():
    model = parse("(float[3] x) => (float[3] y) { a = LeakyRelu (x) y = LeakyRelu (a) }")
    assert len(decompose.rewrite(model, "core").graph.initializer) == 1


def test_pinned_shapes_fold_shape_arithmetic():
    model = parse(
        """(float[n,2,3] x, float[n,6] z) => (float[n,6] y)
        <int64[1] zero = {0}, int64[1] rest = {-1}> {
        shape = Shape (x)
        n = Gather (shape, zero)
        wanted = Concat <axis = 0> (n, rest)
        flat = Reshape (x, wanted)
        y = Add (flat, z) }"""
    )
    result = decompose.rewrite(model, "snpe", shapes={"x": (5, 2, 3)})
    assert [node.op_type for node in result.graph.node] == ["Reshape", "Add"]
    assert [tensor.name for tensor in result.graph.initializer] == ["wanted"]
    assert result.graph.output[0].type.tensor_type.shape.dim[0].dim_value == 5
    assert_same(model, result, x=normal(5, 2, 3), z=normal(5, 6))


BRANCHES = """(float[3] x, bool flag) => (float[3] y) { y = If (flag) <
    then_branch = a () => (float[3] t) { t = LeakyRelu (x) },
    else_branch = b () => (float[3] t) { t = Neg (x) }> }"""


def test_a_constant_input_picks_its_branch():
    result = decompose.rewrite(parse(BRANCHES), "core", constants={"flag": False})
    assert [info.name for info in result.graph.input] == ["x"]
    assert [(node.op_type, list(node.output)) for node in result.graph.node] == [("Neg", ["y"])]


@pytest.mark.parametrize("flag", [True, False])
def test_it_reaches_into_branches(flag):
    model = parse(BRANCHES)
    result = decompose.rewrite(model, CORE.ops | {"If"})
    assert ops_of(result) == {"If", "Mul", "Max", "Neg"}
    assert_same(model, result, x=normal(3), flag=np.array(flag))


def test_it_reaches_into_loop_bodies():
    model = parse(
        """(float[3] x, int64 n) => (float[3] y) { y = Loop (n, "", x) <body =
        b (int64 i, bool go, float[3] v) => (bool again, float[3] w) {
            again = Identity (go)
            moved = Sub (v, x)
            w = Elu (moved) }> }"""
    )
    result = decompose.rewrite(model, CORE.without("Identity").ops | {"Loop"})
    assert not ops_of(result) & {"Elu", "Identity"}
    assert_same(model, result, x=normal(3), n=np.array(3))


def test_functions_are_inlined_with_their_default_attributes():
    function = """<domain: "local", opset_import: ["": 18]>
        Act <slope: float = 0.25> (v) => (w) { w = LeakyRelu <alpha: float = @slope> (v) }"""
    graph = "(float[1] x) => (float[1] y) { a = local.Act (x) y = local.Act <slope = 0.5> (a) }"
    result = decompose.rewrite(parse(graph, functions=function, local=1), "core")
    assert not result.functions
    assert [entry.domain for entry in result.opset_import] == [""]
    assert run(result, x=np.float32([-8])) == [np.float32([-1])]


def test_an_initializer_that_is_an_input_can_still_be_overridden():
    model = parse(
        "(float[2] x, float[1] s) => (float[2] y) <float[1] s = {0.5}> { y = PRelu (x, s) }"
    )
    result = decompose.rewrite(model, "core")
    assert_same(model, result, x=np.float32([-1, 1]))
    assert_same(model, result, x=np.float32([-1, 1]), s=np.float32([3]))


@pytest.mark.parametrize("target", [CORE, CORE.without("Identity")], ids=["copy", "no copy"])
def test_outputs_keep_their_names_when_their_node_vanishes(target):
    model = parse(
        """(float[2] x) => (float[2] same, int64[1] size, float[2] r, float[2] twin) {
        same = Dropout (x) size = Shape (x) r = Relu (x) twin = Dropout (r) }"""
    )
    result = decompose.rewrite(model, target)
    assert result.graph.output == model.graph.output
    assert ops_of(result) <= target.ops
    assert_same(model, result, x=normal(2))


def test_nodes_out_of_order_are_sorted():
    model = parse("(float[2] x) => (float[2] y) { y = Elu (a) a = Neg (x) }")
    assert_same(model, decompose.rewrite(model, "core"), x=normal(2))


def test_steps_that_cancel_between_replacements_are_removed():
    model = parse(
        """(float[2,2,3] x) => (float[2,2,3] y) {
        a = Softmax <axis = 0> (x) y = Softmax <axis = 0> (a) }"""
    )
    target = decompose.Target("old", ["Softmax", "Transpose"], max_opset=11)
    result = decompose.rewrite(model, target)
    assert [node.op_type for node in result.graph.node] == [
        "Transpose",
        "Softmax",
        "Softmax",
        "Transpose",
    ]


def test_the_same_input_gives_the_same_bytes():
    model = parse(
        "(float[1,2,4,4] x, float[1,3,3,2] g) => (float[1,2,3,3] y) { y = GridSample (x, g) }"
    )
    first, second = (decompose.rewrite(model, "snpe", verify=False) for _ in range(2))
    assert first.SerializeToString() == second.SerializeToString()


def test_grid_sample_is_accurate_at_the_size_of_a_spatial_transformer():
    model = parse(
        """(float[1,64,32,32] x, float[1,32,32,2] g) => (float[1,64,32,32] y) {
        y = GridSample (x, g) }"""
    )
    result = decompose.rewrite(model, "snpe", verify=False)
    assert "GridSample" not in {node.op_type for node in nodes_of(result.graph)}
    assert_same(model, result, 1e-4, x=normal(1, 64, 32, 32), g=normal(1, 32, 32, 2))


def test_external_data_is_carried_over(tmp_path):
    model = parse("(float[2,300] x) => (float[2,300] y) { a = Mul (x, w) y = PRelu (a, s) }")
    for seed, name in enumerate("ws"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(300, seed=seed), name))
    whole = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    (tmp_path / "new").mkdir()
    result = decompose.rewrite(tmp_path / "in.onnx", "core", output=tmp_path / "new" / "out.onnx")
    (tmp_path / "in.data").unlink()
    for rewritten in (result, onnx.load(tmp_path / "new" / "out.onnx")):
        assert_same(whole, rewritten, x=normal(2, 300))


def test_a_convolution_with_a_folded_scale_keeps_its_notes_and_one_copy_of_its_weights():
    model = parse(
        """(float[1,1,3] x) => (float[1,1,3] y) { w = Constant <value = float[1,1,1] {3}> ()
        c = Conv (x, w) y = HardSigmoid (c) }"""
    )
    model.graph.node[1].doc_string = "stem"
    result = decompose.rewrite(model, "core")
    assert [node.op_type for node in result.graph.node] == ["Conv", "Clip"]
    assert result.graph.node[0].doc_string == "stem"
    assert_same(model, result, x=normal(1, 1, 3))


def test_the_garbage_collector_is_left_as_it_was():
    before, model = gc.get_threshold(), parse("(float[2] x) => (float[2] y) { y = Elu (x) }")
    decompose.rewrite(model, "core", verify=False)
    with pytest.raises(decompose.UnsupportedError):
        decompose.rewrite(model, ["Add"])
    assert gc.get_threshold() == before
