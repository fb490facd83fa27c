"""Running a model in a child process. Each thread has a child of its own."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from decompose.errors import gist

TIMEOUT_SECONDS = 600  # for loading one model, or for one run
ONNXRUNTIME, REFERENCE = "onnxruntime", "onnx.reference"
Feeds = dict[str, np.ndarray]

_local = threading.local()
_handles = itertools.count()


class RunFailure(Exception):
    """The engine could not load the model, or could not run it on these inputs."""


class Child:
    """A process that runs `script` and answers its requests."""

    def __init__(self, script: Path) -> None:
        self.owner = os.getpid()
        self.loaded: set[int] = set()
        self.released: list[int] = []
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        self.stop = weakref.finalize(self, _stop, self.process, self.owner)

    def ask(self, *request: Any) -> list[Any]:
        assert self.process.stdin and self.process.stdout
        released = [self.released.pop() for _ in range(len(self.released))]
        self.loaded.difference_update(released)
        watchdog = threading.Timer(TIMEOUT_SECONDS, self.process.kill)
        watchdog.start()
        try:
            pickle.dump((released, *request), self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()
            reply = pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            self.stop()
            raise RunFailure(f"it crashed, or ran for over {TIMEOUT_SECONDS} seconds") from error
        except BaseException:
            self.stop()  # its reply would otherwise answer the next request
            raise
        finally:
            watchdog.cancel()
        if isinstance(reply, str):
            raise RunFailure(gist(reply))
        return reply


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError), process:
            process.kill()


def _child() -> Child:
    child = getattr(_local, "child", None)
    if child is None or child.owner != os.getpid() or child.process.poll() is not None:
        child = _local.child = Child(Path(__file__).with_name("worker.py"))
    return child


class Session:
    """One model, loaded in one engine. Raises RunFailure."""

    def __init__(self, engine: str, model: bytes, folder: str | None = None) -> None:
        self.engine = engine
        self._source, self._handle = (engine, model, folder), next(_handles)
        self._loaded()

    def run(self, feeds: Feeds) -> list[Any]:
        return self._loaded().ask(self._handle, None, feeds)

    def _loaded(self) -> Child:
        if self._handle not in (child := _child()).loaded:
            child.ask(self._handle, self._source, None)
            child.loaded.add(self._handle)
            weakref.finalize(self, child.released.append, self._handle)
        return child
