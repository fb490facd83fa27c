"""Norms written as their parts, and the gains and shifts after them."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Purpose, Site, Tensor, pattern
from decompose.patterns.float16.squares import number, squared
from decompose.patterns.simplify.weights import per_channel
from decompose.patterns.support.axis_rules import reduced_axes

_INVERSE_ROOTS = ("Reciprocal(Sqrt({}))", "Div(1, Sqrt({}))", "Pow({}, -0.5)")
_FEW = 16  # an NPU pads so few channels to whole tiles
_NO_LENGTH = 2e-12  # PyTorch's and Keras's guard: far below the least float16
_GUARDED = "Add(mean_square, epsilon)"


Axes = tuple[int, ...]


def _mean_of(b: Site, mean: Tensor) -> tuple[Tensor, Axes]:
    step = b.source(mean, "ReduceMean")
    b.only_if(step.attributes["keepdims"] and reduced_axes(step.node))
    return step.inputs[0], tuple(sorted(reduced_axes(step.node)))


def _centred(b: Site, x: Tensor, axes: Axes) -> Tensor | None:
    """The y of x = y - mean(y)."""
    step = b.maybe_source(x, "Sub")
    is_mean = step and b.maybe_source(step.inputs[1], "ReduceMean")
    return step.inputs[0] if step and is_mean and _same_mean(b, step.inputs, axes) else None


def _same_mean(b: Site, pair: list[Tensor], axes: Axes) -> bool:
    of, own = _mean_of(b, pair[1])
    return of is pair[0] and own == axes


def _spread(b: Site, mean_square: Tensor, epsilon: Tensor) -> tuple[Tensor, Axes, dict[str, Any]]:
    """Of what it is the mean square, over which axes, and the attributes of a norm for it."""
    squares, axes = _mean_of(b, mean_square)
    x = squared(b.source(squares))
    b.only_if(x is not None and number(epsilon) > 0)
    assert x is not None
    b.require(x.dtype == np.float32, "the fused operator computes in float32")
    b.require(x.known_elements, "the rows must not be empty")
    return x, axes, {"axis": -len(axes), "epsilon": number(epsilon)}


def _norm_case(d: Draw) -> Case:
    centres, axes, epsilon = d.flag(), d.choice([-1], [-2, -1], [1], [0]), d.choice(1e-5, 1e-2)

    def build(b: Builder, x: Tensor) -> Tensor:
        x = x - x.mean(axes, keepdims=True) if centres else x
        guarded = (x * x).mean(axes, keepdims=True) + epsilon
        if d.op.startswith("Div"):
            return x / b.Sqrt(guarded)
        if "Pow" in d.op:
            return x * b.Pow(guarded, -0.5)
        return x * (1 / b.Sqrt(guarded) if "Div" in d.op else b.Reciprocal(b.Sqrt(guarded)))

    return d.graph(build, d.array(d.shape(2, low=2)))


@pattern(
    f"Div(x, Sqrt({_GUARDED}))",
    *(f"Mul(x, {form.format(_GUARDED)})" for form in _INVERSE_ROOTS),
    rounds=True,
    draw=_norm_case,
    purpose=Purpose.RECOGNITION,
)
def normalisation_from_parts(b: Site, x: Tensor, mean_square: Tensor, epsilon: Tensor) -> Tensor:
    """LayerNormalization or RMSNormalization"""
    spread, axes, attributes = _spread(b, mean_square, epsilon)
    scale, source = (
        np.ones([spread.size(axis) for axis in axes], x.dtype),
        _centred(b, spread, axes),
    )
    order = [*(axis for axis in range(spread.rank) if axis not in axes), *axes]
    back = np.argsort(order).tolist()
    b.only_if(order == back == sorted(order) or not b.conditions.float16 or scale.size >= _FEW)
    if source is not None and _centred(b, x, axes) is source:
        rows = _turned(source, order)
        return _turned(b.LayerNormalization(rows, scale, scale * 0, **attributes), back)
    b.only_if(spread is x)
    return _turned(b.RMSNormalization(_turned(x, order), scale, **attributes), back)


def _turned(x: Tensor, order: list[int]) -> Tensor:
    return x if order == sorted(order) else x.transpose(*order)


def _directions(d: Draw) -> Case:
    axis, shape, expands = d.integer(-1, 1), d.shape(2, low=2), "Expand" in d.op

    def build(b: Builder, x: Tensor) -> Tensor:
        length = b.Clip(b.ReduceL2(x, [axis]), 1e-12)
        return x / (b.Expand(length, shape) if expands else length)

    return d.graph(build, d.array(shape))


_LENGTH = "Clip(length := ReduceL2(x, *_, **_), least)"


@pattern(
    f"Div(x, {_LENGTH})",
    f"Div(x, Expand({_LENGTH}, _))",
    rounds=True,
    draw=_directions,
    purpose=Purpose.LAYOUT,
)
def unit_vectors_from_parts(b: Site, x: Tensor, length: Tensor, least: Tensor) -> Tensor:
    """LpNormalization, where the least length only keeps 0 from dividing in float16"""
    axes = reduced_axes((step := b.source(length)).node)
    b.only_if(len(axes) == 1 and step.attributes["keepdims"] and x.dims == b.result.dims)
    b.only_if(0 < number(least) <= _NO_LENGTH and x.dtype == np.float32)
    return b.LpNormalization(x, axis=min(axes), p=2)


def _tensorflow_case(d: Draw) -> Case:
    shape = d.shape(2, low=2)
    gain, shift = d.array(shape[-1:]), d.array(shape[-1:])

    def build(b: Builder, x: Tensor) -> Tensor:
        mean = x.mean(-1, keepdims=True)
        inverse = b.Reciprocal(b.Sqrt(b.Pow(x - mean, 2).mean(-1, keepdims=True) + 1e-3)) * gain
        return x * inverse + (shift - mean * inverse)

    return d.graph(build, d.array(shape))


_INVERSE = f"Mul(Reciprocal(Sqrt({_GUARDED})), gain)"


@pattern(
    f"Add(Mul(x, {_INVERSE}), Sub(shift, Mul(mean, {_INVERSE})))",
    rounds=True,
    draw=_tensorflow_case,
    purpose=Purpose.RECOGNITION,
)
def layer_norm_from_moments(
    b: Site,
    x: Tensor,
    mean_square: Tensor,
    epsilon: Tensor,
    gain: Tensor,
    shift: Tensor,
    mean: Tensor,
) -> Tensor:
    """LayerNormalization, as TensorFlow writes it"""
    spread, axes, attributes = _spread(b, mean_square, epsilon)
    b.only_if(axes == (x.rank - 1,) and _centred(b, spread, axes) is x)
    b.only_if(_same_mean(b, [x, mean], axes))
    return b.LayerNormalization(x, *(per_channel(b, t, -1) for t in (gain, shift)), **attributes)


_NORM = "(LayerNormalization | RMSNormalization)(x, scale, bias=None, **norm)"


@pattern("(Add | Mul)(y := InstanceNormalization(x, scale, bias, **_), constant)", rounds=True)
def affine_joins_instance_norm(
    b: Site, y: Tensor, x: Tensor, scale: Tensor, bias: Tensor, constant: Tensor
) -> Tensor:
    """a gain or a shift of each channel in the norm before it"""
    b.only_if(x.dims == b.result.dims and scale.is_constant and bias.is_constant)
    values = per_channel(b, constant, 1)
    gain = scale * values if b.root.op == "Mul" else scale
    return b.again(b.source(y), x, gain, b.again(b.root, bias, values))


@pattern(f"(Add | Mul)(y := {_NORM}, constant)", rounds=True)
def affine_joins_norm(
    b: Site, y: Tensor, x: Tensor, scale: Tensor, bias: Tensor | None, constant: Tensor, **norm: Any
) -> Tensor:
    """a gain or a shift in the norm before it"""
    step, values = b.source(y), per_channel(b, constant, -1)
    b.only_if(len(step.outputs) == 1 and scale.is_constant and x.dims == b.result.dims)
    if b.root.op == "Mul":
        return b.again(step, x, scale * values, None if bias is None else bias * values)
    b.only_if(step.op == "LayerNormalization")
    return b.again(step, x, scale, (scale * 0 if bias is None else bias) + values)
