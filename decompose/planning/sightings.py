"""The infinities and NaN that the samples, or the model's constants, bring to its nodes."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from decompose.errors import DecomposeError
from decompose.ir import dtypes
from decompose.ir.node import Node
from decompose.ir.value import NotFinite, Value
from decompose.options import Samples
from decompose.runtime import samples
from decompose.runtime.batches import batches
from decompose.runtime.runnable import Runnable
from decompose.runtime.session import Feeds, RunFailure

LARGEST_READ = 1 << 22  # elements; a larger constant is a weight, and no mask


class Sightings:
    def __init__(self) -> None:
        self._seen: dict[str | None, NotFinite] = {}

    def at(self, node: Node) -> NotFinite:
        return max(map(self._of, node.operands), default=NotFinite.NEVER)

    def _of(self, value: Value) -> NotFinite:
        if value.is_constant and dtypes.is_float(value.element):
            return _worst(value.value) if value.known_elements <= LARGEST_READ else NotFinite.NEVER
        return self._seen.get(value.name, NotFinite.NEVER)

    def watch(
        self,
        nodes: Collection[Node],
        model: Runnable,
        inputs: Sequence[Value],
        given: Samples | None,
        constants: Feeds,
    ) -> None:
        """Run the model, to see what these nodes read. What fails here is for the check to tell."""
        read = {v.name: v for node in nodes for v in node.operands if dtypes.is_float(v.element)}
        inner = {s.tensor: read[s.tensor] for s in model.steps() if s.tensor in read}
        with contextlib.suppress(RunFailure, DecomposeError):
            if given is None:
                every = [samples.generated(inputs, lambda x: model.run(x | constants), 1)[0][0]]
            else:
                every = samples.given(given, inputs, constants)
            for feeds in every:
                self._note(feeds)
                for _, names in batches(inner, lambda name: [name], inner):
                    self._note(model.capture(names, feeds | constants))

    def _note(self, arrays: Feeds) -> None:
        for name, array in arrays.items():
            self._seen[name] = max(_worst(array), self._seen.get(name, NotFinite.NEVER))


def _worst(array: Any) -> NotFinite:
    if not isinstance(array, np.ndarray) or not dtypes.is_float(array.dtype):
        return NotFinite.NEVER
    if np.isfinite(array).all():
        return NotFinite.NEVER
    return NotFinite.NAN if np.isnan(array).any() else NotFinite.INFINITY
