"""The toolchain's answers on disk, so that an interrupted probe resumes where it stopped."""

from __future__ import annotations

import hashlib
import io
import sqlite3
from pathlib import Path

import numpy as np
import onnx

from decompose.errors import DecomposeError
from decompose.runtime.child import Crashed, Refused
from decompose.runtime.session import Feeds
from decompose.runtime.toolchain import Toolchain

_COLUMNS = "key BLOB PRIMARY KEY, status TEXT, message TEXT, arrays BLOB"


class Journal:
    """Runs each distinct model and inputs once per version of the toolchain."""

    def __init__(self, toolchain: Toolchain, path: Path | None = None) -> None:
        self._toolchain, self._version = toolchain, toolchain.version
        try:
            self._database = sqlite3.connect(path or ":memory:", 60, isolation_level=None)
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute(f"CREATE TABLE IF NOT EXISTS answers ({_COLUMNS})")
        except sqlite3.Error as error:
            raise DecomposeError(f"cannot keep a journal in {path}: {error}") from error

    def run(self, model: onnx.ModelProto, feeds: Feeds) -> list[np.ndarray] | None:
        """As Toolchain.run."""
        key = self._key(model, feeds)
        row = self._database.execute("SELECT * FROM answers WHERE key = ?", (key,)).fetchone()
        if row is None:
            row = (key, *self._answer(model, feeds))
            self._database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?, ?, ?)", row)
        _, status, message, arrays = row
        if status != "done":
            raise (Crashed if status == "crashed" else Refused)(message)
        return None if arrays is None else list(np.load(io.BytesIO(arrays)).values())

    def close(self) -> None:
        self._database.close()

    def _answer(self, model: onnx.ModelProto, feeds: Feeds) -> tuple[str, str, bytes | None]:
        try:
            results = self._toolchain.run(model, feeds)
        except Refused as error:
            return "crashed" if isinstance(error, Crashed) else "refused", str(error), None
        if results is None:
            return "done", "", None
        np.savez(buffer := io.BytesIO(), *results)
        return "done", "", buffer.getvalue()

    def _key(self, model: onnx.ModelProto, feeds: Feeds) -> bytes:
        digest = hashlib.sha256(
            self._version.encode() + model.SerializeToString(deterministic=True)
        )
        for name, array in sorted(feeds.items()):
            digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
        return digest.digest()
