"""What a toolchain gets wrong although each node is within its limits."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any

from decompose.errors import DecomposeError, unknown
from decompose.ir import dtypes, schema
from decompose.ir.links import Links
from decompose.ir.node import Node
from decompose.ir.value import Value
from decompose.targets.names import canonical

_STEP = re.compile(r"([\w.:|\s]+?)\s*(?:\[(?:([\d,\s]*)|(\w+))\])?")


@dataclasses.dataclass(frozen=True)
class Step:
    ops: frozenset[str]
    shape: tuple[int, ...] | None  # of the data input
    data_type: str | None

    def describes(self, node: Node) -> bool:
        if schema.plain(node.op) not in self.ops or self.data_type not in (None, node.data_type):
            return False
        return self.shape is None or (node.data is not None and node.data.dims == self.shape)


@dataclasses.dataclass(frozen=True)
class Exclusion:
    """'Add -> Sigmoid|Tanh -> Split' is a chain in which each node reads the one before it.

    'Gather & Gather' are nodes on one tensor whose other inputs are computed at run time.
    """

    text: str
    steps: tuple[Step, ...]
    side_by_side: bool

    def matches(self, last: Node, links: Links) -> Iterator[list[Node]]:
        """Those that end at `last`, in running order."""
        if not self.steps[-1].describes(last):
            return
        if not self.side_by_side:
            yield from self._chains([last], links)
        elif _is_steered(last):
            for other in links.readers(last.operands[0]):
                if other is last:
                    break
                if self.steps[0].describes(other) and other.inputs[0] is last.inputs[0]:
                    yield from [[other, last]] * _is_steered(other)

    def _chains(self, end: list[Node], links: Links) -> Iterator[list[Node]]:
        if len(end) == len(self.steps):
            yield end
            return
        for node in dict.fromkeys(_source(value, links) for value in end[0].operands):
            if node and self.steps[-len(end) - 1].describes(node):
                yield from self._chains([node, *end], links)


def _source(value: Value, links: Links) -> Node | None:
    """Every toolchain sees through an Identity."""
    node = links.producer(value)
    return _source(node.operands[0], links) if node and node.op == "Identity" else node


def _is_steered(node: Node) -> bool:
    return not all(value.is_constant for value in node.operands[1:])


@functools.cache
def exclusion(text: str) -> Exclusion:
    parts = [_STEP.fullmatch(part.strip()) for part in re.split("->|&", text)]
    if None in parts or ("&" in text and len(parts) != 2):
        raise DecomposeError(
            f"exclude takes entries such as 'Add -> Sigmoid', 'Gather & Gather' or"
            f" 'Softmax[1,8,64]', not {text!r}"
        )
    steps = [
        Step(
            frozenset(map(canonical, part[1].split("|"))),
            None if part[2] is None else tuple(map(int, re.findall(r"\d+", part[2]))),
            part[3],
        )
        for part in filter(None, parts)
    ]
    for name in {step.data_type for step in steps if step.data_type}.difference(dtypes.NAMES):
        raise unknown("type", name, dtypes.NAMES)
    return Exclusion(text, tuple(steps), "&" in text)


@dataclasses.dataclass(frozen=True)
class WrongValues:
    """Where an input of `op` is between `low` and `high`, the device `gives` this instead."""

    op: str
    input: int
    low: float
    high: float
    gives: float

    @classmethod
    def of(cls, table: Any) -> WrongValues:
        match table:
            case {
                "op": str(op),
                "between": [int() | float() as low, int() | float() as high],
                "gives": int() | float() as gives,
                **rest,
            } if rest.keys() <= {"input"} and type(rest.get("input", 0)) is int and low <= high:
                return cls(canonical(op), table.get("input", 0), low, high, gives)
        example = '{ op = "Div", input = 1, between = [16385, inf], gives = 0 }'
        raise DecomposeError(f"wrong_values takes entries such as {example}, not {table!r}")
