"""What decompose raises, and the wording that its messages share."""

from __future__ import annotations

import difflib
import enum
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from decompose.report.report import Report


class DecomposeError(Exception):
    """Bad input, or the base of a refusal. The message is written for the user."""


class UnsupportedError(DecomposeError):
    """The model cannot be made to fit the target. `report` lists every blocker."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


class VerificationError(DecomposeError):
    """Two models, or a node and its replacement, compute different things."""

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.node = node


class DecomposeWarning(UserWarning):
    """Something was left unchecked, or holds only under a condition."""


class Remedy(enum.Enum):
    """The argument of `rewrite` that would lift a refusal."""

    SHAPES = "shapes"
    CONSTANTS = "constants"
    MAX_DETECTIONS = "max_detections"
    APPROXIMATE = "approximate"
    MAX_NODES = "max_nodes"
    MAX_BYTES = "max_bytes"


class Refusal(Exception):
    """One pattern, or one conversion, does not hold here. The planner goes on to the next."""

    def __init__(self, reason: str, remedy: Remedy | None = None, amount: int = 0) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy
        self.amount = amount  # the value that a limit would need


def unknown(kind: str, name: str, choices: Iterable[str]) -> DecomposeError:
    """The error for a name that is not among `choices`, with the nearest one."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    message = f"unknown {kind} {name!r}."
    if nearest:
        message += f" Did you mean {by_lower[nearest[0]]!r}?"
    if 0 < len(by_lower) <= 20 and len(by_lower) > len(nearest):
        message += f" Choose from: {', '.join(by_lower.values())}."
    return DecomposeError(message)


def gist(error: BaseException | str) -> str:
    """Another library's error on one short line."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 300 else f"{text[:100]} ... {text[-195:]}"
