"""The many ways in which a vendor's list says that an operator is supported, or is not."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence

from decompose.diagnostics import DecomposeWarning
from decompose.errors import DecomposeError

DENIAL = re.compile(
    r"\b(un|not (yet )?)(supported|available|implemented)|\bplanned|\u4e0d\u652f\u6301", re.I
)
REMARK = re.compile(r"\s*\([^()]*\)")
_YES = {"yes", "y", "true", "supported", "ok", ":white_check_mark:", ":heavy_check_mark:"}
_YES |= {*"\u2713\u2714\u2705\u221a\u2611\u662f", "\u652f\u6301"}
_NO = {"no", "n", "false", "unsupported", "not supported", ":x:"}
_NO |= {*"\u2717\u2718\u274c\u00d7\u5426", "\u4e0d\u652f\u6301"}
_DIGITS = {"1": "yes", "0": "no"}  # only under a title that speaks of support: 1 is an opset too
_ABOUT_SUPPORT = re.compile("support|available|implemented", re.I)
_SIGN = re.compile(r"[^\w\s-]{1,2}|[0xo]|:\w+:")  # such as a circle, which may mean either


def supported(names: Sequence[str], columns: dict[str, list[str]]) -> list[str]:
    """The names that a table's other columns, by title, leave in no doubt."""
    read = {title: [_mark(cell, title) for cell in cells] for title, cells in columns.items()}
    marks = {title: cells for title, cells in read.items() if _holds_verdicts(title, cells)}
    for title in filter(DENIAL.search, marks):
        raise DecomposeError(
            f"the column {title!r} reads the other way round: say what is supported"
        )
    verdicts = {title: cells for title, cells in marks.items() if set(cells) != {"yes"}}
    if len(marks) > 1 and verdicts:
        raise DecomposeError(f"the columns {', '.join(marks)} all say yes or no: keep only one")
    kept = list(range(len(names)))
    for title, cells in verdicts.items():
        for name, cell in zip(names, cells):
            if cell not in ("", "yes", "no"):
                raise DecomposeError(f"{title} says {cell!r} for {name}: write yes or no")
        kept = [row for row in kept if cells[row] == "yes"]
    for title, cells in columns.items():
        for row in (row for row in kept if DENIAL.search(cells[row]) or read[title][row] == "no"):
            said = f"{title} says {cells[row]!r} for {names[row]}"
            if title in marks or DENIAL.match(cells[row]) or read[title][row] == "no":
                raise DecomposeError(f"{said}, which may be unsupported: remove the row, or that")
            warnings.warn(f"{said}, which is not read as a limit", DecomposeWarning, 2)
    return [names[row] for row in kept]


def _holds_verdicts(title: str, cells: list[str]) -> bool:
    if _ABOUT_SUPPORT.fullmatch(title.lower().removesuffix("ed")) or "yes" in cells:
        return True
    signs = {*cells} - {"", "-", "1"}
    return {*cells} == {"no"} or (bool(signs) and all(map(_SIGN.fullmatch, signs)))


def _mark(cell: str, title: str) -> str:
    """'yes', 'no', or the cell if it says something else."""
    text = " ".join(REMARK.sub("", cell).lower().replace("\N{VARIATION SELECTOR-16}", "").split())
    words = {text} if text in _NO else set(text.split())
    if words and (words <= _YES or words <= _NO):
        return "yes" if words <= _YES else "no"
    return _DIGITS.get(text, text) if _ABOUT_SUPPORT.search(title) else text
