"""A float model as a quantiser meets it: named nodes, stored constants, and ranges on samples."""

from __future__ import annotations

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir.arrays import to_array
from decompose.ir.naming import Namespace
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.ordering import in_running_order, names_read
from decompose.options import Progress
from decompose.quantise.extents import Extent
from decompose.runtime.batches import batches
from decompose.runtime.session import Feeds

_FEW_WEIGHTS = 256


class Network:
    """It takes `model` over. Raises RunFailure if that does not run on a sample."""

    def __init__(
        self, model: onnx.ModelProto, samples: Sequence[Feeds], progress: Progress
    ) -> None:
        _name_nodes_and_store_constants(model.graph)
        _fold_betas(model.graph)
        self.model, self.samples, self.runnable = model, samples, OnnxRunnable(model)
        self.nodes = in_order(model.graph)
        self.outputs = [info.name for info in model.graph.output]
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.readers: dict[str, list[onnx.NodeProto]] = collections.defaultdict(list)
        for node in self.nodes:
            for name in names_read(node):
                self.readers[name].append(node)
        self.types = self.runnable.types(samples[0])
        self.dtypes: dict[str, np.dtype] = {}
        self.extents: dict[str, Extent] = {}  # of every float32 tensor
        for name, array in self._arrays(progress):
            if isinstance(array, np.ndarray):
                self.dtypes[name] = array.dtype
                if array.dtype == np.float32:
                    self.extents[name] = self.extents.get(name, Extent()).including(array)

    def _arrays(self, progress: Progress) -> Iterator[tuple[str, object]]:
        yield from ((name, to_array(t)) for name, t in self.constants.items())
        yield from (item for sample in self.samples for item in sample.items())
        for tensors in progress(self.in_batches(self.types), "calibrating"):
            for arrays in outputs_of(self.runnable.part(tensors), self.samples):
                yield from zip(tensors, arrays)

    def in_batches(self, tensors: Collection[str]) -> list[list[str]]:
        return [names for _, names in batches(tensors, lambda name: [name], self.types)]

    def floats(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self.extents]

    def sources(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        return [self.producers[name] for name in names_read(node) if name in self.producers]

    def following(self, nodes: Iterable[onnx.NodeProto]) -> set[str]:
        """Their results, and all that is computed from those."""
        found = {name for node in nodes for name in node.output}
        for node in self.nodes if found else ():
            found.update(() if found.isdisjoint(names_read(node)) else node.output)
        return found

    @functools.cached_property
    def sizes(self) -> set[str]:
        """The tensors that follow from shapes and constants alone."""
        found: set[str] = set()
        for node in self.nodes:
            varying = {name for name in node.input if name and name not in self.constants}
            if has(node.op_type, Trait.READS_SHAPE) or (varying and varying <= found):
                found.update(node.output)
        return found

    def has_weights(self, node: onnx.NodeProto) -> bool:
        """Whether it is one of the layers that quantising is for."""
        stored = (self.constants[name] for name in node.input if name in self.constants)
        many = any(np.prod(tensor.dims) > _FEW_WEIGHTS for tensor in stored)
        return many and info_of(node.op_type).products is not None

    @functools.cached_property
    def computing(self) -> list[onnx.NodeProto]:
        """The nodes that compute on floats. A Cast is how those get in and out."""
        return [
            node
            for node in self.nodes
            if self.floats([*node.input, *node.output])
            and not has(node.op_type, Trait.CASTS | Trait.READS_SHAPE)
        ]


def in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Each node after those that it or its bodies read."""
    ahead, nodes = {name for node in graph.node for name in node.output}, []
    for node, _ in in_running_order(graph.node, lambda name: name not in ahead):
        ahead.difference_update(node.output)
        nodes.append(node)
    return nodes


def outputs_of(model: OnnxRunnable, samples: Sequence[Feeds]) -> Iterator[list[np.ndarray]]:
    read = {value.name for value in model.inputs}
    return (
        model.run({name: sample[name] for name in sample if name in read}) for sample in samples
    )


def _name_nodes_and_store_constants(graph: onnx.GraphProto) -> None:
    """Quantisers know nodes by name, and take only initializers for weights."""
    names, seen = Namespace(node.name for node in graph.node), {""}
    outputs = {info.name for info in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        tensors = [item.t for item in node.attribute if item.HasField("t")]
        if node.op_type == "Constant" and tensors and node.output[0] not in outputs:
            graph.initializer.add().CopyFrom(tensors[0])
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]
    for node in graph.node:
        if node.name in seen:
            node.name = names.fresh(node.name or next(filter(None, node.output)))
        seen.add(node.name)


def _fold_betas(graph: onnx.GraphProto) -> None:
    """onnxruntime's quantiser sets a Gemm's beta to 1, and leaves its bias as it was."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    names = Namespace([*stored, *(name for node in graph.node for name in node.output)])
    for node in graph.node:
        bias = stored.get(node.input[2]) if node.op_type == "Gemm" and node.input[2:] else None
        for beta in (item for item in node.attribute if item.name == "beta" and item.f != 1):
            if bias is not None and bias.data_type == onnx.TensorProto.FLOAT:
                node.input[2] = names.fresh(bias.name)
                scaled = np.asarray(to_array(bias) * np.float32(beta.f))
                graph.initializer.append(numpy_helper.from_array(scaled, node.input[2]))
                beta.f = 1
