"""The three questions that the planner asks of a target."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence

from decompose.errors import Refusal
from decompose.formats.base import Dialect
from decompose.ir.node import Graph, Node, attributes_key
from decompose.planning.cost import Looseness, work_of
from decompose.planning.sightings import Sightings

# (the model's node, a plan for it): the plan as it is to be placed. Raises Refusal to reject it.
Acceptance = Callable[[Node, Graph], Graph]


@dataclasses.dataclass(frozen=True)
class TargetModel:
    dialect: Dialect
    acceptances: Sequence[Acceptance] = ()
    concessions: Sequence[Acceptance] = ()  # each is tried alone, once every plan is rejected
    without: str | None = None  # an operator to do without, although the target has it
    sightings: Sightings | None = None  # where they are known, no plan may need finite values
    final: bool = False  # no node will cancel any more
    _work: dict[Hashable, float] = dataclasses.field(default_factory=dict, compare=False)

    def why_illegal(self, node: Node) -> Refusal | None:
        if node.op == self.without:
            return Refusal(f"it must do without {node.op}")
        left = self.dialect.rules.why_uncancelled(node) if self.final else None
        return left or self.dialect.why_illegal(node)

    def cost(self, node: Node) -> float:
        kinds = [(v.type_key, v.constant is None) for v in (*node.operands, *node.results)]
        if (
            work := self._work.get(key := (node.op, attributes_key(node.attributes), *kinds))
        ) is None:
            work = self._work[key] = work_of(node, self.dialect.rules.costs_of(node))
        return work

    def rank(self, looseness: Looseness) -> Looseness:
        """How loose a pattern is on this device, which may not tell it from an exact one."""
        facts = self.dialect.rules.facts
        if looseness is Looseness.WITHIN_ROUNDING and facts.computes_in_float16:
            return Looseness.EXACT
        return (
            Looseness.EXACT
            if looseness is Looseness.FINITE_ONLY and facts.finite_forms
            else looseness
        )

    def accept(self, node: Node, plan: Graph) -> Graph:
        """Raises Refusal, and the search goes on to the next plan."""
        if node.op == "Identity" and not plan.nodes:
            raise Refusal("an output needs a node of its own, and no form of Identity fits")
        for acceptance in self.acceptances:
            plan = acceptance(node, plan)
        return plan
