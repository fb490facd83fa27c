"""ONNX files on disk. External data stays there until something needs it."""

from __future__ import annotations

import hashlib
import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import external_data_helper, serialization

from decompose.errors import DecomposeError, gist
from decompose.files import Outputs, PathLike
from decompose.ir import arrays, dtypes
from decompose.ir.constant import array_key

_BLOCK = 1 << 24
_ALIGNMENT = 4096  # runtimes map external data by pages
_MAX_INLINE_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph


def parse(path: Path) -> tuple[onnx.ModelProto, str]:
    """Also the folder of its external data. The extension tells the format, as in onnx.load."""
    try:
        model = onnx.load(path, load_external_data=False)
    except Exception as error:  # each text format's parser has errors of its own
        raise DecomposeError(f"{path} is cut short or not an ONNX model: {gist(error)}") from error
    folder = _follow_links(model, path)
    data_files(model, folder)
    return model, folder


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


def data_files(model: onnx.ModelProto, folder: str | None) -> set[Path]:
    return {_span(tensor, folder)[0] for tensor in _external(model)}


def tensors_in(holder: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    attributes = [attribute for node in holder.node for attribute in node.attribute]
    if isinstance(holder, onnx.GraphProto):
        yield from holder.initializer
        sparse = list(holder.sparse_initializer)
    else:
        sparse, attributes = [], [*attributes, *holder.attribute_proto]
    for attribute in attributes:
        for field, value in attribute.ListFields():
            for held in value if field.name in ("tensors", "sparse_tensors", "graphs") else [value]:
                if isinstance(held, onnx.TensorProto):
                    yield held
                elif isinstance(held, onnx.SparseTensorProto):
                    sparse.append(held)
                elif isinstance(held, onnx.GraphProto):
                    yield from tensors_in(held)
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def _external(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    found = itertools.chain(tensors_in(model.graph), *map(tensors_in, model.functions))
    return [tensor for tensor in found if external_data_helper.uses_external_data(tensor)]


def _span(tensor: onnx.TensorProto, folder: str | None) -> tuple[Path, int, int]:
    """(file, offset, length)"""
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
    size, numbers = path.stat().st_size, [where.get("offset", "0"), where.get("length", "0")]
    if not all(map(str.isdecimal, numbers)) or sum(map(int, numbers)) > size:
        raise DecomposeError(f"{about}, which is cut short")
    offset, length = map(int, numbers)
    return path, offset, length if "length" in where else size - offset


def _blocks(tensor: onnx.TensorProto, folder: str | None) -> Iterator[bytes]:
    if not external_data_helper.uses_external_data(tensor):
        yield tensor.raw_data
        return
    path, offset, length = _span(tensor, folder)
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, length, _BLOCK):
            yield file.read(min(_BLOCK, length - start))


def with_data_loaded(model: onnx.ModelProto, folder: str | None, shared: bool) -> onnx.ModelProto:
    """The model without need of another file, as a copy if it is `shared` or must change."""
    if not shared and not (folder and _external(model)):
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in _external(copy) if folder else ():
        tensor.raw_data = b"".join(_blocks(tensor, folder))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return copy


def save(
    model: onnx.ModelProto, folder: str | None, path: PathLike, outputs: Outputs, what: str
) -> None:
    path = outputs.claim(path, what)
    moved = _external(model)
    too_large = _inline_bytes(model) > _MAX_INLINE_BYTES
    if moved or too_large:
        if path.resolve().parent != path.parent.resolve():
            raise DecomposeError(
                f"{path} links into another folder, and its weights can lie beside only one of the"
                f" two: name {path.resolve()} itself"
            )
        model = _with_data_beside(model, folder, path.resolve(), too_large, outputs)
    kind = serialization.registry.get_format_from_file_extension(path.suffix) or "protobuf"
    data = serialization.registry.get(kind).serialize_proto(model)
    if kind == "onnxtxt" and not _reads_back(data, model):
        raise DecomposeError(
            f"onnx {onnx.__version__} cannot write this model as {path.suffix} without loss:"
            " name a .onnx file."
        )
    outputs.write(path, what, data)


def _reads_back(text: bytes, model: onnx.ModelProto) -> bool:
    """Older releases print six digits of a float, and names that they cannot parse."""
    try:
        return _numbers(onnx.parser.parse_model(text.decode()).graph) == _numbers(model.graph)
    except (onnx.parser.ParseError, IndexError, ValueError):
        return False


def _numbers(graph: onnx.GraphProto) -> list[object]:
    inline = (t for t in tensors_in(graph) if not external_data_helper.uses_external_data(t))
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    return [
        *(array_key(arrays.to_array(tensor)) for tensor in inline),
        *(repr([attribute.f, *attribute.floats]) for attribute in attributes),
        *(_numbers(attribute.g) for attribute in attributes if attribute.HasField("g")),
    ]


def _inline_bytes(model: onnx.ModelProto) -> int:
    """From the shapes, since reading raw_data copies it."""
    inline = (tensor for tensor in tensors_in(model.graph) if tensor.HasField("raw_data"))
    return sum(math.prod(t.dims) * dtypes.from_code(t.data_type).itemsize for t in inline)


def _with_data_beside(
    source: onnx.ModelProto, folder: str | None, path: Path, move_all: bool, outputs: Outputs
) -> onnx.ModelProto:
    """The data file is named by its contents, so an earlier model never sees other data."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    tensors = _external(model)
    if move_all:
        tensors += [t for t in tensors_in(model.graph) if len(t.raw_data) >= _ALIGNMENT]
    digest = hashlib.blake2b(digest_size=4)
    for block in (block for tensor in tensors for block in _blocks(tensor, folder)):
        digest.update(block)
    data = path.with_name(f"{path.name}.{digest.hexdigest()}.data")
    with outputs.open(data, f"the weights of {path.name}") as file:
        for tensor in tensors:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offset = file.tell()
            file.writelines(_blocks(tensor, folder))
            tensor.raw_data = b""
            external_data_helper.set_external_data(tensor, data.name, offset, file.tell() - offset)
            tensor.ClearField("raw_data")
    return model
