"""Activations written as their parts, known by their values and so in any spelling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, Purpose, Site, Tensor, equation, pattern
from decompose.errors import Refusal
from decompose.ir import terms
from decompose.ir.site import Step

Function = Callable[..., Any]
_MOST_PARTS = 12
_TOLERANCE = 3e-7  # exporters round constants such as the root of 2 in different ways
_FAR = np.geomspace(8, 1e9, 40)
_POINTS = np.concatenate([np.linspace(-8, 8, 193), _FAR, -_FAR])


def _sigmoid(x: Any) -> Any:
    return (np.tanh(x / 2) + 1) / 2


def _hard_sigmoid(x: Any, alpha: float = 1 / 6, beta: float = 0.5) -> Any:
    return np.clip(x * alpha + beta, 0, 1)


_erf = np.vectorize(math.erf)
_PARTS: dict[str, Function] = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power},
    **{"Max": np.maximum, "Min": np.minimum, "Neg": np.negative, "Tanh": np.tanh, "Erf": _erf},
    "Clip": lambda x, low=None, high=None: np.clip(x, -np.inf if low is None else low, high),
    "HardSigmoid": _hard_sigmoid,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": _sigmoid,
}
_TANH_ARGUMENT = (2 / np.pi) ** 0.5 * (_POINTS + 0.044715 * _POINTS**3)
_WHOLES: list[tuple[np.ndarray, Function]] = [
    (_POINTS * (_erf(_POINTS / 2**0.5) + 1) / 2, lambda b, x: b.Gelu(x)),
    (_POINTS * _sigmoid(2 * _TANH_ARGUMENT), lambda b, x: b.Gelu(x, approximate="tanh")),
    (_POINTS * _hard_sigmoid(_POINTS), lambda b, x: b.HardSwish(x)),
    (_POINTS * _sigmoid(_POINTS), lambda b, x: b.Swish(x)),
    (_hard_sigmoid(_POINTS), lambda b, x: b.HardSigmoid(x, alpha=1 / 6, beta=0.5)),
    (_hard_sigmoid(_POINTS, 0.2), lambda b, x: b.HardSigmoid(x, alpha=0.2, beta=0.5)),
]
SPELLINGS = [
    "Mul(Mul(x, Add(Erf(Div(x, 1.4142135)), 1)), 0.5)",
    "Mul(Mul(x, 0.5), Add(Erf(Mul(x, 0.70710678)), 1))",
    "Mul(x, Mul(Add(Tanh(Mul(Add(x, Mul(Pow(x, 3), 0.044715)), 0.79788456)), 1), 0.5))",
    "Div(Mul(x, Clip(Add(x, 3), 0, 6)), 6)",
    "Mul(x, HardSigmoid(x, alpha=0.16666667, beta=0.5))",
    "Mul(Min(Relu(Add(x, 3)), 6), 0.16666667)",
    "Clip(Add(Mul(x, 0.2), 0.5), 0, 1)",
]


def _spelled(d: Draw) -> Case:
    own = (text for text in SPELLINGS if terms.parse(text).ops[0] in terms.parse(d.op).ops)
    term = terms.parse(d.choice(*own))
    return d.graph(lambda b, x: term.build(b.emit, {"x": x}), d.array(d.shape()))


_GATES = "(Add | Clip | Div | HardSigmoid | Min | Mul | Sigmoid)(*_, **_)"


@pattern(
    f"(Clip | Div | Mul)({_GATES}, *_)", rounds=True, draw=_spelled, purpose=Purpose.RECOGNITION
)
def activation_from_parts(b: Site) -> Tensor:
    """Gelu, HardSwish, HardSigmoid or Swish"""
    b.only_if(b.result.dtype in ("float32", "float16"))
    steps = {b.root.outputs[0]: b.root}
    behind = _varying(b.root)
    for x in behind:  # it grows, the nearest first
        if len(steps) < _MOST_PARTS and x not in steps and (step := b.maybe_source(x, *_PARTS)):
            steps[x] = step
            behind += _varying(step)
    for x in reversed(dict.fromkeys(behind)):
        values = _values(b.root.outputs[0], x, steps)
        for wanted, whole in _WHOLES if values is not None else ():
            slack = _TOLERANCE if x.dtype == "float32" else 1e-3
            if np.all(abs(values - wanted) <= slack * np.maximum(abs(wanted), 1)):
                return whole(b, x)
    raise Refusal("")


def _varying(step: Step) -> list[Tensor]:
    return [x for x in step.inputs if x is not None and not x.is_constant]


def _values(result: Tensor, x: Tensor, steps: dict[Tensor, Step]) -> np.ndarray | None:
    """At the points, if `result` follows from `x` and from numbers alone."""

    @functools.cache
    def of(tensor: Tensor | None) -> Any:
        if tensor is None or tensor is x:
            return None if tensor is None else _POINTS
        if tensor.is_constant and tensor.known_elements == 1:
            return float(tensor.value.item())
        step = steps[tensor]
        if len(step.inputs) != 2 and step.op in ("Max", "Min"):
            raise KeyError(tensor)
        return _PARTS[step.op](*map(of, step.inputs), **step.attributes)

    try:
        with np.errstate(all="ignore"):
            return of(result)
    except KeyError:
        return None


mish = equation("mish", "Mish(x)", "Mul(x, Tanh(Softplus(x)))")
