"""The conditions under which a target takes one operator."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from decompose.errors import Refusal, Remedy
from decompose.graph import schema
from decompose.graph.node import Node


@dataclasses.dataclass(frozen=True)
class Limits:
    """Attributes and input names are those of the operator's newest version."""

    types: tuple[str, ...] | None = None  # of the data input
    min_rank: int | None = None  # of the data input
    max_rank: int | None = None  # of every input and output
    min_opset: int | None = None
    max_opset: int | None = None
    max_outputs: int | None = None
    constant: tuple[str | int, ...] = ()  # inputs, by name or position
    broadcast: str = "any"  # or "scalar", or "none"
    attributes: Mapping[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)

    def constant_positions(self, op: str) -> list[int]:
        names = schema.input_names(op)
        wanted = [item for item in self.constant if isinstance(item, int) or item in names]
        return [item if isinstance(item, int) else names.index(item) for item in wanted]

    def objection(self, node: Node, opset: int | None) -> Refusal | None:
        """The limit that `node` breaks, worded to follow 'the target takes Op only'."""
        if broken := self._broken(node, opset):
            return Refusal(broken)
        names = schema.input_names(node.op)
        for position in self.constant_positions(node.op):
            value = node.inputs[position] if position < len(node.inputs) else None
            if value is not None and not value.is_constant:
                name = repr(names[position]) if position < len(names) else position
                return Refusal(f"with a constant input {name}", Remedy.CONSTANTS)
        return None

    def _broken(self, node: Node, opset: int | None) -> str | None:
        operands = node.operands
        data = operands[1 if node.op == "Where" else 0] if operands else None
        if opset is not None and not (self.min_opset or 0) <= opset <= (self.max_opset or opset):
            return f"at opsets {self.min_opset or 1} to {self.max_opset or schema.NEWEST_OPSET}"
        if data is not None and self.types and str(data.element) not in (*self.types, "None"):
            return f"on {', '.join(self.types)}, not {data.element}"
        if data is not None and data.dims is not None and len(data.dims) < (self.min_rank or 0):
            return f"from rank {self.min_rank}"
        if self.max_rank is not None and highest_rank(node) > self.max_rank:
            return f"up to rank {self.max_rank}"
        if self.max_outputs is not None and any(
            v is not None for v in node.outputs[self.max_outputs :]
        ):
            return f"with up to {self.max_outputs} outputs"
        if self.broadcast != "any" and self._broadcasts(node):
            return "on equal shapes" + " or with a scalar" * (self.broadcast == "scalar")
        for name, allowed in self.attributes.items():
            if name in node.attributes and not _allows(allowed, node.attributes[name]):
                return f"with {name} {' or '.join(map(str, allowed))}, not {node.attributes[name]}"
        return None

    def _broadcasts(self, node: Node) -> bool:
        shapes = {value.dims for value in node.operands}
        return len(shapes - {()} if self.broadcast == "scalar" else shapes) > 1


def highest_rank(node: Node) -> int:
    values = (*node.inputs, *node.outputs)
    return max((len(v.dims or ()) for v in values if v is not None), default=0)


def _allows(allowed: tuple[Any, ...], value: Any) -> bool:
    """A list attribute passes as a whole, or when each of its elements does."""
    if isinstance(value, tuple):
        return value in allowed or all(_allows(allowed, item) for item in value)
    if isinstance(value, float):  # attributes are stored in float32
        return any(
            isinstance(a, int | float) and np.float32(a) == np.float32(value) for a in allowed
        )
    return not isinstance(value, np.ndarray) and value in allowed
