"""LSTM, GRU and RNN, step by step. T steps, B sequences, H hidden units, D directions.

Gates are split before their activation: Qualcomm's HTP gives zeros for Add, Sigmoid and Split in
a row, and likewise with Tanh.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Tensor, pattern
from decompose.patterns.cases.recurrent import batch_first_cases, masked_cases
from decompose.patterns.support.recurrent_gates import (
    USUAL_ACTIVATIONS,
    Activation,
    read_activations,
)

State = Sequence[Tensor | None]  # each [1, B, H]; None is all zeros, and saves a product
Step = Callable[[Tensor, State], list[Tensor]]
_NODES_PER_STEP = {"LSTM": 13, "GRU": 14, "RNN": 3}
_WHEN_IDLE = {"LSTM": (-1, -1, 1, 0), "GRU": (1, 0, 0)}  # which gates shut, and which open
_SATURATED = 30  # Sigmoid is 0 or 1 from here on


@dataclasses.dataclass(frozen=True)
class _Cell:
    """One direction's parameters, with G gates."""

    b: Builder
    hidden: int
    recurrence: Tensor  # [H, G * H]
    recurrence_bias: Tensor | None  # [G * H], where it cannot be added to the input's
    peepholes: list[Tensor] | None
    activations: list[Activation]
    clip: float | None
    input_forget: bool

    def gate(self, which: int, total: Tensor) -> Tensor:
        if self.clip is not None:
            total = self.b.Clip(total, -self.clip, self.clip)
        return self.activations[which](total)

    def recur(self, projected: Tensor, h: Tensor | None) -> Tensor:
        return projected if h is None else projected + h @ self.recurrence

    def peep(self, which: int, total: Tensor, c: Tensor | None) -> Tensor:
        return total if self.peepholes is None or c is None else total + c * self.peepholes[which]


def _rnn(cell: _Cell) -> Step:
    return lambda projected, state: [cell.gate(0, cell.recur(projected, state[0]))]


def _lstm(cell: _Cell) -> Step:
    size = cell.hidden

    def step(projected: Tensor, state: State) -> list[Tensor]:
        h, c = state
        write, show, keep, candidate = cell.recur(projected, h).split([size] * 4, 2)
        write, keep = cell.gate(0, cell.peep(0, write, c)), cell.gate(0, cell.peep(2, keep, c))
        written = write * cell.gate(1, candidate)
        c = written if c is None else (1 - write if cell.input_forget else keep) * c + written
        return [cell.gate(0, cell.peep(1, show, c)) * cell.activations[2](c), c]

    return step


def _gru(cell: _Cell, linear_before_reset: bool) -> Step:
    sizes = [2 * cell.hidden, cell.hidden]
    gate_weights, candidate_weights = cell.recurrence.split(sizes, 1)

    def step(projected: Tensor, state: State) -> list[Tensor]:
        (h,) = state
        gates, candidate = projected.split(sizes, 2)
        gates = gates if h is None else gates + h @ gate_weights
        keep, reset = (cell.gate(0, total) for total in gates.split([cell.hidden] * 2, 2))
        if linear_before_reset:
            recalled = cell.recurrence_bias
            if h is not None:
                product = h @ candidate_weights
                recalled = product if recalled is None else product + recalled
            candidate = candidate if recalled is None else candidate + reset * recalled
        elif h is not None:
            candidate = candidate + (reset * h) @ candidate_weights
        fresh = (1 - keep) * cell.gate(1, candidate)
        return [fresh if h is None else fresh + keep * h]

    return step


