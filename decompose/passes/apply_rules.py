"""The passes that run the rewriter. They differ in the rules that they offer, and in why."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from decompose.analysis.finiteness import mark_not_finite
from decompose.authoring import PRICED, Purpose
from decompose.errors import Refusal
from decompose.ir import schema, terms
from decompose.ir.editor import Editor
from decompose.ir.node import Graph, Node, Source
from decompose.passes.mark_precision import mark_precision
from decompose.passes.state import Fitting
from decompose.planning.planner import Lowering, Planner, work_in
from decompose.planning.replacement import Replacement
from decompose.planning.rewriter import Applied, Proposal, Rewriter
from decompose.planning.rules import Breaker, Matcher, Rule, as_replacement, lowered_to
from decompose.planning.sightings import LARGEST_READ
from decompose.targets.faults import exclusion

Offer = Callable[[Editor], Callable[[Node], Iterable[Proposal]]]


def price_as_given(fitting: Fitting) -> None:
    """As if the target had every operator."""
    fitting.tally.given = fitting.work()


def simplify(fitting: Fitting, body: Graph | None = None) -> None:
    """Before lowering, a rule may write any operator, and is priced by that one's lowering."""
    graphs = [body or fitting.graph]
    if body is None and _holding(graphs, _finite_only(fitting)):
        mark_not_finite(fitting.graph, fitting.tracer.define, LARGEST_READ)
    _replace_expressions(fitting, graphs)
    for purpose in PRICED:
        _note(
            fitting, _cheapen(fitting, graphs, [purpose], fitting.options.optimize, lowered=False)
        )


def recognise_before_rescaling(fitting: Fitting) -> None:
    """A whole norm forgets a factor. Its parts would each take one, and be known no more."""
    if fitting.options.peaks:
        mark_precision(fitting)
        graphs, optimize = [fitting.graph], fitting.options.optimize
        _note(fitting, _cheapen(fitting, graphs, [Purpose.RECOGNITION], optimize, lowered=False))


def _finite_only(fitting: Fitting) -> list[str]:
    return [text for rule, text in _serving(fitting, PRICED) if rule.finite]


def _replace_expressions(fitting: Fitting, graphs: list[Graph]) -> None:
    """The caller's, for a converter may lack a combination, and those that the target avoids."""
    registry, avoided = fitting.tracer.registry, fitting.rules.facts.avoid

    def lowered(proposal: Proposal) -> bool:
        plan = fitting.planner.lowered(proposal.graph)
        if isinstance(plan, Lowering):
            proposal.graph = plan.graph
            proposal.replacement = as_replacement(proposal, plan)
            proposal.source = Source(proposal.text, proposal.root.label)
        return isinstance(plan, Lowering)

    own = [rule for rule in registry.rules if rule[0] in registry.own_set]
    _note(fitting, _force(fitting, graphs, own, lowered))
    for text in filter(terms.is_term, avoided):
        term = terms.parse(text)

        def covers(proposal: Proposal, term: terms.Term = term) -> bool:
            made = {value: node for node in proposal.parts for value in node.results}
            return any(terms.matches(term, proposal.root, made.get)) and lowered(proposal)

        _note(fitting, _force(fitting, _holding(graphs, [text]), _serving(fitting, PRICED), covers))


def repair(fitting: Fitting) -> None:
    """Rewrite the model's own arithmetic into equal forms that suit float16, or a quantiser."""
    halved = fitting.rules.facts.computes_in_float16 and fitting.options.repair
    purposes = [Purpose.FLOAT16] * halved + [Purpose.QUANTISING] * bool(fitting.options.quantize)

    def harmless(proposal: Proposal) -> bool:
        """A repair must not cost the model its fit, or its accuracy."""
        plan = fitting.planner.lowered(proposal.graph)
        if proposal.pattern.purpose is Purpose.FLOAT16:
            proposal.source = Source("repairs", proposal.root.label)
        return isinstance(plan, Lowering) and not plan.finite_only and not plan.error

    applied = _force(fitting, list(fitting.graph.graphs()), _serving(fitting, purposes), harmless)
    _note(fitting, applied[::-1])
    if fitting.tally.gains or fitting.replacements:
        mark_precision(fitting)


