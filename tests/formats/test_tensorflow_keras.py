"""Models as Keras saves and freezes them."""

import importlib.util
import json

import numpy as np
import pytest
from graphs import ops_of, run
from models import normal

import decompose
from decompose.runtime import freezer

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
pytestmark = pytest.mark.filterwarnings("error::decompose.DecomposeWarning")

ATLAS = decompose.Target.load("atlas500")


@pytest.fixture(autouse=True)
def _as_tensorflow_2():
    tf.compat.v1.enable_control_flow_v2()
    keras.utils.set_random_seed(0)


def test_a_keras_file_is_frozen_and_rewritten(tmp_path):
    layers = keras.layers
    sound, words = keras.Input((5, 4), name="sound"), keras.Input((3,), dtype="int32", name="words")
    heard = layers.Conv1D(4, 3, groups=4, activation="gelu")(sound)
    read = layers.GRU(2, activation="silu", dropout=0.5)(
        layers.Embedding(5, 4, mask_zero=True)(words)
    )
    heard = layers.Conv1D(2, 2, data_format="channels_first")(heard)
    model = keras.Model([sound, words], {"read": read, "heard": heard})
    model.save(tmp_path / "model.keras")
    feeds = {"sound:0": normal(2, 5, 4), "words:0": np.int32([[1, 4, 0], [0, 2, 3]])}
    shapes = {name: array.shape for name, array in feeds.items()}
    fitted = decompose.rewrite(tmp_path / "model.keras", ATLAS, shapes=shapes, verify=False)
    assert "DepthwiseConv2dNative" in ops_of(fitted) <= ATLAS.ops
    for name, want in model([*feeds.values()]).items():
        np.testing.assert_allclose(run(fitted, f"{name}:0", feeds), want, atol=1e-6)


def test_a_saved_model_is_frozen_and_rewritten(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable([2.0, -3.0])
    serve = tf.function(lambda x: {"scaled": tf.nn.leaky_relu(x * module.scale)}, autograph=False)
    signature = serve.get_concrete_function(tf.TensorSpec([2], name="x"))
    tf.saved_model.save(module, str(tmp_path), {"predict": signature})
    frozen = tf.compat.v1.GraphDef.FromString(freezer.service()((str(tmp_path), False)))
    fitted = decompose.rewrite(frozen, ATLAS, verify=False)
    np.testing.assert_allclose(run(fitted, "scaled:0", {"x:0": [1, 1]}), [2, -0.6], rtol=1e-6)


def test_a_model_with_state_is_refused(tmp_path):
    """Frozen, it would start each call from the same state."""
    layers = [keras.Input((2, 1), batch_size=1), keras.layers.SimpleRNN(1, stateful=True)]
    keras.Sequential(layers).save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="holds no state"):
        freezer.service()((str(tmp_path / "model.keras"), True))


def test_without_tensorflow_the_error_says_so(tmp_path, monkeypatch):
    (tmp_path / "model.keras").write_bytes(b"PK\x03\x04")
    monkeypatch.setattr(importlib.util, "find_spec", lambda *_: None)
    with pytest.raises(decompose.DecomposeError, match=r"Keras model.*TensorFlow is not installed"):
        decompose.rewrite(tmp_path / "model.keras", ATLAS)


def _small(dtype=None, last=None):
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((8, 8, 3), batch_size=1, name="image"),
            layers.Conv2D(4, 3, activation="gelu", dtype=dtype),
            layers.BatchNormalization(dtype=dtype),
            layers.GlobalAveragePooling2D(dtype=dtype),
            layers.Dense(3, dtype=dtype),
            layers.Activation("softmax", dtype=last or dtype),
        ]
    )


@pytest.mark.parametrize(
    ("policy", "last", "error"),
    [("mixed_float16", "float32", 4e-3), ("mixed_bfloat16", None, 3e-2)],
)
def test_mixed_precision_is_computed_in_float32(policy, last, error, tmp_path):
    (model := _small(policy, last)).save(path := tmp_path / "model.keras")
    frozen = tf.compat.v1.GraphDef.FromString(freezer.service()((str(path), True)))
    with pytest.warns(decompose.diagnostics.Approximated, match="compute in float32"):
        fitted = decompose.rewrite(frozen, ATLAS)
    assert "Conv2D" in ops_of(fitted) <= {*ATLAS.ops, "NoOp"}
    want, got = model(x := normal(1, 8, 8, 3)).numpy(), run(fitted, "output_0:0", {"image:0": x})
    assert got.dtype == want.dtype
    np.testing.assert_allclose(np.float32(got), np.float32(want), atol=error)


def test_an_hdf5_file_is_frozen_and_rewritten(tmp_path):
    """With settings that only earlier releases of Keras wrote."""
    (model := _small()).save(path := tmp_path / "model.h5")
    with pytest.importorskip("h5py").File(path, "a") as file:
        text = file.attrs["model_config"].replace(
            '"seed": null', '"seed": null, "dtype": "float32"'
        )
        file.attrs["model_config"] = text.replace('"units"', '"time_major": false, "units"')
    fitted, x = decompose.rewrite(path, ATLAS, verify=False), normal(1, 8, 8, 3)
    np.testing.assert_allclose(run(fitted, "output_0:0", {"image:0": x}), model(x), atol=1e-6)


