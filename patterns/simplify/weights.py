"""Scales and shifts that go into the weights of a convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Purpose, Site, Tensor, pattern

_CONVS = "Conv(x, w, bias=None, **conv)", "ConvTranspose(x, w, bias=None, **conv)"
_NEXT = "Conv({}, w, bias=None, **conv)"
_SMALL = 16  # past this, a Conv that took a scale or a shift over would cancel large sums
_MODEST = 2.0**12  # a larger constant counts on overflow or on rounding, as in (x + 2**23) - 2**23
_FAINT, _STRONG = 2.0**-10, 2.0**13  # weights beyond these lose digits in float16


def per_channel(b: Site, constant: Tensor, axis: int) -> np.ndarray:
    """Its values along this axis of the result, if it varies along no other."""
    b.only_if(constant.is_constant and b.result.rank)
    shape = (1,) * (b.result.rank - constant.rank) + constant.shape
    b.only_if(constant.dtype == np.float32 and shape[axis] == constant.known_elements)
    b.only_if(np.all(abs(values := constant.value.ravel()) <= _MODEST))
    return np.broadcast_to(values, b.result.size(axis))


def factors_of(b: Site, constant: Tensor, axis: int) -> np.ndarray:
    """Of the Mul or the Div at the root."""
    values = per_channel(b, constant, axis)
    b.only_if(values.all() and abs(values).max() >= 1 / _MODEST)
    return 1 / values if b.root.op == "Div" else values


def is_moderate(weights: np.ndarray) -> bool:
    return bool(_FAINT <= abs(weights).max(initial=0) <= _STRONG)


def scaled(b: Site, w: Tensor, factors: np.ndarray, axis: int) -> Tensor:
    b.only_if(w.is_constant and w.dtype == np.float32 and w.known_elements and factors.all())
    low, high = abs(factors).min(), abs(factors).max()
    if b.conditions.float16 and not 1 / 16 <= low <= high <= 16:
        sizes = np.moveaxis(abs(w.value), axis, 0).reshape(len(factors), -1).max(1)
        after = sizes * abs(factors)
        b.only_if(after.max() <= _STRONG and after.max() >= min(_FAINT, sizes.max()))
    return w * factors.reshape(-1, *[1] * (w.rank - 1 - w.axis(axis)))


def _conv_then(
    b: Site, x: Tensor, w: Tensor, bias: Tensor | None, conv: Any, gain: Any = None, shift: Any = 0
) -> Tensor:
    offset = (0 if bias is None else bias.value) * (1 if gain is None else gain) + shift
    op = "ConvTranspose" if "ConvTranspose" in b.op else "Conv"
    b.only_if(gain is None or op == "Conv" or conv["group"] == 1)
    w = w if gain is None else scaled(b, w, gain.astype(np.float32), int(op != "Conv"))
    return b.emit(op, x, w, np.float32(offset) if np.any(offset) else None, **conv)


@pattern(*map("(Div | Mul)({}, factor)".format, _CONVS), rounds=True)
def scale_joins_conv(
    b: Site, x: Tensor, w: Tensor, bias: Tensor, factor: Tensor, **conv: Any
) -> Tensor:
    """a scale in the weights of the Conv before it"""
    return _conv_then(b, x, w, bias, conv, factors_of(b, factor, 1))


@pattern(*map("Add({}, term)".format, _CONVS), rounds=True)
def shift_joins_conv(
    b: Site, x: Tensor, w: Tensor, bias: Tensor, term: Tensor, **conv: Any
) -> Tensor:
    """a shift in the bias of the Conv before it"""
    return _conv_then(b, x, w, bias, conv, shift=per_channel(b, term, 1))


def _before_conv(b: Site, constant: Tensor, x: Tensor, w: Tensor, groups: int) -> np.ndarray:
    """Its value for the input channel of each weight."""
    b.only_if(constant.is_constant and w.is_constant and constant.rank <= x.rank == w.rank)
    shape = (1,) * (x.rank - constant.rank) + constant.shape
    b.only_if(constant.dtype == np.float32 and shape[1] == constant.known_elements)
    b.only_if(x.size(1) == w.size(1) * groups and np.all(abs(constant.value) <= _SMALL))
    values = np.broadcast_to(constant.value.ravel(), x.size(1)).reshape(groups, -1)
    return np.repeat(values, w.size(0) // groups, 0).reshape(*w.shape[:2], *[1] * (w.rank - 2))


def _with_gain(b: Site, gain: Tensor, x: Tensor, w: Tensor, groups: int) -> Tensor:
    gains = _before_conv(b, gain, x, w, groups)
    b.only_if(abs(gains).min(initial=1) >= 1 / _SMALL and is_moderate(w.value * gains))
    return w * gains


def _scaled_input(d: Draw) -> Case:
    groups, pads = d.choice(1, 2), [d.flag() * ("Mul" in d.op)] * 4
    w, gain, term = (
        d.array([4, 4 // groups, 2, 2]),
        d.choice(0.5, [2, -1, 3, 0.25]),
        d.array([4, 1, 1]),
    )

    def build(b: Builder, x: Tensor) -> Tensor:
        x = x * np.array(gain, np.float32).reshape(-1, 1, 1) if "Mul" in d.op else x
        return b.Conv(x + term if "Add" in d.op else x, w, group=groups, pads=pads)

    return d.graph(build, d.array([1, 4, 3, 3]))


@pattern(_NEXT.format("Mul(x, gain)"), rounds=True, draw=_scaled_input)
def scale_joins_next_conv(
    b: Site, x: Tensor, gain: Tensor, w: Tensor, bias: Tensor, **conv: Any
) -> Tensor:
    """a scale in the weights of the Conv after it"""
    return b.Conv(x, _with_gain(b, gain, x, w, conv["group"]), bias, **conv)


@pattern(_NEXT.format("Add(Mul(x, gain), term)"), rounds=True, draw=_scaled_input)
def scale_passes_shift(
    b: Site, x: Tensor, gain: Tensor, term: Tensor, w: Tensor, bias: Tensor, **conv: Any
) -> Tensor:
    """a scale in the weights of the Conv after a shift"""
    b.only_if(term.is_constant and np.all(abs(term.value) <= _SMALL))
    return b.Conv(x + term / gain, _with_gain(b, gain, x, w, conv["group"]), bias, **conv)


@pattern(_NEXT.format("Add(x, term)"), rounds=True, draw=_scaled_input)
def shift_joins_next_conv(
    b: Site, x: Tensor, term: Tensor, w: Tensor, bias: Tensor | None, **conv: Any
) -> Tensor:
    """a shift in the bias of the Conv after it"""
    b.only_if(conv["auto_pad"] in ("NOTSET", "VALID") and not any(conv.get("pads", ())))
    terms = _before_conv(b, term, x, w, conv["group"])
    return _conv_then(b, x, w, bias, conv, shift=(w.value * terms).sum(tuple(range(1, w.rank))))


def _affine(b: Site, stored: list[Tensor], epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    b.only_if(b.result.dtype == np.float32 and len(b.wanted) == 1)
    scale, bias, mean, variance = (tensor.value.astype(float) for tensor in stored)
    gain = scale / np.sqrt(variance + epsilon)
    return gain, bias - mean * gain


_NORM = "BatchNormalization({}, *stored, epsilon=epsilon, momentum=_)"


@pattern(*map(_NORM.format, _CONVS), rounds=True)
def batch_norm_joins_conv(
    b: Site,
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    stored: list[Tensor],
    *,
    epsilon: float,
    **conv: Any,
) -> Tensor:
    """BatchNormalization in the weights of the Conv before it"""
    return _conv_then(b, x, w, bias, conv, *_affine(b, stored, epsilon))


@pattern(_NORM.format("x"), rounds=True, purpose=Purpose.QUANTISING)
def batch_norm_as_two_steps(b: Site, x: Tensor, stored: list[Tensor], *, epsilon: float) -> Tensor:
    """x * gain + shift, as its gains would share one 8-bit scale"""
    gain, shift = (a.reshape(-1, *[1] * (x.rank - 2)) for a in _affine(b, stored, epsilon))
    return x * gain + shift
