"""A detector's head lays its levels end to end. An NPU is faster on them while they are images."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Site, Tensor, pattern
from decompose.ir.site import Step
from decompose.patterns.support.index_maps import IndexMap, index_map, moved

_MOST_ROWS, _MOST_STEPS = 16, 6


def _levels(b: Site, x: Tensor, rows: np.ndarray) -> list[Tensor]:
    """The images of which these rows of `x`, [1, rows, places], are the channels."""
    b.only_if(x.rank == 3 and x.size(0) == 1 and np.all(np.diff(rows) == 1))
    step = b.maybe_source(x, "Concat")
    if step and x.axis(step.attributes["axis"]) == 2:
        return [image for part in step.inputs for image in _levels(b, part, rows)]
    found = index_map(b, x)
    source, (_, own, places) = found.source, found.offsets
    b.only_if(source is not x and source.rank in (3, 4) and source.size(0) == 1)
    b.only_if(np.array_equal(places, np.arange(source.known_elements // source.size(1))))
    channels, within = np.divmod(own[rows] + found.start, places.size)
    b.only_if(not within.any() and np.all(np.diff(channels) == 1))
    if source.rank == 3:
        return _levels(b, source, channels)
    return [_channels(b, source, int(channels[0]), int(channels[-1]) + 1)]


def _channels(b: Site, image: Tensor, start: int, end: int) -> Tensor:
    """From the one part that holds them, if the image is a Concat of channels."""
    step, at = b.maybe_source(image, "Concat"), 0
    for part in step.inputs if step and image.axis(step.attributes["axis"]) == 1 else ():
        if at <= start and end <= at + part.size(1):
            return part[:, start - at : end - at]
        at += part.size(1)
    return image[:, start:end]


def _end_to_end(b: Builder, images: list[Tensor]) -> Tensor:
    return b.concat([image.reshape(1, image.size(1), -1) for image in images], 2)


def _distributions(d: Draw) -> Case:
    sides, bins = d.shape(2, 2, low=2)
    w, turned = d.array([1, bins, 1, 1]), "Transpose" in d.op

    def build(b: Builder, *images: Tensor) -> Tensor:
        x = _end_to_end(b, list(images))[:, 1:].reshape(1, sides, bins, -1)
        if turned:
            return b.Conv(b.Softmax(x.transpose(0, 3, 1, 2), axis=3).transpose(0, 3, 2, 1), w)
        return b.Conv(b.Softmax(x.transpose(0, 2, 1, 3), axis=1), w)

    return d.graph(build, *(d.array([1, 1 + sides * bins, size, size + 1]) for size in (2, 1)))


@pattern(
    "Conv(y := Softmax(x, axis=axis), w, **_)",
    "Conv(y := Transpose(Softmax(x, axis=axis), **_), w, **_)",
    finite=True,
    draw=_distributions,
    enables=True,
)
def expectations_by_level(b: Site, y: Tensor, x: Tensor, w: Tensor, *, axis: int) -> Tensor:
    """the mean of each side's distribution, level by level"""
    b.only_if(y.rank == 4 and w.shape == (1, y.size(1), 1, 1) and y.shape[2:] == b.result.shape[2:])
    b.only_if(y.dtype == np.float32 and y.size(0) == 1 and y.size(2) <= _MOST_ROWS)
    order = b.source(y).attributes.get("perm") or range(4)
    b.only_if(order[1] == x.axis(axis) and set(b.root.attributes.get("strides", ())) <= {1})
    found, (_, bins, sides, places) = index_map(b, x), y.shape
    _, *outer, inner = (found.offsets[own] for own in order)
    rows, within = np.divmod(np.add.outer(*outer).T.ravel() + found.start, places)
    b.only_if(found.source.size(-1) == places and not within.any())
    b.only_if(np.array_equal(inner, np.arange(places)))
    weights = np.kron(np.eye(sides, dtype=np.float32), w.value.reshape(1, bins))[..., None, None]
    means = []
    for image in _levels(b, found.source, rows):
        parts = (image[:, side * bins : (side + 1) * bins] for side in range(sides))
        means.append(b.Conv(b.concat([b.Softmax(part, axis=1) for part in parts], 1), weights))
    return _end_to_end(b, means).reshape(*b.result.shape)


def _some_rows(d: Draw) -> Case:
    def build(b: Builder, *images: Tensor) -> Any:
        x = _end_to_end(b, list(images))
        return x[:, 1:] if "Slice" in d.op else b.emit_many("Split", 2, x, [1, 2], axis=1)

    return d.graph(build, *(d.array([1, 3, size, 2]) for size in (2, 1)))


