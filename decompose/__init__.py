"""Rewrite a model into the operators that a device's converter accepts, and check the result."""

import os

# onnxruntime reads this as it loads: here, and in every child process, which inherits it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Git on Windows checks the links to patterns/ and targets/ out as text files.
if os.path.isfile(os.path.join(__path__[0], "patterns")):
    __path__.append(os.path.dirname(__path__[0]))

from decompose.api import analyze, bench, compare, rewrite, split
from decompose.authoring import pattern
from decompose.diagnostics import DecomposeWarning
from decompose.errors import (
    AccuracyError,
    DecomposeError,
    StrictError,
    UnsupportedError,
    VerificationError,
)
from decompose.report.report import Report
from decompose.targets.target import Target
from decompose.tools.split.chain import Chain

__all__ = [
    "AccuracyError",
    "Chain",
    "DecomposeError",
    "DecomposeWarning",
    "Report",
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
