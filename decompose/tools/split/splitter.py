"""One split from end to end: the driver's loop over the parts, then the whole chain."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path

from decompose.device.assessment import Assessment
from decompose.device.judgement import Candidate
from decompose.diagnostics import LeftUnlowered, NoRealSamples
from decompose.driver import Job
from decompose.errors import AccuracyError, DecomposeError
from decompose.files import Outputs, writable_folder
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir import schema
from decompose.ir.value import Value
from decompose.options import Options
from decompose.report import text
from decompose.report.report import as_data
from decompose.runtime.child import Refused
from decompose.runtime.session import RunFailure
from decompose.targets.target import Rules
from decompose.tools.split import manifest as manifests
from decompose.tools.split.chain import Chain
from decompose.tools.split.checking import check, on_devices, samples_of_parts
from decompose.tools.split.parts import Partition, partition
from decompose.tools.split.stages import is_untyped
from decompose.verify.accuracy import percent
from decompose.verify.models import how_to_accept
from decompose.verify.verification import Original, Verification

_MANIFEST = "the manifest"


def split(job: Job) -> tuple[Chain, list[str]]:
    """Also what was checked and found, as lines of text."""
    source, options = job.source, job.options
    if options.output is None:
        raise DecomposeError("a split is written to a folder: name it with output=")
    if not isinstance(source, OnnxDocument):
        raise DecomposeError(f"only ONNX models are split, and {source.label} is not one")
    if options.max_detections or options.max_candidates:
        raise DecomposeError(
            "a split runs NMS on the CPU, with its own number of rows. To put it on the"
            " accelerator, rewrite with --partial --max-detections first and split the result."
        )
    folder = writable_folder(options.output)
    if job.outputs.claim(folder / manifests.NAME, _MANIFEST, within=folder).exists():
        manifests.read(folder)  # another program's file of this name must not be replaced
    original = source.runnable()
    optional = {value.name for value in original.inputs if value.is_constant}
    if passed := sorted(name for name in original.outputs if name in optional):
        raise DecomposeError(f"the output {passed[0]!r} is an input with a default: remove one")

    def build(rules: Rules, own: Options) -> tuple[Partition, list[Candidate]]:
        found = partition(source, rules, own)
        if not (options.verify or job.toolchain):
            return found, []
        described = manifests.describe(found, source.label, rules.name, optional)
        samples, real = samples_of_parts(original, found, described, own), own.inputs is not None
        return found, [
            Candidate(
                Original(part.source, fed or None, real), part.fitting, part.result, part.result
            )
            for part, fed in zip(found.parts, samples)
            if part.fitting
        ]

    with job.running():
        best = job.settle(build)
        manifest = manifests.describe(best.product, source.label, job.rules.name, optional)
        whole = (
            check(original, best.product, manifest, options) if options.verify else Verification()
        )
        diagnostics = [*whole.diagnostics, *_left_on_the_cpu(best.product, job.rules)]
        files = [part["file"] for part in manifest["parts"] if part["device"] != manifests.CPU]
        runs = [run for item in best.judged if (run := item.device.comparison) and run.samples]
        worst, chain = max(runs, key=lambda run: (run.error, run.samples), default=None), None
        if worst:
            with contextlib.suppress(RunFailure, Refused):
                parts = [item.device.results for item in best.judged]
                chain = on_devices(original, best.product, manifest, parts, options)
                worst = dataclasses.replace(worst, error=chain.error)
        for file, item in zip(files, best.judged):
            own = [*item.candidate.fitting.notes.diagnostics, *item.checked.diagnostics]
            # The chain's outputs decide. A part's own error only tells where the harm is done.
            harmless = chain and chain.error <= options.max_error
            with contextlib.suppress(*[AccuracyError] * bool(harmless)):
                own += item.device.conclude()
            diagnostics += [type(said)(f"{file}: {said}") for said in own]
        if worst and chain and chain.error > options.max_error:
            diagnostics.append(_too_far_off(chain, worst.engine, options))
        job.warn(diagnostics)
        lines = [text.comparison(whole.whole)] if whole.whole else []
        lines += [f"Found: {text.finding(item)}" for item in best.findings]
        lines += [text.on_device(worst)] if worst else []
        more: dict[str, object] = {
            "check": whole.whole,
            "warnings": [*map(str, diagnostics)],
            "diagnostics": diagnostics,
        }
        more |= {"findings": best.findings, "on_toolchain": worst} if job.toolchain else {}
        job.save_target(best.findings)
        _save(best.product, manifest | as_data(more), folder, job.outputs)
    return Chain(folder), lines + text.warnings(diagnostics)


def _too_far_off(chain: Assessment, device: str, options: Options) -> NoRealSamples:
    """Raises AccuracyError, if the samples are real."""
    off = "wrong" if math.isinf(chain.error) else f"off by {percent(chain.error)}"
    said = f"with the accelerator's parts in {device}, the output {chain.worst()[0]!r} is {off}."
    if options.inputs is None:
        return NoRealSamples(f"on generated inputs, {said} Pass real ones with inputs= (--inputs).")
    advice = "A later part multiplies an earlier one's rounding: keep more nodes on the CPU."
    raise AccuracyError(f"{said}\n  {advice} {how_to_accept(chain.error)}", error=chain.error)


def _left_on_the_cpu(found: Partition, rules: Rules) -> Iterator[LeftUnlowered]:
    if not any(part.fitting for part in found.parts):
        yield LeftUnlowered(f"no node can run on {rules.name}: all are on the CPU.")
    if undeclared := next(_undeclared(found, rules.facts.static_shapes), None):
        yield LeftUnlowered(
            f"{undeclared.name!r} comes from an unknown operator as {undeclared!r}, so all that"
            " reads it is on the CPU. Declare its type and shape in the model's value_info."
        )


def _undeclared(found: Partition, static_shapes: bool) -> Iterator[Value]:
    confined = [node for part in found.parts for node in part.reasons]
    read = {value for node in confined for value in node.operands}
    for value in (v for node in confined if not schema.schema_of(node.op) for v in node.results):
        if value in read and (is_untyped(value) or (static_shapes and not value.is_static)):
            yield value


def _save(found: Partition, manifest: manifests.Manifest, folder: Path, outputs: Outputs) -> None:
    """The manifest goes first and comes last, so that not even a kill mixes two splits."""
    outputs.make_folder(folder)
    outputs.remove(folder / manifests.NAME)
    for part, entry in zip(found.parts, manifest["parts"]):
        part.result.save(folder / entry["file"], outputs, "a part")
    outputs.write(folder / manifests.NAME, _MANIFEST, json.dumps(manifest, indent=2) + "\n")
