"""The check again, as a default TensorFlow session runs a graph.

Its optimiser fuses nodes and regroups constants, and can undo what a replacement relies on.
"""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from decompose.errors import VerificationError
from decompose.formats.tensorflow.running import TensorFlowRunnable
from decompose.runtime.session import Feeds, RunFailure
from decompose.verify.models import ModelCheck


def with_optimiser(
    check: ModelCheck, references: list[tuple[Feeds, list[Any]]], strict: bool
) -> list[str]:
    """The warnings. `strict` makes a mismatch an error, for a graph that TensorFlow is to run."""
    original, other = check.original, check.other
    if not isinstance(original, TensorFlowRunnable) or not isinstance(other, TensorFlowRunnable):
        return []
    optimised = dataclasses.replace(check, other=other.optimised(), warnings=[])
    try:
        found = optimised.compare(references).warnings
    except VerificationError as error:
        both = dataclasses.replace(optimised, original=original.optimised(), warnings=[])
        with contextlib.suppress(RunFailure, VerificationError):
            both.compare([(x, both.original.run(x | both.constants)) for x, _ in references])
            return ["TensorFlow's optimiser changes the original's result, and the new one alike."]
        message = f"with TensorFlow's optimiser on, and only then, {error}"
        if strict:
            raise VerificationError(message, error.node) from error
        return [f"{message}."]
    return [] if check.warnings else [f"with TensorFlow's optimiser on, {new}" for new in found]
