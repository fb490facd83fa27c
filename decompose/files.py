"""Writing a file so that a kill or a full disk leaves the earlier one whole."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from decompose.errors import DecomposeError


def writable(path: str | os.PathLike[str]) -> Path:
    """Checked before the work starts, so that a mistyped folder costs nothing."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise DecomposeError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise DecomposeError(f"cannot write {path}: there is no folder {path.parent}")
    return path


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    final = writable(path).resolve()
    draft = final.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(final)
    except OSError as error:
        raise DecomposeError(f"cannot write {path}: {error.strerror}") from error
    finally:
        draft.unlink(missing_ok=True)