@pattern("LSTM", "GRU", "RNN", wide=True)
def recurrent_unrolled(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    *,
    direction: str,
    hidden_size: int | None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    """One product for the inputs of all steps, then the cell's equations once for each step"""
    steps, hidden = x.size(0), hidden_size or recurrence.size(2)
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    b.require(steps > 0, "the sequence must not be empty")
    b.reserve(nodes=steps * len(backwards) * _NODES_PER_STEP[b.op])
    usual = USUAL_ACTIVATIONS[b.op]
    functions = read_activations(
        b, activations or usual * len(backwards), activation_alpha, activation_beta
    )
    b.require(len(functions) >= len(usual) * len(backwards), "it names too few activations")
    running = _running(lengths, steps)
    passes = []
    for index, backward in enumerate(backwards):
        projected, late_bias = x @ weights[index].transpose(1, 0), None
        if bias is not None:
            early_bias, late_bias = _biases(b, bias[index], hidden, bool(linear_before_reset))
            projected = projected + early_bias
        cell = _Cell(
            b,
            hidden,
            recurrence[index].transpose(1, 0),
            late_bias,
            None if peepholes is None else peepholes[index].split([hidden] * 3, 0),
            functions[index * len(usual) :],
            clip,
            bool(input_forget),
        )
        initial = [initial_h, initial_c] if b.op == "LSTM" else [initial_h]
        state = [None if value is None else value[index : index + 1] for value in initial]
        step = _step(cell, bool(linear_before_reset))
        passes.append(_run(b, step, projected, state, running, backward))
    histories, *finals = zip(*passes)
    return [b.stack(histories, 1), *(b.concat(final, 0) for final in finals)]


def _step(cell: _Cell, linear_before_reset: bool) -> Step:
    if cell.b.op == "GRU":
        return _gru(cell, linear_before_reset)
    return _lstm(cell) if cell.b.op == "LSTM" else _rnn(cell)


def _biases(
    b: Builder, bias: Tensor, hidden: int, linear_before_reset: bool
) -> tuple[Tensor, Tensor | None]:
    """What is added to the projected input, and what GRU's reset gate must scale first."""
    own, recurrent = bias.split([bias.size(0) // 2] * 2, 0)
    if not linear_before_reset:
        return own + recurrent, None
    early = b.concat([recurrent[:-hidden], np.zeros(hidden)], 0)
    return own + early, recurrent[-hidden:]


def _running(lengths: Tensor | None, steps: int) -> Tensor | None:
    """[T, B, 1]: whether a sequence has this step. None where all have all."""
    if lengths is None or (lengths.is_constant and (lengths.value == steps).all()):
        return None
    return lengths.reshape(1, -1, 1) > np.arange(steps).reshape(-1, 1, 1)


def _run(
    b: Builder, step: Step, projected: Tensor, state: State, running: Tensor | None, backward: bool
) -> list[Tensor]:
    """Every step's output, [T, B, H], then the final state."""
    steps = projected.size(0)
    inputs = projected.split([1] * steps, 0)
    flags = None if running is None else running.split([1] * steps, 0)
    outputs = {}
    for time in reversed(range(steps)) if backward else range(steps):
        fresh = step(inputs[time], state)
        if flags is not None:
            pairs = zip(fresh, state)
            fresh = [b.Where(flags[time], new, 0 if old is None else old) for new, old in pairs]
        state, outputs[time] = fresh, fresh[0]
    history = b.concat([outputs[time] for time in range(steps)], 0)
    if running is None or flags is None:
        return [history, *fresh]
    # An empty sequence ends in zeros, not in its initial state.
    return [b.Where(running, history, 0), *(b.Where(flags[0], final, 0) for final in fresh)]


@pattern("LSTM", "GRU", wide=True, draw=masked_cases)
def recurrent_lengths_by_gates(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    *states: Tensor | None,
    **attributes: Any,
) -> list[Tensor]:
    """One more feature is 1 past a sequence's end, where it makes the gates keep the state"""
    running, direction = _running(lengths, x.size(0)), attributes["direction"]
    plain = not any(map(attributes.get, ("layout", "clip", "input_forget"))) and len(states) < 3
    usual = USUAL_ACTIVATIONS[b.op]
    b.only_if(running is not None and plain)
    b.only_if(tuple(attributes.get("activations") or usual) in (usual, usual * 2))
    assert running is not None and lengths is not None
    h = states[0] if states else None
    unseen = b.op == "LSTM" and direction == "forward"  # only an empty sequence would meet it
    b.only_if(h is None or unseen or (h.is_constant and not h.value.any()))
    b.only_if(all(v is None or v.is_constant for v in (recurrence, bias)))
    reach = np.abs(recurrence.value).sum(2) + _SATURATED
    if bias is not None:
        reach += np.abs(bias.value).reshape(len(reach), 2, -1).sum(1)
    column = reach * np.repeat(_WHEN_IDLE[b.op], recurrence.size(2))
    x = b.concat([b.Where(running, x, 0), (~running).cast(x.dtype)], 2)
    given = x, b.concat([weights, column[..., None]], 2), recurrence, bias, None, *states
    history, *finals = b.emit_many(b.op, 3 if b.op == "LSTM" else 2, *given, **attributes)
    if b.op == "GRU":
        history = b.Where(running[:, None], history, 0)
    elif direction != "reverse":  # its output is 0 by the last step
        is_last = b.Equal(lengths.reshape(1, -1, 1), np.arange(1, x.size(0) + 1).reshape(-1, 1, 1))
        last = b.Where(is_last, history[:, 0], 0).sum(0, keepdims=True)
        finals[0] = last if direction == "forward" else b.concat([last, finals[0][1:]], 0)
    return [history, *(b.Where(running[:1], final, 0) for final in finals)]


@pattern("LSTM", "GRU", "RNN", draw=batch_first_cases)
def recurrent_time_first(
    b: Builder, x: Tensor, *rest: Tensor | None, layout: int, **attributes: Any
) -> list[Tensor]:
    """The same operator with time as the first axis, between transposes"""
    b.require(layout == 1, "time is the first axis already")
    states = [None if state is None else state.transpose(1, 0, 2) for state in rest[4:6]]
    inputs = [x.transpose(1, 0, 2), *rest[:4], *states, *rest[6:]]
    history, *finals = b.emit_many(b.op, len(b.wanted), *inputs, **attributes)
    return [history.transpose(2, 0, 1, 3), *(final.transpose(1, 0, 2) for final in finals)]
