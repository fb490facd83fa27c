"""TensorFlow in the child process."""

from __future__ import annotations

import importlib.util
from typing import Any

from decompose.runtime.session import OPTIMISING_TENSORFLOW, TENSORFLOW, RunFailure, Session

NOT_INSTALLED = "TensorFlow is not installed (pip install 'onnx-decompose[tensorflow]')"


def is_installed() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def session(graph: bytes, optimised: bool = False) -> Session:
    """Raises RunFailure."""
    if not is_installed():
        raise RunFailure(NOT_INSTALLED)
    return Session(OPTIMISING_TENSORFLOW if optimised else TENSORFLOW, graph)


def ask(loaded: Session, **request: Any) -> list[Any]:
    """`runtime/engines.py` lists what a request may hold."""
    return loaded.run(request)
