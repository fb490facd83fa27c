"""Reading, splicing and writing GraphDefs. None of this needs TensorFlow."""

import importlib.util
import json

import models
import numpy as np
import pytest
from google.protobuf import text_format
from graphs import FLOAT, const, graph_of, node, ops_of, placeholder

import decompose
from decompose.formats.tensorflow import tensors
from decompose.formats.tensorflow.protos import GraphDef, NodeDef

UNKNOWN_FIELD = b"\xa2\x06\x02hi"  # field 100


def rewrite(graph, target="atlas500", **options):
    return decompose.rewrite(graph, target, verify=False, **options)


def by_name(graph):
    return {proto.name: proto for proto in graph.node}


@pytest.fixture
def residual():
    return graph_of(
        placeholder("x", (1, 4)),
        node("relu", "Relu", "x", T=FLOAT, device="/cpu:0", _note="mine"),
        node("first", "NoOp"),
        node("leaky", "LeakyRelu", "relu", "^first", T=FLOAT, alpha=0.1, device="/cpu:1"),
        node("y", "AddV2", "leaky", "x", T=FLOAT),
    )


def test_names_devices_control_inputs_and_unknown_fields_survive(residual):
    residual.node[1].MergeFromString(UNKNOWN_FIELD)
    residual.MergeFromString(UNKNOWN_FIELD)
    before = residual.SerializeToString(deterministic=True)
    fitted = rewrite(residual)
    nodes = by_name(fitted)
    assert residual.SerializeToString(deterministic=True) == before
    assert ops_of(fitted) == {"Add", "Maximum", "Mul", "NoOp", "Relu"}
    assert (nodes["y"].op, nodes["y"].input) == ("Add", ["leaky", "x"])
    assert nodes["leaky"].input[-1] == "^first"
    assert nodes["leaky"].device == nodes["leaky/Mul"].device == "/cpu:1"
    assert nodes["relu"] == residual.node[1]
    assert nodes["relu"].SerializeToString().endswith(UNKNOWN_FIELD)
    assert fitted.SerializeToString().endswith(UNKNOWN_FIELD)


def test_a_graph_that_fits_comes_back_equal(residual):
    fitted = rewrite(residual)
    assert rewrite(fitted) == fitted


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_files_are_read_and_written(residual, tmp_path, suffix):
    source, output = tmp_path / f"in{suffix}", tmp_path / f"out{suffix}"
    as_text = suffix == ".pbtxt"
    source.write_bytes(
        text_format.MessageToBytes(residual) if as_text else residual.SerializeToString()
    )
    rewrite(source, output=output)
    data = output.read_bytes()
    written = text_format.Parse(data, GraphDef()) if as_text else GraphDef.FromString(data)
    assert written == rewrite(residual)


@pytest.fixture
def _without_tensorflow(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *a: None if name == "tensorflow" else find(name, *a),
    )


