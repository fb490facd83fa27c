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
_ROWS = 8, 7, 15, 6, 10, 5, 9, 11, 13  # those first that best fill tiles of 8
_UNEVEN, _LONG, _BROAD = 384, 1200, 128  # steps and channels from which rows were measured to pay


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


@pattern(
    _CONV.format("y := Conv(x, first, shift=None, **_)"), rounds=True, draw=_two_convs, enables=True
)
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
    return d.graph(lambda b, x: b.Relu(x).take(order, 1), d.array([1, channels, 2, 3]))


@pattern("Gather(x, order, axis=1)", finite=True, draw=_some_channels, enables=True)
def order_as_conv(b: Site, x: Tensor, order: Tensor) -> Tensor:
    """an order of channels as a 1 x 1 Conv"""
    b.only_if(
        x.rank == 4 and order.rank == 1 and x.dtype in ("float32", "float16") and x.size(1) <= 2048
    )
    b.only_if(b.maybe_source(x) and is_image(b, x))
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


def _long_signal(d: Draw) -> Case:
    stride, kernel, pads = d.integer(1, 3), d.integer(1, 5), d.shape(2, 2, low=0, high=2)
    w, length = d.array([2, 1, kernel]), stride * d.choice(384, 390, 389) + d.choice(0, 0, 1)
    given = {"group": 2, "strides": [stride], "pads": d.choice(pads, [kernel // 2] * 2)}

    def build(b: Builder, x: Tensor) -> Tensor:
        y = b.Conv(x, w, dilations=[d.choice(1, 1, 2)], **given)
        return b.Relu(y) if "Relu" in d.op else y

    return d.graph(build, d.array([1, 2, length]))


@pattern(
    _CONV.format("x"),
    f"{UNARY}({_CONV.format('x')}, *_, **_)",
    draw=_long_signal,
    rounds=True,
)
def time_as_rows(b: Site, x: Tensor, w: Tensor, bias: Tensor | None, **conv: Any) -> Tensor:
    """a 1-D Conv on an image whose rows are stretches of time, each with its neighbours' ends"""
    b.only_if(x.rank == 3 and conv["auto_pad"] == "NOTSET" and w.is_constant)
    y = b.result
    (stride,), (dilation,) = conv.get("strides", (1,)), conv.get("dilations", (1,))
    length, before = x.size(2), conv.get("pads", (0,))[0]
    steps, after = (
        max(y.size(2), -(-length // stride)),
        (w.size(2) - 1) * dilation + 1 - stride - before,
    )
    exact = steps == y.size(2) and length == steps * stride
    rows = next((n for n in _ROWS if exact and not steps % n), 0)
    uneven = steps >= _UNEVEN and y.size(2) % _ROWS[0]
    long = max(x.size(1), y.size(1)) >= _BROAD and (uneven or steps >= _LONG)
    b.only_if(long or (1 < conv["group"] == x.size(1) and steps >= _UNEVEN))
    width = -(-steps // (rows := rows or _ROWS[0])) * stride
    b.only_if(max(before, after) * 2 <= width)
    image = _padded(b, x, 2, 0, rows * width - length).reshape(*x.shape[:2], rows, width)
    parts = [_padded(b, image[..., :-1, -before:], 2, 1, 0)] if before else []
    parts += [image, *([_padded(b, image[..., 1:, :after], 2, 0, 1)] if after > 0 else [])]
    given = {"strides": [1, stride], "dilations": [1, dilation], "group": conv["group"]}
    result = b.Conv(b.concat(parts, 3), w.unsqueeze(2), bias, **given)[..., : width // stride]
    result = result if b.root.op == "Conv" else b.again(b.root, result)
    return result.reshape(*y.shape[:2], -1)[..., : y.size(2)]


def _padded(b: Builder, x: Tensor, axis: int, before: int, after: int) -> Tensor:
    pads = np.zeros((2, x.rank), np.int64)
    pads[:, axis] = before, after
    return b.Pad(x, pads.ravel()) if pads.any() else x


def _refilled(d: Draw) -> Case:
    cut = d.integer(1, 2)
    return d.graph(lambda b, x: _padded(b, x[:, :-cut], 1, 0, cut), d.array([2, 4]))


@pattern(
    "Pad(Slice(x, starts, ends, axes, steps=None), pads, value=None)",
    finite=True,
    draw=_refilled,
    enables=True,
)
def refill_as_mask(
    b: Site,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor,
    steps: Tensor | None,
    pads: Tensor,
    value: Tensor | None,
) -> Tensor:
    """zeros in the place of what a Slice cut off, as a product with a mask"""
    b.only_if(x.dims == b.result.dims and x.dtype == np.float32 and not starts.value.any())
    b.only_if(
        axes.value.tolist() in ([-1], [x.rank - 1]) and (steps is None or steps.value.item() == 1)
    )
    b.only_if(not pads.value[:-1].any() and (value is None or not value.value.any()))
    return x * np.float32(np.arange(x.size(-1)) < x.size(-1) - pads.value[-1])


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
