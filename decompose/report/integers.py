"""What a report says about integers: of a quantised model, and of one that may be quantised."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from decompose.diagnostics import NotChecked, NotQuantised, RangeUnknown
from decompose.errors import Refusal
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has
from decompose.ir.quantisation import (
    QUANTISE,
    QuantisationRecord,
    QuantParams,
    is_dequantise,
    is_quantise,
    rounds_to_whole,
)
from decompose.ir.schema import shown
from decompose.passes.state import Fitting

_ADVICE = "Giving the float model, with quantize= (--quantize), avoids that."


def beyond_the_target(fitting: Fitting) -> Iterator[NotQuantised]:
    """Of the model's own codes, which a converter will turn into others."""
    facts, found = fitting.rules.facts, dict[str, Node]()
    for node, params in _coded(fitting) if facts.quantised_types or facts.symmetric else ():
        codes, own = str(params.dtype), facts.quantised_types
        if is_quantise(node) and own and codes not in own:
            found.setdefault(f"computes on {' and '.join(own)}, and the model has {codes}", node)
        if facts.symmetric and np.any(params.zero):
            found.setdefault("takes no zero point but 0, and the model has others", node)
    for mismatch, node in found.items():
        yield NotQuantised(
            f"{fitting.rules.name} {mismatch}, as at {node.label!r}. Give the float model with"
            " quantize= (--quantize), or try this one on the toolchain."
        )


def wrong_in_integers(fitting: Fitting) -> set[str]:
    """The operators that the model has in codes on which the target refuses them or is wrong."""
    rules, links, found = fitting.rules, fitting.graph.links, set()
    for node, params in _coded(fitting) if rules.facts.float_only else ():
        source = links.producer(node.operands[0])
        fed = source and source.operands and is_dequantise(links.producer(source.operands[0]))
        if source and fed and not rules.takes_quantised(source.op, str(params.dtype)):
            found.update([shown(source.op)] * (source not in fitting.kept))
    return found


def _coded(fitting: Fitting) -> Iterator[tuple[Node, QuantParams]]:
    for node in fitting.graph.nodes:
        if is_quantise(node) or is_dequantise(node):
            with contextlib.suppress(Refusal):
                yield node, QuantParams.of(node)


def concessions(record: QuantisationRecord) -> Iterator[str]:
    if repeated := record.repeated:
        yield (
            f"{len(repeated)} nodes, such as {repeated[0].label!r}, now run twice so that the"
            f" activation after each stays quantised and exact. {_ADVICE}"
        )


def assumptions(record: QuantisationRecord) -> Iterator[NotChecked]:
    for node, reason in list(record.floats.items())[:1]:
        yield NotQuantised(
            f"{len(record.floats)} quantised nodes are replaced in float, such as"
            f" {shown(node.op)} {node.label!r}: {reason}. {_ADVICE}"
        )
    for label, (low, high) in list(record.assumed.items())[:1]:
        yield RangeUnknown(
            f"{len(record.assumed)} quantised replacements clip an input that had no range,"
            f" such as that of {label!r} to {low:.3g} to {high:.3g}. {_ADVICE}"
        )
    for node in record.sampled[:1]:
        yield RangeUnknown(
            f"{len(record.sampled)} quantised replacements, such as that of {shown(node.op)}"
            f" {node.label!r}, have their ranges from the samples, and can be wrong beyond them."
        )


def fragile(fitting: Fitting) -> Iterator[str]:
    """Of a float model: the replacements whose floats are positions, indices or ranks."""
    found = dict.fromkeys(
        shown(item.node.op)
        for item in fitting.replacements
        if has(item.node.op, Trait.SAMPLES | Trait.DETECTS)
        or any(map(rounds_to_whole, item.lowering.graph.nodes))
    )
    if found and fitting.rules.facts.framework == "onnx" and not fitting.quantisation.results:
        own = "quantize= (--quantize), or " * (QUANTISE in fitting.rules.limits)
        yield (
            f"the replacement of {', '.join(found)} holds positions, masks or counts in floats,"
            f" and a quantiser that rounds every tensor wrecks it. Pass {own}"
            "overrides= (--overrides) for a vendor's quantiser."
        )