def test_a_file_of_keras_2_keeps_its_hard_sigmoid_and_its_inner_model(tmp_path):
    def layer(kind, name, source=None, **settings):
        reads = [[[*source, 0, {}]]] if source else []
        return {"class_name": kind, "name": name, "inbound_nodes": reads} | {
            "config": {"name": name} | settings
        }

    def model(name, last, *layers, source=None):
        fed = layer("InputLayer", f"{name}_x", batch_input_shape=[1, 2], dtype="float32")
        ends = {"input_layers": [[f"{name}_x", 0, 0]], "output_layers": [[*last, 0]]}
        return layer("Functional", name, source, layers=[fed, *layers], **ends)

    gate = layer("Activation", "gate", ("base_x", 0), activation="hard_sigmoid")
    base = model("base", ("gate", 0), gate, source=("top_x", 0))
    head = layer("Activation", "head", ("base", 1), activation="relu")
    with pytest.importorskip("h5py").File(path := tmp_path / "old.h5", "w") as file:
        file.attrs["keras_version"] = "2.15.0"
        file.attrs["model_config"] = json.dumps(model("top", ("head", 0), base, head))
        file.create_group("model_weights").attrs["layer_names"] = []
    fitted = decompose.rewrite(path, ATLAS, verify=False)
    got = run(fitted, "output_0:0", {"top_x:0": np.float32([[1, -2]])})
    np.testing.assert_allclose(got, [[0.7, 0.1]], rtol=1e-6)


def test_an_hdf5_file_must_hold_a_model_and_no_code(tmp_path):
    h5py = pytest.importorskip("h5py")
    _small().save_weights(tmp_path / "only.weights.h5")
    keras.Sequential([keras.Input((1,)), keras.layers.Lambda(lambda x: x)]).save(tmp_path / "f.h5")
    _small().save(tmp_path / "linked.h5")
    with h5py.File(tmp_path / "linked.h5", "a") as file:
        file["model_weights/more"] = h5py.ExternalLink("only.weights.h5", "/")
    refused = {
        "only.weights.h5": "only weights",
        "f.h5": "Python code",
        "linked.h5": "another file",
    }
    for name, why in refused.items():
        with pytest.raises(ValueError, match=why):
            freezer.service()((str(tmp_path / name), True))


@pytest.mark.parametrize("kind", ["args", "vars", "vars_per_channel"])
@pytest.mark.parametrize("target", [ATLAS, ATLAS.without("FakeQuantWithMinMaxVars")], ids=str)
def test_fake_quantisation_gives_tensorflows_own_codes(kind, target):
    low, high = ([-1, 0.3, -2], [2.5, 1, -0.5]) if "channel" in kind else (-1.1, 2.5)
    fake = getattr(tf.quantization, f"fake_quant_with_min_max_{kind}")
    with tf.Graph().as_default() as graph:
        fake(tf.compat.v1.placeholder("float32", (999, 3), "x"), low, high, 6, True, name="y")
    fitted, x = decompose.rewrite(graph.as_graph_def(), target), normal(999, 3).round(2)
    assert ops_of(fitted) <= target.ops
    np.testing.assert_array_equal(run(fitted, "y:0", {"x:0": x}), fake(x, low, high, 6, True))


def test_a_channel_whose_range_was_never_set_gives_zeros():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", (1, 2), "x")
        tf.quantization.fake_quant_with_min_max_vars_per_channel(x, [0, 0], [0, 255], name="y")
    fitted = decompose.rewrite(graph.as_graph_def(), ATLAS)
    assert run(fitted, "y:0", {"x:0": np.float32([[3.2, 3.2]])}).tolist() == [[0, 3]]


@pytest.mark.parametrize(
    ("dtype", "build"),
    [
        ("bool", lambda x: tf.argmax(x, 1, name="y")),
        ("uint8", lambda x: tf.maximum(x, np.uint8(1), name="y")),
        ("int8", lambda x: tf.tile(x, [1, 2], name="y")),
        ("int64", lambda x: tf.matmul(x, x, name="y")),
    ],
)
def test_types_that_tensorflow_1_12_lacks_do_not_stay(dtype, build):
    with tf.Graph().as_default() as graph:
        op = build(tf.compat.v1.placeholder(dtype, (2, 2), "x")).op
    fitted = decompose.rewrite(graph.as_graph_def(), "tensorflow-1.12")
    assert op.get_attr("T") not in [n.attr["T"].type for n in fitted.node if n.op == op.type]
    x = np.array([[0, 3], [2, 0]], dtype)
    np.testing.assert_array_equal(run(fitted, "y:0", {"x:0": x}), build(x))
