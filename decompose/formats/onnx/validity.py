"""The little that must hold before a node can be read. onnx.checker refuses models that run."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx

from decompose.errors import DecomposeError
from decompose.ir import schema
from decompose.ir.node import Node


def text(name: str) -> str:
    """protobuf hands over bytes where a string is not UTF-8."""
    if type(name) is not str:
        raise DecomposeError(f"the model is damaged: the name {name!r} is not text")
    return name


def check_node(node: Node, attributes: Sequence[onnx.AttributeProto], opset: int) -> None:
    kinds, required = _attribute_kinds(node.op, opset)
    if not attributes and not required and node.op != "Constant" and any(node.outputs):
        return
    given = {text(attribute.name): attribute.type for attribute in attributes}
    faults = [f"it lacks the attribute {name}" for name in required if name not in given]
    faults += [f"{n} has the wrong type" for n, kind in given.items() if kinds.get(n, kind) != kind]
    if node.op == "Constant" and (len(attributes) != 1 or given.keys() - kinds.keys()):
        faults.append("it must have one value")
    if kinds and not any(node.outputs):
        faults.append("it has no output")
    if faults:
        raise DecomposeError(f"{node.op} {node.label!r} is invalid: {faults[0]}")


@functools.cache
def _attribute_kinds(op: str, opset: int) -> tuple[dict[str, int], list[str]]:
    """The type of each attribute, and the names of the required ones."""
    definition = schema.schema_at(op, opset)
    declared: dict[str, Any] = definition.attributes if definition else {}
    kinds = {name: attribute.type.value for name, attribute in declared.items()}
    return kinds, [name for name, attribute in declared.items() if attribute.required]
