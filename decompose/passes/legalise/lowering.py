"""One pass over the graph, in running order: keep each node, fold it, or replace it."""

from __future__ import annotations

from decompose.analysis.folding import MAX_GROWTH_BYTES
from decompose.errors import Refusal, Remedy
from decompose.ir import schema
from decompose.ir.node import Graph, Node, Source, instantiate, redirect
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value
from decompose.options import Progress, silently
from decompose.passes.apply_rules import simplify
from decompose.passes.legalise.assembly import Assembly
from decompose.passes.state import Fitting
from decompose.planning.planner import Lowering
from decompose.planning.replacement import Replacement


class Legaliser:
    """A node with no lowering stays, and is blocked."""

    def __init__(self, fitting: Fitting) -> None:
        self._fitting, self._kept = fitting, set(fitting.kept)
        self._replacements: dict[Lowering, Replacement] = {}
        self._blocked: dict[Node, Refusal] = {}
        self._inference, self._dialect = fitting.tracer.inference, fitting.dialect
        self._aliases: dict[Value, Value] = {}
        self._newly_known = set(
            fitting.interface.pinned
        )  # constants that the model computed at run time
        self._retyped: set[Value] = set()
        self._outputs = {value for graph in fitting.graph.graphs() for value in graph.outputs}

    def run(self) -> None:
        fitting, graph, rules = self._fitting, self._fitting.graph, self._fitting.rules
        outputs = set(graph.outputs)
        last = {value: node for node in graph.nodes for value in node.results if value in outputs}
        self._lower(graph, fitting.options.progress, nested=False)
        fitting.replacements += self._replacements.values()
        fitting.legality.judged = set(graph.walk())
        blocked = {
            node: why for node, why in self._blocked.items() if node in fitting.legality.judged
        }
        for value, node in last.items():
            if 0 not in (value.dims or ()):
                continue
            if not rules.facts.empty_outputs:
                blocked[node] = Refusal(f"{rules.name} cannot give an empty output")
            elif value.is_constant and not rules.facts.stored_empty_outputs:
                blocked[node] = Refusal(f"{rules.name} loses the shape of its empty result")
        fitting.blocked = blocked | fitting.blocked

    def _lower(self, graph: Graph, progress: Progress, nested: bool) -> None:
        if nested:  # most bodies are unrolled first, and this would come too early for them
            simplify(self._fitting, graph)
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
            elif node.op == "Identity" and (
                illegality or node.origin is None or self._is_idle(node)
            ):
                assembly.equate(node.results, node.operands)
            else:
                self._place(node, illegality, assembly)
        for copy in assembly.output_copies():
            self._place(copy, illegality := self._dialect.why_illegal(copy), assembly)
            if illegality and self._aliases.pop(copy.results[0], None):  # its plan has no node
                self._blocked[copy] = illegality
                assembly.add_untouched(copy)
        assembly.finish()

    def _is_idle(self, identity: Node) -> bool:
        return self._fitting.options.optimize and self._outputs.isdisjoint(identity.results)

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
        if self._fitting.options.optimize and node.op != "Constant" and not _widens_weights(node):
            return self._outputs.isdisjoint(node.results)
        return bool(self._fitting.interface.pinned) and has(node.op, Trait.READS_SHAPE)

    def _fold(self, node: Node, assembly: Assembly, nested: bool) -> None:
        if node.op != "Constant":
            self._newly_known.update(node.results)
        self._fitting.notes.folded.append(node)
        assembly.store(node.results, keep_names=not nested)

    def _place(self, node: Node, illegality: Refusal | None, assembly: Assembly) -> None:
        plan: tuple[Lowering, Graph] | Refusal | None
        if illegality and any(not self._kept.isdisjoint(body.walk()) for body in node.bodies):
            plan = Refusal(f"{illegality.reason}, and it holds a kept node")
        else:
            futile = self._dialect.rules.why_irreplaceable(node)
            plan = illegality and (futile or self._fitting.planner.accepted(node, illegality))
        if isinstance(plan, tuple):
            return self._replace(node, *plan, assembly)
        if plan is not None:
            self._blocked[node] = self._fitting.legality.causes.get(node, plan)
        too_large = plan is not None and plan.remedy is Remedy.MAX_NODES
        for body in node.bodies if self._fitting.options.partial or not too_large else ():
            self._lower(body, silently, nested=True)
        assembly.add(node)

    def _replace(self, node: Node, plan: Lowering, graph: Graph, assembly: Assembly) -> None:
        if plan not in self._replacements:
            self._replacements[plan] = Replacement.of(node, plan)
        self._replacements[plan].nodes.append(node)
        stem, results = node.label, node.results
        before = [value.twin() for value in results]
        for new in instantiate(graph, node.operands, results):
            redirect(new, self._aliases)
            if new.op == "Identity":
                assembly.equate(new.results, new.operands)
                continue
            new.name, new.origin = f"{stem}/{schema.parts(new.op)[1]}", None
            new.source = Source.of(node)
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


def _widens_weights(node: Node) -> bool:
    """The file would grow, for nothing that a converter does not do by itself."""
    before, after = (sum(v.known_bytes for v in side) for side in (node.operands, node.results))
    return after > before + MAX_GROWTH_BYTES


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
