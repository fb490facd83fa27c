"""Exchanging tensors' bytes in a serialised model, which protobuf could only do by copying all."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from typing import Any

from onnx import ModelProto

from decompose.weights.stubs import HOLDERS, Weight

Data = bytes | mmap.mmap
Piece = bytes | Weight
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


def spliced(
    data: Data, wanted: Callable[[int, int], bool], exchanged: Callable[[int, int], Piece]
) -> list[Piece]:
    """With each raw_data exchanged that is `wanted`, as all that holds it is. Both take offsets."""

    def pieces(message: Any, kept: int, stop: int) -> list[Piece]:
        found: list[Piece] = []
        for number, prefix, start, end in _delimited(data, kept, stop):
            field = message.fields_by_number.get(number) if wanted(start, end) else None
            if field and (field.name in HOLDERS or field.name == "raw_data"):
                inner = field.message_type
                body = pieces(inner, start, end) if inner else [exchanged(start, end)]
                found += [data[kept:prefix], _varint(sum(map(len, body))), *body]
                kept = end
        return [*found, data[kept:stop]]

    return pieces(ModelProto.DESCRIPTOR, 0, len(data))


def _delimited(data: Data, at: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """A field's number, and where its length starts, its body starts and its body ends.

    From the first oddity on, the bytes are left for protobuf to judge.
    """
    while at < stop:
        tag, prefix = _read_varint(data, at)
        if (kind := tag & 7) in _FIXED_SIZES:
            at = prefix + _FIXED_SIZES[kind]
            continue
        number, start = _read_varint(data, prefix)
        if (at := start + number * (kind == _DELIMITED)) > stop or kind not in (
            _VARINT,
            _DELIMITED,
        ):
            return
        if kind == _DELIMITED:
            yield tag >> 3, prefix, start, at


def _read_varint(data: Data, at: int) -> tuple[int, int]:
    number = shift = 0
    for byte in data[at : at + 10]:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
        if byte < 128:
            break
    return number, at


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
