"""The service that freezes a SavedModel or a Keras file. See `server.py`."""

from __future__ import annotations

import json
import os
import runpy
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from typing import Any

_SERVING = "serving_default"
_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")


def _signature(folder: str) -> Any:
    import tensorflow as tf

    model = tf.saved_model.load(folder, tags=["serve"])
    names = [_SERVING] if _SERVING in model.signatures else sorted(model.signatures)
    if len(names) != 1:
        raise ValueError(f"it has no signature {_SERVING}, but {', '.join(names) or 'none at all'}")
    return model, model.signatures[names[0]]


def _loaded(path: str) -> Any:
    import h5py
    import keras

    with tempfile.TemporaryDirectory() as folder:
        if h5py.is_hdf5(path):
            with h5py.File(path := shutil.copyfile(path, os.path.join(folder, "m.h5")), "a") as h5:
                settings = json.loads(h5.attrs["model_config"], object_hook=_for_keras_3)
                h5.attrs["model_config"] = json.dumps(settings)
                release = h5.attrs.get("keras_version", "")
        else:
            with zipfile.ZipFile(path) as archive:
                release = json.loads(archive.read("metadata.json"))["keras_version"]
        is_old = str(release).lstrip("b'").startswith(("1.", "2."))
        try:
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
        except Exception as error:
            if not is_old:
                raise
            raise ValueError(
                "Keras 3 cannot load this file of Keras 2. Load it with tf-keras, and pass the"
                " SavedModel that model.save(FOLDER) writes there"
            ) from error
    for layer in model._flatten_layers() if is_old else ():
        for name in [n for n, own in vars(layer).items() if own is keras.activations.hard_sigmoid]:
            setattr(layer, name, lambda x: keras.ops.clip(0.2 * x + 0.5, 0, 1))  # now x / 6 + 0.5
    return model


def _for_keras_3(entry: dict[str, Any]) -> Any:
    """It refuses some settings that earlier releases wrote. No prediction changes."""
    if entry.get("type") == "ndarray":
        return entry["value"]
    if not isinstance(settings := entry.get("config"), dict):
        return entry
    if entry.get("class_name") == "Policy":
        return settings["name"]
    idle = [name for name in settings if name.endswith(_FOR_TRAINING)]
    idle += ["time_major"] * (settings.get("time_major") is False)
    idle += ["groups"] * ("kernel_size" in settings and settings.get("groups") == 1)
    if entry.get("class_name") == "Sequential" and (layers := settings["layers"]):
        first = layers[0]["config"]
        if layers[0]["class_name"] != "InputLayer" and "batch_input_shape" in first:
            fed = {"batch_shape": first["batch_input_shape"], "dtype": first.get("dtype")}
            fed["name"] = f"{first['name']}_input"
            layers.insert(0, {"class_name": "InputLayer", "config": fed})
    for layer in (own for own in settings.get("layers", ()) if own["class_name"] != "InputLayer"):
        layer["config"].pop("batch_input_shape", None)
    if entry.get("class_name") == "BatchNormalization" and isinstance(settings["axis"], list):
        (settings["axis"],) = settings["axis"]
    if "output_layers" in settings:
        _count_calls_from_0(settings)
    return entry | {"config": {k: v for k, v in settings.items() if k not in idle}}


def _count_calls_from_0(model: dict[str, Any]) -> None:
    """Keras 2 counts the making of an inner model as its first call."""
    inner = {own["name"] for own in model["layers"] if "layers" in own["config"]}

    def shift(item: Any) -> None:
        if isinstance(item, list) and item[2:] and isinstance(item[0], str):
            item[1] -= item[0] in inner and item[1] > 0
        for part in item.values() if isinstance(item, dict) else item:
            if isinstance(part, list | dict):
                shift(part)

    nodes = [node for own in model["layers"] for node in own["inbound_nodes"]]
    shift([node for node in nodes if isinstance(node, list)])
    for side in ("input_layers", "output_layers"):  # in a Sequential, a list of one will not do
        model[side] = model[side][0] if len(model[side]) == 1 else model[side]


def _traced(path: str) -> Any:
    import keras
    import tensorflow as tf

    model = _loaded(path)
    if not (inputs := getattr(model, "inputs", None)):
        raise ValueError("the model does not state its inputs")
    given = model.input if len(inputs) > 1 else inputs[0]
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), given)

    def call(x: Any) -> Any:
        """Dropout in a recurrent layer advances its seed even where it drops nothing."""
        with keras.StatelessScope() as scope:
            y = model(x, training=False)
        seeds = {id(variable) for variable in model.variables if "seed" in variable.name}
        if scope.state_mapping.keys() - seeds:
            raise ValueError("each call changes its variables, and a frozen graph holds no state")
        return y

    return model, tf.function(call, autograph=False).get_concrete_function(specs)


def _output_names(outputs: Any) -> list[str]:
    import tensorflow as tf

    count = len(tf.nest.flatten(outputs))
    if isinstance(outputs, dict) and len(outputs) == count:
        return sorted(outputs)  # the order in which TensorFlow flattens them
    return [f"output_{index}" for index in range(count)]


def _frozen(request: tuple[str, bool]) -> bytes:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    path, is_keras = request
    guards = runpy.run_path(os.path.join(os.path.dirname(__file__), "confinement.py"))
    guards["confine_keras_file" if is_keras else "confine_saved_model"](path)
    _owner, function = (_traced if is_keras else _signature)(path)  # it holds the variables
    frozen = convert_variables_to_constants_v2(function)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen.graph.as_graph_def(), name="")
        kept = [tensor.op.name for tensor in frozen.inputs if tensor.dtype != tf.resource]
        for name, tensor in zip(_output_names(function.structured_outputs), frozen.outputs):
            result = graph.get_tensor_by_name(tensor.name)
            if tensor.op.name != name or result.consumers():
                result = tf.identity(result, name)
            kept.append(result.op.name)
    return bytes(
        tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), kept).SerializeToString()
    )


def service() -> Callable[[Any], bytes]:
    return _frozen
