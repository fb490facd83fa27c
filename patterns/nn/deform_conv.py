"""Deformable convolution in any number of dimensions, and mmcv's forms of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.support import sampling
from decompose.patterns.support.index_math import product

_PLAIN = ("mmcv::MMCVDeformConv2d", "mmdeploy::MMCVDeformConv2d")
_MODULATED = ("mmcv::MMCVModulatedDeformConv2d", "mmdeploy::MMCVModulatedDeformConv2d")
Ints = Sequence[int] | None


@pattern("DeformConv", wide=True)
def deform_conv_by_sampling(
    b: Builder,
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    dilations: Ints,
    group: int,
    kernel_shape: Ints,
    offset_group: int,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    """w @ (mask * x sampled bilinearly at each tap's usual place plus its offset) + bias"""
    filters, per_group, *kernel = w.shape
    b.require(list(kernel_shape or kernel) == kernel, "kernel_shape must be that of the weights")
    axes, taps, channels = len(kernel), math.prod(kernel), per_group * group
    batch, outputs = x.extents[0], [offset.size(2 + axis) for axis in range(axes)]
    images, points = product([batch, offset_group]), math.prod(outputs)
    b.reserve(nbytes=2**axes * channels * taps * points * x.dtype.itemsize)
    shifts = offset.reshape(images, taps, axes, points).split([1] * axes, 2)
    tap, point = (np.indices(shape).reshape(axes, -1) for shape in (kernel, outputs))
    places = []
    for axis, shift in enumerate(shifts):
        usual = tap[axis, :, None] * _entry(dilations, axis, 1) - _entry(pads, axis, 0)
        usual = usual + point[axis] * _entry(strides, axis, 1)
        places.append(shift.reshape(1, images, taps * points) + usual.ravel())
    planes = x.reshape(images, channels // offset_group, *x.extents[2:])
    columns = sampling.sample(b, planes, places)
    if mask is not None:
        columns = columns * mask.reshape(images, 1, taps * points)
    columns = columns.reshape(batch, group, per_group * taps, points)
    y = w.reshape(group, filters // group, per_group * taps) @ columns
    y = y.reshape(batch, filters, points)
    return (y if bias is None else y + bias[:, None]).reshape(batch, filters, *outputs)


def _entry(values: Ints, axis: int, default: int) -> int:
    return values[axis] if values else default


def _draw(d: Draw, dtype: np.dtype, pads: list[int]) -> tuple[list[np.ndarray], dict[str, Any]]:
    """(x, w, offset, bias, mask) and the standard's attributes."""
    batch, group, offset_group = d.integer(1, 2), d.integer(1, 2), d.integer(1, 2)
    kernel, strides, dilations = (d.shape(2, 2, high=2) for _ in range(3))
    sizes = d.shape(2, 2, low=3)
    outputs = [
        (sizes[i] + pads[i] + pads[i + 2] - (kernel[i] - 1) * dilations[i] - 1) // strides[i] + 1
        for i in range(2)
    ]
    taps = offset_group * math.prod(kernel)
    shapes = [
        [batch, 4, *sizes],
        [2 * group, 4 // group, *kernel],
        [batch, 2 * taps, *outputs],
        [2 * group],
        [batch, taps, *outputs],
    ]
    attributes = {"group": group, "offset_group": offset_group, "pads": pads}
    attributes |= {"strides": strides, "dilations": dilations}
    return [d.array(shape, dtype) for shape in shapes], attributes


@cases("DeformConv", gentle=[2], undefined=["inf", "nan"])
def deform_conv_cases(d: Draw) -> Case:
    (x, w, offset, bias, mask), attributes = _draw(d, d.float_type(), d.shape(4, 4, 0, 1))
    optional = d.choice(bias, None), d.choice(mask, None)
    return d.case(x, d.maybe_fixed(w), offset, *optional, **attributes)


def _standard_attributes(
    stride: Ints = None,
    padding: Ints = None,
    dilation: Ints = None,
    groups: int = 1,
    deform_groups: int = 1,
    im2col_step: int = 0,  # only sets how many images mmcv computes at a time
    bias: int = 0,  # mmcv refuses any other value
) -> dict[str, Any]:
    # mmdeploy writes four paddings as top, bottom, left, right.
    pads = padding and ([*padding] * 2 if len(padding) == 2 else [*padding[::2], *padding[1::2]])
    attributes = {"strides": stride, "pads": pads, "dilations": dilation}
    return attributes | {"group": groups, "offset_group": deform_groups}


def _standard_inputs(inputs: Sequence[Any]) -> list[Any]:
    if len(inputs) == 3:
        x, offset, w = inputs
        return [x, w, offset]
    x, offset, mask, w, bias = [*inputs, None][:5]
    return [x, w, offset, bias, mask]


@pattern(*_PLAIN, *_MODULATED)
def mmcv_deform_conv(b: Builder, *inputs: Tensor | None, **attributes: Any) -> Tensor:
    """The standard DeformConv."""
    known = {"stride", "padding", "dilation", "groups", "deform_groups", "im2col_step", "bias"}
    b.require(known >= set(attributes), f"it has unknown attributes {set(attributes) - known}")
    b.require(not attributes.get("bias"), "its attribute bias must be 0")
    b.require(len(inputs) in ((3,) if b.op in _PLAIN else (4, 5)), "its inputs are not mmcv's")
    lengths = {len(np.atleast_1d(attributes.get(name, (1, 1)))) for name in ("stride", "dilation")}
    b.require(lengths == {2}, "stride and dilation must have two entries each")
    b.require(np.size(attributes.get("padding", (0, 0))) in (2, 4), "padding needs 2 or 4 entries")
    return b.DeformConv(*_standard_inputs(inputs), **_standard_attributes(**attributes))


def _mmcv_reference(*inputs: np.ndarray, **attributes: Any) -> np.ndarray:
    from onnx.reference.ops import load_op

    standard = load_op("", "DeformConv", 22)
    return standard.eval(*_standard_inputs(inputs), **_standard_attributes(**attributes))


@cases(*_PLAIN, *_MODULATED, gentle=[1], undefined=["inf", "nan"], reference=_mmcv_reference)
def mmcv_deform_conv_cases(d: Draw) -> Case:
    rows, columns = d.flag(), d.flag()
    (x, w, offset, bias, mask), standard = _draw(d, np.dtype(np.float32), [rows, columns] * 2)
    inputs = [x, offset, w] if d.op in _PLAIN else [x, offset, mask, w, bias][: d.choice(4, 5)]
    return d.case(
        *inputs,
        stride=standard["strides"],
        padding=d.choice([rows, columns], [rows, rows, columns, columns]),
        dilation=standard["dilations"],
        groups=standard["group"],
        deform_groups=standard["offset_group"],
    )
