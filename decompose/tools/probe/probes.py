"""A probe: a model of one node, with that node as a target's limits would see it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable

import numpy as np
import onnx

from decompose.device.verdicts import Trial
from decompose.errors import DecomposeError, Refusal
from decompose.formats.onnx.dialect import OnnxDialect
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir import dtypes, schema
from decompose.ir.conditions import Conditions
from decompose.ir.node import Graph, Node
from decompose.passes.infer_types import infer_graph
from decompose.planning.registry import Registry
from decompose.planning.tracing import Tracer
from decompose.targets.target import Rules

EXACT_INTEGERS = 2**24  # some toolchains compute integers in float32


@dataclasses.dataclass(frozen=True, eq=False)
class Probe:
    trial: Trial
    node: Node
    opset: int  # of the node's domain

    @property
    def op(self) -> str:
        return schema.plain(self.node.op)

    @property
    def changes_nothing(self) -> bool:
        data = next(iter(self.trial.feeds.values()), None)
        return data is not None and all(
            result.dtype == data.dtype and np.array_equal(result, data, dtypes.is_float(data.dtype))
            for result in self.trial.expected
        )

    @property
    def form(self) -> Hashable:
        """Equal for probes that differ only in the values that they are fed."""
        return self.opset, self.node.signature

    @property
    def is_finite(self) -> bool:
        stored = [value.value for value in self.node.operands if value.is_constant]
        arrays = (*self.trial.feeds.values(), *self.trial.expected, *stored)
        return all(np.isfinite(array).all() for array in arrays if dtypes.is_float(array.dtype))

    @classmethod
    def of(cls, trial: Trial) -> Probe | None:
        """None unless the model is one valid node."""
        document = OnnxDocument(trial.model)
        if len(trial.model.graph.node) != 1 or (graph := read(document)) is None:
            return None
        for value in graph.inputs:
            array = trial.feeds.get(value.name or "")
            if array is not None and array.dtype.kind in "iu" and array.size:
                value.bounds = int(array.min()), int(array.max())
        node = graph.nodes[0]
        return cls(trial, node, document.opsets[schema.parts(node.op)[0]])


@functools.cache
def _everything() -> Rules:
    return Rules(schema.standard_ops())


@functools.cache
def _registry() -> Registry:
    return Registry()


def read(document: OnnxDocument) -> Graph | None:
    inference = Tracer(_registry(), Conditions(False, approximate=False)).inference
    try:
        graph = document.read(_everything())
        return (
            None if infer_graph(graph, inference, open_branches=False) or not graph.nodes else graph
        )
    except (DecomposeError, Refusal):
        return None


def at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto | None:
    """The same nodes at another opset, if it can say them."""
    document = OnnxDocument(model)
    if (graph := read(document)) is None:
        return None
    dialect = OnnxDialect(_everything(), document.opsets | {"": opset}, checkable_only=False)
    if any(map(dialect.why_illegal, graph.walk())):
        return None
    return document.write(graph, dialect).model


def is_extreme(array: np.ndarray) -> bool:
    """Whether a failure on these values says more about them than about the node."""
    if dtypes.is_float(array.dtype):
        return not (np.abs(array.astype(np.float64)) < 1e30).all()
    return array.dtype.kind in "iu" and bool((np.abs(array.astype(float)) > EXACT_INTEGERS).any())
