"""Drawing nodes with hypothesis, and checking a pattern on each."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

import hypothesis
from hypothesis import strategies

from decompose.authoring import Cases, Pattern
from decompose.checking.pieces import PieceCheck
from decompose.errors import DecomposeError, Refusal
from decompose.formats.onnx import kernels
from decompose.formats.onnx.dialect import OnnxDialect
from decompose.graph import schema, terms
from decompose.graph.conditions import Conditions
from decompose.graph.drawing import Case, Draw
from decompose.graph.node import Graph, Node
from decompose.planning.planner import Lowering, Planner
from decompose.planning.registry import Registry, builtin_cases
from decompose.planning.tracing import Tracer
from decompose.rewriting.preparation import prepare
from decompose.rewriting.replacement import Replacement
from decompose.rewriting.subgraphs import gathered
from decompose.running.runtime import RunFailure
from decompose.targets.target import Rules
from decompose.testing.case_models import model_of


@dataclasses.dataclass(frozen=True)
class _Drawn:
    op: str
    case: Case
    open_sizes: bool
    hostile_seed: int


@strategies.composite
def _drawn(draw: strategies.DrawFn, cases: dict[str, Cases]) -> _Drawn:
    def integer(low: int, high: int) -> int:
        # Built from bits: into its integers hypothesis mixes constants that it finds in the loaded
        # source, and then one seed would not always give the same nodes.
        count = int(high - low).bit_length()
        bits = sum(draw(strategies.booleans()) << bit for bit in range(count))
        return low + bits % (high - low + 1)

    d = Draw(list(cases)[integer(0, len(cases) - 1)], integer)
    return _Drawn(d.op, cases[d.op].draw(d), integer(0, 3) == 3, integer(0, 255))


def check_pattern(
    pattern: Pattern,
    *,
    draw: Callable[[Draw], Case] | None = None,
    reference: Callable[..., Any] | None = None,
    target: Any = None,
    examples: int = 50,
    seed: int = 0,
) -> None:
    """Raise VerificationError, with the smallest failing node, unless `pattern` is right.

    It also fails when the pattern's conditions let no drawn node through.

    draw: `f(d)` returns one node as `d.case(*inputs, **attributes)`. Built-in operators have one.
    reference: `f(*arrays, **attributes)` in numpy, for an operator that onnxruntime lacks.
    target: also lower what the pattern emits to this target.
    """
    rules = Rules(schema.standard_ops() if target is None else target)
    trial = _Trial(pattern, rules, {op: _cases(pattern, op, draw, reference) for op in pattern.ops})

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_drawn(trial.cases))
    def holds(drawn: _Drawn) -> None:
        trial.run(drawn)

    try:
        holds()
    except hypothesis.errors.Unsatisfiable:
        reasons = "; ".join(reason for reason, _ in trial.skipped.most_common(3))
        raise DecomposeError(f"{pattern.name} was checked on no drawn node: {reasons}") from None


def _cases(
    pattern: Pattern,
    op: str,
    draw: Callable[[Draw], Case] | None,
    reference: Callable[..., Any] | None,
) -> Cases:
    known = builtin_cases().get(op)
    draw = draw or pattern.draw or (known.draw if known else None)
    if draw is None:
        raise DecomposeError(f"nothing draws nodes of {op} for {pattern.name}: pass draw=")
    known = known or Cases((op,), draw, (), (), None)
    return dataclasses.replace(known, draw=draw, reference=reference or known.reference)


def _subject(op: str, graph: Graph) -> Node:
    root, producers = graph.nodes[-1], {v: node for node in graph.nodes for v in node.results}
    if (node := gathered(op, root, producers) if terms.is_term(op) else root) is None:
        raise Refusal("the expression does not match its own nodes")
    return node


@dataclasses.dataclass
class _Trial:
    pattern: Pattern
    rules: Rules
    cases: dict[str, Cases]
    skipped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def run(self, d: _Drawn) -> None:
        try:
            if d.open_sizes and not self.rules.facts.static_shapes:
                try:
                    return self._check(d, dynamic=True)
                except Refusal:
                    pass
            self._check(d, dynamic=False)
        except (Refusal, RunFailure) as why:
            self.skipped[str(why)] += 1
            hypothesis.reject()

    def _check(self, d: _Drawn, dynamic: bool) -> None:
        document, feeds = model_of(d.op, d.case, dynamic)
        conditions = Conditions(
            self.rules.facts.static_shapes,
            approximate=True,
            float16=self.rules.facts.computes_in_float16,
        )
        tracer = Tracer(Registry(), conditions, strict=True)
        graph = document.read(self.rules)
        for fault in prepare(graph, tracer.inference, open_branches=False).values():
            raise Refusal(f"the drawn node is invalid: {fault}")
        node = _subject(d.op, graph)
        dialect = self._dialect()
        plan = Planner(tracer, dialect.objection).plan_with(self.pattern, node)
        if not isinstance(plan, Lowering):
            raise plan
        replacement = Replacement.of(node, plan)
        for output, known in zip(replacement.original.outputs, plan.graph.outputs):
            output.element = output.element or known.element
        check = PieceCheck(replacement, document, dialect, self.cases[d.op], d.hostile_seed)
        check.run([feeds.get(value.name or "") for value in node.operands])

    def _dialect(self) -> OnnxDialect:
        newest = kernels.newest_runnable_opset()
        return OnnxDialect(self.rules, {"": min(self.rules.facts.max_opset or newest, newest)})
