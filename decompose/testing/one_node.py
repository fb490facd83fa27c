"""Replacing drawn nodes with a given pattern, ready for the check."""

from __future__ import annotations

import contextlib
from collections.abc import Container

import numpy as np

from decompose.authoring import Cases, Pattern
from decompose.errors import Refusal
from decompose.formats.onnx.dialect import OnnxDialect
from decompose.ir import installed, schema, terms
from decompose.ir.conditions import Conditions
from decompose.ir.drawing import Case
from decompose.ir.editor import Editor
from decompose.ir.node import Graph, Node
from decompose.passes.infer_types import infer_graph
from decompose.planning.planner import Lowering, Planner
from decompose.planning.registry import Registry
from decompose.planning.replacement import Replacement
from decompose.planning.rewriter import Proposal
from decompose.planning.rules import Matcher, as_replacement
from decompose.planning.target_model import TargetModel
from decompose.planning.tracing import Tracer
from decompose.runtime.session import Feeds
from decompose.targets.target import Rules
from decompose.testing.case_models import model_of
from decompose.testing.expressions import Grower
from decompose.verify.pieces import PieceCheck

_RIVALS = 4  # drawn matches, of which the most intricate is tested
_ATTEMPTS = 2000


def replaced(
    pattern: Pattern, cases: Cases, op: str, case: Case, open_axes: Container[int], rules: Rules
) -> tuple[PieceCheck, list[np.ndarray | None]]:
    """The check, and the arrays to run it on. Raises Refusal where the pattern does not hold."""
    document, feeds = model_of(op, case, open_axes)
    tracer, planner = _engine(rules)
    graph = document.read(rules)
    for fault in infer_graph(graph, tracer.inference, open_branches=False).values():
        raise Refusal(f"the drawn node is invalid: {fault}")
    if not isinstance(plan := planner.plan_with(pattern, node := graph.nodes[-1]), Lowering):
        raise plan
    replacement = Replacement.of(node, plan)
    for output, known in zip(replacement.original.outputs, plan.graph.outputs):
        output.element = output.element or known.element
    arrays = [feeds.get(value.name or "") for value in node.operands]
    return PieceCheck(replacement, document, planner.target.dialect, cases), arrays


def matched(
    pattern: Pattern, cases: Cases, text: str, case: Case | None, seed: int, rules: Rules
) -> tuple[PieceCheck, list[np.ndarray | None]]:
    """Likewise for an expression. Without a `case`, its nodes are drawn until the pattern holds."""
    (tracer, planner), random = _engine(rules), np.random.default_rng(seed)
    found: list[tuple[Proposal, Lowering, Feeds]] = []
    for _ in range(1 if case else _ATTEMPTS):
        with contextlib.suppress(Refusal):
            graph, feeds = _nodes(terms.parse(text), case, tracer, random)
            for proposal in Matcher(tracer, [(pattern, text)], Editor(graph))(graph.nodes[-1]):
                if not isinstance(plan := planner.lowered(proposal.graph), Lowering):
                    raise plan
                found.append((proposal, plan, feeds))
        if len(found) == _RIVALS:
            break
    if not found:
        raise Refusal(
            tracer.refusals.get(pattern) or "no drawn nodes matched and met its conditions"
        )
    proposal, plan, feeds = max(found, key=lambda item: _intricacy(item[0].parts))
    proposal.graph = plan.graph
    replacement, dialect = as_replacement(proposal, plan), planner.target.dialect
    arrays = [feeds.get(name or "") for name in replacement.tensors]
    return PieceCheck(replacement, dialect_for(Rules(["Add"])), dialect, cases), arrays


def _intricacy(nodes: list[Node]) -> int:
    """The simplest nodes fit together most often, and would hide most faults."""
    stored = (v for node in nodes for v in node.operands if v.is_constant)
    stated = (n.attributes.items() for n in nodes)
    usual = (schema.defaults(node.op) for node in nodes)
    return sum(bool(v.value.any()) for v in stored) + sum(
        bool(np.any(value)) and not np.array_equal(value, defaults.get(key, ()))
        for items, defaults in zip(stated, usual)
        for key, value in items
    )


def _nodes(
    term: terms.Term, case: Case | None, tracer: Tracer, random: np.random.Generator
) -> tuple[Graph, Feeds]:
    grower = Grower(b := tracer.builder(Node("", [], [])), random)
    if case is None:
        result = grower.grown(term)
    elif case.build:
        result = case.build(b, *map(grower.input, case.inputs))
    else:
        given = dict(zip(term.variables, map(grower.input, case.inputs)))
        result = term.build(b.emit, given, **case.attributes)
    graph = b.finish(list(grower.feeds), list(result) if isinstance(result, list) else [result])
    b.require(graph.nodes, "the drawn nodes are constant")
    for index, value in enumerate(graph.inputs):
        value.name = f"x{index}"
    return graph, {value.name or "": array for value, array in grower.feeds.items()}


def dialect_for(rules: Rules) -> OnnxDialect:
    newest = installed.newest_runnable_opset()
    return OnnxDialect(rules, {"": min(rules.facts.max_opset or newest, newest)})


def _engine(rules: Rules) -> tuple[Tracer, Planner]:
    facts = rules.facts
    conditions = Conditions(
        facts.static_shapes, approximate=True, float16=facts.computes_in_float16
    )
    tracer = Tracer(Registry(), conditions, strict=True)
    return tracer, Planner(tracer, TargetModel(dialect_for(rules)))
