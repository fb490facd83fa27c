"""A split as one model: what each part really reads, and the check of the whole chain."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from decompose.device.assessment import Assessment
from decompose.device.ties import nearness
from decompose.diagnostics import ModelNotRun
from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir.value import Value, constant_arrays
from decompose.options import Options
from decompose.runtime.runnable import Runnable, Step
from decompose.runtime.session import ONNXRUNTIME, REFERENCE, Feeds, RunFailure
from decompose.tools.split import manifest as manifests
from decompose.tools.split.chain import Run, run_parts
from decompose.tools.split.parts import Partition
from decompose.verify import agreement
from decompose.verify.models import ModelCheck
from decompose.verify.verification import Verification


class _ChainRunnable:
    """The parts as one model. `fed` keeps what each part has read."""

    def __init__(self, found: Partition, manifest: manifests.Manifest, original: Runnable) -> None:
        self._manifest, self._parts = manifest, [part.result.runnable() for part in found.parts]
        defaults = {value.name: value.constant for value in original.inputs}
        self.inputs = [Value(name=value.name).learn(value) for value in found.inputs]
        for value in self.inputs:
            value.constant = defaults[value.name]
        self.outputs = manifests.names(manifest["outputs"])
        self.fed: list[list[Feeds]] = [[] for _ in self._parts]

    @property
    def engine(self) -> str:
        return REFERENCE if any(p.engine == REFERENCE for p in self._parts) else ONNXRUNTIME

    @property
    def rejection(self) -> RunFailure | None:
        return next(filter(None, (part.rejection for part in self._parts)), None)

    def load(self) -> object:
        return [part.load() for part in self._parts]

    def run(self, feeds: Feeds) -> list[Any]:
        def recording(part: Runnable, fed: list[Feeds]) -> Run:
            def run(given: Feeds) -> list[Any]:
                fed.append(given)
                return part.run(given)

            return run

        runs = list(map(recording, self._parts, self.fed))
        results = run_parts(self._manifest, runs, feeds)
        return [results[name] for name in self.outputs]

    def steps(self) -> list[Step]:
        return [step for part in self._parts for step in part.steps()]

    def types(self, feeds: Feeds) -> dict[str, Value]:
        found: dict[str, Value] = {}
        for part, given in self._in_turn(feeds):
            found |= part.types(given)
        return found

    def capture(
        self, tensors: Collection[str], feeds: Feeds, known: Feeds | None = None
    ) -> dict[str, Any]:
        assert known is None, "only an original is given another model's values"
        found: dict[str, Any] = {}
        for part, given in self._in_turn(feeds):
            found |= part.capture([s.tensor for s in part.steps() if s.tensor in tensors], given)
        return found

    def _in_turn(self, feeds: Feeds) -> Iterator[tuple[Runnable, Feeds]]:
        """Each part, with what it reads."""
        made = dict(feeds)
        for part in self._parts:
            given = {v.name: made[v.name] for v in part.inputs if v.name and v.name in made}
            yield part, given
            made |= zip(part.outputs, part.run(given))


def samples_of_parts(
    original: Runnable, found: Partition, manifest: manifests.Manifest, options: Options
) -> list[list[Feeds]]:
    """What each part reads when the chain runs. Nothing, where it does not."""
    chain = _ChainRunnable(found, manifest, original)
    whole = ModelCheck(original, chain, chain.inputs, constant_arrays(found.pinned))
    with contextlib.suppress(RunFailure):
        for feeds, _ in whole.references(options.inputs):
            chain.run(feeds)
    return chain.fed


def check(
    original: Runnable, found: Partition, manifest: manifests.Manifest, options: Options
) -> Verification:
    """Raises VerificationError. What could not be checked becomes a warning."""
    checked, chain = Verification(), _ChainRunnable(found, manifest, original)
    replacements = [r for part in found.parts if part.fitting for r in part.fitting.replacements]
    types = {v.element for part in found.parts for n in part.graph.nodes for v in n.results}
    whole = ModelCheck(
        original,
        chain,
        chain.inputs,
        constant_arrays(found.pinned),
        stated=sum(item.lowering.error * len(item.nodes) for item in replacements),
        coarsest=agreement.tolerance(types),
        progress=options.progress,
        real=options.inputs is not None,
        max_error=options.max_error,
    )
    try:
        checked.whole = whole.compare(whole.references(options.inputs))
        checked.diagnostics += checked.whole.diagnostics
    except RunFailure as failure:
        checked.diagnostics.append(ModelNotRun(f"the chain was not checked: {failure}."))
    return checked


def on_devices(
    original: OnnxRunnable,
    found: Partition,
    manifest: manifests.Manifest,
    runs: Sequence[Run],
    options: Options,
) -> Assessment:
    """The chain against the original, with `runs` for the accelerator's parts. Raises RunFailure.

    A part may be right alone, and the next may multiply its rounding.
    """
    own, constants = iter(runs), constant_arrays(found.pinned)
    each = [next(own) if part.fitting else part.result.runnable().run for part in found.parts]
    inner = {step.tensor for step in original.steps()}

    def made(feeds: Feeds) -> Feeds:
        tensors = dict(feeds)
        for part, run in zip(manifest["parts"], each):
            read = (name for name in manifests.names(part["inputs"]) if name in tensors)
            tensors |= zip(manifests.names(part["outputs"]), run({n: tensors[n] for n in read}))
        return tensors

    def capture(tensors: Collection[str], feeds: Feeds) -> dict[str, Any]:
        known = {name: array for name, array in made(feeds).items() if name in inner}
        return known | original.capture([n for n in tensors if n not in known], feeds, known)

    inputs = _ChainRunnable(found, manifest, original).inputs
    whole = ModelCheck(original, original, inputs, constants, max_error=options.max_error)
    truths = whole.truths(whole.references(options.inputs))
    chained = ((t._replace(feeds=t.feeds | constants), made(t.feeds)) for t in truths)
    assessment = Assessment(whole, capture, nearness(options.max_error))
    results = ((truth, [got[name] for name in original.outputs]) for truth, got in chained)
    assessment.measure(results, options.max_error)
    return assessment
