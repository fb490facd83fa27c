"""Which of onnxruntime's providers only emulate their device here."""

from __future__ import annotations

import platform

_NATIVE_MACHINES = {"QNNExecutionProvider": ("aarch64", "arm64")}


def is_emulated(provider: str) -> bool:
    native = _NATIVE_MACHINES.get(provider)
    return native is not None and platform.machine().lower() not in native
