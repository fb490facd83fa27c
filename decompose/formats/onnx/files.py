"""ONNX files on disk. External data stays there until something needs it."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import Message
from onnx import serialization

from decompose.errors import DecomposeError, gist
from decompose.files import Outputs, PathLike
from decompose.ir import arrays
from decompose.ir.constant import array_key
from decompose.weights import lightening, writing
from decompose.weights.stubs import Span, Weight, tensors_in

_BINARY = "protobuf"
WEIGHTS = "the weights"


def parse(path: Path) -> tuple[onnx.ModelProto, list[Weight]]:
    """The model has stubs for the weights."""
    is_binary = _format_of(path) == _BINARY
    try:
        model, found = lightening.parsed(path) if is_binary else (onnx.load(path, None, False), {})
    except Exception as error:  # each text format's parser has errors of its own
        raise DecomposeError(f"{path} is cut short or not an ONNX model: {gist(error)}") from error
    apart = stub_external_data(model, _follow_links(model, path))
    if not is_binary:
        return lightening.lightened(model)
    return model, apart + lightening.with_stubs(model, found)


def _format_of(path: Path) -> str:
    """The extension tells, as in onnx.load."""
    return serialization.registry.get_format_from_file_extension(path.suffix) or _BINARY


def _follow_links(model: onnx.ModelProto, path: Path) -> str:
    """In Hugging Face's cache the model and its data are links, all into one other folder."""
    store, tensors = path.resolve().parent, _external(model) if path.is_symlink() else []
    entries = [e for t in tensors for e in t.external_data if e.key == "location"]
    real = {e.value: Path(os.path.realpath(path.parent / e.value)) for e in entries}
    if not (real and all(file.parent == store for file in real.values())):
        return str(path.parent.absolute())
    for entry in entries:
        entry.value = real[entry.value].name
    return str(store)


def stub_external_data(holder: Message, folder: str | None) -> list[Weight]:
    """Whatever a user gives passes through here, so that no other file is ever read."""
    tensors = _external(holder)
    weights = [_weight(tensor, folder) for tensor in tensors]
    for tensor, weight in zip(tensors, weights):
        weight.stub(tensor)
    return weights


def _external(holder: Message) -> list[onnx.TensorProto]:
    return [tensor for tensor in tensors_in(holder) if tensor.data_location == tensor.EXTERNAL]


def _weight(tensor: onnx.TensorProto, folder: str | None) -> Weight:
    where = {entry.key: entry.value for entry in tensor.external_data}
    location = where.get("location", "")
    about = f"the tensor {tensor.name!r} keeps its data in {location!r}"
    if folder is None:
        raise DecomposeError(f"{about}: pass the model's path, or load it with its external data")
    path = Path(os.path.realpath(Path(folder, location)))
    if os.path.isabs(location) or not path.is_relative_to(os.path.realpath(folder)):
        raise DecomposeError(f"{about}, which leads outside the model's folder")
    if not path.is_file():
        raise DecomposeError(f"{about}, which is not beside the model")
    status, numbers = path.stat(), [where.get("offset", "0"), where.get("length", "0")]
    if not all(map(str.isdecimal, numbers)) or sum(map(int, numbers)) > status.st_size:
        raise DecomposeError(f"{about}, which is cut short")
    offset, length = map(int, numbers)
    size = length if "length" in where else status.st_size - offset
    return Weight(Span(path, offset, status, is_data_file=True), size)


def save(
    model: onnx.ModelProto,
    path: PathLike,
    outputs: Outputs,
    what: str,
    keep_apart: bool = False,
    shared: Path | None = None,
) -> None:
    """With `keep_apart`, weights that came in a data file leave in one."""
    path = outputs.claim(path, what)

    def open_data(data: Path) -> AbstractContextManager[BinaryIO]:
        if data.parent != path.parent.resolve():
            raise DecomposeError(
                f"{path} links into another folder, and its weights can lie beside only one of the"
                f" two: name {path.resolve()} itself"
            )
        return outputs.open(data, WEIGHTS if shared else f"the weights of {path.resolve().name}")

    blocks = writing.serialised(model, path.resolve(), open_data, keep_apart, shared)
    if (kind := _format_of(path)) != _BINARY:
        model = onnx.ModelProto.FromString(b"".join(blocks))
        blocks = iter([text := serialization.registry.get(kind).serialize_proto(model)])
        if kind == "onnxtxt" and not _reads_back(text, model):
            raise DecomposeError(
                f"onnx {onnx.__version__} cannot write this model as {path.suffix} without loss:"
                " name a .onnx file."
            )
    with outputs.open(path, what) as file:
        file.writelines(blocks)


def _reads_back(text: bytes, model: onnx.ModelProto) -> bool:
    """Older releases print six digits of a float, and names that they cannot parse."""
    try:
        return _numbers(onnx.parser.parse_model(text.decode()).graph) == _numbers(model.graph)
    except (onnx.parser.ParseError, IndexError, ValueError):
        return False


def _numbers(graph: onnx.GraphProto) -> list[object]:
    inline = (t for t in tensors_in(graph) if t.data_location != t.EXTERNAL)
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    return [
        *(array_key(arrays.to_array(tensor)) for tensor in inline),
        *(repr([attribute.f, *attribute.floats]) for attribute in attributes),
        *(_numbers(attribute.g) for attribute in attributes if attribute.HasField("g")),
    ]
