"""From a model to a graph that fits, in the first dialect that allows it."""

from __future__ import annotations

import dataclasses
import functools

from decompose import advice
from decompose.analysis.exactness import mark_exact
from decompose.analysis.finiteness import mark_not_finite
from decompose.errors import DecomposeError, Refusal, Remedy
from decompose.formats.base import Dialect, Document
from decompose.ir import terms
from decompose.ir.conditions import Conditions
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value
from decompose.options import Arrays, Options
from decompose.passes.bound_sizes.empty_guards import open_empty_guards
from decompose.passes.bound_sizes.score_masks import expose_masks
from decompose.passes.infer_types import prepare
from decompose.passes.keep import kept_nodes
from decompose.passes.legalise.lowering import Legaliser
from decompose.passes.legalise.quantising import Quantiser
from decompose.passes.legalise.ranges import observed_ranges
from decompose.passes.pin import pin, steered_by_shapes, with_defaults
from decompose.passes.sequences import Dissolver, needs_dissolving
from decompose.planning.planner import Chooser, Lowering, Planner
from decompose.planning.registry import Registry
from decompose.planning.replacement import Replacement
from decompose.planning.tracing import Tracer
from decompose.targets.target import Rules

_LARGEST_READ = 1 << 22  # elements; a larger constant is a weight, and no mask


@dataclasses.dataclass(eq=False)
class Fitting:
    graph: Graph
    dialect: Dialect
    nodes_before: int
    replacements: list[Replacement]
    folded: list[Node]
    blocked: dict[Node, Refusal]
    kept: list[Node]
    pinned: list[Value]
    count: Value | None  # the output that max_detections added
    quantiser: Quantiser
    limits: dict[Remedy, int] = dataclasses.field(default_factory=dict)  # to lift the refusals

    @property
    def unpinned(self) -> list[Value]:
        """The inputs whose shapes the target needs and does not have."""
        if not self.dialect.rules.facts.static_shapes:
            return []
        return [value for value in self.graph.inputs if not value.is_static]

    @property
    def fits(self) -> bool:
        return not self.blocked and not self.unpinned


def conditions_for(rules: Rules, options: Options) -> Conditions:
    return Conditions(
        rules.facts.static_shapes,
        options.approximate,
        options.max_nodes,
        options.max_bytes,
        frozenset(rules.limits),
        rules.facts.computes_in_float16,
        rules.floats_only,
        tracks_nan=rules.floats_only,  # elsewhere it rarely matters, and is turned on if it does
    )


def fit(document: Document, rules: Rules, options: Options) -> Fitting:
    rules = rules.on_finite_values() if options.approximate else rules
    registry, conditions = (
        Registry(options.patterns, rules.facts.avoid),
        conditions_for(rules, options),
    )
    best = _best_attempt(document, rules, options, tracer := Tracer(registry, conditions))
    if not conditions.tracks_nan and any(map(_selects_finite_only, best.replacements)):
        tracer = Tracer(registry, dataclasses.replace(conditions, tracks_nan=True))
        best = _best_attempt(document, rules, options, tracer)
    if not options.advise or not best.blocked:
        return best
    if not options.approximate:
        advice.try_approximating(best.blocked, best.dialect, tracer)
    if not best.unpinned and not options.max_detections:
        _try_padding(best, document, options, tracer)
    best.limits = advice.limits_that_suffice(best.blocked, best.dialect, tracer)
    return best


def _selects_finite_only(replacement: Replacement) -> bool:
    uses = replacement.lowering.uses
    return any(use.pattern.finite and has(use.op, Trait.SELECTS) for use in uses)


def _best_attempt(document: Document, rules: Rules, options: Options, tracer: Tracer) -> Fitting:
    best, others = _attempt(document, rules, options, tracer, None)
    for dialect in others:
        if _would_help(dialect, best, tracer):
            attempt, _ = _attempt(document, rules, options, tracer, dialect)
            best = attempt if len(attempt.blocked) < len(best.blocked) else best
    return best


def _try_padding(fitting: Fitting, document: Document, options: Options, tracer: Tracer) -> None:
    """Suggest max_detections for the filters and shapes around an NMS too, where it would work."""
    searches = [node for node in fitting.graph.walk() if "NonMaxSuppression" in node.op]
    if not set(searches).difference(fitting.kept) or all(
        refusal.remedy is Remedy.MAX_DETECTIONS for refusal in fitting.blocked.values()
    ):
        return
    padded, dialect = dataclasses.replace(options, max_detections=2), fitting.dialect
    try:
        trial, _ = _attempt(document, dialect.rules, padded, tracer, dialect)
    except DecomposeError:
        return
    left = {node.label for node in trial.blocked}
    for node, refusal in fitting.blocked.items():
        if trial.count and node.label not in left:
            fitting.blocked[node] = Refusal(refusal.reason, Remedy.MAX_DETECTIONS)


