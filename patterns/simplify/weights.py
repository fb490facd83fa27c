"""Scales and shifts that go into the weights of a convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Purpose, Site, Tensor, pattern

_CONV = "Conv(x, w, bias=None, **conv)"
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
    w = w if gain is None else scaled(b, w, gain.astype(np.float32), 0)
    return b.Conv(x, w, np.float32(offset) if np.any(offset) else None, **conv)


@pattern(f"(Div | Mul)({_CONV}, factor)", rounds=True)
def scale_joins_conv(
    b: Site, x: Tensor, w: Tensor, bias: Tensor, factor: Tensor, **conv: Any
) -> Tensor:
    """a scale in the weights of the Conv before it"""
    return _conv_then(b, x, w, bias, conv, factors_of(b, factor, 1))


@pattern(f"Add({_CONV}, term)", rounds=True)
def shift_joins_conv(
    b: Site, x: Tensor, w: Tensor, bias: Tensor, term: Tensor, **conv: Any
) -> Tensor:
    """a shift in the bias of the Conv before it"""
    return _conv_then(b, x, w, bias, conv, shift=per_channel(b, term, 1))


def _affine(b: Site, stored: list[Tensor], epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    b.only_if(b.result.dtype == np.float32 and len(b.wanted) == 1)
    scale, bias, mean, variance = (tensor.value.astype(float) for tensor in stored)
    gain = scale / np.sqrt(variance + epsilon)
    return gain, bias - mean * gain


_NORM = "BatchNormalization({}, *stored, epsilon=epsilon, momentum=_)"


@pattern(_NORM.format(_CONV), rounds=True)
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
