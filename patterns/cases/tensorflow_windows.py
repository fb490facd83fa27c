"""Test cases of TensorFlow's convolutions and pools, and their meaning in numpy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, Fixed
from decompose.patterns.support.tensorflow import defined, name_of, whole
from decompose.patterns.support.tensorflow_windows import Layout


def _geometry(d: Draw, dilates: bool) -> tuple[list[int], list[int], dict[str, Any]]:
    """The sizes of an image, those of a window, and the attributes."""
    rank = 3 if "3D" in d.op else 2
    kernel, stride = d.shape(rank, rank, high=5 - rank), d.integer(1, 3)
    attributes = {"strides": (1, *[stride] * rank, 1), "padding": d.choice("SAME", "VALID")}
    if dilates and stride == 1 and rank == 2:
        attributes["dilations"] = (1, 2, d.integer(1, 2), 1)
    return [2 * size - 1 + d.integer(0, 2) for size in kernel], kernel, attributes


def _convolution(d: Draw, groups: int = 1, channels: int = 2, **changed: Any) -> Case:
    apart = name_of(d.op) == "DepthwiseConv2dNative"
    sizes, kernel, attributes = _geometry(d, dilates=not apart and channels > 1)
    x = d.array([d.integer(1, 2), *sizes, groups * channels])
    w = d.array([*kernel, channels, groups * d.integer(1, 2)])
    return d.case(x, Fixed(w), **attributes | changed)


def grouped(d: Draw) -> Case:
    return _convolution(d, groups=d.integer(2, 3))


def depthwise_as_groups(d: Draw) -> Case:
    return _convolution(d, groups=d.integer(2, 3), channels=1)


def explicitly_padded(d: Draw) -> Case:
    margins = (0, 0, *d.shape(4, 4, 0, 2), 0, 0)
    return _convolution(d, padding="EXPLICIT", explicit_paddings=margins)


def _any_convolution(d: Draw) -> Case:
    if name_of(d.op) != "Conv2D":
        return _convolution(d)
    return d.choice(_convolution, grouped, depthwise_as_groups, explicitly_padded)(d)


def _transposed(d: Draw) -> Case:
    sizes, kernel, attributes = _geometry(d, dilates=False)
    image, w = np.zeros([d.integer(1, 2), *sizes, 2]), d.array([*kernel, 2, d.integer(1, 2)])
    x = d.array(_convolved(image, w, **attributes).shape)
    return d.case(whole(image.shape), Fixed(w), x, **attributes)


def _pool(d: Draw) -> Case:
    sizes, kernel, attributes = _geometry(d, dilates=False)
    return d.case(d.array([d.integer(1, 2), *sizes, 2]), ksize=(1, *kernel, 1), **attributes)


def _padded(x: np.ndarray, layout: Layout, kernel: Sequence[int], fill: float) -> np.ndarray:
    """With the channels last."""
    margins = layout.margins(layout.spatial(x.shape), kernel)
    x = np.moveaxis(x, layout.channels, -1).astype(float)
    return np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)


def _taps(x: np.ndarray, layout: Layout, kernel: Sequence[int]) -> Iterator[tuple[Any, np.ndarray]]:
    """Each place in the window, and a view of what it reads of a padded image."""
    for tap in np.ndindex(*kernel):
        axes = zip(tap, layout.dilations, layout.spans(kernel), layout.strides)
        cuts = (slice(k * gap, k * gap + 1 - span or None, step) for k, gap, span, step in axes)
        yield tap, x[(slice(None), *cuts)]


def _convolved(x: np.ndarray, w: np.ndarray, **attributes: Any) -> np.ndarray:
    layout, kernel = Layout.of(x.ndim, attributes), w.shape[:-2]
    groups, y = x.shape[layout.channels] // w.shape[-2], np.zeros(())
    for tap, read in _taps(_padded(x, layout, kernel, 0), layout, kernel):
        rows = read.reshape(-1, groups, w.shape[-2]).swapaxes(0, 1)
        products = rows @ w[tap].reshape(w.shape[-2], groups, -1).swapaxes(0, 1)
        y = y + products.swapaxes(0, 1).reshape(*read.shape[:-1], -1)
    return np.moveaxis(y, -1, layout.channels).astype(x.dtype)


def _convolved_apart(x: np.ndarray, w: np.ndarray, **attributes: Any) -> np.ndarray:
    return _convolved(x, w.reshape(*w.shape[:2], 1, -1), **attributes)


def _spread(shape: np.ndarray, w: np.ndarray, x: np.ndarray, **attributes: Any) -> np.ndarray:
    layout, kernel = Layout.of(x.ndim, attributes), w.shape[:-2]
    y, sizes = _padded(np.zeros(shape), layout, kernel, 0), layout.spatial(shape.tolist())
    for tap, written in _taps(y, layout, kernel):
        written += np.moveaxis(x, layout.channels, -1) @ w[tap].T.astype(float)
    cuts = (slice(low, low + n) for (low, _), n in zip(layout.margins(sizes, kernel), sizes))
    return np.moveaxis(y[(slice(None), *cuts)], -1, layout.channels).astype(x.dtype)


def _windows(x: np.ndarray, fill: float, ksize: Sequence[int], **attributes: Any) -> np.ndarray:
    layout = Layout.of(x.ndim, attributes)
    taps = _taps(_padded(x, layout, kernel := layout.spatial(ksize), fill), layout, kernel)
    return np.stack([np.moveaxis(read, -1, layout.channels) for _, read in taps])


def _averaged(x: np.ndarray, **attributes: Any) -> np.ndarray:
    total, count = (_windows(each, 0, **attributes).sum(0) for each in (x, np.ones_like(x)))
    return (total / count).astype(x.dtype)


def _greatest(x: np.ndarray, **attributes: Any) -> np.ndarray:
    return _windows(x, -np.inf, **attributes).max(0).astype(x.dtype)


CASES = (
    defined("Conv2D Conv3D", _any_convolution, _convolved, gentle=[1]),
    defined("DepthwiseConv2dNative", _convolution, _convolved_apart, gentle=[1]),
    defined("Conv2DBackpropInput Conv3DBackpropInputV2", _transposed, _spread, gentle=[1]),
    defined("AvgPool AvgPool3D", _pool, _averaged),
    defined("MaxPool MaxPool3D", _pool, _greatest),
)
