"""ConvTranspose, and Col2Im, which is its second half."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.indexing.pad import padded
from decompose.patterns.nn.conv import biased, spread
from decompose.patterns.support import sliding_window as sliding
from decompose.patterns.support.sliding_window import Slide


@pattern("ConvTranspose")
def conv_transpose_with_explicit_pads(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """ConvTranspose with the pads that auto_pad, output_shape and output_padding stand for."""
    window = _window(b, x, w, attributes)
    b.require(all(slide.after >= 0 for slide in window), "the output must not outgrow the windows")
    return b.ConvTranspose(x, w, bias, group=group, **sliding.as_attributes(window))


@pattern("ConvTranspose")
def conv_transpose_then_crop(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """ConvTranspose without padding, then crop or pad its result, then add the bias."""
    window = _window(b, x, w, attributes)
    b.require(window != sliding.unpadded(window), "it must have padding")
    y = b.ConvTranspose(x, w, group=group, **sliding.as_attributes(sliding.unpadded(window)))
    return biased(_trimmed(b, y, window), bias)


@pattern("ConvTranspose")
def conv_transpose_by_conv(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Put stride - 1 zeros between the pixels, and Conv with the mirrored kernel."""
    window = _window(b, x, w, attributes)
    return _mirrored_conv(b, spread(b, x, [s.stride for s in window]), w, bias, group, window)