def clean_up(fitting: Fitting) -> None:
    """Where replacements meet."""
    for item in fitting.fused:
        parts = sum(map(fitting.planner.target.cost, item.lowering.graph.nodes))
        fitting.tally.rebate += max(round(parts - item.lowering.cost.work), 0) * len(item.nodes)
    if fitting.replacements or fitting.notes.folded or fitting.notes.repairs:
        fitting.tally.unpolished = not (fitting.options.polish or fitting.blocked)
        graphs = list(fitting.graph.graphs())
        _note(
            fitting,
            _cheapen(fitting, graphs, [Purpose.SPEED], fitting.options.optimize, lowered=True),
        )


def avoid_faults(fitting: Fitting) -> None:
    """They are sought in the lowered graph, since most arise where two replacements meet."""
    graphs, kept = list(fitting.graph.graphs()), set(fitting.kept)

    def is_legal(proposal: Proposal) -> bool:
        proposal.source = proposal.root.source or Source("repairs", proposal.root.label)
        return not any(map(fitting.dialect.why_illegal, proposal.graph.nodes))

    final = Planner(fitting.tracer, dataclasses.replace(fitting.planner.target, final=True))

    def uncancelled(node: Node) -> Iterator[Proposal]:
        why = fitting.rules.why_uncancelled(node)
        if why and node not in kept and isinstance(plan := final.accepted(node, why), tuple):
            yield lowered_to(node, *plan)

    holding = [g for g in graphs if any(map(fitting.rules.why_uncancelled, g.nodes))]
    _note(fitting, _run(fitting, holding, lambda editor: uncancelled))
    faulty = [Purpose.WRONG_VALUES] * bool(fitting.rules.facts.wrong_values)
    needed = [
        r for r in _serving(fitting, [Purpose.FAULT]) if r[0].name in fitting.rules.facts.needs
    ]
    _note(fitting, _force(fitting, graphs, _serving(fitting, faulty) + needed, is_legal))
    entries = [entry for entry in map(exclusion, fitting.rules.facts.exclude) if entry.steps[1:]]
    breaker = functools.partial(Breaker, fitting.planner, entries, kept=kept)
    if entries and (applied := _run(fitting, graphs, breaker)):
        _note(fitting, applied)
        _cheapen(fitting, graphs, [Purpose.SPEED], optimize=False, lowered=True)
    for graph in graphs if entries else ():
        left = breaker(Editor(graph))
        for entry, nodes in (found for node in graph.nodes for found in left.combinations(node)):
            reason = f"{fitting.rules.name} fails on {entry.text}, and no pattern avoids that"
            fitting.blocked.setdefault(nodes[-1], Refusal(reason))


def _serving(fitting: Fitting, purposes: Sequence[Purpose]) -> list[Rule]:
    registry = fitting.tracer.registry
    return [r for r in registry.rules if r[0].purpose in purposes and r[0] not in registry.own_set]


def _force(
    fitting: Fitting, graphs: list[Graph], rules: list[Rule], accepts: Callable[[Proposal], bool]
) -> list[Applied]:
    """At each node that was there before."""

    def offer(editor: Editor) -> Callable[[Node], Iterator[Proposal]]:
        matcher, old = Matcher(fitting.tracer, rules, editor, set(fitting.kept)), set(editor.places)

        def proposals(node: Node) -> Iterator[Proposal]:
            for proposal in filter(accepts, matcher(node)) if node in old else ():
                proposal.forced = True
                yield proposal

        return proposals

    return _run(fitting, _holding(graphs, [text for _, text in rules]), offer)


def _holding(graphs: list[Graph], texts: list[str]) -> list[Graph]:
    """Those that have every operator of some expression."""

    def has_all(ops: set[str]) -> bool:
        parts = (terms.parse(text).walk() for text in texts)
        return any(not any(ops.isdisjoint(part.ops) for part in own) for own in parts)

    return [graph for graph in graphs if has_all({node.op for node in graph.nodes})]


