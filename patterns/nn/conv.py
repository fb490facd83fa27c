"""Conv as a plainer Conv, and from matrix products."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.indexing.pad import padded
from decompose.patterns.support import sliding_window as sliding


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.unsqueeze(range(1, y.rank - 1))


def spread(b: Builder, x: Tensor, steps: Sequence[int]) -> Tensor:
    """`x` with step - 1 zeros between neighbours along each spatial axis."""
    for axis, step in enumerate(steps, 2):
        if step == 1:
            continue
        extents = x.extents
        if x.is_static:
            rows = x.reshape(math.prod(x.shape[: axis + 1]), 1, math.prod(x.shape[axis + 1 :]))
            rows = _zero_padded(b, rows, 1, step - 1)
        else:
            rows = padded(b, x.unsqueeze(axis + 1), {axis + 1: (0, step - 1)})
        extents[axis] = extents[axis] * step
        x = rows.reshape(*extents).along(axis, slice(1 - step))
    return x


def _zero_padded(b: Builder, x: Tensor, axis: int, after: int) -> Tensor:
    if not x.is_constant:
        return padded(b, x, {axis: (0, after)})
    b.reserve(nbytes=x.known_bytes * (after + 1))
    return b.constant(np.pad(x.value, [(0, after * (i == axis)) for i in range(x.rank)]))


def conv_case(d: Draw, rank: int | None = None, depthwise: bool = False) -> Case:
    sizes, attributes = sliding.draw_window(d, rank or d.choice(2, 1, 3))
    group = d.integer(1, 3)
    inputs, outputs = (1, 1) if depthwise else (d.integer(1, 2), d.integer(1, 2))
    x = d.array([d.integer(1, 2), group * inputs, *sizes])
    weights = d.array([group * outputs, inputs, *attributes["kernel_shape"]])
    bias = d.maybe_fixed(d.array([group * outputs])) if d.flag() else None
    if d.flag():
        del attributes["kernel_shape"]
    return d.case(x, d.maybe_fixed(weights), bias, group=group, **attributes)


# Runtimes differ in whether they multiply the padding by the weights, so those stay finite.
@cases("Conv", gentle=(1,))
def conv_cases(d: Draw) -> Case:
    return conv_case(d)


@pattern("Conv", "ConvTranspose")
def conv_1d_as_2d(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, **attributes: Any
) -> Tensor:
    """The 2-D operator on an image of height 1."""
    b.require(x.rank == 3, "it must be 1-D")
    raised = sliding.with_leading_axis(attributes)
    return b.emit(b.op, x.unsqueeze(2), w.unsqueeze(2), bias, **raised).squeeze(2)


@pattern("Conv", "ConvTranspose")
def conv_then_bias(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, **attributes: Any
) -> Tensor:
    """The operator without its bias, then Add."""
    b.require(bias is not None, "it must have a bias")
    return biased(b.emit(b.op, x, w, **attributes), bias)


@pattern("Conv", "ConvTranspose")
def conv_by_groups(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Split the channels, convolve each group alone, and concatenate."""
    b.require(group > 1, "it must have several groups")
    b.reserve(nodes=2 * group)

    def parts(whole: Tensor, axis: int) -> list[Tensor]:
        return whole.split([whole.size(axis) // group] * group, axis)

    biases = [None] * group if bias is None else parts(bias, 0)
    operands = zip(parts(x, 1), parts(w, 0), biases)
    return b.concat([b.emit(b.op, *inputs, **attributes) for inputs in operands], 1)


@pattern("Conv")
def conv_with_explicit_pads(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Conv with the pads that auto_pad stands for."""
    b.require(attributes["auto_pad"] != "NOTSET", "it must use auto_pad")
    return b.Conv(x, w, bias, group=group, **sliding.as_attributes(_window(b, x, w, attributes)))


@pattern("Conv")
def conv_after_pad(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Pad, then Conv without padding."""
    window = _window(b, x, w, attributes)
    b.require(window != sliding.unpadded(window), "it must have padding")
    x = padded(b, x, sliding.margins(window))
    return b.Conv(x, w, bias, group=group, **sliding.as_attributes(sliding.unpadded(window)))


@pattern("Conv")
def conv_then_subsample(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Conv with stride 1, then a Slice with the strides as steps."""
    window = _window(b, x, w, attributes)
    b.require(any(slide.stride > 1 for slide in window), "it must have strides")
    y = b.Conv(x, w, bias, group=group, **sliding.as_attributes(sliding.changed(window, stride=1)))
    return y[(..., *(slice(None, None, slide.stride) for slide in window))]


@pattern("Conv", finite=True)
def conv_with_spread_kernel(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Conv without dilation, with zeros between the weights."""
    window = _window(b, x, w, attributes)
    b.require(any(slide.dilation > 1 for slide in window), "it must have dilations")
    dense = [dataclasses.replace(slide, kernel=slide.span, dilation=1) for slide in window]
    w = spread(b, w, [slide.dilation for slide in window])
    return b.Conv(x, w, bias, group=group, **sliding.as_attributes(dense))


@pattern("Conv", wide=True, draw=lambda d: conv_case(d, rank=3))
def conv_3d_as_2d(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Move depth into the batch, and add up one 2-D Conv for each layer of the kernel."""
    b.require(x.rank > 4, "it must be 3-D or more")
    depthwise, *planar = _window(b, x, w, attributes)
    batch, channels, depth, *plane = x.shape
    layers = x.reshape(batch, channels, depth, math.prod(plane)).transpose(0, 2, 1, 3)
    layers = padded(b, layers, {1: (depthwise.before, depthwise.after)})
    new_depth, new_plane = depthwise.count(depth), sliding.counts(plane, planar)
    kernels = w.reshape(*w.shape[:3], math.prod(w.shape[3:]))
    terms = [
        b.Conv(
            layers[:, depthwise.cut(tap)].reshape(batch * new_depth, channels, *plane),
            kernels[:, :, tap : tap + 1].reshape(*w.shape[:2], *w.shape[3:]),
            None if tap else bias,
            group=group,
            **sliding.as_attributes(planar),
        )
        for tap in range(depthwise.kernel)
    ]
    y = functools.reduce(operator.add, terms)
    y = y.reshape(batch, new_depth, w.size(0), math.prod(new_plane)).transpose(0, 2, 1, 3)
    return y.reshape(batch, w.size(0), new_depth, *new_plane)


@pattern("Conv", wide=True, draw=lambda d: conv_case(d, depthwise=True))
def depthwise_conv_by_slices(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Add up shifted slices of the padded input, each times its weight."""
    b.require(w.shape[:2] == (group, 1), "it must be depthwise")
    window = _window(b, x, w, attributes)
    weights = w.reshape(group, -1)
    terms = [
        tap * weights[:, i : i + 1].reshape(group, *[1] * len(window))
        for i, tap in enumerate(sliding.taps(b, padded(b, x, sliding.margins(window)), window))
    ]
    return biased(functools.reduce(operator.add, terms), bias)


@pattern("Conv")
def conv_by_slices_and_matmul(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Concatenate the shifted slices of the padded input, and multiply by the weight matrix."""
    window = _window(b, x, w, attributes)
    taps = list(sliding.taps(b, padded(b, x, sliding.margins(window)), window))
    batch, _, *sizes = taps[0].extents
    area = functools.reduce(operator.mul, sizes)
    columns = b.concat([tap.reshape(batch, group, w.size(1), area) for tap in taps], 2)
    matrix = w.reshape(group, -1, w.size(1), len(taps)).transpose(0, 1, 3, 2)
    y = matrix.reshape(group, w.size(0) // group, -1) @ columns
    return biased(y.reshape(batch, w.size(0), *sizes), bias)


@pattern("Conv")
def conv_by_gather_and_matmul(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Gather every window of the padded input as a column, and multiply by the weight matrix."""
    window = _window(b, x, w, attributes)
    x = padded(b, x, sliding.margins(window))
    batch, sizes = x.extents[0], [x.size(axis) for axis in range(2, x.rank)]
    reads = sliding.flat_reads(b, sizes, window := sliding.unpadded(window))
    columns = x.reshape(batch, group * w.size(1), math.prod(sizes)).take(reads.ravel(), 2)
    columns = columns.reshape(batch, group, w.size(1) * len(reads), reads.shape[1])
    y = w.reshape(group, w.size(0) // group, -1) @ columns
    return biased(y.reshape(batch, w.size(0), *sliding.counts(sizes, window)), bias)


def _window(b: Builder, x: Tensor, w: Tensor, attributes: dict[str, Any]) -> list[sliding.Slide]:
    return sliding.window_of(b, x, [w.size(axis) for axis in range(2, w.rank)], attributes)
