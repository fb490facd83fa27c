"""TensorFlow's biases, batch normalisations and image resizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, pattern
from decompose.patterns.support.index_math import iota, scalar
from decompose.patterns.support.tensorflow import defined, name_of, older, tf, whole

_NORMS = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"


@pattern(*tf("BiasAdd"))
def tensorflow_bias(b: Builder, x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    """x + bias, along the channels"""
    return x + (bias if data_format == "NHWC" else bias.unsqueeze(range(1, x.rank - 1)))


@pattern(*tf(_NORMS), wide=True)
def tensorflow_batch_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: int = 1,
) -> Tensor:
    """BatchNormalization with the channels first; in training, with the batch's own moments"""
    channels = x.axis(data_format.index("C"))
    x = x.moveaxis(channels, 1)
    if is_training:
        others = [0, *range(2, x.rank)]
        gap = x - x.mean(others, keepdims=True)
        mean, variance = x.mean(others), (gap * gap).mean(others)
    y = b.BatchNormalization(x, scale, offset, mean, variance, epsilon=epsilon)
    return y.moveaxis(1, channels)


@pattern(*tf("FusedBatchNormV2 FusedBatchNormV3"))
def tensorflow_older_batch_norm(
    b: Builder, x: Tensor, *others: Tensor, **attributes: Any
) -> Tensor:
    """FusedBatchNorm"""
    b.require(x.dtype == np.float32, "the type must be float32")
    b.require(len(attributes.get("data_format", "NHWC")) == 4, "the rank must be 4")
    if attributes.get("is_training", 1):  # it reads no moments, and TensorFlow 1 wants none
        others = (*others[:2], *[b.constant([], np.float32)] * 2)
    return older(b, "FusedBatchNorm", x, x, *others, **attributes)


def _nearest_pixels(
    b: Builder, old: Tensor, new: Tensor, places: Tensor, align_corners: int, half_pixel: int
) -> Tensor:
    """Step for step in float32 as TensorFlow does, where a tie decides which pixel is read."""
    old, new, places = (each.cast(np.float32) for each in (old, new, places))
    scale = (old - 1) / b.Max(new - 1, 1) if align_corners else old / new
    source = (places + 0.5 if half_pixel else places) * scale
    whole_part = source.cast(np.int32).cast(np.float32)
    if align_corners:
        whole_part = whole_part + (source - whole_part >= 0.5).cast(np.float32)
    return b.Min(whole_part, old - 1).cast(np.int32)


def _pixels(b: Builder, x: Tensor, size: Tensor, axis: int, *options: int) -> Tensor:
    new = size[axis - 1]
    count = new.value.item() if new.is_constant else new.reshape(1).cast(np.int64)
    return _nearest_pixels(b, scalar(b, x.extents[axis], np.int32), new, iota(b, count), *options)


def _as_images(x: Tensor, size: Tensor) -> None:
    """TensorFlow takes nothing else here, so what inference has lost is still known."""
    x.dims, size.dims = x.dims or (None,) * 4, (2,)


@pattern(*tf("ResizeNearestNeighbor"))
def tensorflow_resize_nearest(
    b: Builder, x: Tensor, size: Tensor, *, align_corners: int = 0, half_pixel_centers: int = 0
) -> Tensor:
    """Gather the nearest row, then the nearest column"""
    _as_images(x, size)
    rows, columns = (_pixels(b, x, size, at, align_corners, half_pixel_centers) for at in (1, 2))
    return x.take(rows, 1).take(columns, 2)


def _enlargement(d: Draw) -> Case:
    x = d.array(d.shape(4, 4))
    return d.case(x, whole([n * d.integer(1, 3) for n in x.shape[1:3]]), half_pixel_centers=1)


@pattern(*tf("ResizeNearestNeighbor"), draw=_enlargement)
def tensorflow_older_resize_nearest(
    b: Builder, x: Tensor, size: Tensor, *, align_corners: int = 0, half_pixel_centers: int = 0
) -> Tensor:
    """The same without half-pixel centres, where that reads the same pixels"""
    b.only_if(half_pixel_centers and not align_corners and x.dims)
    for axis in (1, 2):
        new, old = (_pixels(b, x, size, axis, 0, half_pixel).value for half_pixel in (1, 0))
        b.require(np.array_equal(new, old), "half-pixel centres must read the same pixels")
    return older(b, "ResizeNearestNeighbor", x, x, size, align_corners=0)


