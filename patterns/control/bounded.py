"""A Loop that runs once for each row of a bounded dimension."""

from __future__ import annotations

import contextlib
import dataclasses

import numpy as np

from decompose.errors import Refusal
from decompose.ir.bounded import BoundedDim
from decompose.ir.builder import Builder
from decompose.ir.control_flow import trips, unrolled_size
from decompose.ir.node import Graph, Mapping, Node, copy_graph
from decompose.ir.padder import Padder, holds_sizes, with_axis
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.detection.keypoints import inline_peaks, longest_side
from decompose.patterns.detection.paste import pasted
from decompose.patterns.support.bounded_rows import laid_out
from decompose.patterns.support.bounded_sizes import first
from decompose.patterns.support.speculation import require_harmless, same_shape


@dataclasses.dataclass(frozen=True)
class _Stack:
    """An output that gets one row in each iteration."""

    row: Value  # of the body
    axis: int | None  # of the Concat that appends it to what is carried; None for a scan output


def loop_over_rows(padder: Padder, node: Node) -> bool:
    limit, body = node.inputs[0], node.attributes["body"]
    if limit is None or not limit.bounded_entries or not holds_sizes(limit):
        return False
    once = dataclasses.replace(node, inputs=[Value.of(np.array(1)), *node.inputs[1:]])
    if trips(once) is None:
        raise Refusal("it runs once for each row, and so must not end early")
    (rows,), stacks = limit.bounded_entries, _stacks(node)
    tables = {value: _axis_read(body, value) for value in body.captures() if value.bounded_axes}
    with contextlib.suppress(Refusal):
        if _all_at_once(padder, node, rows, stacks, tables):
            return True
    _unroll(padder, node, rows, stacks, tables)
    return True


def _stacks(loop: Node) -> dict[int, _Stack]:
    """By the position of the output."""
    body, starts = loop.attributes["body"], loop.inputs[2:]
    stacks = {at: _Stack(row, None) for at, row in enumerate(body.outputs[1:]) if at >= len(starts)}
    for at, (start, old, new) in enumerate(zip(starts, body.inputs[2:], body.outputs[1:])):
        join = body.links.producer(_copies(body, new)[-1])
        if not (start and join and join.op == "Concat" and len(join.inputs) == 2):
            continue
        axis, earlier = start.axis(join.attributes["axis"]), _copies(body, join.operands[0])
        if earlier[-1] is not old:
            continue
        unread = all(len(body.links.readers(v)) == 1 and v not in body.outputs for v in earlier)
        readers = [*body.links.readers(join.results[0]), *body.links.readers(new)]
        alone = body.outputs.count(new) == 1 and all(new in n.results for n in readers)
        if unread and alone and start.is_static and start.size(axis) == 0:
            stacks[at] = _Stack(join.operands[1], axis)
    return stacks


def _copies(body: Graph, value: Value) -> list[Value]:
    """It, and those that it came from unchanged."""
    node = body.links.producer(value)
    if node and node.op in ("Cast", "Identity") and node.operands[0].dtype == value.dtype:
        return [value, *_copies(body, node.operands[0])]
    return [value]


def _axis_read(body: Graph, table: Value) -> int:
    readers, counter = body.links.readers(table), body.inputs[0]
    (axis, _), *others = table.bounded_axes
    own_row = all(
        node.op == "Gather"
        and node.inputs == [table, counter]
        and table.axis(node.attributes["axis"]) == axis
        for node in readers
    )
    if others or not own_row or table in body.outputs:
        raise Refusal("of rows that depend on the data, each iteration must read only its own")
    return axis


def _all_at_once(
    padder: Padder,
    loop: Node,
    rows: BoundedDim,
    stacks: dict[int, _Stack],
    tables: dict[Value, int],
) -> bool:
    start = loop.inputs[-1]
    if len(loop.outputs) != 1 or 0 not in stacks or stacks[0].axis != 0 or any(tables.values()):
        return False
    assert start is not None

    def paste(b: Builder, *given: Tensor) -> Tensor:
        body, own = loop.attributes["body"], dict(zip(tables, given))
        return pasted(b, body, own, stacks[0].row, start.shape[1:])

    given = [padder.filled(laid_out(padder, table, 0, rows), 0) for table in tables]
    padder.build(paste, *given, into=loop.results[0], dims=with_axis(start.dims, 0, rows))
    return True


def _unroll(
    padder: Padder,
    loop: Node,
    rows: BoundedDim,
    stacks: dict[int, _Stack],
    tables: dict[Value, int],
) -> None:
    """The body once for each row. What filler gives is dropped."""
    body, starts = loop.attributes["body"], [value for value in loop.inputs[2:] if value]
    packed, captures = first(padder, rows), body.captures()
    if not isinstance(packed, BoundedDim) or any(value.bounded_axes for value in starts):
        raise Refusal("what it carries must have a fixed shape")
    padder.needs.state(packed)
    carried = [at for at in range(len(starts)) if at not in stacks]
    side = longest_side(dict.fromkeys(padder.written.values()), body)

    def unrolled(b: Builder, length: Tensor, *given: Tensor) -> list[Tensor]:
        b.reserve(nodes=packed.capacity * sum(map(unrolled_size, body.nodes)))
        mapping: Mapping = dict(zip(captures, given))
        own, states = copy_graph(body, mapping), list(given[len(captures) :])
        own.outputs = [
            *(own.outputs[1 + at] for at in carried),
            *(mapping.get(s.row, s.row) for s in stacks.values()),
        ]
        own.nodes = own.live_nodes()
        emitted = []
        for index in range(packed.capacity):
            counter = b.constant(np.full(body.inputs[0].shape, index, np.int64))
            inputs = counter, b.constant(np.ones(body.inputs[1].shape, bool)), *states
            results = inline_peaks(b, own, inputs, side) if side else b.inline(own, *inputs)
            for at, new in zip(carried, results):
                b.require(same_shape(new, states[at]), "what it carries must keep its shape")
                states[at] = b.Where(length.reshape() > index, new, states[at])
            emitted.append(results[len(carried) :])
        outputs = dict(enumerate(states))
        for (at, stack), column in zip(stacks.items(), zip(*emitted)):
            b.require(
                stack.axis is None or column[0].size(stack.axis) == 1, "it must append one row"
            )
            outputs[at] = b.stack(column, 0) if stack.axis is None else b.concat(column, stack.axis)
        require_harmless(b, list(outputs.values()), "its body")
        return [outputs[at] for at in range(len(loop.outputs))]

    read = [
        padder.filled(laid_out(padder, value, tables[value], packed), 0)
        if value in tables
        else value
        for value in captures
    ]
    results = padder.build_many(unrolled, packed.length(), *read, *starts, into=loop.outputs)
    for at, stack in stacks.items():
        if at < len(results):
            results[at].dims = with_axis(results[at].dims, stack.axis or 0, packed)
            results[at].constant = None
