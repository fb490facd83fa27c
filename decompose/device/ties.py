"""Near ties: where a device may decide otherwise than the original, and still be right.

A decision is a whole number or a flag that a node makes of floats. The model is run again with the
device's decisions, where those were close.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import onnx

from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir import dtypes, schema
from decompose.ir.op_info import Trait, has
from decompose.ir.quantisation import QUANTISE
from decompose.ir.value import Value
from decompose.runtime.runnable import Step
from decompose.runtime.session import Feeds
from decompose.verify import accuracy
from decompose.verify.divergence import ancestors

Capture = Callable[[Collection[str], Feeds], dict[str, Any]]
_OF_THE_SPREAD = 0.15  # from the least score to the greatest: a pick further off is no tie
_MOST_REPLAYS = 3
_FAINT = float(np.finfo(np.float16).smallest_normal)


def nearness(max_error: float) -> float:
    """Where a device rounds, each of two values may be as far off as an output may."""
    return min(2 * max_error, 0.25)


class Decisions:
    """Those of a model in float. Methods raise RunFailure."""

    def __init__(self, model: OnnxRunnable, feeds: Feeds) -> None:
        self._model, self._steps = model, {step.tensor: step for step in model.steps()}
        self.types = {value.name or "": value for value in model.inputs} | model.types(feeds)
        live = ancestors(self._steps, model.outputs)
        self._made = {n: s for n, s in self._steps.items() if n in live and _decides(s, self.types)}
        self._nodes = {name: node for node in model.proto.graph.node for name in node.output}

    def behind(self, output: str) -> list[Step]:
        return [self._made[n] for n in ancestors(self._steps, [output]) if n in self._made]

    def replayed(self, capture: Capture, feeds: Feeds, near: float) -> tuple[list[Any], float]:
        """The model's outputs with the device's near ties, and the most that one node turned.

        A node that turned many, or one further off than `near`, decides for itself: the outputs
        show whether that matters.
        """
        theirs, outputs = capture(self._made, feeds), self._model.outputs
        known = {name: np.asarray(theirs[name], self.types[name].dtype) for name in self._made}
        known |= self._ours_where_faint(known, feeds)
        for _ in range(_MOST_REPLAYS):
            reads = [read for name in known for read in self._made[name].reads]
            ours = self._model.capture([*known, *reads, *outputs], feeds, known)
            given = ours | known
            shares = {
                name: _share_turned(self._nodes[name], given, ours[name], known[name], near)
                for name in known
                if not np.array_equal(ours[name], known[name])
            }
            if max(shares.values(), default=0) <= near / 2:
                break
            known = {name: made for name, made in known.items() if shares.get(name, 0) <= near / 2}
        return [given[name] for name in outputs], max(shares.values(), default=0.0)

    def _ours_where_faint(self, known: Feeds, feeds: Feeds) -> Feeds:
        """Scores that all underflow, as a detector's background has, are ranked by the model.

        They then spoil no tie elsewhere, and still count if they reach an output.
        """
        nodes = {n: self._nodes[n] for n in known if has(self._made[n].op, Trait.RANKS)}
        nodes = {n: node for n, node in nodes.items() if not has(node.op_type, Trait.DETECTS)}
        wanted = [*nodes, *(node.input[0] for node in nodes.values())]
        ours, found = self._model.capture(wanted, feeds, known) if nodes else {}, {}
        for name, node in nodes.items():
            x, picks = abs((ours | known)[node.input[0]]), ours[name]
            if x.size and picks.shape == known[name].shape:
                peaks = x.max(_axis_of(node), keepdims=picks.ndim == x.ndim)
                found[name] = np.where(peaks < _FAINT * min(x.max(), 1), picks, known[name])
        return found


def _axis_of(node: onnx.NodeProto) -> int:
    return (schema.defaults(node.op_type) | {a.name: a.i for a in node.attribute})["axis"]


def _decides(step: Step, types: Mapping[str, Value]) -> bool:
    def is_float(name: str) -> bool:
        return name in types and dtypes.is_float(types[name].element)

    if not any(map(is_float, step.reads)) or step.op.endswith(QUANTISE):
        return False
    if is_float(step.tensor):
        return has(step.op, Trait.ROUNDS)
    typed = step.tensor in types and types[step.tensor].element is not None
    return typed and has(step.op, Trait.JUMPS | Trait.RANKS | Trait.CASTS)


def _share_turned(
    node: onnx.NodeProto, given: Feeds, ours: np.ndarray, theirs: np.ndarray, near: float
) -> float:
    """One decision alone is no share, and neither is the order of a list."""
    x, *others = (given[name].astype(float) for name in node.input if name)
    if has(node.op_type, Trait.DETECTS):
        one, other = (set(map(tuple, rows.tolist())) for rows in (ours, theirs))
        return max(len(one ^ other) - 2, 0) / (len(one) + len(other))
    if ours.shape != theirs.shape:
        return math.inf
    turned = ours != theirs
    if has(node.op_type, Trait.RANKS):
        axis = _axis_of(node)
        ours, theirs = (i if i.ndim == x.ndim else np.expand_dims(i, axis) for i in (ours, theirs))
        close = _picks_are_close(x, ours, theirs, axis, near)
    elif ours.dtype == bool:
        left, right = np.broadcast_arrays(x, others[0] if others else 0)
        close = _sides_are_close(left, right, turned, near)
        if close and not _sides_are_close(left, right, turned, near / 10):
            return float(turned.mean())  # one flag counts too, unless it was very close
    else:  # a whole number that comes out as its neighbour was miscounted
        steps = abs(ours.astype(float) - theirs)[turned]
        close = x.shape == ours.shape and bool(steps.max() <= 1 and (x[turned] % 1).all())
    if not close:
        return math.inf
    return 0.0 if len(node.output) > 1 or turned.sum() == 1 else float(turned.mean())


def _picks_are_close(
    x: np.ndarray, ours: np.ndarray, theirs: np.ndarray, axis: int, near: float
) -> bool:
    repeats = (np.diff(np.sort(theirs, axis), axis=axis) == 0).any()
    if repeats or theirs.min() < 0 or theirs.max() >= x.shape[axis]:
        return False
    wanted, picked = (np.take_along_axis(x, indices, axis) for indices in (ours, theirs))
    real = np.where(accuracy.is_mask(x), np.nan, x)  # an offset brings no two scores nearer
    low, high = (end.reduce(real, axis, keepdims=True) for end in (np.fmin, np.fmax))
    spread = high - np.where((low >= 0) & (high <= 1), 0, low)  # probabilities have no offset
    within = (
        (wanted == picked)
        | (abs(wanted - picked) <= max(near / 2, _OF_THE_SPREAD) * spread)
        | (x.shape[axis] <= 2)
    )
    return bool(within.all()) and _are_close(wanted, picked, _typical(x), near)


def _sides_are_close(left: np.ndarray, right: np.ndarray, turned: np.ndarray, near: float) -> bool:
    one, other = left[turned], right[turned]
    counts = (one % 1 == 0) & (other % 1 == 0) & (one != other)
    return not counts.any() and _are_close(one, other, _typical(left - right), near)


def _are_close(one: np.ndarray, other: np.ndarray, typical: float, near: float) -> bool:
    scale = np.maximum(np.minimum(abs(one), abs(other)), typical)
    return bool(np.all((one == other) | (abs(one - other) <= near * scale)))


def _typical(array: np.ndarray) -> float:
    own = accuracy.distance(array, array)
    return math.sqrt(own.size / (own.count or 1))
