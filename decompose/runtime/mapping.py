"""Turning stubs into external data that the child maps from files."""

from __future__ import annotations

import contextlib
import os
import tempfile
import weakref
from pathlib import Path

from onnx import ModelProto

from decompose.errors import DecomposeError
from decompose.weights import stubs
from decompose.weights.stubs import Span, Weight


class Files:
    """A weight that is in no file gets a private one, until it is dropped or this is closed."""

    def __init__(self) -> None:
        self._copies = weakref.WeakKeyDictionary[Weight, tuple[Path, weakref.finalize]]()

    def mapped(self, light: bytes) -> tuple[bytes, str | None]:
        """The model, and the one folder that all its external data must lie in."""
        model, places = ModelProto.FromString(light), []
        for stub, weight in stubs.stubs_in(model):
            if stubs.is_large(stub):
                places.append((stub, len(weight), *self._place(weight)))
            else:  # shape inference may have to read it
                weight.fill(stub, weight.read())
        folder = os.path.commonpath({path.parent for *_, path, _ in places}) if places else None
        for stub, size, path, offset in places:
            stubs.point(stub, os.path.relpath(path, folder), offset, size)
        return model.SerializeToString(), folder

    def close(self) -> None:
        while self._copies:
            self._copies.popitem()[1][1]()

    def _place(self, weight: Weight) -> tuple[Path, int]:
        scratch = Path(tempfile.gettempdir()).resolve()
        if isinstance(span := weight.source, Span) and _is_mappable(span, scratch):
            span.read(0, 0)  # refuses a file that has changed
            return span.path, span.offset
        if weight not in self._copies:
            try:
                handle, name = tempfile.mkstemp(prefix="decompose-", dir=scratch)
                removal = weakref.finalize(weight, _remove, name)
                with open(handle, "wb") as file:
                    file.writelines(weight.blocks())
            except OSError as error:
                raise DecomposeError(
                    f"the check cannot keep the weights in {scratch}: {error.strerror}. Name"
                    " another folder in TMPDIR, or pass the model's path."
                ) from error
            self._copies[weight] = Path(name), removal
        return self._copies[weight][0], 0


def _is_mappable(span: Span, scratch: Path) -> bool:
    """onnx refuses hard links and two dots in a name, and two drives have no folder in common."""
    is_plain = str(span.path).isprintable() and ".." not in str(span.path)
    return is_plain and span.status.st_nlink == 1 and span.path.anchor == scratch.anchor


def _remove(name: str) -> None:
    with contextlib.suppress(OSError):  # Windows keeps a file that is mapped
        os.remove(name)
