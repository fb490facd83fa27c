"""What passes and rules need of the planner: a node as simpler ones, and a way to write more."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Protocol

from decompose.errors import Refusal
from decompose.ir.builder import Builder, Typer
from decompose.ir.conditions import Conditions
from decompose.ir.node import Graph, Node

Definition = Callable[[Node], Graph | None]


class Decomposer(Protocol):
    @property
    def conditions(self) -> Conditions: ...

    @property
    def inference(self) -> Typer: ...

    def builder(self, node: Node) -> Builder: ...

    def define(self, node: Node) -> Graph | None:
        """By the first pattern that holds."""

    def definitions(self, node: Node) -> Iterator[Graph | Refusal]:
        """By each pattern in turn."""
