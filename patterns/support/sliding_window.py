"""The geometry that convolutions and pools share."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Draw, Tensor
from decompose.patterns.indexing.pad import padded

Attributes = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Slide:
    """How a window moves along one axis. `overhang` is what ceil_mode adds past `after`."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def least(self) -> int:
        """The shortest axis that holds a whole window."""
        return self.span - self.before - self.after

    @property
    def may_fall_short(self) -> bool:
        """onnxruntime gives one partial window for an axis that lacks less than a stride."""
        return self.stride > 1 and self.least > 1

    def count(self, size: int) -> int:
        return (self.before + size + self.after + self.overhang - self.span) // self.stride + 1

    def reads(self, size: int) -> np.ndarray:
        """[kernel, windows]: the place that each tap reads, negative in the front padding."""
        starts = np.arange(self.count(size)) * self.stride - self.before
        return np.add.outer(np.arange(self.kernel) * self.dilation, starts)

    def cut(self, tap: int) -> slice:
        """The places of a padded axis, of any size, that one tap reads."""
        start = tap * self.dilation
        return slice(start, start + 1 - self.span or None, self.stride)


Window = Sequence[Slide]


def window_of(b: Builder, x: Tensor, kernel: Sequence[int], attributes: Attributes) -> list[Slide]:
    """The window of a Conv or a pool, with auto_pad and ceil_mode worked out."""
    auto_pad, window = attributes.get("auto_pad", "NOTSET"), []
    for axis, slide in enumerate(stated_window(kernel, attributes), 2):
        if auto_pad.startswith("SAME"):
            agreed = slide.span == slide.kernel or b.op == "Conv"
            b.require(agreed, "runtimes disagree about SAME padding for a dilated pool")
            in_last_window = 1 if slide.stride == 1 else (x.size(axis) - 1) % slide.stride + 1
            total = slide.span - in_last_window
            b.require(total >= -1, "runtimes disagree about SAME padding with strides this long")
            slide = with_total_padding(slide, max(total, 0), auto_pad)
        elif attributes.get("ceil_mode") and slide.stride > 1:
            size = x.size(axis)
            start = slide.count(size) * slide.stride
            missing = start + slide.span - (slide.before + size + slide.after)
            if missing < slide.stride and start < slide.before + size:
                agreed = slide.span == slide.kernel or not attributes.get("count_include_pad")
                b.require(agreed, "runtimes disagree about ceil_mode in a dilated average")
                slide = dataclasses.replace(slide, overhang=missing)
        elif (
            isinstance(known := (x.dims or ())[axis], int)
            and 0 < slide.least - known < slide.stride
        ):
            agreed = not attributes.get("count_include_pad")
            b.require(agreed, "runtimes disagree about an average over less than its kernel")
            slide = dataclasses.replace(slide, overhang=slide.least - known)
        window.append(slide)
    return window


def reaching(
    b: Builder, x: Tensor, window: Window, fill: Tensor | None = None, mode: str = "constant"
) -> Tensor:
    """`x` with each open axis that falls short of its one window filled up to it."""
    for axis, slide in enumerate(window, 2):
        if slide.may_fall_short and not isinstance((x.dims or ())[axis], int):
            head, rest = x.along(axis, slice(slide.least)), x.along(axis, slice(slide.least, None))
            head = padded(b, head, {axis: (0, slide.stride - 1)}, fill, mode)
            x = b.concat([head.along(axis, slice(slide.least)), rest], axis)
    return x


def require_image(b: Builder, x: Tensor) -> None:
    """Convolutions and pools take an empty batch, but no other empty axis."""
    b.require(0 not in (x.dims or ())[1:], "the image must not be empty")


def stated_window(kernel: Sequence[int], attributes: Attributes) -> list[Slide]:
    rank = len(kernel)
    explicit = attributes.get("auto_pad", "NOTSET") in ("NOTSET", "")
    pads = (explicit and attributes.get("pads")) or [0] * 2 * rank
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    return [Slide(*row) for row in zip(kernel, strides, dilations, pads[:rank], pads[rank:])]


def with_total_padding(slide: Slide, total: int, auto_pad: str) -> Slide:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return dataclasses.replace(slide, before=before, after=total - before)


def changed(window: Window, **fields: int) -> list[Slide]:
    return [dataclasses.replace(slide, **fields) for slide in window]


def unpadded(window: Window) -> list[Slide]:
    return changed(window, before=0, after=0, overhang=0)


def margins(window: Window) -> dict[int, tuple[int, int]]:
    return {axis: (s.before, s.after + s.overhang) for axis, s in enumerate(window, 2)}


def as_attributes(window: Window) -> Attributes:
    """The attributes of a window. Dilations of 1 are left out, as older pools lack them."""
    dilations = [slide.dilation for slide in window]
    return {
        "kernel_shape": [slide.kernel for slide in window],
        "strides": [slide.stride for slide in window],
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": [s.before for s in window] + [s.after + s.overhang for s in window],
    }


def with_leading_axis(attributes: Attributes) -> Attributes:
    """The attributes of a 1-D window, as those of a 2-D one of height 1."""
    firsts = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0}
    raised = {n: (v, *attributes[n]) for n, v in firsts.items() if attributes.get(n)}
    if shape := attributes.get("output_shape"):
        raised["output_shape"] = (1, shape[-1])
    if pads := attributes.get("pads"):
        raised["pads"] = (0, pads[0], 0, pads[1])
    return attributes | raised


def taps(b: Builder, x: Tensor, window: Window) -> Iterator[Tensor]:
    """What each tap of the window reads from an input that is already padded, in kernel order."""
    b.reserve(nodes=3 * math.prod(slide.kernel for slide in window))
    for cuts in itertools.product(*([s.cut(tap) for tap in range(s.kernel)] for s in window)):
        yield x[(..., *cuts)]


def flat_reads(b: Builder, sizes: Sequence[int], window: Window) -> np.ndarray:
    """[taps, windows]: the place in the flattened image that each tap reads, or -1 in padding."""
    b.reserve(nbytes=8 * math.prod(s.kernel * s.count(n) for s, n in zip(window, sizes)))
    b.require(math.prod(sizes) < 2**31, "the image must have fewer than 2**31 pixels")
    table = np.zeros((1, 1), np.int32)
    for slide, size in zip(window, sizes):
        outer, inner = table[:, None, :, None], slide.reads(size)[None, :, None, :]
        table = np.where((outer < 0) | (inner < 0) | (inner >= size), -1, outer * size + inner)
        table = table.reshape(table.shape[0] * table.shape[1], -1)
    return table.astype(np.int32)


def counts(sizes: Sequence[int], window: Window) -> list[int]:
    return [slide.count(size) for slide, size in zip(window, sizes)]


def draw_window(d: Draw, rank: int, *, auto_pad: bool = True) -> tuple[list[int], Attributes]:
    """Spatial sizes, and the attributes of a window that fits in them."""
    kernel = [d.integer(1, 3) for _ in range(rank)]
    attributes: Attributes = {"kernel_shape": kernel}
    if d.flag():
        attributes["strides"] = [d.integer(1, 3) for _ in kernel]
    if auto_pad and d.integer(0, 3) == 3:
        attributes["auto_pad"] = d.choice("SAME_UPPER", "SAME_LOWER", "VALID")
    else:
        if d.flag():
            attributes["dilations"] = [d.integer(1, 2) for _ in kernel]
        if d.flag():
            attributes["pads"] = [d.integer(0, size - 1) for size in kernel * 2]
    return [s.span + d.integer(0, 4) for s in stated_window(kernel, attributes)], attributes
