"""Writing the files of one call, so that they appear together or not at all."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from typing_extensions import Self

from decompose.errors import DecomposeError

PathLike = str | os.PathLike[str]


def expanded(path: PathLike) -> Path:
    """With ~ as the home folder. A file may be called ~old.onnx too."""
    return Path(os.path.expanduser(path))


class Outputs:
    """Each file is written under a temporary name. They take their places when the block ends.

    None may replace one of `reads`, or another of them. Methods raise DecomposeError.
    """

    def __init__(self, reads: Iterable[Path] = ()) -> None:
        self._reads = {_identity(path) for path in reads}
        self._claimed: dict[object, str] = {}
        self._changes: list[tuple[Path, Path | None]] = []  # a file, and its draft if it stays
        self._folders: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        try:
            if error is None:
                self._commit()
        finally:
            self.discard()

    def claim(self, path: PathLike, what: str, *suffixes: str, within: Path | None = None) -> Path:
        """Before the work starts, so that a mistake costs nothing. `within` will be made."""
        path = _writable(expanded(path))
        if suffixes and path.suffix.lower() not in suffixes:
            raise DecomposeError(
                f"{what} is written as {' or '.join(suffixes)}, not as {path.name}"
            )
        if within is None and not path.parent.is_dir():
            raise DecomposeError(f"cannot write {path}: there is no folder {path.parent}")
        if (key := _identity(path)) in self._reads:
            raise DecomposeError(f"{what} would overwrite {path}, which is read: name another file")
        if self._claimed.setdefault(key, what) != what:
            raise DecomposeError(
                f"{self._claimed[key]} and {what} cannot both be written to {path}"
            )
        return path

    def make_folder(self, path: Path) -> None:
        self._folders += [p for p in (*path.absolute().parents[::-1], path) if not p.exists()]
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DecomposeError(f"cannot make the folder {path}: {error.strerror}") from error

    @contextlib.contextmanager
    def open(self, path: PathLike, what: str) -> Iterator[BinaryIO]:
        final = self.claim(path, what).resolve()
        self._changes.append((final, draft := _beside(final)))
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if final.exists():
                shutil.copymode(final, draft)
        except OSError as error:
            raise DecomposeError(f"cannot write {path}: {error.strerror}") from error

    def write(self, path: PathLike, what: str, content: str | bytes) -> None:
        with self.open(path, what) as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)

    def remove(self, path: Path) -> None:
        self._changes.append((path.resolve(), None))

    def discard(self) -> None:
        """Forget what was written so far."""
        for draft in filter(None, (draft for _, draft in self._changes)):
            draft.unlink(missing_ok=True)
        for folder in reversed(self._folders):
            with contextlib.suppress(OSError):  # it holds files
                folder.rmdir()
        self._changes, self._folders = [], []

    def _commit(self) -> None:
        paths = list(dict.fromkeys(final for final, _ in self._changes))
        earlier = {path: _second_name(path) for path in paths if path.exists()}
        try:
            for final, draft in self._changes:
                draft.replace(final) if draft else final.unlink(missing_ok=True)
        except BaseException as error:
            for path in reversed(paths):
                with contextlib.suppress(OSError):
                    earlier[path].replace(path) if path in earlier else path.unlink()
            if isinstance(error, OSError):
                raise DecomposeError(f"cannot write {final}: {error.strerror}") from error
            raise
        finally:
            for copy in earlier.values():
                copy.unlink(missing_ok=True)


def writable_folder(path: PathLike) -> Path:
    """A folder that exists, or that can be made."""
    path = expanded(path)
    if not (nearest := next(filter(os.path.lexists, (path, *path.absolute().parents)))).is_dir():
        raise DecomposeError(f"cannot write into {path}: {nearest} is a file")
    return path


def _writable(path: Path) -> Path:
    try:
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        mode = stat.S_IFREG
    except OSError as error:
        raise DecomposeError(f"cannot write {path}: {error.strerror}") from error
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "not a plain file"
        raise DecomposeError(f"cannot write {path}: it is {kind}")
    if path.is_symlink() and path.resolve().parent.name == "blobs":
        raise DecomposeError(f"cannot write {path}: it links to a shared file in a hub's cache")
    return path


def _identity(path: Path) -> object:
    """One file may have several names, as where letter case does not count."""
    if os.path.exists(path):
        return (status := path.stat()).st_dev, status.st_ino
    return os.path.normcase(path.resolve())


def _beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.part")


def _second_name(path: Path) -> Path:
    name = _beside(path)
    with contextlib.suppress(OSError):  # a file system without links cannot undo a replacement
        os.link(path, name)
    return name
