"""One split from end to end: partition, check, write."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from decompose.errors import DecomposeError
from decompose.files import make_folder, replacing, writable_folder
from decompose.formats.base import Document
from decompose.formats.onnx import files
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir import schema
from decompose.ir.value import Value
from decompose.options import Options
from decompose.runtime.session import Feeds
from decompose.targets.target import Rules
from decompose.tools.repair.loop import Loop, Piece
from decompose.tools.split import manifest as manifests
from decompose.tools.split.chain import Chain
from decompose.tools.split.checking import check, samples_of_parts
from decompose.tools.split.parts import Partition, partition
from decompose.tools.split.stages import is_untyped
from decompose.verify.verification import Verification


def run(
    source: Document,
    target: Any,
    options: Options,
    output: str | os.PathLike[str],
    loop: Loop | None = None,
) -> tuple[Chain, Verification]:
    rules, folder = Rules(target), writable_folder(output)
    if not isinstance(source, OnnxDocument):
        raise DecomposeError(f"only ONNX models are split, and {source.label} is not one")
    if options.max_detections or options.max_candidates:
        raise DecomposeError(
            "a split runs NMS on the CPU, with its own number of rows. To put it on the"
            " accelerator, rewrite with --partial --max-detections first and split the result."
        )
    if (folder / manifests.NAME).exists():
        manifests.read(folder)  # another program's file of this name must not be replaced
    original = source.runnable()
    optional = {value.name for value in original.inputs if value.is_constant}

    def build(narrower: Rules) -> tuple[Partition, list[Piece]]:
        parts = partition(source, narrower, options)
        described = manifests.describe(parts, source.label, rules.name, optional)
        return parts, list(_pieces(parts, samples_of_parts(original, parts, described, options)))

    repaired = loop and loop.run(rules, build)
    if repaired and repaired.error:
        raise repaired.error
    found = repaired.product if repaired else partition(source, rules, options)
    manifest = manifests.describe(found, source.label, rules.name, optional)
    written = {(folder / entry["file"]).resolve() for entry in manifest["parts"]}
    if source.path in written:
        raise DecomposeError(f"a part would overwrite {source.label}: name another folder")
    if passed := sorted(name for name in original.outputs if name in optional):
        raise DecomposeError(f"the output {passed[0]!r} is an input with a default: remove one")
    checked = check(original, found, manifest, options) if options.verify else Verification()
    if not any(part.fitting for part in found.parts):
        checked.warnings.append(f"no node can run on {rules.name}: all are on the CPU.")
    if undeclared := next(_undeclared(found, rules.facts.static_shapes), None):
        checked.warnings.append(
            f"{undeclared.name!r} comes from an unknown operator as {undeclared!r}, so all that"
            " reads it is on the CPU. Declare its type and shape in the model's value_info."
        )
    manifest["check"] = checked.whole and dataclasses.asdict(checked.whole)
    if repaired and repaired.check:
        checked.warnings += repaired.check.warnings
        manifest["findings"] = list(map(dataclasses.asdict, repaired.findings))
        manifest["on_toolchain"] = dataclasses.asdict(repaired.check)
    manifest["warnings"] = checked.warnings
    _save(found, manifest, folder)
    return Chain(folder), checked


def _pieces(found: Partition, samples: list[list[Feeds]]) -> Iterator[Piece]:
    for part, fed in zip(found.parts, samples):
        if part.fitting:
            model = files.with_data_loaded(part.result.model, part.result.folder, shared=False)
            yield Piece(model, Options(inputs=fed or None), part.fitting.replacements)


def _undeclared(found: Partition, static_shapes: bool) -> Iterator[Value]:
    confined = [node for part in found.parts for node in part.reasons]
    read = {value for node in confined for value in node.operands}
    for value in (v for node in confined if not schema.schema_of(node.op) for v in node.results):
        if value in read and (is_untyped(value) or (static_shapes and not value.is_static)):
            yield value


def _save(found: Partition, manifest: manifests.Manifest, folder: Path) -> None:
    """The manifest goes first and comes last, so that none ever lists parts of two splits."""
    make_folder(folder)
    (folder / manifests.NAME).unlink(missing_ok=True)
    for part, entry in zip(found.parts, manifest["parts"]):
        part.result.save(folder / entry["file"])
    with replacing(folder / manifests.NAME) as file:
        file.write(json.dumps(manifest, indent=2).encode() + b"\n")
