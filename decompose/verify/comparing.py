"""The check alone, for any two models."""

from __future__ import annotations

import dataclasses

from decompose.errors import DecomposeError, VerificationError
from decompose.formats.base import Document
from decompose.ir.interface import Interface
from decompose.ir.node import Graph
from decompose.ir.value import Value, constant_arrays
from decompose.options import Options
from decompose.passes.pin_inputs import pin, with_defaults
from decompose.runtime.session import RunFailure, release_weights
from decompose.verify.comparison import Comparison
from decompose.verify.models import ModelCheck
from decompose.verify.optimiser import with_optimiser


def compare_models(original: Document, other: Document, options: Options) -> Comparison:
    check = check_of(original, other, options)
    try:
        found = check.compare(references := check.references(options.inputs))
        doubts = with_optimiser(check, references, strict=False)
        doubts += check.compare_at_other_sizes(references[0][0])
        return dataclasses.replace(found, diagnostics=(*found.diagnostics, *doubts))
    except RunFailure as failure:
        raise DecomposeError(f"the models could not be compared: {failure}") from failure
    finally:
        release_weights()


def check_of(source: Document, result: Document, options: Options) -> ModelCheck:
    original, other = source.runnable(), result.runnable()
    stored = result.interface if result.interface != source.interface else None
    interface = stored if stored and stored.sizes else Interface()
    required = [value for value in original.inputs if not value.is_constant]
    graph = Graph([Value(name=v.name).learn(v) for v in original.inputs], [], [])
    pinned = pin(
        graph, options.shapes or {}, with_defaults(options.constants or {}, original.inputs)
    )
    constants = constant_arrays(pinned)
    theirs = {value.name: value for value in other.inputs}
    if lacking := [v.name for v in required if v.name not in theirs and v.name not in constants]:
        raise VerificationError(
            f"the second model has no input {lacking[0]!r}. If it was made a constant, give its"
            " value with constants= (--constant)."
        )
    ours = {value.name: value for value in (*graph.inputs, *pinned)}
    ours |= {name: value for name, value in theirs.items() if name == interface.sizes}
    inputs = [_narrower(value, ours.get(name)) for name, value in theirs.items()]
    added = len(other.outputs) - len(original.outputs)
    proves = bool(options.max_candidates or (stored and stored.is_exact)) and added > 0
    return ModelCheck(
        original,
        other,
        inputs,
        constants,
        rows=int(options.max_detections or 0) if added > proves else 0,
        proves=proves,
        progress=options.progress,
        real=options.inputs is not None,
        max_error=options.max_error,
        interface=interface,
        padded={step.tensor for step in other.steps()} if interface.sizes else (),
    )


def _narrower(theirs: Value, ours: Value | None) -> Value:
    """The input with every size that either model fixes."""
    if ours is None and not theirs.is_constant:
        raise VerificationError(f"the first model has no input {theirs.name!r}")
    value = Value(name=theirs.name).learn(theirs)
    if ours is not None and ours.dims is not None:
        pairs = zip(theirs.dims or ours.dims, ours.dims)
        value.dims = tuple(a if isinstance(a, int) else b for a, b in pairs)
    return value
