"""What decompose raises, and the wording that its messages share."""

from __future__ import annotations

import decimal
import difflib
import enum
import math
from collections.abc import Iterable
from typing import Any


class DecomposeError(Exception):
    """Bad input, or the base of a refusal. The message is written for the user."""

    report: Any = None  # the Report, if the call got as far as one


class UnsupportedError(DecomposeError):
    """The model cannot be made to fit the target. `report` lists every blocker."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


class VerificationError(DecomposeError):
    """Two models, or a node and its replacement, compute different things."""

    def __init__(self, message: str, node: str | None = None) -> None:
        super().__init__(message)
        self.node = node


class AccuracyError(VerificationError):
    """As the device computes it, the result is off by `error`, which is more than `max_error`."""

    def __init__(self, message: str, node: str | None = None, error: float = math.inf) -> None:
        super().__init__(message, node)
        self.error = error


class StrictError(VerificationError):
    """With `strict`, there was a warning."""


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


def rounded_up(number: float) -> float:
    """To two digits, for a limit that is advised."""
    with decimal.localcontext(decimal.Context(prec=2, rounding=decimal.ROUND_CEILING)):
        return float(+decimal.Decimal(repr(number)))


def gist(error: BaseException | str) -> str:
    """Another library's error on one short line."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 300 else f"{text[:100]} ... {text[-195:]}"
