"""A SavedModel or a Keras file as a frozen graph. TensorFlow does that in a child process."""

from __future__ import annotations

from pathlib import Path

from decompose.errors import DecomposeError
from decompose.formats.tensorflow import engine
from decompose.formats.tensorflow.files import HOW_TO_FREEZE
from decompose.formats.tensorflow.protos import GraphDef, Proto
from decompose.runtime.child import Child, Refused
from decompose.runtime.session import TIMEOUT_SECONDS

_KERAS = (".keras", ".h5", ".hdf5")
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")


def frozen(path: Path) -> Proto | None:
    """None for a path that is neither."""
    folder = path.parent if path.name in _SAVED_MODELS else path
    if any((folder / name).is_file() for name in _SAVED_MODELS):
        kind, request = "TensorFlow SavedModel", (str(folder), False)
    elif path.suffix in _KERAS:
        kind, request = "Keras model", (str(path), True)
    else:
        return None
    if not engine.is_installed():
        raise DecomposeError(f"{path} is a {kind}, and {engine.NOT_INSTALLED}. {HOW_TO_FREEZE}")
    child = Child("freezer", variables={"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""})
    try:
        return GraphDef.FromString(child.ask(request, TIMEOUT_SECONDS))
    except Refused as error:
        cause = f"cannot freeze {path}: {str(error).rstrip('.')}."
        raise DecomposeError(f"{cause}\nIt is a {kind}. {HOW_TO_FREEZE}") from error
    finally:
        child.stop()
