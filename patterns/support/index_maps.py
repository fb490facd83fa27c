"""What a run of moving nodes does to its one source, whatever nodes it is written with."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from decompose.authoring import Site, Tensor
from decompose.errors import Refusal
from decompose.ir.site import Step

_MOST_STEPS, _MOST_PLACES, _MOST_AXES = 12, 1 << 20, 4
_VIEWS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MOVING = (*_VIEWS, "Concat", "Expand", "Gather", "Slice", "Split", "Tile", "Transpose")


class Run(NamedTuple):
    """`size` positions, each `stride` after the one before."""

    size: int
    stride: int


@dataclasses.dataclass(frozen=True)
class IndexMap:
    """An element lies in the flat `source` at `start`, plus one offset for each of its axes."""

    source: Tensor
    offsets: Sequence[np.ndarray]  # each begins with 0
    start: int = 0

    @classmethod
    def of(cls, x: Tensor) -> IndexMap:
        return cls(x, [np.arange(n) * math.prod(x.shape[i + 1 :]) for i, n in enumerate(x.shape)])

    def along(self, axis: int, offsets: np.ndarray) -> IndexMap:
        new = list(self.offsets)
        new[axis] = offsets - offsets[0]
        return IndexMap(self.source, new, self.start + int(offsets[0]))

    def reshaped(self, shape: Sequence[int]) -> IndexMap:
        """Only the axes that are cut anew are spelled out. Raises Refusal if they then mix."""
        old, new, group = [o for o in self.offsets if o.size > 1], [], np.zeros(1, np.int64)
        for size in shape:
            while group.size % size:
                if group.size * old[0].size > _MOST_PLACES:
                    raise Refusal("")
                group = np.add.outer(group, old.pop(0)).ravel()
            rows = group.reshape(size, -1)
            if not np.array_equal(rows, rows[:, :1] + (group := rows[0])):
                raise Refusal("")
            new.append(rows[:, 0])
        return IndexMap(self.source, new, self.start)

    def runs(self) -> list[Run]:
        """The fewest that are nested in each other, the outermost first. Raises Refusal."""
        runs: list[Run] = []
        for flat in reversed(self.offsets):
            while flat.size > 1:
                size = int(np.argmax([*(flat != np.arange(flat.size) * flat[1]).tolist(), True]))
                if flat.size % size or (np.diff(flat.reshape(-1, size)) != flat[1]).any():
                    raise Refusal("")
                inner = runs.pop() if runs and math.prod(runs[-1]) == flat[1] else Run(1, flat[1])
                runs.append(Run(size * inner.size, int(inner.stride)))
                flat = flat[::size]
        return runs[::-1]

    def written(self, b: Site) -> Tensor:
        """As a Slice and a Transpose in the fewest axes, or as several Transposes of four."""
        runs, start, span = self.runs(), self.start, math.prod(self.source.shape)
        order = sorted(range(len(runs)), key=lambda index: -runs[index].stride)
        sizes, cuts = [], []
        for size, stride in [*(runs[index] for index in order), Run(1, 1)]:
            b.only_if(stride > 0 and span % stride == 0)
            first, start = divmod(start, stride)
            b.only_if(first + size <= span // stride)
            sizes += [span // stride] * (span > stride)
            cuts += [slice(first, first + size)] * (span > stride)
            span = stride
        x, shape = self.source, [offsets.size for offsets in self.offsets]
        whole = [cut.stop - cut.start == size for cut, size in zip(cuts, sizes)]
        edges = np.cumprod([1, *x.shape])  # where the source's own axes meet
        for axis in reversed(range(1, len(sizes))):
            if whole[axis] and (whole[axis - 1] or math.prod(sizes[:axis]) not in edges):
                size, cut = sizes.pop(axis), cuts[axis - 1]
                sizes[axis - 1] *= size
                cuts[axis - 1 : axis + 1] = [slice(cut.start * size, cut.stop * size)]
        x = x if all(whole) else x.reshape(*sizes)[tuple(cuts)]
        if len(runs) > _MOST_AXES:
            x = _by_swaps(x, order, [run.size for run in runs])
        elif order != sorted(order):
            lead = max(min(len(shape), _MOST_AXES) - len(runs), 0)  # so that no Reshape need follow
            x = x.reshape(*[1] * lead, *(runs[index].size for index in order))
            x = x.transpose(*range(lead), *(np.argsort(order) + lead).tolist())
        return x.reshape(*shape)


def _by_swaps(x: Tensor, order: list[int], sizes: list[int]) -> Tensor:
    """Sorts its axes, which stand in this order, by swapping two blocks of them at a time."""
    for at in range(len(order)):
        if (start := order.index(at)) > at:
            end = start + 1
            while order[end : end + 1] == [at + end - start]:
                end += 1
            blocks = order[:at], order[at:start], order[start:end], order[end:]
            x = x.reshape(*(math.prod(sizes[axis] for axis in block) for block in blocks))
            x, order = x.transpose(0, 2, 1, 3), blocks[0] + blocks[2] + blocks[1] + blocks[3]
    return x


def index_map(b: Site, y: Tensor, step: Step | None = None) -> IndexMap:
    """From as far back as one tensor alone feeds it. `step` gives `y`, if that is the root's."""
    steps, edge, sources = dict[Tensor, Step](), {y: 0}, [y] * (step is None)
    while len(steps) < _MOST_STEPS:
        nearest = sorted(edge, key=edge.__getitem__)
        ahead = ((x, step if x is y and step else b.maybe_source(x, *_MOVING)) for x in nearest)
        if (found := next(((x, own) for x, own in ahead if own and _is_fixed(own)), None)) is None:
            break
        steps[found[0]], depth = found[1], edge.pop(found[0]) + 1
        edge |= {part: depth for part in _data(found[1]) if part not in steps}
        sources += [*edge] * (len(edge) == 1)
    for source in reversed(sources):

        @functools.cache
        def mapped(x: Tensor, source: Tensor = source) -> IndexMap:
            if x is source:
                return IndexMap.of(x)
            return moved(steps[x], x, [mapped(part) for part in _data(steps[x])])

        with contextlib.suppress(Refusal, KeyError):
            return mapped(y)
    raise Refusal("")


