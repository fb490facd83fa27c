"""Removing the If by which torchvision's batched_nms skips its work when there is no box."""

from __future__ import annotations

from decompose.ir.node import Graph, Links, Node
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value
from decompose.passes.infer_types import opened


def open_empty_guards(graph: Graph) -> None:
    """Where the guarded branch would give the same empty result, it can always run."""
    nodes = []
    for node in graph.nodes:
        needless = node.op == "If" and _is_needless(node, graph.links)
        nodes += opened(node, node.attributes["else_branch"]) if needless else [node]
    graph.nodes = nodes


def _is_needless(guard: Node, links: Links) -> bool:
    skip, work = guard.attributes["then_branch"], guard.attributes["else_branch"]
    tested = _tested_for_emptiness(guard.operands[0], links)
    if tested is None or not any(has(node.op, Trait.DETECTS) for node in work.nodes):
        return False
    empty = {tested}
    for node in work.nodes:
        if (has(node.op, Trait.ELEMENTWISE) and not empty.isdisjoint(_broadcast(node))) or (
            has(node.op, Trait.KEEPS_EMPTY) and node.operands[0] in empty
        ):
            empty.update(node.results)
    return all(
        nothing.dims == (0,) and result in empty and len(result.dims or ()) == 1
        for nothing, result in zip(skip.outputs, work.outputs)
    )


def _broadcast(node: Node) -> list[Value]:
    """CastLike and its kin take only a type or a setting from their later inputs."""
    return node.operands[:1] if has(node.op, Trait.CASTS) else node.operands


def _tested_for_emptiness(condition: Value, links: Links) -> Value | None:
    """The x of `Size(x) == 0`."""

    def made_by(op: str, value: Value) -> list[Value]:
        return node.operands if (node := links.producer(value)) and node.op == op else []

    test = made_by("Equal", [*made_by("Cast", condition), condition][0])
    if not test or not test[1].is_constant or test[1].value.any():
        return None
    product = made_by("ReduceProd", test[0])
    sized = made_by("Shape", product[0]) if product else made_by("Size", test[0])
    return sized[0] if sized else None
