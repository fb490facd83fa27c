"""The check of one rewrite: each distinct replacement alone, then the whole model."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

from decompose.checking import agreement
from decompose.checking.float16 import float16_warnings
from decompose.checking.models import ModelCheck
from decompose.checking.pieces import PieceCheck
from decompose.formats.base import Document
from decompose.graph import schema
from decompose.graph.value import constant_arrays
from decompose.options import Options
from decompose.planning.registry import builtin_cases, builtin_patterns
from decompose.reporting.report import Comparison
from decompose.rewriting.fitting import Fitting
from decompose.rewriting.replacement import Replacement
from decompose.running.runnable import Runnable
from decompose.running.runtime import Feeds, RunFailure


@dataclasses.dataclass
class Verification:
    errors: dict[Replacement, float] = dataclasses.field(default_factory=dict)  # of those checked
    whole: Comparison | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)


def verify(source: Document, result: Document, fitting: Fitting, options: Options) -> Verification:
    """Raises VerificationError. What could not be checked becomes a warning."""
    found, original = Verification(), source.runnable()
    check = _model_check(original, result.runnable(), fitting, options)
    try:
        references = check.references(options.inputs)
    except RunFailure as failure:
        references = []
        found.warnings.append(f"the whole model was not checked: {failure}.")
    feeds = references[0][0] | check.constants if references else None
    tensors = operands_of(original, fitting, feeds)
    unchecked: dict[str, RunFailure] = {}
    for replacement in options.progress(fitting.replacements, "checking"):
        op = replacement.node.op
        piece = PieceCheck(replacement, source, fitting.dialect, builtin_cases().get(op))
        piece.forgive_nan = set(replacement.lowering.patterns).issubset(builtin_patterns())
        try:
            found.errors[replacement] = piece.run(arrays_of(replacement, tensors))
            if piece.differs_on_nan:
                found.warnings.append(f"{schema.plain(op)} and its replacement differ on NaN.")
        except RunFailure as failure:
            unchecked.setdefault(schema.plain(op), failure)
    found.warnings = list(dict.fromkeys(found.warnings))
    found.warnings += [f"{op} was not checked alone: {why}." for op, why in unchecked.items()]
    if references:
        try:
            found.whole = check.compare(references)
            found.warnings += found.whole.warnings
        except RunFailure as failure:
            found.warnings.append(f"the whole model was not checked: {failure}.")
    if references and fitting.dialect.rules.facts.computes_in_float16:
        found.warnings += float16_warnings(check.other, (sample for sample, _ in references))
    return found


def verify_unchanged(source: Document, fitting: Fitting, options: Options) -> Verification:
    """A model that fits as it is may still not survive float16."""
    model = source.runnable()
    try:
        references = _model_check(model, model, fitting, options).references(options.inputs)
    except RunFailure as failure:
        return Verification(warnings=[f"float16 was not simulated: {failure}."])
    return Verification(warnings=float16_warnings(model, (sample for sample, _ in references)))


def _model_check(
    original: Runnable, other: Runnable, fitting: Fitting, options: Options
) -> ModelCheck:
    types = {value.element for item in fitting.replacements for value in item.node.operands}
    return ModelCheck(
        original,
        other,
        other.inputs,
        constant_arrays(fitting.pinned),
        rows=int(options.max_detections or 0) if fitting.count else 0,
        stated=sum(item.lowering.error * len(item.nodes) for item in fitting.replacements),
        coarsest=agreement.tolerance(types),
        grids=fitting.quantiser.grids,
    )


def operands_of(original: Runnable, fitting: Fitting, feeds: Feeds | None) -> dict[str, Any]:
    """What the replaced nodes read when the original runs on the first sample."""
    if feeds is None:
        return {}
    wanted = {
        name
        for replacement in fitting.replacements
        for name, value in zip(replacement.tensors, replacement.original.inputs)
        if not value.is_constant
    }
    inner = [step.tensor for step in original.steps() if step.tensor in wanted]
    defaults = constant_arrays(original.inputs)
    with contextlib.suppress(RunFailure):  # generated operands then stand in
        return defaults | feeds | (original.capture(inner, feeds) if inner else {})
    return defaults | feeds


def arrays_of(replacement: Replacement, tensors: dict[str, Any]) -> list[Any]:
    arrays = []
    for name, value in zip(replacement.tensors, replacement.original.inputs):
        array = tensors.get(name or "")
        fits = array is not None and hasattr(array, "shape") and value.allows(array.shape)
        arrays.append(array if fits else None)  # padding changes the shapes of some tensors
    return arrays
