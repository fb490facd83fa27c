"""Which of a target's caveats concern a model."""

from __future__ import annotations

import re

from decompose.ir import dtypes, schema
from decompose.ir.node import Graph
from decompose.ir.op_info import Trait, has
from decompose.targets.files import Facts


def caveats_for(graph: Graph, facts: Facts) -> list[str]:
    """Those that name an operator or an element type of one node, or both if they name both."""
    kinds = {
        (schema.parts(node.op)[1], str(value.element))
        for node in (graph.walk() if facts.caveats else ())
        if not (node.source and has(node.op, Trait.RANKS))  # patterns know of a device's ties
        for value in (*node.operands, *node.results)
    }
    known = schema.standard_ops() | {op for op, _ in kinds}
    found = []
    for caveat in facts.caveats:
        words = set(re.findall(r"\w+", caveat))
        ops, types = words & known, words.intersection(dtypes.NAMES)
        touched = ((op in ops or not ops) and (name in types or not types) for op, name in kinds)
        if (ops or types) and any(touched):
            found.append(caveat)
    return found