def _is_fixed(step: Step) -> bool:
    data, results = _data(step), step.outputs
    settings = all(x is None or x.is_constant for x in step.inputs[len(data) :])
    sized = all(x is not None and x.is_static and x.known_elements for x in (*data, *results))
    return settings and sized


def _data(step: Step) -> list[Tensor]:
    return step.inputs if step.op == "Concat" else step.inputs[:1]


def moved(step: Step, y: Tensor, parts: list[IndexMap]) -> IndexMap:
    x, axis = parts[0], step.attributes.get("axis", 0)
    settings = [None if t is None else t.value for t in step.inputs[len(parts) :]]
    if step.op == "Transpose":
        order = step.attributes.get("perm") or range(y.rank)[::-1]
        return dataclasses.replace(x, offsets=[x.offsets[own] for own in order])
    if step.op in ("Expand", "Tile"):
        offsets = [np.zeros(1, np.int64)] * (y.rank - len(x.offsets)) + list(x.offsets)
        return dataclasses.replace(x, offsets=list(map(np.resize, offsets, y.shape)))
    if step.op == "Concat":
        others = [
            np.concatenate(part.along(axis, part.offsets[axis][:1]).offsets) for part in parts
        ]
        if not all(np.array_equal(others[0], other) for other in others):
            raise Refusal("")
        x = x.along(axis, np.concatenate([p.offsets[axis] + p.start - x.start for p in parts]))
    elif step.op == "Split":
        first = sum(part.size(axis) for part in step.outputs[: step.outputs.index(y)])
        x = x.along(axis, x.offsets[axis][first:][: y.size(axis)])
    elif step.op == "Gather":
        x = x.along(axis, x.offsets[axis].take(step.inputs[1].value.ravel(), mode="wrap"))
    elif step.op == "Slice":
        starts, ends, axes, strides = [
            None if s is None else s.tolist() for s in [*settings, None, None][:4]
        ]
        for start, end, own, stride in zip(
            starts or (), ends or (), axes or range(y.rank), strides or [1] * y.rank
        ):
            if (kept := x.offsets[own][start:end:stride]).size != y.size(own):
                raise Refusal("")  # ONNX clamps a backward start otherwise than Python
            x = x.along(own, kept)
    return x.reshaped(y.shape)
