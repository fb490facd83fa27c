"""Whom a blocked node is blamed on: a node, an input or an output that the user wrote."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.node import Node, Source
from decompose.ir.op_info import Trait, has
from decompose.ir.schema import parts, shown
from decompose.ir.value import Value
from decompose.passes.state import Fitting
from decompose.report.causes import is_unknown
from decompose.report.text import INPUT, OUTPUT

_RESHAPE = "Export the model with some of its axes merged, and reshape it in your application."
_FIX = "Fix that size: pass shapes= (--shape) for it, in the place of its bound."
_RETYPE = "Export the model with another type there, and convert it in your application."


class Blame(NamedTuple):
    op: str
    label: str
    reason: str
    remedy: str | None = None


class Owners:
    def __init__(self, fitting: Fitting) -> None:
        self._fitting, graph = fitting, fitting.graph
        self._sides = dict.fromkeys(graph.outputs, OUTPUT) | dict.fromkeys(graph.inputs, INPUT)
        for added in filter(None, (fitting.interface.count, fitting.interface.proof)):
            self._sides.pop(added, None)

    def blamed(self, node: Node, refusal: Refusal) -> list[Blame]:
        edges, (op, label) = list(self._edges(node, refusal)), self.of(node)
        reason, sizes = shown(refusal.reason), self._fitting.interface.sizes
        if edges and not (parts(node.op)[0] and is_unknown(node, self._fitting)):
            return edges
        if sizes and label.startswith(f"{sizes.input.name}/") and label not in self._written:
            why = f"following its size needs operators that {self._fitting.rules.name} lacks"
            return [Blame(INPUT, name, why, _FIX) for name in self._varying]
        through = f"it needs {shown(node.op)}, where " * (op != shown(node.op))
        return [*edges, Blame(op, label, through + reason)]

    def of(self, node: Node) -> Source:
        """Our nodes are named after the one that they replace."""
        label = Source.of(node).label
        while node.origin is None and label:
            if label in self._written:
                return Source(shown(self._written[label]), label)
            label = label.rpartition("/")[0]
        return Source(shown(node.op), shown(node.label))

    def _edges(self, node: Node, refusal: Refusal) -> Iterator[Blame]:
        """No lowering changes the rank or the type of the model's own inputs and outputs."""
        rules = self._fitting.rules
        for value in filter(self._sides.__contains__, (*node.operands, *node.results)):
            side, name, limit = self._sides[value], value.name or "", rules.facts.max_rank
            if limit is not None and len(value.dims or ()) > limit:
                why = f"{rules.name} takes tensors up to rank {limit}, not {value!r}"
                yield Blame(side, name, why, _RESHAPE)
            elif refusal.remedy is None and self._lacks(value):
                yield Blame(side, name, f"it is {value!r}, a type that {rules.name} lacks", _RETYPE)
            elif self._converts(node, value):
                yield Blame(side, name, f"it is {value!r}, and {shown(refusal.reason)}", _RETYPE)

    def _lacks(self, value: Value) -> bool:
        if value.element is None or dtypes.is_float(value.element):
            return False
        limits = (
            own for op, each in self._fitting.rules.limits.items() for own in each if op != "Cast"
        )
        return all(own.types and str(value.element) not in own.types for own in limits)

    def _converts(self, node: Node, value: Value) -> bool:
        """Whether it is a Cast of ours, between an unusual type and the one that we compute in."""
        ours = not has(self._written.get(self.of(node).label, ""), Trait.CASTS)
        return has(node.op, Trait.CASTS) and ours and value.element != "float32"

    @functools.cached_property
    def _varying(self) -> list[str]:
        inputs = self._fitting.document.runnable().inputs
        return [value.name or "" for value in inputs if not value.is_static]

    @functools.cached_property
    def _written(self) -> dict[str, str]:
        """The operators of the model as it was given, by label."""
        graph = self._fitting.document.read(self._fitting.rules, self._fitting.options.keep)
        return {node.label: node.op for node in graph.walk()}
