"""Rewrite a model into the operators that a device's converter accepts, and check the result."""

from decompose.api import analyze, compare, rewrite, split
from decompose.authoring import pattern
from decompose.errors import DecomposeError, DecomposeWarning, UnsupportedError, VerificationError
from decompose.report.report import Report
from decompose.targets.target import Target
from decompose.tools.split.chain import Chain

__all__ = [
    "Chain",
    "DecomposeError",
    "DecomposeWarning",
    "Report",
    "Target",
    "UnsupportedError",
    "VerificationError",
    "analyze",
    "compare",
    "pattern",
    "rewrite",
    "split",
]
