"""Fitting a table of costs to a compiler's estimates of rival plans."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import random
from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from decompose.errors import DecomposeError, Refusal
from decompose.fitting import tracer_for
from decompose.ir import schema
from decompose.ir.drawing import Case, Draw
from decompose.ir.node import Graph
from decompose.options import Options, Progress
from decompose.passes.infer_types import infer_graph
from decompose.patterns.cases.real_sizes import PRICED
from decompose.planning.cost import amounts_of, tiled_elements
from decompose.planning.planner import Lowering, Planner
from decompose.planning.target_model import TargetModel
from decompose.planning.tracing import builtin_definition
from decompose.runtime.child import Refused
from decompose.runtime.toolchain import Toolchain
from decompose.targets.target import Rules
from decompose.testing.case_models import model_of

Key = tuple[str, str]  # an operator, or '' for what all share, and the name of a cost
_MAX_NODES, _MAX_RIVALS = 120, 5
_BORDER = "border"  # bringing tensors in and out costs the same for rivals, and is not kept
_FEWEST_USES = 6  # of an operator that is to have costs of its own
_LEAST_SHARE, _LEAST = 0.3, {"element": 0.01, "product": 1e-4, "view": 100}
_ROUNDS = 3000


@dataclasses.dataclass(frozen=True)
class Priced:
    pattern: str
    amounts: dict[Key, float]
    cycles: int
    unpriced: int
    predicted: float  # by the target's present costs


class Rivals:
    """One node, and the equally accurate plans for it."""

    def __init__(self, rules: Rules, op: str, case: Case) -> None:
        self._tracer = tracer_for(rules, Options(max_nodes=_MAX_NODES))
        document = model_of(op, case)[0]
        self.graph = document.read(rules)
        infer_graph(self.graph, self._tracer.inference, open_branches=False)
        self._target = TargetModel(document.dialects(rules, self.graph)[0])

    def plans(self) -> dict[str, tuple[Graph, float]]:
        """The cheapest few, with their work, by their first pattern. The node's own has no name."""
        (node,), planner = self.graph.nodes, Planner(self._tracer, self._target)
        tiers = self._tracer.registry.tiers(node.op)
        tried = (planner.plan_with(pattern, node) for tier in tiers for pattern in tier)
        exact = (p for p in tried if isinstance(p, Lowering) and not p.cost.looseness)
        plans = sorted(exact, key=lambda plan: plan.cost)[:_MAX_RIVALS]
        found = {plan.patterns[0].name: (plan.graph, plan.cost.work) for plan in plans}
        own = {"": (self.graph, self._target.cost(node))}
        return found if self._target.why_illegal(node) else found | own

    def model(self, plan: Graph) -> onnx.ModelProto:
        return self._target.dialect.export(plan, builtin_definition)


def races(
    toolchain: Toolchain, rules: Rules, draws: int, seed: int, progress: Progress
) -> Iterator[tuple[str, list[Priced]]]:
    """For each drawn node, its rival plans with their estimates."""
    for op, number in progress([(op, n) for op in PRICED for n in range(draws)], "pricing"):
        case = PRICED[op](Draw(op, random.Random(f"{seed} {op} {number}").randint))
        rivals, priced = Rivals(rules, op, case), []
        for name, (plan, work) in rivals.plans().items():
            with contextlib.suppress(Refused, Refusal):
                found = toolchain.estimate(rivals.model(plan))
                priced.append(Priced(name, _amounts(plan), found.weight, found.unpriced, work))
        yield op, priced


def _amounts(graph: Graph) -> dict[Key, float]:
    amounts: dict[Key, float] = collections.defaultdict(float)
    for node in graph.nodes:
        for name, amount in amounts_of(node).items():
            amounts[schema.plain(node.op), name] += amount
    border = [value for value in (*graph.inputs, *graph.outputs) if not value.is_constant]
    amounts[_BORDER, "element"] = sum(value.known_elements for value in border)
    amounts[_BORDER, "tiled"] = sum(tiled_elements(value.dims) for value in border)
    return amounts


def fitted_costs(plans: Sequence[Priced]) -> dict[str, dict[str, float]]:
    """By operator, with '' for any other. None is negative, and errors count as shares."""
    if not (plans := [plan for plan in plans if plan.cycles]):
        raise DecomposeError("the compiler priced no plan")
    uses = collections.Counter(op for plan in plans for op in {op for op, _ in plan.amounts})
    shared = _solved(plans, set())
    own = _solved(plans, {op for op, count in uses.items() if count >= _FEWEST_USES}, shared)
    table: dict[str, dict[str, float]] = {}
    for (op, name), cost in sorted((own | shared).items()):
        # No operator is free: the compiler leaves some unpriced, and work must not hide there.
        cost = max(cost, _LEAST_SHARE * shared.get(("", name), 0), _LEAST.get(name, 0))
        if op != _BORDER:
            table.setdefault(op, {})[name] = float(f"{cost:.2g}") if cost > 1e-6 else 0
    return table


def _solved(
    plans: Sequence[Priced], apart: set[str], start: dict[Key, float] | None = None
) -> dict[Key, float]:
    """Multiplicative updates, which keep each cost from 0 up and near its start."""
    rows: list[dict[Key, float]] = [collections.defaultdict(float) for _ in plans]
    for row, plan in zip(rows, plans):
        for (op, name), amount in plan.amounts.items():
            row[op if op in apart or op == _BORDER else "", name] += amount / plan.cycles
    keys = sorted({key for row in rows for key, share in row.items() if share})
    shares = np.array([[row[key] for key in keys] for row in rows])
    costs = 1 / shares.max(0) / len(keys)
    if start:
        costs = 0.1 * costs + [start.get(key, start.get(("", key[1]), 0)) for key in keys]
    for _ in range(_ROUNDS):  # towards equal errors above and below, as ratios
        ratios = shares @ costs
        costs *= np.sqrt(shares.T @ ratios**-1.5 / (shares.T @ ratios**-0.5))
    return dict(zip(keys, map(float, costs)))