@pattern(*tf("ResizeBilinear"))
def tensorflow_resize_bilinear(
    b: Builder, x: Tensor, size: Tensor, *, align_corners: int = 0, half_pixel_centers: int = 0
) -> Tensor:
    """Resize in linear mode, over the height and the width"""
    _as_images(x, size)
    mode = (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )
    options = {"mode": "linear", "coordinate_transformation_mode": mode, "axes": (1, 2)}
    return b.Resize(x.cast(np.float32), None, None, size.cast(np.int64), **options)


def _bias(d: Draw) -> Case:
    x, layout = d.array(d.shape(4, 4)), d.choice("NHWC", "NCHW")
    return d.case(x, d.maybe_fixed(d.array([x.shape[layout.index("C")]])), data_format=layout)


def _biased(x: np.ndarray, bias: np.ndarray, data_format: str = "NHWC") -> np.ndarray:
    return x + (bias if data_format == "NHWC" else bias.reshape(-1, *[1] * (x.ndim - 2)))


def _norm(d: Draw) -> Case:
    x, layout = d.array(d.shape(4, 4, low=2)), d.choice("NHWC", "NCHW")
    *others, variance = (d.array([x.shape[layout.index("C")]]) for _ in range(4))
    moments = map(d.maybe_fixed, (*others, abs(variance)))
    return d.case(x, *moments, epsilon=1e-3, data_format=layout, is_training=d.choice(0, 0, 1))


def _normalised(
    x: np.ndarray,
    *given: np.ndarray,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: int = 1,
) -> np.ndarray:
    channels, (scale, offset, mean, variance) = data_format.index("C"), given
    wide = np.moveaxis(x, channels, -1).astype(float)
    if is_training:
        rows = wide.reshape(-1, wide.shape[-1])
        mean, variance = rows.mean(0), rows.var(0)
    y = (wide - mean) / np.sqrt(variance + epsilon) * scale + offset
    return np.moveaxis(y, -1, channels).astype(x.dtype)


def _resize(d: Draw) -> Case:
    option = d.choice("half_pixel_centers", "align_corners")
    high = 12 if name_of(d.op) == "ResizeBilinear" else 50
    size = np.array(d.shape(2, 2, high=high), np.int32)
    return d.case(d.array(d.shape(4, 4, high=6)), whole(size), **{option: d.flag()})


def _sources(old: int, new: int, align_corners: int, shift: float) -> np.ndarray:
    ends = bool(align_corners and new > 1)
    return (np.arange(new, dtype=np.float32) + shift) * (np.float32(old - ends) / int(new - ends))


def _nearest(
    x: np.ndarray, size: np.ndarray, align_corners: int = 0, half_pixel_centers: int = 0
) -> np.ndarray:
    for axis, new in zip((1, 2), size):
        source = _sources(x.shape[axis], new, align_corners, half_pixel_centers / 2)
        x = x.take((source.astype(float) + align_corners / 2).astype(int), axis, mode="clip")
    return x


def _bilinear(
    x: np.ndarray, size: np.ndarray, align_corners: int = 0, half_pixel_centers: int = 0
) -> np.ndarray:
    x, shift = x.astype(np.float32), half_pixel_centers / 2
    for axis, new in zip((1, 2), size):
        source = _sources(x.shape[axis], new, align_corners, shift) - shift
        below = np.floor(source)
        low, high = (x.take(below.astype(int) + step, axis, mode="clip") for step in (0, 1))
        x = low + (high - low) * (source - below).reshape(-1, *[1] * (3 - axis))
    return x


CASES = (
    defined("BiasAdd", _bias, _biased),
    defined(_NORMS, _norm, _normalised, gentle=[1, 2, 3, 4]),
    defined("ResizeBilinear", _resize, _bilinear),
    defined("ResizeNearestNeighbor", _resize, _nearest),
)
