"""If, Loop and Scan as straight lines of nodes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Graph, Remedy, Tensor, bounds_of, pattern
from decompose.ir.control_flow import NO_LIMIT, unrolled_size
from decompose.patterns.cases.control_flow import early_exit_cases
from decompose.patterns.support.speculation import require_harmless, same_shape


@pattern("If")
def if_by_select(
    b: Builder, condition: Tensor, *, then_branch: Graph, else_branch: Graph
) -> list[Tensor]:
    """where(condition, then(), else()), if both branches can always run and agree in shape"""
    if condition.is_constant:
        return b.inline(then_branch if condition.value.item() else else_branch)
    taken, other = b.inline(then_branch), b.inline(else_branch)
    require_harmless(b, [*taken, *other], "a branch")
    return _select(b, condition.reshape(), taken, other, "its branches must give the same shapes")


def _select(
    b: Builder, flag: Tensor, chosen: Sequence[Tensor], other: Sequence[Tensor], reason: str
) -> list[Tensor]:
    if _is(flag, True):
        return list(chosen)
    for pair in zip(chosen, other):
        b.require(same_shape(*pair), reason, None if pair[0].is_static else Remedy.SHAPES)
    return [x if x is y else b.Where(flag, x, y) for x, y in zip(chosen, other)]


def _is(flag: Tensor, truth: bool) -> bool:
    return flag.is_constant and bool(flag.value.item()) == truth


def _both(first: Tensor, second: Tensor) -> Tensor:
    if _is(first, True) or _is(second, False):
        return second
    return first if _is(second, True) or _is(first, False) else first & second


@pattern("Loop")
def loop_unrolled(
    b: Builder, limit: Tensor | None, condition: Tensor | None, *carried: Tensor, body: Graph
) -> list[Tensor]:
    """The body once for each possible iteration; after the last real one, results are dropped"""
    return _unroll(b, limit, condition, carried, body, replay=False)


@pattern("Loop", draw=early_exit_cases)
def loop_unrolled_with_replay(
    b: Builder, limit: Tensor | None, condition: Tensor | None, *carried: Tensor, body: Graph
) -> list[Tensor]:
    """The body once for each possible iteration; spare ones repeat the last real one

    The body then sees no value that the original kept from it, so it may index and divide.
    """
    return _unroll(b, limit, condition, carried, body, replay=True)


def _unroll(
    b: Builder,
    limit: Tensor | None,
    condition: Tensor | None,
    carried: Sequence[Tensor],
    body: Graph,
    replay: bool,
) -> list[Tensor]:
    most = NO_LIMIT if limit is None else (bounds_of(limit) or (0, NO_LIMIT))[1]
    cost = _size(b, body)
    going = b.constant(True) if condition is None else condition.reshape()
    always = b.constant(np.ones(body.inputs[1].shape, bool))
    steady = "what it carries must keep its shape, since its trip count depends on the data"
    flags: list[Tensor] = []  # whether each iteration is real
    rows: list[list[Tensor]] = []
    previous: list[Tensor] = []
    reserved = 0
    for index in itertools.count():
        if limit is not None and not limit.is_constant:
            going = _both(going, limit.reshape() > index)
        if index >= most or _is(going, False):
            break
        # Only a condition that is worked out here can end the loop before its limit.
        if not going.is_constant or (index and _never_ends(body)):
            reason = "its trip count must be a constant, or have a known bound"
            b.require(most < NO_LIMIT, reason, None if limit is None else Remedy.CONSTANTS)
            b.reserve(nodes=(reserved := most * cost))
        b.require(
            index * cost <= b.conditions.max_nodes or index * cost <= reserved,
            f"it has not ended within the limit of {b.conditions.max_nodes:,} nodes",
            Remedy.MAX_NODES,
        )
        inputs = [b.constant(np.full(body.inputs[0].shape, index, np.int64)), *carried]
        if replay:
            b.require(index or going.is_constant, "its first iteration must be certain to run")
            previous = inputs = _select(b, going, inputs, previous, steady)
        again, *results = b.inline(body, inputs[0], always, *inputs[1:])
        carried = _select(b, going, results[: len(carried)], carried, steady)
        rows.append(results[len(carried) :])
        flags.append(going)
        going = _both(going, again.reshape())
    certain = all(flag.is_constant for flag in flags)
    b.require(not (replay and certain), "it has no spare iterations")
    if not certain and not replay:
        require_harmless(b, [*carried, *flags, *itertools.chain(*rows)], "its body")
    return [*carried, *_scanned(b, body, len(carried), rows, flags)]


def _size(b: Builder, body: Graph) -> int:
    """About how many nodes one iteration takes."""
    sizes = (1 if b.conditions.lists_any(node.op) else unrolled_size(node) for node in body.nodes)
    return max(sum(sizes), len(body.outputs))


def _never_ends(body: Graph) -> bool:
    """Whether the body hands on its condition, or a constant one."""
    again = body.outputs[0]
    for node in reversed(body.nodes):
        if node.op == "Identity" and node.outputs[0] is again:
            again = node.operands[0]
    return again is body.inputs[1] or again.is_constant


def _scanned(
    b: Builder, body: Graph, states: int, rows: list[list[Tensor]], flags: list[Tensor]
) -> list[Tensor]:
    """What the real iterations emitted, stacked."""
    if not rows:
        return [b.constant(np.zeros((0, *x.shape), x.dtype)) for x in body.outputs[1 + states :]]
    stacks = [b.stack(column, 0) for column in zip(*rows)]
    if all(flag.is_constant for flag in flags) or not any(b.wanted[states:]):
        return stacks
    b.require(
        not b.conditions.static_shapes,
        "the length of what it stacks depends on the data, and the target needs fixed shapes",
    )
    count = b.stack(flags, 0).cast(np.int32).sum(0, keepdims=True).cast(np.int64)
    return [b.Slice(stack, [0], count, [0]) for stack in stacks]


@pattern("Scan")
def scan_unrolled(
    b: Builder,
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    """The body once for each slice of the inputs"""
    states, sequences = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    axes = scan_input_axes or [0] * num_scan_inputs
    steps = sequences[0].size(axes[0])
    b.require(steps > 0, "the sequence must not be empty")
    b.reserve(nodes=steps * _size(b, body))
    slices = [
        _ordered([x.take(np.array(time), axis) for time in range(steps)], scan_input_directions, at)
        for at, (x, axis) in enumerate(zip(sequences, axes))
    ]
    rows = []
    for current in zip(*slices):
        results = b.inline(body, *states, *current)
        states = tuple(results[: len(states)])
        rows.append(results[len(states) :])
    stacks = [
        b.stack(_ordered(column, scan_output_directions, at), axis)
        for at, (column, axis) in enumerate(zip(zip(*rows), scan_output_axes or [0] * len(rows[0])))
    ]
    return [*states, *stacks]


def _ordered(items: Sequence[Tensor], directions: Sequence[int], at: int) -> Sequence[Tensor]:
    return items[::-1] if directions and directions[at] else items


@pattern("Scan@8")
def batched_scan_unrolled(
    b: Builder,
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Tensor]:
    """The body once for each step of each sequence in the batch; short ones end in zeros"""
    states = len(inputs) - num_scan_inputs
    batch, steps = inputs[-1].size(0), inputs[-1].size(1)
    b.require(batch > 0, "the batch must not be empty")
    b.reserve(nodes=batch * steps * _size(b, body))
    items = []
    for item, length in enumerate([steps] * batch if lengths is None else lengths.value.tolist()):
        own = [x[item] if at < states else x[item, :length] for at, x in enumerate(inputs)]
        results = scan_unrolled(
            b, *own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        if length < steps:
            pads = [0, steps - length]
            results[states:] = [b.Pad(stack, pads, None, [0]) for stack in results[states:]]
        items.append(results)
    return [b.stack(column, 0) for column in zip(*items)]
