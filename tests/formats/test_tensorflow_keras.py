"""Models as Keras saves and freezes them."""

import importlib.util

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
