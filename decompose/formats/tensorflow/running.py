"""Running a GraphDef in TensorFlow for the check, whole or opened up."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from decompose.formats.tensorflow import engine, reader, remains, signatures, tensors
from decompose.formats.tensorflow.edges import data_inputs, edge
from decompose.formats.tensorflow.protos import RESOURCE, VARIANT, GraphDef, Proto
from decompose.formats.tensorflow.topology import Topology
from decompose.ir.naming import Namespace
from decompose.ir.value import Value
from decompose.runtime.runnable import Step
from decompose.runtime.session import TENSORFLOW, Feeds, Session


class TensorFlowRunnable:
    engine = TENSORFLOW
    rejection = None

    def __init__(
        self, graph: Proto, topology: Topology, outputs: list[str], optimised: bool = False
    ) -> None:
        self._optimised = optimised
        self._graph, self._topology, self.outputs = graph, topology, outputs
        self._session: Session | None = None

    @property
    def inputs(self) -> list[Value]:
        nodes = (n for n in self._graph.node if remains.is_input(n, self._topology))
        return [reader.placeholder(node, self._graph.versions.producer) for node in nodes]

    def optimised(self) -> TensorFlowRunnable:
        """The same graph as a default session runs it."""
        return TensorFlowRunnable(self._graph, self._topology, self.outputs, optimised=True)

    def load(self) -> Session:
        self._session = self._session or engine.session(
            self._graph.SerializeToString(), self._optimised
        )
        return self._session

    def run(self, feeds: Feeds) -> list[Any]:
        return _run(self.load(), self.outputs, feeds)

    def steps(self) -> list[Step]:
        """A tensor in a loop or a branch cannot be fetched."""
        topology = self._topology
        return [
            Step(f"{node.name}:{index}", node.op, node.name, _reads(node), "Random" in node.op)
            for node in topology.order
            if node.op not in ("Const", "Placeholder") and node.name not in topology.guarded
            if not _gives_handle(node)
            for index in (topology.results(node) if topology.is_output(node) else ())
            or sorted(topology.read.get(node.name, ()))
        ]

    def types(self, feeds: Feeds) -> dict[str, Value]:
        names = [step.tensor for step in self.steps()]
        elements = {str(dtype): dtype for dtype in tensors.CODES}
        found = zip(names, engine.ask(self.load(), fetches=names, feed_dict=feeds, types=True))
        return {name: Value(elements.get(kind), tuple(shape)) for name, (kind, shape) in found}

    def capture(
        self, tensors: Collection[str], feeds: Feeds, known: Feeds | None = None
    ) -> dict[str, Any]:
        session, fed = self._reading(known) if known else (self.load(), {})
        return dict(zip(tensors, _run(session, list(tensors), feeds | fed)))

    def _reading(self, known: Feeds) -> tuple[Session, Feeds]:
        graph, names = GraphDef(), Namespace(self._topology.nodes)
        graph.CopyFrom(self._graph)
        given = {edge(name): names.fresh("known") for name in known}
        for node in graph.node:
            node.input[:] = [given.get(edge(name), name) for name in node.input]
        for name, array in known.items():
            node = graph.node.add(name=given[edge(name)], op="Placeholder")
            node.attr["dtype"].type = tensors.CODES[array.dtype]
        fed = {f"{given[edge(name)]}:0": array for name, array in known.items()}
        return engine.session(graph.SerializeToString(), self._optimised), fed


def _gives_handle(node: Proto) -> bool:
    """Such as a list of tensors, which cannot be fetched."""
    typed = [node.attr[name] for name in ("T", "Tout") if name in node.attr]
    codes = {code for attribute in typed for code in (attribute.type, *attribute.list.type)}
    return bool(codes & {RESOURCE, VARIANT}) or signatures.gives_list(node.op)


def _reads(node: Proto) -> tuple[str, ...]:
    return tuple(f"{name}:{index}" for name, index in data_inputs(node))


def _run(session: Session, wanted: list[str], feeds: Feeds) -> list[Any]:
    return [np.asarray(result) for result in engine.ask(session, fetches=wanted, feed_dict=feeds)]
