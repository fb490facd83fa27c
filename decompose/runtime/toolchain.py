"""Running models on a toolchain, in one child process that is replaced when it dies or hangs."""

from __future__ import annotations

import dataclasses
import math
import os
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from typing_extensions import Self

from decompose.errors import DecomposeError, gist, unknown
from decompose.runtime import adapter_host
from decompose.runtime.child import Child, Crashed, Refused
from decompose.targets import vendors
from decompose.weights.writing import in_a_file

TIMEOUT_SECONDS = 600.0
_LEAST_SECONDS, _SECONDS_PER_NODE, _SECONDS_PER_WEIGHT = 60, 0.25, 2e-6  # four times the usual
_START_SECONDS = 300.0
_NO_TELEMETRY = {"DO_NOT_TRACK": "1"}


@dataclasses.dataclass(frozen=True)
class Estimate:
    """What a compiler says of a model. Each tells only some of these."""

    cycles: int | None = None
    unpriced: int = 0  # operators that `cycles` leaves out
    layers: int | None = None
    on_cpu: Sequence[str] = ()  # the kind of each layer that falls to the CPU

    @property
    def weight(self) -> int:
        """What is to be kept low."""
        return len(self.on_cpu) if self.cycles is None else self.cycles


class Toolchain:
    """`name` is an adapter with its option, such as 'htp', 'openvino:GPU' or 'command:...'."""

    def __init__(
        self,
        name: str,
        python: str | None = None,
        timeout: float | None = None,
        float16: bool = False,
    ) -> None:
        if not isinstance(name, str):
            raise DecomposeError(f"a toolchain is named by a string such as 'htp', not {name!r}")
        self.spec = name
        adapter, _, self._option = name.partition(":")
        self.name = adapter.lower()
        if self.name not in vendors.adapters():
            raise unknown("toolchain", adapter, vendors.adapters())
        if timeout is not None and not 0 < timeout < threading.TIMEOUT_MAX:
            raise DecomposeError(f"the timeout is a positive number of seconds, not {timeout}")
        self.traits = vendors.traits_of(self.name)
        self.traits = dataclasses.replace(self.traits, float16=float16 or self.traits.float16)
        self._variable = f"{self.name.upper()}_PYTHON"
        self._python = python or os.environ.get(self._variable) or sys.executable
        self.timeout, self._is_limited = timeout or TIMEOUT_SECONDS, timeout is not None
        self._child: Child | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="decompose-")
        self._version = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()
        self._scratch.cleanup()

    @property
    def version(self) -> str:
        self._start()
        return self._version

    def run(
        self, model: onnx.ModelProto, feeds: Mapping[str, np.ndarray], timeout: float = 0
    ) -> list[np.ndarray] | None:
        """The outputs, or None from a command that only converts. Raises Refused or Crashed."""
        child = self._start()
        try:
            packed = {
                i.name: adapter_host.packed(feeds[i.name])
                for i in model.graph.input
                if i.name in feeds
            }
        except TypeError as error:
            raise Refused(str(error)) from None
        with in_a_file(model, self._scratch.name) as path:
            names = [info.name for info in model.graph.output]
            results = child.ask((path, packed, names), timeout or self._patience(model))
        if results is None and not self.traits.only_converts(self._option):
            raise Refused("it gives no outputs")
        return None if results is None else [adapter_host.unpacked(result) for result in results]

    def require_estimates(self) -> None:
        if not self.traits.estimates:
            able = [name for name in vendors.adapters() if vendors.traits_of(name).estimates]
            raise DecomposeError(f"{self.name} tells no costs, as {' and '.join(able)} do")

    def estimate(self, model: onnx.ModelProto) -> Estimate:
        """Raises Refused or Crashed."""
        self.require_estimates()
        with in_a_file(model, self._scratch.name) as path:
            return Estimate(**self._start().ask(path, self._patience(model)))

    def _patience(self, model: onnx.ModelProto) -> float:
        """Unless the caller set a limit, a build that is known to hang gets one by its size."""
        if self._is_limited or not self.traits.may_hang:
            return self.timeout
        weights = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
        nodes = len(model.graph.node)
        return round(_LEAST_SECONDS + _SECONDS_PER_NODE * nodes + _SECONDS_PER_WEIGHT * weights)

    def _start(self) -> Child:
        if self._child is not None and self._child.is_usable:
            return self._child
        arguments = [str(vendors.adapters()[self.name]), self._option]
        variables = _NO_TELEMETRY | {"TMPDIR": self._scratch.name}
        try:
            self._child = Child("adapter_host", arguments, self._python, variables)
            self._version = self._child.ask(None, _START_SECONDS)
            return self._child
        except (OSError, Refused) as error:
            self._stop()
            message = f"{self.name} does not start in {self._python}: {gist(error)}."
            if isinstance(error, Crashed) or "No module named" in message:
                message += (
                    f" Install it with `pip install numpy {self.traits.packages}`, or name an"
                    f" interpreter that has it with --python or {self._variable}."
                )
            raise DecomposeError(message) from None

    def _stop(self) -> None:
        if self._child is not None:
            self._child.stop()
