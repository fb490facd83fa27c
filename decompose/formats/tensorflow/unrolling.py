"""Putting straight lines of nodes in the place of the loops and branches that a target lacks.

Each is read into a neutral Loop or If, and opened by the patterns of those. One that they refuse
stays as the user wrote it, and the nodes inside it are rewritten in place.
"""

from __future__ import annotations

import collections
from collections.abc import Container, Iterator, Sequence

from decompose.errors import Refusal, Remedy
from decompose.formats.base import Straightened
from decompose.formats.tensorflow import counting, guards, lists, remains, signatures
from decompose.formats.tensorflow.edges import Edge, control_inputs, data_inputs, edge
from decompose.formats.tensorflow.regions import TANGLED, Region, RegionReader, in_order, regions_of
from decompose.ir import control_flow, schema
from decompose.ir.decomposer import Decomposer
from decompose.ir.node import Graph, Node, instantiate
from decompose.ir.value import Dims, Value

_UNKNOWN_ITEMS = "the number of items in its list, and their shapes, must not depend on the data"


def straighten(graph: Graph, listed: Container[str], decomposer: Decomposer) -> Straightened:
    """`graph` is as the reader left it, with its inputs pinned."""
    tidied: remains.Tidied = graph.origin
    topology = tidied.topology
    if not any(remains.is_control_flow(node.op) for node in topology.order):
        return Straightened(dict(tidied.removed))
    regions = regions_of(topology, topology.order, frozenset())
    kept = (
        r for r in regions if any(n.name in tidied.kept and n.op in guards.OPS for n in r.nodes)
    )
    refused: dict[Region, Refusal | None] = dict.fromkeys(kept)
    while True:
        attempt = _Attempt(graph, listed, decomposer, refused)
        result = attempt.run(regions)
        left = [attempt.authors[node] for node in result.nodes if lists.is_selection(node)]
        if not left:
            break
        refused |= dict.fromkeys(left, Refusal(_UNKNOWN_ITEMS))
    graph.nodes, graph.outputs = result.nodes, result.outputs
    tidied.opened = {node.name for region in attempt.opened for node in region.nodes}
    own = (region for region in attempt.opened if region.entries[0].name not in tidied.made)
    kinds = collections.Counter("While" if region.is_loop else "If" for region in own)
    causes = dict(_causes(graph, refused))
    return Straightened(dict(tidied.removed + kinds), causes)


def _causes(graph: Graph, refused: dict[Region, Refusal | None]) -> Iterator[tuple[Node, Refusal]]:
    """A loop goes by its NextIteration, and branches by their Merge."""
    nodes = {node.name: node for node in graph.nodes}
    unpinned = Remedy.SHAPES if not all(x.is_static for x in graph.inputs) else None
    inside, cause = set(), Refusal(_UNKNOWN_ITEMS, unpinned)
    for region, why in refused.items():
        if why is None:
            continue
        what = "its loop cannot be unrolled" if region.is_loop else "its branches cannot be merged"
        remedy = why.remedy if why.remedy in (Remedy.MAX_NODES, Remedy.MAX_BYTES) else unpinned
        cause = Refusal(f"{what}: {why.reason}", remedy, why.amount)
        names = [n.name for n in region.nodes if remains.is_control_flow(n.op) and n.name in nodes]
        head = "NextIteration" if region.is_loop else "Merge"
        names.sort(key=lambda name: schema.parts(nodes[name].op)[1] != head)
        inside.update(names)
        yield from ((nodes[name], cause) for name in names)
    yield from ((n, cause) for n in graph.nodes if lists.reads_list(n) and n.name not in inside)


