"""The activations that LSTM, GRU and RNN name in their attributes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from decompose.authoring import Builder, Tensor

Activation = Callable[[Tensor], Tensor]

# The operator, and the defaults of the parameters that it consumes. None: no agreed default.
ACTIVATIONS: dict[str, dict[str, float | None]] = {
    "Sigmoid": {},
    "Tanh": {},
    "Relu": {},
    "Softsign": {},
    "Softplus": {},
    "LeakyRelu": {"alpha": 0.01},
    "Elu": {"alpha": 1.0},
    "ThresholdedRelu": {"alpha": None},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Affine": {"alpha": None, "beta": None},
    "ScaledTanh": {"alpha": None, "beta": None},
}
USUAL_ACTIVATIONS = {
    "LSTM": ("Sigmoid", "Tanh", "Tanh"),
    "GRU": ("Sigmoid", "Tanh"),
    "RNN": ("Tanh",),
}
_BY_LOWER_CASE = {name.lower(): name for name in ACTIVATIONS}


def read_activations(
    b: Builder, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    """Each activation takes the next alpha and beta only if it has such a parameter."""
    supplies = {"alpha": iter(alphas), "beta": iter(betas)}
    functions: list[Activation] = []
    for given in names:
        b.require(given.lower() in _BY_LOWER_CASE, f"its activation {given!r} is not standard")
        name = _BY_LOWER_CASE[given.lower()]
        parameters = {key: next(supplies[key], usual) for key, usual in ACTIVATIONS[name].items()}
        b.require(None not in parameters.values(), f"the parameters of {name} must be given")
        functions.append(functools.partial(_activate, b, name, parameters))
    return functions


def _activate(b: Builder, name: str, parameters: dict[str, Any], x: Tensor) -> Tensor:
    if name == "Affine":
        return x * parameters["alpha"] + parameters["beta"]
    if name == "ScaledTanh":
        return b.Tanh(x * parameters["beta"]) * parameters["alpha"]
    return b.emit(name, x, **parameters)