def _cheapen(
    fitting: Fitting, graphs: list[Graph], purposes: list[Purpose], optimize: bool, lowered: bool
) -> list[Applied]:
    """Without `optimize`, what the user wrote stays if the target takes it."""
    rules, kept, planner = _serving(fitting, purposes), set(fitting.kept), fitting.planner
    if Purpose.SPEED not in purposes:  # which also shares equal nodes, and so always runs
        graphs = _holding(graphs, [text for _, text in rules])
    kept |= _fused_nodes(fitting, graphs)
    rules = [rule for rule in rules if not (fitting.tally.unpolished and rule[0].enables)]

    def may_change(node: Node) -> bool:
        return node not in kept and (optimize or not node.origin or not planner.takes(node))

    def accepts(proposal: Proposal) -> bool:
        nodes, edges = proposal.graph.nodes, (*proposal.operands, *proposal.root.results)
        if len(nodes) > 1 and any(value.quantisation for value in edges):
            return False  # its inner tensors would have no range
        proposal.handicap = planner.handicap(proposal.pattern, proposal.root)
        proposal.favoured = optimize and proposal.pattern.name in fitting.rules.facts.favours
        lacking = [node for node in nodes if fitting.dialect.why_illegal(node)]
        for node in (node for node in lacking if node.op not in fitting.tally.wanted):
            fitting.tally.wanted |= {own.op: own for own in (node, *_favoured_parts(fitting, node))}
        if accepted := not (lowered and lacking) and any(map(may_change, proposal.parts)):
            _keep_for_the_check(fitting, proposal)
        return accepted and (proposal.favoured or proposal.pattern.purpose is not Purpose.LAYOUT)

    def offer(editor: Editor) -> Callable[[Node], Iterator[Proposal]]:
        matcher = Matcher(fitting.tracer, rules, editor, kept)
        return lambda node: filter(accepts, matcher(node))

    price = functools.cache(functools.partial(planner.price, lowers=not lowered))
    return _run(fitting, graphs, offer, price, may_change)


def _fused_nodes(fitting: Fitting, graphs: list[Graph]) -> set[Node]:
    """The toolchain knows them only as they stand."""
    labels = {Source.of(node).label for item in fitting.fused for node in item.nodes}
    fused = {n for g in graphs if labels for n in g.nodes if n.source and n.source.label in labels}
    for term in map(terms.parse, filter(terms.is_term, fitting.rules.facts.favours)):
        for graph in graphs:
            roots = (node for node in graph.nodes if node.op in term.ops)
            found = (terms.matches(term, root, graph.links.producer) for root in roots)
            fused.update(node for each in found for match in each for node in match.nodes)
    return fused


def _favoured_parts(fitting: Fitting, node: Node) -> Iterator[Node]:
    for pattern in (own for tier in fitting.tracer.registry.tiers(node.op) for own in tier):
        if pattern.name in fitting.rules.facts.favours:
            with contextlib.suppress(Refusal):
                yield from fitting.tracer.trace(pattern, node).graph.nodes


def _run(
    fitting: Fitting,
    graphs: list[Graph],
    offer: Offer,
    price: Callable[[Node], int] = lambda node: 0,
    may_share: Callable[[Node], bool] | None = None,
) -> list[Applied]:
    applied = []
    for graph in reversed(graphs):  # a body first, for its node reads what it reads
        editor = Editor(graph, may_share)
        applied += Rewriter(editor, offer(editor), price).run()
    fitting.graph.relink()
    if applied and fitting.blocked:
        gone = fitting.legality.judged.difference(fitting.graph.walk())
        fitting.blocked = {node: why for node, why in fitting.blocked.items() if node not in gone}
    return applied


def _note(fitting: Fitting, applied: list[Applied]) -> None:
    kinds: dict[object, Replacement] = {}
    for proposal, gain in applied:
        root, pattern = proposal.root, proposal.pattern
        if item := proposal.replacement:
            key = item.lowering.uses, *(node.signature for node in item.original.nodes)
            kinds.setdefault(key, item).nodes.append(root)
            continue
        fitting.tally.gains.setdefault(pattern, []).append(gain)
        fitting.tally.rebate += work_in(proposal.allowance)
        if pattern.purpose not in (*PRICED, Purpose.QUANTISING) and not root.source:
            said = f"{schema.plain(root.op)} {root.label!r}, {pattern.purpose.value}"
            fitting.notes.repairs.append(f"{said}: {pattern.formula}")
    fitting.replacements += kinds.values()


def _keep_for_the_check(fitting: Fitting, proposal: Proposal) -> None:
    """Each rule for speed is checked alone once, where it is smallest."""
    size = sum(value.known_elements for node in proposal.parts for value in node.operands)
    # A generated operand would break the promise that a tensor holds only whole numbers.
    if any(node.op == schema.WHOLE for node in proposal.parts):
        return
    if size < fitting.tally.instances.get(proposal.pattern, (math.inf,))[0] / 2:
        fitting.tally.instances[proposal.pattern] = size, as_replacement(proposal)
