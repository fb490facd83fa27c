"""Making the plans for nodes between DequantizeLinear and QuantizeLinear stay quantised."""

from __future__ import annotations

import contextlib
import functools

import numpy as np

from decompose.errors import Refusal
from decompose.ir import schema
from decompose.ir.node import Node
from decompose.ir.quantisation import QUANTISE, QuantParams, is_dequantise, is_quantise, sample_pair
from decompose.passes.keep_quantised.factors import with_sound_factors
from decompose.passes.keep_quantised.observing import observed
from decompose.passes.keep_quantised.quantising import Quantiser
from decompose.passes.keep_quantised.unfusing import unfused
from decompose.passes.keep_quantised.weights import (
    decode_for_floats,
    decoded_where_refused,
    store_codes,
)
from decompose.passes.state import Fitting


def keep_quantised(fitting: Fitting) -> None:
    nodes = list(fitting.graph.walk()) if QUANTISE in fitting.rules.limits else []
    if fitting.rules.facts.computes_in_float16 and any(map(is_dequantise, nodes)):
        store_codes(fitting.graph, set(fitting.kept))
        decode_for_floats(fitting.graph, set(fitting.kept))
    if not any(map(is_quantise, {node.op: node for node in nodes}.values())):
        return
    for node in (node for node in nodes if is_quantise(node) or is_dequantise(node)):
        floats = node.operands[0] if is_quantise(node) else node.results[0]
        with contextlib.suppress(Refusal):
            floats.quantisation = floats.quantisation or QuantParams.of(node)
    _keep_codes_writable(fitting, {node.results[0].element for node in nodes if _is_foreign(node)})
    observe = functools.partial(
        observed, fitting.document, fitting.options, fitting.interface.pinned
    )
    quantiser = Quantiser(fitting.graph, fitting.dialect, observe, fitting.quantisation)
    fitting.acceptances.append(quantiser.for_any_input)
    integer_only = fitting.rules.facts.integer_only
    fitting.concessions.append(quantiser.for_the_samples if integer_only else quantiser.in_float)


def mend_layers(fitting: Fitting) -> None:
    """For the faults of an NPU that has 16 bits."""
    graph, facts = fitting.graph, fitting.rules.facts
    if "uint16" in facts.quantised_types and any(map(is_quantise, graph.nodes)):
        if not facts.integer_only:
            graph.assign(decoded_where_refused(graph.nodes, set(fitting.kept)))
        graph.assign(unfused(list(with_sound_factors(graph.nodes, fitting.quantisation)), facts))


def _is_foreign(node: Node) -> bool:
    return is_quantise(node) and bool(schema.parts(node.op)[0])


def _keep_codes_writable(fitting: Fitting, types: set[np.dtype | None]) -> None:
    """Below opset 21, onnxruntime's own 16-bit nodes could only become float arithmetic."""
    nodes = [node for codes in types if codes is not None for node in sample_pair(str(codes))]
    able = [dialect for dialect in fitting.dialects if not any(map(dialect.why_illegal, nodes))]
    if f"com.microsoft::{QUANTISE}" not in fitting.rules.limits:
        fitting.dialects = able or fitting.dialects
