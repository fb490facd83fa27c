"""Nodes as exporters write them for ordinary networks.

Test cases seek out an operator's corners. A toolchain that takes only its usual forms would fail
nearly all of them, and lose the operator.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from decompose.ir.drawing import Case, Draw, Fixed


def _image(d: Draw, spatial: int = 2) -> np.ndarray:
    sizes = [d.integer(5, 9) for _ in range(spatial)]
    return d.array([d.choice(1, 1, 2), d.choice(4, 8, 2, 6), *sizes])


def _integers(*values: int) -> Fixed:
    return Fixed(np.array(values, np.int64))


def _convolution(d: Draw) -> Case:
    x, size, stride = _image(d, d.choice(2, 2, 2, 1, 3)), d.choice(3, 1, 2, 4, 5), d.choice(1, 2)
    channels, spatial = x.shape[1], x.ndim - 2
    group, filters = d.choice((1, 3), (1, 8), (channels, channels), (2, 4))
    dilation = d.choice(1, 1, 2) if size <= 3 else 1
    leading = (filters, channels // group) if d.op == "Conv" else (channels, filters // group)
    return d.case(
        x,
        Fixed(d.array([*leading, *[size] * spatial])),
        d.choice(Fixed(d.array([filters])), None),
        kernel_shape=(size,) * spatial,
        strides=(stride,) * spatial,
        pads=(d.choice((size - 1) // 2 * dilation, 0),) * 2 * spatial,
        dilations=(dilation,) * spatial,
        group=group,
    )


def _pool(d: Draw) -> Case:
    x, size = _image(d, d.choice(2, 2, 2, 1, 3)), d.choice(2, 3, 5)
    spatial = x.ndim - 2
    return d.case(
        x,
        kernel_shape=(size,) * spatial,
        strides=(d.choice(2, 1),) * spatial,
        pads=(d.choice(0, (size - 1) // 2),) * 2 * spatial,
        count_include_pad=d.flag() if d.op == "AveragePool" else None,
    )


def _resize(d: Draw) -> Case:
    x, factor = _image(d), d.choice(2, 2, 3, 4)
    mode, transformation = d.choice(
        ("nearest", "asymmetric"),
        ("linear", "half_pixel"),
        ("nearest", "asymmetric"),
        ("linear", "pytorch_half_pixel"),
        ("linear", "align_corners"),
    )
    scales = Fixed(np.array([1, 1, factor, factor], np.float32))
    sizes = _integers(*x.shape[:2], d.integer(3, 20), d.integer(3, 20))
    amounts: list[Fixed | None] = [scales] if d.flag() else [None, sizes]
    return d.case(
        x,
        None,
        *amounts,
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode="floor",
    )


def _pad(d: Draw) -> Case:
    x, mode = _image(d), d.choice("constant", "constant", "reflect", "edge")
    begin, end = ((0, 0, d.integer(0, 2), d.integer(1, 2)) for _ in range(2))
    value = d.choice(None, Fixed(np.float32(0))) if mode == "constant" else None
    return d.case(x, _integers(*begin, *end), value, mode=mode)


def _slice(d: Draw) -> Case:
    x = d.array(d.shape(1, 4, 4, 6))
    bounds = d.integer(0, 2), d.choice(3, -1, 2**63 - 1), d.axis(x.ndim), d.choice(1, 1, 2)
    return d.case(x, *map(_integers, bounds))


def _gather(d: Draw) -> Case:
    x = d.array(d.shape(2, 4, 3, 5))
    return d.case(x, Fixed(np.int64(d.integer(0, 2))), axis=d.axis(x.ndim))


def _transpose(d: Draw) -> Case:
    x = d.array(d.shape(2, 5, 1, 4))
    return d.case(x, perm=tuple(map(int, d.random.permutation(x.ndim))))


def _dense(d: Draw) -> Case:
    rows, inner, columns = d.choice(1, 2, 5), d.integer(2, 9), d.integer(2, 9)
    weights, bias = d.array([columns, inner]), d.array([columns])
    return d.case(d.array([rows, inner]), Fixed(weights), Fixed(bias), transB=1)


def _sampler(d: Draw) -> Case:
    x = _image(d)
    grid = d.array([len(x), d.integer(2, 6), d.integer(2, 6), 2])
    return d.case(x, grid, padding_mode=d.choice("zeros", "border"), align_corners=d.flag())


def _slopes(d: Draw) -> Case:
    x = _image(d)
    return d.case(x, Fixed(d.array([x.shape[1], 1, 1])))


def _power(d: Draw) -> Case:
    return d.case(d.array(d.shape(1, 4, 2, 5)), Fixed(np.float32(d.choice(2, 3))))


def _layer_norm(d: Draw) -> Case:
    x = d.array(d.shape(2, 4, 3, 8))
    return d.case(x, Fixed(d.array(x.shape[-1:])), Fixed(d.array(x.shape[-1:])), axis=-1)


def _channel_norm(d: Draw) -> Case:
    x = _image(d, d.choice(2, 2, 1))
    count = 4 if d.op == "BatchNormalization" else 2
    return d.case(x, *(Fixed(abs(d.array(x.shape[1:2])) + 0.5) for _ in range(count)))


TYPICAL: dict[str, Callable[[Draw], Case]] = {
    "AveragePool": _pool,
    "BatchNormalization": _channel_norm,
    "Conv": _convolution,
    "ConvTranspose": _convolution,
    "Gather": _gather,
    "Gemm": _dense,
    "GridSample": _sampler,
    "InstanceNormalization": _channel_norm,
    "LayerNormalization": _layer_norm,
    "MaxPool": _pool,
    "PRelu": _slopes,
    "Pad": _pad,
    "Pow": _power,
    "Resize": _resize,
    "Slice": _slice,
    "Transpose": _transpose,
}
