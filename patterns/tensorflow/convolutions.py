"""TensorFlow's convolutions and pools, by ONNX's and by its own plainer ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Tensor, pattern
from decompose.ir.op_info import op_info
from decompose.patterns.cases import tensorflow_windows as drawn
from decompose.patterns.support import size_faults
from decompose.patterns.support.tensorflow import name_of, older, tf
from decompose.patterns.support.tensorflow_windows import Layout

FILTERS = op_info(
    " ".join(tf("Conv2D Conv3D DepthwiseConv2dNative")), why_unrunnable=size_faults.filtered
)


def _window(layout: Layout, sizes: Sequence[Any], kernel: Sequence[int]) -> dict[str, Any]:
    before, after = zip(*layout.margins(sizes, kernel))
    return {"kernel_shape": kernel, "strides": layout.strides, "pads": (*before, *after)}


def _groups(x: Tensor, w: Tensor, layout: Layout) -> int:
    return x.size(layout.channels) // max(w.size(-2), 1)


def _is_depthwise(x: Tensor, w: Tensor, layout: Layout) -> bool:
    """In the form that DepthwiseConv2dNative takes."""
    plain = len(set(layout.strides)) == 1 and layout.dilations == (1, 1)
    return plain and _groups(x, w, layout) > 1 and w.size(2) == 1


@pattern(*tf("Conv2D Conv3D DepthwiseConv2dNative"))
def tensorflow_conv(b: Builder, x: Tensor, w: Tensor, **attributes: Any) -> Tensor:
    """Conv with the channels first"""
    layout = Layout.of(x.rank, attributes)
    if name_of(b.op) == "DepthwiseConv2dNative":
        b.require(layout.dilations == (1, 1), "TensorFlow's kernels disagree about its dilations")
        w = w.reshape(*w.shape[:2], 1, -1)
    else:
        b.only_if(not _is_depthwise(x, w, layout))
    group, x = _groups(x, w, layout), x.moveaxis(layout.channels, 1)
    window = _window(layout, (x.dims or ())[2:], w.shape[:-2])
    w = w.transpose(-1, -2, *range(w.rank - 2))
    y = b.Conv(x, w, group=group, dilations=layout.dilations, **window)
    return y.moveaxis(1, layout.channels)


@pattern(*tf("Conv2D"), draw=drawn.depthwise_as_groups)
def tensorflow_conv_as_depthwise(b: Builder, x: Tensor, w: Tensor, **attributes: Any) -> Tensor:
    """DepthwiseConv2dNative, where each group has one channel"""
    layout = Layout.of(x.rank, attributes)
    b.only_if(_is_depthwise(x, w, layout))
    w = w.reshape(*w.shape[:2], x.size(layout.channels), -1)
    return older(b, "DepthwiseConv2dNative", x, x, w, **attributes)


@pattern(*tf("Conv2D Conv3D"), draw=drawn.grouped)
def tensorflow_conv_by_groups(b: Builder, x: Tensor, w: Tensor, **attributes: Any) -> Tensor:
    """Split the channels, convolve each group alone, and concatenate"""
    layout = Layout.of(x.rank, attributes)
    groups = _groups(x, w, layout)
    b.only_if(groups > 1 and not _is_depthwise(x, w, layout))
    b.reserve(nodes=2 * groups)
    inputs = x.split([w.size(-2)] * groups, layout.channels)
    filters = w.split([w.size(-1) // groups] * groups, w.rank - 1)
    parts = [older(b, name_of(b.op), x, *pair, **attributes) for pair in zip(inputs, filters)]
    return b.concat(parts, layout.channels)


@pattern(*tf("Conv2D DepthwiseConv2dNative"), draw=drawn.explicitly_padded)
def tensorflow_conv_after_pad(b: Builder, x: Tensor, w: Tensor, **attributes: Any) -> Tensor:
    """Pad, then the convolution without padding"""
    b.only_if(attributes["padding"] == "EXPLICIT")
    pads = np.reshape(attributes.pop("explicit_paddings"), (-1, 2)).T.ravel().astype(np.int64)
    return older(b, name_of(b.op), x, b.Pad(x, pads), w, **attributes | {"padding": "VALID"})


@pattern(*tf("Conv2DBackpropInput Conv3DBackpropInputV2"))
def tensorflow_conv_transpose(
    b: Builder, shape: Tensor, w: Tensor, x: Tensor, **attributes: Any
) -> Tensor:
    """ConvTranspose with the channels first, cut or extended to the shape given"""
    layout, kernel = Layout.of(x.rank, attributes), w.shape[:-2]
    stated = (shape.value if shape.entries is None else shape.entries).tolist()
    b.require(len(stated) == x.rank, "the shape must list every axis")
    b.require(stated[layout.channels] == w.size(-2), "it must have one group")
    sizes, x = layout.spatial(stated), x.moveaxis(layout.channels, 1)
    b.require(all(isinstance(size, int) for size in sizes), "the shape must be fixed")
    before, _ = zip(*layout.margins(sizes, kernel))
    steps = zip(range(2, x.rank), layout.strides, layout.spans(kernel), before, sizes)
    spare = [(x.size(at) - 1) * step + span - cut - size for at, step, span, cut, size in steps]
    y = b.ConvTranspose(
        x,
        w.transpose(-1, -2, *range(w.rank - 2)),
        strides=layout.strides,
        dilations=layout.dilations,
        pads=(*before, *(max(n, 0) for n in spare)),
        output_padding=[max(-n, 0) for n in spare],
    )
    return y.moveaxis(1, layout.channels)


@pattern(*tf("AvgPool AvgPool3D MaxPool MaxPool3D"))
def tensorflow_pool(b: Builder, x: Tensor, *, ksize: Sequence[int], **attributes: Any) -> Tensor:
    """MaxPool or AveragePool with the channels first"""
    layout = Layout.of(x.rank, attributes)
    b.require(ksize[0] == ksize[layout.channels] == 1, "it must pool over positions alone")
    x, kernel = x.moveaxis(layout.channels, 1), layout.spatial(ksize)
    window = _window(layout, (x.dims or ())[2:], kernel)
    y = b.emit("MaxPool" if "Max" in b.op else "AveragePool", x, **window)
    return y.moveaxis(1, layout.channels)
