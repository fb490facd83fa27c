"""What the engine may assume about each operator."""

from __future__ import annotations

import math

import numpy as np

from decompose.ir.node import Node
from decompose.ir.op_info import Trait, op_info
from decompose.patterns.support import interval_rules as rules

_EXACT, _JUMPS, _SELECTS = Trait.EXACT, Trait.JUMPS, Trait.SELECTS


def _has_short_weights(node: Node) -> bool:
    """A sum with longer ones is rounded, in an order that no standard fixes."""
    stored = (value.value.ravel()[:4096] for value in node.operands if value.is_constant)
    return not any(np.fmod(weights, 2.0**-8).any() for weights in stored)


FACTS = (
    op_info("Add Sum", _EXACT, rules.added),
    op_info("Sub", _EXACT, rules.subtracted),
    op_info("Mul", _EXACT, rules.multiplied),
    op_info("Div", _EXACT, rules.divided),
    op_info("Reciprocal", _EXACT, rules.inverted),
    op_info("Neg", _EXACT, rules.negated),
    op_info("Abs", _EXACT, rules.magnitude),
    op_info("Sqrt", _EXACT, rules.root),
    op_info("Pow", _EXACT, rules.power),
    op_info("Relu", _EXACT | _SELECTS, rules.rectified),
    op_info("Max", _EXACT | _SELECTS, rules.greatest),
    op_info("Min", _EXACT | _SELECTS, rules.least),
    op_info("Clip", _EXACT | _SELECTS, rules.clipped),
    op_info("Where", _EXACT | _SELECTS, rules.either_branch),
    op_info("Cast CastLike", _EXACT | _SELECTS, rules.converted),
    op_info("Mean Concat", _EXACT, rules.any_input),
    op_info("Pad", _EXACT, rules.padded),
    op_info("ConstantOfShape", interval=rules.filled),
    op_info(
        """Identity Flatten Reshape Squeeze Unsqueeze Transpose Expand Tile Split DepthToSpace
        SpaceToDepth ReverseSequence""",
        _EXACT,
        rules.first,
    ),
    op_info(
        """Slice Gather GatherElements GatherND Compress ReduceMax ReduceMin MaxPool
        GlobalMaxPool""",
        _EXACT | _SELECTS,
        rules.first,
    ),
    op_info("ReduceSum CumSum", _EXACT, rules.summed),
    op_info("ReduceMean AveragePool GlobalAveragePool", _EXACT, rules.averaged),
    op_info("ReduceL1 ReduceL2 ReduceSumSquare", _EXACT, rules.norm),
    op_info(
        """LeakyRelu PRelu ReduceProd CumProd Trilu Scatter ScatterElements ScatterND
        Col2Im MaxUnpool CenterCropPad DequantizeLinear""",
        _EXACT,
    ),
    op_info("MatMul Gemm Einsum Conv ConvTranspose", _EXACT, exact_if=_has_short_weights),
    op_info(
        "Resize Resize@10 Upsample",
        _EXACT,
        exact_if=lambda node: node.attributes["mode"] == "nearest",
    ),
    op_info("Floor Ceil Round", _EXACT | _JUMPS, rules.rounded),
    op_info("Sign", _EXACT | _JUMPS | _SELECTS, rules.within(-1, 1)),
    op_info("Mod", _EXACT | _JUMPS, rules.remainder),
    op_info("ThresholdedRelu Shrink OneHot Range NonZero Unique", _EXACT | _JUMPS),
    op_info("Equal Greater GreaterOrEqual Less LessOrEqual", _JUMPS | _SELECTS),
    op_info("ArgMax ArgMin NonMaxSuppression Hardmax Hardmax@11", Trait.RANKS),
    op_info("TopK", _EXACT | Trait.RANKS, rules.first),
    op_info(
        """GridSample RoiAlign MaxRoiPool DeformConv com.microsoft::GridSample mmcv::grid_sampler
        mmdeploy::grid_sampler""",
        Trait.SAMPLES,
    ),
    op_info("Exp", interval=rules.exponential),
    op_info("Expm1 Sinh Cosh", interval=rules.hyperbolic),
    op_info("Log ReduceLogSum", interval=rules.logarithm),
    op_info("Log1p", interval=rules.defined_between(-1 + 1e-16, 1e308)),
    op_info("Asin Acos", interval=rules.defined_between(-1, 1)),
    op_info("Atanh", interval=rules.defined_between(-1 + 1e-3, 1 - 1e-3)),
    op_info("Acosh", interval=rules.defined_between(1, 1e308)),
    op_info("Sigmoid HardSigmoid", interval=rules.within(0, 1)),
    op_info("Tanh Erf", interval=rules.within(-1, 1)),
    op_info("Atan", interval=rules.within(-math.pi / 2, math.pi / 2)),
    op_info("Sin Cos", interval=rules.periodic),
    op_info("Softplus", interval=rules.positive),
    op_info("Softmax Softmax@11", interval=rules.shares),
    op_info("Dropout", _EXACT | Trait.RANDOM, random_if=2),
    op_info("Shape Size", Trait.READS_SHAPE),
    op_info(
        "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
        Trait.RANDOM,
    ),
)
