"""Norms written as their parts, and the gains and shifts after them."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Purpose, Site, Tensor, pattern
from decompose.patterns.float16.squares import number, squared
from decompose.patterns.simplify.weights import per_channel
from decompose.patterns.support.axis_rules import reduced_axes

_INVERSE_ROOTS = ("Reciprocal(Sqrt({}))", "Div(1, Sqrt({}))", "Pow({}, -0.5)")
_GUARDED = "Add(mean_square, epsilon)"


def _mean_of(b: Site, mean: Tensor) -> tuple[Tensor, int]:
    """What it is the mean of, over all axes from this one."""
    step = b.source(mean, "ReduceMean")
    axes, x = sorted(reduced_axes(step.node)), step.inputs[0]
    b.require(axes and axes == list(range(axes[0], x.rank)), "the axes must be the last ones")
    b.only_if(step.attributes["keepdims"])
    return x, axes[0]


def _centred(b: Site, x: Tensor, axis: int) -> Tensor | None:
    """The y of x = y - mean(y)."""
    step = b.maybe_source(x, "Sub")
    is_mean = step and b.maybe_source(step.inputs[1], "ReduceMean")
    return step.inputs[0] if step and is_mean and _same_mean(b, step.inputs, axis) else None


def _same_mean(b: Site, pair: list[Tensor], axis: int) -> bool:
    of, own = _mean_of(b, pair[1])
    return of is pair[0] and own == axis


def _spread(b: Site, mean_square: Tensor, epsilon: Tensor) -> tuple[Tensor, int, dict[str, Any]]:
    """Of what it is the mean square, from which axis, and the attributes of a norm for it."""
    squares, axis = _mean_of(b, mean_square)
    x = squared(b.source(squares))
    b.only_if(x is not None and number(epsilon) > 0)
    assert x is not None
    b.require(x.dtype == np.float32, "the fused operator computes in float32")
    b.require(x.known_elements, "the rows must not be empty")
    return x, axis, {"axis": axis - x.rank, "epsilon": number(epsilon)}


def _unit_scale(x: Tensor, axis: int) -> np.ndarray:
    return np.ones([x.size(own) for own in range(axis, x.rank)], x.dtype)


def _norm_case(d: Draw) -> Case:
    centres, axes, epsilon = d.flag(), range(-d.integer(1, 2), 0), d.choice(1e-5, 1e-2)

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
    spread, axis, attributes = _spread(b, mean_square, epsilon)
    scale, source = _unit_scale(spread, axis), _centred(b, spread, axis)
    if source is not None and _centred(b, x, axis) is source:
        return b.LayerNormalization(source, scale, scale * 0, **attributes)
    b.only_if(spread is x)
    return b.RMSNormalization(x, scale, **attributes)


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
    spread, axis, attributes = _spread(b, mean_square, epsilon)
    b.only_if(axis == x.rank - 1 and _centred(b, spread, axis) is x)
    b.only_if(_same_mean(b, [x, mean], axis))
    return b.LayerNormalization(x, *(per_channel(b, t, -1) for t in (gain, shift)), **attributes)


_NORM = "(LayerNormalization | RMSNormalization)(x, scale, bias=None, **norm)"


@pattern("(Add | Mul)(y := InstanceNormalization(x, scale, bias, **_), constant)", rounds=True)
def affine_joins_instance_norm(
    b: Site, y: Tensor, x: Tensor, scale: Tensor, bias: Tensor, constant: Tensor
) -> Tensor:
    """a gain or a shift in the InstanceNormalization before it"""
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
