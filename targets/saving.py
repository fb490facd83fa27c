"""Writing a target file that extends another."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from decompose.errors import DecomposeError
from decompose.files import replacing
from decompose.targets.files import FORMAT
from decompose.targets.target import Rules


def extending(rules: Rules, path: Path) -> tomlkit.TOMLDocument:
    """The beginning of a file at `path` that means the same as `rules`."""
    if path.resolve() == rules.table.get("extends"):
        raise DecomposeError("the new target extends the one given: name another file")
    document = tomlkit.document()
    document["format"] = FORMAT
    for key, value in rules.table.items():
        relative = isinstance(value, Path) and Path(os.path.relpath(value, path.resolve().parent))
        document[key] = relative.as_posix() if relative else value
    return document


def inline(tables: Mapping[str, Any]) -> dict[str, Any]:
    """With each table on one line."""
    lines = dict(tables)
    for key in (key for key, value in tables.items() if isinstance(value, dict)):
        lines[key] = tomlkit.inline_table()
        lines[key].update(tables[key])
    return lines


def write(document: tomlkit.TOMLDocument, path: Path) -> None:
    with replacing(path) as file:
        file.write(tomlkit.dumps(document).encode())
