"""Quantisation parameters: the values that a quantised tensor can take."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from decompose.errors import Refusal
from decompose.ir import dtypes, schema
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value

QUANTISE, DEQUANTISE = "QuantizeLinear", "DequantizeLinear"
WIDE_OPSET = 21  # the first in which they take 16 bits
LEAST_FACTOR = 2.0**-21  # from a sum to 16-bit codes. The HTP is wrong below 2 ** -24
MAX_STEPS = 2  # how far a quantised replacement may lie from the operator
Range = tuple[float, float]


def is_quantise(node: Node) -> bool:
    """onnxruntime writes 16 bits in a domain of its own."""
    return schema.parts(schema.plain(node.op))[1] == QUANTISE


def is_dequantise(node: Node | None) -> bool:
    return node is not None and schema.parts(schema.plain(node.op))[1] == DEQUANTISE


def rounds_to_whole(node: Node) -> bool:
    """Whether it makes indices or counts of floats, which then bear no rounding."""
    if not any(dtypes.is_float(value.element) for value in node.operands):
        return False
    if has(node.op, Trait.CASTS):
        return (element := node.results[0].element) is not None and element.kind in "iu"
    return has(node.op, Trait.JUMPS) and not has(node.op, Trait.COMPARES)


def output_axis(layer: Node) -> int | None:
    """Of its second input, along which a device takes a scale for each channel."""
    if layer.op == "Conv" or (layer.op == "ConvTranspose" and layer.attributes["group"] == 1):
        return int(layer.op != "Conv")
    if layer.op in ("MatMul", "Gemm") and layer.operands[1].rank == 2:
        return int(not layer.attributes.get("transB"))
    return None


@dataclasses.dataclass(frozen=True, eq=False)
class QuantParams:
    """With an `axis`, `step` and `zero` are arrays that broadcast against the tensor."""

    step: Any
    zero: Any
    dtype: np.dtype
    axis: int | None = None

    @classmethod
    def of(cls, node: Node) -> QuantParams:
        """That of a QuantizeLinear or a DequantizeLinear."""
        scale, zero = [*node.inputs[1:], None][:2]
        dtype = (node.results if is_quantise(node) else node.operands)[0].dtype
        if scale is None or node.attributes.get("block_size") or dtype.kind not in "iu":
            raise Refusal("its tensors must have an integer type, and no blocks")
        zeros = (
            zero.value.astype(np.int64)
            if zero is not None
            else np.zeros(scale.value.shape, np.int64)
        )
        if scale.value.size == 1:
            return cls(float(scale.value.item()), zeros.item(), dtype)
        axis = node.operands[0].axis(node.attributes.get("axis", 1))
        shape = -1, *[1] * (node.operands[0].rank - 1 - axis)
        return cls(scale.value.astype(float).reshape(shape), zeros.reshape(shape), dtype, axis)

    @classmethod
    def covering(
        cls, low: float, high: float, dtype: np.dtype, symmetric: bool = False
    ) -> QuantParams:
        """Zero always has a code, and so has a lone value."""
        if not high - low < dtypes.largest(np.float32):
            raise Refusal("a new tensor has no finite range")
        first, steps = np.iinfo(dtype).min, np.iinfo(dtype).max - np.iinfo(dtype).min
        if symmetric and first:
            return cls((max(-low, high) or 1.0) / np.iinfo(dtype).max, 0, dtype)
        if low == high:
            return cls(abs(low) or 1.0, max(first + 1, 0), dtype)
        step = max((max(high, 0) - min(low, 0)) / steps, dtypes.smallest_normal(np.float32))
        return cls(step, first - round(min(low, 0) / step), dtype)

    @property
    def range(self) -> Range:
        limits = np.iinfo(self.dtype)
        return float(np.min(self.values(limits.min))), float(np.max(self.values(limits.max)))

    def codes(self, array: np.ndarray) -> np.ndarray:
        limits = np.iinfo(self.dtype)
        with np.errstate(over="ignore"):  # a mask
            steps = np.rint(array / np.float32(self.step))
        return np.clip(steps + self.zero, limits.min, limits.max)

    def values(self, codes: Any) -> np.ndarray:
        return np.asarray(codes - self.zero, np.float32) * np.float32(self.step)

    def snap(self, array: np.ndarray) -> np.ndarray:
        return np.asarray(self.values(self.codes(array)), array.dtype)

    def steps_between(self, one: np.ndarray, other: np.ndarray) -> float:
        return float(np.abs(self.codes(one) - self.codes(other)).max(initial=0))

    def unrounded_steps_between(self, one: np.ndarray, other: np.ndarray) -> float:
        limits = np.iinfo(self.dtype)
        a, b = (np.clip(x / self.step + self.zero, limits.min, limits.max) for x in (one, other))
        return float(np.abs(a - b).max(initial=0))

    def node(self, op: str, x: Value, stem: str = "") -> Node:
        """The QuantizeLinear or the DequantizeLinear of `x`. What is new is named after `stem`."""
        shape = () if self.axis is None else (-1,)
        step, zero = np.asarray(self.step, np.float32), np.asarray(self.zero, self.dtype)
        inputs = [x, Value.of(step.reshape(shape)), Value.of(zero.reshape(shape))]
        result = Value(self.dtype if op == QUANTISE else np.dtype(np.float32), x.dims)
        result.stored = op == DEQUANTISE and x.is_constant
        result.hint = stem and f"{stem}_{self.dtype}{'_codes' * (op == QUANTISE)}"
        inputs[1].hint, inputs[2].hint = (stem and f"{stem}_{part}" for part in ("scale", "zero"))
        axis = {} if self.axis is None else {"axis": self.axis}
        return Node(op, [*inputs], [result], dict(schema.defaults(op)) | axis)


class Coded(NamedTuple):
    """An input as a node gets it. A constant may have `codes` other than the nearest."""

    params: QuantParams
    codes: np.ndarray | None = None


def sample_pair(codes: str, per_channel: bool = False) -> list[Node]:
    """For asking a target whether it takes this type."""
    own = (np.ones(2), np.zeros(2), 1) if per_channel else (1.0, 0, None)
    params = QuantParams(own[0], own[1], np.dtype(codes), own[2])
    first = params.node(QUANTISE, Value(np.dtype(np.float32), (2, 2)))
    return [first, params.node(DEQUANTISE, first.results[0])]


@dataclasses.dataclass
class QuantisationRecord:
    """What keeping replacements quantised has taken, for the check and the report."""

    results: dict[str, QuantParams] = dataclasses.field(default_factory=dict)  # by tensor
    assumed: dict[str, Range] = dataclasses.field(default_factory=dict)  # by node: where it holds
    repeated: list[Node] = dataclasses.field(default_factory=list)  # nodes that now run twice
    sampled: list[Node] = dataclasses.field(default_factory=list)  # their ranges are the samples'
    floats: dict[Node, str] = dataclasses.field(default_factory=dict)  # replaced in float, and why
    unwritten: str | None = None  # a wider type that the target has, and this opset has not
