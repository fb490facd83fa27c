"""What the engine may assume about this family's operators."""

from __future__ import annotations

import math

from decompose.ir.node import Node
from decompose.ir.op_info import Trait, op_info
from decompose.ir.value import elements_in
from decompose.patterns.nn import bounded
from decompose.patterns.support import axis_rules, interval_rules, shape_rules, size_faults
from decompose.patterns.support.facts import (
    FIRST,
    elementwise,
    has_short_weights,
    moving,
)

_EXACT = Trait.EXACT

_LANES = 32


def _no_share(node: Node) -> float:
    return -math.inf


def _products(node: Node) -> int:
    (x, weights), y = node.operands[:2], node.results[0]
    return elements_in((y if node.op == "Conv" else x).dims) * elements_in((weights.dims or ())[1:])


def _padded_products(node: Node) -> int:
    """A depthwise layer has one lane for each channel."""
    outputs, depth, *_ = (elements_in((size,)) for size in node.operands[1].dims or (1, 1))
    whole = [-(-size // _LANES) * _LANES if size > 1 else 1 for size in (outputs, depth)]
    return _products(node) * whole[0] * whole[1] // max(outputs * depth, 1)


def _misshapen_slope(node: Node) -> str | None:
    if len(node.operands) != 2:
        return f"it has {len(node.operands)} inputs, not 2"
    x, slope = node.operands
    sizes = zip((x.dims or ())[::-1], (slope.dims or ())[::-1])
    if all(1 in (a, b) or a == b or not (type(a) is type(b) is int) for a, b in sizes):
        return None
    advice = "MXNet writes a slope for each channel as [C]: reshape that to [C, 1, 1]"
    return f"its slope {slope!r} does not broadcast to {x!r}. {advice}"


ACTIVATIONS = (
    elementwise(
        "Relu",
        _EXACT | Trait.CLAMPS | Trait.SELECTS | Trait.FOLDS,
        interval=interval_rules.rectified,
    ),
    elementwise("LeakyRelu", _EXACT),
    elementwise("PRelu", _EXACT, why_unrunnable=_misshapen_slope),
    elementwise("ThresholdedRelu Shrink", _EXACT | Trait.JUMPS),
    elementwise("Sigmoid HardSigmoid", interval=interval_rules.within(0, 1)),
    elementwise("Tanh", interval=interval_rules.within(-1, 1)),
    elementwise("Softplus", interval=interval_rules.positive),
    elementwise("Celu Elu Gelu HardSwish Mish Selu Softsign Swish"),
)
NORMALISATIONS = (
    op_info(
        "Softmax",
        Trait.TAKES_MASK,
        axes=axis_rules.beside_its_axis,
        interval=interval_rules.shares,
        neutral=_no_share,
    ),
    op_info(
        "Softmax@11",
        axes=axis_rules.before_its_axis,
        interval=interval_rules.shares,
        neutral=_no_share,
    ),
    op_info("LogSoftmax", axes=axis_rules.beside_its_axis, neutral=_no_share),
    op_info("LpNormalization", axes=axis_rules.beside_its_axis, neutral=lambda _: 0),
    op_info("LogSoftmax@11", axes=axis_rules.before_its_axis),
    op_info("LayerNormalization", Trait.WEIGHTED, axes=axis_rules.before_its_axis),
    op_info("Hardmax", Trait.RANKS, axes=axis_rules.beside_its_axis),
    op_info("Hardmax@11", Trait.RANKS, axes=axis_rules.before_its_axis),
    op_info("BatchNormalization", Trait.WEIGHTED, axes=axis_rules.batch, settings_from=1),
    op_info(
        "InstanceNormalization",
        Trait.WEIGHTED,
        axes=axis_rules.batch,
        why_unrunnable=size_faults.normalised,
        bounded=bounded.normalise_instances,
    ),
    op_info("LRN", axes=axis_rules.batch),
)
WINDOWS = (
    op_info(
        "Conv ConvTranspose",
        _EXACT | Trait.LINEAR | Trait.WEIGHTED,
        exact_if=has_short_weights,
        axes=axis_rules.batch,
        products=_products,
        padded_products=_padded_products,
        why_unrunnable=size_faults.convolved,
        bounded=bounded.convolve,
    ),
    op_info("ConvInteger QLinearConv", why_unrunnable=size_faults.convolved),
    op_info(
        "MaxPool",
        _EXACT | Trait.SELECTS,
        copies=FIRST,
        axes=axis_rules.batch,
        refine=shape_rules.pooled,
        bounds=lambda *_: None,
        bounded=bounded.slide,
    ),
    op_info("GlobalMaxPool", _EXACT | Trait.SELECTS, copies=FIRST, axes=axis_rules.batch),
    op_info(
        "AveragePool",
        _EXACT,
        axes=axis_rules.batch,
        interval=interval_rules.averaged,
        refine=shape_rules.pooled,
        bounded=bounded.slide,
    ),
    op_info("GlobalAveragePool", _EXACT, axes=axis_rules.batch, interval=interval_rules.averaged),
    op_info("LpPool", axes=axis_rules.batch, refine=shape_rules.pooled, bounded=bounded.slide),
    op_info("Col2Im MaxUnpool", _EXACT),
    moving("DepthToSpace SpaceToDepth", axes=axis_rules.batch),
)
RECURRENT = op_info("LSTM GRU RNN", bounded=bounded.recur)
SAMPLERS = (
    op_info(
        "Resize Resize@10 Upsample",
        _EXACT,
        exact_if=lambda node: node.attributes["mode"] == "nearest",
        axes=axis_rules.resized,
        refine=shape_rules.resized,
        shape_input=3,
        settings_from=1,
        bounded=bounded.resize,
    ),
    op_info(
        "GridSample com.microsoft::GridSample mmcv::grid_sampler mmdeploy::grid_sampler",
        Trait.SAMPLES | Trait.SELECTS,
        axes=axis_rules.sampled,
    ),
    op_info("DeformConv", Trait.SAMPLES),
)
