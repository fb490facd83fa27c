"""Holding the tensors that would overflow float16 at a smaller scale, by their peaks on samples.

A tensor with the exponent k is held as its value over 2 ** k. Weights take up the factors where
they can, a norm forgets them, and a logarithm turns them into a term.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from decompose.ir import dtypes
from decompose.ir.node import Node
from decompose.ir.value import Value
from decompose.passes.infer_types import infer_types
from decompose.passes.state import Fitting
from decompose.patterns.float16.degrees import Degrees, degrees_of

TOO_LARGE = dtypes.largest(np.float16) / 2
_ROOMY = 2.0**13  # leaves room for inputs that are 8 times as large as the samples
_FAINT = 2.0**-9  # weights that are smaller on average lose digits


def rescale(fitting: Fitting) -> None:
    if not (peaks := fitting.options.peaks):
        return
    graph, kept = fitting.graph, set(fitting.kept)
    degrees = {
        node: found for node in graph.nodes if node not in kept and (found := degrees_of(node))
    }
    degrees = {node: found for node, found in degrees.items() if not node.results[0].is_constant}
    if not (exponents := _exponents(degrees, peaks)):
        return
    scaling = _Scaling(exponents, peaks)
    for node in graph.nodes:
        scaling.add(node, degrees.get(node))
    for output in graph.outputs:
        scaling.held_at(output, 0)
    graph.assign(scaling.nodes)
    infer_types(fitting)
    first = next(iter(exponents))
    fitting.notes.repairs.append(
        f"{len(exponents):,} tensors are held at a smaller scale, since they or their terms"
        f" overflow float16 on the samples, such as {first.hint!r} at 1/{2 ** exponents[first]:,}."
    )


def _exponents(degrees: Mapping[Node, Degrees], peaks: Mapping[str, float]) -> dict[Value, int]:
    """Of those that need one. A sum and its terms share theirs."""
    from networkx.utils import UnionFind

    made = {value: None for node in degrees for value in node.results}
    alike = UnionFind(made)
    for node, found in degrees.items():
        terms = (node.inputs[index] for index in found.terms)
        alike.union(*node.results, *(value for value in terms if value in made))
    needs: dict[Value, int] = {}
    for value in made:
        if (peak := peaks.get(value.name or "", 0)) > TOO_LARGE:
            need = math.ceil(math.log2(peak / _ROOMY))
            needs[alike[value]] = max(needs.get(alike[value], 0), need)
    return {value: needs[alike[value]] for value in made if alike[value] in needs}


class _Scaling:
    """Sees the nodes in order. At the exponent 0, a tensor is the very Value that it was."""

    def __init__(self, exponents: Mapping[Value, int], peaks: Mapping[str, float]) -> None:
        self._exponents, self._peaks = exponents, peaks
        self._held: dict[Value, dict[float, Value]] = {}  # by exponent, first as it was computed
        self.nodes: list[Node] = []

    def add(self, node: Node, degrees: Degrees | None) -> None:
        touched = any(self._own(v) or v in self._exponents for v in (*node.operands, *node.results))
        if degrees is None or not touched:
            for value in node.operands:
                self.held_at(value, 0)
            self.nodes.append(node)
            return
        wanted, first = self._exponents.get(node.results[0], 0), node.operands[0]
        read: dict[int, float] = dict.fromkeys(degrees.terms, wanted)
        given: float = wanted if degrees.terms else 0
        attributes, own = node.attributes, self._own(first)
        if degrees.powers:
            read, given = self._factors(node, degrees.powers, wanted)
            read |= dict.fromkeys(degrees.terms, given)
        elif degrees.normalises or degrees.logarithm:
            read[0] = own
        if degrees.normalises:
            attributes = attributes | {"epsilon": attributes["epsilon"] * 4.0**-own}
        inputs = [
            None if v is None else self.held_at(v, read.get(i, 0))
            for i, v in enumerate(node.inputs)
        ]
        outputs = [None if value is None else self._new(value, given) for value in node.outputs]
        new = dataclasses.replace(node, inputs=inputs, outputs=outputs, attributes=attributes)
        self.nodes.append(dataclasses.replace(new, name=node.label, origin=None))
        if degrees.logarithm and own:
            self.nodes[-1].outputs = [part := node.results[0].twin()]
            self._emit("Add", part, own * math.log(2), node.results[0])

    def _factors(
        self, node: Node, powers: Mapping[int, float], wanted: int
    ) -> tuple[dict[int, float], float]:
        """The exponents at which a product reads its factors, and that of its result."""
        factors = {index: node.operands[index] for index in powers}
        read = {index: self._own(value) for index, value in factors.items()}
        given = sum(read[index] * power for index, power in powers.items())
        for index, value in factors.items():
            if _can_take(value, (wanted - given) / powers[index]):
                return read | {index: (wanted - given) / powers[index]}, wanted
        if 1 <= self._peaks.get(node.results[0].name or "", 0) * 2**-given <= _ROOMY:
            return read, given  # a later factor may cancel it, as in x / norm(x)
        varying = [index for index, value in factors.items() if not value.is_constant]
        if given >= wanted:  # it is scaled up afterwards, where it can no longer overflow
            return read, given

        def size(index: int) -> float:
            return self._peaks.get(factors[index].name or "", 0) * 2 ** -read[index] * powers[index]

        largest = [index for index in varying if factors[index] is factors[max(varying, key=size)]]
        if not (power := sum(powers[index] for index in largest)):
            return read, given
        return read | {i: read[i] + (wanted - given) / power for i in largest}, wanted

    def held_at(self, value: Value, exponent: float) -> Value:
        held = self._held.get(value, {0: value})
        if exponent not in held:
            own, source = next(iter(self._held.setdefault(value, held).items()))
            if value.is_constant:
                held[exponent] = Value.of(
                    (value.value * np.float64(2**-exponent)).astype(value.dtype)
                )
                held[exponent].hint = f"{value.hint or 'constant'}_scaled"
            else:
                self._emit("Mul", source, 2.0 ** (own - exponent), self._new(value, exponent))
        return held[exponent]

    def _own(self, value: Value) -> float:
        return next(iter(self._held.get(value, (0,))))

    def _new(self, value: Value, exponent: float) -> Value:
        self._held.setdefault(value, {})[exponent] = new = value.twin() if exponent else value
        new.hint = f"{value.hint}_scaled" if exponent else value.hint
        return new

    def _emit(self, op: str, x: Value, number: float, result: Value) -> None:
        constant = Value.of(np.array(number, x.dtype))
        self.nodes.append(Node(op, [x, constant], [result], {}, f"{result.hint}/{op}"))


def _can_take(value: Value, exponent: float) -> bool:
    if not value.is_constant or not value.known_elements:
        return False
    sizes = abs(value.value.astype(np.float32)) * 2.0**-exponent
    return not exponent or bool(sizes.max() <= _ROOMY and sizes.mean() >= _FAINT)
