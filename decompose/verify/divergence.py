"""Why the outputs of two models differ: a wrong node, or a cause that can be shown to be harmless.

Each node of the original is run on the other model's tensors, and must give that model's result.
If all do, the difference is still excused only by random numbers, by quantisation, by a near tie
at a node that jumps, or by an original that moves as far when it is rounded otherwise.
"""

from __future__ import annotations

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from typing import Any

import numpy as np

from decompose.errors import VerificationError
from decompose.ir import dtypes
from decompose.ir.op_info import Trait, has
from decompose.ir.quantisation import MAX_STEPS, QuantParams
from decompose.ir.value import Value
from decompose.options import Progress
from decompose.runtime.batches import batches
from decompose.runtime.runnable import Runnable, Step
from decompose.runtime.session import Feeds, RunFailure
from decompose.verify import agreement, hostile
from decompose.verify.agreement import Gap, Leeway

_KERNEL_STEPS = 4  # kernels such as Sigmoid's err by a few rounding steps of 1, whatever the result
_NUDGE_STEPS = 8  # how many rounding steps apart two right forms of one operator may be


@dataclasses.dataclass
class Divergence:
    """`outputs` are the other model's, without filler rows. Methods raise VerificationError."""

    original: Runnable
    other: Runnable
    feeds: Feeds
    original_feeds: Feeds
    outputs: dict[str, Any]
    leeway: Leeway
    gap: Callable[[Any, Any, Leeway], Gap]
    scales: Mapping[str, QuantParams]
    progress: Progress
    padded: Container[str] = ()  # in the other model, these hold the original's in their corner

    def __post_init__(self) -> None:
        self._fed = self.original_feeds
        self._steps = {step.tensor: step for step in self.original.steps()}
        self._draws = any(step.is_random for step in self.other.steps())  # noise may be turned off
        self._types, theirs = self.original.types(self._fed), self.other.types(self.feeds)
        self._shared = {
            name
            for name, value in self._types.items()
            if name in theirs
            and (value.dims == theirs[name].dims or self._lies_in(value, theirs[name], name))
        }
        self._ties: dict[str, Step] = {}
        self._first: Feeds = {}  # the original's value of the first tensor that differs at all

    def _lies_in(self, ours: Value, theirs: Value, name: str) -> bool:
        fits = ours.rank == theirs.rank and all(map(operator.le, ours.shape, theirs.shape))
        return name in self.padded and fits

    def check_steps(self, outputs: Collection[str]) -> None:
        """Those that lead to these outputs."""
        behind = self._ancestors(outputs) & (self._shared | self.outputs.keys())
        judged = {name: self._span(name) for name in self._steps if name in behind}
        runs = list(batches(judged, lambda name: [name, *judged[name][1]], self._types))
        for names, tensors in self.progress(runs, "tracing a difference"):
            own = self.original.capture(tensors, self._fed)
            theirs = self.other.capture([n for n in tensors if n in self._shared], self.feeds)
            theirs = {name: _corner(array, own[name]) for name, array in theirs.items()}
            known = {name: array for name, array in theirs.items() if _alike(own[name], array)}
            replayed, theirs = self.original.capture(names, self._fed, known), theirs | self.outputs
            for name in names:
                steps, sources = judged[name]
                self._check_step(name, replayed[name], theirs[name], _only(known, sources))
                self._note(steps, sources, own, theirs)

    def cause(self, output: str, want: Any) -> str | None:
        """Worded to follow 'the model'. None where nothing excuses the difference."""
        behind = self._ancestors([output])
        if self._draws and any(self._steps[name].is_random for name in behind):
            return "draws random numbers"
        if not behind.isdisjoint(self.scales):
            return f"has quantised replacements, which may each differ by {MAX_STEPS} steps"
        if tie := next((step for name, step in self._ties.items() if name in behind), None):
            return f"has a near tie at {tie.op} {tie.node!r}, which rounding decides"
        if self._is_as_sensitive(output, want):
            return "magnifies rounding, and the original moves as far when it is rounded otherwise"
        return None

    def is_chance(self, output: str) -> bool:
        """Whether random numbers or a near tie decide it, so that the original is no yardstick."""
        behind = self._ancestors([output])
        random = self._draws and any(self._steps[name].is_random for name in behind)
        return random or not behind.isdisjoint(self._ties)

    def _check_step(self, name: str, want: Any, got: Any, sources: Feeds) -> None:
        if any(step.is_random for step in self._span(name)[0]):
            return
        if params := self.scales.get(name):
            off = params.steps_between(want, got)
            fault = None if off <= MAX_STEPS else f"is off by {off:.0f} quantisation steps"
        else:
            fault = self._fault(name, want, got, sources)
        if fault:
            step = self._steps[name]
            message = f"the models differ, first at {step.op} {step.node!r}: its result {fault}"
            raise VerificationError(message, step.node)

    def _fault(self, name: str, want: Any, got: Any, sources: Feeds) -> str | None:
        kernel = _KERNEL_STEPS * dtypes.epsilon(want.dtype) if agreement.is_float_array(want) else 0
        leeway = dataclasses.replace(
            self.leeway,
            stated=self.leeway.stated + kernel,
            input_peak=agreement.peak(sources.values()) or self.leeway.input_peak,
            own_scale=True,
        )
        if self.gap(want, got, leeway).fault is None:
            return None
        random = np.random.default_rng(0)
        rounded = self.original.capture(self._unshared_reads(name), self._fed, sources)
        noise = max(
            agreement.distance(want, self.original.capture([name], fed, known)[name])
            for fed, known in (
                (_nudged(self._fed, random), _nudged(sources, random)),
                (self._fed, sources | _nudged(rounded, random)),
            )
        )
        return self.gap(want, got, dataclasses.replace(leeway, noise=noise)).fault

    def _unshared_reads(self, name: str) -> list[str]:
        """Where only the original rounds, on its way to this tensor."""
        return [n for n in self._steps[name].reads if n in self._steps and n not in self._shared]

    def _note(self, steps: list[Step], sources: list[str], own: Feeds, theirs: Feeds) -> None:
        name, leeway = steps[0].tensor, dataclasses.replace(self.leeway, own_scale=True)
        if not self._first and name in self._shared and agreement.distance(own[name], theirs[name]):
            self._first = {name: own[name]}
        jumps = [step for step in steps if self._jumps(step)]
        if jumps and self.gap(own[name], theirs[name], leeway).fault:
            inputs = (agreement.gap(own[source], theirs[source], leeway) for source in sources)
            if not agreement.worst(inputs).fault:
                self._ties[name] = jumps[-1]

    def _jumps(self, step: Step) -> bool:
        def is_float(name: str) -> bool:
            return name in self._types and dtypes.is_float(self._types[name].element)

        decides = any(map(is_float, step.reads)) and not is_float(step.tensor)
        decides &= not has(step.op, Trait.READS_SHAPE)
        return decides or has(step.op, Trait.JUMPS | Trait.RANKS | Trait.SAMPLES)

    def _is_as_sensitive(self, output: str, want: Any) -> bool:
        got = self.outputs[output]
        if not (agreement.is_float_array(want) and _alike(want, got)):
            return False
        if not np.array_equal(np.isfinite(want), np.isfinite(got)):
            return False
        off = agreement.distance(want, got)
        for fed, known in self._other_roundings():
            with contextlib.suppress(RunFailure):
                moved = self.original.capture([output], fed, known)[output]
                if agreement.NOISE_FACTOR * agreement.distance(want, moved) >= off:
                    return True
        return False

    def _other_roundings(self) -> Iterator[tuple[Feeds, Feeds]]:
        random = np.random.default_rng(0)
        inner = [read for name in self._first for read in self._unshared_reads(name)]
        for _ in range(2):
            yield _nudged(self._fed, random, _NUDGE_STEPS), {}
            yield self._fed, _nudged(self._first, random, _NUDGE_STEPS)
        yield self._fed, _nudged(self.original.capture(inner, self._fed), random)

    def _span(self, name: str) -> tuple[list[Step], list[str]]:
        """The steps from the nearest shared tensors to this one, and those tensors."""
        steps, sources, seen = [self._steps[name]], [], {name}
        for step in steps:
            for read in (read for read in step.reads if read in self._steps and read not in seen):
                seen.add(read)
                if read in self._shared:
                    sources.append(read)
                else:
                    steps.append(self._steps[read])
        return steps, sources

    def _ancestors(self, names: Collection[str]) -> set[str]:
        return ancestors(self._steps, names)


def ancestors(steps: Mapping[str, Step], names: Collection[str]) -> set[str]:
    """These tensors and all that they are computed from, as far as steps give them."""
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) in steps and name not in found:
            found.add(name)
            pending += steps[name].reads
    return found


def _nudged(arrays: Feeds, random: np.random.Generator, steps: int = 1) -> Feeds:
    return {name: hostile.nudged(array, random, steps) for name, array in arrays.items()}


def _corner(array: Any, like: Any) -> Any:
    return array[tuple(map(slice, like.shape))] if np.ndim(array) else array


def _only(arrays: Feeds, names: Collection[str]) -> Feeds:
    return {name: arrays[name] for name in names if name in arrays}


def _alike(one: Any, other: Any) -> bool:
    arrays = isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
    return arrays and (one.dtype, one.shape) == (other.dtype, other.shape)
