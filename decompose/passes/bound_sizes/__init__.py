"""Turning the sizes that vary, with the data or from call to call, into a capacity and a count."""

from __future__ import annotations

import dataclasses
import functools
import sys

from decompose.errors import DecomposeError
from decompose.ir.node import Graph, Node
from decompose.ir.padder import Padder
from decompose.passes.bound_sizes.empty_guards import open_empty_guards
from decompose.passes.bound_sizes.padding import Blocked
from decompose.passes.bound_sizes.sizing import pad_graph
from decompose.passes.infer_types import infer_types
from decompose.passes.state import Fitting
from decompose.planning.tracing import Tracer


def bound_sizes(fitting: Fitting) -> None:
    graph, options = fitting.graph, fitting.options
    asked, given = options.max_detections or options.max_candidates, fitting.interface.sizes
    fitting.padding.sized_by_data = any(map(_is_sized_by_data, graph.walk()))
    if not (asked or given or fitting.bounds_unasked):
        return
    if any(map(_searches, fitting.kept)) and (asked or not given):
        if not asked:
            return
        argument = "max_detections" if options.max_detections else "max_candidates"
        raise DecomposeError(f"{argument} replaces NMS, so it cannot also be kept")
    # Here a pattern may give a size that depends on the data: it becomes a bounded one in turn.
    # The limits hold later, for the capacities that are chosen.
    free = dataclasses.replace(
        fitting.tracer.conditions, static_shapes=False, max_bytes=sys.maxsize
    )
    start = functools.partial(
        Padder,
        Tracer(fitting.tracer.registry, free),
        wanted=int(options.max_detections or 0),
        candidates=int(options.max_candidates or 0),
    )
    open_empty_guards(graph)
    native = {*fitting.rules.limits, *(node.op for node in fitting.kept)}
    refusals: list[Blocked] = []
    for optional in _choices(fitting):
        try:
            if interface := pad_graph(graph, start, optional, native, given):
                fitting.interface.count, fitting.interface.proof = interface.count, interface.proof
                fitting.interface.counted, fitting.padding.bounded = interface.counted, True
            elif refusals and fitting.rules.facts.static_shapes:
                continue
            break
        except Blocked as blocked:
            refusals.append(blocked)
    else:
        fitting.padding.unpadded = refusals[0].node
        fitting.blocked[refusals[0].node] = refusals[0].refusal
    if given and given.new_rows and fitting.padding.bounded and not given.appends:
        raise DecomposeError(
            "with new_rows, an output must be the Concat of an input that max_sizes bounds, and of"
            " more rows. This model has none: leave new_rows (--new-rows) out."
        )
    infer_types(fitting)


def _choices(fitting: Fitting) -> list[set[Node]]:
    """Where all cannot be bounded, a target with open shapes needs only those before an NMS."""
    graph = fitting.graph
    every = set(graph.nodes).difference(fitting.kept)
    searches = filter(_searches, graph.nodes)
    feeding = Graph([], graph.nodes, [v for node in searches for v in node.operands]).live_nodes()
    return [every] if fitting.rules.facts.static_shapes else [every, every.intersection(feeding)]


def _is_sized_by_data(node: Node) -> bool:
    unsized = any(not value.is_static and not value.container for value in node.results)
    return unsized and (_searches(node) or all(value.is_static for value in node.operands))


def _searches(node: Node) -> bool:
    return "NonMaxSuppression" in node.op
