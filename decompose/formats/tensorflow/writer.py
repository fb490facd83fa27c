"""From the neutral graph to a GraphDef. What the user wrote is copied, not rebuilt."""

from __future__ import annotations

import re
from collections.abc import Hashable, Set

from decompose.formats.tensorflow import reader, signatures, tensors
from decompose.formats.tensorflow.dialect import TensorFlowDialect
from decompose.formats.tensorflow.edges import control_inputs, edge, sources
from decompose.formats.tensorflow.protos import NodeDef, Proto, copy_of
from decompose.formats.tensorflow.topology import Topology
from decompose.ir.naming import Namespace
from decompose.ir.node import Graph, Node
from decompose.ir.value import Value

# Nobody fetches the spare results of these.
_UNWANTED_RESULTS = ("FusedBatchNorm", "ShapeN", "Switch", "TensorArray", "TensorList")


class Writer:
    """`renamed` holds the outputs that could not keep their names, and `added` the new ones.

    `opened` names the nodes of the loops and branches that are gone.
    """

    def __init__(
        self, source: Topology, dialect: TensorFlowDialect, producer: int, opened: Set[str]
    ) -> None:
        self._opened = opened
        self.renamed: dict[str, str] = {}
        self.added: list[str] = []
        self._source, self._dialect, self._producer = source, dialect, producer
        self._names = Namespace(source.nodes)
        self._written: dict[str, Proto] = {}
        self._references: dict[Value, str] = {}
        self._constants: dict[Hashable, str] = {}
        self._guarded = source.guarded - opened

    def write(self, graph: Graph) -> list[Proto]:
        """Raises Refusal for a node that TensorFlow cannot convert."""
        for value in graph.inputs:
            self._write_input(value)
        for node in graph.nodes:
            self._write_node(node)
        roots = [edge(self._references[value])[0] for value in graph.inputs]
        roots += [self._write_output(value) for value in graph.outputs]
        roots += [name for name in self._source.nodes if name not in self._source.needed]
        return self._finished(roots)

    def _write_input(self, value: Value) -> None:
        name = edge(value.name or "")[0]
        proto = self._written[name] = copy_of(self._source.nodes[name])
        fixed = value.dims and tuple(dim if isinstance(dim, int) else None for dim in value.dims)
        if fixed != reader.placeholder(proto, self._producer).dims:
            tensors.set_dims(proto.attr["shape"].shape, fixed)
            proto.attr.pop("_output_shapes", None)
        self._references[value] = name

    def _write_node(self, node: Node) -> None:
        converted = self._dialect.converted(node)
        pairs = zip(converted.outputs, node.outputs)
        standing = {new: old for new, old in pairs if new is not None and old is not None}
        owner = self._owner(node.name)
        for part in converted.nodes:
            if isinstance(part.origin, reader.Origin) and not part.origin.repeated:
                proto = self._kept(part)
            else:
                proto = self._repeated(part) if part.origin else self._made(part, owner)
                results = [None if value is None else standing.get(value) for value in part.outputs]
                self._name(proto, results, f"{owner.name if owner else 'detections'}/{part.op}")
            self._add(proto)
            for index, value in enumerate(part.outputs):
                if value is not None:
                    self._references[value] = f"{proto.name}:{index}" if index else proto.name
        for new, old in standing.items():
            self._references[old] = self._reference(new)

    def _owner(self, name: str) -> Proto | None:
        """The user's node that a new one is named after."""
        while name and name not in self._source.nodes:
            name = name.rpartition("/")[0]
        return self._source.nodes.get(name)

    def _kept(self, part: Node) -> Proto:
        proto = copy_of(part.origin.proto)
        for position, value in enumerate(part.inputs):
            if value is None:  # the edge that closes a loop
                continue
            if edge(reference := self._reference(value, part)) != edge(proto.input[position]):
                proto.input[position] = reference
        if self._dialect.is_old:
            signatures.drop_newer_defaults(proto)
        return proto

    def _repeated(self, part: Node) -> Proto:
        """A node of a loop or a branch, outside it."""
        proto = copy_of(part.origin.proto)
        proto.input[:] = [self._reference(value, part) for value in part.operands]
        for name in [name for name in proto.attr if name.startswith("_")]:
            del proto.attr[name]
        if self._dialect.is_old:
            signatures.drop_newer_defaults(proto)
        return proto

    def _made(self, part: Node, owner: Proto | None) -> Proto:
        proto = signatures.make_node(part.op, part)
        proto.input.extend(self._past_switch(value, part) for value in part.operands)
        proto.device = owner.device if owner else ""
        return proto

    def _past_switch(self, value: Value, user: Node) -> str:
        """TensorFlow's optimiser loses the port when it fuses nodes that read `Switch:1`."""
        name, index = edge(reference := self._reference(value, user))
        if not index or self._written[name].op not in ("Switch", "RefSwitch"):
            return reference
        proto = signatures.make_node("Identity", Node("Identity", [value], [value]))
        proto.name, proto.device = self._names.fresh(f"{name}/taken"), self._written[name].device
        proto.input.append(reference)
        self._add(proto)
        self._references[value] = proto.name
        return str(proto.name)

    def dropped(self, nodes: list[Proto]) -> list[str]:
        """The unread results of replaced nodes, which a caller may have been fetching."""
        ops = {proto.name: proto.op for proto in nodes}
        return [
            f"{name}:{index}"
            for name, read in self._source.read.items()
            if not (old := self._source.nodes[name]).op.startswith(_UNWANTED_RESULTS)
            if ops.get(name) != old.op and name not in self._opened
            for index in range(len(signatures.types_of(old, 0)[1]))
            if read and index not in read
        ]

    def _name(self, proto: Proto, results: list[Value | None], stem: str) -> None:
        """A node that gives a tensor of the user's, in its old place, takes over the old node."""
        for index, value in enumerate(results):
            name, place = edge("" if value is None else value.name or "")
            if name in self._source.nodes and place == index and name not in self._written:
                if place and self._source.results(self._source.nodes[name])[0] < place:
                    continue
                self._take_over(proto, name)
                return
        proto.name = self._names.fresh(_legal(stem))

    def _take_over(self, proto: Proto, name: str) -> None:
        old = self._source.nodes[name]
        proto.name, proto.device = name, old.device
        proto.input.extend(f"^{x}" for x in control_inputs(old) if x not in self._opened)
        if "_class" in old.attr:
            proto.attr["_class"].CopyFrom(old.attr["_class"])

    def _add(self, proto: Proto) -> None:
        self._written[proto.name] = proto
        if not self._guarded.isdisjoint(sources(proto)):
            self._guarded.add(proto.name)

    def _reference(self, value: Value, user: Node | None = None) -> str:
        """Whatever no node has given yet is a constant."""
        if value in self._references:
            return self._references[value]
        name, index = edge(value.name or "")
        old = None if index else self._source.nodes.get(name)
        if old is not None and old.op == "Const":
            self._written.setdefault(name, old)
            return name
        # In a loop, a constant must wait for something of the same iteration.
        siblings = (edge(self._references.get(v, ""))[0] for v in (user.operands if user else ()))
        anchor = next((sibling for sibling in siblings if sibling in self._guarded), None)
        key = (value if old is not None else value.key, anchor)
        if key not in self._constants:
            proto = NodeDef(input=[f"^{anchor}"] if anchor else [])
            tensors.store(value.value, proto)
            stem = edge(value.hint or "")[0] if value.name else "constant"
            self._name(proto, [None if anchor else value], stem)
            self._add(proto)
            self._constants[key] = proto.name
        return self._constants[key]

    def _write_output(self, value: Value) -> str:
        """Returns the name of the node that gives it."""
        reference, (name, index) = self._reference(value), edge(value.name or "")
        old = self._source.nodes.get(name)
        if old is not None and edge(reference) == (name, index):
            return name
        proto = signatures.make_node("Identity", Node("Identity", [value], [value]))
        proto.input.append(reference)
        if old is None:
            proto.name = self._names.fresh(_legal(name))
            self.added.append(f"{proto.name}:0")
        elif name not in self._written and index == self._source.results(old)[0]:
            self._take_over(proto, name)
        elif self._source.is_output(old):
            proto.name = self._names.fresh(f"{name}/output_{index}")
            self.renamed[f"{name}:{index}"] = f"{proto.name}:0"
        else:
            return name
        self._add(proto)
        return str(proto.name)

    def _finished(self, roots: list[str]) -> list[Proto]:
        """The nodes that the roots need. A Const may be needed by a control edge alone."""
        live, spare, pending = set(), {}, list(roots)
        while pending:
            if (name := pending.pop()) in live:
                continue
            live.add(name)
            if name not in self._written:
                spare[name] = self._unread(self._source.nodes[name])
            pending += sources(spare.get(name) or self._written[name])
        nodes = [proto for name, proto in (spare | self._written).items() if name in live]
        return [_without_lost_colocations(proto, live) for proto in nodes]

    def _unread(self, old: Proto) -> Proto:
        """An input that was made a constant leaves only its name."""
        return old if old.op == "Const" else NodeDef(name=old.name, op="NoOp")


def _legal(name: str) -> str:
    return re.sub(r"[^\w./-]", "_", name, flags=re.ASCII).lstrip("_/-") or "node"


def _without_lost_colocations(proto: Proto, live: set[str]) -> Proto:
    """TensorFlow refuses a graph that places a node beside one that is gone."""
    groups = proto.attr["_class"].list.s if "_class" in proto.attr else []
    kept = [group for group in groups if group.decode().removeprefix("loc:@") in live]
    if len(kept) == len(groups):
        return proto
    proto = copy_of(proto)
    proto.attr["_class"].list.s[:] = kept
    return proto
