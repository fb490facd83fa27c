"""Computing in onnxruntime what follows from constants, and inference does not fold."""

from __future__ import annotations

from decompose.analysis.folding import fold_in_onnxruntime
from decompose.ir.value import Value
from decompose.passes.state import Fitting


def fold_constants(fitting: Fitting) -> None:
    if not fitting.options.optimize:
        return
    known, kept = set[Value](), set(fitting.kept)
    for node in fitting.graph.nodes:
        if not any(value.is_constant for value in node.operands):
            continue
        if not known.isdisjoint(node.operands):
            fitting.tracer.inference.infer(node)
        elif all(value.is_constant for value in node.results):
            continue
        if node not in kept and all(value.is_constant for value in node.operands):
            fold_in_onnxruntime(node)
        known.update(value for value in node.results if value.is_constant)
