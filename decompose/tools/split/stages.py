"""Giving each node a stage. Stages run in order and alternate between accelerator and CPU.

The heavy nodes must run on the accelerator and the confined ones on the CPU, which fixes the
fewest stages. Every other node is free, and a minimum cut places each boundary among them.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Hashable, Sequence, Set

from decompose.ir.node import Graph, Links, Node
from decompose.ir.value import Value
from decompose.planning.cost import work_of
from decompose.targets.devices import Costs

HEAVY_SHARE = 0.95  # the heaviest nodes, which together do this much of the work that fits
TENSOR_BYTES = 16384  # one more tensor across a boundary costs as much as this many bytes
WORK_PER_BYTE = 8  # this much work on the CPU costs as much as one byte across a boundary
_UNTYPED_BYTES = 1 << 60  # a model's input needs a type


@dataclasses.dataclass
class Stage:
    on_cpu: bool
    nodes: list[Node]


def stages_of(graph: Graph, confined: Set[Node]) -> list[Stage]:
    """No node runs before one that it reads, so parts cannot form a cycle."""
    if not confined:
        return [Stage(False, graph.nodes)] if graph.nodes else []
    fixed = dict.fromkeys(confined, True) | dict.fromkeys(_heavy(graph, confined), False)
    layouts = [_Layout(graph, fixed, cpu_first) for cpu_first in (False, True)]
    layout = min(layouts, key=lambda item: item.count)
    stages = (stage for stage in layout.cut() if stage.nodes)
    return [
        Stage(on_cpu, [node for stage in run for node in stage.nodes])
        for on_cpu, run in itertools.groupby(stages, lambda stage: stage.on_cpu)
    ]


def _work(node: Node, product: float = Costs.product) -> int:
    return max(int(work_of(node, Costs(node=0, view=0, product=product))), 1)


def _heavy(graph: Graph, confined: Set[Node]) -> list[Node]:
    """Products count in full: they are what an accelerator gains most on."""
    work = {node: _work(node, product=1) for node in graph.nodes if node not in confined}
    ranked, enough = sorted(work.values(), reverse=True), HEAVY_SHARE * sum(work.values())
    least = next((w for w, done in zip(ranked, itertools.accumulate(ranked)) if done >= enough), 0)
    return [node for node in work if work[node] >= least]


def is_untyped(value: Value) -> bool:
    return value.element is None and value.container is None


def _crossing_cost(value: Value) -> int:
    size = _UNTYPED_BYTES if is_untyped(value) else TENSOR_BYTES + value.known_bytes
    return WORK_PER_BYTE * size


class _Layout:
    """`fixed` says of some nodes whether they run on the CPU."""

    def __init__(self, graph: Graph, fixed: dict[Node, bool], cpu_first: bool) -> None:
        self._graph, self._fixed, self._cpu_first = graph, fixed, cpu_first
        self._outputs = set(graph.outputs)
        self._links = Links(graph.nodes)
        self._earliest: dict[Node, int] = {}
        self._latest: dict[Node, int] = {}
        for node in graph.nodes:
            stage = max((self._earliest[other] for other in self._before(node)), default=0)
            self._earliest[node] = stage + (not self._may_run(node, stage))
        self.count = max(self._earliest.values()) + 1
        for node in reversed(graph.nodes):
            after = (self._latest[other] for v in node.results for other in self._readers(v))
            stage = min(after, default=self.count - 1)
            self._latest[node] = stage - (not self._may_run(node, stage))

    def cut(self) -> list[Stage]:
        stages, left = [], self._graph.nodes
        for index in range(self.count):
            ready = [node for node in left if self._earliest[node] <= index]
            taken = self._taken(index, ready, set(left))
            stages.append(Stage(self._on_cpu(index), [node for node in ready if node in taken]))
            left = [node for node in left if node not in taken]
        return stages

    def _on_cpu(self, stage: int) -> bool:
        return bool(stage % 2) != self._cpu_first

    def _may_run(self, node: Node, stage: int) -> bool:
        return self._fixed.get(node) in (None, self._on_cpu(stage))

    def _before(self, node: Node) -> list[Node]:
        made = (self._links.producer(value) for value in node.operands if not value.is_constant)
        return list(filter(None, made))

    def _readers(self, value: Value) -> Sequence[Node]:
        return () if value.is_constant else self._links.readers(value)

    def _taken(self, stage: int, ready: list[Node], left: Set[Node]) -> set[Node]:
        """The nodes that run in `stage`, by a minimum cut between 'now' and 'later'."""
        import networkx

        side: dict[Node, Hashable] = {}  # a node whose side is open stands for itself
        for node in ready:
            waits = any(n in left and n not in side for n in self._before(node))
            if self._may_run(node, stage) and not waits:
                side[node] = "now" if self._latest[node] == stage else node
        network: networkx.DiGraph[Hashable] = networkx.DiGraph()
        network.add_nodes_from(("now", "later"))
        on_cpu = self._on_cpu(stage)
        for node in (node for node in side if side[node] is node):
            ends = (node, "later") if on_cpu else ("now", node)
            network.add_edge(*ends, capacity=_work(node))
            # An edge without a capacity is never cut.
            network.add_edges_from((node, side[n]) for n in self._before(node) if n in side)
        touched = dict.fromkeys(v for node in side for v in (*node.operands, *node.results))
        for value in (value for value in touched if not value.is_constant):
            producer = self._links.producer(value)
            if producer not in side and not on_cpu:
                continue  # it is on the host already
            readers = [side.get(node, "later") for node in self._readers(value) if node in left]
            if value in self._outputs and not on_cpu:
                readers.append("later")
            source = side.get(producer, "now") if producer else "now"
            network.add_edge(source, value, capacity=_crossing_cost(value))
            network.add_edges_from((value, reader) for reader in readers)
        _, (now, _) = networkx.minimum_cut(network, "now", "later")
        return {node for node in side if side[node] in now}
