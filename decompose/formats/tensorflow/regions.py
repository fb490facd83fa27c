"""Loops and branches of Switch and Merge nodes, read into the neutral Loop and If."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from decompose.errors import Refusal
from decompose.formats.tensorflow import reader, tensors
from decompose.formats.tensorflow.edges import Edge, control_inputs, data_inputs
from decompose.formats.tensorflow.guards import SWITCHES, Guard
from decompose.formats.tensorflow.protos import Proto
from decompose.formats.tensorflow.topology import Topology
from decompose.ir.node import Graph, Node
from decompose.ir.value import Value

TANGLED = "its Switch and Merge nodes do not form one loop or one set of branches"
Scope = frozenset[Guard]


@dataclasses.dataclass(eq=False)
class Region:
    """One loop, or the branches on one predicate, with all that is nested in it."""

    nodes: list[Proto]
    entries: list[Proto]  # the Enter or Switch nodes
    exits: list[Proto]  # the Exit or Merge nodes

    @property
    def inputs(self) -> list[Edge]:
        own = {node.name for node in self.nodes}
        return [x for node in self.nodes for x in data_inputs(node) if x[0] not in own]

    @property
    def is_loop(self) -> bool:
        return any(node.op == "Enter" for node in self.entries)


def regions_of(topology: Topology, nodes: Sequence[Proto], scope: Scope) -> list[Region]:
    """Those among `nodes` that lie directly in `scope`."""
    import networkx

    guards = topology.guards
    joined: Any = networkx.utils.UnionFind()
    names, inside = {node.name for node in nodes}, set()
    for node in nodes:
        tied = [x[0] for x in data_inputs(node) if not guards.on(x) <= scope]
        tied += [name for name in control_inputs(node) if not guards.of[name] <= scope]
        if tied := [name for name in tied if name in names]:
            joined.union(node.name, *tied)
            inside.add(node.name)
    members, groups = set(joined), collections.defaultdict(list)
    for node in (node for node in nodes if node.name in members):
        groups[joined[node.name]].append(node)
    return [
        Region(
            group,
            [node for node in group if node.name not in inside],
            [n for n in group if n.name in inside and guards.of[n.name] <= scope],
        )
        for group in groups.values()
    ]


class RegionReader:
    """Its methods raise Refusal."""

    def __init__(self, topology: Topology) -> None:
        self._topology, self._guards = topology, topology.guards
        self._constants: dict[str, Value] = {}

    def read(
        self, region: Region, scope: Scope, values: Mapping[Edge, Value]
    ) -> tuple[list[Node], list[Value]]:
        """The nodes, which end in the Loop or the If, and what stands for each exit."""
        ends = "Exit" if region.is_loop else "Merge"
        _require(region.exits and all(node.op == ends for node in region.exits))
        _require(not any(any(self._topology.results(node)) for node in region.exits))
        return (self._loop if region.is_loop else self._branches)(region, scope, values)

    def _loop(
        self, region: Region, scope: Scope, outer: Mapping[Edge, Value]
    ) -> tuple[list[Node], list[Value]]:
        """The condition is read twice: before the loop, and at the end of its body."""
        nodes, frame = self._topology.nodes, self._guards.frame(region.entries[0])
        _require(all(n.op == "Enter" and self._guards.frame(n) == frame for n in region.entries))
        entered = {node.name: outer[data_inputs(node)[0]] for node in region.entries}
        variables = self._variables(region, entered.keys())
        switches = [
            node
            for node in region.nodes
            if node.op == "Switch" and data_inputs(node)[0][0] in variables
            if nodes[self._guards.predicate(node)[0]].op == "LoopCond"
        ]
        tests = {self._guards.predicate(node) for node in switches}
        holders = {node.name: data_inputs(node)[0][0] for node in switches}
        _require(len(tests) == 1 and all(data_inputs(n)[0][0] in holders for n in region.exits))
        test = tests.pop()
        own = {*entered, *variables, *holders, *(node.name for node in region.exits)}
        inner = [node for node in region.nodes if node.name not in own]
        first = {name: entered[enter] for name, (enter, _) in variables.items()}
        within = scope | {frame, Guard(test, 1)}

        def run(state: Mapping[str, Value], wanted: Sequence[Edge]) -> Graph:
            known = {(name, 0): value for name, value in (*entered.items(), *state.items())}
            known |= {(switch, 1): state[merge] for switch, merge in holders.items()}
            return self._body(inner, within, known, wanted)

        changing = {
            name: again
            for name, (_, again) in variables.items()
            if holders.get(self._behind_copies(again)[0]) != name
        }
        carried = {name: Value() for name in changing}
        step = run(first | carried, list(changing.values()))
        before, after = run(first, [test]), run(first | dict(zip(changing, step.outputs)), [test])
        inputs = [Value(), Value(), *carried.values()]
        body = Graph(inputs, step.nodes + after.nodes, after.outputs + step.outputs)
        last = {name: Value() for name in changing}
        operands = [None, *before.outputs, *(first[name] for name in changing)]
        loop = Node("Loop", operands, [*last.values()], {"body": body}, test[0])
        results = [(first | last)[holders[data_inputs(node)[0][0]]] for node in region.exits]
        return [*before.nodes, loop] if changing else [], results

    def _variables(self, region: Region, entries: Iterable[str]) -> dict[str, tuple[str, Edge]]:
        """By its Merge: the Enter of each variable, and the NextIteration that brings it round."""
        variables, entering = {}, set(entries)
        for node in (node for node in region.nodes if node.op == "Merge"):
            given = data_inputs(node)
            enters = [name for name, _ in given if name in entering]
            if again := [x for x in given if enters and self._topology.closes_loop(x[0])]:
                _require(len(given) == 2 and self._topology.results(node) == [0])
                variables[node.name] = enters[0], again[0]
        return variables

    def _behind_copies(self, source: Edge) -> Edge:
        while (node := self._topology.nodes[source[0]]).op in ("Identity", "NextIteration"):
            source = data_inputs(node)[0]
        return source

    def _branches(
        self, region: Region, scope: Scope, outer: Mapping[Edge, Value]
    ) -> tuple[list[Node], list[Value]]:
        """More than two are a chain of If nodes. An index out of range takes the last."""
        guards, head = self._guards, region.entries[0]
        choice, count = guards.predicate(head), _ports(head)
        for node in region.entries:
            _require(node.op in SWITCHES and guards.predicate(node) == choice)
        for node in region.exits:
            _require(guards.choice(node) == choice and len(data_inputs(node)) == count)
        own = {node.name for node in (*region.entries, *region.exits)}
        inner = [node for node in region.nodes if node.name not in own]
        branches = []
        for port in range(count):
            guard = Guard(choice, port)
            known = {(node.name, port): outer[data_inputs(node)[0]] for node in region.entries}
            wanted = [x for n in region.exits for x in data_inputs(n) if guard in guards.on(x)]
            members = [node for node in inner if guard in guards.of[node.name]]
            branches.append(self._body(members, scope | {guard}, known, wanted))
        index, rest = outer[data_inputs(head)[1]], branches.pop()
        if head.op == "Switch":
            node = _if(index, rest, branches[0], region.exits[0].name)
            return [node], node.results
        for port, branch in reversed(list(enumerate(branches))):
            equal = Node("Equal", [index, Value.of(np.array(port, np.int32))], [Value()])
            node = _if(equal.results[0], branch, rest, region.exits[0].name)
            rest = Graph([], [equal, node], node.results)
        return rest.nodes, rest.outputs

    def _body(
        self,
        members: Sequence[Proto],
        scope: Scope,
        values: MutableMapping[Edge, Value],
        wanted: Sequence[Edge],
    ) -> Graph:
        """The nodes that `wanted` needs. `values` holds what comes from outside."""
        steps: dict[str, Proto | Region] = {node.name: node for node in members}
        for region in regions_of(self._topology, members, scope):
            steps |= dict.fromkeys((node.name for node in region.nodes), region)
        nodes: list[Node] = []
        for step in in_order(steps, [name for name, _ in wanted], values.keys()):
            read = step.inputs if isinstance(step, Region) else data_inputs(step)
            _require(all(x in values for x in read))
            if isinstance(step, Region):
                opened, results = self.read(step, scope, values)
                values.update({(n.name, 0): value for n, value in zip(step.exits, results)})
                nodes += opened
            elif step.op in ("Identity", "LoopCond", "NextIteration"):
                values[step.name, 0] = values[data_inputs(step)[0]]
            elif step.op == "Const":
                values[step.name, 0] = self._constant(step)
            else:
                nodes.append(node := self._repeated(step, values))
                values.update({(step.name, i): v for i, v in enumerate(node.outputs) if v})
        _require(all(x in values for x in wanted))
        return Graph([], nodes, [values[x] for x in wanted])

    def _constant(self, proto: Proto) -> Value:
        if proto.name not in self._constants:
            self._constants[proto.name] = tensors.stored(proto)
        return self._constants[proto.name]

    def _repeated(self, proto: Proto, values: Mapping[Edge, Value]) -> Node:
        _require(proto.op not in (*SWITCHES, "Enter", "Exit", "Merge"))
        node = reader.read_node(proto, self._topology, values)
        node.origin = reader.Origin(proto, repeated=True)
        for value in node.results:
            value.name = None
        return node


def in_order(
    steps: Mapping[str, Proto | Region], wanted: Sequence[str], given: Iterable[Edge] = ()
) -> Iterator[Proto | Region]:
    """Each step that `wanted` needs, after those that it reads. `given` needs none."""
    known = set(given)
    names = {name for name, _ in known}
    done, started = set(), set()
    pending = [name for name in reversed(wanted) if name not in names]
    while pending:
        _require(pending[-1] in steps)
        step = steps[pending[-1]]
        key = step.nodes[0].name if isinstance(step, Region) else step.name
        read = () if key in done else step.inputs if isinstance(step, Region) else data_inputs(step)
        waiting = [x[0] for x in read if x not in known and x[0] not in done]
        if waiting:
            _require(key not in started)
            started.add(key)
            pending += reversed(waiting)
        elif pending.pop() not in done:
            done.update([node.name for node in step.nodes] if isinstance(step, Region) else [key])
            yield step


def _ports(switch: Proto) -> int:
    return int(switch.attr["num_outs"].i) if "num_outs" in switch.attr else 2


def _if(condition: Value, then_branch: Graph, else_branch: Graph, name: str) -> Node:
    bodies = {"then_branch": then_branch, "else_branch": else_branch}
    return Node("If", [condition], [Value() for _ in then_branch.outputs], bodies, name)


def _require(condition: object) -> None:
    if not condition:
        raise Refusal(TANGLED)
