"""What the bodies of If, Loop and Scan come to."""

from __future__ import annotations

from decompose.ir.node import Graph, Node

NO_LIMIT = 2**31 - 1  # exporters write a trip count this large for a while loop


def taken_branch(node: Node) -> Graph | None:
    """The branch of an If whose condition is known."""
    condition = node.inputs[0] if node.op == "If" else None
    if condition is None or not condition.is_constant:
        return None
    return node.attributes["then_branch" if condition.value.item() else "else_branch"]


def trips(loop: Node) -> int | None:
    """The number of iterations of a Loop that cannot end early."""
    limit, condition = [*loop.inputs, None][:2]
    body = loop.attributes["body"]
    going = body.outputs[0]
    for node in reversed(body.nodes):
        if node.op == "Identity" and going is node.outputs[0]:
            going = node.inputs[0]
    starts = condition is None or (condition.is_constant and condition.value.all())
    goes_on = going is body.inputs[1] or (going.is_constant and going.value.all())
    if limit is None or not (limit.is_constant and starts and goes_on):
        return None
    return max(int(limit.value.item()), 0)


def unrolled_size(node: Node) -> int:
    """About how many nodes there are once the node's bodies are unrolled."""
    if not node.bodies:
        return 1
    once = sum(len(body.outputs) + sum(map(unrolled_size, body.nodes)) for body in node.bodies)
    if node.op == "Loop" and (limit := node.inputs[0]) is not None and limit.is_constant:
        count = int(limit.value.item())
    elif node.op == "Scan" and (sequence := node.inputs[-1]) is not None and sequence.dims:
        length = sequence.dims[(node.attributes.get("scan_input_axes") or [0])[-1]]
        count = length if isinstance(length, int) else 1
    else:
        count = 1
    return once * (count if 0 < count < NO_LIMIT else 1)
