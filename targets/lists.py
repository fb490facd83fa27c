"""Operator lists as people paste them from a vendor's manual."""

from __future__ import annotations

import csv
import difflib
import re

from decompose.errors import DecomposeError
from decompose.targets.names import canonical, standard_names

_YES = frozenset(("yes", "y", "true", "supported", "\N{CHECK MARK}", "\N{HEAVY CHECK MARK}"))
_YES |= {"\N{WHITE HEAVY CHECK MARK}"}
_NO = frozenset(("no", "n", "false", "unsupported", "not supported", "\N{BALLOT X}"))
_NO |= {"\N{CROSS MARK}"}
_HEADINGS = re.compile(r"(onnx )?(op|operator|operation|layer|name)s?([ _]?(name|type)s?)?")
_RULE = re.compile(r"[\s|:=+-]*|```.*|sep=.")  # Markdown's rules and fences, and Excel's hint
_BULLET = re.compile(r"^\s*([-*\N{BULLET}]|\d+[.)])\s+")
_WORD = re.compile(r"""[^\s,;|"'`*\[\]]+""")


def listed_operators(text: str) -> list[str]:
    lines = [
        _BULLET.sub("", re.sub(r"#(?![,;\t]|\s*\|).*", "", line)) for line in text.splitlines()
    ]
    lines = [line for line in lines if not _RULE.fullmatch(line) and _WORD.search(line)]
    body = next((index for index, line in enumerate(lines) if not _is_prose(line)), len(lines))
    header = next((i for i in range(min(body + 1, len(lines))) if _name_column(lines[i])), None)
    if header is None:
        names = [word for line in lines[body:] for word in _WORD.findall(line)]
    else:
        names = _from_table(lines[header], lines[header + 1 :])
    if not names:
        raise DecomposeError("it names no operator")
    return [canonical(name.removesuffix(".")) for name in names]


def _is_prose(line: str) -> bool:
    """A title. A misspelt operator is close to a real one, and so is not mistaken for one."""
    words = [word.lower() for word in _WORD.findall(line)]
    known = [
        w for w in words if "::" in w or difflib.get_close_matches(w, standard_names(), 1, 0.82)
    ]
    return 2 * len(known) < len(words) and (
        len(words) > 1 or bool(_name_column(line)) or ":" in line
    )


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.strip(" |")], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip(" `*\N{VARIATION SELECTOR-16}") for cell in cells]


def _name_column(header: str) -> tuple[str, int] | None:
    """(delimiter, column), if the line is the header of a table."""
    delimiter = max("|\t;,", key=header.count)
    for column, cell in enumerate(_cells(header.lower(), delimiter)):
        if _HEADINGS.fullmatch(cell):
            return delimiter, column
    return None


def _from_table(header: str, lines: list[str]) -> list[str]:
    delimiter, named = _name_column(header) or (",", 0)
    titles = _cells(header, delimiter)
    if len(titles) == 1:
        return [word for line in lines for word in _WORD.findall(line)]
    rows = [_cells(line, delimiter) + [""] * len(titles) for line in lines]
    rows = [row for row in rows if row[named] and row[named] != titles[named]]
    marks = {
        title: [row[column].lower() for row in rows]
        for column, title in enumerate(titles)
        if column != named and any(row[column].lower() in _YES | _NO for row in rows)
    }
    verdicts = {title: cells for title, cells in marks.items() if not _YES.issuperset(cells)}
    if len(marks) > 1 and verdicts:
        raise DecomposeError(f"the columns {', '.join(marks)} all say yes or no: keep only one")
    for title, cells in verdicts.items():
        if unclear := [(r[named], c) for r, c in zip(rows, cells) if c not in {"", *_YES, *_NO}]:
            raise DecomposeError(
                f"{title} says {unclear[0][1]!r} for {unclear[0][0]}: write yes or no"
            )
        rows = [row for row, cell in zip(rows, cells) if cell in _YES]
    return [word for row in rows for word in _WORD.findall(row[named])]
