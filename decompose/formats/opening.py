"""Telling what the caller gave us."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import onnx

from decompose.errors import DecomposeError, unknown
from decompose.files import expanded
from decompose.formats.base import Document
from decompose.formats.onnx import files
from decompose.formats.onnx.document import OnnxDocument
from decompose.formats.tensorflow import files as graph_files
from decompose.formats.tensorflow import freezing
from decompose.weights.lightening import lightened
from decompose.weights.stubs import Span

_EXPORT = "export the model to ONNX first"
_LOOKALIKES = {  # by how a file starts
    rb"version https://git-lfs": "is a Git LFS pointer; fetch the model with `git lfs pull`",
    rb"PK\x03\x04": f"is a zip archive, such as a PyTorch checkpoint; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"is a pickle, such as a PyTorch checkpoint; {_EXPORT}",
    rb"\x89HDF": "is an HDF5 file; if it is a Keras model, end its name in .h5",
    rb"....TFL3": (
        "is a TensorFlow Lite (LiteRT) model; give the Keras file or the SavedModel that it was"
        " made from, or convert it with `python -m tf2onnx.convert --tflite`"
    ),
    rb"....ORTM": "is in onnxruntime's own format; give the .onnx file that it was made from",
    rb"....ET\d\d": f"is an ExecuTorch program; {_EXPORT}",
    rb"GGUF": f"is a GGUF file, which holds weights and no graph; {_EXPORT}",
    rb'....\0\0\0\0\{"': f"is a safetensors file, which holds weights and no graph; {_EXPORT}",
    rb"\x93NUMPY": "is an array, and no model; a sample goes in inputs= (--inputs)",
}


def open_model(model: Any) -> Document:
    if isinstance(model, onnx.ModelProto):
        return _in_memory(model)
    if getattr(getattr(model, "DESCRIPTOR", None), "full_name", None) == "tensorflow.GraphDef":
        return _tensorflow().of(model)
    if isinstance(model, str | os.PathLike):
        return _open_file(expanded(model))
    if type(model).__module__.startswith("onnx_graphsurgeon") and type(model).__name__ == "Graph":
        import onnx_graphsurgeon

        return _in_memory(onnx_graphsurgeon.export_onnx(model, False), from_surgeon=True)
    raise DecomposeError(
        "a model is a ModelProto, a graphsurgeon Graph, a GraphDef or a path,"
        f" not {type(model).__name__}"
    )


def _tensorflow() -> Any:
    """Its twenty modules are not loaded for an ONNX model."""
    from decompose.formats.tensorflow.document import TensorFlowDocument

    return TensorFlowDocument


def _in_memory(model: onnx.ModelProto, from_surgeon: bool = False) -> Document:
    """Without a folder of its own, its external data would be sought in the working folder."""
    files.stub_external_data(model, None)
    light, weights = lightened(model)
    return OnnxDocument(light, weights=weights, from_surgeon=from_surgeon)


def _open_file(path: Path) -> Document:
    if not os.path.exists(path):
        raise unknown("file", str(path), map(str, path.parent.glob(f"*{path.suffix}")))
    if (frozen := freezing.frozen(path)) is not None:
        root = path if path.is_dir() else path.parent
        saved = [*root.glob("saved_model.pb*"), *root.glob("variables/*")]
        return _tensorflow()(frozen, path.name, files=[path, *saved])
    graph_files.reject_checkpoint(path)
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError as error:
        raise DecomposeError(f"cannot read {path}: {error.strerror}") from error
    if not head:
        raise DecomposeError(f"{path} is empty")
    for magic, diagnosis in _LOOKALIKES.items():
        if re.match(magic, head, re.DOTALL):
            raise DecomposeError(f"{path} {diagnosis}")
    if (graph := graph_files.parse(path, head)) is not None:
        return _tensorflow()(graph, path.name, files=[path])
    model, weights = files.parse(path)
    read = {weight.source.path for weight in weights if isinstance(weight.source, Span)}
    return OnnxDocument(model, path.name, weights, files=[path, *read])
