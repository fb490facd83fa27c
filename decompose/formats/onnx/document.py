"""An ONNX model, as the engine sees it."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from decompose.errors import DecomposeError, Refusal
from decompose.files import Outputs, PathLike
from decompose.formats.base import Straightened
from decompose.formats.onnx import files, reader, versions, writer
from decompose.formats.onnx.dialect import OnnxDialect, dialects_for
from decompose.formats.onnx.running import OnnxRunnable
from decompose.formats.onnx.versions import Opsets
from decompose.ir import installed, schema
from decompose.ir.collector import seldom_collecting
from decompose.ir.decomposer import Definition
from decompose.ir.interface import KEY, Interface
from decompose.ir.node import Graph
from decompose.targets.target import Rules
from decompose.weights import stubs
from decompose.weights.lightening import copy_fields


@dataclasses.dataclass(frozen=True, eq=False)
class OnnxDocument:
    model: onnx.ModelProto
    label: str = "the model"
    weights: Sequence[stubs.Weight] = ()  # those that it has stubs for
    from_surgeon: bool = False
    files: Collection[Path] = ()
    diagnostics = ()

    def __post_init__(self) -> None:
        if not self.model.HasField("graph") or not self.model.graph.output:
            raise DecomposeError(f"{self.label} holds no ONNX graph with outputs")
        if (opset := self.opsets.get("", 0)) > installed.OPSET:
            raise DecomposeError(
                f"{self.label} uses opset {opset}, and onnx {onnx.__version__} knows only up to"
                f" {installed.OPSET}. Upgrade onnx, or export at an older opset."
            )

    @property
    def opsets(self) -> Opsets:
        imported: Opsets = {}
        for function in self.model.functions:
            imported |= versions.opsets_of(function)
        return imported | versions.opsets_of(self.model)

    @property
    def version(self) -> str:
        return f"opset {self.opsets.get('', 'none')}"

    def read(self, rules: Rules, keep: Collection[str] = ()) -> Graph:
        if rules.facts.framework != "onnx":
            raise DecomposeError(f"{rules.name} reads {rules.facts.framework} graphs, not ONNX")
        return reader.read(self.model, rules.limits)

    def straighten(self, *_: object) -> Straightened:
        return Straightened()

    def dialects(self, rules: Rules, graph: Graph) -> list[OnnxDialect]:
        return dialects_for(rules, self.opsets, graph)

    def export(self, piece: Graph, define: Definition) -> onnx.ModelProto:
        try:
            return writer.standalone(piece, self.opsets)
        except Refusal:  # a rule wrote it, and may write any operator
            return writer.standalone(piece, self.opsets | {"": installed.newest_runnable_opset()})

    @seldom_collecting()
    def write(self, graph: Graph, dialect: Any) -> OnnxDocument:
        source, model = self.model, onnx.ModelProto()
        reshaped = self._interface_differs(graph)
        refine = reshaped or dialect.rules.facts.static_shapes  # its outputs may be declared open
        weights = [*self.weights]
        writer.Writer(graph, dialect.opsets, model.graph, refine, weights).write()
        same_opset = dialect.opsets.get("") == self.opsets.get("")
        if same_opset and not reshaped and model.graph.node == source.graph.node:
            return self
        copy_fields(source, model, but=("graph", "opset_import", "functions"))
        opsets = self._import(graph, dialect, model)
        needed = writer.ir_version_for(opsets)
        lowered = opsets[""] < self.opsets.get("", 0)
        model.ir_version = (
            needed if lowered and not model.functions else max(source.ir_version, needed)
        )
        return dataclasses.replace(self, model=model, weights=weights)

    def _interface_differs(self, graph: Graph) -> bool:
        source = self.model.graph
        given = {value.name: value.dims for value in graph.inputs}
        narrow = {v.name for v in (*graph.inputs, *graph.outputs) if v.element == "float32"}
        for info in (info for info in (*source.input, *source.output) if info.name in narrow):
            if info.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE:
                return True
        stored = {tensor.name for tensor in source.initializer}
        for info in source.input:
            if info.name in stored:
                if info.name not in given and self.model.ir_version >= writer.MIN_IR_VERSION:
                    return True
            elif info.name not in given or given[info.name] != schema.typed_value(info.type).dims:
                return True
        return len(graph.outputs) != len(source.output)

    def _import(self, graph: Graph, dialect: OnnxDialect, model: onnx.ModelProto) -> Opsets:
        """Keep the domains and functions that are still used."""
        used = {"": dialect.opsets.get("", 21)} | writer.used_opsets(graph, dialect.opsets)
        called = {node.op for node in graph.walk()}
        if any(schema.qualified(f.domain, f.name) in called for f in self.model.functions):
            for function in self.model.functions:
                own = versions.opsets_of(function).get("", used[""])
                if not all(versions.same_version(n.op_type, own, used[""]) for n in function.node):
                    raise Refusal(f"the function {function.name} is written for opset {own}")
            model.functions.extend(self.model.functions)
            used = self.opsets | used
        model.opset_import.extend(helper.make_opsetid(*entry) for entry in used.items())
        return used

    @property
    def interface(self) -> Interface | None:
        return Interface.stored_in({entry.key: entry.value for entry in self.model.metadata_props})

    def with_interface(self, interface: Interface) -> OnnxDocument:
        model = stubs.copied(self.model)
        entries = {entry.key: entry.value for entry in model.metadata_props}
        helper.set_model_props(model, entries | {KEY: json.dumps(interface.as_data())})
        return dataclasses.replace(self, model=model)

    def runnable(self) -> OnnxRunnable:
        return OnnxRunnable(self.model)

    def outline(self) -> bytes:
        return b"".join(node.SerializeToString() for node in self.model.graph.node)

    def save(self, path: PathLike, outputs: Outputs, what: str, shared: Path | None = None) -> None:
        files.save(self.model, path, outputs, what, True, shared)

    def unwrap(self) -> Any:
        model = stubs.loaded(stubs.copied(self.model))
        if not self.from_surgeon:
            return model
        import onnx_graphsurgeon

        return onnx_graphsurgeon.import_onnx(model)
