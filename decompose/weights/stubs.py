"""A stub is a tensor whose external data is the key of a Weight.

It means something only in this process, and only while something holds the Weight.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import os
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from decompose.errors import DecomposeError

LARGE = 1 << 14  # elements; shape inference reads smaller tensors, and cannot read a stub
KEY_PREFIX = os.urandom(12).hex()  # no model holds it by chance
HOLDERS = {  # the fields that lead to tensors
    *("graph", "functions", "node", "attribute", "attribute_proto", "g", "graphs", "t", "tensors"),
    *("initializer", "sparse_initializer", "sparse_tensor", "sparse_tensors", "values", "indices"),
}
_BLOCK = 1 << 22
_numbers = itertools.count()
_held: weakref.WeakValueDictionary[str, Weight] = weakref.WeakValueDictionary()
_IDENTITY = "st_ino", "st_size", "st_mtime_ns"


@dataclasses.dataclass(frozen=True)
class Span:
    """`status` is the file's when the model was parsed."""

    path: Path
    offset: int
    status: os.stat_result
    is_data_file: bool = False

    def read(self, start: int, size: int) -> bytes:
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            file.seek(self.offset + start)
            data, now, then = file.read(size), os.fstat(file.fileno()), self.status
            if all(getattr(now, key) == getattr(then, key) for key in _IDENTITY):
                return data
        raise DecomposeError(f"{self.path} has changed since it was opened, or cannot be read")


class Weight:
    """The bytes of one tensor, in a file or from a function."""

    def __init__(self, source: Span | Callable[[], bytes], size: int) -> None:
        self.source, self._size, self.key = source, size, f"{KEY_PREFIX}{next(_numbers)}"
        self._array: Callable[[], np.ndarray | None] = lambda: None
        self._states_location = False
        _held[self.key] = self

    def __len__(self) -> int:
        return self._size

    def blocks(self, most: int = _BLOCK) -> Iterator[bytes]:
        if not isinstance(span := self.source, Span):
            return iter([span()])
        return (span.read(at, min(most, len(self) - at)) for at in range(0, len(self), most))

    def read(self) -> bytes:
        return next(self.blocks(len(self) + 1), b"")

    def array(self) -> np.ndarray:
        """Of bytes. It is shared for as long as anybody holds a view of it."""
        if (array := self._array()) is None:
            self._array = weakref.ref(array := np.frombuffer(self.read(), np.uint8))
        return array

    def stub(self, tensor: TensorProto) -> None:
        self._states_location = tensor.HasField("data_location") and not tensor.data_location
        point(tensor, self.key)

    def fill(self, stub: TensorProto, data: bytes) -> None:
        stub.ClearField("external_data")
        stub.raw_data, stub.data_location = data, TensorProto.DEFAULT
        if not self._states_location:
            stub.ClearField("data_location")


def point(tensor: TensorProto, location: str, *offset_and_length: int) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in zip(("location", "offset", "length"), (location, *offset_and_length)):
        tensor.external_data.add(key=key, value=str(value))


def weight_of(tensor: TensorProto) -> Weight | None:
    is_stub = tensor.data_location == TensorProto.EXTERNAL
    return _held[tensor.external_data[0].value] if is_stub else None


def is_large(tensor: TensorProto) -> bool:
    return math.prod(tensor.dims) >= LARGE


def held_in(message: Message) -> Iterator[tuple[str, Any]]:
    """Each part that may hold tensors, with the name of its field."""
    for field, value in message.ListFields():
        if field.name in HOLDERS and field.message_type:  # a function names its attributes
            yield from ((field.name, v) for v in ([value] if isinstance(value, Message) else value))


def tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for name, part in held_in(message):
        if name != "node" or part.attribute:
            yield from tensors_in(part)


def stubs_in(message: Message) -> list[tuple[TensorProto, Weight]]:
    return [(t, weight) for t in tensors_in(message) if (weight := weight_of(t)) is not None]


def copied(model: ModelProto) -> ModelProto:
    (copy := ModelProto()).CopyFrom(model)
    return copy


def loaded(model: ModelProto) -> ModelProto:
    """Changed in place. Each weight is briefly there twice, so the largest come first."""
    for stub, weight in sorted(stubs_in(model), key=lambda pair: -len(pair[1])):
        weight.fill(stub, weight.read())
    return model
