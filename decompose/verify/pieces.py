"""Checking one replacement alone, against the node that it replaces."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from decompose.authoring import Cases
from decompose.errors import Refusal, VerificationError, gist
from decompose.formats.base import Dialect, Document
from decompose.formats.onnx.running import OnnxRunnable, with_float16_rounding
from decompose.ir import dtypes, schema, terms
from decompose.ir.node import Graph, copy_graph
from decompose.ir.op_info import Trait, has, is_random
from decompose.ir.value import Value
from decompose.options import Progress, silently
from decompose.planning.registry import builtin_patterns
from decompose.planning.replacement import Replacement
from decompose.planning.tracing import builtin_definition
from decompose.runtime import samples
from decompose.runtime.session import ONNXRUNTIME, Feeds, RunFailure
from decompose.verify import agreement, hostile, second_opinion
from decompose.verify.agreement import Gap, Leeway

Arrays = list[np.ndarray]
Oracle = Callable[[Arrays], list[Any]]
_NOISE_RUNS = 12
_SLOPE_STEPS = 1024  # over this many rounding steps a slope shows, and a jump counts for little
_EXTREME = ("huge", *hostile.NOT_FINITE)  # onnx.reference is no authority on these


class _Piece:
    """A graph that takes the arrays of its non-constant inputs by position."""

    def __init__(self, graph: Graph, owner: Document | Dialect) -> None:
        try:
            model = owner.export(graph, builtin_definition)
        except Refusal as refusal:
            raise RunFailure(refusal.reason) from refusal
        if any(value.element == np.float16 for node in graph.nodes[:-1] for value in node.results):
            model = with_float16_rounding(model)
        self._names = [info.name for info in model.graph.input]
        self.model = OnnxRunnable(model)

    def run(self, arrays: Arrays) -> list[Any]:
        return self.model.run(self.feeds(arrays))

    def feeds(self, arrays: Arrays) -> Feeds:
        return dict(zip(self._names, arrays, strict=True))


@dataclasses.dataclass
class PieceCheck:
    replacement: Replacement
    document: Document | Dialect  # writes the original
    dialect: Dialect | Document
    cases: Cases
    seed: int = 0
    forgive_nan: bool = False  # what a kernel makes of NaN differs between versions and CPUs
    progress: Progress = silently
    differs_on_nan: bool = dataclasses.field(default=False, init=False)
    overruled: bool = dataclasses.field(default=False, init=False)  # onnxruntime was shown wrong

    def run(self, arrays: Sequence[np.ndarray | None]) -> float:
        """The largest error on the sample. `arrays` match the operands; None is to be generated.

        Raises VerificationError on a mismatch, and RunFailure when there is nothing to check with.
        """
        inputs, random = self.replacement.original.inputs, np.random.default_rng(self.seed)
        live = [index for index, value in enumerate(inputs) if not value.is_constant]
        if is_random(self.replacement.node):
            raise RunFailure("it draws random numbers")
        oracle, trusted = self._oracle()
        base = completed([inputs[i] for i in live], [arrays[i] for i in live], oracle)
        candidate = _Piece(self.replacement.lowering.graph, self.dialect)
        errors, outputs = [], self.replacement.original.outputs
        variations = hostile.variations(base, self._gentle(live), self._skipped(), random)
        for kind, varied in self.progress(variations, schema.plain(self.replacement.node.op)):
            if not trusted() and self._is_beyond_the_oracle(kind):
                continue
            try:
                want = oracle(varied)
            except RunFailure:
                if kind == "given":
                    raise
                continue
            if any(y is None and v.container is None for y, v in zip(want, outputs)):
                raise RunFailure("onnxruntime leaves one of its outputs out")
            got = self._run(candidate, varied, kind, trusted())
            gap = self._gap(want, got, varied, oracle)
            if gap.fault and kind in hostile.NOT_FINITE:
                gap = self._gap(self._where_stable(want, varied), got, varied, oracle)
            if gap.fault and kind in hostile.LARGE_SPIKES:
                gap = self._gap(want, got, varied, oracle, self._slacks(want, varied, base))
            if gap.fault and trusted() and second_opinion.is_doubted():
                gap = self._second_gap(want, got, varied, oracle, candidate, kind) or gap
            if gap.fault and kind == "nan" and self.forgive_nan:
                self.differs_on_nan = True
            elif gap.fault:
                raise self._mismatch(kind, f"its result {gap.fault}{second_opinion.caveat()}")
            errors.append(gap.error)
        return errors[0]

    def _is_beyond_the_oracle(self, kind: str) -> bool:
        """An older onnx.reference overflows on far tamer inputs, as in Softplus of 100."""
        stands_in = not self.cases.reference
        doubted = stands_in and self._is_builtin and second_opinion.is_reference_doubted()
        return kind in _EXTREME or (doubted and kind in ("wide", "offset", "mask"))

    @property
    def _is_builtin(self) -> bool:
        return set(self.replacement.lowering.patterns).issubset(builtin_patterns())

    def _oracle(self) -> tuple[Oracle, Callable[[], bool]]:
        """What gives the right answer, and whether it can be trusted on extreme values."""
        if self.cases.reference:
            return self._reference, lambda: False
        piece = _Piece(self.replacement.original, self.document)
        piece.model.load()
        return piece.run, lambda: piece.model.engine == ONNXRUNTIME

    def _reference(self, arrays: Arrays) -> list[Any]:
        assert self.cases.reference
        node, given = self.replacement.node, iter(arrays)
        inputs = [
            None if v is None else v.value if v.is_constant else next(given) for v in node.inputs
        ]
        try:
            with np.errstate(all="ignore"):
                results = self.cases.reference(*inputs, **node.attributes)
        except (IndexError, ValueError) as error:  # generated sizes or indices that do not fit
            raise RunFailure(gist(error)) from error
        listed = results if isinstance(results, list | tuple) else [results]
        return [_rounded(np.asarray(r), v) for r, v in zip(listed, node.outputs) if v is not None]

    def _gentle(self, live: list[int]) -> list[int]:
        """`gentle` counts absent and constant inputs too."""
        gentle = self.cases.gentle
        present = [i for i, value in enumerate(self.replacement.node.inputs) if value is not None]
        return [n for n, i in enumerate(live) if i < len(present) and present[i] in gentle]

    def _skipped(self) -> list[str]:
        lowering = self.replacement.lowering
        if terms.is_term(self.replacement.node.op) and lowering.patterns[0].rounds:
            return [*_EXTREME, *self.cases.undefined]  # either order of steps may overflow first
        finite = ["nan"] * lowering.finite_only + ["inf"] * (not lowering.takes_infinity)
        return [*finite, *self.cases.undefined]

    def _run(self, candidate: _Piece, arrays: Arrays, kind: str, strict: bool) -> list[Any]:
        try:
            results = candidate.run(arrays)
        except RunFailure as failure:
            if strict or not candidate.model.lacking:
                raise self._mismatch(kind, f"it does not run: {failure}") from failure
            raise
        if strict and candidate.model.rejection:
            raise self._mismatch(kind, f"it is invalid: {candidate.model.rejection}")
        return results

    def _gap(
        self,
        want: list[Any],
        got: list[Any],
        arrays: Arrays,
        oracle: Oracle,
        slacks: Sequence[Any] = (),
    ) -> Gap:
        inputs = self.replacement.original.inputs
        leeway = Leeway(
            stated=self.replacement.lowering.error,
            input_peak=max(agreement.peak(arrays), self.cases.least_scale),
            nan_is_undefined=True,
            loops=bool(self.replacement.node.bodies),
            coarsest=agreement.tolerance(value.element for value in inputs[:1]),
        )
        gaps = [agreement.gap(a, b, leeway) for a, b in zip(want, got, strict=True)]
        for noises in _noises(want, arrays, oracle) if agreement.worst(gaps).fault else ():
            pairs = zip(noises, slacks or [0.0] * len(want))
            leeways = (dataclasses.replace(leeway, noise=n, slack=slack) for n, slack in pairs)
            if not agreement.worst(gaps := list(map(agreement.gap, want, got, leeways))).fault:
                break
        return agreement.worst(gaps)

    def _second_gap(
        self,
        want: list[Any],
        got: list[Any],
        arrays: Arrays,
        oracle: Oracle,
        candidate: _Piece,
        kind: str,
    ) -> Gap | None:
        """The error once onnx.reference runs one of the two, if they then agree."""
        original = _Piece(self.replacement.original, self.document)
        pairs = []
        with contextlib.suppress(RunFailure):
            right = second_opinion.opinion(original.model, original.feeds(arrays), want)
            if not any(second_opinion.overflows(*pair, arrays) for pair in zip(right, want)):
                pairs.append((right, got))
        if self._is_builtin or kind not in _EXTREME:  # the replacement may hold the faulty kernel
            with contextlib.suppress(RunFailure):
                pairs.append((want, candidate.model.in_reference().run(candidate.feeds(arrays))))
        for one, other in pairs:
            gap = self._gap(one, other, arrays, oracle)
            if not gap.fault and not any(map(_hides_a_number, one, other, want)):
                self.overruled = True
                return gap
        return None

    def _slacks(self, want: list[Any], arrays: Arrays, unspiked: Arrays) -> list[Any]:
        """How far each element moves when the inputs beside a spike are rounded otherwise.

        Beside a pixel of -1e9, a weight of 5e-7 in place of 0 is a difference of 500.
        """
        slacks: list[Any] = [0.0] * len(want)
        spiked = [x for x, own in zip(arrays, unspiked) if x is not own]
        if any(x.dtype in dtypes.HALVES for x in arrays):  # that many steps span their whole range
            return slacks
        for index, moved in self._shifted(want, arrays, _SLOPE_STEPS, spiked):
            with np.errstate(all="ignore"):
                slope = np.nan_to_num(abs(moved - want[index]), posinf=0) / _SLOPE_STEPS
            slacks[index] = np.maximum(slacks[index], agreement.NOISE_FACTOR * slope)
        return slacks

    def _where_stable(self, want: list[Any], arrays: Arrays) -> list[Any]:
        """`want`, undefined where rounding decides whether an infinity or a NaN reaches it.

        A sample point that lies on a pixel may read the one before it or the one after.
        """
        stable = [np.array(item) if agreement.is_float_array(item) else item for item in want]
        for index, moved in self._shifted(want, arrays, 2, []):
            stable[index][np.isfinite(want[index]) != np.isfinite(moved)] = np.nan
        return stable

    def _shifted(
        self, want: list[Any], arrays: Arrays, steps: int, still: Arrays
    ) -> Iterator[tuple[int, np.ndarray]]:
        """The original's float results by position, with its inputs shifted in each direction.

        Constants that hold positions, such as a fixed grid, are shifted too.
        """
        graph, given, inputs = copy_graph(self.replacement.original, {}), iter(arrays), []
        for value in graph.inputs:
            if not value.is_constant:
                inputs.append(next(given))
            elif has(self.replacement.node.op, Trait.SAMPLES) and dtypes.is_float(value.element):
                inputs.append(value.value)
                value.constant = None
        freed = dataclasses.replace(self.replacement, node=graph.nodes[-1], original=graph)
        oracle, _ = dataclasses.replace(self, replacement=freed)._oracle()
        fixed = [index for index, x in enumerate(inputs) if any(x is other for other in still)]
        for moved in hostile.shifts(inputs, steps, fixed):
            with contextlib.suppress(RunFailure):
                for index, (result, other) in enumerate(zip(want, oracle(moved))):
                    if agreement.is_float_array(result) and result.shape == other.shape:
                        yield index, other

    def _mismatch(self, kind: str, what: str) -> VerificationError:
        node, patterns = self.replacement.node, self.replacement.lowering.patterns
        return VerificationError(
            f"the replacement of {schema.shown(node.op)} {node.label!r}"
            f" ({', '.join(pattern.name for pattern in patterns)}) is wrong"
            f" on {hostile.DESCRIPTIONS[kind]}: {what}",
            node.label,
        )


def completed(inputs: list[Value], arrays: list[np.ndarray | None], oracle: Oracle) -> Arrays:
    if all(array is not None for array in arrays):
        return arrays  # type: ignore[return-value]
    named = [Value(name=str(index)).learn(value) for index, value in enumerate(inputs)]

    def run(feeds: Feeds) -> list[Any]:
        return oracle(list(feeds.values()))

    return list(samples.generated(named, run, count=1)[0][0].values())


def _hides_a_number(one: Any, other: Any, want: Any) -> bool:
    """Any answer agrees with a NaN, so a NaN that is new must be in both."""
    if not all(agreement.is_float_array(x) and x.shape == want.shape for x in (want, one, other)):
        return False
    return bool((np.isnan(one) & ~np.isnan(other) & ~np.isnan(want)).any())


def _noises(want: list[Any], arrays: Arrays, oracle: Oracle) -> Iterator[list[float]]:
    """How far each result has moved so far, as the inputs are rounded in other ways."""
    random, noises = np.random.default_rng(0), [0.0] * len(want)
    for _ in range(_NOISE_RUNS):
        with contextlib.suppress(RunFailure):
            moved = oracle([hostile.nudged(array, random) for array in arrays])
            noises = list(map(max, noises, map(agreement.distance, want, moved)))
        yield noises


def _rounded(array: np.ndarray, output: Value) -> np.ndarray:
    """A reference may compute in a wider float type, as numpy 1 does unasked on scalars."""
    floats = dtypes.is_float(array.dtype) and dtypes.is_float(output.element)
    return array.astype(output.dtype) if floats else array
