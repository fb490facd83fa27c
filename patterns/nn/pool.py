"""AveragePool, MaxPool and LpPool, as plainer pools and from slices."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern
from decompose.patterns.indexing.pad import padded
from decompose.patterns.support import sliding_window as sliding
from decompose.patterns.support.sliding_window import Attributes, Slide, Window

_POOLS = ("AveragePool", "MaxPool", "LpPool")


def pool_case(d: Draw, rank: int | None = None, indices: bool = False) -> Case:
    sizes, attributes = sliding.draw_window(d, rank or d.choice(2, 1, 3))
    attributes["ceil_mode"] = d.flag()
    if d.op == "AveragePool":
        attributes["count_include_pad"] = d.flag()
    elif d.op == "LpPool":
        attributes["p"] = d.choice(2, 1, 3)
    elif indices:
        attributes["storage_order"] = d.flag()
    if d.integer(0, 3) == 3 and not attributes.get("count_include_pad"):  # less than one window
        window = sliding.stated_window(attributes["kernel_shape"], attributes)
        sizes = [max(slide.least - d.integer(0, slide.stride - 1), 1) for slide in window]
    dtype = d.choice("float32", "float32", "int8") if d.op == "MaxPool" else "float32"
    x = d.array([d.integer(1, 2), d.integer(1, 3), *sizes], dtype)
    return d.case(x, outputs=1 + indices, **attributes)


@cases("AveragePool", "LpPool", undefined=("huge",))
def pool_cases(d: Draw) -> Case:
    return pool_case(d)


# onnxruntime's kernels differ about NaN, and give the lowest finite number for a window of -inf.
@cases("MaxPool", undefined=("inf", "nan"))
def max_pool_cases(d: Draw) -> Case:
    return pool_case(d, indices=d.integer(0, 3) == 3)


@pattern(*_POOLS, draw=lambda d: pool_case(d, rank=1))
def pool_1d_as_2d(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """The 2-D pool on an image of height 1."""
    b.require(x.rank == 3, "it must be 1-D")
    return b.emit(b.op, x.unsqueeze(2), **sliding.with_leading_axis(attributes)).squeeze(2)


@pattern("MaxPool", "LpPool", draw=lambda d: pool_case(d, rank=3))
def pool_3d_as_2d(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """Pool each layer in 2-D, then pool across the layers."""
    b.require(x.rank > 4, "it must be 3-D or more")
    window = _window(b, x, attributes)
    across, *planar = sliding.changed(window, overhang=0)
    own = _own(attributes) | {
        "ceil_mode": attributes["ceil_mode"] and any(s.overhang for s in window)
    }
    batch, channels, depth, *plane = x.extents
    y = b.emit(
        b.op, x.reshape(batch, channels * depth, *plane), **sliding.as_attributes(planar), **own
    )
    plane = y.extents[2:]
    y = y.reshape(batch, channels, depth, functools.reduce(operator.mul, plane))
    y = b.emit(b.op, y, **sliding.as_attributes([across, Slide(1)]), **own)
    return y.reshape(*y.extents[:3], *plane)


@pattern("AveragePool", rounds=True, draw=lambda d: pool_case(d, rank=3))
def average_pool_3d_as_2d(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """Average each layer in 2-D, then average across the layers."""
    return pool_3d_as_2d(b, x, **attributes)


@pattern(*_POOLS)
def pool_with_explicit_pads(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """The pool with the pads that auto_pad and ceil_mode stand for."""
    window = _window(b, x, attributes)
    miscounts = attributes.get("count_include_pad") and any(s.overhang for s in window)
    b.require(not miscounts, "what ceil_mode adds must not count as padding")
    fits = all(max(s.before, s.after + s.overhang) < s.kernel for s in window)
    b.require(fits, "the padding must be smaller than the kernel")
    return b.emit(b.op, x, **sliding.as_attributes(window), **_own(attributes))


@pattern("MaxPool")
def max_pool_after_pad(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """Pad with values that change no maximum, then MaxPool without padding."""
    window = _window(b, x, attributes)
    b.require(window != sliding.unpadded(window), "it must have padding")
    return b.MaxPool(
        _padded_for_max(b, x, window), **sliding.as_attributes(sliding.unpadded(window))
    )


@pattern("MaxPool")
def max_pool_by_slices(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """Along each axis, the Max of shifted slices of the padded input."""
    window = _window(b, x, attributes)
    return _combine_taps(b, _padded_for_max(b, x, window), window, b.Max)


@pattern("AveragePool", rounds=True)
def average_pool_after_pad(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """Pad with zeros, AveragePool without padding, and correct for what must not count."""
    window = _window(b, x, attributes)
    b.require(window != sliding.unpadded(window), "it must have padding")
    form = sliding.as_attributes(sliding.unpadded(window))
    y = b.AveragePool(_padded_with_zeros(b, x, window), **form)
    counted = _counted(b, x, window, attributes)
    return y if counted is None else y * (_area(window) / counted).cast(x.dtype)


@pattern("AveragePool", wide=True, rounds=True)
def average_pool_by_conv(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """A depthwise Conv with equal weights, corrected for what must not count."""
    window = _window(b, x, attributes)
    b.reserve(nbytes=8 * x.size(1) * _area(window))
    weights = np.full((x.size(1), 1, *attributes["kernel_shape"]), 1 / _area(window))
    y = b.Conv(
        sliding.reaching(b, x, window), weights, group=x.size(1), **sliding.as_attributes(window)
    )
    counted = _counted(b, x, window, attributes)
    return y if counted is None else y * (_area(window) / counted).cast(x.dtype)


@pattern("AveragePool", wide=True)
def average_pool_by_slices(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """Along each axis, add shifted slices of the padded input; then divide by their number."""
    window = _window(b, x, attributes)
    sums = _combine_taps(b, _padded_with_zeros(b, x, window), window, b.Add)
    counted = _counted(b, x, window, attributes)
    return sums / (_area(window) if counted is None else counted.cast(x.dtype))


@pattern("LpPool", wide=True)
def lp_pool_by_average_pool(b: Builder, x: Tensor, *, p: int, **attributes: Any) -> Tensor:
    """(AveragePool(|x| ** p) * window size) ** (1 / p)"""
    window = _window(b, x, attributes)
    form = sliding.as_attributes(sliding.unpadded(window))

    def total(powers: Tensor) -> Tensor:
        return b.AveragePool(_padded_with_zeros(b, powers, window), **form) * _area(window)

    return lp_norm(b, x, p, total)


def lp_norm(b: Builder, x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    b.require(p > 0, "p must be positive")
    if p == 1:
        return total(abs(x))
    return b.Sqrt(total(x * x)) if p == 2 else b.Pow(total(b.Pow(abs(x), p)), 1 / p)


def _window(b: Builder, x: Tensor, attributes: Attributes) -> list[Slide]:
    return sliding.window_of(b, x, attributes["kernel_shape"], attributes)


def _own(attributes: Attributes) -> Attributes:
    """The attributes that are not about the window."""
    return {name: attributes.get(name) for name in ("count_include_pad", "p")}


def _area(window: Window) -> int:
    return math.prod(slide.kernel for slide in window)


def _combine_taps(b: Builder, x: Tensor, window: Window, combine: Callable[..., Tensor]) -> Tensor:
    b.reserve(nodes=2 * sum(slide.kernel for slide in window))
    for axis, slide in enumerate(window, 2):
        x = functools.reduce(combine, [x.along(axis, slide.cut(i)) for i in range(slide.kernel)])
    return x


def _padded_with_zeros(b: Builder, x: Tensor, window: Window) -> Tensor:
    return padded(b, sliding.reaching(b, x, window), sliding.margins(window))


def _padded_for_max(b: Builder, x: Tensor, window: Window) -> Tensor:
    # A dense window that reaches the padding holds the edge too, and edges keep the value range
    # that a quantiser measures.
    if all(s.dilation == 1 and max(s.before, s.after) < s.kernel for s in window):
        reaching = sliding.reaching(b, x, window, mode="edge")
        return padded(b, reaching, sliding.margins(window), mode="edge")
    lowest = -dtypes.largest(x.dtype) if dtypes.is_float(x.dtype) else np.iinfo(x.dtype).min
    fill = b.constant(lowest, x.dtype)
    return padded(b, sliding.reaching(b, x, window, fill), sliding.margins(window), fill)


def _counted(b: Builder, x: Tensor, window: Window, attributes: Attributes) -> Tensor | None:
    """float32: how many elements each average is over, or None where that is the whole window."""
    include, counted = attributes["count_include_pad"], None
    for axis, (slide, size) in enumerate(zip(window, x.extents[2:]), 2):
        partial = slide.before + slide.after or (isinstance(size, Tensor) and slide.may_fall_short)
        if not slide.overhang and (include or not partial):
            along = b.constant(slide.kernel, np.float32)
        elif isinstance(size, Tensor):
            ones = b.constant(1, np.float32).expand(1, 1, size)
            along = _combine_taps(b, _padded_with_zeros(b, ones, [slide]), [slide], b.Add)[0, 0]
        else:
            reads = slide.reads(size)
            inside = reads < size + slide.after if include else (reads >= 0) & (reads < size)
            along = b.constant(inside.sum(0), np.float32)
        along = along.unsqueeze(range(1, x.rank - axis)) if along.rank else along
        counted = along if counted is None else counted * along
    return counted if counted is not None and counted.rank else None
