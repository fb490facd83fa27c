"""Running the parts of a split model one after another."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from decompose.errors import DecomposeError, unknown
from decompose.runtime.runner import onnxruntime_session
from decompose.tools.split import manifest as manifests

Run = Callable[[dict[str, Any]], Sequence[Any]]
Loader = Callable[[Path], Run]


class Chain:
    """The parts that `decompose.split` wrote to `folder`.

    `accelerator` and `cpu` load one part's file. They return a function from its inputs, by name,
    to the list of its outputs. Both default to onnxruntime on the CPU.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        accelerator: Loader | None = None,
        cpu: Loader | None = None,
    ) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self.manifest = manifests.read(self._folder)
        self._loaders = {manifests.ACCELERATOR: accelerator, manifests.CPU: cpu}
        self._runs: list[Run] | None = None

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The model's outputs by name. The first call loads the parts."""
        declared = self.manifest["inputs"]
        for name in inputs.keys() - manifests.names(declared):
            raise unknown("input", str(name), manifests.names(declared))
        for tensor in declared:
            if tensor["name"] not in inputs and not tensor.get("optional"):
                raise DecomposeError(f"the input {tensor['name']!r} is missing")
        if self._runs is None:
            self._runs = [
                (self._loaders[part["device"]] or _onnxruntime)(self._folder / part["file"])
                for part in self.manifest["parts"]
            ]
        return run_parts(self.manifest, self._runs, inputs)

    def __str__(self) -> str:
        return "\n".join(manifests.summary(self.manifest))


def run_parts(
    manifest: manifests.Manifest, runs: Sequence[Run], inputs: Mapping[str, Any]
) -> dict[str, Any]:
    tensors, outputs = dict(inputs), manifests.names(manifest["outputs"])
    reads = [manifests.names(part["inputs"]) for part in manifest["parts"]]
    last_reader = {name: index for index, names in enumerate(reads) for name in names}
    for index, (part, run) in enumerate(zip(manifest["parts"], runs)):
        results = run({name: tensors[name] for name in reads[index] if name in tensors})
        if len(results) != len(names := manifests.names(part["outputs"])):
            raise DecomposeError(f"{part['file']} gave {len(results)} outputs, not {len(names)}")
        tensors = {
            k: v for k, v in tensors.items() if k in outputs or last_reader.get(k, 0) > index
        }
        tensors.update(zip(names, results))
    return {name: tensors[name] for name in outputs}


def _onnxruntime(path: Path) -> Run:
    session = onnxruntime_session(path)
    return lambda feeds: session.run(None, feeds)
