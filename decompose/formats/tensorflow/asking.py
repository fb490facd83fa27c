"""The result types of a node that nothing here defines, from TensorFlow's own shape inference."""

from __future__ import annotations

import functools

from decompose.formats.tensorflow import engine, tensors
from decompose.formats.tensorflow.protos import GraphDef, Proto
from decompose.ir.constant import EAGER_ELEMENTS
from decompose.ir.node import Node
from decompose.ir.value import Dims
from decompose.runtime.session import RunFailure

_ELEMENTS = {str(dtype): dtype for dtype in tensors.CODES}
_PLAIN = tensors.CODES.keys() - {tensors.LIST}


def infer(proto: Proto, node: Node) -> None:
    """Without TensorFlow, or with an operator that it lacks too, the types stay unknown."""
    operands = node.operands
    if not engine.is_installed() or any(
        x.element not in _PLAIN or x.dims is None for x in operands
    ):
        return
    graph = GraphDef()
    for index, value in enumerate(operands):
        source = graph.node.add(name=f"x{index}", op="Placeholder")
        if value.is_constant and value.known_elements <= EAGER_ELEMENTS:
            tensors.store(value.value, source)
        else:
            source.attr["dtype"].type = tensors.CODES[value.dtype]
            tensors.set_dims(source.attr["shape"].shape, value.dims)
    asked = graph.node.add(name="y", op=proto.op, input=[f"x{i}" for i in range(len(operands))])
    for name in (name for name in proto.attr if not name.startswith("_")):
        asked.attr[name].CopyFrom(proto.attr[name])
    try:
        answers = _answers(graph.SerializeToString(deterministic=True))
    except RunFailure:
        return
    for result, (element, dims) in zip(node.outputs, answers):
        if result is not None and element in _ELEMENTS and dims is not None:
            result.element, result.dims = _ELEMENTS[element], dims


@functools.lru_cache(maxsize=1024)
def _answers(graph: bytes) -> list[tuple[str, Dims | None]]:
    return engine.ask(engine.session(graph), inferred="y")
