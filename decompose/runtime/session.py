"""Running a model in a child process. Each thread has a child of its own."""

from __future__ import annotations

import contextlib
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
from decompose.runtime.mapping import Files
from decompose.weights.stubs import Weight

TIMEOUT_SECONDS = 600  # for loading one model, or for one run
ONNXRUNTIME, REFERENCE = "onnxruntime", "onnx.reference"
TENSORFLOW, OPTIMISING_TENSORFLOW = "TensorFlow", "TensorFlow with its optimiser"
Feeds = dict[str, np.ndarray]

_ROOM, _LEAST_ROOM = 1.5, 1 << 26  # for mapped weights: over the largest model's, and in bytes
_UNPOOLED = {"MALLOC_MMAP_THRESHOLD_": "1000000"}  # or glibc keeps the copies of rounded weights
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
        self.child = Child("engines", variables=_UNPOOLED)
        self.files = Files()
        self.loaded: dict[int, int] = {}  # the bytes that each maps, the one longest unused first
        self.released: list[int] = []

    def ask(self, *request: Any) -> list[Any]:
        released = [self.released.pop() for _ in range(len(self.released))]
        for handle in released:
            self.loaded.pop(handle, None)
        return ask(self.child, released, *request)

    def make_room(self, size: int) -> None:
        """Each model maps its weights anew. One is loaded again if it is needed after all."""
        live = {handle: n for handle, n in self.loaded.items() if n and handle not in self.released}
        sizes = [size, *live.values()]
        excess = sum(sizes) - max(_LEAST_ROOM, _ROOM * max(sizes))
        for handle, mapped in live.items():
            if excess > 0:
                self.released.append(handle)
                excess -= mapped


def release_weights() -> None:
    """At the end of a call, so that this thread keeps no weights and no file open."""
    if engines := vars(_local).get("engines"):
        mapping = [handle for handle, mapped in engines.loaded.items() if mapped]
        engines.released += mapping
        if mapping and engines.child.is_usable:
            with contextlib.suppress(RunFailure):
                engines.ask(None, None, None)
        engines.files.close()


def _engines(engine: str = ONNXRUNTIME) -> _Engines:
    """TensorFlow settles on its kernels once in a process, so its defaults need another child."""
    child = "optimising" if engine == OPTIMISING_TENSORFLOW else "engines"
    children: dict[str, _Engines] = vars(_local)
    if child not in children or not children[child].child.is_usable:
        children[child] = _Engines()
    return children[child]


class Session:
    """One model, loaded in one engine. `weights` are those of its stubs. Raises RunFailure."""

    def __init__(self, engine: str, model: bytes, weights: Sequence[Weight] = ()) -> None:
        self.engine, self._model, self._weights = engine, model, weights
        self._handle = next(_handles)
        self._loaded()

    def run(self, feeds: Feeds) -> list[Any]:
        return self._loaded().ask(self._handle, None, feeds)

    def _loaded(self) -> _Engines:
        if (size := (engines := _engines(self.engine)).loaded.pop(self._handle, None)) is None:
            source = engines.files.mapped(self._model) if self._weights else (self._model, None)
            engines.make_room(size := sum(map(len, self._weights)))
            engines.ask(self._handle, (self.engine, *source), None)
            weakref.finalize(self, engines.released.append, self._handle)
        engines.loaded[self._handle] = size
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
