"""Making a model with stubs of one with weights. Whoever keeps it must keep its Weights too."""

from __future__ import annotations

import mmap
import os
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from onnx import GraphProto, ModelProto, TensorProto

from decompose.weights import stubs, wire
from decompose.weights.stubs import Span, Weight

Found = dict[bytes, Weight]  # by the key that stands in a tensor's raw_data


def parsed(path: Path) -> tuple[ModelProto, Found]:
    """Its weights are left in the file, for `with_stubs`."""
    found: Found = {}
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        real, status = path.resolve(), os.fstat(file.fileno())
        pieces: list[Any] = wire.spliced(
            data,
            lambda start, end: end - start >= stubs.LARGE,
            lambda start, end: _noted(Weight(Span(real, start, status), end - start), found),
        )
    return ModelProto.FromString(b"".join(pieces)), found


def lightened(model: ModelProto) -> tuple[ModelProto, list[Weight]]:
    """`model` is not changed, and is returned if it has no large tensor of its own."""
    tensors, found = list(stubs.tensors_in(model)), Found()
    held = [weight for weight in map(stubs.weight_of, tensors) if weight is not None]
    if any(map(_is_heavy, tensors)):
        _copy_without_weights(model, model := ModelProto(), found)
    return model, [*held, *with_stubs(model, found)]


def with_stubs(model: ModelProto, found: Found) -> list[Weight]:
    """Only initializers and Constant nodes get stubs: kernels read other attributes themselves."""
    held = []
    for tensor in filter(stubs.is_large, _stored(model.graph)) if found else ():
        if not tensor.data_location and (weight := found.pop(tensor.raw_data, None)) is not None:
            weight.stub(tensor)
            held.append(weight)
    for tensor in stubs.tensors_in(model) if found else ():
        if tensor.raw_data in found:
            tensor.raw_data = found[tensor.raw_data].read()
    return held


def copy_fields(source: Message, destination: Message, but: Container[str]) -> None:
    for field, value in source.ListFields():
        if field.name in but:
            continue
        if isinstance(value, Message):
            getattr(destination, field.name).CopyFrom(value)
        elif isinstance(value, str | bytes | int | float):
            setattr(destination, field.name, value)
        else:
            getattr(destination, field.name).extend(value)


def _copy_without_weights(source: Any, copy: Any, found: Found) -> None:
    if not any(map(_is_heavy, stubs.tensors_in(source))):
        copy.CopyFrom(source)
    elif isinstance(source, TensorProto):
        copy_fields(source, copy, but=("raw_data",))
        copy.raw_data = _noted(Weight(lambda: source.raw_data, len(source.raw_data)), found)
    else:
        copy_fields(source, copy, but=stubs.HOLDERS)
        for name, part in stubs.held_in(source):
            own = getattr(copy, name)
            _copy_without_weights(part, own if isinstance(own, Message) else own.add(), found)


def _is_heavy(tensor: TensorProto) -> bool:
    return tensor.HasField("raw_data") and stubs.is_large(tensor)


def _noted(weight: Weight, found: Found) -> bytes:
    found[key := weight.key.encode()] = weight
    return key


def _stored(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _stored(attribute.g)
            elif node.op_type == "Constant":
                yield attribute.t
