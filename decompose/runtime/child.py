"""A child process that answers requests, so that a crash or a hang costs only one of them."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from decompose.errors import gist
from decompose.runtime.server import PROTOCOL

LATE = "no answer"  # how the message of a timeout begins
_HERE = Path(__file__).parent


class Refused(Exception):
    """The child reported an error."""


class Crashed(Refused):
    """The child died, or did not answer in time."""


class Child:
    """`service` names a module of this package whose `service(*arguments)` gives what answers.

    Without `python` it runs in this interpreter, and sees the packages that this process sees.
    """

    def __init__(
        self,
        service: str,
        arguments: Sequence[str] = (),
        python: str | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        paths = {} if python else {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
        scripts = [str(_HERE / f"{name}.py") for name in ("server", service)]
        self._owner = os.getpid()
        self.process = subprocess.Popen(
            [python or sys.executable, *scripts, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **paths, **(variables or {})},
            start_new_session=True,  # so that a hung converter dies with it
        )
        self.stop = weakref.finalize(self, _stop, self.process, self._owner)

    @property
    def is_usable(self) -> bool:
        """A fork must not share its parent's child."""
        return self._owner == os.getpid() and self.process.poll() is None

    def ask(self, request: Any, timeout: float) -> Any:
        process, late = self.process, threading.Event()
        assert process.stdin and process.stdout
        watchdog = threading.Timer(timeout, functools.partial(_kill, process, late))
        watchdog.start()
        try:
            pickle.dump(request, process.stdin, PROTOCOL)
            process.stdin.flush()
            status, reply = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.stop()
            died = f"it crashed with exit status {process.returncode}"
            raise Crashed(f"{LATE} in {timeout:g} seconds" if late.is_set() else died) from None
        except BaseException:
            self.stop()  # its reply would otherwise answer the next request
            raise
        finally:
            watchdog.cancel()
        if status != "done":
            raise (Crashed if status == "crashed" else Refused)(gist(reply))
        return reply


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError), process:
            _kill(process, threading.Event())


def _kill(process: subprocess.Popen[bytes], killed: threading.Event) -> None:
    killed.set()
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        else:
            os.killpg(process.pid, signal.SIGKILL)
