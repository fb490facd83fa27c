"""Making the plans for nodes between DequantizeLinear and QuantizeLinear stay quantised."""

from __future__ import annotations

import contextlib
import functools

from decompose.errors import Refusal
from decompose.ir.quantisation import QuantParams
from decompose.passes.keep_quantised.quantising import DEQUANTISE, QUANTISE, Quantiser
from decompose.passes.keep_quantised.ranges import observed_ranges
from decompose.passes.state import Fitting


def keep_quantised(fitting: Fitting) -> None:
    nodes = list(fitting.graph.walk()) if QUANTISE in fitting.rules.limits else []
    if all(node.op != QUANTISE for node in nodes):
        return
    for node in (node for node in nodes if node.op in (QUANTISE, DEQUANTISE)):
        floats = node.operands[0] if node.op == QUANTISE else node.results[0]
        with contextlib.suppress(Refusal):
            floats.quantisation = floats.quantisation or QuantParams.of(node)
    observe = functools.partial(observed_ranges, fitting.document, fitting.options, fitting.pinned)
    quantiser = Quantiser(fitting.graph, fitting.dialect, observe, fitting.quantisation)
    fitting.acceptances.append(quantiser.adapt)
