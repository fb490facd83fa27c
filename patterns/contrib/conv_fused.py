"""onnxruntime's Conv with an activation built in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.nn.conv import conv_case

# The names of each activation's parameters, in the order of activation_params.
_ACTIVATIONS = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


@pattern("com.microsoft::FusedConv")
def fused_conv_in_steps(
    b: Builder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    activation: str | None,
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    """activation(Conv(x, w, bias) + z)"""
    y = b.Conv(x, w, bias, **attributes)
    y = y if residual is None else y + residual
    if not activation:
        return y
    b.require(activation in _ACTIVATIONS, f"the activation {activation!r} is not known")
    names = _ACTIVATIONS[activation]
    enough = not names or len(activation_params) == len(names)
    b.require(enough, f"{activation} needs {len(names)} activation_params")
    if activation == "Clip":
        return b.Clip(y, *activation_params)
    return b.emit(activation, y, **dict(zip(names, activation_params)))


@cases("com.microsoft::FusedConv", gentle=(1,), undefined=("inf", "nan", "huge"))
def fused_conv_cases(d: Draw) -> Case:
    activation = d.choice(*_ACTIVATIONS)
    parameters = [0.25, 0.75][: len(_ACTIVATIONS[activation])] or None
    fused: dict[str, Any] = {"activation": activation, "activation_params": parameters}
    if d.flag():
        x, residual = d.array([1, 2, 3, 4]), d.array([1, 3, 3, 4])
        return d.case(x, d.array([3, 2, 1, 1]), d.array([3]), residual, **fused)
    conv = conv_case(d)
    return d.case(*conv.inputs, **conv.attributes, **fused)
