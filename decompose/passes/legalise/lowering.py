"""One pass over the graph, in running order: keep each node, fold it, or replace it."""

from __future__ import annotations

from collections.abc import Iterable, Set

from decompose.errors import Refusal, Remedy
from decompose.formats.base import Dialect
from decompose.ir import schema
from decompose.ir.node import Graph, Node, instantiate, redirect
from decompose.ir.value import Value
from decompose.options import Progress, silently
from decompose.passes.fuse import gather_subgraphs
from decompose.passes.legalise.assembly import Assembly
from decompose.passes.legalise.quantising import Quantiser
from decompose.planning.planner import Chooser, Lowering, Planner
from decompose.planning.replacement import Replacement
from decompose.planning.tracing import Tracer


class Legaliser:
    """Edits a prepared graph in place. A node with no lowering stays, and is in `blocked`."""

    def __init__(
        self,
        tracer: Tracer,
        dialect: Dialect,
        pinned: Iterable[Value],
        kept: Set[Node],
        quantiser: Quantiser,
        choose: Chooser | None = None,
        partial: bool = False,
    ) -> None:
        self._kept, self._quantiser, self._partial = kept, quantiser, partial
        self.replacements: dict[Lowering, Replacement] = {}
        self.blocked: dict[Node, Refusal] = {}
        self.folded: list[Node] = []
        self._inference, self._dialect = tracer.inference, dialect
        self._registry = tracer.registry
        self._planner = Planner(tracer, dialect.why_illegal, choose)
        self._aliases: dict[Value, Value] = {}
        self._newly_known = set(pinned)  # constants that the user's model computed at run time
        self._shapes_pinned = bool(self._newly_known)
        self._retyped: set[Value] = set()

    def run(self, graph: Graph, progress: Progress = silently) -> None:
        outputs = set(graph.outputs)
        last = {value: node for node in graph.nodes for value in node.results if value in outputs}
        self._lower(graph, progress, nested=False)
        blocked, self.blocked = self.blocked, {}
        for node in graph.walk():
            if node in blocked:
                self.blocked[node] = blocked[node]
            elif node not in self._kept and (refusal := self._dialect.rules.why_left_illegal(node)):
                self.blocked[node] = refusal
        rules = self._dialect.rules
        for value, node in last.items():
            if 0 not in (value.dims or ()):
                continue
            if not rules.facts.empty_outputs:
                self.blocked[node] = Refusal(f"{rules.name} cannot give an empty output")
            elif value.is_constant and not rules.facts.stored_empty_outputs:
                self.blocked[node] = Refusal(f"{rules.name} loses the shape of its empty result")

    def _lower(self, graph: Graph, progress: Progress, nested: bool) -> None:
        gather_subgraphs(graph, self._registry, self._dialect, self._planner, self._kept)
        live = set(graph.live_nodes())
        assembly = Assembly(graph, self._dialect, self._aliases)
        for node in progress(graph.nodes, "rewriting"):
            if self._aliases:
                redirect(node, self._aliases)
            if nested or (self._retyped and not self._retyped.isdisjoint(node.operands)):
                self._retype(node)
            illegality = self._dialect.why_illegal(node)
            if node not in live:
                assembly.add_unused(node, fits=not illegality and not node.bodies)
            elif node in self._kept:
                assembly.add_untouched(node)
            elif self._should_fold(node, illegality):
                self._fold(node, assembly, nested)
            elif node.op == "Identity" and (illegality or node.origin is None):
                assembly.equate(node.results, node.operands)
            else:
                self._place(node, illegality, assembly)
        for copy in assembly.output_copies():
            self._place(copy, self._dialect.why_illegal(copy), assembly)
        assembly.finish(self._kept)

    def _retype(self, node: Node) -> None:
        before = [value.key for value in node.results]
        self._inference.infer(node)
        self._retyped.update(v for v, key in zip(node.results, before) if v.key != key)

    def _should_fold(self, node: Node, illegality: Refusal | None) -> bool:
        for value in node.outputs:
            if value is not None and value.constant is None:
                return False
        if node.bodies:
            return False
        if illegality or node.origin is None or not self._newly_known.isdisjoint(node.inputs):
            return True
        return self._shapes_pinned and schema.parts(node.op)[1] in ("Shape", "Size")

    def _fold(self, node: Node, assembly: Assembly, nested: bool) -> None:
        if node.op != "Constant":
            self._newly_known.update(node.results)
        self.folded.append(node)
        assembly.store(node.results, keep_names=not nested)

    def _place(self, node: Node, illegality: Refusal | None, assembly: Assembly) -> None:
        plan: Lowering | Refusal | None
        if illegality and any(not self._kept.isdisjoint(body.walk()) for body in node.bodies):
            plan = Refusal(f"{illegality.reason}, and it holds a kept node")
        else:
            futile = self._dialect.rules.why_irreplaceable(node)
            plan = illegality and (futile or self._planner.plan(node, illegality))
        if isinstance(plan, Lowering):
            try:
                return self._replace(node, plan, self._quantiser.adapt(node, plan.graph), assembly)
            except Refusal as refusal:
                plan = refusal
        if plan is not None:
            self.blocked[node] = plan
        too_large = plan is not None and plan.remedy is Remedy.MAX_NODES
        for body in node.bodies if self._partial or not too_large else ():
            self._lower(body, silently, nested=True)
        assembly.add(node)

    def _replace(self, node: Node, plan: Lowering, graph: Graph, assembly: Assembly) -> None:
        if plan not in self.replacements:
            self.replacements[plan] = Replacement.of(node, plan)
        self.replacements[plan].nodes.append(node)
        stem, results = node.label, node.results
        before = [value.twin() for value in results]
        for new in instantiate(graph, node.operands, results):
            redirect(new, self._aliases)
            if new.op == "Identity":
                assembly.equate(new.results, new.operands)
                continue
            new.name, new.origin = f"{stem}/{schema.parts(new.op)[1]}", None
            for value in new.results:
                value.hint = value.name or f"{new.name}_output"
            for body in new.bodies:
                self._lower(body, silently, nested=True)
            assembly.add(new)
        for result, earlier in zip(results, before):
            if schema.schema_of(node.op) is not None:
                _keep_known_sizes(result, earlier)
            if result.entries is not None:  # its fixed entries need no computing
                self._newly_known.add(result)
            if result.key != earlier.key:
                self._retyped.update((result, self._aliases.get(result, result)))


def _keep_known_sizes(result: Value, earlier: Value) -> None:
    """A long chain of nodes can lose track of a size or a range that the one node knew."""
    if not result.is_constant and earlier.entries is not None:
        result.entries = earlier.entries
    result.bounds = earlier.bounds or result.bounds
    if result.dims is None:
        result.dims = earlier.dims
    elif earlier.dims is not None:
        pairs = zip(result.dims, earlier.dims)
        result.dims = tuple(
            new if isinstance(new, int) or old is None else old for new, old in pairs
        )