@pattern("ConvTranspose", finite=True)
def conv_transpose_by_resize(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Repeat each pixel by Resize, multiply the copies by 0, and Conv with the mirrored kernel."""
    window = _window(b, x, w, attributes)
    strides = [slide.stride for slide in window]
    b.only_if(x.is_static and max(strides) > 1)
    form = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    y = b.Resize(x, None, b.constant([1, 1, *strides], np.float32), **form)
    b.reserve(nbytes=4 * math.prod(y.shape[2:]))
    firsts = np.zeros(y.shape[2:], np.float32)
    firsts[tuple(slice(None, None, stride) for stride in strides)] = 1
    longer = [dataclasses.replace(s, after=s.after + s.stride - 1) for s in window]
    return _mirrored_conv(b, y * firsts, w, bias, group, longer)


def _mirrored_conv(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, group: int, window: sliding.Window
) -> Tensor:
    b.require(not w.is_constant or np.isfinite(w.value).all(), "the weights must be finite")
    inputs, outputs, *kernel = w.shape
    mirrored = w.reshape(group, inputs // group, outputs, -1).transpose(0, 2, 1, 3)
    mirrored = mirrored.take(np.arange(math.prod(kernel), dtype=np.int32)[::-1], 3)
    mirrored = mirrored.reshape(group * outputs, inputs // group, *kernel)
    pads = [(s.span - 1 - s.before, s.span - 1 - s.after) for s in window]
    inner = [
        Slide(s.kernel, 1, s.dilation, max(p, 0), max(q, 0)) for s, (p, q) in zip(window, pads)
    ]
    y = b.Conv(x, mirrored, bias, group=group, **sliding.as_attributes(inner))
    return padded(b, y, {axis: (min(p, 0), min(q, 0)) for axis, (p, q) in enumerate(pads, 2)})


@pattern("ConvTranspose", wide=True)
def conv_transpose_by_col2im(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **attributes: Any
) -> Tensor:
    """Multiply each pixel by the weight matrix, and add the resulting blocks up with Col2Im."""
    window = _window(b, x, w, attributes)
    dense = all(slide.dilation == 1 for slide in window)
    b.require(dense or len(window) == 2, "onnxruntime's Col2Im dilates correctly only in 2-D")
    batch, sizes = x.extents[0], [x.size(axis) for axis in range(2, x.rank)]
    pixels = x.reshape(batch, group, w.size(0) // group, math.prod(sizes))
    blocks = w.reshape(group, w.size(0) // group, -1).transpose(0, 2, 1) @ pixels
    columns = blocks.reshape(batch, group * blocks.size(2), math.prod(sizes))
    image = [(size - 1) * slide.stride + slide.span for size, slide in zip(sizes, window)]
    form = sliding.as_attributes(sliding.unpadded(window))
    y = b.Col2Im(columns, image, form.pop("kernel_shape"), **form)
    return biased(_trimmed(b, y, window), bias)


@pattern("Col2Im", wide=True)
def col2im_by_gather(
    b: Builder, x: Tensor, image_shape: Tensor, block_shape: Tensor, **attributes: Any
) -> Tensor:
    """For each pixel, gather the block elements that land on it, and sum them."""
    sizes = image_shape.value.tolist()
    reads = sliding.flat_reads(
        b, sizes, sliding.stated_window(block_shape.value.tolist(), attributes)
    )
    batch, channels = x.extents[0], x.size(1) // len(reads)
    writers = _writers(b, reads.ravel(), math.prod(sizes))
    elements = x.reshape(batch, channels, reads.size)
    if writers.max(initial=0) == reads.size:
        elements = padded(b, elements, {2: (0, 1)})
    y = elements.take(writers[0], 2) if len(writers) == 1 else elements.take(writers, 2).sum(2)
    return y.reshape(batch, channels, *sizes)


@pattern("Col2Im", finite=True)
def col2im_by_conv_transpose(
    b: Builder, x: Tensor, image_shape: Tensor, block_shape: Tensor, **attributes: Any
) -> Tensor:
    """ConvTranspose with one kernel for each place in the block, which is 1 there."""
    sizes, block = image_shape.value.tolist(), block_shape.value.tolist()
    window, area = sliding.stated_window(block, attributes), math.prod(block)
    counts, batch, channels = sliding.counts(sizes, window), x.extents[0], x.size(1) // area
    b.reserve(nbytes=8 * area * area)
    y = b.ConvTranspose(
        x.reshape(batch * channels, area, *counts),
        np.eye(area).reshape(area, 1, *block),
        **sliding.as_attributes(sliding.unpadded(window)),
    )
    fitted = [
        dataclasses.replace(slide, after=y.size(axis) - slide.before - size)
        for axis, (slide, size) in enumerate(zip(window, sizes), 2)
    ]
    return _trimmed(b, y, fitted).reshape(batch, channels, *sizes)


def _writers(b: Builder, targets: np.ndarray, pixels: int) -> np.ndarray:
    """[overlap, pixels]: the elements that land on each pixel, or one past the last element."""
    landing = np.flatnonzero(targets >= 0)
    landing = landing[np.argsort(targets[landing], kind="stable")]
    landed = targets[landing]
    turns = np.arange(landed.size) - np.searchsorted(landed, landed)
    overlap = int(turns.max(initial=0)) + 1
    b.reserve(nbytes=4 * overlap * pixels)
    table = np.full((overlap, pixels), targets.size, np.int32)
    table[turns, landed] = landing
    return table


def _trimmed(b: Builder, y: Tensor, window: sliding.Window) -> Tensor:
    return padded(b, y, {axis: (-s.before, -s.after) for axis, s in enumerate(window, 2)})


def _window(b: Builder, x: Tensor, w: Tensor, attributes: dict[str, Any]) -> list[Slide]:
    """`before` and `after` are cut from the full result; a negative `after` extends it."""
    stated = sliding.stated_window(w.shape[2:], attributes)
    extras = attributes.get("output_padding") or [0] * len(stated)
    auto_pad, wanted, window = attributes["auto_pad"], attributes.get("output_shape"), []
    for axis, (slide, extra) in enumerate(zip(stated, extras), 2):
        if wanted:
            full = (x.size(axis) - 1) * slide.stride + slide.span + extra
            total = full - wanted[axis - x.rank]
            slide = sliding.with_total_padding(slide, max(total, 0), auto_pad)
            extra += max(-total, 0)
        elif auto_pad.startswith("SAME"):
            total = slide.span + extra - slide.stride
            b.require(total >= 0, "runtimes disagree about SAME padding with strides this long")
            slide = sliding.with_total_padding(slide, total, auto_pad)
        window.append(dataclasses.replace(slide, after=slide.after - extra))
    return window


@cases("ConvTranspose", gentle=(1,))
def conv_transpose_cases(d: Draw) -> Case:
    sizes, attributes = sliding.draw_window(d, d.choice(2, 1, 3))
    window = sliding.stated_window(attributes["kernel_shape"], attributes)
    if "auto_pad" not in attributes and d.flag():
        attributes["output_padding"] = [d.integer(0, slide.stride - 1) for slide in window]
    elif "pads" not in attributes and d.flag():
        full = [(size - 1) * slide.stride + slide.span for size, slide in zip(sizes, window)]
        attributes["output_shape"] = [n - d.integer(0, s.span - 1) for n, s in zip(full, window)]
    group, outputs = d.integer(1, 3), d.integer(1, 2)
    x = d.array([d.integer(1, 2), group * d.integer(1, 2), *sizes])
    weights = d.array([x.shape[1], outputs, *attributes["kernel_shape"]])
    bias = d.maybe_fixed(d.array([group * outputs])) if d.flag() else None
    return d.case(x, d.maybe_fixed(weights), bias, group=group, **attributes)


@cases("Col2Im")
def col2im_cases(d: Draw) -> Case:
    sizes, attributes = sliding.draw_window(d, d.choice(2, 1, 3), auto_pad=False)
    block = attributes.pop("kernel_shape")
    if len(block) != 2:  # where onnxruntime dilates wrongly
        attributes.pop("dilations", None)
    blocks = math.prod(sliding.counts(sizes, sliding.stated_window(block, attributes)))
    x = d.array([d.integer(1, 2), d.integer(1, 2) * math.prod(block), blocks])
    return d.case(x, Fixed(np.array(sizes)), Fixed(np.array(block)), **attributes)
