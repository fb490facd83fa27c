"""What a node of a GraphDef reads."""

from __future__ import annotations

from decompose.formats.tensorflow.protos import Proto

Edge = tuple[str, int]  # a node's name, and one of its outputs


def edge(reference: str) -> Edge:
    name, _, index = reference.rpartition(":")
    return (name, int(index)) if name and index.isdecimal() else (reference, 0)


def data_inputs(node: Proto) -> list[Edge]:
    return [edge(name) for name in node.input if not name.startswith("^")]


def control_inputs(node: Proto) -> list[str]:
    return [name[1:] for name in node.input if name.startswith("^")]


def sources(node: Proto) -> list[str]:
    return [edge(name.removeprefix("^"))[0] for name in node.input]
