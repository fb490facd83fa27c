"""TensorFlow's filtered resizes and its colour operators."""

from __future__ import annotations

import colorsys
import functools
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, pattern
from decompose.patterns.support.tensorflow import defined, name_of, tf, whole
from decompose.patterns.support.tensorflow_filters import FILTERS, taps_of

_RESIZES = ("ResizeArea", "ResizeBicubic", "ScaleAndTranslate")


@pattern(*tf(" ".join(_RESIZES)), finite=True)
def tensorflow_filtered_resize(b: Builder, x: Tensor, *settings: Tensor, **options: Any) -> Tensor:
    """Gather the pixels under the filter and add them up by its weights, one axis at a time"""
    b.require(min(x.size(1), x.size(2)) > bool(options.get("align_corners")), "it has too few rows")
    x = x.cast(np.float32)
    for axis in (1, 2):
        own = (setting.value[axis - 1] for setting in settings)
        pixels, weights = taps_of(name_of(b.op), x.size(axis), *own, **options)
        x = (x.take(pixels, axis) * weights.reshape(*pixels.shape, *[1] * (3 - axis))).sum(axis + 1)
    return x


def _channels(x: Tensor) -> list[Tensor]:
    return x.split([1, 1, 1], x.rank - 1)


def _brightest_and_range(b: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    top = b.Max(*_channels(x))
    return top, top - b.Min(*_channels(x))


def _over(b: Builder, x: Tensor, divisor: Tensor) -> Tensor:
    """0 where the divisor is not positive."""
    usable = (divisor > 0).cast(x.dtype)
    return x * usable / (divisor * usable + (1 - usable))


def _hue(b: Builder, x: Tensor, top: Tensor, spread: Tensor) -> Tensor:
    """In sixths of a turn, from -1 to 5."""
    red, green, blue = _channels(x)
    others = b.Where(b.Equal(green, top), blue - red + spread * 2, red - green + spread * 4)
    return _over(b, b.Where(b.Equal(red, top), green - blue, others), spread)


def _pure_colour(b: Builder, sixths: Tensor) -> Tensor:
    return b.Clip(abs(sixths - [3, 2, 4]) * [1, -1, -1] + [-1, 2, 2], 0, 1)


@pattern(*tf("RGBToHSV"), wide=True, finite=True)
def tensorflow_to_hsv(b: Builder, x: Tensor) -> Tensor:
    """The hue by which channel is brightest, the range over the brightest, and the brightest"""
    top, spread = _brightest_and_range(b, x)
    hue = _hue(b, x, top, spread) / 6
    return b.concat([hue + (hue < 0).cast(x.dtype), _over(b, spread, top), top], -1)


@pattern(*tf("HSVToRGB"), wide=True)
def tensorflow_to_rgb(b: Builder, x: Tensor) -> Tensor:
    """(1 - saturation + saturation * the hue's pure colour) * value"""
    hue, saturation, value = _channels(x)
    return (1 - saturation + saturation * _pure_colour(b, hue * 6)) * value


@pattern(*tf("AdjustHue"), wide=True, finite=True)
def tensorflow_turn_hue(b: Builder, x: Tensor, turn: Tensor) -> Tensor:
    """The pure colour of the new hue, between the old darkest and brightest channel"""
    top, spread = _brightest_and_range(b, x)
    hue = _hue(b, x, top, spread) / 6 + turn
    return top - spread + spread * _pure_colour(b, (hue - b.Floor(hue)) * 6)


@pattern(*tf("AdjustSaturation"), wide=True, finite=True)
def tensorflow_saturate(b: Builder, x: Tensor, factor: Tensor) -> Tensor:
    """Scale each channel's distance from the brightest, until the darkest reaches 0"""
    top, spread = _brightest_and_range(b, x)
    return top - (top - x) * b.Relu(b.Min(_over(b, top, spread), factor))


@pattern(*tf("AdjustContrastv2"), wide=True)
def tensorflow_contrast(b: Builder, x: Tensor, factor: Tensor) -> Tensor:
    """(x - mean) * factor + mean, with each channel's mean over the image"""
    mean = x.mean([-3, -2], keepdims=True)
    return (x - mean) * factor + mean


def _resize(d: Draw) -> Case:
    x, size = d.array(d.shape(4, 4, low=2, high=6)), d.shape(2, 2, high=9)
    if name_of(d.op) != "ScaleAndTranslate":
        option = d.choice("align_corners", "half_pixel_centers" if "cubic" in d.op else "")
        return d.case(x, whole(size), **{option: d.flag()} if option else {})
    scale = np.array(size, np.float32) / np.array(x.shape[1:3], np.float32)
    shift = np.array([0, d.choice(0, 1.25)], np.float32)
    options: Any = {"kernel_type": d.choice(*FILTERS), "antialias": d.flag()}
    return d.case(x, whole(size), Fixed(scale), Fixed(shift), **options)


def _resized(op: str, x: np.ndarray, *settings: np.ndarray, **options: Any) -> np.ndarray:
    for axis in (1, 2):
        pixels, weights = taps_of(op, x.shape[axis], *(s[axis - 1] for s in settings), **options)
        rows = (np.moveaxis(x, axis, -1).astype(float)[..., pixels] * weights).sum(-1)
        x = np.moveaxis(rows, -1, axis)
    return x.astype(np.float32)


def _image(d: Draw) -> Case:
    """With grey and black pixels, and channels that tie."""
    shape = [*d.shape(2, 3), 3]
    x = np.asarray(d.choice(d.random.random(shape), d.integers(shape, 0, 2) / 2), np.float32)
    setting = np.array(d.choice(0.3, -0.4, 1.0 if "Hue" in d.op else 2.5), np.float32)
    return d.case(x, *[d.maybe_fixed(setting)] * ("Adjust" in d.op))


def _hsv(x: np.ndarray) -> np.ndarray:
    top, spread = x.max(-1), np.ptp(x, axis=-1)
    lifted = x.astype(float) - x.min(-1, keepdims=True)  # which changes no hue
    hue = np.vectorize(colorsys.rgb_to_hsv, [float] * 3)(*np.moveaxis(lifted, -1, 0))[0]
    return np.stack([hue, np.where(top > 0, spread / top, 0), top], -1).astype(x.dtype)


def _rgb(x: np.ndarray) -> np.ndarray:
    hue, saturation, value = np.split(x, 3, -1)
    pure = np.stack([abs(6 * hue - 3) - 1, 2 - abs(6 * hue - 2), 2 - abs(6 * hue - 4)], -1)
    return (1 - saturation + saturation * pure[..., 0, :].clip(0, 1)) * value


def _turned(x: np.ndarray, turn: np.ndarray) -> np.ndarray:
    darkest = x.min(-1, keepdims=True)
    hsv = _hsv(x.astype(float) - darkest)
    hsv[..., 0] = (hsv[..., 0] + turn) % 1
    return (_rgb(hsv) + darkest).astype(x.dtype)


def _saturated(x: np.ndarray, factor: np.ndarray) -> np.ndarray:
    hsv = _hsv(x.astype(float))
    hsv[..., 1] = (hsv[..., 1] * factor).clip(0, 1)
    return _rgb(hsv).astype(x.dtype)


def _contrasted(x: np.ndarray, factor: np.ndarray) -> np.ndarray:
    mean = x.mean((-3, -2), float, keepdims=True)
    return ((x - mean) * factor + mean).astype(x.dtype)


CASES = (
    *(defined(op, _resize, functools.partial(_resized, op), gentle=[2, 3]) for op in _RESIZES),
    defined("AdjustContrastv2", _image, _contrasted, gentle=[1]),
    defined("AdjustHue", _image, _turned, gentle=[1]),
    defined("AdjustSaturation", _image, _saturated, gentle=[1]),
    defined("HSVToRGB", _image, _rgb),
    defined("RGBToHSV", _image, _hsv),
)
