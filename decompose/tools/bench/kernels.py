"""Telling when onnxruntime ran something other than the nodes that it was given."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator

import onnx

from decompose.ir.op_info import Trait, has
from decompose.runtime.timing import Entrant, Stopwatch


def nodes_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g)


def notes_on(
    watch: Stopwatch, before: Entrant | None, after: Entrant, replaced: Collection[str]
) -> Iterator[str]:
    """`replaced` names the operators that `before` has and `after` does without."""
    if before is not None:
        kernels = watch.kernels(before)
        missing = _written(before).difference(op for op, _ in kernels)
        gone, new = [op for op in replaced if op in missing], _strangers(kernels, before)
        if gone and len(before.model.graph.node) == 1 and new:
            yield f"onnxruntime itself runs {gone[0]} as {_listed(new)}, so it is not fused here."
        elif gone:
            yield f"onnxruntime expanded or merged the original's {', '.join(gone)}."
    kernels = watch.kernels(after)
    new = _strangers(kernels, after)
    if back := [op for op in replaced if op in new]:
        yield f"onnxruntime fused the replacement back into {', '.join(back)}."
    elif new:
        yield f"onnxruntime turned some of the rewritten nodes into {_listed(new)}."
    if left := sum(provider != watch.setup.provider for _, provider in kernels):
        yield f"{watch.setup.provider} left {left:,} rewritten nodes to the CPU."


def _written(entrant: Entrant) -> set[str]:
    return {node.op_type for node in nodes_in(entrant.model.graph)}


def _strangers(kernels: list[tuple[str, str]], entrant: Entrant) -> collections.Counter[str]:
    """The operators that ran although the model does not hold them."""
    known = _written(entrant)
    return collections.Counter(op for op, _ in kernels if op not in known and _computes(op))


def _computes(op: str) -> bool:
    """A runtime adds casts, views and copies of its own."""
    return not (has(op, Trait.VIEW | Trait.CASTS) or op == "Constant" or op.startswith("Memcpy"))


def _listed(counts: collections.Counter[str]) -> str:
    return ", ".join(f"{count} {op}" for op, count in counts.most_common(6))
