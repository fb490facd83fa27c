"""Running ONNX models for the check, whole or opened up."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import helper, numpy_helper

from decompose.graph import dtypes, schema
from decompose.graph.naming import Namespace
from decompose.graph.value import Value
from decompose.running.runnable import Step
from decompose.running.runtime import ONNXRUNTIME, REFERENCE, Feeds, RunFailure, Session
from decompose.running.sound_kernels import with_sound_kernels

# How onnxruntime words a gap of its own, as opposed to a fault of the model.
_LACKS = (
    "NOT_IMPLEMENTED",
    "Numpy_type",
    "No corresponding Numpy type",
    "not supported",
    "Unsupported",
    "official support for domain",
)


def _is_gap(failure: RunFailure) -> bool:
    return any(sign in str(failure) for sign in _LACKS)


class OnnxRunnable:
    """onnx.reference stands in where onnxruntime lacks something, and never overrules it."""

    def __init__(self, model: onnx.ModelProto, folder: str | None = None) -> None:
        self._model, self._folder = model, folder
        self._session: Session | None = None
        self._unloadable: RunFailure | None = None
        self.lacking: RunFailure | None = None  # why onnxruntime is not the engine

    @functools.cached_property
    def inputs(self) -> list[Value]:
        stored = {tensor.name: tensor for tensor in self._model.graph.initializer}
        values = []
        for info in self._model.graph.input:
            value = schema.typed_value(info.type, info.name)
            if info.name in stored and self._model.ir_version < 4:
                continue
            if info.name in stored:
                tensor = onnx.TensorProto.FromString(stored[info.name].SerializeToString())
                value.constant = Value.of(
                    numpy_helper.to_array(tensor, self._folder or "")
                ).constant
            values.append(value)
        return values

    @property
    def outputs(self) -> list[str]:
        return [info.name for info in self._model.graph.output]

    @property
    def engine(self) -> str:
        return ONNXRUNTIME if self.lacking is None else REFERENCE

    @property
    def rejection(self) -> RunFailure | None:
        return None if self.lacking is None or _is_gap(self.lacking) else self.lacking

    @property
    def proto(self) -> onnx.ModelProto:
        return self._model

    def sibling(self, model: onnx.ModelProto) -> OnnxRunnable:
        """Another model that reads the same external data."""
        return OnnxRunnable(model, self._folder)

    def load(self) -> Session:
        if self._unloadable:
            raise self._unloadable
        if self._session is None:
            try:
                self._session = Session(self.engine, self._serialised(), self._folder)
            except RunFailure as failure:
                self._unloadable = self.lacking
                self.lacking = self.lacking or failure
                return self.load()
        return self._session

    def run(self, feeds: Feeds) -> list[Any]:
        session = self.load()
        try:
            return session.run(feeds)
        except RunFailure as failure:
            if self.lacking or not _is_gap(failure):
                raise
            self.lacking, self._session = failure, None
        return self.run(feeds)

    def steps(self) -> list[Step]:
        nodes = self._model.graph.node
        return [Step(t, n.op_type, n.name or n.output[0]) for n in nodes for t in n.output if t]

    def capture(self, tensors: Collection[str], feeds: Feeds) -> dict[str, Any]:
        model = self._copy()
        wanted = [name for name in tensors if name not in self.outputs]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
        return dict(zip(self.outputs + wanted, OnnxRunnable(model, self._folder).run(feeds)))

    def replay(self, known: Feeds, feeds: Feeds) -> dict[str, Any]:
        model, names = self._copy(), Namespace(step.tensor for step in self.steps())
        graph, own = model.graph, {name: names.fresh(name) for name in known}
        for node in graph.node:
            node.output[:] = [own.get(name, name) for name in node.output]
        wanted = list(dict.fromkeys((*known, *self.outputs)))
        del graph.output[:], graph.value_info[:]
        graph.output.extend(onnx.ValueInfoProto(name=own.get(name, name)) for name in wanted)
        graph.input.extend(
            helper.make_tensor_value_info(name, dtypes.to_code(array.dtype), array.shape)
            for name, array in known.items()
        )
        return dict(zip(wanted, OnnxRunnable(model, self._folder).run(feeds | known)))

    def _copy(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        return model

    def _serialised(self) -> bytes:
        try:
            return with_sound_kernels(self._model).SerializeToString()
        except (ValueError, EncodeError) as error:
            raise RunFailure(
                "it is over 2 GB: pass the path of a model with external data"
            ) from error


def with_float16_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnxruntime keeps float32 between float16 nodes, unless two Identity nodes part them."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    half = dtypes.to_code(np.float16)
    halves = {info.name for info in graph.value_info if info.type.tensor_type.elem_type == half}
    given = [info.name for info in graph.input] + [tensor.name for tensor in graph.initializer]
    names = Namespace([*given, *(name for node in graph.node for name in node.output)])
    del model.graph.node[:]
    for node in graph.node:
        model.graph.node.append(node)
        outputs = model.graph.node[-1].output
        for index, name in enumerate(node.output):
            if name in halves:
                outputs[index], rounded = names.fresh(name), names.fresh(name)
                model.graph.node.append(helper.make_node("Identity", [outputs[index]], [rounded]))
                model.graph.node.append(helper.make_node("Identity", [rounded], [name]))
    return model
