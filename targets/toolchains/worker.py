"""The child process that holds one toolchain. Requests and replies are pickled.

Arrays travel as plain values, because pickles of numpy 2 do not load in numpy 1.
"""

from __future__ import annotations

import os
import pickle
import runpy
import sys
import warnings
from typing import Any

import numpy as np

PROTOCOL = 4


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
    model, feeds, names = request
    results = adapter["run"](model, {k: unpacked(v) for k, v in feeds.items()}, names, option)
    return None if results is None else [packed(result) for result in results]


def _serve(adapter_path: str, option: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not reach the pipe
    warnings.simplefilter("ignore")
    adapter = runpy.run_path(adapter_path)
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = "done", _answer(adapter, option, request)
        except ChildProcessError as error:
            reply = "crashed", str(error)
        except Exception as error:
            reply = "refused", str(error) or type(error).__name__
        pickle.dump(reply, replies, PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
