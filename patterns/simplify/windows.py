"""Convolutions and pools: what goes into them, and cheaper forms of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Site, Tensor, pattern
from decompose.patterns.simplify.movement import is_image
from decompose.patterns.simplify.sinking import UNARY
from decompose.patterns.simplify.weights import is_moderate

_CONV = "Conv({}, w, bias=None, **conv)"


@pattern(_CONV.format("Pad(x, pads, value=None)"))
def pad_joins_conv(
    b: Site, x: Tensor, pads: Tensor, value: Tensor | None, w: Tensor, bias: Tensor, **conv: Any
) -> Tensor:
    """a Pad as the padding of the Conv after it"""
    before, after = pads.value.reshape(2, -1)
    b.only_if(conv["auto_pad"] in ("NOTSET", "VALID") and (value is None or not value.value.any()))
    b.only_if(pads.value.min() >= 0 and not before[:2].any() and not after[:2].any())
    total = np.r_[before[2:], after[2:]] + conv.get("pads", 0)
    return b.Conv(x, w, bias, **conv | {"pads": total.tolist(), "auto_pad": "NOTSET"})


def _reordered(before: bool) -> Any:
    def draw(d: Draw) -> Case:
        order, w = (
            d.random.permutation(channels := d.integer(2, 5)),
            d.array([channels, channels, 2, 2]),
        )

        def build(b: Builder, x: Tensor) -> Tensor:
            if before:
                return b.Conv(x.take(order, 1), w)
            return (b.Relu(b.Conv(x, w)) if "Relu" in d.op else b.Conv(x, w)).take(order, 1)

        return d.graph(build, d.array([1, channels, 3, 4]))

    return draw


@pattern(_CONV.format("Gather(x, order, axis=1)"), rounds=True, draw=_reordered(before=True))
def order_joins_next_conv(
    b: Site, x: Tensor, order: Tensor, w: Tensor, bias: Tensor, **conv: Any
) -> Tensor:
    """an order of channels in the weights of the Conv after it"""
    b.only_if(conv["group"] == 1 and w.is_constant and order.rank == 1)
    b.only_if(np.array_equal(np.sort(order.value), np.arange(x.size(1))))
    return b.Conv(x, w.take(np.argsort(order.value), 1), bias, **conv)


@pattern(
    f"Gather(y := {_CONV.format('x')}, order, axis=1)",
    f"Gather(y := {UNARY}({_CONV.format('x')}, *_, **_), order, axis=1)",
    draw=_reordered(before=False),
)
def order_joins_conv(
    b: Site, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None, order: Tensor, **conv: Any
) -> Tensor:
    """an order of channels in the weights of the Conv before it"""
    b.only_if(conv["group"] == 1 and w.is_constant and order.is_constant and order.rank == 1)
    b.only_if(bias is None or bias.is_constant)
    ordered = b.Conv(x, w.take(order), None if bias is None else bias.take(order), **conv)
    return ordered if (step := b.source(y)).op == "Conv" else b.again(step, ordered)


def _two_convs(d: Draw) -> Case:
    first, second, bias = d.array([3, 2, 1, 1]), d.array([4, 3, 2, 1]), d.array([3])
    return d.graph(lambda b, x: b.Conv(b.Conv(x, first, bias), second), d.array([1, 2, 3, 3]))


@pattern(_CONV.format("y := Conv(x, first, shift=None, **_)"), rounds=True, draw=_two_convs)
def convs_merge(
    b: Site, y: Tensor, x: Tensor, first: Tensor, shift: Tensor | None, *own: Tensor, **conv: Any
) -> Tensor:
    """a 1 x 1 Conv in the weights of the Conv after it"""
    (w, bias), strides = own, b.source(y).attributes.get("strides", ())
    b.only_if(first.shape == (w.size(1), x.size(1), 1, 1) and conv["group"] == 1)
    b.only_if(x.shape[2:] == y.shape[2:] and set(strides) <= {1} and x.dtype == np.float32)
    if shift is not None:  # it would be missing from the padding
        b.only_if(conv["auto_pad"] == "NOTSET" and not any(conv.get("pads", ())))
        bias = w.value.sum((2, 3)) @ shift.value + (0 if bias is None else bias.value)
    both = np.einsum("omhw,mi->oihw", w.value, first.value[..., 0, 0], optimize=True)
    b.only_if(is_moderate(both))
    return b.Conv(x, both, bias, **conv)


def _some_channels(d: Draw) -> Case:
    order = d.random.permutation(channels := d.integer(2, 5))[: d.integer(1, channels)]
    return d.graph(lambda b, x: x.take(order, 1), d.array([1, channels, 2, 3]))


@pattern("Gather(x, order, axis=1)", finite=True, draw=_some_channels, enables=True)
def order_as_conv(b: Site, x: Tensor, order: Tensor) -> Tensor:
    """an order of channels as a 1 x 1 Conv"""
    b.only_if(
        x.rank == 4 and order.rank == 1 and x.dtype in ("float32", "float16") and x.size(1) <= 2048
    )
    b.only_if(is_image(b, x))
    return b.Conv(x, np.eye(x.size(1), dtype=x.dtype)[order.value][..., None, None])


def _channels_of(d: Draw) -> Case:
    w, bias, start = d.array([4, 2, 1, 2]), d.array([4]), d.integer(0, 2)
    return d.graph(lambda b, x: b.Conv(x, w, bias)[:, start : start + 2], d.array([1, 2, 3, 3]))


@pattern(
    f"Slice({_CONV.format('x')}, starts, ends, axes, steps=None)", draw=_channels_of, enables=True
)
def channels_of_conv(
    b: Site, x: Tensor, w: Tensor, bias: Tensor | None, *cut: Tensor | None, **conv: Any
) -> Tensor:
    """a Conv for each part of its channels"""
    starts, ends, axes, steps = cut
    b.only_if(axes is not None and axes.value.tolist() == [1] and conv["group"] == 1)
    b.only_if(w.is_constant and (bias is None or bias.is_constant))
    w, bias = (None if t is None else b.Slice(t, starts, ends, [0], steps) for t in (w, bias))  # type: ignore[assignment]
    return b.Conv(x, w, bias, **conv)


def _stem(d: Draw) -> Case:
    stride, kernel, pads = d.integer(2, 3), d.shape(2, 2, high=7), d.shape(4, 4, low=0, high=3)
    w, shape = d.array([3, 2, *kernel]), [1, 2, stride * d.integer(4, 6), stride * 4]
    return d.graph(lambda b, x: b.Conv(x, w, strides=[stride] * 2, pads=pads), d.array(shape))


@pattern(_CONV.format("x"), rounds=True, finite=True, draw=_stem)
def strides_as_depth(b: Site, x: Tensor, w: Tensor, bias: Tensor | None, **conv: Any) -> Tensor:
    """a strided Conv of few channels as SpaceToDepth and a Conv without strides"""
    stride, *others = conv.get("strides", (1,))
    b.only_if(stride > 1 and others == [stride] and conv["group"] == 1 and w.size(1) <= 8)
    b.only_if(conv["auto_pad"] == "NOTSET" and set(conv.get("dilations", (1,))) == {1})
    b.only_if(not any(size % stride for size in x.shape[2:]))
    before = np.array(conv.get("pads", (0, 0))[:2])
    lead = -before % stride
    zeros = np.stack([lead, -(lead + w.shape[2:]) % stride], 1)
    wide = np.pad(w.value, [(0, 0), (0, 0), *zeros])
    outputs, channels, height, width = wide.shape
    kernel = np.array([height, width]) // stride
    blocks = wide.reshape(outputs, channels, kernel[0], stride, kernel[1], stride)
    before = (before + lead) // stride
    after = b.result.shape[2:] + kernel - 1 - before - np.array(x.shape[2:]) // stride
    b.only_if(after.min() >= 0)
    weights = blocks.transpose(0, 3, 5, 1, 2, 4).reshape(outputs, -1, *kernel)
    return b.Conv(b.SpaceToDepth(x, blocksize=stride), weights, bias, pads=[*before, *after])


def _wide_pool(d: Draw) -> Case:
    size = d.choice(7, 9, 13)
    given = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4}
    return d.graph(lambda b, x: b.MaxPool(x, **given), d.array([1, 2, *d.shape(2, 2, high=9)]))


@pattern(
    "MaxPool(x, kernel_shape=kernel, pads=pads, **pool)", draw=_wide_pool, enables=True, finite=True
)
def pool_as_a_chain(b: Site, x: Tensor, *, kernel: Any, pads: Any, **pool: Any) -> Tensor:
    """a wide MaxPool as one of 5 after a narrower one"""
    steps = {*pool.get("strides", ()), *pool.get("dilations", ()), 1}
    b.only_if(len(b.wanted) == 1 and steps == {1} and min(kernel) > 5 and math.prod(kernel) % 2)
    b.only_if(pads == tuple(size // 2 for size in kernel) * 2)
    for sizes in ([size - 4 for size in kernel], [5] * len(kernel)):
        x = b.MaxPool(x, kernel_shape=sizes, pads=[size // 2 for size in sizes] * 2, **pool)
    return x
