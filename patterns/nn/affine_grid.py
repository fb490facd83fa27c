"""AffineGrid."""

from __future__ import annotations

import math

import numpy as np

from decompose.authoring import Builder, Case, Draw, Extent, Fixed, Remedy, Tensor, cases, pattern
from decompose.patterns.support.index_math import iota, scalar


def _sizes(size: Tensor) -> list[Extent]:
    """Those of the grid. They are often fixed where the batch is not."""
    known = size.value.tolist() if size.is_constant else size.entries
    return [
        known[axis] if known is not None and isinstance(known[axis], int) else size[axis : axis + 1]
        for axis in range(2, size.size(0))
    ]


def _centres(b: Builder, size: Extent, align_corners: int, dtype: np.dtype) -> Tensor:
    """Where the pixels of one axis lie in [-1, 1]."""
    steps, count = iota(b, size, dtype), scalar(b, size, dtype)
    if align_corners:  # onnxruntime puts a lone pixel at 1
        return 1 - (count - 1 - steps) * 2 / b.Max(count - 1, 1)
    return (steps * 2 + 1) / count - 1


@pattern("AffineGrid", wide=True)
def affine_grid_by_matmul(b: Builder, theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    """[x, y, (z,) 1] of every pixel @ transpose(theta)"""
    sizes = [count for count in _sizes(size) if isinstance(count, int)]
    b.require(
        len(sizes) == size.size(0) - 2, "its input 'size' must be a constant", Remedy.CONSTANTS
    )
    b.reserve(nbytes=math.prod(sizes) * (len(sizes) + 1) * theta.dtype.itemsize)
    axes = (_centres(b, count, align_corners, np.dtype(np.float64)).value for count in sizes)
    mesh = np.meshgrid(*axes, indexing="ij")
    points = np.stack([*mesh[::-1], np.ones(sizes)], -1).reshape(-1, len(sizes) + 1)
    return (points @ theta.transpose(0, 2, 1)).reshape(theta.extents[0], *sizes, len(sizes))


def _any_size(d: Draw) -> Case:
    return _case(d, fixed=False)


@pattern("AffineGrid", wide=True, draw=_any_size)
def affine_grid_by_broadcast(
    b: Builder, theta: Tensor, size: Tensor, *, align_corners: int
) -> Tensor:
    """The last column of theta, plus each other column times the pixels' centres along its axis"""
    sizes = _sizes(size)
    b.only_if(not b.conditions.static_shapes and any(isinstance(n, Tensor) for n in sizes))
    columns = [theta[..., at].unsqueeze(range(1, len(sizes) + 1)) for at in range(len(sizes) + 1)]
    grid = columns[-1]
    for at, count in enumerate(reversed(sizes)):
        centres = _centres(b, count, align_corners, theta.dtype)
        grid = grid + columns[at] * centres.unsqueeze(range(1, at + 2))
    return grid


def _case(d: Draw, fixed: bool) -> Case:
    batch, axes = d.integer(1, 2), d.choice(2, 3)
    size = np.array([batch, 3, *d.shape(axes, axes)])
    theta = d.array([batch, axes, axes + 1], d.float_type())
    return d.case(theta, Fixed(size) if fixed else size, align_corners=d.flag())


@cases("AffineGrid", gentle=(1,))
def affine_grid_cases(d: Draw) -> Case:
    return _case(d, fixed=True)
