"""How a positive factor on a node's inputs reaches its result."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from decompose.ir import dtypes
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of

_LIKE_THE_FIRST = set(
    """Abs AveragePool Cast CumSum DFT GlobalAveragePool GlobalMaxPool GridSample LeakyRelu LpPool
    MaxPool Neg PRelu ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu RoiAlign
    STFT""".split()  # noqa: SIM905
)
_LIKE_ALL = {"Add", "Clip", "Max", "Mean", "Min", "Sub", "Sum"}
_NORMS = {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"}
_POWERS = {"Div": (1, -1), "Reciprocal": (-1,), "ReduceSumSquare": (2,), "Sqrt": (0.5,)}
_POWERS |= dict.fromkeys(("Conv", "ConvTranspose", "Gemm", "MatMul", "Mul"), (1, 1))


@dataclasses.dataclass(frozen=True)
class Degrees:
    """By input. The result's factor is the product of those of `powers`, each to its power."""

    terms: tuple[int, ...] = ()  # these must have the factor of the result
    powers: Mapping[int, float] = dataclasses.field(default_factory=dict)
    normalises: bool = False  # the first input may have any factor, and epsilon its square
    logarithm: bool = False  # the first input's factor becomes a term


def degrees_of(node: Node) -> Degrees | None:
    """None if the node must see its inputs as they are."""
    floats = [i for i, v in enumerate(node.inputs) if v is not None and dtypes.is_float(v.element)]
    if node.bodies or not floats or not all(dtypes.is_float(v.element) for v in node.results):
        return None
    if node.op in _POWERS:
        return Degrees(tuple(i for i in floats if i > 1), dict(enumerate(_POWERS[node.op])))
    if node.op == "Pow" and node.operands[1].is_constant and node.operands[1].known_elements == 1:
        return Degrees(powers={0: p}) if (p := float(node.operands[1].value.item())) else None
    if node.op in _NORMS and len(node.results) == 1:
        return Degrees(normalises=True)
    if node.op == "Log":
        return Degrees(logarithm=True)
    if node.op in _LIKE_THE_FIRST and floats[0] == 0:
        return Degrees((0,))
    if node.op in _LIKE_ALL or node.op in ("Pad", "Where"):
        return Degrees(tuple(floats))
    copies = info_of(node.op).copies
    return Degrees(tuple(floats[copies])) if copies and has(node.op, Trait.MOVES) else None
