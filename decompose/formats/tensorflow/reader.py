"""From a GraphDef to the neutral graph.

A node is read as 'tensorflow::Op', and the patterns of that name say what it means. The graph's
outputs also hold what must keep its name: both ends of a control edge, and each NextIteration.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from decompose.errors import DecomposeError
from decompose.formats.tensorflow import asking, guards, layer_shapes, signatures, tensors
from decompose.formats.tensorflow.edges import Edge, control_inputs, data_inputs
from decompose.formats.tensorflow.protos import Proto
from decompose.formats.tensorflow.topology import Topology
from decompose.ir.node import Graph, Node
from decompose.ir.value import Dims, Value

GUARDED = f"{signatures.DOMAIN}.guarded"  # has no patterns, so its nodes never become constants
_READ_NO_DATA = ("OnesLike", "Rank", "Shape", "ShapeN", "Size", "ZerosLike")


@dataclasses.dataclass(eq=False)
class Origin:
    proto: Proto
    repeated: bool = False  # in a body, which may be unrolled
    brought_round: list[Value] | None = None  # the types that come back to the Merge of a loop

    def infer(self, node: Node) -> None:
        """For a node that no pattern defines."""
        op = self.proto.op
        for result in node.results if self.repeated else ():
            result.dims = None  # it may be that of another iteration
        if op in guards.OPS:
            self._hand_on(node)
            return
        layer_shapes.infer(op, node)
        untyped = any(result.dims is None or result.element is None for result in node.results)
        if untyped and op != "NoOp" and not tensors.names_function(self.proto):
            asking.infer(self.proto, node)

    def _hand_on(self, node: Node) -> None:
        """A result of Switch, Merge and their kin has the type of its data, but never its value."""
        merges = self.proto.op == "Merge"
        given = [*node.operands, *(self.brought_round or ())] if merges else node.operands[:1]
        if not given or (None in node.inputs and self.brought_round is None):
            return
        for result in filter(None, node.outputs[:1] if merges else node.outputs):
            result.element = result.element if given[0].element is None else given[0].element
            result.dims = _covering([value.dims for value in given])


def _covering(shapes: list[Dims | None]) -> Dims | None:
    known = [dims for dims in shapes if dims is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known))


def placeholder(proto: Proto, producer: int) -> Value:
    element = tensors.element_of(proto.attr["dtype"].type) if "dtype" in proto.attr else None
    dims = tensors.dims_of(proto.attr["shape"].shape) if "shape" in proto.attr else None
    if dims == () and 0 < producer <= 21:  # then, no dimensions meant any shape
        dims = None
    return Value(element, dims, f"{proto.name}:0")


def read(topology: Topology, producer: int) -> Graph:
    graph, values = Graph([], [], []), dict[Edge, Value]()
    kept = {name for proto in topology.order for name in control_inputs(proto)}
    unfoldable = _unfoldable_constants(topology)
    for proto in topology.order:
        if proto.op == "Placeholder":
            value = values[proto.name, 0] = placeholder(proto, producer)
            if value.dims:  # named, so that a size can be seen to equal itself
                numbered = enumerate(value.dims)
                value.dims = tuple(f"{proto.name}.{i}" if d is None else d for i, d in numbered)
            graph.inputs.append(value)
        elif proto.op == "Const" and proto.name not in unfoldable:
            value = values[proto.name, 0] = Value(name=f"{proto.name}:0")
            graph.initializers.append(value.learn(tensors.stored(proto)))
        else:
            graph.nodes.append(node := read_node(proto, topology, values))
            node.op = _guarded_op(proto, topology) or node.op
            values.update({(proto.name, i): v for i, v in enumerate(node.outputs) if v is not None})
            ordered = proto.name in kept or control_inputs(proto) or proto.op == "NextIteration"
            if ordered or proto.name not in topology.needed:
                graph.outputs += node.results
    return graph


def _unfoldable_constants(topology: Topology) -> set[str]:
    """The guarded constants that are all that ties some node to its loop or branch."""
    tying = set()
    for proto in topology.order:
        guarded = topology.guarded.intersection(name for name, _ in data_inputs(proto))
        if all(topology.nodes[name].op == "Const" for name in guarded):
            tying |= guarded
    return tying


def read_node(proto: Proto, topology: Topology, values: Mapping[Edge, Value]) -> Node:
    edges = data_inputs(proto)
    inputs = [values.get(edge) for edge in edges]
    taken, given = signatures.types_of(proto, len(edges))
    if taken and len(taken) != len(edges):
        raise DecomposeError(f"{proto.op} {proto.name!r} has {len(edges)} inputs, not {len(taken)}")
    for (name, index), value in zip(edges, inputs):
        if value is None and not topology.closes_loop(name):
            raise DecomposeError(f"{proto.name!r} reads output {index} of {name!r}, which has none")
    for value, element in zip(inputs, taken):
        if value is not None and value.element is None:
            value.element = element
    wanted = topology.results(proto)
    outputs: list[Value | None] = [None] * max(len(given), wanted[-1] + 1)
    declared = proto.attr["_output_shapes"].list.shape if "_output_shapes" in proto.attr else ()
    for index in wanted:
        element = given[index] if index < len(given) else None
        dims = tensors.dims_of(declared[index]) if index < len(declared) else None
        outputs[index] = Value(element, dims, f"{proto.name}:{index}")
    if proto.op == "DenseBincount":
        inputs[1] = _clamped(edges[1], topology) or inputs[1]
    attributes = {} if proto.op in ("Const", "Identity") else signatures.attributes_of(proto)
    op = "Identity" if proto.op == "Identity" else signatures.neutral(proto.op)
    node = Node(op, inputs, outputs, attributes, proto.name, Origin(proto))
    if proto.op == "Const":
        value = tensors.stored(proto)
        node.results[0].learn(Value(value.element, value.dims))
    return node


def _clamped(scalar: Edge, topology: Topology) -> Value | None:
    """min(n, max(n, x)), which is how tf.math.bincount writes a fixed length."""
    limits = []
    for op in ("Minimum", "Maximum"):
        node = topology.nodes[scalar[0]]
        sides = sorted(data_inputs(node), key=lambda x: topology.nodes[x[0]].op != "Const")
        if node.op != op or topology.nodes[sides[0][0]].op != "Const":
            return None
        limits.append(tensors.stored(topology.nodes[sides[0][0]]))
        scalar = sides[-1]
    return limits[0] if (limits[0].value <= limits[1].value).all() else None


def _guarded_op(proto: Proto, topology: Topology) -> str | None:
    """A constant in place of a guarded node would also run in the branch that is not taken."""
    if proto.name in topology.guarded and proto.op not in ("Enter", "Switch"):
        by_data = any(name in topology.guarded for name, _ in data_inputs(proto))
        if not by_data or proto.op in _READ_NO_DATA:
            return f"{GUARDED}::{proto.op}"
    return None
