"""The check of one rewrite: each distinct replacement alone, then the whole model."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from decompose.errors import VerificationError
from decompose.formats.base import Document
from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir import schema
from decompose.ir.value import Value, constant_arrays
from decompose.options import Options
from decompose.passes.state import Fitting
from decompose.patterns.legalise.element_types import FLOAT32_SUM_ERROR
from decompose.planning.registry import builtin_cases, builtin_patterns
from decompose.planning.replacement import Replacement
from decompose.runtime.batches import batches
from decompose.runtime.runnable import Runnable
from decompose.runtime.session import Feeds, RunFailure
from decompose.verify import agreement
from decompose.verify.comparison import Comparison
from decompose.verify.float16 import float16_warnings
from decompose.verify.models import ModelCheck
from decompose.verify.optimiser import with_optimiser
from decompose.verify.pieces import PieceCheck
from decompose.verify.second_opinion import onnxruntime_version


@dataclasses.dataclass
class Verification:
    errors: dict[Replacement, float] = dataclasses.field(default_factory=dict)  # of those checked
    whole: Comparison | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)


def verify(
    source: Document, result: Document, fitting: Fitting, options: Options, floats: bool = True
) -> Verification:
    """Raises VerificationError. What could not be checked becomes a warning.

    `floats` tells whether the device will compute anything in them.
    """
    found, original = Verification(warnings=list(fitting.warnings)), source.runnable()
    check = _model_check(original, result.runnable(), fitting, options)
    try:
        references = check.references(options.inputs)
    except RunFailure as failure:
        references = []
        found.warnings.append(f"the whole model was not checked: {failure}.")
    feeds = references[0][0] | check.constants if references else None
    unchecked: dict[str, RunFailure] = {}
    overruled: list[str] = []
    operands = operands_of(original, fitting.replacements, feeds)
    for replacement in options.progress(fitting.replacements, "checking replacements"):
        op = replacement.node.op
        piece = PieceCheck(replacement, source, fitting.dialect, builtin_cases().get(op))
        piece.forgive_nan = set(replacement.lowering.patterns).issubset(builtin_patterns())
        piece.progress = options.progress
        try:
            found.errors[replacement] = piece.run(next(operands))
            overruled += [schema.plain(op)] * piece.overruled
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
            found.warnings += with_optimiser(check, references, fitting.rules.device == "cpu")
        except VerificationError:
            if not overruled:
                raise
            _compare_in_reference(check, references, overruled, found)
        except RunFailure as failure:
            found.warnings.append(f"the whole model was not checked: {failure}.")
    if references and floats and fitting.rules.facts.computes_in_float16:
        found.warnings += _in_float16(check.other, references, fitting)
    return found


def _compare_in_reference(
    check: ModelCheck, references: list[tuple[Feeds, Any]], ops: list[str], found: Verification
) -> None:
    """For models that differ in an onnxruntime whose kernels for `ops` were shown to be wrong."""
    names = ", ".join(dict.fromkeys(ops))
    fault = f"the models differ in onnxruntime {onnxruntime_version()}, which is wrong on {names}"
    original, other = (cast(OnnxRunnable, m).in_reference() for m in (check.original, check.other))
    check = dataclasses.replace(check, original=original, other=other)
    try:
        found.whole = check.compare([(x, original.run(x | check.constants)) for x, _ in references])
    except RunFailure as failure:
        raise VerificationError(
            f"{fault}, and onnx.reference cannot run them: {failure}. Upgrade onnxruntime."
        ) from failure
    found.warnings += [f"{fault}. They agree in onnx.reference.", *found.whole.warnings]


def verify_unchanged(
    source: Document, fitting: Fitting, options: Options, floats: bool
) -> Verification:
    """A model that fits as it is may still not run, or not survive float16."""
    halved = floats and fitting.rules.facts.computes_in_float16
    standard = schema.standard_ops().issuperset(schema.plain(n.op) for n in fitting.graph.walk())
    # With open sizes, it may be the generated inputs that are at fault.
    must_run = standard and all(value.is_static for value in fitting.graph.inputs)
    if not (halved or must_run):
        return Verification()
    model = source.runnable()
    try:
        references = _model_check(model, model, fitting, options).references(options.inputs)
    except RunFailure as failure:
        said = (
            "the model is left as it is, and does not run"
            if must_run
            else "float16 was not simulated"
        )
        return Verification(warnings=[f"{said}: {failure}."])
    return Verification(warnings=_in_float16(model, references, fitting) if halved else [])


def _in_float16(
    model: Runnable, references: list[tuple[Feeds, Any]], fitting: Fitting
) -> list[str]:
    samples = fitting.options.progress([sample for sample, _ in references], "simulating float16")
    return float16_warnings(model, samples, fitting.rules.facts)


def _model_check(
    original: Runnable, other: Runnable, fitting: Fitting, options: Options
) -> ModelCheck:
    types = {value.element for item in fitting.replacements for value in item.node.operands}
    stated = sum(item.lowering.error * len(item.nodes) for item in fitting.replacements)
    if fitting.narrowed:
        types.add(np.dtype(np.float32))
        stated += FLOAT32_SUM_ERROR
    return ModelCheck(
        original,
        other,
        other.inputs,
        constant_arrays(fitting.pinned),
        rows=int(options.max_detections or 0) if fitting.count else 0,
        proves=fitting.proof is not None,
        stated=stated,
        narrowed=fitting.narrowed,
        coarsest=agreement.tolerance(types),
        scales=fitting.quantisation.results,
        progress=options.progress,
    )


def operands_of(
    original: Runnable, replacements: Sequence[Replacement], feeds: Feeds | None
) -> Iterator[list[Any]]:
    """What each replaced node reads when the original runs. None where that is not known."""
    inner = {step.tensor for step in original.steps()} if feeds is not None else set()

    def captured(item: Replacement) -> dict[str, Value]:
        pairs = zip(item.tensors, item.original.inputs)
        return {name: v for name, v in pairs if name and name in inner and not v.is_constant}

    types = {name: value for item in replacements for name, value in captured(item).items()}
    if len(types) > 1 and not all(value.is_static for value in types.values()):
        with contextlib.suppress(RunFailure):
            types = original.types(feeds or {})
    given = constant_arrays(original.inputs) | feeds if feeds is not None else {}
    for items, names in batches(replacements, captured, types):
        tensors = given
        with contextlib.suppress(RunFailure):  # generated operands then stand in
            tensors = given | (original.capture(names, feeds or {}) if names else {})
        yield from (_arrays_of(item, tensors) for item in items)


def _arrays_of(replacement: Replacement, tensors: dict[str, Any]) -> list[Any]:
    arrays = []
    for name, value in zip(replacement.tensors, replacement.original.inputs):
        array = tensors.get(name or "")
        fits = array is not None and hasattr(array, "shape") and value.allows(array.shape)
        arrays.append(array if fits else None)  # padding changes the shapes of some tensors
    return arrays
