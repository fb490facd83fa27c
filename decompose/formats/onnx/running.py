"""Running ONNX models for the check, whole or opened up."""

from __future__ import annotations

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import helper

from decompose.formats.onnx.sound_kernels import with_sound_kernels
from decompose.ir import arrays, dtypes, schema
from decompose.ir.naming import Namespace
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.ordering import in_running_order, names_read
from decompose.ir.value import Value
from decompose.runtime.runnable import Step
from decompose.runtime.session import ONNXRUNTIME, REFERENCE, Feeds, RunFailure, Session
from decompose.weights.lightening import lightened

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

    def __init__(self, model: onnx.ModelProto, first: str = ONNXRUNTIME) -> None:
        (self._model, self._weights), self._first = lightened(model), first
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
                value.constant = Value.of(arrays.to_array(stored[info.name])).constant
            values.append(value)
        return values

    @property
    def outputs(self) -> list[str]:
        return [info.name for info in self._model.graph.output]

    @property
    def engine(self) -> str:
        return self._first if self.lacking is None else REFERENCE

    @property
    def rejection(self) -> RunFailure | None:
        return None if self.lacking is None or _is_gap(self.lacking) else self.lacking

    @property
    def proto(self) -> onnx.ModelProto:
        """Its stubs last as long as this does."""
        return self._model

    def sibling(self, model: onnx.ModelProto) -> OnnxRunnable:
        """Another model for the same engine."""
        return OnnxRunnable(model, self._first)

    def in_reference(self) -> OnnxRunnable:
        """The same model, for onnx.reference alone."""
        return OnnxRunnable(self._model, REFERENCE)

    def load(self) -> Session:
        if self._unloadable:
            raise self._unloadable
        if self._session is None:
            try:
                self._session = Session(self.engine, self._serialised(), self._weights)
            except RunFailure as failure:
                self._unloadable = self.lacking
                self.lacking = self.lacking or failure
                return self.load()
        return self._session

    def run(self, feeds: Feeds) -> list[Any]:
        session = self.load()
        try:
            return session.run(self._as_declared(feeds))
        except RunFailure as failure:
            if self.lacking or not _is_gap(failure):
                raise
            self.lacking, self._session = failure, None
        return self.run(feeds)

    def _as_declared(self, feeds: Feeds) -> Feeds:
        """A rewrite may narrow a float64 input or give a scalar an axis. Samples serve both."""
        feeds = dict(feeds)
        for info in self._model.graph.input:
            if isinstance(array := feeds.get(info.name), np.ndarray):
                value = schema.typed_value(info.type)
                if {value.dims, array.shape} == {(), (1,)}:
                    array = array.reshape(value.shape)
                retyped = {str(value.element), str(array.dtype)} == {"float32", "float64"}
                feeds[info.name] = array.astype(value.dtype) if retyped else array
        return feeds

    def steps(self) -> list[Step]:
        return self._steps

    @functools.cached_property
    def _steps(self) -> list[Step]:
        graph, steps = self._model.graph, []
        made = {name for node in graph.node for name in node.output}
        for node, _ in in_running_order(graph.node, lambda name: name not in made):
            made.difference_update(node.output)
            about = node.op_type, node.name or node.output[0], tuple(names_read(node))
            random = self._draws_random(node)
            steps += [Step(name, *about, random) for name in node.output if name]
        return steps

    def _draws_random(self, node: onnx.NodeProto) -> bool:
        if has(node.op_type, Trait.RANDOM):
            switch = info_of(node.op_type).random_if
            return switch is None or any(node.input[switch : switch + 1])
        called = (
            f for f in self._model.functions if (f.domain, f.name) == (node.domain, node.op_type)
        )
        bodies: list[Any] = [*(attribute.g for attribute in node.attribute), *called]
        return any(self._draws_random(inner) for body in bodies for inner in body.node)

    def types(self, feeds: Feeds) -> dict[str, Value]:
        declared = self._declared_types()
        tensors = [s.tensor for s in self._steps if declared[s.tensor].container is None]
        shapes = self._observing(tensors, "Shape").run_on(feeds)
        return {n: Value(declared[n].element, tuple(s.tolist())) for n, s in zip(tensors, shapes)}

    def extents(self, samples: Iterable[Feeds]) -> Iterator[dict[str, tuple[float, float]]]:
        """For each sample, the least and the greatest value of each float that a node gives."""
        declared = self._declared_types()
        floats = [s.tensor for s in self._steps if declared[s.tensor].element in ("f2", "f4")]
        observing = self._observing(floats, "ReduceMin", "ReduceMax")
        for feeds in samples if floats else ():
            ends = [float(end.item()) for end in observing.run(feeds)]
            yield dict(zip(floats, zip(ends[::2], ends[1::2])))

    def _observing(self, tensors: Sequence[str], *ops: str) -> OnnxRunnable:
        """Its outputs are these operators on each tensor, which is freed at once."""
        model, names = onnx.ModelProto(), Namespace(_all_names(self._model.graph))
        model.CopyFrom(self._model)
        del model.graph.node[:], model.graph.output[:]
        results = {tensor: [names.fresh(op) for op in ops] for tensor in tensors}
        for node in self._model.graph.node:
            model.graph.node.append(node)
            for name in node.output:
                for op, result in zip(ops, results.get(name, ())):
                    model.graph.node.append(helper.make_node(op, [name], [result]))
        model.graph.output.extend(onnx.ValueInfoProto(name=n) for r in results.values() for n in r)
        return self.sibling(model)

    def _declared_types(self) -> dict[str, Value]:
        try:
            graph = onnx.shape_inference.infer_shapes(self._model).graph
        except onnx.shape_inference.InferenceError:
            graph = self._model.graph
        typed = {i.name: schema.typed_value(i.type) for i in (*graph.value_info, *graph.output)}
        return collections.defaultdict(Value, typed)

    def capture(
        self, tensors: Collection[str], feeds: Feeds, known: Feeds | None = None
    ) -> dict[str, Any]:
        types = {name: Value(array.dtype, array.shape) for name, array in (known or {}).items()}
        results = self.part(tensors, types).run_on(feeds | (known or {}))
        return dict(zip(dict.fromkeys(tensors), results))

    def part(self, tensors: Collection[str], known: Mapping[str, Value] = {}) -> OnnxRunnable:
        """A model whose outputs are these tensors. The `known` ones become inputs."""
        return self.sibling(_part_for(self._model, tensors, known))

    def run_on(self, arrays: Feeds) -> list[Any]:
        """On those of the arrays that it reads."""
        read = [info.name for info in self._model.graph.input if info.name in arrays]
        return self.run({name: arrays[name] for name in read}) if self._model.graph.output else []

    def _serialised(self) -> bytes:
        try:
            return with_sound_kernels(self._model).SerializeToString()
        except (ValueError, EncodeError) as error:
            raise RunFailure("it is over 2 GB in tensors that have no raw_data") from error


