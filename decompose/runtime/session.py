"""Running a model in a child process. Each thread has a child of its own."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from decompose.ir import dtypes
from decompose.runtime.child import Child, Refused

TIMEOUT_SECONDS = 600  # for loading one model, or for one run
ONNXRUNTIME, REFERENCE = "onnxruntime", "onnx.reference"
TENSORFLOW, OPTIMISING_TENSORFLOW = "TensorFlow", "TensorFlow with its optimiser"
Feeds = dict[str, np.ndarray]

_local = threading.local()
_handles = itertools.count()


class RunFailure(Exception):
    """The engine could not load the model, or could not run it on these inputs."""


def ask(child: Child, *request: Any) -> list[Any]:
    try:
        return child.ask(request, TIMEOUT_SECONDS)
    except Refused as error:
        raise RunFailure(str(error)) from None


class _Engines:
    """One thread's child, and the models that it holds."""

    def __init__(self) -> None:
        self.child = Child("engines")
        self.loaded: set[int] = set()
        self.released: list[int] = []

    def ask(self, *request: Any) -> list[Any]:
        released = [self.released.pop() for _ in range(len(self.released))]
        self.loaded.difference_update(released)
        return ask(self.child, released, *request)


def _engines(engine: str = ONNXRUNTIME) -> _Engines:
    """TensorFlow settles on its kernels once in a process, so its defaults need another child."""
    child = "optimising" if engine == OPTIMISING_TENSORFLOW else "engines"
    children: dict[str, _Engines] = vars(_local)
    if child not in children or not children[child].child.is_usable:
        children[child] = _Engines()
    return children[child]


class Session:
    """One model, loaded in one engine. Raises RunFailure."""

    def __init__(self, engine: str, model: bytes, folder: str | None = None) -> None:
        self.engine = engine
        self._source, self._handle = (engine, model, folder), next(_handles)
        self._loaded()

    def run(self, feeds: Feeds) -> list[Any]:
        return self._loaded().ask(self._handle, None, feeds)

    def _loaded(self) -> _Engines:
        if self._handle not in (engines := _engines(self.engine)).loaded:
            engines.ask(self._handle, self._source, None)
            engines.loaded.add(self._handle)
            weakref.finalize(self, engines.released.append, self._handle)
        return engines


def run_node(op: str, inputs: Sequence[np.ndarray | None], **attributes: Any) -> np.ndarray:
    """The result of one standard operator at opset 18, in onnxruntime."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    feeds = {name: np.asarray(array) for name, array in zip(names, inputs) if name}
    given = [
        helper.make_tensor_value_info(n, dtypes.to_code(a.dtype), None) for n, a in feeds.items()
    ]
    node = helper.make_node(op, names, ["y"], **attributes)
    graph = helper.make_graph([node], op, given, [onnx.ValueInfoProto(name="y")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    return Session(ONNXRUNTIME, model.SerializeToString()).run(feeds)[0]
