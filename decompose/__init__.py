"""Rewrite a model into the operators that a device's converter accepts, and check the result."""

import importlib
import os
from typing import TYPE_CHECKING

# onnxruntime reads this as it loads: here, and in every child process, which inherits it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Git on Windows checks the links to patterns/ and targets/ out as text files.
if os.path.isfile(os.path.join(__path__[0], "patterns")):
    __path__.append(os.path.dirname(__path__[0]))

from decompose.diagnostics import DecomposeWarning
from decompose.errors import (
    AccuracyError,
    DecomposeError,
    StrictError,
    UnsupportedError,
    VerificationError,
)

if TYPE_CHECKING:
    from decompose.api import analyze, bench, compare, rewrite, split
    from decompose.authoring import pattern
    from decompose.report.report import Report
    from decompose.runtime.runner import Runner
    from decompose.targets.target import Target
    from decompose.tools.split.chain import Chain

__all__ = [
    "AccuracyError",
    "Chain",
    "DecomposeError",
    "DecomposeWarning",
    "Report",
    "Runner",
    "StrictError",
    "Target",
    "UnsupportedError",
    "VerificationError",
    "analyze",
    "bench",
    "compare",
    "pattern",
    "rewrite",
    "split",
]
_HOMES = dict.fromkeys(("analyze", "bench", "compare", "rewrite", "split"), "api")
_HOMES |= {"pattern": "authoring", "Report": "report.report", "Target": "targets.target"}
_HOMES |= {"Chain": "tools.split.chain", "Runner": "runtime.runner"}


def __getattr__(name: str) -> object:
    """The engine loads when it is first used: a Chain, or the command's help, needs none of it."""
    if name == "authoring":
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
