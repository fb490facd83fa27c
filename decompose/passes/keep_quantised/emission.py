"""Putting QuantizeLinear and DequantizeLinear round nodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from decompose.formats.base import Dialect
from decompose.ir.node import Node
from decompose.ir.quantisation import DEQUANTISE, QUANTISE, Coded, QuantParams
from decompose.ir.value import Value

Reads = Callable[[Node], Mapping[int, Coded]]


def with_codes(
    nodes: list[Node],
    made: Mapping[Value, QuantParams],
    reads: Reads,
    dialect: Dialect,
    apart: Collection[Value] = (),
) -> list[Node]:
    """A tensor that is `made` in codes stands for its rounded values, so its readers stay.

    One that a node `reads` in other codes is rounded again. A device quantises a lone float node
    between codes, so those that give the tensors `apart` are followed by another. Raises Refusal.
    """
    result: list[Node] = []
    converted: dict[tuple[Value, QuantParams | None], Value] = {}

    def add(op: str, x: Value, params: QuantParams, stem: str, y: Value | None = None) -> Value:
        result.append(node := params.node(op, x, stem))
        if refusal := dialect.why_illegal(node):
            raise refusal
        node.outputs = [y or node.results[0]]
        return node.results[0]

    def read(x: Value, params: QuantParams, codes: np.ndarray | None) -> Value:
        stem = x.hint or "constant"
        if x.is_constant:  # each reader has a copy, for a backend gives each name one scale
            stored = Value.of(
                np.asarray(params.codes(x.value) if codes is None else codes, params.dtype)
            )
            stored.stored, stored.hint = True, f"{stem}_codes"
            return add(DEQUANTISE, stored, params, stem)
        if x in apart and (x, None) not in converted:
            converted[x, None] = x.twin()
            twice = "Max" in dialect.rules.limits  # optimisers take an Identity out
            result.append(
                Node("Max" if twice else "Identity", [x] * (1 + twice), [converted[x, None]])
            )
        if params is not made.get(x) and (x, params) not in converted:
            codes_of = add(QUANTISE, converted.get((x, None), x), params, stem)
            converted[x, params] = add(DEQUANTISE, codes_of, params, stem)
        return converted.get((x, params), x)

    for node in nodes:
        inputs = list(node.inputs)
        for position, coded in reads(node).items():
            inputs[position] = read(node.inputs[position], *coded)  # type: ignore[arg-type]
        raw = dict(_unrounded(node, made))
        outputs = [None if value is None else raw.get(value, value) for value in node.outputs]
        result.append(dataclasses.replace(node, inputs=inputs, outputs=outputs))
        for y, x in raw.items():
            stem = y.hint or "result"
            add(DEQUANTISE, add(QUANTISE, x, made[y], stem), made[y], stem, y)
    return result


def _unrounded(node: Node, made: Collection[Value]) -> Iterator[tuple[Value, Value]]:
    for value in (value for value in node.results if value in made):
        raw = value.twin()
        raw.hint = value.hint and f"{value.hint}_unrounded"
        yield value, raw
