"""The builder of a pattern for several nodes, which may look at the graph behind its inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

from decompose.errors import Refusal
from decompose.ir.builder import Builder, Typer
from decompose.ir.conditions import Conditions
from decompose.ir.node import Node
from decompose.ir.tensor import Operand, Tensor
from decompose.ir.terms import Producer
from decompose.ir.value import Value


@dataclasses.dataclass(frozen=True)
class Step:
    """A node of the model, in tensors that a pattern can compute with."""

    node: Node
    inputs: list[Any]  # a Tensor, or None where one is absent
    outputs: list[Any]

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def attributes(self) -> dict[str, Any]:
        return self.node.attributes


class Site(Builder):
    """`b.root` is the last node that is replaced, and `b.result` has the type of what it gives."""

    def __init__(
        self, inference: Typer, conditions: Conditions, root: Node, producer: Producer
    ) -> None:
        super().__init__(inference, conditions, root)
        self._root, self._producer = root, producer
        self.values: dict[Tensor, Value] = {}  # what each input stands for
        self._inputs: dict[Value, Tensor] = {}
        self.seen: dict[Node, None] = {}  # those that `root` and `source` gave

    @property
    def result(self) -> Value:
        return self._root.results[0]

    @property
    def root(self) -> Step:
        return self._step(self._root)

    def source(self, x: Tensor, *ops: str) -> Step:
        """The node that gives `x`. It refuses unless there is one, of `ops` if any are named."""
        if (found := self.maybe_source(x, *ops)) is None:
            raise Refusal("")
        return found

    def maybe_source(self, x: Tensor, *ops: str) -> Step | None:
        node = self._producer(self.values[x]) if x in self.values else None
        return self._step(node) if node and (not ops or node.op in ops) else None

    def again(self, step: Step, *first: Operand | None, **attributes: Any) -> Tensor:
        """The same node with other first inputs, or other attributes."""
        inputs = *first, *step.inputs[len(first) :]
        return self.emit(step.op, *inputs, **step.attributes | attributes)

    def read(self, values: Iterable[Value | None]) -> list[Any]:
        for value in (values := list(values)):
            if value is not None and value not in self._inputs:
                self._inputs[value] = tensor = self.adopt(value)
                self.values[tensor] = value
        return [None if value is None else self._inputs[value] for value in values]

    def _step(self, node: Node) -> Step:
        self.seen[node] = None
        return Step(node, self.read(node.inputs), self.read(node.outputs))
