"""Operator lists as people paste them from a vendor's manual."""

from __future__ import annotations

import csv
import difflib
import re
import warnings

from decompose.diagnostics import DecomposeWarning
from decompose.errors import DecomposeError
from decompose.targets.names import canonical, standard_names
from decompose.targets.verdicts import DENIAL, REMARK, supported

_STRUCK = re.compile(r"<(s|del|strike)>|~~", re.I)
_MARKUP = re.compile(r"</?\w+[^<>]*>|(?<=\])\([^()]*\)")  # tags, and the addresses of links
_COMMENT = re.compile(r"#(?![,;\t]|\s*\|).*")
_HEADINGS = re.compile(r"(onnx )?(op|operator|operation|layer|name)s?([ _]?(name|type)s?)?")
_RULE = re.compile(r"[\s|:=+-]*|```.*|sep=.")  # Markdown's rules and fences, and Excel's hint
_BULLET = re.compile(r"^\s*([-*\N{BULLET}]|\d+[.)])\s+")
_WORD = re.compile(r"""[^\s,;|"'`*\[\]]+""")


def listed_operators(text: str) -> list[str]:
    lines = [_BULLET.sub("", _MARKUP.sub("", line)) for line in text.splitlines()]
    for line in filter(_STRUCK.search, text.splitlines()):
        raise DecomposeError(f"{line.strip()!r} is struck out: remove it, or the mark")
    for index, title in enumerate(lines):
        if _denies_the_rest(title) and any(_WORD.search(_bare(x)) for x in lines[index + 1 :]):
            raise DecomposeError(
                f"{title.strip()!r} heads operators that it lacks: remove that part"
            )
    lines = [line for line in lines if not _RULE.fullmatch(line) and _WORD.search(_bare(line))]
    body = next((i for i, line in enumerate(lines) if not _is_prose(_bare(line))), len(lines))
    heads = range(min(body + 1, len(lines)))
    header = next((index for index in heads if _name_column(_bare(lines[index]))), None)
    if header is None:
        after_titles = [_bare(line).partition(": ")[2] for line in lines[:body]]
        known = [part for part in after_titles if part and not _is_prose(part)]
        names = [word for line in (*known, *lines[body:]) for word in _names_in(line)]
    else:
        names = _from_table(_bare(lines[header]), lines[header + 1 :])
    if not names:
        raise DecomposeError("it names no operator")
    return [canonical(name.removesuffix(".")) for name in names]


def _denies_the_rest(line: str) -> bool:
    """A heading, and not a row, a comment on one operator, or a sentence on those not listed."""
    title = REMARK.sub("", line).strip("#*_ \t")
    if not (denial := DENIAL.search(title)) or re.search("[|\t;,]", title.strip(",;")):
        return False
    others = _WORD.findall(DENIAL.sub("", title))  # Not is an operator too
    if any(word.lower() in standard_names() and word[0].isupper() for word in others):
        return False
    if title.endswith(":") or line.startswith("##") or re.search("following|below", title, re.I):
        return True
    return not title.endswith(".") and len(title[denial.end() :].split()) <= 2


def _bare(text: str) -> str:
    return REMARK.sub("", _COMMENT.sub("", text))


def _names_in(text: str) -> list[str]:
    if any(DENIAL.match(comment.lstrip("# ")) for comment in _COMMENT.findall(text)):
        raise DecomposeError(f"{text.strip()!r} may be unsupported: remove it, or its comment")
    for remark in REMARK.findall(text := _COMMENT.sub("", text)):
        if DENIAL.search(remark):
            raise DecomposeError(f"{text.strip()!r} may be unsupported: remove it, or its remark")
        warnings.warn(f"the remark in {text.strip()!r} is not read as a limit", DecomposeWarning, 2)
    return _WORD.findall(_bare(text))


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
    inner = line.strip(" ").removeprefix("|").removesuffix("|")
    inner = inner.replace("\0", "\N{REPLACEMENT CHARACTER}")  # Python 3.10's csv raises on it
    cells = next(csv.reader([inner], delimiter=delimiter, skipinitialspace=True))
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
        return [word for line in lines for word in _names_in(line)]
    rows = [_cells(line, delimiter) + [""] * len(titles) for line in lines]
    rows = [row for row in rows if row[named] and row[named] != titles[named]]
    columns = {title: [row[i] for row in rows] for i, title in enumerate(titles) if i != named}
    names = supported([row[named] for row in rows], columns)
    return [word for name in names for word in _names_in(name)]
