"""A large pool as two smaller ones, for targets that bound the kernel or the stride."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from decompose.authoring import Builder, Case, Draw, Tensor, pattern
from decompose.patterns.support import sliding_window as sliding
from decompose.patterns.support.sliding_window import Slide


def _least_factor(number: int) -> int:
    return next((n for n in range(2, math.isqrt(number) + 1) if number % n == 0), 1)


def _window(b: Builder, x: Tensor, attributes: dict[str, Any]) -> list[Slide]:
    b.only_if(b.conditions.lists_any(b.op) and all(type(n) is int for n in (x.dims or ())[2:]))
    window = sliding.window_of(b, x, attributes["kernel_shape"], attributes)
    b.only_if(all(slide.dilation == 1 and not slide.overhang for slide in window))
    return window


def _overlapping_case(d: Draw) -> Case:
    kernel = [d.integer(3, 7), d.integer(1, 7)]
    pads = [d.integer(0, size - 1) for size in kernel * 2]
    x = d.array([1, d.integer(1, 2), *(size + d.integer(0, 4) for size in kernel)])
    return d.case(x, kernel_shape=kernel, pads=pads, strides=[d.integer(1, 4), d.integer(1, 2)])


@pattern("MaxPool", draw=_overlapping_case)
def max_pool_in_cascade(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """Two pools of about half the kernel each, of which the second has the strides."""
    window = _window(b, x, attributes)
    b.only_if(any(slide.kernel > 2 for slide in window))
    first, second = [], []
    for size, slide in zip(map(x.size, range(2, x.rank)), window):
        kernel = slide.kernel // 2 + 1
        rest = slide.kernel - kernel
        before, after = (max(pad // 2, pad - rest) for pad in (slide.before, slide.after))
        b.only_if(max(before, after) < kernel <= before + size + after)
        first.append(Slide(kernel, 1, 1, before, after))
        second.append(Slide(rest + 1, slide.stride, 1, slide.before - before, slide.after - after))
    return b.MaxPool(b.MaxPool(x, **sliding.as_attributes(first)), **sliding.as_attributes(second))


def _tiling_case(d: Draw) -> Case:
    kernel = [d.choice(4, 6, 9), d.integer(1, 6)]
    x = d.array([1, d.integer(1, 2), *(size + d.integer(0, 9) for size in kernel)])
    return d.case(x, kernel_shape=kernel, strides=kernel)


@pattern("AveragePool", "MaxPool", rounds=True, draw=_tiling_case)
def pool_by_factors(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    """Where kernel and stride share a factor: pool by that, then by what is left of each."""
    window = _window(b, x, attributes)
    factors = [_least_factor(math.gcd(slide.kernel, slide.stride)) for slide in window]
    b.only_if(max(factors) > 1 and window == sliding.unpadded(window))
    rest = [
        dataclasses.replace(slide, kernel=slide.kernel // n, stride=slide.stride // n)
        for slide, n in zip(window, factors)
    ]
    coarse = b.emit(b.op, x, kernel_shape=factors, strides=factors)
    return b.emit(b.op, coarse, **sliding.as_attributes(rest))
