"""TensorFlow operators that a converter left in an ONNX file."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from decompose.authoring import Builder, Cases, Tensor, pattern
from decompose.patterns.cases import tensorflow_movement, tensorflow_nms
from decompose.patterns.support.tensorflow import name_of, tf
from decompose.patterns.tensorflow import elementwise, layers, reductions

_DOMAINS = ("", "ai.onnx.converters.tensorflow::")  # tf2onnx uses either
# Those whose results' types follow from their inputs.
_LISTED = """AddN AddV2 BatchMatMul BatchMatMulV2 BatchMatMulV3 BiasAdd BroadcastTo ClipByValue
    CombinedNonMaxSuppression ConcatV2 DivNoNan ExpandDims Fill FloorDiv FloorMod FusedBatchNorm
    FusedBatchNormV2 FusedBatchNormV3 GatherNd GatherV2 GreaterEqual LessEqual LogicalAnd
    LogicalNot LogicalOr Maximum Minimum MirrorPad NonMaxSuppressionV2 NonMaxSuppressionV3
    NonMaxSuppressionV4 NonMaxSuppressionV5 NotEqual PadV2 RealDiv Relu6 ResizeBilinear
    ResizeNearestNeighbor ReverseV2 Rint Rsqrt Select SelectV2 SplitV Square SquaredDifference
    StopGradient StridedSlice TopKV2 ZerosLike"""
_NAMES = _LISTED.split()
_NO_MEANING = ("N", "U", "Index", "index_type", "exponential_avg_factor", "grad_x", "grad_y")


def _meaningful(attributes: dict[str, Any]) -> dict[str, Any]:
    """Without those that name types or give hints."""
    return {k: v for k, v in attributes.items() if k[0] not in "T_" and k not in _NO_MEANING}


def _with_statistics(op: str, results: list[Any], inputs: Any, attributes: Any) -> list[Any]:
    """Outside training, a batch norm's other outputs are its moments, or only for its gradient."""
    if "FusedBatchNorm" not in op or attributes.get("is_training", 1):
        return results
    return [results[0], *inputs[3:5], *inputs[3:5], inputs[3]]


@pattern(*(domain + name for name in _NAMES for domain in _DOMAINS))
def left_by_a_converter(b: Builder, *inputs: Tensor, **attributes: Any) -> list[Tensor]:
    """The TensorFlow operator of this name"""
    count = 1 if "FusedBatchNorm" in b.op else len(b.wanted)
    results = b.emit_many(tf(name_of(b.op))[0], count, *inputs, **_meaningful(attributes))
    return _with_statistics(b.op, results, inputs, attributes)


def _reference(op: str, meaning: Callable[..., Any], *inputs: Any, **attributes: Any) -> list[Any]:
    results = meaning(*inputs, **_meaningful(attributes))
    listed = results if isinstance(results, list) else [results]
    return _with_statistics(op, listed, inputs, attributes)


def _left_over(known: Cases, op: str) -> Cases:
    assert known.reference
    ops = tuple(domain + op for domain in _DOMAINS)
    reference = functools.partial(_reference, op, known.reference)
    return dataclasses.replace(known, ops=ops, reference=reference)


CASES = tuple(
    _left_over(known, name_of(op))
    for family in (
        elementwise,
        layers,
        tensorflow_movement,
        tensorflow_nms,
        reductions,
    )
    for known in family.CASES
    for op in known.ops
    if name_of(op) in _NAMES
)
