"""Integer division of rows, among which filler must not divide by 0."""

from __future__ import annotations

from decompose.analysis.axes import results_by_rows
from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.node import Node
from decompose.ir.padder import (
    MIXING,
    Padder,
    only_rows,
    replace_input,
)
from decompose.patterns.support import axis_rules


def divide(padder: Padder, node: Node) -> bool:
    divisor, result = node.operands[1], node.results[0]
    if dtypes.is_float(divisor.dtype) or not divisor.bounded_axes:
        return False
    if not (
        typed := results_by_rows(node, only_rows(node), padder.decomposer, axis_rules.broadcast)
    ):
        raise Refusal(MIXING)
    replace_input(node, 1, padder.filled(divisor, 1))
    result.dims = typed[0].dims
    padder.nodes.append(node)
    return True