@pattern("Slice(Concat(*_, **_), *_)", "Split(Concat(*_, **_), *_, **_)", draw=_some_rows)
def rows_by_level(b: Site) -> list[Tensor]:
    """the scores of each level from its own Conv"""
    x, parts = b.root.inputs[0], []
    b.only_if(x.is_static and x.known_elements and None not in b.root.outputs)
    for y in b.root.outputs:
        b.only_if(y.known_elements and y.shape[::2] == x.shape[::2] and x.rank == 3)
        found = moved(b.root, y, [IndexMap.of(x)])
        b.only_if(np.array_equal(found.offsets[2], np.arange(x.size(2))))
        parts.append(_end_to_end(b, _levels(b, x, (found.offsets[1] + found.start) // x.size(2))))
    return parts


def _mixed_rows(d: Draw) -> Case:
    w, images = d.array([3, 2]), (d.array([1, 2, size, 2]) for size in (2, 1))
    return d.graph(lambda b, *images: b.MatMul(w, _end_to_end(b, list(images))), *images)


@pattern("MatMul(w, x := Concat(*_, **_))", rounds=True, draw=_mixed_rows, enables=True)
def product_by_level(b: Site, w: Tensor, x: Tensor) -> Tensor:
    """a mixing of rows as a 1 x 1 Conv of each level"""
    b.only_if(w.rank == 2 and x.rank == 3 and x.dtype == np.float32)
    weights = w.value[..., None, None]
    return _end_to_end(b, [b.Conv(own, weights) for own in _levels(b, x, np.arange(x.size(1)))])


def _steps_on_levels(d: Draw) -> Case:
    other, images = d.array([d.choice(1, 2), 6]), (d.array([1, 2, size, 2]) for size in (2, 1))
    op = "Sigmoid" if d.op.startswith("Sigmoid") else d.choice("Add", "Mul", "Sub")
    others = [other] * (op != "Sigmoid")
    return d.graph(lambda b, *images: b.emit(op, _end_to_end(b, list(images)), *others), *images)


@pattern(
    "(Add | Mul | Sub)(x := Concat(*_, **_), _)",
    "Sigmoid(x := Concat(*_, **_))",
    draw=_steps_on_levels,
)
def step_by_level(b: Site, x: Tensor) -> Tensor:
    """a step with the anchors or the strides on each level"""
    b.only_if(x.rank == 3 and x.dims == b.result.dims)
    others = [np.broadcast_to(own.value, x.shape) for own in b.root.inputs if own is not x]
    results = []
    for image in _levels(b, x, np.arange(x.size(1))):
        places = math.prod(image.shape[2:])
        own = [_least(values[..., :places].reshape(image.shape)) for values in others]
        others = [values[..., places:] for values in others]
        b.only_if(len(own) == len(b.root.inputs) - 1)
        results.append(b.again(b.root, image, *own))
    return _end_to_end(b, results)


def _least(values: np.ndarray) -> np.ndarray:
    """What broadcasts to them: one for each channel, if that is all that varies."""
    firsts = values[..., :1, :1]
    return firsts if np.all(values == firsts) else values


class _Mixing:
    """Reads a tensor as `weights @ source + shift`, of one source with a few rows."""

    def __init__(self, b: Site) -> None:
        self._b, self.source = b, None

    def of(self, x: Tensor, depth: int) -> tuple[np.ndarray, np.ndarray]:
        b = self._b
        b.only_if(depth and x.rank == 3 and x.shape[::2] == b.result.shape[::2])
        if step := b.maybe_source(x, "Add", "Div", "Mul", "Sub"):
            return self.through(step, depth - 1)
        source = (step := b.source(x, "Slice", "Split")).inputs[0]
        found = moved(step, x, [IndexMap.of(source)])
        b.only_if(self.source in (None, source) and source.size(1) <= _MOST_ROWS)
        b.only_if(np.array_equal(found.offsets[2], np.arange(source.size(2))) and x.size(0) == 1)
        self.source = source
        return np.eye(source.size(1))[(found.offsets[1] + found.start) // x.size(2)], np.zeros(
            x.shape
        )

    def through(self, step: Step, depth: int) -> tuple[np.ndarray, np.ndarray]:
        if step.op == "Concat":
            weights, shifts = zip(*(self.of(x, depth) for x in step.inputs))
            return np.concatenate(weights), np.concatenate(shifts, 1)
        left, right = (
            (np.zeros((1, 1)), x.value) if x.is_constant else self.of(x, depth) for x in step.inputs
        )
        if step.op in ("Add", "Sub"):
            sign = 1 if step.op == "Add" else -1
            self._b.only_if(
                all(x.is_constant or x.dims == step.outputs[0].dims for x in step.inputs)
            )
            weights, shift = left[0] + sign * right[0], left[1] + sign * right[1]
            self._b.only_if(len(weights) == shift.shape[1])
            return weights, shift
        self._b.only_if(step.inputs[1].is_constant and right[1].size == 1 and right[1].item())
        factor = right[1].item() ** (1 if step.op == "Mul" else -1)
        return left[0] * factor, left[1] * factor


def _corners_to_centres(d: Draw) -> Case:
    points = d.array([1, 2, places := d.integer(1, 5)])

    def build(b: Builder, x: Tensor) -> Tensor:
        low, high = points - x[:, :2], x[:, 2:] + points
        return b.concat([(low + high) / 2, high - low], 1)

    return d.graph(build, d.array([1, 4, places]))


@pattern(
    "Concat((Add | Div | Mul | Sub)(*_), *_, axis=1)",
    rounds=True,
    finite=True,
    draw=_corners_to_centres,
)
def sums_of_rows_as_product(b: Site) -> Tensor:
    """the arithmetic of boxes as one MatMul and one Add"""
    b.only_if(b.result.is_static and b.result.dtype == np.float32)
    weights, shift = (mixing := _Mixing(b)).through(b.root, _MOST_STEPS)
    return b.MatMul(np.float32(weights), mixing.source) + np.float32(shift)
