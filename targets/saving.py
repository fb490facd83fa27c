"""Writing target files. The libraries that write comments read TOML 15 times slower than tomli."""

from __future__ import annotations

import json
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from decompose.targets.files import FORMAT
from decompose.targets.target import Rules

TARGET = "the target"
_WIDTH = 94
_UNSAFE = "[\x7f\x85\u2028\u2029]"  # JSON leaves them as they are


class Noted(NamedTuple):
    """An entry of a list, under a comment."""

    entry: str
    note: str


def extending(rules: Rules, path: Path) -> dict[str, Any]:
    """The beginning of a file at `path` that means the same as `rules`."""
    table: dict[str, Any] = {"format": FORMAT}
    for key, value in rules.table.items():
        relative = isinstance(value, Path) and Path(os.path.relpath(value, path.resolve().parent))
        table[key] = relative.as_posix() if relative else value
    return table


def add_findings(table: dict[str, Any], findings: Sequence[Any], verbs: Mapping[str, str]) -> None:
    if findings:
        table["source"] = f"What {findings[0].toolchain} showed on one model."
    for key in ("exclude", "avoid", "float_only"):
        entries = [
            Noted(entry, f"It {verbs[finding.outcome]} this: {finding.detail}")
            for finding in findings
            for entry in getattr(finding, key)
        ]
        table |= {key: entries} if entries else {}


def as_toml(table: Mapping[str, Any]) -> str:
    """A list has a line for each entry, and a table a section."""
    lines, sections = [], []
    for key, value in table.items():
        if isinstance(value, Mapping):
            sections.append(section(f"[{bare(key)}]", value))
        elif isinstance(value, list | tuple):
            noted = (item if isinstance(item, Noted) else Noted(item, "") for item in value)
            entries = "".join(f"{comment(note)}{_inline(entry)},\n" for entry, note in noted)
            lines.append(f"{bare(key)} = [\n{textwrap.indent(entries, '    ')}]\n")
        else:
            lines.append(f"{bare(key)} = {_inline(value)}\n")
    return "\n".join(["".join(lines), *sections])


def section(header: str, table: Mapping[str, Any]) -> str:
    return f"{header}\n" + "".join(f"{bare(k)} = {_inline(v)}\n" for k, v in table.items())


def comment(text: str) -> str:
    words = " ".join(filter(str.isprintable, text.split()))
    return "".join(f"# {line}\n" for line in textwrap.wrap(words, _WIDTH, subsequent_indent="  "))


def bare(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _inline(key)


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{bare(k)} = {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, float):
        return repr(float(value))  # inf and nan too
    return re.sub(_UNSAFE, lambda m: f"\\u{ord(m[0]):04x}", json.dumps(value, ensure_ascii=False))
