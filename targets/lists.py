"""Operator lists as people paste them from a vendor's manual."""

from __future__ import annotations

import csv
import difflib
import itertools
import re

from decompose.errors import DecomposeError
from decompose.targets.names import canonical, standard_names
from decompose.targets.verdicts import DENIAL, ELSEWHERE, REMARK, is_limit, supported

_STRUCK = re.compile(r"<(s|del|strike)>|~~", re.I)
_MARKUP = re.compile(r"</?\w+[^<>]*>|(?<=\])\([^()]*\)")  # tags, and the addresses of links
_COMMENT = re.compile(r"#(?![,;\t]|\s*\|).*")
_HEADINGS = re.compile(r"(onnx )?(op|operator|operation|layer|name)s?([ _]?(name|type)s?)?")
_RULE = re.compile(r"[\s|:=+-]*|```.*|sep=.")  # Markdown's rules and fences, and Excel's hint
_BULLET = re.compile(r"^\s*([-*\N{BULLET}]|\d+[.)])\s+")
_WORD = re.compile(r"""[^\s,;|"'`*\[\]]+""")


def listed_operators(text: str) -> list[str]:
    lines = [_BULLET.sub("", _MARKUP.sub("", line)) for line in text.splitlines()]
    last = max((i for i, line in enumerate(lines) if _words(line)), default=0)
    unclear = [*filter(_STRUCK.search, text.splitlines()), *filter(_denies_the_rest, lines[:last])]
    first = next((i for i, line in enumerate(lines) if _words(line)), last)
    unclear += [
        x for x in lines[first : last + 1] if ELSEWHERE.search("".join(_COMMENT.findall(x)))
    ]
    lines = [line for line in lines if not _RULE.fullmatch(line) and _words(line)]
    body = next((i for i, line in enumerate(lines) if not _is_prose(_bare(line))), len(lines))
    header = next((i for i, line in enumerate(lines[: body + 1]) if _name_column(line)), None)
    if header is None:
        after_titles = [line.partition(": ")[2] for line in lines[:body]]
        entries = [part for part in after_titles if part and not _is_prose(part)] + lines[body:]
        unclear += [x for x in lines[:body] if _words(x)[0].lower().strip(":") in standard_names()]
    else:
        entries = _from_table(lines[header], lines[header + 1 :])
    if unclear := [repr(x.strip()) for x in (*unclear, *filter(_has_unclear_remark, entries))]:
        raise DecomposeError(
            f"it is not certain what is supported in or after {', '.join(unclear)}. Remove what"
            " is not supported, and leave only the names of the rest."
        )
    if not (names := [word.removesuffix(".") for entry in entries for word in _words(entry)]):
        raise DecomposeError("it names no operator")
    return list(map(canonical, names))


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


def _words(text: str) -> list[str]:
    return _WORD.findall(_bare(text))


def _has_unclear_remark(entry: str) -> bool:
    denied = any(DENIAL.match(comment.lstrip("# ")) for comment in _COMMENT.findall(entry))
    return denied or not all(map(is_limit, REMARK.findall(_COMMENT.sub("", entry))))


def _is_prose(line: str) -> bool:
    """A title. A misspelt operator is close to a real one, and so is not mistaken for one."""
    words = [word.lower() for word in _WORD.findall(line)]
    known = [
        w for w in words if "::" in w or difflib.get_close_matches(w, standard_names(), 1, 0.82)
    ]
    return 2 * len(known) < len(words) and (
        len(words) > 1 or bool(_name_column(line)) or ":" in line
    )


def _name_column(line: str) -> tuple[str, int] | None:
    """(delimiter, column), if the line is the header of a table."""
    delimiter = max("|\t;,", key=(header := _bare(line).lower()).count)
    cells = (cell.strip(' `*"') for cell in header.strip(" ").removeprefix("|").split(delimiter))
    return next(((delimiter, i) for i, cell in enumerate(cells) if _HEADINGS.fullmatch(cell)), None)


def _from_table(header: str, lines: list[str]) -> list[str]:
    delimiter, named = _name_column(header) or (",", 0)
    if delimiter not in header:
        return lines
    inner = (line.strip(" ").removeprefix("|") + "\n" for line in (header, *lines))
    try:
        table = list(csv.reader(inner, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise DecomposeError(f"its table has a stray quotation mark or byte: {error}") from error
    padded = zip(*itertools.zip_longest(*table, fillvalue=""))
    titles, *rows = ([" ".join(cell.split()).strip("`*") for cell in row] for row in padded)
    if titles.count(titles[named]) > 1:
        raise DecomposeError(f"several columns are headed {titles[named]!r}: put the names in one")
    columns = list(zip(titles, *(row for row in rows if row[named] and row != titles)))
    return supported(columns.pop(named)[1:], columns)
