"""Computing in float32 all that a model computes in float64.

An input or an output keeps its type if the target can cast it.
"""

from __future__ import annotations

import numpy as np

from decompose.diagnostics import Approximated
from decompose.ir import dtypes, schema
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value
from decompose.passes.state import Fitting

_WIDE, _NARROW = np.dtype(np.float64), np.dtype(np.float32)
_TYPE_ATTRIBUTES = ("dtype", "output_datatype", "stash_type", "softmax_precision", "to")


def narrow(fitting: Fitting) -> None:
    graph = fitting.graph
    wide_inputs = [v for v in graph.inputs if v.element == "float64"]
    wide_outputs = [v for v in graph.outputs if v.element == "float64"]
    illegal = fitting.dialect.why_illegal
    inputs = [v for v in wide_inputs if illegal(cast(v, Value(_NARROW, v.dims)))]
    outputs = [v for v in wide_outputs if illegal(cast(Value(_NARROW, v.dims), v))]
    if not set(inputs).issubset(fitting.fed) or not set(inputs).isdisjoint(graph.outputs):
        return
    narrowing = _Narrowing(fitting)
    for old in inputs:
        narrowing.nodes.append(cast(fitting.replace_input(old, narrowing.twin(old)), old))
    for node in graph.nodes:
        narrowing.add(node)
    graph.nodes = narrowing.nodes
    for old in dict.fromkeys(outputs):
        new = Value(_NARROW, old.dims, old.name)
        graph.nodes.append(Node("Identity", [narrowing.narrowed(old)], [new]))
        graph.outputs, old.name = [new if v is old else v for v in graph.outputs], None
        fitting.interface.retyped.append(("output", new))
    if not narrowing.changed and not outputs:
        return
    fitting.notes.narrowed = True
    fitting.notes.repairs.append(f"{len(narrowing.changed):,} float64 nodes compute in float32.")
    if jumps := [node for node in narrowing.changed if _jumps(node)]:
        fitting.notes.diagnostics.append(
            Approximated(
                f"{schema.plain(jumps[0].op)} {jumps[0].label!r} rounds or compares a float64"
                " that is now computed in float32, so a size or an index that follows may be off"
                " by one, or by more beyond 16 million."
            )
        )


class _Narrowing:
    """Sees the nodes of the main graph in order. A node changes with its bodies, or not at all."""

    def __init__(self, fitting: Fitting) -> None:
        self._kept = set(fitting.kept)
        self._narrow: dict[Value, Value] = {}
        self.nodes: list[Node] = []
        self.changed: list[Node] = []

    def add(self, node: Node) -> None:
        parts = list(Graph([], [node], []).walk())
        if _is_folded(node) or not any(map(is_wide, parts)):
            self.nodes.append(node)
            return
        if not self._kept.isdisjoint(parts) or not all(map(_can_narrow, parts)):
            self.nodes.append(node)
            return
        for value in node.operands:
            self.narrowed(value)
        wide = node.results
        self._retype(node)
        self.nodes.append(node)
        # For an output, or a node that stays as it is. The others are never read, and go.
        self.nodes += [cast(new, old) for new, old in zip(node.results, wide) if new is not old]

    def narrowed(self, value: Value) -> Value:
        if value.element == "float64" and not value.is_constant and value not in self._narrow:
            self.nodes.append(cast(value, self.twin(value)))
        return self._read(value)

    def _retype(self, node: Node) -> None:
        if is_wide(node):
            self.changed.append(node)
        node.name = node.label
        node.inputs = [None if value is None else self._read(value) for value in node.inputs]
        for body in node.bodies:
            body.inputs = list(map(self.twin, body.inputs))
            for inner in body.nodes:
                if not _is_folded(inner):
                    self._retype(inner)
            outputs = list(map(self._read, body.outputs))
            for index, value in enumerate(outputs):
                if value.is_constant and value is not body.outputs[index]:
                    outputs[index] = value.twin()  # a body must make its own outputs
                    body.nodes.append(Node("Identity", [value], [outputs[index]]))
            body.outputs = outputs
        node.outputs = [None if value is None else self.twin(value) for value in node.outputs]
        attributes = {name: _attribute(name, value) for name, value in node.attributes.items()}
        is_idle = has(node.op, Trait.CASTS) and node.results[0].element == node.operands[0].element
        if is_idle or any(attributes[name] is not old for name, old in node.attributes.items()):
            node.attributes, node.origin = attributes, None

    def _read(self, value: Value) -> Value:
        if value.element == "float64" and value.is_constant and value not in self._narrow:
            self._narrow[value] = Value.of(value.value.astype(_NARROW))
            self._narrow[value].hint = value.hint
        return self._narrow.get(value, value)

    def twin(self, value: Value) -> Value:
        if value.element != "float64":
            return value
        twin = self._narrow[value] = Value(_NARROW, value.dims)
        twin.hint = f"{value.hint}_float32"
        return twin


def _is_folded(node: Node) -> bool:
    """Then it is computed in float64 now, and its readers round the result."""
    return all(value.is_constant for value in (*node.operands, *node.results))


def is_wide(node: Node) -> bool:
    return any(value.element == "float64" for value in (*node.operands, *node.results))


def _can_narrow(node: Node) -> bool:
    """Not where the bits or the digits of a float64 are read, or a constant would be lost."""
    values = (*node.operands, *node.results)
    if node.op == "BitCast" or any(v.element is None or v.element == "object" for v in values):
        return not is_wide(node)
    stored = [v.value for v in values if v.is_constant and v.element == "float64"]
    stored += [item for item in node.attributes.values() if _is_wide_array(item)]
    peaks = (abs(array[np.isfinite(array)]).max(initial=0) for array in stored)
    least, most = dtypes.smallest_normal(_NARROW), dtypes.largest(_NARROW)
    return all(peak == 0 or least <= peak <= most for peak in peaks)


def _is_wide_array(item: object) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == _WIDE


def _attribute(name: str, value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.astype(_NARROW) if _is_wide_array(value) else value
    names_float64 = name in _TYPE_ATTRIBUTES and value == dtypes.to_code(_WIDE)
    return dtypes.to_code(_NARROW) if names_float64 else value


def cast(source: Value, result: Value) -> Node:
    attributes = schema.defaults("Cast") | {"to": dtypes.to_code(result.dtype)}
    return Node("Cast", [source], [result], attributes)


def _jumps(node: Node) -> bool:
    to_whole = has(node.op, Trait.CASTS) and not dtypes.is_float(node.results[0].element)
    return to_whole or has(node.op, Trait.JUMPS)
