"""The files that a vendor's generator makes."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from decompose.errors import DecomposeError
from decompose.files import Outputs
from decompose.formats.base import Document

MODEL = "with_custom_ops.onnx"
STEPS = "NEXT_STEPS.txt"


@dataclasses.dataclass
class Package:
    """No file name, step or note holds text from the model, other than safe identifiers."""

    files: dict[str, str | bytes] = dataclasses.field(default_factory=dict)
    stubs: dict[str, str] = dataclasses.field(default_factory=dict)  # the user fills these in
    steps: list[str] = dataclasses.field(default_factory=list)  # commands, and # comments
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)  # may quote it: only printed

    def add_json(self, name: str, content: Any) -> None:
        self.files[name] = json.dumps(content, indent=2) + "\n"

    def save(self, model: Document, folder: Path, outputs: Outputs) -> list[str]:
        """Returns the files' names. A stub that exists is the user's work, and stays."""
        steps = "\n".join([*self.steps, *(f"# Note: {note}" for note in self.notes)]) + "\n"
        stubs = {name: text for name, text in self.stubs.items() if not (folder / name).exists()}
        texts = (self.files | stubs | {STEPS: steps}).items()
        contents = {name: data.encode() if isinstance(data, str) else data for name, data in texts}
        for name, content in contents.items():
            if (folder / name).is_file() and (folder / name).read_bytes() != content:
                raise DecomposeError(f"{folder / name} would be overwritten: name another folder")
        for name, content in contents.items():
            outputs.make_folder((folder / name).parent)
            outputs.write(folder / name, "the package", content)
        model.save(folder / MODEL, outputs, "the model")
        return [MODEL, STEPS, *self.files, *self.stubs]
