"""Which rows of a vendor's table it supports: read where that is certain, and else refused."""

from __future__ import annotations

import re
from collections.abc import Sequence

from decompose.errors import DecomposeError

DENIAL = re.compile(
    r"\b(un|not (yet )?)(supported|available|implemented)|\bplanned|\u4e0d\u652f\u6301", re.I
)
REMARK = re.compile(r"\s*\(([^()]*)\)")
_SUPPORTED = re.compile(r"(support(ed)?|available|implemented|status|\u652f\u6301)\??", re.I)
_YES = {"yes", "y", "true", "1", "supported", "ok", ":white_check_mark:", ":heavy_check_mark:"}
_YES |= {*"\u2713\u2714\u2705\u221a\u2611\u662f", "\u652f\u6301"}
_LACKING = {"unsupported", "not supported", "\u4e0d\u652f\u6301"}  # under any title
_NO = {"no", "n", "false", "0", ":x:", *"\u2717\u2718\u274c\u00d7\u5426", *_LACKING}
_VERSIONS = re.compile(r"[1-9][\d\s,.+-]*")
_LIMIT = re.compile(r"\b[Oo]nly\b|\b[a-z][a-z_]*\s*[:=<>]|\b\d-?D\b")
ELSEWHERE = re.compile(r"\b([cg]pu|host|software|fallback)\b", re.I)


def supported(names: Sequence[str], columns: Sequence[Sequence[str]]) -> list[str]:
    """The names that a table's other columns, each led by its title, leave in no doubt."""
    decided = any(_SUPPORTED.fullmatch(title) for title, *_ in columns)
    read = [_column(title, cells, decided) for title, *cells in columns]
    kept = [row for row in range(len(names)) if all(said[row] is not False for said in read)]
    unclear = [
        (c[0], c[row + 1]) for c, said in zip(columns, read) for row in kept if not said[row]
    ]
    if doubts := [f"{cell!r} under {title!r}" for title, cell in dict.fromkeys(unclear)]:
        raise DecomposeError(
            f"it is not certain whether these mean supported: {', '.join(doubts)}. Keep only the"
            " names and one column headed Supported, with yes or no in each row."
        )
    return [names[row] for row in kept]


def is_limit(remark: str) -> bool:
    """Such as '4-D only' or 'batch: 1', which is said only of what is supported."""
    denied = DENIAL.search(remark) or ELSEWHERE.search(remark) or remark.endswith((" none", "n/a"))
    said = re.split(r"[:=]\s*", remark)[-1].lower()
    return bool(_LIMIT.search(remark)) and not (denied or said in _NO - {"0"})


def _column(title: str, cells: list[str], decided: bool) -> list[bool | None]:
    """None where it is not certain. Once a column has decided, others only must not contradict."""
    marks = list(map(_mark, cells))
    if _SUPPORTED.fullmatch(title):
        return [mark if cell or True not in marks else False for cell, mark in zip(cells, marks)]
    if DENIAL.search(title):
        return [not cell or None for cell in cells]
    if decided or all(map(_VERSIONS.fullmatch, cells)):
        return [
            c == "0" or not (m is False or DENIAL.match(c) or ELSEWHERE.search(c)) or None
            for c, m in zip(cells, marks)
        ]
    return [c.lower() not in _LACKING and (not c or is_limit(c) or None) for c in cells]


def _mark(cell: str) -> bool | None:
    text = REMARK.sub("", cell).lower().replace("\N{VARIATION SELECTOR-16}", "")
    words = {text} if text in _NO else set(text.split()) or {""}
    is_yes = words <= _YES and all(map(is_limit, REMARK.findall(cell)))
    return not words <= _NO and (is_yes or None)
