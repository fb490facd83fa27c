"""Early experimental operators that left the standard, and PyTorch's ATen fallbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Cases, Draw, Tensor, cases, pattern
from decompose.patterns.support.regrouping import along_axis


@pattern("Affine")
def affine_by_arithmetic(b: Builder, x: Tensor, *, alpha: float = 1, beta: float = 0) -> Tensor:
    """alpha * x + beta"""
    return x * alpha + beta


@pattern("Scale")
def scale_by_mul(b: Builder, x: Tensor, *, scale: float = 1) -> Tensor:
    """scale * x"""
    return x * scale


@pattern("ScaledTanh")
def scaled_tanh_by_tanh(b: Builder, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    """alpha * tanh(beta * x)"""
    b.require(None not in (alpha, beta), "alpha and beta must be given")
    return b.Tanh(x * beta) * alpha


@pattern("ParametricSoftplus")
def parametric_softplus(b: Builder, x: Tensor, *, alpha: float, beta: float) -> Tensor:
    """alpha * softplus(beta * x)"""
    b.require(None not in (alpha, beta), "alpha and beta must be given")
    return b.Softplus(x * beta) * alpha


def _elementwise(op: str, reference: Callable[..., Any], *names: str) -> Cases:
    def draw(d: Draw) -> Case:
        return Case([d.array(d.shape())], {name: d.choice(0.5, -2.0, 1.0) for name in names})

    return cases(op, reference=reference)(draw)


ELEMENTWISE_CASES = (
    _elementwise("Affine", lambda x, alpha=1, beta=0: x * alpha + beta, "alpha", "beta"),
    _elementwise("Scale", lambda x, scale=1: x * scale, "scale"),
    _elementwise("ScaledTanh", lambda x, alpha, beta: np.tanh(x * beta) * alpha, "alpha", "beta"),
    _elementwise(
        "ParametricSoftplus",
        lambda x, alpha, beta: np.logaddexp(x * beta, 0) * alpha,
        "alpha",
        "beta",
    ),
)


@pattern("ImageScaler")
def image_scaler_by_arithmetic(
    b: Builder, x: Tensor, *, scale: float = 1, bias: Sequence[float] = ()
) -> Tensor:
    """scale * x + the bias of each channel"""
    b.require(len(bias) in (0, x.size(1)), "it must have one bias for each channel")
    return x * scale + along_axis(b.constant(bias, x.dtype), 1, x.rank) if bias else x * scale


@cases(
    "ImageScaler",
    reference=lambda x, scale=1, bias=(0,): x * scale + np.array(bias, x.dtype)[:, None, None],
)
def image_scaler_cases(d: Draw) -> Case:
    x = d.array(d.shape(4, 4))
    return d.case(x, scale=0.5, bias=d.array(x.shape[1:2]).tolist())


def _window(border: Sequence[int], scale: Sequence[int]) -> tuple[slice, slice]:
    """`border` is left, top, right and bottom. `scale`, if given, is the height and the width."""
    left, top, right, bottom = border
    ends = (top + scale[0], left + scale[1]) if scale else (-bottom or None, -right or None)
    return slice(top, ends[0]), slice(left, ends[1])


@pattern("Crop")
def crop_by_slice(
    b: Builder, x: Tensor, *, border: Sequence[int] = (), scale: Sequence[int] = ()
) -> Tensor:
    """A Slice of the rows and the columns."""
    b.require(x.rank == 4 and len(border) == 4 and len(scale) in (0, 2), "it must crop an image")
    return x[(..., *_window(border, scale))]


@cases("Crop", reference=lambda x, border, scale=(): x[(..., *_window(border, scale))])
def crop_cases(d: Draw) -> Case:
    border = [d.integer(0, 2) for _ in range(4)]
    return d.case(d.array([1, 2, 6, 7]), border=border, scale=d.choice(None, [2, 3]))


ATEN = ("ATen", "org.pytorch.aten::ATen")


@pattern(*ATEN)
def aten_normalisation(
    b: Builder,
    x: Tensor,
    gain: Tensor | None,
    bias: Tensor | None,
    *others: Tensor | None,
    operator: str,
    normalized_shape: Sequence[int] = (),
    num_groups: int = 0,
    eps: float = 1e-5,
    cudnn_enable: int = 0,
    cudnn_enabled: int = 0,
    overload_name: str = "",
) -> Tensor:
    """LayerNormalization or GroupNormalization"""
    b.require(not others, f"PyTorch's {operator} has no pattern with these inputs")
    if operator == "layer_norm" and normalized_shape:
        scale = np.ones(normalized_shape) if gain is None else gain
        return b.LayerNormalization(x, scale, bias, axis=-len(normalized_shape), epsilon=eps)
    b.require(operator == "group_norm" and num_groups, f"PyTorch's {operator} has no pattern")
    ones = np.ones(x.size(1))
    affine = (ones if gain is None else gain), (0 * ones if bias is None else bias)
    return b.GroupNormalization(x, *affine, num_groups=num_groups, epsilon=eps)


def _aten(
    x: np.ndarray, gain: np.ndarray, bias: np.ndarray, operator: str, eps: float, **given: Any
) -> np.ndarray:
    if operator == "layer_norm":
        rows = x.reshape(-1, gain.size).astype(float)
    else:
        rows = x.reshape(len(x) * given["num_groups"], -1).astype(float)
        gain, bias = gain[:, None], bias[:, None]
    unit = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + eps)
    return (unit.reshape(x.shape) * gain + bias).astype(x.dtype)


@cases(*ATEN, reference=_aten, undefined=("ties", "wide", "offset", "mask", "huge", "inf", "nan"))
def aten_cases(d: Draw) -> Case:
    x = d.array([d.integer(1, 2), 4, d.integer(3, 6)])
    if d.flag():
        return d.case(x, d.array([4]), d.array([4]), operator="group_norm", num_groups=2, eps=1e-3)
    shape = list(x.shape[d.integer(1, 2) :])
    return d.case(
        x, d.array(shape), d.array(shape), operator="layer_norm", normalized_shape=shape, eps=1e-3
    )
