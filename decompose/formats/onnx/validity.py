"""The little that must hold before a node can be read. onnx.checker refuses models that run."""

from __future__ import annotations

import functools

import onnx

from decompose.errors import DecomposeError
from decompose.graph import schema


def check_names(*names: object) -> None:
    """protobuf hands over bytes where a string is not UTF-8."""
    for name in names:
        if type(name) is bytes:
            raise DecomposeError(f"the model is damaged: the name {name!r} is not text")


def check_node(node: onnx.NodeProto, op: str, opset: int) -> None:
    kinds, required = _attribute_kinds(op, opset)
    given = {attribute.name: attribute.type for attribute in node.attribute}
    check_names(*given)
    faults = [f"it lacks the attribute {name}" for name in required if name not in given]
    faults += [
        f"{name} has the wrong type"
        for name in given
        if kinds.get(name, given[name]) != given[name]
    ]
    if op == "Constant" and (len(node.attribute) != 1 or given.keys() - kinds.keys()):
        faults.append("it must have one value")
    if kinds and not any(node.output):
        faults.append("it has no output")
    if faults:
        label = node.name or next(iter(node.output), "")
        raise DecomposeError(f"{node.op_type} {label!r} is invalid: {faults[0]}")


@functools.cache
def _attribute_kinds(op: str, opset: int) -> tuple[dict[str, int], list[str]]:
    """The type of each attribute, and the names of the required ones."""
    definition = schema.schema_at(op, opset)
    declared = definition.attributes if definition else {}
    kinds = {name: attribute.type.value for name, attribute in declared.items()}
    return kinds, [name for name, attribute in declared.items() if attribute.required]
