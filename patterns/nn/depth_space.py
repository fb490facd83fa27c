"""DepthToSpace and SpaceToDepth.

A channel of the deep form is (row, column, channel) in DCR mode, and (channel, row, column) in CRD.
"""

from __future__ import annotations

import itertools

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern
from decompose.patterns.support.sliding_window import require_image


@pattern("DepthToSpace")
def depth_to_space_by_transpose(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    """Reshape to rank 6, Transpose, and Reshape."""
    (n, _, h, w), k, c = x.extents, blocksize, x.extents[1]
    c = c / (k * k) if isinstance(c, Tensor) else c // (k * k)
    if mode == "CRD":
        y = x.reshape(n, c, k, k, h, w).transpose(0, 1, 4, 2, 5, 3)
    else:
        y = x.reshape(n, k, k, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    return y.reshape(n, c, h * k, w * k)


@pattern("DepthToSpace")
def depth_to_space_within_rank_4(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    """Interleave the columns with one Transpose of rank 3, and the rows with one of rank 4."""
    (n, _, h, w), k, c = x.extents, blocksize, x.size(1) // blocksize**2
    if mode != "CRD":
        x = x.reshape(n, k * k, c, h * w).transpose(0, 2, 1, 3)
    y = x.reshape(n * c * k, k, h * w).transpose(0, 2, 1)
    return y.reshape(n * c, k, h, w * k).transpose(0, 2, 1, 3).reshape(n, c, h * k, w * k)


@pattern("DepthToSpace")
def depth_to_space_in_dcr_mode(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    """Reorder the channels, then DepthToSpace in DCR mode."""
    b.require(mode == "CRD", "the mode must be CRD")
    order = np.arange(x.size(1), dtype=np.int32).reshape(-1, blocksize**2).T.ravel()
    return b.DepthToSpace(x.take(order, 1), blocksize=blocksize)


@pattern("DepthToSpace", finite=True)
def depth_to_space_by_conv_transpose(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    """A strided ConvTranspose whose kernels are 1 at one place each."""
    kernels, block = _selectors(b, x, x.size(1), blocksize, mode), [blocksize] * 2
    return b.ConvTranspose(x, kernels, kernel_shape=block, strides=block)


@pattern("SpaceToDepth")
def space_to_depth_by_transpose(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    """Reshape to rank 6, Transpose, and Reshape."""
    (n, c, *sizes), k = x.extents, blocksize
    h, w = (size / k if isinstance(size, Tensor) else size // k for size in sizes)
    order = (0, 1, 3, 5, 2, 4) if mode == "CRD" else (0, 3, 5, 1, 2, 4)
    return x.reshape(n, c, h, k, w, k).transpose(*order).reshape(n, c * k * k, h, w)


@pattern("SpaceToDepth")
def space_to_depth_within_rank_4(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    """Separate the rows with one Transpose of rank 4, and the columns with one of rank 3."""
    (n, c, _, _), k = x.extents, blocksize
    h, w = x.size(2) // k, x.size(3) // k
    y = x.reshape(n * c, h, k, w * k).transpose(0, 2, 1, 3)
    y = y.reshape(n * c * k, h * w, k).transpose(0, 2, 1)
    if mode != "CRD":
        y = y.reshape(n, c, k * k, h * w).transpose(0, 2, 1, 3)
    return y.reshape(n, c * k * k, h, w)


@pattern("SpaceToDepth")
def space_to_depth_by_slices(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    """Concatenate one strided Slice for each place in the block."""
    b.require(mode != "CRD", "the mode must be DCR")
    b.reserve(nodes=blocksize**2)
    places = itertools.product(range(blocksize), repeat=2)
    return b.concat([x[..., row::blocksize, column::blocksize] for row, column in places], 1)


@pattern("SpaceToDepth")
def space_to_depth_in_dcr_mode(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    """SpaceToDepth in DCR mode, then reorder the channels."""
    b.require(mode == "CRD", "the mode must be CRD")
    order = np.arange(x.size(1) * blocksize**2, dtype=np.int32).reshape(blocksize**2, -1).T.ravel()
    return b.SpaceToDepth(x, blocksize=blocksize).take(order, 1)


@pattern("SpaceToDepth", finite=True)
def space_to_depth_by_conv(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    """A strided Conv whose kernels are 1 at one place each."""
    kernels, block = _selectors(b, x, x.size(1) * blocksize**2, blocksize, mode), [blocksize] * 2
    return b.Conv(x, kernels, kernel_shape=block, strides=block)


def _selectors(b: Builder, x: Tensor, depth: int, blocksize: int, mode: str) -> np.ndarray:
    """[depth, channels, block, block]: 1 where a deep channel meets its place in the image."""
    b.require(dtypes.is_float(x.dtype), "the input must be floating-point")
    require_image(b, x)
    b.reserve(nbytes=x.dtype.itemsize * depth * depth)
    identity = np.eye(depth, dtype=x.dtype)
    if mode == "CRD":
        return identity.reshape(depth, -1, blocksize, blocksize)
    return identity.reshape(depth, blocksize, blocksize, -1).transpose(0, 3, 1, 2)


@cases("DepthToSpace", "SpaceToDepth")
def depth_space_cases(d: Draw) -> Case:
    (n, c, h, w), k = d.shape(4, 4, 1, 3), d.choice(2, 3, 1)
    shape = [n, c * k * k, h, w] if d.op == "DepthToSpace" else [n, c, h * k, w * k]
    x = d.array(shape, d.choice("float32", "float64", "uint8"))
    return d.case(x, blocksize=k, mode=d.choice(None, "CRD"))
