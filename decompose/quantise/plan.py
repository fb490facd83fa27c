"""How wide each node computes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping

from decompose.ir.node import Node
from decompose.quantise.codebook import Codebook
from decompose.quantise.network import Network
from decompose.quantise.scheme import Precision, Scheme


@dataclasses.dataclass(frozen=True)
class Plan:
    book: Codebook
    precisions: Mapping[Node, Precision]  # a node that is missing is left as it is
    reasons: Mapping[Node, str] = dataclasses.field(default_factory=dict)  # for leaving ASKED

    @classmethod
    def plain(cls, book: Codebook) -> Plan:
        """Every node in the asked type, as a quantiser does by itself."""
        return cls(book, {n: Precision.ASKED for n in book.network.computing if not n.bodies})

    @property
    def network(self) -> Network:
        return self.book.network

    @property
    def scheme(self) -> Scheme:
        return self.book.scheme

    def of(self, node: Node | None) -> Precision:
        """None stands for the model's inputs."""
        return Precision.FLOAT if node is None else self.precisions.get(node, Precision.FLOAT)

    def raised(self, nodes: Iterable[Node], wanted: Precision, reason: str) -> Plan:
        return self.with_at_least(dict.fromkeys(nodes, wanted), reason)

    def with_at_least(self, wanted: Mapping[Node, Precision], reason: str) -> Plan:
        able = {node: self.scheme.at_least(least, node.op) for node, least in wanted.items()}
        changed = {node: precision for node, precision in able.items() if precision > self.of(node)}
        reasons = {**self.reasons, **dict.fromkeys(changed, reason)}
        return Plan(self.book, {**self.precisions, **changed}, reasons)

    @property
    def islands(self) -> list[Node]:
        return [node for node in self.network.computing if self.of(node) is Precision.FLOAT]
