"""From a model to a graph that fits, in the first dialect that allows it."""

from __future__ import annotations

import dataclasses
import math

from decompose import advice
from decompose.errors import DecomposeError, Refusal, Remedy
from decompose.formats.base import Dialect, Document
from decompose.ir import schema, terms
from decompose.ir.collector import seldom_collecting
from decompose.ir.conditions import Conditions
from decompose.ir.op_info import Trait, has
from decompose.ir.quantisation import sample_pair
from decompose.ir.value import constant_arrays
from decompose.options import Options
from decompose.passes import run_passes
from decompose.passes.state import Fitting
from decompose.planning.planner import Lowering, Planner
from decompose.planning.registry import Registry
from decompose.planning.replacement import Replacement
from decompose.planning.sightings import Sightings
from decompose.planning.target_model import TargetModel
from decompose.planning.tracing import Tracer
from decompose.targets.target import Rules

_WORTH_AN_OPSET = 0.98


def tracer_for(rules: Rules, options: Options) -> Tracer:
    conditions = Conditions(
        rules.facts.static_shapes,
        options.approximate,
        options.max_nodes,
        options.max_bytes,
        frozenset(rules.limits),
        rules.facts.computes_in_float16,
        rules.floats_only,
        stable_sort=rules.device == "cpu" and not rules.facts.computes_in_float16,
        tracks_nan=rules.floats_only,  # elsewhere it rarely matters, and is turned on if it does
        wrong_values=tuple((f.op, f.low, f.high) for f in rules.facts.wrong_values),
    )
    return Tracer(Registry(options.patterns, rules.facts.avoid), conditions)


@seldom_collecting()
def fit(document: Document, rules: Rules, options: Options) -> Fitting:
    rules = rules.on_finite_values() if options.approximate else rules
    tracer = tracer_for(rules, options)
    try:
        best = _best_attempt(document, rules, options, tracer)
        if not tracer.conditions.tracks_nan and any(map(_selects_finite_only, best.replacements)):
            careful = dataclasses.replace(tracer.conditions, tracks_nan=True)
            best = _best_attempt(document, rules, options, Tracer(tracer.registry, careful))
        if best.blocked and options.optimize and _was_made_faster(best):
            plain = dataclasses.replace(options, optimize=False)
            attempt = _best_attempt(document, rules, plain, best.tracer)
            best = attempt if attempt.fits else best
        best = _with_values_heeded(best)
        if best.blocked:
            advice.advise(best)
    except MemoryError as error:
        raise DecomposeError(
            f"memory ran out while {document.label} was rewritten. Lower max_bytes (--max-bytes)"
            " to rule out the plans that need large tensors."
        ) from error
    return best


def _with_values_heeded(best: Fitting) -> Fitting:
    """Anew, if a form for finite values would meet others on a device that has them."""
    uses = [
        (r.lowering, node) for r in best.replacements if r.lowering.finite_only for node in r.nodes
    ]
    if not uses or not best.fits or best.rules.facts.saturates_at < math.inf:
        return best
    sightings, model, given = Sightings(), best.document.runnable(), best.options.inputs
    originals = (*best.graph.walk(), *(node for r in best.replacements for node in r.nodes))
    if given is not None or any(map(sightings.at, originals)):
        nodes = [node for _, node in uses]
        sightings.watch(
            nodes, model, best.graph.inputs, given, constant_arrays(best.interface.pinned)
        )
    if not any(plan.why_unfit(node, sightings) for plan, node in uses):
        return best
    attempt = run_passes(dataclasses.replace(best, sightings=sightings))
    return best if attempt.blocked and best.options.approximate else attempt


def _was_made_faster(fitting: Fitting) -> bool:
    """Whether it is blocked only at nodes that the model did not have."""
    return bool(fitting.tally.gains) and not any(n.origin or n.source for n in fitting.blocked)


def _selects_finite_only(replacement: Replacement) -> bool:
    uses = replacement.lowering.uses
    return any(use.pattern.finite and has(use.op, Trait.SELECTS) for use in uses)


def _best_attempt(document: Document, rules: Rules, options: Options, tracer: Tracer) -> Fitting:
    best = run_passes(Fitting(document, rules, options, tracer))
    asked = options.max_detections or options.max_candidates or options.max_sizes
    if best.blocked and best.padding.sized_by_data and not asked:
        attempt = run_passes(Fitting(document, rules, options, tracer, bounds_unasked=True))
        best = (
            attempt
            if attempt.padding.bounded and len(attempt.blocked) < len(best.blocked)
            else best
        )
        _name_cause(best, attempt)
    for dialect in (dialects := best.dialects[1:]):
        if not dialect.is_redundant and _would_help(dialect, best):
            attempt = run_passes(dataclasses.replace(best, dialects=[dialect]))
            best = attempt if len(attempt.blocked) < len(best.blocked) else best
    return _where_it_pays(_with_wider_codes(best, dialects))


def _where_it_pays(best: Fitting) -> Fitting:
    """The nearest newer opset that has the most of what was replaced, or what rules would write."""
    wanted = [*best.tally.wanted.values(), *(item.node for item in best.replacements)]
    if not (best.options.optimize and best.fits and wanted):
        return best

    def lacking(dialect: Dialect) -> int:
        return sum(bool(dialect.why_illegal(node)) for node in wanted)

    if (dialect := min([best.dialect, *best.dialect.newer()], key=lacking)) is best.dialect:
        return best
    attempt = run_passes(dataclasses.replace(best, dialects=[dialect]))
    return attempt if attempt.fits and attempt.price < best.price * _WORTH_AN_OPSET else best


def _with_wider_codes(best: Fitting, dialects: list[Dialect]) -> Fitting:
    """A newer opset may keep quantised what this one leaves in float."""

    def shortfalls(fitting: Fitting) -> tuple[int, int]:
        return len(fitting.blocked), len(
            [*fitting.quantisation.floats, *fitting.quantisation.sampled]
        )

    if best.quantisation.unwritten is None or not any(shortfalls(best)):
        return best
    pair = sample_pair(best.quantisation.unwritten)
    able = [dialect for dialect in dialects if not any(map(dialect.why_illegal, pair))][:1]
    attempts = (run_passes(dataclasses.replace(best, dialects=[dialect])) for dialect in able)
    return min([best, *attempts], key=shortfalls)


def _name_cause(fitting: Fitting, padded: Fitting) -> None:
    """Tell with the first size that depends on the data why padding did not help."""
    if padded.padding.unpadded is None or (cause := padded.blocked[padded.padding.unpadded]).remedy:
        return
    for node, refusal in fitting.blocked.items():
        if not all(value.is_static for value in node.results):
            where = f"{schema.plain(padded.padding.unpadded.op)} {padded.padding.unpadded.label!r}"
            reason = f"{refusal.reason}. Padding stops at {where}: {cause.reason}"
            fitting.blocked[node] = Refusal(reason, refusal.remedy, refusal.amount)
            return


def _parts_of_wholes(registry: Registry) -> set[str]:
    wholes = (terms.parse(text) for text in registry.terms)
    return {
        op for whole in wholes if len([*whole.walk()]) > 1 for t in whole.walk() for op in t.ops
    }


def _would_help(dialect: Dialect, fitting: Fitting) -> bool:
    planner = Planner(fitting.tracer, TargetModel(dialect))
    parts = _parts_of_wholes(fitting.tracer.registry)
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
