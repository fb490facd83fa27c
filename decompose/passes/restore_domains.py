"""Recognising a vendor's operator that an exporter wrote without its domain."""

from __future__ import annotations

from decompose.ir import schema
from decompose.passes.state import Fitting


def restore_domains(fitting: Fitting) -> None:
    registry = fitting.tracer.registry
    for node in fitting.graph.walk():
        if schema.schema_of(node.op) or "::" in node.op or node.op in fitting.rules.limits:
            continue
        namesakes = [] if registry.tiers(node.op) else registry.in_any_domain(node.op)
        # Two vendors may mean different things by one name.
        if namesakes and all(
            registry.tiers(op) == registry.tiers(namesakes[0]) for op in namesakes
        ):
            node.op = namesakes[0]
