"""The check of one rewrite: each distinct replacement alone, then the whole model."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np

from decompose.diagnostics import DecomposeWarning, EngineInDoubt, ModelNotRun, ReplacementNotRun
from decompose.errors import DecomposeError, VerificationError
from decompose.formats.base import Document
from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir import schema
from decompose.ir.interface import Interface
from decompose.ir.value import Value, constant_arrays
from decompose.options import Samples
from decompose.passes.state import Fitting
from decompose.patterns.legalise.element_types import FLOAT32_SUM_ERROR
from decompose.planning.registry import builtin_patterns, cases_for
from decompose.planning.replacement import Replacement
from decompose.runtime.batches import batches
from decompose.runtime.runnable import Runnable
from decompose.runtime.session import Feeds, RunFailure
from decompose.verify import agreement
from decompose.verify.comparison import Comparison
from decompose.verify.models import ModelCheck, Reference
from decompose.verify.optimiser import with_optimiser
from decompose.verify.pieces import PieceCheck
from decompose.verify.second_opinion import onnxruntime_version


@dataclasses.dataclass
class Verification:
    errors: dict[Replacement, float] = dataclasses.field(default_factory=dict)  # of those checked
    whole: Comparison | None = None
    diagnostics: list[DecomposeWarning] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Original:
    """What is learned of a model once, however many results are judged against it."""

    document: Document
    samples: Samples | None
    real: bool  # those are the user's, or follow from them
    failure: RunFailure | None = None
    _references: list[Reference] | None = None

    @functools.cached_property
    def runnable(self) -> Runnable:
        return self.document.runnable()

    def check(self, result: Document, fitting: Fitting) -> ModelCheck:
        types = {value.element for item in fitting.replacements for value in item.node.operands}
        stated = sum(item.lowering.error * len(item.nodes) for item in fitting.replacements)
        types.update(fitting.notes.straightened.halves)
        if fitting.notes.narrowed:
            types.add(np.dtype(np.float32))
            stated += FLOAT32_SUM_ERROR
        other = self.runnable if result is self.document else result.runnable()
        return ModelCheck(
            self.runnable,
            other,
            other.inputs,
            constant_arrays(fitting.interface.pinned),
            rows=int(fitting.options.max_detections or 0) if fitting.interface.count else 0,
            proves=fitting.interface.proof is not None,
            stated=stated,
            narrowed=fitting.notes.narrowed,
            coarsest=agreement.tolerance(types),
            scales=fitting.quantisation.results,
            progress=fitting.options.progress,
            real=self.real,
            max_error=fitting.options.max_error,
            interface=fitting.interface.record or Interface(),
            padded=fitting.interface.sizes.packed if fitting.interface.sizes else (),
        )

    def references(self, check: ModelCheck, fitting: Fitting) -> list[Reference]:
        """None at all where the model cannot be run here. `failure` then tells why."""
        if self._references is None:
            try:
                self._references = check.references(self.samples)
            except RunFailure as failure:
                self._references, self.failure = [], failure
                if self._is_rejected(failure) and _must_run(fitting):
                    given = " with the shapes and constants given" * bool(fitting.interface.pinned)
                    raise DecomposeError(
                        f"{self.document.label} does not run{given}: {failure}. If it needs"
                        " particular values, pass a real sample with inputs= (--inputs)."
                    ) from failure
        return self._references

    def _is_rejected(self, failure: RunFailure) -> bool:
        """By an onnxruntime that has all that it needs, and has not crashed."""
        model = self.runnable
        if not isinstance(model, OnnxRunnable) or model.lacking is not model.rejection:
            return False
        return "[ONNXRuntimeError]" in str(model.rejection or failure)


def _must_run(fitting: Fitting) -> bool:
    """Elsewhere the engine, or the sizes of the generated inputs, may be at fault."""
    written = (node for item in fitting.replacements for node in item.original.walk())
    ops = {schema.plain(node.op) for node in (*fitting.graph.walk(), *written)}
    fixed = (
        all(value.is_static for value in fitting.graph.inputs) and not fitting.padding.sized_by_data
    )
    return fixed and not fitting.interface.sizes and ops <= schema.standard_ops()


def verify(original: Original, check: ModelCheck, fitting: Fitting) -> Verification:
    """Raises VerificationError. What could not be checked becomes a warning."""
    if check.other is check.original:
        if _must_run(fitting) and not original.references(check, fitting):
            said = f"the model is left as it is, and could not be run: {original.failure}."
            return Verification(diagnostics=[ModelNotRun(said)])
        return Verification()
    found, references = Verification(), original.references(check, fitting)
    failure = original.failure
    feeds = check.original_feeds(references[0][0]) if references else None
    overruled = _check_alone(original, fitting, feeds, found)
    if references:
        try:
            found.whole = check.compare(references)
            found.diagnostics += found.whole.diagnostics
            found.diagnostics += check.compare_at_other_sizes(references[0][0])
            found.diagnostics += with_optimiser(check, references, fitting.rules.device == "cpu")
        except VerificationError:
            if not overruled:
                raise
            _compare_in_reference(check, references, overruled, found)
        except RunFailure as error:
            failure = error
    if failure:
        found.diagnostics.append(ModelNotRun(f"the whole model was not checked: {failure}."))
    return found


def verified(
    source: Document, result: Document, fitting: Fitting, made: Samples | None = None
) -> Verification:
    """On generated samples, which may be `made` already."""
    original = Original(source, made, real=False)
    return verify(original, original.check(result, fitting), fitting)


def _check_alone(
    original: Original, fitting: Fitting, feeds: Feeds | None, found: Verification
) -> list[str]:
    """Returns the operators on which onnxruntime was shown to be wrong."""
    unchecked: dict[str, str] = {}
    overruled: list[str] = []
    rules = [
        item for rule, (_, item) in fitting.tally.instances.items() if rule in fitting.tally.gains
    ]
    operands = operands_of(original.runnable, pieces := [*fitting.replacements, *rules], feeds)
    for replacement in fitting.options.progress(pieces, "checking replacements"):
        op, first = schema.shown(replacement.node.op), replacement.lowering.patterns[0]
        owner = original.document if replacement in rules else fitting.dialect
        piece = PieceCheck(
            replacement, original.document, owner, cases_for(first, replacement.node.op)
        )
        piece.forgive_nan = set(replacement.lowering.patterns).issubset(builtin_patterns())
        piece.progress = fitting.options.progress
        try:
            found.errors[replacement] = piece.run(next(operands))
            overruled += [op] * piece.overruled
            if piece.differs_on_nan:
                unchecked.setdefault(op, f"{op} and its replacement differ on NaN.")
        except RunFailure as failure:
            if replacement not in rules:  # the property tests cover those
                unchecked.setdefault(op, f"{op} was not checked alone: {failure}.")
    found.diagnostics += map(ReplacementNotRun, unchecked.values())
    return overruled


def _compare_in_reference(
    check: ModelCheck, references: list[Reference], ops: list[str], found: Verification
) -> None:
    """For models that differ in an onnxruntime whose kernels for `ops` were shown to be wrong."""
    names = ", ".join(dict.fromkeys(ops))
    fault = f"the models differ in onnxruntime {onnxruntime_version()}, which is wrong on {names}"
    original, other = (cast(OnnxRunnable, m).in_reference() for m in (check.original, check.other))
    check.tied.update(original.outputs)  # this onnxruntime is no yardstick for a device either
    check = dataclasses.replace(check, original=original, other=other)
    try:
        found.whole = check.compare([(x, check.run_original(x)) for x, _ in references])
    except RunFailure as failure:
        raise VerificationError(
            f"{fault}, and onnx.reference cannot run them: {failure}. Upgrade onnxruntime."
        ) from failure
    found.diagnostics.append(EngineInDoubt(f"{fault}. They agree in onnx.reference."))
    found.diagnostics += found.whole.diagnostics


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
        if fits and agreement.is_float_array(array):  # a 16-bit type may be float32 by now
            array = np.asarray(array, value.element)
        arrays.append(array if fits else None)  # padding changes the shapes of some tensors
    return arrays
