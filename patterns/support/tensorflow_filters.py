"""The weights with which TensorFlow's resizes mix the pixels of one axis.

Positions are computed in float32, step for step as there, since some filters jump.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_F = np.float32
_TABLE_STEPS = 1024  # ResizeBicubic looks its weights up


class Taps(NamedTuple):
    pixels: np.ndarray  # [new size, taps]
    weights: np.ndarray


def _cubic(x: np.ndarray, a: float) -> np.ndarray:
    near, far = ((a + 2) * x - a - 3) * x * x + 1, a * (((x - 5) * x + 8) * x - 4)
    return np.select([x < 1, x < 2], [near, far])


def _mitchell(x: np.ndarray) -> np.ndarray:
    near, far = np.polyval([21, -36, 0, 16], x), np.polyval([-7, 36, -60, 32], x)
    return np.select([x < 1, x < 2], [near, far]) / 18


def _lanczos(radius: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: np.sinc(x) * np.sinc(x / radius) * (x <= radius)


# Each filter's radius, and its weight at a distance.
FILTERS: dict[str, tuple[float, Callable[[np.ndarray], np.ndarray]]] = {
    "box": (1, lambda x: (np.sign(0.5 - x) + 1) / 2),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "keyscubic": (2, lambda x: _cubic(x, -0.5)),
    "mitchellcubic": (2, _mitchell),
    "triangle": (1, lambda x: np.maximum(1 - x, 0)),
    **{f"lanczos{radius}": (radius, _lanczos(radius)) for radius in (1, 3, 5)},
}


def _spanning(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    return first.astype(int)[:, None] + np.arange(int((last - first).max()) + 1)


def _normalised(weights: np.ndarray) -> np.ndarray:
    total = weights.sum(1, keepdims=True)
    return np.divide(weights, total, out=np.zeros_like(weights), where=total != 0)


def _scale(old: int, new: int, align_corners: int) -> np.float32:
    ends = int(bool(align_corners) and new > 1)
    return _F(old - ends) / _F(new - ends)


def _bicubic(old: int, new: int, align_corners: int = 0, half_pixel_centers: int = 0) -> Taps:
    shift = _F(half_pixel_centers / 2)
    source = (np.arange(new, dtype=_F) + shift) * _scale(old, new, align_corners) - shift
    below, around = np.floor(source)[:, None], np.arange(-1, 3)
    fraction = np.rint((source[:, None] - below) * _TABLE_STEPS) / _TABLE_STEPS
    pixels, distances = below.astype(int) + around, abs(around - fraction)
    if not half_pixel_centers:
        return Taps(pixels, _cubic(distances, -0.75))
    return Taps(pixels, _normalised(_cubic(distances, -0.5) * (pixels >= 0) * (pixels < old)))


def _area(old: int, new: int, align_corners: int = 0) -> Taps:
    scale = _scale(old, new, align_corners)
    ends = np.arange(new + 1, dtype=_F) * scale
    pixels = _spanning(np.floor(ends[:-1]), np.ceil(ends[1:]) - 1)
    covered = np.minimum(pixels + 1, ends[1:, None]) - np.maximum(pixels, ends[:-1, None])
    return Taps(pixels, covered.clip(0) / scale)


def _filtered(
    old: int, new: int, scale: Any, shift: Any, kernel_type: str = "lanczos3", antialias: int = 1
) -> Taps:
    (radius, weight), inverse = FILTERS[kernel_type.lower()], _F(1 / float(scale))
    width = max(inverse, _F(1)) if antialias else _F(1)
    centres = (np.arange(new, dtype=_F) + _F(0.5)) * inverse - inverse * shift
    first = np.ceil(centres - _F(radius) * width - _F(0.5)).clip(0, old - 1)
    last = np.floor(centres + _F(radius) * width - _F(0.5)).clip(0, old - 1)
    pixels = _spanning(first, last)
    distances = abs((pixels.astype(_F) + _F(0.5) - centres[:, None]) * (_F(1) / width))
    seen = (pixels <= last[:, None]) & ((centres >= 0) & (centres <= old))[:, None]
    return Taps(pixels, _normalised(weight(distances.astype(float)) * seen))


def taps_of(op: str, old: int, new: int, *settings: Any, **attributes: Any) -> Taps:
    """`settings` are this axis's scale and translation, for ScaleAndTranslate."""
    rules: dict[str, Callable[..., Taps]] = {"ResizeArea": _area, "ResizeBicubic": _bicubic}
    pixels, weights = rules.get(op, _filtered)(old, new, *settings, **attributes)
    return Taps(pixels.clip(0, old - 1).astype(np.int32), weights.astype(_F))
