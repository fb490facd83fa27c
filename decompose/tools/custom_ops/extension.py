"""A model that is rewritten as far as it goes, and the custom operators that it still needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx

from decompose.device.judgement import Candidate, Simulated
from decompose.diagnostics import ModelNotRun
from decompose.errors import DecomposeError, Refusal, UnsupportedError
from decompose.fitting import fit
from decompose.formats.base import Document
from decompose.formats.onnx.document import OnnxDocument
from decompose.formats.onnx.versions import Origin
from decompose.ir import schema
from decompose.ir.node import Graph, Node
from decompose.ir.value import Value
from decompose.options import Options
from decompose.passes.state import Fitting
from decompose.report import text
from decompose.report.describing import describe
from decompose.targets.target import Rules
from decompose.tools.custom_ops.meaning import Meanings
from decompose.tools.custom_ops.operators import Operator, Use, operators_of, refusal
from decompose.verify.verification import Original, Verification, verify

DOMAIN = "decompose.custom"


class Extension:
    """What a vendor's generator is given."""

    def __init__(self, source: Document, rules: Rules, options: Options) -> None:
        if not isinstance(source, OnnxDocument):
            raise DecomposeError(f"custom operators need an ONNX model, not {source.label}")
        self.rules = rules
        self._source, self._fitting = source, fit(source, self.rules, options)
        self.graph = self._fitting.graph
        nodes = _custom_nodes(source, self._fitting)
        self.operators = operators_of(self.graph, nodes, source.runnable().inputs)
        self.meanings = Meanings(source, options)
        self.checked = _check(source, self._fitting, options) if options.verify else Verification()

    def model(self, replace: Callable[[Operator, Use], list[Node]]) -> OnnxDocument:
        """The rewritten model, with the nodes that `replace` gives for each custom one."""
        new = {use.node: replace(item, use) for item in self.operators for use in item.uses}
        for old, nodes in new.items():
            for node in (node for node in nodes if node.origin is None):
                if illegality := self._fitting.dialect.why_illegal(node):
                    raise refusal(old, f"it needs a {node.op} beside it, and {illegality.reason}")
        nodes = [node for old in self.graph.nodes for node in new.get(old, [old])]
        graph = dataclasses.replace(self.graph, nodes=nodes)
        document = self._source.write(graph, self._fitting.dialect)
        custom = [node for node in nodes if schema.parts(node.op)[0] == DOMAIN]
        _declare_results(document.model.graph, custom)
        return document


def _declare_results(graph: onnx.GraphProto, nodes: list[Node]) -> None:
    """A converter cannot work out a custom operator's shapes."""
    declared = {info.name for info in (*graph.output, *graph.value_info)}
    for proto, node in zip((own for own in graph.node if own.domain == DOMAIN), nodes):
        for name, value in zip(proto.output, node.outputs):
            if value is not None and value.element is not None and name not in declared:
                graph.value_info.add(name=name, type=schema.type_proto(value))


def custom_node(
    name: str,
    use: Use,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    attributes: Mapping[str, onnx.AttributeProto],
) -> Node:
    proto = onnx.NodeProto(op_type=name, domain=DOMAIN, name=use.node.name or None)
    proto.input.extend([""] * len(inputs))  # the writer names them
    for key, attribute in attributes.items():
        proto.attribute.append(attribute)
        proto.attribute[-1].name = key
    op = schema.qualified(DOMAIN, name)
    return Node(op, [*inputs], [*outputs], {}, use.node.name, Origin(proto, 1))


def _custom_nodes(source: OnnxDocument, fitting: Fitting) -> list[Node]:
    rules = fitting.dialect.rules
    if fitting.unpinned:
        fitting.blocked = {}  # they would become custom operators
        report = describe(source, fitting, {})
        raise UnsupportedError(text.refusal(report), report)
    left = {*fitting.blocked, *fitting.kept}
    nodes = [n for n in fitting.graph.nodes if not left.isdisjoint(Graph([], [n], []).walk())]
    if not nodes:
        raise DecomposeError(
            f"{source.label} needs no custom operator on {rules.name}: `decompose rewrite` makes"
            " it fit. To have one all the same, name its nodes or operator with --keep."
        )
    static = rules.facts.static_shapes
    for node in (node for node in nodes if schema.schema_of(node.op)):
        vague = any(value.element is None or value.dims is None for value in node.operands)
        unfixed = static and not all(value.is_static for value in node.results)
        if unfixed or (vague and node in fitting.blocked):
            _require_declared(node, fitting.graph, static)
        if unfixed:
            raise refusal(node, f"its shapes are not fixed, as {rules.name} needs")
    return nodes


def _require_declared(node: Node, graph: Graph, static: bool) -> None:
    """A standard node may be blocked only for want of an unknown operator's types."""
    for earlier in Graph([], graph.nodes, node.operands).live_nodes():
        for value in () if schema.schema_of(earlier.op) else earlier.results:
            if value.element is None or value.dims is None or (static and not value.is_static):
                raise UnsupportedError(
                    f"{schema.plain(node.op)} {node.label!r} cannot be lowered while too little is"
                    f" known of {value.hint!r}, which {earlier.op} gives. Declare its type and"
                    " shape in the model's value_info."
                )


def _check(source: OnnxDocument, fitting: Fitting, options: Options) -> Verification:
    """Each custom node is checked as the node that it stands for, which may need a newer opset."""
    dialect: Any = fitting.dialect
    for opsets in (dialect.opsets, source.opsets):
        try:
            result = source.write(fitting.graph, dataclasses.replace(dialect, opsets=opsets))
        except Refusal as unwritable:
            reason = unwritable.reason
            continue
        if result is source and options.inputs is None:
            return Verification()
        original = Original(source, options.inputs, options.inputs is not None)
        candidate = Candidate(original, fitting, result, result)
        checked = verify(original, candidate.check, fitting)
        checked.diagnostics += (
            Simulated(candidate).conclude() if checked.whole or result is source else []
        )
        return checked
    said = f"the rewrite of the other nodes was not checked: {reason}."
    return Verification(diagnostics=[ModelNotRun(said)])
