"""A frozen TensorFlow graph, as the engine sees it."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import onnx
from typing_extensions import Self

from decompose.diagnostics import DecomposeWarning, OutputChanged
from decompose.errors import DecomposeError
from decompose.files import Outputs, PathLike
from decompose.formats.base import Straightened
from decompose.formats.tensorflow import files, halves, pairs, reader, remains, tensors, unrolling
from decompose.formats.tensorflow.dialect import TensorFlowDialect, as_onnx
from decompose.formats.tensorflow.edges import sources
from decompose.formats.tensorflow.protos import GraphDef, Proto
from decompose.formats.tensorflow.running import TensorFlowRunnable
from decompose.formats.tensorflow.topology import Topology
from decompose.formats.tensorflow.writer import Writer
from decompose.ir.decomposer import Decomposer, Definition
from decompose.ir.node import Graph
from decompose.targets.target import Rules

_VARIABLES = ("ReadVariableOp", "VarHandleOp", "Variable", "VariableV2")


@dataclasses.dataclass(frozen=True, eq=False)
class TensorFlowDocument:
    graph: Proto
    label: str = "the graph"
    kind: type | None = None  # the class of the caller's GraphDef
    outputs: list[str] | None = None  # of a rewritten graph, in the original's order
    files: Collection[Path] = ()
    diagnostics: Sequence[DecomposeWarning] = ()

    def __post_init__(self) -> None:
        for node in self.graph.node:
            if node.op in _VARIABLES:
                raise DecomposeError(
                    f"{self.label} is not frozen: it holds {node.op} {node.name!r}."
                    f" {files.HOW_TO_FREEZE}"
                )
        if not self._topology.outputs:
            raise DecomposeError(f"{self.label} holds no TensorFlow graph with outputs")

    @classmethod
    def of(cls, graph: Any) -> TensorFlowDocument:
        return cls(GraphDef.FromString(graph.SerializeToString()), kind=type(graph))

    @functools.cached_property
    def _topology(self) -> Topology:
        return Topology(self.graph.node)

    @property
    def version(self) -> str:
        return "GraphDef"

    def read(self, rules: Rules, keep: Collection[str] = ()) -> Graph:
        if rules.facts.framework != "tensorflow":
            raise DecomposeError(
                f"{rules.name} reads ONNX, and {self.label} is a TensorFlow graph. Convert it with"
                " tf2onnx, or choose a target that reads TensorFlow."
            )
        tidied = remains.tidy(self._topology, self.graph.library, rules.limits, keep)
        tidied = halves.widened(tidied, TensorFlowDialect(rules).why_illegal)
        graph = reader.read(tidied.topology, self.graph.versions.producer)
        graph.origin = tidied
        pairs.pair_up(graph, TensorFlowDialect(rules).why_illegal)
        return graph

    def straighten(self, graph: Graph, rules: Rules, decomposer: Decomposer) -> Straightened:
        found = unrolling.straighten(graph, rules.limits, decomposer)
        if graph.origin.opened:
            pairs.pair_up(graph, TensorFlowDialect(rules).why_illegal)
        return dataclasses.replace(found, halves=graph.origin.halves)

    def dialects(self, rules: Rules, graph: Graph) -> list[TensorFlowDialect]:
        stored: set[str] = set()
        for node in graph.origin.topology.order:
            if node.op == "Const" or (node.op == "Identity" and sources(node)[0] in stored):
                stored.add(node.name)
        return [TensorFlowDialect(rules, self.version, frozenset(f"{name}:0" for name in stored))]

    def export(self, piece: Graph, define: Definition) -> onnx.ModelProto:
        return as_onnx(piece, define)

    def write(self, graph: Graph, dialect: TensorFlowDialect) -> TensorFlowDocument:
        tidied: remains.Tidied = graph.origin
        writer = Writer(tidied.topology, dialect, self.graph.versions.producer, tidied.opened)
        nodes = writer.write(graph)
        if {node.name: node for node in nodes} == self._topology.nodes:
            return self
        written = GraphDef()
        written.CopyFrom(self.graph)
        del written.node[:]
        written.node.extend(nodes)
        if self.graph.library.function and not _calls(nodes, self.graph.library):
            written.ClearField("library")  # an old TensorFlow rejects what it holds, even unused
        renamed = tidied.renamed | writer.renamed
        said = [
            f"the output {old!r} is now {new!r}: a node of its own computes it."
            for old, new in renamed.items()
        ]
        if dropped := writer.dropped(nodes):
            lost = f"nothing read {', '.join(dropped[:5])}, so the new graph does not give it."
            said.append(f"{lost} To keep one, add a tf.identity.")
        outputs = [renamed.get(name, name) for name in self._topology.outputs] + writer.added
        diagnostics = tuple(map(OutputChanged, said))
        return dataclasses.replace(self, graph=written, outputs=outputs, diagnostics=diagnostics)

    @property
    def interface(self) -> None:
        return None

    def with_interface(self, interface: object) -> Self:
        return self

    def runnable(self) -> TensorFlowRunnable:
        outputs = self.outputs or self._topology.outputs
        return TensorFlowRunnable(self.graph, self._topology, outputs)

    def outline(self) -> bytes:
        return "".join(f"{node.name}{node.op}" for node in self.graph.node).encode()

    def save(self, path: PathLike, outputs: Outputs, what: str) -> None:
        files.save(self.graph, path, outputs, what)

    def unwrap(self) -> Any:
        """For a path, TensorFlow's own class if the caller has imported it."""
        theirs = getattr(sys.modules.get("tensorflow.core.framework.graph_pb2"), "GraphDef", None)
        kind: Any = self.kind or theirs or GraphDef
        return kind.FromString(self.graph.SerializeToString())


def _calls(nodes: list[Proto], library: Proto) -> bool:
    names = {function.signature.name for function in library.function}
    return any(node.op in names or tensors.names_function(node) for node in nodes)
