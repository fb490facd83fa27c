"""GridSample in any number of dimensions, and the custom operators that mean the same."""

from __future__ import annotations

import itertools
import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern
from decompose.patterns.support import sampling
from decompose.patterns.support.index_math import product, scalar

_MODES = {"bilinear": "linear", "bicubic": "cubic"} | {m: m for m in ("linear", "nearest", "cubic")}
_PADDINGS = ("zeros", "border", "reflection")
_LONGEST_CENTRED = 1024
_MMCV_SAMPLERS = ("mmcv::grid_sampler", "mmdeploy::grid_sampler")


def _origins(b: Builder, x: Tensor, mode: str, padding_mode: str) -> list[int]:
    """In float16, pixels are counted from the middle, where the grid has its 0 and its best digits.

    That rounds unlike onnxruntime in float32, which 'nearest' and very long axes would show.
    """
    smooth = _MODES[mode] != "nearest" and padding_mode != "reflection"
    if not (b.conditions.float16 and smooth and x.is_static):
        return []
    return [(size - 1) // 2 for size in x.shape[2:]] if max(x.shape[2:]) <= _LONGEST_CENTRED else []


def _pixel_places(
    b: Builder, x: Tensor, grid: Tensor, align_corners: int, centred: bool
) -> list[Tensor]:
    """The grid in pixels: one [1, N, P] for each axis of `x`, in the order of those axes."""
    batch, *points, _ = grid.extents
    axes = x.rank - 2
    flat = grid.reshape(product([batch, *points]), axes).transpose(1, 0)
    flat = flat if centred else flat + 1
    columns = flat.reshape(axes, batch, product(points)).split([1] * axes, 0)
    places = []
    for column, extent in zip(reversed(columns), x.extents[2:]):
        size = scalar(b, extent, grid.dtype)
        # These round as onnxruntime's steps do, which decides the ties of 'nearest'.
        place = column * ((size - 1) / 2 if align_corners else size / 2)
        if centred:
            places.append(place if size.value % 2 else place + 0.5)
        else:
            places.append(place if align_corners else place - 0.5)
    return places


@pattern("GridSample", wide=True)
def grid_sample_by_rows(
    b: Builder, x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    """weights @ gather(pixels with channels last, the corners round each point)"""
    b.require(mode in _MODES, f"the mode {mode!r} is unknown")
    b.require(padding_mode in _PADDINGS, f"the padding_mode {padding_mode!r} is unknown")
    b.require(mode == "nearest" or dtypes.is_float(x.dtype), "only floats can be interpolated")
    origins = _origins(b, x, mode, padding_mode)
    places = _pixel_places(b, x, grid, align_corners, bool(origins))
    y = sampling.sample(b, x, places, _MODES[mode], padding_mode, align_corners, origins)
    return y.reshape(*x.extents[:2], *grid.extents[1:-1])


def _linear_cases(d: Draw) -> Case:
    return _sampler_case(d, d.choice(2, 3), "linear", d.choice("zeros", "border"))


@pattern("GridSample", wide=True, draw=_linear_cases)
def grid_sample_by_packed_corners(
    b: Builder, x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    """sum(weights * gather(each pixel stored with its neighbours, one row for each point))"""
    b.require(_MODES.get(mode) == "linear", "the mode must be linear")
    b.require(padding_mode in ("zeros", "border"), "the padding must be zeros or border")
    b.require(dtypes.is_float(x.dtype), "only floats can be interpolated")
    batch, channels, *sizes = x.shape
    margin = 2 if padding_mode == "zeros" else 1
    cells = [size + 2 * margin - 1 for size in sizes]
    firsts, weights = [], []
    origins = _origins(b, x, mode, padding_mode)
    places = _pixel_places(b, x, grid, align_corners, bool(origins))
    for place, count, origin in zip(places, cells, origins or [0] * len(cells)):
        place = sampling.within_reach(b, place, sampling.reach(origins))
        below = b.Floor(place)
        firsts.append(b.Clip(below + margin, -origin, count - 1 - origin))
        weights.append(sampling.linear_weights(b, place - below))
    image = sampling.pad_image(b, x, margin, "constant" if padding_mode == "zeros" else "edge")
    shifted = [
        image[(..., *(slice(start, start + count) for start, count in zip(corner, cells)))]
        for corner in itertools.product((0, 1), repeat=len(sizes))
    ]
    rows = sampling.corner_rows(b, firsts, [batch, *cells], origins)
    packed = sampling.blend_rows(sampling.pixel_rows(b.concat(shifted, 1)), rows, None)
    corners = packed.reshape(batch, len(shifted), channels, math.prod(grid.shape[1:-1]))
    shares = sampling.corner_weights(weights).cast(x.dtype)
    shares = shares.reshape(1, len(shifted), -1) if batch == 1 else shares.transpose(1, 0, 2)
    return (corners * shares[:, :, None]).sum(1).reshape(batch, channels, *grid.shape[1:-1])


def _sampler_inputs(d: Draw, axes: int) -> tuple[np.ndarray, np.ndarray]:
    batch, dtype = d.integer(1, 2), d.float_type()
    x = d.array([batch, d.integer(1, 3), *d.shape(axes, axes, high=5)], dtype)
    shape = [batch, *d.shape(axes, axes, high=3), axes]
    # Eighths fall on pixel centres and on the borders between pixels.
    grid = d.integers(shape, -20, 20) / 8 if d.flag() else d.array(shape) * d.choice(0.6, 3)
    return x, grid.astype(dtype)


def _sampler_case(d: Draw, axes: int, mode: str | None, padding: str | None) -> Case:
    x, grid = _sampler_inputs(d, axes)
    return d.case(x, d.maybe_fixed(grid), mode=mode, padding_mode=padding, align_corners=d.flag())


@cases("GridSample", gentle=[1])
def grid_sample_cases(d: Draw) -> Case:
    mode = d.choice(None, "linear", "nearest", "cubic")
    return _sampler_case(d, d.choice(2, 2, 3), mode, d.choice(None, *_PADDINGS))


@pattern("com.microsoft::GridSample")
def microsoft_grid_sample(
    b: Builder,
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    """The standard GridSample."""
    b.require(mode in _MODES, f"the mode {mode!r} is unknown")
    return b.GridSample(
        x, grid, mode=_MODES[mode], padding_mode=padding_mode, align_corners=align_corners
    )


@cases("com.microsoft::GridSample", gentle=[1])
def microsoft_grid_sample_cases(d: Draw) -> Case:
    x, grid = (array.astype(np.float32) for array in _sampler_inputs(d, 2))
    mode, padding = d.choice(None, "bilinear", "nearest", "bicubic"), d.choice(None, *_PADDINGS)
    return d.case(x, grid, mode=mode, padding_mode=padding, align_corners=d.flag())


def _mmcv_attributes(interpolation_mode: int, padding_mode: int) -> dict[str, str]:
    """PyTorch's numbering."""
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    return {"mode": mode, "padding_mode": _PADDINGS[padding_mode]}


@pattern(*_MMCV_SAMPLERS)
def mmcv_grid_sampler(
    b: Builder,
    x: Tensor,
    grid: Tensor,
    *,
    interpolation_mode: int = 0,
    padding_mode: int = 0,
    align_corners: int = 0,
) -> Tensor:
    """The standard GridSample."""
    b.require({interpolation_mode, padding_mode} <= {0, 1, 2}, "its modes must be 0, 1 or 2")
    named = _mmcv_attributes(interpolation_mode, padding_mode)
    return b.GridSample(x, grid, align_corners=align_corners, **named)


def _mmcv_reference(
    x: np.ndarray,
    grid: np.ndarray,
    interpolation_mode: int = 0,
    padding_mode: int = 0,
    align_corners: int = 0,
) -> np.ndarray:
    from onnx.reference.ops import load_op

    named = _mmcv_attributes(interpolation_mode, padding_mode)
    return load_op("", "GridSample", 22).eval(x, grid, align_corners=align_corners, **named)


@cases(*_MMCV_SAMPLERS, gentle=[1], undefined=["inf", "nan"], reference=_mmcv_reference)
def mmcv_grid_sampler_cases(d: Draw) -> Case:
    x = d.array([2, 2, *d.shape(2, 2, low=2)])
    grid = d.array([2, *d.shape(2, 2), 2])
    mode = d.integer(0, 2)
    # Past the border, onnx.reference's cubic mode differs from PyTorch's and onnxruntime's.
    padding = 0 if mode == 2 else d.integer(0, 2)
    return d.case(x, grid, align_corners=d.flag(), interpolation_mode=mode, padding_mode=padding)
