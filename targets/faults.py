"""What a toolchain gets wrong although each node is within its limits."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any

from decompose.errors import DecomposeError, unknown
from decompose.ir import dtypes, schema
from decompose.ir.editor import Editor
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value
from decompose.targets.names import canonical

_STEP = re.compile(r"([\w.:|\s]+?)\s*(?:\[(?:([\d,\s]*)|([\w|]+))\])?")
INPUT, OUTPUT = "input", "output"  # steps of `apart` that stand for the model's own


@dataclasses.dataclass(frozen=True)
class Step:
    ops: frozenset[str]
    shape: tuple[int, ...] | None  # of the data input
    data_types: frozenset[str]  # any, if there are none

    def describes(self, node: Node) -> bool:
        if schema.plain(node.op) not in self.ops:
            return False
        if self.data_types and node.data_type not in self.data_types:
            return False
        return self.shape is None or (node.data is not None and node.data.dims == self.shape)


@dataclasses.dataclass(frozen=True)
class Exclusion:
    """'Add -> Sigmoid|Tanh -> Split' is a chain in which each node reads the one before it.

    'Gather & Gather' are nodes whose other inputs are computed at run time, of which the first
    reads the data of the second, as its own data or otherwise.
    """

    text: str
    steps: tuple[Step, ...]
    side_by_side: bool

    def matches(self, last: Node, links: Editor) -> Iterator[list[Node]]:
        """Those that end at `last`. A chain is in running order."""
        if not self.steps[-1].describes(last):
            return
        if not self.side_by_side:
            yield from self._chains([last], links)
        elif _is_steered(last):
            data = _unviewed(last.operands[0], links)
            for other in _readers_past_views(data, links):
                if other is last or not (self.steps[0].describes(other) and _is_steered(other)):
                    continue
                is_earlier = links.places[other] < links.places[last]
                if is_earlier or _unviewed(other.operands[0], links) is not data:
                    yield [other, last]

    def _chains(self, end: list[Node], links: Editor) -> Iterator[list[Node]]:
        if len(end) == len(self.steps):
            yield end
            return
        for node in dict.fromkeys(_source(value, links) for value in end[0].operands):
            if node and self.steps[-len(end) - 1].describes(node):
                yield from self._chains([node, *end], links)


def _source(value: Value, links: Editor) -> Node | None:
    """Every toolchain sees through an Identity."""
    node = links.producer(value)
    return _source(node.operands[0], links) if node and node.op == "Identity" else node


def _unviewed(value: Value, links: Editor) -> Value:
    """A toolchain moves views about, and merges them."""
    while (node := links.producer(value)) and _is_view(node):
        value = node.operands[0]
    return value


def _readers_past_views(value: Value, links: Editor) -> Iterator[Node]:
    for node in links.readers(value):
        yield from _readers_past_views(node.results[0], links) if _is_view(node) else [node]


def _is_view(node: Node) -> bool:
    """Picking all that there is, as `x[0]` of one image does, counts too."""
    if has(node.op, Trait.READS_PART) and has(node.op, Trait.MOVES) and not _is_steered(node):
        return node.operands[0].known_elements == node.results[0].known_elements
    return has(node.op, Trait.VIEW)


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
            frozenset(op if op in (INPUT, OUTPUT) else canonical(op) for op in part[1].split("|")),
            None if part[2] is None else tuple(map(int, re.findall(r"\d+", part[2]))),
            frozenset(part[3].split("|") if part[3] else ()),
        )
        for part in filter(None, parts)
    ]
    for name in {name for step in steps for name in step.data_types}.difference(dtypes.NAMES):
        raise unknown("type", name, dtypes.NAMES)
    return Exclusion(text, tuple(steps), "&" in text)


@dataclasses.dataclass(frozen=True)
class WrongValues:
    """Where an input of `op` is between `low` and `high`, the device gives `value` instead."""

    op: str
    input: int | None  # None for each
    low: float  # NaN, with `high`, for an input that is NaN
    high: float
    value: float
    by_size: bool = False  # the range is that of the input's magnitude
    replaces_input: bool = False  # the device takes the input for `value`, and computes with that
    single_constants: bool = True  # whether that holds for a constant of one element too

    @classmethod
    def of(cls, table: Any) -> list[WrongValues]:
        """One for each operator of 'Sin|Cos'."""
        rest = dict(table) if isinstance(table, dict) else {}
        by_size, replaces = "sizes" in rest, "taken_as" in rest
        match [
            rest.pop("op", None),
            rest.pop("input", None if replaces else 0),
            rest.pop("sizes" if by_size else "between", None),
            rest.pop("taken_as" if replaces else "gives", None),
            rest.pop("single_constants", True),
        ]:
            case [
                str(ops),
                int() | None as at,
                [int() | float() as low, int() | float() as high],
                int() | float() as value,
                bool(single),
            ] if not rest and not isinstance(at, bool) and not low > high:
                fields = at, low, high, value, by_size, replaces, single
                return [cls(canonical(op.strip()), *fields) for op in ops.split("|")]
        example = '{ op = "Div", input = 1, between = [16385, inf], gives = 0 }'
        raise DecomposeError(f"wrong_values takes entries such as {example}, not {table!r}")
