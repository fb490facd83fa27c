"""The manifest of a split model. docs/guides/ways-out.md describes it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from decompose.errors import DecomposeError, gist
from decompose.ir import schema
from decompose.ir.value import Value
from decompose.tools.split.parts import Part, Partition

FORMAT = 1
NAME = "manifest.json"
CPU, ACCELERATOR = "cpu", "accelerator"
Manifest = dict[str, Any]


def describe(found: Partition, model: str, target: str, optional: set[str | None]) -> Manifest:
    """`optional` names the inputs that have a default."""
    return {
        "format": FORMAT,
        "model": model,
        "target": target,
        "inputs": [_tensor(v) | {"optional": v.name in optional} for v in found.inputs],
        "outputs": list(map(_tensor, found.outputs)),
        "parts": [_part(index, part) for index, part in enumerate(found.parts)],
    }


def _part(index: int, part: Part) -> dict[str, Any]:
    device = ACCELERATOR if part.fitting else CPU
    groups: dict[tuple[str, str], list[str]] = {}
    for node, reason in part.reasons.items():
        groups.setdefault((schema.plain(node.op), reason), []).append(node.label)
    return {
        "file": f"part{index}.{device}.onnx",
        "device": device,
        "nodes": len(part.graph.nodes),
        "inputs": list(map(_tensor, part.graph.inputs)),
        "outputs": list(map(_tensor, part.graph.outputs)),
        "reasons": [
            {"op": op, "nodes": names, "reason": why} for (op, why), names in groups.items()
        ],
    }


def _tensor(value: Value) -> dict[str, Any]:
    sized = value.is_static and value.element is not None and value.element.kind != "O"
    return {
        "name": value.name,
        "type": None if value.element is None else str(value.element),
        "shape": None if value.dims is None else list(value.dims),
        "bytes": value.known_bytes if sized else None,
    }


def read(folder: Path) -> Manifest:
    path = folder / NAME
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] != FORMAT:
            raise DecomposeError(
                f"{path} has format {manifest['format']!r}, and this release reads {FORMAT}."
                " Upgrade decompose, or split the model again."
            )
        _validate(manifest)
    except OSError as error:
        raise DecomposeError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise DecomposeError(f"{path} is not a manifest of parts: {gist(error)}") from error
    return manifest


def _validate(manifest: Manifest) -> None:
    known = set(names(manifest["inputs"]))
    for part in manifest["parts"]:
        if Path(part["file"]).name != part["file"]:
            raise ValueError(f"the part {part['file']!r} is not in its folder")
        if part["device"] not in (CPU, ACCELERATOR):
            raise ValueError(f"it names the device {part['device']!r}")
        if missing := set(names(part["inputs"])) - known:
            raise ValueError(f"nothing before {part['file']} gives {min(missing)!r}")
        known.update(names(part["outputs"]))
    if missing := set(names(manifest["outputs"])) - known:
        raise ValueError(f"no part gives {min(missing)!r}")


def names(tensors: list[dict[str, Any]]) -> list[str]:
    return [tensor["name"] for tensor in tensors]


def summary(manifest: Manifest) -> Iterator[str]:
    parts = manifest["parts"]
    count = _counted(len(parts), "part")
    yield f"{manifest['model']} runs on {manifest['target']} and the CPU in {count}:"
    for part in parts:
        sizes = [tensor["bytes"] for tensor in part["outputs"]]
        size = "" if None in sizes else f" ({sum(sizes):,} bytes)"
        nodes, tensors = _counted(part["nodes"], "node"), _counted(len(sizes), "tensor")
        yield f"  {part['file']}: {nodes}, giving {tensors}{size}"
        for group in part["reasons"][:1]:  # the first cause usually leads to the others
            others = sum(len(item["nodes"]) for item in part["reasons"]) - 1
            more = f" The manifest has the reasons for {others:,} more." if others else ""
            yield f"    {group['op']} {group['nodes'][0]!r}: {group['reason']}.{more}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
