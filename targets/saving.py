"""Writing a target file that extends another."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from decompose.files import Outputs, PathLike
from decompose.targets.files import FORMAT
from decompose.targets.target import Rules

TARGET = "the target"


def extending(rules: Rules, path: Path) -> tomlkit.TOMLDocument:
    """The beginning of a file at `path` that means the same as `rules`."""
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


def add_findings(
    document: tomlkit.TOMLDocument, findings: Sequence[Any], verbs: Mapping[str, str]
) -> None:
    if findings:
        document["source"] = f"What {findings[0].toolchain} showed on one model."
    for key in ("exclude", "avoid", "float_only"):
        entries = tomlkit.array().multiline(True)
        for finding in findings:
            for entry in getattr(finding, key):
                said = f"It {verbs[finding.outcome]} this: {finding.detail}"
                entries.add_line(entry, comment=" ".join(filter(str.isprintable, said.split())))
        if entries:
            document[key] = entries


def write(document: tomlkit.TOMLDocument, path: PathLike, outputs: Outputs) -> None:
    outputs.write(path, TARGET, tomlkit.dumps(document))
