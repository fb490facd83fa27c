"""Test cases for LSTM, GRU and RNN."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, Fixed, cases
from decompose.patterns.support.recurrent_gates import ACTIVATIONS, USUAL_ACTIVATIONS

_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


# Feedback amplifies the rounding of large sums without limit, and runtimes clamp inf and NaN.
# onnxruntime's gates err by a rounding step of 1: its tanh(3.2136e-4) is 3.2139e-4.
@cases(
    "LSTM",
    "GRU",
    "RNN",
    gentle=range(1, 8),
    undefined=("offset", "mask", "huge", "inf", "nan"),
    least_scale=1,
)
def recurrent_cases(d: Draw) -> Case:
    inputs, attributes = _layer(d)
    steps, batch, _ = inputs[0].shape
    directions, _, hidden = inputs[2].shape
    shapes = [(directions, 2 * _GATES[d.op] * hidden), (directions, batch, hidden)]
    if d.op == "LSTM":
        shapes += [(directions, batch, hidden), (directions, 3 * hidden)]
        attributes["input_forget"] = d.flag()
    if d.op == "GRU":
        attributes["linear_before_reset"] = d.flag()
    if d.flag():
        attributes |= _activations(d, directions)
    bias, *rest = [d.maybe_fixed(d.array(shape)) if d.flag() else None for shape in shapes]
    lengths = d.maybe_fixed(d.integers([batch], 0, steps, np.int32)) if d.flag() else None
    wanted = [bool(d.flag()) for _ in range(2 if d.op == "LSTM" else 1)]
    return d.case(
        inputs[0],
        *map(d.maybe_fixed, inputs[1:]),
        bias,
        lengths,
        *rest,
        outputs=[*wanted, True],
        clip=d.choice(None, 0.7),
        **attributes,
    )


def batch_first_cases(d: Draw) -> Case:
    """Only onnx.reference runs this layout, and it knows few of the options."""
    (x, *weights), attributes = _layer(d)
    outputs = 3 if d.op == "LSTM" else 2
    return d.case(x, *map(Fixed, weights), outputs=outputs, layout=1, **attributes)


def masked_cases(d: Draw) -> Case:
    (x, weights, recurrence), attributes = _layer(d)
    (steps, batch, _), (directions, rows, hidden) = x.shape, recurrence.shape
    states: list[Any] = [Fixed(np.zeros((directions, batch, hidden), x.dtype))]
    states += [d.array([directions, batch, hidden])] * (d.op == "LSTM")
    return d.case(
        x,
        *map(Fixed, (weights, recurrence, d.array([directions, 2 * rows]))),
        d.integers([batch], 0, steps, np.int32),
        *d.choice([], states),
        outputs=len(states) + 1,
        linear_before_reset=d.flag() if d.op == "GRU" else None,
        **attributes,
    )


def _layer(d: Draw) -> tuple[list[np.ndarray], dict[str, Any]]:
    steps, batch, features, hidden = d.shape(4, 4, high=3)
    direction = d.choice("forward", "reverse", "bidirectional")
    rows = [2 if direction == "bidirectional" else 1, _GATES[d.op] * hidden]
    shapes = [[steps, batch, features], [*rows, features], [*rows, hidden]]
    return [d.array(shape) / 2 for shape in shapes], {"direction": direction, "hidden_size": hidden}


def _activations(d: Draw, directions: int) -> dict[str, Any]:
    sound = [name for name in ACTIVATIONS if name != "Softplus"]  # onnxruntime's overflows here
    names = [d.choice(*sound) for _ in USUAL_ACTIVATIONS[d.op] * directions]
    if d.op == "RNN":  # onnxruntime's RNN wants one alpha and one beta for each direction
        names = names[:1] * directions
    counts = {
        key: directions if d.op == "RNN" else sum(key in ACTIVATIONS[name] for name in names)
        for key in ("alpha", "beta")
    }
    return {"activations": names} | {
        f"activation_{key}": [d.choice(0.3, 0.6) for _ in range(count)] or None
        for key, count in counts.items()
    }
