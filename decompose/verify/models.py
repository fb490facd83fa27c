"""Comparing two whole models."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from decompose.diagnostics import (
    DecomposeWarning,
    EngineInDoubt,
    ModelNotRun,
    NoRealSamples,
    OutputNotCompared,
    RowsDropped,
)
from decompose.errors import AccuracyError, DecomposeError, VerificationError, rounded_up
from decompose.ir.interface import Interface, Port
from decompose.ir.quantisation import QuantParams
from decompose.ir.value import Value
from decompose.options import MAX_ERROR, Progress, Samples, silently
from decompose.runtime import samples
from decompose.runtime.runnable import Runnable
from decompose.runtime.session import ONNXRUNTIME, REFERENCE, Feeds, RunFailure
from decompose.verify import accuracy, agreement, lengths
from decompose.verify.agreement import Gap, Leeway
from decompose.verify.comparison import Comparison
from decompose.verify.divergence import Divergence, ancestors
from decompose.verify.row_counts import rows_kept, with_rows_cut

_LARGE_SHARE = 0.3
Reference = tuple[Feeds, list[Any]]  # a sample, and the original's results


class Truth(NamedTuple):
    """What a device must give. `like` has every output of the original, for its shape."""

    feeds: Feeds
    outputs: dict[str, Any]
    like: list[Any]


class ShortlistTooShort(VerificationError):
    """A real sample made is_exact false, and the results differ."""


@dataclasses.dataclass
class ModelCheck:
    """`inputs` are those of `other`; the original also takes `constants`."""

    original: Runnable
    other: Runnable
    inputs: Sequence[Value]
    constants: Feeds
    rows: int = 0  # max_detections: the last output of `other` counts the valid rows
    stated: float = 0.0
    coarsest: float = 0.0
    scales: Mapping[str, QuantParams] = dataclasses.field(
        default_factory=dict
    )  # of quantised results
    progress: Progress = silently
    proves: bool = False  # max_candidates: one more output tells whether the others are exact
    narrowed: bool = False  # a float64 input or output may be float32 in `other`
    real: bool = False  # the samples are the user's
    max_error: float = MAX_ERROR
    diagnostics: list[DecomposeWarning] = dataclasses.field(default_factory=list)
    tied: set[str] = dataclasses.field(default_factory=set)  # outputs that a near tie changed
    interface: Interface = dataclasses.field(default_factory=Interface)  # that of `other`
    padded: Container[str] = ()  # the tensors of `other` whose real rows come first

    def references(self, given: Samples | None) -> list[Reference]:
        """Samples with the original's results. Raises RunFailure when it cannot be run."""
        wide = {v.name: v.element for v in self.original.inputs if v.element == "float64"}
        inputs = [
            Value(wide[v.name], v.dims, v.name)
            if self.narrowed and v.name in wide and not v.is_constant
            else v
            for v in self.inputs
        ]
        if self.interface.sizes:
            inputs = [value for value in self.original.inputs if value.name not in self.constants]
        feeds = [] if given is None else samples.given(given, inputs, self.constants)
        feeds = [self.interface.padded(sample, lengths.rubbish) for sample in feeds]
        self.original.load()
        if not feeds and self.interface.sizes:
            if not (found := self._at_other_sizes(None)):
                raise RunFailure("it takes none of the generated inputs")
            return found
        if not feeds:
            return samples.generated(self.inputs, self.run_original)
        try:
            return [(sample, self.run_original(sample)) for sample in feeds]
        except RunFailure as failure:
            if self.original.engine == REFERENCE:
                raise
            raise DecomposeError(f"the original model fails on a sample: {failure}") from failure

    def _at_other_sizes(self, padded: Feeds | None) -> list[Reference]:
        """Of those that the original runs at: this sample repeated or cut, or else generated."""
        interface, found = self.interface, []

        def run(sample: Feeds) -> list[Any]:
            return self.run_original(interface.padded(sample))

        for sizes in lengths.telling_sizes(interface) if interface.sizes else ():
            inputs, pairs = lengths.inputs_at(interface, sizes, self.inputs), []
            with contextlib.suppress(RunFailure):
                sample = padded and lengths.resized(interface.unpadded(padded), inputs)
                pairs = [(sample, run(sample))] if sample else []
            with contextlib.suppress(RunFailure):
                pairs = pairs or samples.generated(inputs, run, 1)
            found += [(interface.padded(x, lengths.rubbish), want) for x, want in pairs]
        # As for the variance of one row, rounding may decide between NaN and infinity.
        return [pair for pair in found if not any(map(agreement.has_nan, pair[1]))] or found

    def compare_at_other_sizes(self, padded: Feeds) -> list[DecomposeWarning]:
        """Real samples have only some of the sizes. Raises VerificationError."""
        if not (self.real and self.interface.sizes):
            return []
        if not (found := self._at_other_sizes(padded)):
            return [ModelNotRun("the original runs at none of the other sizes that were tried.")]
        dataclasses.replace(self, real=False, diagnostics=[], tied=set()).compare(found)
        return []

    def original_feeds(self, feeds: Feeds) -> Feeds:
        return self.interface.unpadded(feeds) | self.constants

    def compare(self, references: list[Reference]) -> Comparison:
        """Raises VerificationError."""
        shown = self.progress(references, "checking the model")
        error = max(self._compare(feeds, want) for feeds, want in shown)
        for index, name in enumerate(self.original.outputs):
            if all(_is_vacuous(want[index]) for _, want in references):
                self.diagnostics.append(
                    OutputNotCompared(
                        f"the output {name!r} was empty or NaN on every sample, so comparing it"
                        " proved nothing. Pass a real sample with inputs= (--inputs)."
                    )
                )
        engines = dict.fromkeys((self.original.engine, self.other.engine))
        diagnostics = tuple(dict.fromkeys(self.diagnostics))
        return Comparison(" and ".join(engines), len(references), error, diagnostics)

    def truths(self, references: list[Reference]) -> Iterator[Truth]:
        """Less the random outputs, and the samples for which a shortlist is too short."""
        steps = {step.tensor: step for step in self.original.steps()}
        draws = any(step.is_random for step in self.other.steps())  # noise may be turned off
        random = [name for name, step in steps.items() if step.is_random and draws]
        names = [n for n in self.original.outputs if ancestors(steps, [n]).isdisjoint(random)]
        for feeds, want in references:
            wanted = dict(zip(self.original.outputs, want))
            if self.rows or self.proves or self.tied:
                got = self.other.run(feeds)
                if self.proves and not np.all(got[-1]):
                    continue
                wanted, outputs = self._paired(feeds, want, got)
                wanted |= {name: outputs[name] for name in self.tied}
            yield Truth(feeds, {name: wanted[name] for name in names}, want)

    def counterpart(self, output: str) -> str:
        """The other model's name for an output of the original."""
        return self._counterparts[output]

    @functools.cached_property
    def _counterparts(self) -> dict[str, str]:
        ours, theirs = self.original.outputs, self.other.outputs
        return dict(zip(ours, ours if set(theirs) >= set(ours) else theirs))

    def run_original(self, feeds: Feeds) -> list[Any]:
        results, sizes = (
            self.original.run(self.original_feeds(feeds)),
            self.interface.sizes_in(feeds),
        )
        for index, port in self._sized_outputs.items():
            extents, shape = port.extents(sizes), results[index].shape
            if port.appends_to:
                name, axis = port.appends_to
                old = self.interface.unpadded(feeds)[name].shape[axis]
                shape = (new := results[index].take(range(old, shape[axis]), axis)).shape
                results[index] = new
            if len(extents) != len(shape) or any(
                a not in (b, None) for a, b in zip(extents, shape)
            ):
                raise VerificationError(
                    f"with {self.interface.named(sizes)}, the output {port.name!r} has the shape"
                    f" {list(shape)}, and the new model gives it {extents}"
                )
        return results

    @functools.cached_property
    def _sized_outputs(self) -> dict[int, Port]:
        ports = {
            port.name: port for port in self.interface.outputs if port.is_sized or port.appends_to
        }
        return {i: ports[name] for i, name in enumerate(self.original.outputs) if name in ports}

    def _compare(self, feeds: Feeds, want: list[Any]) -> float:
        try:
            got = self.other.run(feeds)
        except RunFailure as failure:
            if self.original.engine == REFERENCE:
                raise
            raise VerificationError(f"the new model does not run: {failure}") from failure
        if self.original.engine == ONNXRUNTIME and self.other.engine == REFERENCE:
            if self.other.rejection:
                raise VerificationError(f"the new model is invalid: {self.other.rejection}")
            doubt = EngineInDoubt("onnxruntime runs the original but not the new model.")
            self.diagnostics.append(doubt)
        if self.proves and not np.all(got[-1]):
            return self._compare_inexact(feeds, want, got)
        wanted, outputs = self._paired(feeds, want, got)
        leeway = self._leeway(list(feeds.values()))
        gaps = {name: self._gap(wanted[name], outputs[name], leeway) for name in outputs}
        faults = {name: gap.fault for name, gap in gaps.items() if gap.fault}
        tiny = {
            name: text
            for name in gaps.keys() - faults
            if (text := _tiny(wanted[name], outputs[name]))
        }
        if faults or tiny:
            self._explain(feeds, wanted, outputs, faults, tiny)
        return max(gap.error for gap in gaps.values())

    def _compare_inexact(self, feeds: Feeds, want: list[Any], got: list[Any]) -> float:
        wanted, outputs = self._paired(feeds, want, got)
        leeway = self._leeway(list(feeds.values()))
        gap = agreement.worst(self._gap(wanted[name], outputs[name], leeway) for name in outputs)
        if gap.fault and self.real:
            raise ShortlistTooShort(f"on a sample, is_exact is false and an output {gap.fault}")
        if gap.fault:
            self.diagnostics.append(
                NoRealSamples(
                    "a generated sample made is_exact false, so its results were not compared."
                    " Pass real samples with inputs= (--inputs)."
                )
            )
        return 0.0 if gap.fault else gap.error

    def _paired(
        self, feeds: Feeds, want: list[Any], got: list[Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The outputs of both by name, with the rows that the other model has room for."""
        wanted, outputs = dict(zip(self.original.outputs, want)), self.aligned(want, got)
        if self.rows and int(got[-1 - self.proves].item()) == self.rows:
            leeway = self._leeway(list(feeds.values()))
            wanted |= self._counts_within_rows(feeds, wanted, outputs, leeway)
            wanted |= self._rows_kept(wanted, outputs)
        return wanted, outputs

    def _counts_within_rows(
        self, feeds: Feeds, wanted: dict[str, Any], outputs: dict[str, Any], leeway: Leeway
    ) -> dict[str, Any]:
        """The outputs that are right once they count only the rows that are kept."""
        found = max(self._excess(wanted[name], outputs[name])[1] for name in outputs) or None
        counts = {}
        for name in (n for n in outputs if self._gap(wanted[n], outputs[n], leeway).fault):
            cuts = with_rows_cut(self.original, self.original_feeds(feeds), name, self.rows, found)
            for count, cut in cuts:
                if not self._gap(cut, outputs[name], leeway).fault:
                    self._warn_of_excess(count)
                    counts[name] = cut
                    break
        return counts

    def _rows_kept(self, wanted: dict[str, Any], outputs: dict[str, Any]) -> dict[str, Any]:
        """Of the outputs that have too many rows: the same ones of each."""
        excess = {name: self._excess(wanted[name], outputs[name]) for name in outputs}
        axes = {name: axis for name, (axis, count) in excess.items() if count}
        kept = rows_kept([(wanted[name], outputs[name], axis) for name, axis in axes.items()])
        for name in axes:
            self._warn_of_excess(excess[name][1])
        return {name: wanted[name].take(kept, axis) for name, axis in axes.items()}

    def _leeway(self, inputs: list[Any]) -> Leeway:
        peak = agreement.peak(inputs)
        return Leeway(
            agreement.WHOLE_MODEL_FACTOR,
            self.stated,
            peak,
            coarsest=self.coarsest,
            masks_apart=True,
            loops=True,
        )

    def aligned(self, want: list[Any], got: Sequence[Any]) -> dict[str, Any]:
        """The other model's outputs by the original's names, without filler rows."""
        if len(got := got[: len(got) - self.proves]) != len(want) + bool(self.rows):
            raise VerificationError(f"one model has {len(want)} outputs, the other {len(got)}")
        by_name = dict(zip(self.other.outputs, got))
        ordered = [by_name[self.counterpart(name)] for name in self.original.outputs]
        for index, port in self._sized_outputs.items():
            pairs = zip(port.true_shape, want[index].shape)
            corner = (slice(n if isinstance(size, dict) else None) for size, n in pairs)
            ordered[index] = ordered[index][tuple(corner)]
        if self.rows:
            ordered = [self._trimmed(a, b, int(got[-1].item())) for a, b in zip(want, ordered)]
        return dict(zip(self.original.outputs, ordered))

    def _trimmed(self, want: np.ndarray, got: np.ndarray, count: int) -> np.ndarray:
        if count == 1 and isinstance(want, np.ndarray) and got.ndim == want.ndim + 1:
            # A Squeeze that names no axis takes the original's one row away.
            ones = [got.take(0, axis) for axis, size in enumerate(got.shape) if size == self.rows]
            ones = [row for row in ones if row.shape == want.shape]
            return min(ones, key=lambda row: np.sum(~np.isclose(row, want)), default=got)
        axes = _differing_axes(want, got)
        return (
            got[tuple(slice(count if axis in axes else None) for axis in range(got.ndim))]
            if axes
            else got
        )

    def _excess(self, want: Any, got: Any) -> tuple[int, int]:
        """The axis on which the original has more rows than are kept, and their number."""
        axes = _differing_axes(want, got) if self.rows else []
        if axes and want.shape[axes[0]] > got.shape[axes[0]] == self.rows:
            return axes[0], want.shape[axes[0]]
        return 0, 0

    def _warn_of_excess(self, count: int) -> None:
        said = f"a sample gave {count} detections, more than max_detections: only {self.rows}"
        self.diagnostics.append(RowsDropped(f"{said} are kept."))

    def _gap(self, want: Any, got: Any, leeway: Leeway) -> Gap:
        if self.narrowed and agreement.is_float_array(got) and want.dtype == np.float64:
            got = got.astype(np.float64)
        axis, count = self._excess(want, got)
        if count:
            self._warn_of_excess(count)
            want = want.take(rows_kept([(want, got, axis)]), axis)
        return agreement.gap(want, got, leeway)

    def _explain(
        self,
        feeds: Feeds,
        wanted: dict[str, Any],
        outputs: dict[str, Any],
        faults: dict[str, str],
        tiny: dict[str, str],
    ) -> None:
        """Raises VerificationError, unless each fault has a cause that can be shown."""
        leeway, causes = self._leeway(list(feeds.values())), {}
        wanted, outputs = (self.interface.with_caches(feeds, side) for side in (wanted, outputs))
        with contextlib.suppress(RunFailure):  # nothing is shown then
            models, given = (
                (self.original, self.other),
                (feeds, self.original_feeds(feeds), outputs),
            )
            divergence = Divergence(
                *models, *given, leeway, self._gap, self.scales, self.progress, self.padded
            )
            divergence.check_steps([*faults, *tiny])
            causes = {name: divergence.cause(name, wanted[name]) for name in faults}
        for name in (name for name in faults if not causes.get(name)):
            raise VerificationError(f"the models differ: the output {name!r} {faults[name]}")
        for name in faults:
            said = f"every node agrees on equal inputs, but the model {causes[name]}"
            error = accuracy.distance(wanted[name], outputs[name]).share
            if divergence.is_chance(name):
                self.tied.add(name)
            elif self.real and error > self.max_error:
                off = f"the output {name!r} {accuracy.damage(wanted[name], outputs[name])}"
                raise AccuracyError(f"{said}: {off}. {how_to_accept(error)}", error=error)
            if name == min(faults):
                off = f"the output {name!r} {faults[name]}"
                self.diagnostics.append(OutputNotCompared(f"{said}: {off}."))
        self.diagnostics += [OutputNotCompared(f"the output {n!r} {tiny[n]}") for n in sorted(tiny)]


def how_to_accept(error: float) -> str:
    value = f"{rounded_up(error):g}"
    given = 'float("inf")' if value == "inf" else value
    return f"To accept that, pass max_error={given} (--max-error {value})."


def _tiny(want: Any, got: Any) -> str | None:
    size, off = agreement.peak([want]), agreement.distance(want, got)
    if off <= _LARGE_SHARE * size:
        return None
    return f"passes only for being small: it reaches {size:.1e}, and differs by {off:.1e}."


def _differing_axes(one: Any, other: Any) -> list[int]:
    if not isinstance(one, np.ndarray) or one.ndim != np.ndim(other):
        return []
    return [axis for axis in range(one.ndim) if one.shape[axis] != other.shape[axis]]


def _is_vacuous(result: Any) -> bool:
    if not isinstance(result, np.ndarray):
        return False
    return not result.size or (agreement.is_float_array(result) and bool(np.isnan(result).all()))