@pytest.mark.usefixtures("_without_tensorflow")
def test_without_tensorflow_the_report_says_what_was_not_checked(residual, tmp_path):
    with pytest.warns(decompose.DecomposeWarning, match="TensorFlow is not installed"):
        decompose.rewrite(residual, "atlas500", report=tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["check"] is None
    assert [item["measured_error"] for item in report["replaced"]] == [0, 0]


def test_pinned_inputs_are_written_into_the_graph():
    graph = graph_of(
        placeholder("x", (None, 4)), placeholder("k", ()), node("y", "AddV2", "x", "k", T=FLOAT)
    )
    with pytest.raises(decompose.UnsupportedError, match="--shape x:0=1,4"):
        rewrite(graph)
    nodes = by_name(rewrite(graph, shapes={"x:0": [2, 4]}, constants={"k:0": 3}))
    assert tensors.dims_of(nodes["x"].attr["shape"].shape) == (2, 4)
    assert tensors.stored(nodes["k"]).value == 3


def _convolution(**attributes):
    options = {"strides": (1, 1, 1, 1), "padding": "SAME", "explicit_paddings": ()} | attributes
    return graph_of(
        placeholder("x", (1, 4, 4, 1)),
        const("w", np.ones((1, 1, 1, 2), FLOAT)),
        node("w/read", "Identity", "w", T=FLOAT),
        node("y", "Conv2D", "x", "w/read", T=FLOAT, **options),
    )


@pytest.mark.parametrize("target", ["atlas500", "tensorflow-1.12"])
def test_a_newer_attribute_is_dropped_only_at_its_default(target):
    convolution = by_name(rewrite(_convolution(), target))["y"]
    assert set(convolution.attr) == {"T", "padding", "strides"}
    assert convolution.input == ["x", "w/read"]
    padded = _convolution(padding="EXPLICIT", explicit_paddings=(0, 0, 1, 1, 1, 1, 0, 0))
    fitted = rewrite(padded, target)
    assert ops_of(fitted) == {"Conv2D", "Pad"}
    assert by_name(fitted)["y"].attr["padding"].s == b"VALID"
    assert "explicit_paddings" not in by_name(fitted)["y"].attr


@pytest.mark.parametrize(
    ("shape", "expected"), [((), {"Mul"}), ((3,), {"Mul"}), ((2, 1, 1), {"Mul", "Tile"})]
)
def test_atlas500_broadcasts_only_as_documented(shape, expected):
    inputs = placeholder("x", (2, 2, 3)), placeholder("k", shape)
    assert ops_of(rewrite(graph_of(*inputs, node("y", "Mul", "x", "k", T=FLOAT)))) == expected


def test_atlas500_multiplies_only_by_a_constant_matrix():
    inputs = placeholder("x", (2, 3)), placeholder("w", (3, 2))
    assert "MatMul" not in ops_of(
        rewrite(graph_of(*inputs, node("y", "MatMul", "x", "w", T=FLOAT)))
    )


def test_nms_asks_for_max_detections_and_gains_a_count():
    graph = graph_of(
        placeholder("boxes", (9, 4)),
        placeholder("scores", (9,)),
        const("limit", 3, np.int32),
        const("half", 0.5, FLOAT),
        node("y", "NonMaxSuppressionV3", "boxes", "scores", "limit", "half", "half", T=FLOAT),
    )
    with pytest.raises(decompose.UnsupportedError, match="--max-detections"):
        rewrite(graph)
    assert {"y", "num_detections"} <= by_name(rewrite(graph, max_detections=3)).keys()


def test_a_replaced_output_past_the_first_is_renamed_with_a_warning():
    graph = graph_of(placeholder("x", (2, 3)), node("y", "Unpack", "x", T=FLOAT, num=2, axis=0))
    with pytest.warns(decompose.DecomposeWarning, match="'y:1' is now 'y/output_1:0'"):
        fitted = rewrite(graph, decompose.Target.load("atlas500").without("Unpack"))
    assert {"y", "y/output_1"} <= by_name(fitted).keys()


def test_a_constant_repeats_its_last_listed_value():
    proto = text_format.Parse(
        "attr { key: 'value' value { tensor { dtype: DT_HALF tensor_shape { dim { size: 3 } }"
        " half_val: [15360, 16384] } } }",
        NodeDef(),
    )
    np.testing.assert_array_equal(tensors.stored(proto).value, np.float16([1, 2, 2]), strict=True)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("v", "VariableV2"), node("y", "Relu", "v")], "not frozen.*convert_variables_to"),
        ([node("y", "Relu", "x")], "reads 'x', and has no such node"),
        ([placeholder("x", ()), node("x", "Relu", "x")], "two nodes"),
        ([node("a", "Relu", "b"), node("b", "Relu", "a")], "depends on its own result"),
        ([placeholder("x", ()), node("y", "AddV2", "x")], "has 1 inputs, not 2"),
        ([placeholder("x", ()), node("y", "Relu", "x:1")], "output 1 of 'x'"),
        ([placeholder("x", ()), node("y", "Switch", "x")], "has 1 inputs, not 2"),
        ([], "no TensorFlow graph with outputs"),
    ],
)
def test_a_bad_graph_is_explained(nodes, message):
    with pytest.raises(decompose.DecomposeError, match=message):
        rewrite(graph_of(*nodes))


@pytest.mark.usefixtures("_without_tensorflow")
def test_bad_files_and_targets_are_explained(residual, tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01")
    (tmp_path / "cut.pb").write_bytes(residual.SerializeToString()[:-3])
    for model, target, message in [
        (tmp_path, "atlas500", "SavedModel.* Freeze it"),
        (tmp_path / "saved_model.pb", "atlas500", "SavedModel.* Freeze it"),
        (tmp_path / "cut.pb", "atlas500", "damaged GraphDef"),
        (residual, "ascend310", "ascend310 reads ONNX"),
    ]:
        with pytest.raises(decompose.DecomposeError, match=message):
            rewrite(model, target)


@pytest.mark.usefixtures("_without_tensorflow")
def test_an_unknown_node_is_named_without_its_followers():
    graph = graph_of(
        placeholder("x", (2, 3)),
        node("odd", "Lgamma", "x", T=FLOAT),
        node("sum", "AddV2", "odd", "x", T=FLOAT),
        node("product", "Mul", "sum", "x", T=FLOAT),
        node("y", "Digamma", "product", T=FLOAT),
    )
    blockers = decompose.analyze(graph, "atlas500").blockers
    assert [blocker.nodes for blocker in blockers] == [("odd",), ("y",)]
    assert "the nodes after it wait for its shape" in blockers[0].reason


def test_a_call_of_a_missing_function_is_refused_by_name():
    call = node("call", "PartitionedCall", "x")
    call.attr["f"].func.name = "body"
    with pytest.raises(decompose.UnsupportedError, match=r"'call'.*calls a function"):
        rewrite(graph_of(placeholder("x", ()), call), "tensorflow-1.12")


@pytest.mark.filterwarnings("ignore:the whole model was not checked")
@pytest.mark.parametrize("domain", ["", "ai.onnx.converters.tensorflow."])
def test_operators_left_in_an_onnx_file_are_repaired(domain):
    model = models.parse(
        f"""(float[1,2,2,2] x) => (float[1,2,2,2] y)
        <float[2] s = {{2, 3}}, float[2] b = {{1, -1}},
         float[2] m = {{0.5, 0}}, float[2] v = {{3, 8}}>
        {{
            n, n1, n2, n3, n4, n5 = {domain}FusedBatchNormV3
                <epsilon = 1.0, is_training = 0, data_format = "NHWC", U = 1> (x, s, b, m, v)
            y = {domain}AddV2(n, x)
        }}""",
        opset=11,
        **({"ai_onnx_converters_tensorflow": 1} if domain else {}),
    )
    x = models.normal(1, 2, 2, 2)
    (y,) = models.run(decompose.rewrite(model, "ascend310"), x=x)
    np.testing.assert_allclose(y, (x - [0.5, 0]) + [1, -1] + x, atol=1e-6)
