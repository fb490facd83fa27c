"""A graph without its calls, its assertions and the other remains of tracing."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Collection, Container, Iterable

import numpy as np

from decompose.formats.tensorflow import guards, signatures
from decompose.formats.tensorflow.edges import control_inputs, data_inputs, sources
from decompose.formats.tensorflow.functions import Inliner
from decompose.formats.tensorflow.protos import BOOL, NodeDef, Proto, copy_of
from decompose.formats.tensorflow.topology import Topology

_SPARE_INPUT = re.compile(r"(.*/)?unused_control_flow_input(_\d+)?")
_HOLDS_STATE = re.compile("Iterator|PyFunc|Queue|StackP|TableInsert|Timestamp|TensorArray")
_DEBUGGING = ("Assert", "CheckNumerics", "CheckNumericsV2", "Print", "PrintV2")


@dataclasses.dataclass
class Tidied:
    topology: Topology
    kept: set[str]  # the nodes that the caller keeps
    removed: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)  # outputs of the graph
    made: set[str] = dataclasses.field(default_factory=set)  # for functional loops and branches
    opened: set[str] = dataclasses.field(default_factory=set)  # nodes of unrolled control flow
    halves: tuple[np.dtype, ...] = ()  # the types that are now float32


def is_input(node: Proto, topology: Topology) -> bool:
    """Freezing leaves a placeholder that nothing reads for each variable of a loop."""
    spare = node.name not in topology.needed and _SPARE_INPUT.fullmatch(node.name)
    return node.op == "Placeholder" and not spare


def is_list(op: str) -> bool:
    return "TensorList" in op or "TensorArray" in op


def is_control_flow(op: str) -> bool:
    return op in guards.OPS or is_list(op)


def tidy(source: Topology, library: Proto, listed: Container[str], keep: Collection[str]) -> Tidied:
    """`listed` are the target's operators. A graph that needs none of this stays as it is."""
    nodes = list(source.nodes.values())
    kept = {
        n.name for n in nodes if any(x in keep for x in (n.name, n.op, signatures.neutral(n.op)))
    }
    sinks = [node for node in nodes if node.name not in source.needed]
    last = [node.name for node in sinks if node.op == "IdentityN" and node.op in listed]
    inliner = Inliner(nodes, library, {*kept, *last})
    spare = [n.name for n in sinks if n.op == "Placeholder" and not is_input(n, source)]
    lacking = {node.op for node in nodes if node.op not in listed and node.name not in kept}
    if not (
        inliner.inlined or spare or any(is_control_flow(o) or o in _DEBUGGING for o in lacking)
    ):
        return Tidied(source, kept)
    debugging = {n.name: n.op for n in inliner.nodes if n.op in _DEBUGGING and n.name not in kept}
    removed = inliner.inlined + collections.Counter(
        [*debugging.values(), *["Placeholder"] * len(spare)]
    )
    moved = {f"{name}:{index}": f"{new}:0" for (name, index), new in inliner.moved.items()}
    renamed = {name: moved[name] for name in source.outputs if name in moved}
    idle = [n.name for n in sinks if n.op in ("Assert", "PrintV2") or signatures.gives_list(n.op)]
    roots = {node.name for node in sinks} - ({*spare, *idle} - kept)
    roots |= {node.name for node in nodes if is_input(node, source)}
    roots |= {name.removesuffix(":0") for name in renamed.values()}
    silent = [_silenced(node) if node.name in debugging else node for node in inliner.nodes]
    needed = _needed(_without_idle_order(Topology(silent)), roots)
    return Tidied(Topology(needed), kept, removed, renamed, inliner.made)


def _silenced(node: Proto) -> Proto:
    """An Identity runs just when the node would have, which matters in a branch."""
    if not data_inputs(node):
        return node
    inputs = [node.input[0], *(f"^{name}" for name in control_inputs(node))]
    silent = NodeDef(name=node.name, op="Identity", input=inputs, device=node.device)
    if node.op == "PrintV2":
        silent.op, silent.input[0] = "NoOp", f"^{sources(node)[0]}"
    else:
        silent.attr["T"].type = BOOL if node.op == "Assert" else node.attr["T"].type
    return silent


def has_effect(node: Proto, ordered: Container[str]) -> bool:
    """Whether it may do more than compute. `ordered` names the nodes that others wait for."""
    stateful = "seed" in node.attr or _HOLDS_STATE.search(node.op)
    return not signatures.is_known(node.op) and bool(stateful or node.name in ordered)


def _without_idle_order(topology: Topology) -> list[Proto]:
    """A control input matters only in a loop or a branch, or after a side effect."""
    ordered = {name for node in topology.order for name in control_inputs(node)}
    effects = [node.name for node in topology.order if has_effect(node, ordered)]
    readers = collections.defaultdict(list)
    for node in topology.order if effects else ():
        for name in sources(node):
            readers[name].append(node.name)
    binding = topology.guarded | _reached(effects, readers)
    nodes = []
    for node in topology.nodes.values():
        inputs = [x for x in node.input if not x.startswith("^") or x[1:] in binding]
        if inputs != node.input:
            node = copy_of(node)
            node.input[:] = inputs
        nodes.append(node)
    return nodes


def _needed(nodes: Collection[Proto], roots: Iterable[str]) -> list[Proto]:
    live = _reached(roots, {node.name: sources(node) for node in nodes})
    return [node for node in nodes if node.name in live]


def _reached(starts: Iterable[str], links: dict[str, list[str]]) -> set[str]:
    reached, pending = set(), list(starts)
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += links[name]
    return reached
