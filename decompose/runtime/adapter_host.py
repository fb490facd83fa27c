"""The service that holds one toolchain. See `server.py`.

Arrays travel as plain values, because pickles of numpy 2 do not load in numpy 1.
"""

from __future__ import annotations

import functools
import runpy
from collections.abc import Callable
from typing import Any

import numpy as np


def packed(array: Any) -> tuple[str, tuple[int, ...], bytes]:
    array = np.asarray(array)
    if array.dtype.kind not in "biuf" or array.dtype.isbuiltin == 2:
        raise TypeError(f"a tensor of {array.dtype} cannot be exchanged with a toolchain")
    return array.dtype.str, array.shape, array.tobytes()


def unpacked(parts: tuple[str, tuple[int, ...], bytes]) -> np.ndarray:
    return np.frombuffer(parts[2], parts[0]).reshape(parts[1]).copy()


def _answer(adapter: dict[str, Any], option: str, request: Any) -> Any:
    if request is None:
        return adapter["version"](option)
    if isinstance(request, str):
        return adapter["estimate"](request, option)
    model, feeds, names = request
    results = adapter["run"](model, {k: unpacked(v) for k, v in feeds.items()}, names, option)
    return None if results is None else [packed(result) for result in results]


def service(adapter_path: str, option: str) -> Callable[[Any], Any]:
    return functools.partial(_answer, runpy.run_path(adapter_path), option)
