"""Computing a graph of mixed precision in float32, for a target that lacks its 16-bit type."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from decompose.formats.tensorflow import signatures, tensors
from decompose.formats.tensorflow.edges import edge
from decompose.formats.tensorflow.protos import NodeDef, Proto, copy_of
from decompose.formats.tensorflow.remains import Tidied
from decompose.formats.tensorflow.topology import Topology
from decompose.ir import dtypes
from decompose.ir.naming import Namespace
from decompose.ir.node import Node
from decompose.ir.value import Value

_WIDE = np.dtype(np.float32)
_WIDE_CODE = tensors.CODES[_WIDE]


def widened(tidied: Tidied, rejected: Callable[[Node], object]) -> Tidied:
    """It is all the nodes of a type or none. Inputs and outputs keep their types."""
    for half in dtypes.HALVES:
        topology, code = tidied.topology, tensors.CODES[np.dtype(half)]
        typed = [node for node in topology.order if code in _codes(node)]
        if not typed or _taken(_WIDE, rejected) <= _taken(np.dtype(half), rejected):
            continue
        if not any(node.name in tidied.kept or _must_stay(node, topology) for node in typed):
            wide = Topology(list(_nodes(topology, code)))
            halves = (*tidied.halves, np.dtype(half))
            tidied = dataclasses.replace(tidied, topology=wide, halves=halves)
    return tidied


def _taken(dtype: np.dtype, rejected: Callable[[Node], object]) -> set[str]:
    """Of the operators that no layer of mixed precision can do without."""
    x, y, wide = (Value(own, (1, 1, 1, 1)) for own in (dtype, dtype, _WIDE))
    weights, window = Value.of(np.ones(x.shape, dtype)), {"padding": "VALID", "strides": (1,) * 4}
    basics = [
        Node(signatures.neutral("Cast"), [x], [wide], {"DstT": _WIDE.name}),
        Node(signatures.neutral("Conv2D"), [x, weights], [y], window),
    ]
    return {node.op for node in basics if not rejected(node)}


def _codes(node: Proto) -> set[int]:
    return {code for value in node.attr.values() for code in (value.type, *value.list.type)}


def _must_stay(node: Proto, topology: Topology) -> bool:
    """It reads bits, or we cannot tell which of its results have the type."""
    on_bits = node.op in ("Bitcast", "DecodeRaw") or (node.op == "Cast" and _truncates(node))
    unknown = topology.is_output(node) and len(signatures.types_of(node, 0)[1]) != 1
    return on_bits or unknown or tensors.names_function(node)


def _truncates(cast: Proto) -> bool:
    return "Truncate" in cast.attr and cast.attr["Truncate"].b


def _nodes(topology: Topology, code: int) -> Iterator[Proto]:
    names, half = Namespace(topology.nodes), tensors.element_of(code)
    fed = [n.name for n in topology.order if n.op == "Placeholder" and code in _codes(n)]
    casts = {name: names.fresh(f"{name}/float32") for name in fed if name in topology.read}
    for old in topology.nodes.values():
        if old.op == "Placeholder":
            yield old
            if old.name in casts:
                yield _cast(casts[old.name], old.name, code, _WIDE_CODE)
            continue
        node = _retyped(old, code)
        node.input[:] = [x if x[0] == "^" else casts.get(edge(x)[0], x) for x in old.input]
        if topology.is_output(old) and signatures.types_of(old, 0)[1] == [half]:
            node.name = names.fresh(f"{old.name}/float32")
            yield _cast(old.name, node.name, _WIDE_CODE, code)
        yield node


def _retyped(old: Proto, code: int) -> Proto:
    node = copy_of(old)
    if old.op == "Const" and code in _codes(old):
        del node.attr["value"]
        tensors.store(tensors.stored(old).value.astype(_WIDE), node)
    for value in node.attr.values():
        if value.type == code:
            value.type = _WIDE_CODE
        elif code in value.list.type:
            value.list.type[:] = [_WIDE_CODE if own == code else own for own in value.list.type]
    if node.op == "Cast" and node.attr["SrcT"].type == node.attr["DstT"].type == _WIDE_CODE:
        node = NodeDef(name=old.name, op="Identity", device=old.device)
        node.attr["T"].type = _WIDE_CODE
    return node


def _cast(name: str, source: str, before: int, after: int) -> Proto:
    node = NodeDef(name=name, op="Cast", input=[source])
    node.attr["SrcT"].type, node.attr["DstT"].type = before, after
    return node