def _would_help(dialect: Dialect, fitting: Fitting, tracer: Tracer) -> bool:
    planner = Planner(tracer, dialect.why_illegal)
    parts = {op for text in tracer.registry.terms for op in terms.parse(text).ops}
    for node, refusal in fitting.blocked.items():
        if node.op in parts:  # the whole may exist only in this dialect
            return True
        illegality = dialect.why_illegal(node) or dialect.rules.why_rank_illegal(node)
        if illegality is None:
            return True
        if refusal.remedy is not Remedy.MAX_NODES and isinstance(
            planner.plan(node, illegality), Lowering
        ):
            return True
    return False


def _attempt(
    document: Document, rules: Rules, options: Options, tracer: Tracer, dialect: Dialect | None
) -> tuple[Fitting, list[Dialect]]:
    """Also returns the dialects that are left to try."""
    graph = document.read(rules)
    nodes_before, outputs_before = sum(1 for _ in graph.walk()), len(graph.outputs)
    pinned = pin(graph, options.shapes or {}, _constants(document, options))
    open_branches = bool(pinned) or "If" not in rules.limits
    faults = prepare(graph, tracer.inference, open_branches)
    kept, unpadded = kept_nodes(graph, options.keep), {}
    dissolved = []
    if dissolving := needs_dissolving(graph, tracer.conditions, kept):
        dissolver = Dissolver(options.max_nodes)
        faults = prepare(graph, tracer.inference, open_branches, dissolver.expand)
        dissolved = dissolver.finish(graph)
    if options.max_detections:
        if any("NonMaxSuppression" in node.op for node in kept):
            raise DecomposeError("max_detections replaces NMS, so it cannot also be kept")
        from decompose.passes.bound_sizes.padding import pad_rows

        open_empty_guards(graph)
        expose_masks(graph, tracer)
        unpadded = dict(pad_rows(graph, tracer, int(options.max_detections)))
        faults = prepare(graph, tracer.inference, open_branches)
    first, *others = [dialect] if dialect else document.dialects(rules, graph)
    _reject_invalid(graph, faults, first, bool(pinned))
    quantiser = Quantiser(
        graph, first, functools.partial(observed_ranges, document, options, pinned)
    )
    legaliser = Legaliser(
        tracer, first, pinned, kept, quantiser, _chooser(options, first), options.partial
    )
    steered = steered_by_shapes(graph)
    mark_exact(graph, tracer.define)
    if tracer.conditions.tracks_nan:
        mark_not_finite(graph, tracer.define, _LARGEST_READ)
    legaliser.run(graph, options.progress)
    if dissolving:
        legaliser.blocked |= dissolver.why_left(graph, legaliser.blocked)
    for node, refusal in legaliser.blocked.items():
        if unpadded and refusal.remedy is Remedy.MAX_DETECTIONS:  # it was given, and did not help
            legaliser.blocked[node] = Refusal(refusal.reason)
        elif refusal.remedy is Remedy.CONSTANTS and node in steered:
            legaliser.blocked[node] = Refusal(refusal.reason, Remedy.SHAPES)
    fitting = Fitting(
        graph,
        first,
        nodes_before,
        list(legaliser.replacements.values()),
        dissolved + legaliser.folded,
        legaliser.blocked | unpadded,
        [node for node in graph.walk() if node in kept] if kept else [],
        pinned,
        graph.outputs[-1] if len(graph.outputs) > outputs_before else None,
        quantiser,
    )
    return fitting, others


def _chooser(options: Options, dialect: Dialect) -> Chooser | None:
    if not options.measure:
        return None
    from decompose.planning.autotuning import Autotuner

    return Autotuner(options.measure, dialect)


def _constants(document: Document, options: Options) -> Arrays:
    """`...` stands for the default that the model stores."""
    given = options.constants or {}
    return with_defaults(given, document.runnable().inputs) if given else given


def _reject_invalid(graph: Graph, faults: dict[Node, str], dialect: Dialect, pinned: bool) -> None:
    """Runtimes forgive some faults, so one counts only where the rewrite depends on the node."""
    for node in graph.live_nodes() if faults else ():
        if node in faults and (pinned or dialect.why_illegal(node)):
            given = " with the shapes and constants given" if pinned else ""
            raise DecomposeError(f"{node.op} {node.label!r} is invalid{given}: {faults[node]}")
