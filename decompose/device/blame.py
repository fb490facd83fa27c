"""Following the damage of an output back to the first node at fault."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import numpy as np

from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir import dtypes
from decompose.runtime.batches import batches
from decompose.runtime.session import Feeds
from decompose.verify import accuracy


@dataclasses.dataclass
class Blame:
    """`held` names the device's value of a tensor or a constant, where that has another name."""

    exact: OnnxRunnable
    device: OnnxRunnable
    held: Mapping[str, str]
    feeds: Feeds
    limit: float
    largest: float

    def __post_init__(self) -> None:
        theirs = {step.tensor for step in self.device.steps()}
        self._steps = {s.tensor: s for s in self.exact.steps() if s.tensor in theirs}
        self._varying = set(self.feeds)
        for name, step in self._steps.items():
            self._varying.update([name] * (not self._varying.isdisjoint(step.reads)))
        self._damages: dict[str, str | None] = {}

    def of(self, output: str) -> tuple[str | None, str]:
        """The node's name, and a sentence on what goes wrong there. Raises RunFailure."""
        self._look_at([output])
        cause = self._cause(output)
        step = self._steps.get(cause)
        subject = f"the result of {step.op} {step.node!r}" if step else f"the input {cause!r}"
        text = f"{subject} {self._damages[cause] or 'is off'}."
        for name in self._read_by(cause):
            if name not in self._varying and self._damages[name]:
                text += f" The node reads the constant {name!r}, which {self._damages[name]}."
                break
        return step.node if step else None, text

    def _cause(self, name: str) -> str:
        """Each time to the earliest source. Damage that heals on the way is not to blame."""
        order = {name: index for index, name in enumerate(self._steps) if name in self._varying}
        types, depth = self.exact.types(self.feeds), 4
        while True:
            read = self._read_by(name)
            while not self._damages.keys() >= set(read):
                ahead = [n for n in self._ancestors(read, depth) if n not in self._damages]
                self._look_at(next(batches(ahead, lambda n: [n], types))[0])
                depth *= 2  # each capture loads the model anew
            if not (spoilt := [n for n in read if n in order and self._damages[n]]):
                return name
            name = min(spoilt, key=order.__getitem__)

    def _read_by(self, name: str) -> list[str]:
        reads = self._steps[name].reads if name in self._steps and name in self._varying else ()
        return [n for n in reads if n in self._steps or (n in self.held and n not in self.feeds)]

    def _ancestors(self, names: list[str], depth: int) -> list[str]:
        """The nearest first."""
        found, layer = dict.fromkeys(names), names
        for _ in range(depth):
            reads = (read for name in layer for read in self._read_by(name))
            if not (layer := [read for read in dict.fromkeys(reads) if read not in found]):
                break
            found |= dict.fromkeys(layer)
        return list(found)

    def _look_at(self, names: list[str]) -> None:
        twins = {name: self.held.get(name, name) for name in names}
        exact = self.exact.capture(twins, self.feeds)
        theirs = self.device.capture(list(twins.values()), self.feeds)
        self._damages |= {n: self._damage(exact[n], theirs[twin]) for n, twin in twins.items()}

    def _damage(self, want: np.ndarray, got: np.ndarray) -> str | None:
        """One wrong index among many is enough to spoil what follows."""
        if not isinstance(want, np.ndarray):
            return None
        if want.dtype == np.float16 and np.isinf(want).any():
            return "overflows"  # onnxruntime holds it in float32 until someone looks at it
        limit = self.limit if dtypes.is_float(want.dtype) else 0
        harmed = accuracy.distance(want, got).share > limit
        return accuracy.damage(want, got, self.largest) if harmed else None
