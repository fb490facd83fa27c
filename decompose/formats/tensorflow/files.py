"""GraphDef files, binary and text."""

from __future__ import annotations

import re
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from decompose.errors import DecomposeError, gist
from decompose.files import Outputs, PathLike
from decompose.formats.tensorflow.protos import GraphDef, Proto

HOW_TO_FREEZE = (
    "Freeze it first, with tensorflow.python.framework.convert_to_constants."
    "convert_variables_to_constants_v2(function).graph.as_graph_def() in TensorFlow 2, or with"
    " tf.graph_util.convert_variables_to_constants(session, graph_def, outputs) in TensorFlow 1."
)
_TEXT = re.compile(rb"(?:\s|#[^\n]*\n)*(?:node|library|versions)\s*:?\s*[{<]")
_TEXT_SUFFIXES = (".pbtxt", ".txt")


def reject_checkpoint(path: Path) -> None:
    if path.suffix == ".meta":
        raise DecomposeError(f"{path} is part of a TensorFlow checkpoint. {HOW_TO_FREEZE}")


def parse(path: Path, head: bytes) -> Proto | None:
    """None for a file that is no GraphDef. `head` is how it starts."""
    if _TEXT.match(head):
        return _parse_text(path)
    if not head.startswith(b"\n") or path.suffix.lower() == ".onnx":  # a node comes first
        return None
    try:
        graph = GraphDef.FromString(path.read_bytes())
    except DecodeError as error:
        if path.suffix.lower() != ".pb":
            return None
        raise DecomposeError(f"{path} is a damaged GraphDef, perhaps cut short") from error
    return graph if all(node.op for node in graph.node) else None


def _parse_text(path: Path) -> Proto:
    try:
        graph = text_format.Parse(path.read_bytes(), GraphDef(), allow_unknown_field=True)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise DecomposeError(f"{path} is not a valid GraphDef: {gist(error)}") from error
    if graph.library.function:
        raise DecomposeError(f"{path} holds functions, which only a binary GraphDef can keep")
    return graph


def save(graph: Proto, path: PathLike, outputs: Outputs, what: str) -> None:
    as_text = Path(path).suffix.lower() in _TEXT_SUFFIXES
    if as_text and graph.library.function:
        raise DecomposeError(f"cannot write {path}: only a binary GraphDef can keep its functions")
    with outputs.open(path, what) as file:
        if as_text:
            file.write(text_format.MessageToBytes(graph))
        else:
            file.write(graph.SerializeToString(deterministic=True))
