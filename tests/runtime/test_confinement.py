"""A model touches no file and no network, and neither does onnxruntime on our behalf."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import decompose
from decompose.runtime import engines, freezer

REFUSED = "could reach a file"


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def test_telemetry_is_off_before_onnxruntime_loads():
    code = (
        "import os, sys, decompose;"
        "print('onnxruntime' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    variables = {**os.environ, "ORT_DISABLE_TELEMETRY": "0"}
    said = subprocess.check_output([sys.executable, "-c", code], env=variables, text=True)
    assert said.split() == ["False", "1"]


def _read_by_queue(tf, path):
    queue = tf.queue.FIFOQueue(1, tf.string)
    with tf.control_dependencies([queue.enqueue(path)]):
        return tf.raw_ops.ReaderReadV2(
            reader_handle=tf.raw_ops.WholeFileReaderV2(), queue_handle=queue.queue_ref
        )


OUTREACH = {
    "WriteFile": lambda tf, path: tf.io.write_file(path, "ran"),
    "ReadFile": lambda tf, path: tf.io.read_file(path),
    "PrintV2": lambda tf, path: tf.print("ran", output_stream=f"file://{path}"),
    "Save": lambda tf, path: tf.raw_ops.Save(filename=path, tensor_names=["x"], data=[1.0]),
    "DebugIdentity": lambda tf, path: tf.raw_ops.DebugIdentity(
        input=1.0, debug_urls=[f"file://{path}"]
    ),
    "ImmutableConst": lambda tf, path: tf.raw_ops.ImmutableConst(
        dtype=tf.float32, shape=[1], memory_region_name=path
    ),
    "TextLineDataset": lambda tf, path: tf.raw_ops.TextLineDataset(
        filenames=path, compression_type="", buffer_size=1
    ),
    "PyFunc": lambda tf, _: tf.numpy_function(print, [], []),
    "Reader": _read_by_queue,
}


@pytest.mark.parametrize("op", OUTREACH)
def test_a_graph_that_reaches_out_is_not_loaded(tf, op, tmp_path):
    with tf.Graph().as_default() as graph:
        OUTREACH[op](tf, str(tmp_path / "file"))
    source = "TensorFlow with its optimiser", graph.as_graph_def().SerializeToString(), None
    with pytest.raises(RuntimeError, match=f"{op}.*{REFUSED}"):
        engines.service()(([], 0, source, None))


def test_a_saved_model_whose_function_writes_is_refused(tf, tmp_path):
    @tf.function(autograph=False)
    def inner(x):
        tf.io.write_file(str(tmp_path / "file"), "ran")
        return x

    serve = tf.function(lambda x: inner(x) + 1, autograph=False)
    tf.saved_model.save(tf.Module(), str(tmp_path), serve.get_concrete_function(tf.TensorSpec([])))
    with pytest.raises(ValueError, match=f"WriteFile.*{REFUSED}"):
        freezer.service()((str(tmp_path), False))


@pytest.mark.parametrize("start", [None, "write", "save"])
def test_an_old_saved_model_may_only_restore_its_own_variables(tf, start, tmp_path):
    v1, marker = tf.compat.v1, tmp_path / "marker"
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder("float32", [1], "x")
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * tf.Variable([3.0])})
        session.run(v1.global_variables_initializer())
        saver = v1.train.Saver(filename=str(marker))
        starts = {
            "write": tf.io.write_file(str(marker), "ran"),
            "save": session.graph.get_tensor_by_name(saver.saver_def.save_tensor_name).op,
        }
        builder = v1.saved_model.Builder(folder := str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=starts.get(start)
        )
        builder.save()
    if start:
        with pytest.raises(ValueError, match=REFUSED):
            freezer.service()((folder, False))
    else:
        frozen = v1.GraphDef.FromString(freezer.service()((folder, False)))
        stored = [tf.make_ndarray(n.attr["value"].tensor) for n in frozen.node if n.op == "Const"]
        assert stored == [[3.0]]
    assert not list(tmp_path.glob("marker*"))


@pytest.mark.usefixtures("tf")
@pytest.mark.parametrize(
    "setting",
    [
        {"function": {"module": "keras.utils", "class_name": "function", "config": "save_img"}},
        {"function": {"module": "keras", "class_name": "function", "config": "utils.save_img"}},
        {"vocabulary": "words.txt"},
    ],
)
def test_a_keras_file_names_only_layers(setting, tmp_path):
    config = {"module": "keras.layers", "class_name": "Lambda", "config": setting}
    with zipfile.ZipFile(path := tmp_path / "model.keras", "w") as archive:
        archive.writestr("config.json", json.dumps(config))
    with pytest.raises(ValueError, match=r"save_img, which is no layer|the file words\.txt"):
        freezer.service()((str(path), True))


@pytest.mark.parametrize("place", ["stored", "sparse", "sparse node", "list", "function"])
def test_no_onnx_tensor_reads_a_file_outside_its_folder(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.float32([7]).tofile("other")
    tensor = onnx.TensorProto(name="w", data_type=1, dims=[1], data_location=1)
    tensor.external_data.add(key="location", value="other")
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.int64([0])), [1])
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Mish(x) }'
    )
    holder, item = {
        "stored": (model.graph.initializer, tensor),
        "sparse": (model.graph.sparse_initializer, sparse),
        "sparse node": (
            model.graph.node,
            helper.make_node("Constant", [], "w", sparse_value=sparse),
        ),
        "list": (model.graph.node, helper.make_node("Own", [], "w", tensors=[tensor])),
        "function": (
            model.functions,
            onnx.FunctionProto(name="f", attribute_proto=[helper.make_attribute("w", tensor)]),
        ),
    }[place]
    holder.append(item)
    with pytest.raises(decompose.DecomposeError, match="keeps its data in 'other'"):
        decompose.analyze(model, "core")