def _all_names(graph: onnx.GraphProto) -> set[str]:
    names = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
    for node in graph.node:
        names.update(node.output, *(_all_names(a.g) for a in node.attribute if a.HasField("g")))
    return names


def _part_for(
    source: onnx.ModelProto, wanted: Collection[str], known: Mapping[str, Value]
) -> onnx.ModelProto:
    """Only the nodes and weights that give `wanted`, with the `known` tensors as inputs."""
    whole, names = source.graph, Namespace(_all_names(source.graph))
    producers = {name: index for index, node in enumerate(whole.node) for name in node.output}
    needed, read, pending = set(), set(), [producers[n] for n in wanted if n in producers]
    while pending:
        if (index := pending.pop()) not in needed:
            needed.add(index)
            read.update(reads := names_read(whole.node[index]))
            pending += [producers[n] for n in reads if n in producers and n not in known]
    read.update(name for name in wanted if name not in producers)
    model = onnx.ModelProto(
        ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions
    )
    graph, own = model.graph, {name: names.fresh(name) for name in known}
    graph.name = whole.name
    for index in sorted(needed):
        graph.node.append(node := whole.node[index])
        graph.node[-1].output[:] = [own.get(name, name) for name in node.output]
    graph.input.extend(info for info in whole.input if info.name in read)
    graph.input.extend(
        helper.make_tensor_value_info(name, dtypes.to_code(value.dtype), value.dims)
        for name, value in known.items()
        if name in read
    )
    for tensor in (tensor for tensor in whole.initializer if tensor.name in read):
        graph.initializer.add().CopyFrom(tensor)
    graph.sparse_initializer.extend(t for t in whole.sparse_initializer if t.values.name in read)
    graph.output.extend(onnx.ValueInfoProto(name=own.get(n, n)) for n in dict.fromkeys(wanted))
    return model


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
