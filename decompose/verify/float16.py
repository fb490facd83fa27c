"""Whether a model survives a device that computes in float16, and where it first does not."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx

from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir.op_info import Trait, has
from decompose.ir.ordering import names_read
from decompose.runtime.batches import batches
from decompose.runtime.runnable import Runnable
from decompose.runtime.session import Feeds, RunFailure
from decompose.targets.files import Facts
from decompose.verify import agreement
from decompose.verify.device_model import DeviceModel
from decompose.verify.reordering import is_reordering

LIMIT = 5e-2  # root-mean-square error as a share of the tensor's own; for integers, the share wrong
_LARGEST = float(np.finfo(np.float16).max)
_IEEE = Facts(computes_in_float16=True)
_PREFIX = "in float16, which the target computes in,"
_TIES = " Its inputs are within rounding, but nearly equal values change places."


def float16_warnings(model: Runnable, samples: Iterable[Feeds], facts: Facts = _IEEE) -> list[str]:
    """What goes wrong on the first sample on which anything does."""
    try:
        if not isinstance(model, OnnxRunnable):
            raise RunFailure("that is done only for ONNX models")
        simulation = _Simulation(model, facts)
        return next(filter(None, map(simulation.warnings, samples)), [])
    except (RunFailure, onnx.shape_inference.InferenceError) as failure:
        return [f"float16 was not simulated: {failure}."]


@dataclasses.dataclass(frozen=True)
class Pair:
    """One tensor as the model declares it, and as the device computes it."""

    exact: Any
    rounded: Any
    limit: float = LIMIT

    @property
    def is_reordered(self) -> bool:
        """Whether the same values are there, as when two detections of equal score swap rows."""
        if not isinstance(self.exact, np.ndarray):
            return True
        return is_reordering(
            self.exact, self.rounded, lambda a, b: not Pair(a, b, self.limit).damage, LIMIT
        )

    @property
    def trace_of_damage(self) -> str | None:
        """One wrong index among many is enough to spoil what follows."""
        arrays = isinstance(self.exact, np.ndarray) and not agreement.is_float_array(self.exact)
        if self.damage or not arrays or not (wrong := np.count_nonzero(self.exact != self.rounded)):
            return self.damage or _overflow_as_declared(self.exact)
        return f"differs in {wrong:,} of its {self.exact.size:,} values"

    @property
    def damage(self) -> str | None:
        """Worded to follow the tensor's name. None if it is within the limit."""
        want, got = self.exact, self.rounded
        if not isinstance(want, np.ndarray) or not want.size + got.size:
            return None
        if want.shape != got.shape:
            return f"has the shape {list(got.shape)}, not {list(want.shape)}"
        if not agreement.is_float_array(want):
            share = float(np.mean(want != got))
            return f"differs in {share:.0%} of its values" if share > self.limit else None
        finite = np.isfinite(want)
        want, got = want[finite].astype(np.float64), got[finite].astype(np.float64)
        if np.isnan(got).any():
            return "becomes NaN"
        if np.isinf(got).any():
            size = np.abs(want[np.isinf(got)]).max()
            return f"overflows (it reaches {size:.3g})" if size > _LARGEST else "becomes infinite"
        error, size = np.linalg.norm(got - want), np.linalg.norm(want)
        if error <= self.limit * (size or np.sqrt(want.size)):
            return None
        if not got.any():
            return f"becomes 0 (it is at most {np.abs(want).max():.3g})"
        return f"is off by {error / size:.0%}" if size else "is no longer 0"


def _overflow_as_declared(tensor: Any) -> str | None:
    """onnxruntime holds a declared float16 tensor in float32 until someone looks at it."""
    half = isinstance(tensor, np.ndarray) and tensor.dtype == np.float16
    return "overflows" if half and np.isinf(tensor).any() else None


class _Simulation:
    def __init__(self, exact: OnnxRunnable, facts: Facts) -> None:
        self._exact, self._half = exact, DeviceModel(exact.proto, facts)
        self._rounded = exact.sibling(self._half.model)

    def warnings(self, feeds: Feeds) -> list[str]:
        names, results = self._exact.outputs, self._rounded.run(feeds)
        outputs = dict(zip(names, map(Pair, self._exact.run(feeds), results)))
        found = []
        if spoilt := next((name for name, pair in outputs.items() if pair.damage), None):
            damages = {spoilt: outputs[spoilt].damage}
            cause = self._cause(spoilt, damages, feeds)
            if not (self._ranks(cause) and all(pair.is_reordered for pair in outputs.values())):
                found.append(self._explained(cause, spoilt, damages))
        return found

    def _explained(self, cause: str, output: str, damages: dict[str, str | None]) -> str:
        text = f"{_PREFIX} {self._label(cause)} {damages[cause]}"
        text += "." if cause == output else f", and so the output {output!r} {damages[output]}."
        for name in self._read_by(cause):
            if name in self._half.constants and damages[name]:
                return f"{text} The node reads the constant {name!r}, which {damages[name]}."
        return text + _TIES * self._ranks(cause)

    def _ranks(self, name: str) -> bool:
        return name in self._half.producers and has(self._half.producers[name].op_type, Trait.RANKS)

    def _cause(self, output: str, damages: dict[str, str | None], feeds: Feeds) -> str:
        """Follow damage back from the output, each time to its earliest source. Fills in `damages`.

        Damage that heals on the way, such as in a tiny correction term, is not to blame.
        """
        order = {name: index for index, name in enumerate(self._half.producers)}
        types, name, depth = self._exact.types(feeds), output, 4
        while True:
            read = self._read_by(name)
            while not damages.keys() >= set(read):
                ahead = [n for n in self._ancestors(read, depth) if n not in damages]
                damages |= self._damages(next(batches(ahead, lambda n: [n], types))[0], feeds)
                depth *= 2  # each capture loads the model anew
            if not (spoilt := [source for source in read if source in order and damages[source]]):
                return name
            name = min(spoilt, key=order.__getitem__)

    def _read_by(self, name: str) -> list[str]:
        """The results and the constants from which this tensor is computed."""
        producers, constants = self._half.producers, self._half.constants
        read = names_read(producers[name]) if name in producers else []
        return [name for name in read if name in producers or name in constants]

    def _ancestors(self, names: list[str], depth: int) -> list[str]:
        """The nearest first."""
        found, layer = dict.fromkeys(names), names
        for _ in range(depth):
            reads = (read for name in layer for read in self._read_by(name))
            if not (layer := [read for read in dict.fromkeys(reads) if read not in found]):
                break
            found |= dict.fromkeys(layer)
        return list(found)

    def _damages(self, names: list[str], feeds: Feeds) -> dict[str, str | None]:
        twins = {name: self._half.constants.get(name, name) for name in names}
        exact = self._exact.capture(twins, feeds)
        rounded = self._rounded.capture(list(twins.values()), feeds)
        return {n: Pair(exact[n], rounded[twin]).trace_of_damage for n, twin in twins.items()}

    def _label(self, name: str) -> str:
        if node := self._half.producers.get(name):
            return f"the result of {node.op_type} {node.name or name!r}"
        return f"the input {name!r}"
