"""How operators changed between opsets, and reading an old node into its newest meaning."""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import Any

import numpy as np
import onnx

from decompose.ir import schema
from decompose.ir.node import Node
from decompose.ir.value import Literal, Value

Opsets = dict[str, int]  # by domain

# The last opset in which the name meant something else, and what that meaning is called.
_SUPERSEDED = {
    "GroupNormalization": (20, "GroupNormalization@18"),
    "Hardmax": (12, "Hardmax@11"),
    "LogSoftmax": (12, "LogSoftmax@11"),
    "Resize": (10, "Resize@10"),
    "Scan": (8, "Scan@8"),
    "Softmax": (12, "Softmax@11"),
    "ai.onnx.ml::LabelEncoder": (1, "ai.onnx.ml::LabelEncoder@1"),
}
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
# Attributes that became inputs, in the order of those inputs, from the second on.
_MOVED: dict[str, tuple[str | None, ...]] = {f"Reduce{kind}": ("axes",) for kind in _REDUCTIONS} | {
    "Clip": ("min", "max"),
    "DFT": (None, "axis"),
    "Dropout": ("ratio",),
    "Pad": ("pads", "value"),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "TopK": ("k",),
    "Unsqueeze": ("axes",),
    "Upsample": ("scales",),
}
# What an opset that lacks the attribute does, where that is not the attribute's default.
IMPLIED: dict[str, dict[str, Any]] = {
    "HammingWindow": {"alpha": 25 / 46, "beta": 21 / 46},
    "QuantizeLinear": {"precision": onnx.TensorProto.FLOAT},
    "RoiAlign": {"coordinate_transformation_mode": "output_half_pixel"},
}
OLD_GRID_MODES = {"linear": "bilinear", "cubic": "bicubic"}


@dataclasses.dataclass(slots=True)
class Origin:
    """A node as the user wrote it, and the opset of its domain there."""

    proto: onnx.NodeProto
    opset: int
    is_edited: bool = False  # only its name and its notes still hold

    @property
    def edited(self) -> Origin:
        return Origin(self.proto, self.opset, True)

    def with_defaults(self) -> tuple[Origin, list[str]]:
        """A copy that states each attribute that has a default, and the names of those added."""
        proto, stated = copy.deepcopy(self.proto), {item.name for item in self.proto.attribute}
        definition = schema.schema_at(schema.qualified(proto.domain, proto.op_type), self.opset)
        declared = definition.attributes if definition else {}
        added = [n for n in sorted(declared) if n not in stated and declared[n].default_value.type]
        proto.attribute.extend(declared[name].default_value for name in added)
        return Origin(proto, self.opset, self.is_edited), added


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> Opsets:
    """Where a domain is imported twice the last import counts, as in onnxruntime."""
    return {domain_key(entry.domain): entry.version for entry in owner.opset_import}


def domain_key(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def meaning(op: str, opset: int) -> str:
    """The neutral operator that this name stands for at this opset."""
    last, older = _SUPERSEDED.get(op, (0, op))
    return older if opset <= last else op


@functools.cache
def same_version(op: str, one: int, other: int) -> bool:
    schemas = (schema.schema_at(op, opset) for opset in (one, other))
    return len({None if s is None else s.since_version for s in schemas}) == 1


@functools.cache
def moved_inputs(op: str, opset: int) -> dict[int, str]:
    """The inputs that this opset takes as attributes, by position."""
    old = schema.schema_at(op, opset)
    names = enumerate(_MOVED.get(op, ()), 1)
    return {position: name for position, name in names if name and old and name in old.attributes}


@functools.cache
def _defaults_at(op: str, opset: int) -> dict[str, Any]:
    old = schema.schema_at(op, opset)
    if old is None:
        return {}
    implied = {k: v for k, v in IMPLIED.get(op, {}).items() if k not in old.attributes}
    own = {} if op == "Clip" else schema.schema_defaults(old)
    return schema.defaults(op) | implied | own


@functools.cache
def _at_least_its_first(op: str, opset: int) -> int:
    """Exporters write operators that the model's opset does not have yet."""
    later = range(opset, schema.NEWEST_OPSET + 1)
    return next((version for version in later if schema.schema_at(op, version)), opset)


def modernise(node: Node, opset: int) -> None:
    """Turn a node as written at `opset` into the neutral form."""
    opset = _at_least_its_first(node.op, opset)
    node.op = meaning(node.op, opset)
    attributes = node.attributes = _defaults_at(node.op, opset) | node.attributes
    for position, name in moved_inputs(node.op, opset).items():
        if name in attributes:
            node.inputs += [None] * (position + 1 - len(node.inputs))
            node.inputs[position] = _as_input(name, attributes.pop(name))
    if node.op == "Split" and not any(node.inputs[1:]):
        attributes.setdefault("num_outputs", len(node.outputs))
    elif node.op == "Squeeze" and any(v and v.dims == (0,) for v in node.inputs[1:]):
        node.inputs[1] = None  # onnxruntime takes no axes to mean all
    elif node.op == "GridSample":
        attributes["mode"] = attributes["mode"].removeprefix("bi")
    elif node.op == "BatchNormalization" and opset < 14:
        if attributes.pop("spatial", 1) != 1 or any(node.outputs[1:]):
            node.op += f"@{opset}"
            del attributes["training_mode"]
    elif node.op == "Dropout" and opset < 10 and any(node.outputs[1:]):
        node.op, node.inputs = "Dropout@7", node.inputs[:1]  # its mask is not boolean


def _as_input(name: str, value: Any) -> Value:
    if name in ("min", "max", "value"):
        return Literal.of(np.array(value, np.float32))
    dtype = np.float32 if name in ("ratio", "scales") else np.int64
    return Value.of(np.array([value] if name == "k" else value, dtype))
