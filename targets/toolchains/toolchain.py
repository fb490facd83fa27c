"""Running models on a toolchain, in one child process that is replaced when it dies or hangs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx

from decompose.errors import DecomposeError, gist, unknown
from decompose.targets.toolchains import worker

TIMEOUT_SECONDS = 600.0
LATE = "no answer"  # how the message of a timeout begins
_START_SECONDS = 300.0
_FOLDER = Path(__file__).parent
_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


@dataclasses.dataclass(frozen=True)
class Traits:
    packages: str = ""  # what to install
    float16: bool = False  # it computes in float16 whatever the model says
    drops_unit_axes: bool = False  # a result of shape [1, 3] comes back as [3]


TRAITS = {
    "command": Traits(),
    "htp": Traits("onnxruntime-qnn", float16=True),
    "ncnn": Traits("ncnn pnnx", drops_unit_axes=True),
    "onnxruntime": Traits("onnxruntime"),
    "opencv": Traits("opencv-python-headless"),
    "openvino": Traits("openvino"),
}


class Refused(Exception):
    """The toolchain reported an error."""


class Crashed(Refused):
    """The toolchain died, or did not answer in time."""


class Toolchain:
    """`name` is an adapter with its option, such as 'htp', 'openvino:GPU' or 'command:...'."""

    def __init__(
        self, name: str, python: str | None = None, timeout: float = TIMEOUT_SECONDS
    ) -> None:
        adapter, _, self._option = name.partition(":")
        self.name = adapter.lower()
        if self.name not in TRAITS:
            raise unknown("toolchain", adapter, TRAITS)
        if not 0 < timeout < threading.TIMEOUT_MAX:
            raise DecomposeError(f"the timeout is a positive number of seconds, not {timeout}")
        self.traits = TRAITS[self.name]
        self._python, self._timeout = python or sys.executable, timeout
        self._process: subprocess.Popen[bytes] | None = None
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
        self, model: onnx.ModelProto, feeds: Mapping[str, np.ndarray]
    ) -> list[np.ndarray] | None:
        """The outputs, or None from a command that only converts. Raises Refused or Crashed."""
        self._start()
        try:
            packed = {
                i.name: worker.packed(feeds[i.name]) for i in model.graph.input if i.name in feeds
            }
        except TypeError as error:
            raise Refused(str(error)) from None
        with tempfile.TemporaryDirectory(dir=self._scratch.name) as folder:
            path = os.path.join(folder, "model.onnx")
            onnx.save(model, path)
            names = [info.name for info in model.graph.output]
            results = self._ask((path, packed, names), self._timeout)
        return None if results is None else [worker.unpacked(result) for result in results]

    def _start(self) -> None:
        if self._process is not None:
            return
        adapter = _FOLDER / f"on_{self.name}.py"
        try:
            self._process = subprocess.Popen(
                [self._python, str(_FOLDER / "worker.py"), str(adapter), self._option],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | _NO_TELEMETRY | {"TMPDIR": self._scratch.name},
                start_new_session=True,  # so that a hung converter dies with it
            )
            self._version = self._ask(None, _START_SECONDS)
        except (OSError, Refused) as error:
            self._stop()
            message = f"{self.name} does not start in {self._python}: {gist(error)}."
            if isinstance(error, Crashed) or "No module named" in message:
                message += (
                    f" Install it with `pip install numpy {self.traits.packages}`, or name an"
                    " interpreter that has it with --python."
                )
            raise DecomposeError(message) from None

    def _ask(self, request: Any, timeout: float) -> Any:
        process, late = self._process, threading.Event()
        assert process and process.stdin and process.stdout
        watchdog = threading.Timer(timeout, functools.partial(_kill, process, late))
        watchdog.start()
        try:
            pickle.dump(request, process.stdin, worker.PROTOCOL)
            process.stdin.flush()
            status, reply = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._stop()
            died = f"it died with exit status {process.returncode}"
            raise Crashed(f"{LATE} in {timeout:g} seconds" if late.is_set() else died) from None
        except BaseException:
            self._stop()  # its reply would otherwise answer the next request
            raise
        finally:
            watchdog.cancel()
        if status != "done":
            raise (Crashed if status == "crashed" else Refused)(gist(reply))
        return reply

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(OSError), process:
                _kill(process, threading.Event())


def _kill(process: subprocess.Popen[bytes], killed: threading.Event) -> None:
    killed.set()
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
