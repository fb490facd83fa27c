"""The check again, as a default TensorFlow session runs a graph.

Its optimiser fuses nodes and regroups constants, and can undo what a replacement relies on.
"""

from __future__ import annotations

import contextlib
import dataclasses

from decompose.diagnostics import DecomposeWarning, EngineInDoubt
from decompose.errors import VerificationError
from decompose.formats.onnx.running import OnnxRunnable
from decompose.runtime.session import RunFailure
from decompose.verify.models import ModelCheck, Reference


def with_optimiser(
    check: ModelCheck, references: list[Reference], strict: bool
) -> list[DecomposeWarning]:
    """`strict` makes a mismatch an error, for a graph that TensorFlow is to run."""
    original, other = check.original, check.other
    if isinstance(original, OnnxRunnable):
        return []
    from decompose.formats.tensorflow.running import TensorFlowRunnable

    if not isinstance(original, TensorFlowRunnable) or not isinstance(other, TensorFlowRunnable):
        return []
    optimised = dataclasses.replace(check, other=other.optimised(), diagnostics=[])
    try:
        found = optimised.compare(references).warnings
    except VerificationError as error:
        both = dataclasses.replace(optimised, original=original.optimised(), diagnostics=[])
        with contextlib.suppress(RunFailure, VerificationError):
            both.compare([(x, both.original.run(x | both.constants)) for x, _ in references])
            said = "TensorFlow's optimiser changes the original's result, and the new one alike."
            return [EngineInDoubt(said)]
        message = f"with TensorFlow's optimiser on, and only then, {error}"
        if strict:
            raise VerificationError(message, error.node) from error
        return [EngineInDoubt(f"{message}.")]
    new = () if check.diagnostics else found
    return [EngineInDoubt(f"with TensorFlow's optimiser on, {text}") for text in new]