class _Attempt:
    """`refused` gains the regions that stay. `authors` tells the region behind each new node."""

    def __init__(
        self,
        graph: Graph,
        listed: Container[str],
        decomposer: Decomposer,
        refused: dict[Region, Refusal | None],
    ) -> None:
        self.opened: list[Region] = []
        self.authors: dict[Node, Region] = {}
        self._graph, self._listed, self._decomposer = graph, listed, decomposer
        self._refused, self._topology = refused, graph.origin.topology
        self._lists = lists.Lists(decomposer.conditions.max_nodes)
        self._nodes = {node.name: node for node in graph.nodes}
        read = (value for node in graph.nodes for value in (*node.operands, *node.results))
        self._values: dict[Edge, Value] = {edge(v.name): v for v in read if v.name}
        self._ordered = {name for node in self._topology.order for name in control_inputs(node)}
        self._spent = 0
        lacking = {node.op for node in self._topology.order if node.op not in listed}
        self._opens = {op for op in lacking if remains.is_control_flow(op)}
        # A list that is written in a loop may be read, by an operator that is lacking, after it.
        if self._opens - {*guards.OPS}:
            self._opens |= {n.op for n in self._topology.order if remains.is_list(n.op)}

    def run(self, regions: Sequence[Region]) -> Graph:
        nodes: list[Node] = []
        for step in self._steps(regions):
            if isinstance(step, Region):
                nodes += self._region(step)
            else:
                nodes += self._straight([step], inside=False)
        gone = {n.name for region in self.opened for n in region.nodes}
        gone -= {n.name for region in self.opened for n in region.exits}
        outputs = [v for v in self._graph.outputs if edge(v.name or "")[0] not in gone]
        result = Graph([], nodes, outputs)
        result.nodes = result.live_nodes()
        return result

    def _steps(self, regions: Sequence[Region]) -> list[Node | Region]:
        steps = dict(self._topology.nodes)
        for region in regions:
            steps |= dict.fromkeys((node.name for node in region.nodes), region)
        try:
            order = list(in_order(steps, [node.name for node in self._topology.order]))
        except Refusal as tangled:  # a region reads its own result
            self._refused |= dict.fromkeys(regions, tangled)
            return [*self._graph.nodes]
        known = (s for s in order if isinstance(s, Region) or s.name in self._nodes)
        return [step if isinstance(step, Region) else self._nodes[step.name] for step in known]

    def _region(self, region: Region) -> list[Node]:
        if region not in self._refused and any(node.op in self._opens for node in region.nodes):
            try:
                nodes = self._opened(region)
            except Refusal as refusal:
                self._refused[region] = refusal.with_traceback(None)
            else:
                self.opened.append(region)
                self.authors |= dict.fromkeys(nodes, region)
                return nodes
        nodes = [self._nodes[node.name] for node in region.nodes if node.name in self._nodes]
        self._settle(nodes)
        return nodes

    def _settle(self, nodes: Sequence[Node]) -> None:
        """Type a region that stays. A loop may change shapes, so widen them until they hold."""
        merges = [node for node in nodes if None in node.inputs and node.origin]
        for merge in merges:
            merge.origin.brought_round = []
        shapes: list[Dims | None] | None = None
        while shapes != (shapes := self._inferred(nodes, merges)):
            for merge in merges:
                again = (x for x, v in zip(data_inputs(merge.origin.proto), merge.inputs) if not v)
                merge.origin.brought_round += [self._values[x].twin() for x in again]

    def _inferred(self, nodes: Sequence[Node], merges: Sequence[Node]) -> list[Dims | None]:
        for node in nodes:
            for value in node.results if node.operands else ():
                value.learn(Value(value.element))
            self._decomposer.inference.infer(node)
        return [merge.results[0].dims for merge in merges]

    def _opened(self, region: Region) -> list[Node]:
        own, ends = {node.name for node in region.nodes}, {node.name for node in region.exits}
        for node in region.nodes:
            if remains.has_effect(node, self._ordered):
                raise Refusal(f"{node.op} {node.name!r} in it draws numbers or has a side effect")
            if not own.issuperset(control_inputs(node)):
                raise Refusal(f"{node.op} {node.name!r} in it waits for a side effect")
            if self._topology.is_output(node) and node.name not in ends:
                raise Refusal(f"{node.op} {node.name!r} in it is an output of the graph")
        if not all(x in self._values for x in region.inputs):
            raise Refusal(TANGLED)
        reader = RegionReader(self._topology)
        nodes, results = reader.read(region, frozenset(), self._values)
        for end, result in zip(region.exits, results):
            nodes.append(Node("Identity", [result], [self._values[end.name, 0]]))
        self._spent = 0
        return self._straight(nodes, inside=True)

    def _straight(self, nodes: Sequence[Node], inside: bool) -> list[Node]:
        """Typed, and without bodies. Outside a region, a list stays if the target has it."""
        done, pending = [], [(node, False) for node in reversed(nodes)]
        while pending:
            node, settled = pending.pop()
            wanted = inside or node.op == "Identity" or self._is_lacking(node)
            if node.bodies:
                pending += ((part, False) for part in reversed(self._inlined(node)))
            elif not settled and wanted and (parts := self._lists.dissolve(node)):
                pending += ((part, True) for part in reversed(parts))
            else:
                self._decomposer.inference.infer(node)
                done.append(node)
        return done

    def _is_lacking(self, node: Node) -> bool:
        """A node that gives a list has its items noted in any case."""
        op = schema.parts(node.op)[1]
        return op not in self._listed or signatures.gives_list(op)

    def _inlined(self, node: Node) -> list[Node]:
        if branch := control_flow.taken_branch(node):
            copies = (Node("Identity", [a], [b]) for a, b in zip(branch.outputs, node.outputs))
            return [*branch.nodes, *copies]
        infer = self._decomposer.inference.infer
        for body in node.bodies:
            self._lists.read_by_rows(body)
            if node.op == "If":  # a loop may not run on a guess, but its iterations may
                body.nodes = self._straight(body.nodes, inside=True)
        infer(node)
        if node.op == "Loop":
            counting.count(node)
            infer(node)
        origins = {(n.name, n.op): n.origin for body in node.bodies for n in body.walk()}
        parts = instantiate(self._definition(node), node.operands, node.results)
        for part in parts:
            part.origin = origins.get((part.name, part.op))
            part.name = part.name or node.name
        self._spent += len(parts)
        if self._spent > (most := self._decomposer.conditions.max_nodes):
            reason = f"it would take {self._spent:,} nodes or more, over the limit of {most:,}"
            raise Refusal(reason, Remedy.MAX_NODES, self._spent)
        return parts

    def _definition(self, node: Node) -> Graph:
        refusals = []
        for found in self._decomposer.definitions(node):
            if isinstance(found, Graph):
                return found
            refusals.append(found)
        raise refusals[0] if refusals else Refusal(f"the target avoids every pattern of {node.op}")
