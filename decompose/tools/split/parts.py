"""From one model to its parts: the CPU's as the user wrote them, the accelerator's rewritten."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Iterator

from decompose.errors import DecomposeError, Refusal, UnsupportedError
from decompose.fitting import fit, tracer_for
from decompose.formats.onnx.dialect import OnnxDialect
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir import schema
from decompose.ir.naming import Names
from decompose.ir.node import Graph, Node, Source
from decompose.ir.value import Value
from decompose.options import Options
from decompose.passes.infer_types import infer_graph
from decompose.passes.pin_inputs import pin_as_asked
from decompose.passes.state import Fitting
from decompose.report import text
from decompose.report.describing import describe
from decompose.targets.target import Rules
from decompose.tools.split.stages import Stage, is_untyped, stages_of


@dataclasses.dataclass(eq=False)
class Part:
    source: OnnxDocument  # the user's nodes
    result: OnnxDocument
    graph: Graph  # the result's
    fitting: Fitting | None = None  # None on the CPU
    reasons: dict[Node, str] = dataclasses.field(default_factory=dict)  # why it is on the CPU


@dataclasses.dataclass(eq=False)
class Partition:
    inputs: list[Value]
    outputs: list[Value]
    pinned: list[Value]
    parts: list[Part]


def partition(source: OnnxDocument, rules: Rules, options: Options) -> Partition:
    options = dataclasses.replace(options, advise=False)  # a refused node goes to the CPU
    whole = fit(source, rules, options)
    if whole.unpinned:
        whole.blocked = {}  # they would go to the CPU
        report = describe(source, whole, {})
        raise UnsupportedError(text.refusal(report), report)
    if whole.fits and not whole.kept:
        only = Part(source, source.write(whole.graph, whole.dialect), whole.graph, whole)
        return Partition(whole.graph.inputs, whole.graph.outputs, whole.interface.pinned, [only])
    graph = _typed_graph(source, rules, options)
    reasons = dict(_left_by(whole, graph.nodes))
    reasons = dict(_unfit_tensors(graph, rules)) | reasons
    settled = dataclasses.replace(options, shapes=None, constants=None, inputs=None, keep=())
    while True:  # a part knows less about its inputs than the model did, so more may be blocked
        stages = stages_of(graph, reasons.keys())
        parts: list[Part] = []
        blocked: dict[Node, str] = {}
        for stage, piece in zip(stages, _pieces(graph, stages)):
            document = _written(source, piece, rules)
            if stage.on_cpu:
                own = {node: reasons[node] for node in stage.nodes if node in reasons}
                parts.append(Part(document, document, piece, reasons=own))
            elif (fitting := fit(document, rules, settled)).fits:
                result = document.write(fitting.graph, fitting.dialect)
                parts.append(Part(document, result, fitting.graph, fitting))
            else:
                every = dict.fromkeys(stage.nodes, "it is in a part that does not fit")
                blocked |= dict(_left_by(fitting, stage.nodes)) or every
        if not blocked:
            return Partition(graph.inputs, graph.outputs, whole.interface.pinned, parts)
        reasons |= blocked


def _typed_graph(source: OnnxDocument, rules: Rules, options: Options) -> Graph:
    """Only the nodes that must run. Each part stores the constants that it reads."""
    graph = source.read(rules)
    pinned = pin_as_asked(graph, source, rules, options)
    tracer = tracer_for(rules, options)
    infer_graph(graph, tracer.inference, bool(pinned) or "If" not in rules.limits)
    graph.nodes = [n for n in graph.nodes if not all(v.is_constant for v in n.results)]
    for index, output in enumerate(graph.outputs):
        if output.is_constant:
            graph.outputs[index] = copy = Value(output.element, output.dims, output.name)
            output.name = None
            graph.nodes.append(Node("Identity", [output], [copy]))
    graph.nodes = graph.live_nodes()
    names = Names(graph)
    for value in (value for node in graph.nodes for value in node.results):
        value.name = value.hint = names.of_value(value)
    return graph


def _left_by(fitting: Fitting, nodes: Iterable[Node]) -> Iterator[tuple[Node, str]]:
    """Those of `nodes` that are, hold or became a node that is blocked or kept."""
    reasons = {node: refusal.reason for node, refusal in fitting.blocked.items()}
    reasons |= dict.fromkeys(fitting.kept, "it is kept")
    by_tensor = {value.name: node for node in nodes for value in node.results}
    by_label = {node.label: node for node in by_tensor.values()}
    for outer in fitting.graph.nodes:
        left = [node for node in Graph([], [outer], []).walk() if node in reasons]
        if not left:
            continue
        owners = [by_tensor.get(value.name) for value in outer.results]
        owners += [by_label.get(outer.label), by_label.get(Source.of(outer).label)]
        if owner := next(filter(None, owners), None):
            where = "" if left[0] is outer else f"it holds {schema.plain(left[0].op)}, and "
            yield owner, where + reasons[left[0]]


def _unfit_tensors(graph: Graph, rules: Rules) -> Iterator[tuple[Node, str]]:
    for node in graph.nodes:
        tensors = (*node.operands, *node.results)
        if any(map(is_untyped, tensors)):
            yield node, "the model does not declare the type of one of its tensors"
        elif rules.facts.static_shapes and not all(value.is_static for value in tensors):
            yield node, f"its shapes are not fixed, as {rules.name} needs"


def _pieces(graph: Graph, stages: list[Stage]) -> Iterator[Graph]:
    readers: dict[Value, set[int]] = collections.defaultdict(set)
    for index, stage in enumerate(stages):
        for value in (value for node in stage.nodes for value in node.operands):
            readers[value].add(index)
    outputs, stored = set(graph.outputs), set(graph.initializers)
    for index, stage in enumerate(stages):
        read = Graph([], stage.nodes, []).captures()
        made = [value for node in stage.nodes for value in node.results if not value.is_constant]
        inputs = [value for value in read if not value.is_constant]
        for value in inputs:
            if is_untyped(value):
                raise DecomposeError(
                    f"the tensor {value.name!r} must pass between two parts, and its type is"
                    " unknown. Declare it in the model's value_info."
                )
        given = [value for value in made if value in outputs or readers[value] - {index}]
        yield Graph(inputs, stage.nodes, given, [v for v in read if v in stored], graph.origin)


def _written(source: OnnxDocument, piece: Graph, rules: Rules) -> OnnxDocument:
    try:
        return source.write(piece, OnnxDialect(rules, source.opsets))
    except Refusal as refusal:
        raise UnsupportedError(f"a part cannot be written: {refusal.reason}.") from None
