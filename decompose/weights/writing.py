"""Writing a model that has stubs, one block of a weight at a time."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import io
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto

from decompose.weights import stubs, wire
from decompose.weights.lightening import lightened
from decompose.weights.stubs import Span, Weight

Opener = Callable[[Path], contextlib.AbstractContextManager[BinaryIO]]
Stubs = list[tuple[TensorProto, Weight]]
MAX_INLINE_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph
_ALIGNMENT = 4096  # runtimes map external data by pages
_SHARED = b"decompose weights, format 1\n".ljust(_ALIGNMENT, b"\0")  # the first page


def serialised(
    model: ModelProto,
    path: Path,
    opener: Opener,
    keep_apart: bool = False,
    shared: Path | None = None,
) -> Iterator[bytes]:
    """What protobuf would give for the model without stubs.

    Weights go to a data file beside `path` if they are too many, or were in one and `keep_apart`.
    Given a `shared` file, all go there.
    """
    light, _held = lightened(model)
    inline, apart = Stubs(), Stubs()
    for stub, weight in stubs.stubs_in(light := stubs.copied(light)):
        was_apart = isinstance(weight.source, Span) and weight.source.is_data_file
        (apart if keep_apart and was_apart else inline).append((stub, weight))
    if inline and sum(len(weight) for _, weight in inline) + light.ByteSize() > MAX_INLINE_BYTES:
        inline, apart = [], apart + inline
    if shared:
        _add_to_data_file(inline + apart, shared, opener)
        inline = []
    elif apart:
        _write_data_file(apart, path, opener)
    for stub, weight in inline:
        weight.fill(stub, weight.key.encode())
    found = {weight.key.encode(): weight for _, weight in inline}
    data, prefix = light.SerializeToString(), stubs.KEY_PREFIX.encode()
    pieces = (
        wire.spliced(
            data,
            lambda start, end: data.find(prefix, start, end) >= 0,
            lambda start, end: found[data[start:end]],
        )
        if inline
        else [data]
    )
    return (block for p in pieces for block in ([p] if isinstance(p, bytes) else p.blocks()))


@contextlib.contextmanager
def in_a_file(model: ModelProto, within: str | None = None) -> Iterator[str]:
    """For another program to read, alone in a folder of its own."""
    with tempfile.TemporaryDirectory(prefix="decompose-", dir=within) as folder:
        with (path := Path(folder, "model.onnx")).open("wb") as file:
            file.writelines(serialised(model, path, lambda data: data.open("wb")))
        yield str(path)


def may_add_to(data: Path) -> bool:
    """Only a file that was begun for it: bytes at the end would spoil an archive."""
    with data.open("rb") if data.exists() else io.BytesIO() as earlier:
        return earlier.read(_ALIGNMENT) in (b"", _SHARED)


def _add_to_data_file(moved: Stubs, data: Path, opener: Opener) -> None:
    """What it holds stays where it is, for the models that point there, and is not added again."""
    with opener(data) as file, data.open("rb") if data.exists() else io.BytesIO() as earlier:
        places = collections.defaultdict(list)
        file.write(earlier.read(_ALIGNMENT) or _SHARED)
        while page := earlier.read(_ALIGNMENT):
            places[zlib.crc32(page)].append(file.tell())
            file.write(page)
        for stub, weight in moved:
            starts = places.get(zlib.crc32((content := weight.read())[:_ALIGNMENT]), ())
            if (start := next((at for at in starts if _holds(earlier, at, content)), None)) is None:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                start = file.tell()
                file.write(content)
            stubs.point(stub, data.name, start, len(content))


def _holds(file: BinaryIO, start: int, content: bytes) -> bool:
    file.seek(start)
    pages = (content[at : at + _ALIGNMENT] for at in range(0, len(content), _ALIGNMENT))
    return all(file.read(len(page)) == page for page in pages)


def _write_data_file(moved: Stubs, path: Path, opener: Opener) -> None:
    """It is named by its contents, so an earlier model never sees other data."""
    digest = hashlib.blake2b(digest_size=4)
    for block in (block for _, weight in moved for block in weight.blocks()):
        digest.update(block)
    with opener(data := path.with_name(f"{path.name}.{digest.hexdigest()}.data")) as file:
        for stub, weight in moved:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            stubs.point(stub, data.name, file.tell(), len(weight))
            file.writelines(weight.blocks())
