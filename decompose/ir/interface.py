"""How to call a rewritten model as the original was called. docs/reference.md has its JSON form."""

from __future__ import annotations

import bisect
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from decompose.errors import DecomposeError

KEY, FORMAT = "decompose.interface", 1
COUNTED = "count"  # an axis whose true size the count output gives
Formula = dict[str, Any]  # of the sizes: `weights` and `offset`, or `edges` and `values`
Extent = int | str | Formula | None
Arrays = dict[str, Any]
Filler = Callable[[np.ndarray, tuple[int, ...]], np.ndarray]


def evaluate(formula: Formula, sizes: Sequence[int]) -> int:
    if "weights" in formula:
        return sum(w * size for w, size in zip(formula["weights"], sizes)) + formula["offset"]
    values = formula["values"]
    for edges, size in zip(formula["edges"], sizes):
        values = values[bisect.bisect_right(edges, size)]
    return values


def zeros(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.zeros(shape, array.dtype)


@dataclasses.dataclass(frozen=True)
class Port:
    """An input or an output of the original, and its `type` and `shape` in the result."""

    name: str
    type: str
    shape: list[int | None]
    true_type: str
    true_shape: list[Extent]
    appends_to: tuple[str, int] | None = None  # it holds the rows to add to this input and axis

    @property
    def is_sized(self) -> bool:
        return any(isinstance(size, dict) for size in self.true_shape)

    def extents(self, sizes: Sequence[int], count: int | None = None) -> list[int | None]:
        """None where all of the axis is real."""
        return [
            evaluate(size, sizes) if isinstance(size, dict) else count if size == COUNTED else None
            for size in self.true_shape
        ]

    def corner(self, array: Any, sizes: Sequence[int], count: int | None = None) -> Any:
        extents = self.extents(sizes, count)
        return array[tuple(map(slice, extents))] if set(extents) - {None} else array


@dataclasses.dataclass(frozen=True)
class Interface:
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    sizes: str | None = None  # the input that holds the true sizes
    bounds: dict[str, tuple[int, int]] = field(default_factory=dict)  # in the order of `sizes`
    requires: list[Formula] = field(default_factory=list)  # 0 at sizes where the original fails
    count: str | None = None
    is_exact: str | None = None
    constants: dict[str, Any] = field(default_factory=dict)  # former inputs; None if large

    def as_data(self) -> dict[str, Any]:
        return {"format": FORMAT} | dataclasses.asdict(self)

    @classmethod
    def stored_in(cls, metadata: Mapping[str, str]) -> Interface | None:
        if KEY not in metadata:
            return None
        try:
            data = json.loads(metadata[KEY])
            if (found := data["format"]) != FORMAT:
                raise DecomposeError(f"the model's interface has format {found}: upgrade decompose")
            data |= {side: [_built(Port, port) for port in data[side]] for side in _SIDES}
            return _built(cls, data)
        except (ValueError, KeyError, TypeError) as error:
            raise DecomposeError(f"the model's metadata {KEY!r} is damaged: {error!r}") from error

    def after(self, earlier: Interface | None) -> Interface:
        """For the result of two rewrites in a row."""
        if earlier is None:
            return self
        if self.sizes and earlier.sizes:
            raise DecomposeError("the model has max_sizes already: give all of them in one call")
        if earlier.sizes in self.constants:
            raise DecomposeError(f"to fix {earlier.sizes!r}, rewrite the original with shapes=")

        def ports(side: str) -> list[Port]:
            known = {port.name: port for port in getattr(earlier, side)}
            pairs = ((known.get(port.name), port) for port in getattr(self, side))
            return [_composed(old, new) for old, new in pairs if old]

        own: dict[str, Any] = {name: item for name, item in vars(self).items() if item}
        own |= {side: ports(side) for side in _SIDES}
        own["constants"] = earlier.constants | self.constants
        return dataclasses.replace(earlier, **own)

    def accepts(self, sizes: Sequence[int]) -> bool:
        within = all(low <= n <= high for n, (low, high) in zip(sizes, self.bounds.values()))
        return within and all(evaluate(condition, sizes) for condition in self.requires)

    def sizes_of(self, feeds: Mapping[str, Any]) -> list[int]:
        """Raises DecomposeError unless the model answers for arrays of these shapes."""
        ports = [port for port in self.inputs if port.is_sized]
        shapes = {port.name: np.shape(feeds[port.name]) for port in ports}
        for port in (port for port in ports if len(shapes[port.name]) != len(port.shape)):
            raise DecomposeError(f"the input {port.name!r} has {len(port.shape)} axes")
        met = [pair for port in ports for pair in zip(port.true_shape, shapes[port.name])]
        sizes = []
        for row, (name, (least, most)) in zip(np.eye(len(self.bounds)), self.bounds.items()):
            own = {"weights": row.tolist(), "offset": 0}
            sizes.append(size := next(n for formula, n in met if formula == own))
            if not least <= size <= most:
                raise DecomposeError(f"{name} is {size}, and the model takes {least} to {most}")
        for port in ports:
            wanted = [a if b is None else b for a, b in zip(port.shape, port.extents(sizes))]
            if any(a not in (b, None) for a, b in zip(wanted, shapes[port.name])):
                raise DecomposeError(
                    f"with {self.named(sizes)}, the input {port.name!r} has the shape {wanted},"
                    f" not {list(shapes[port.name])}"
                )
        if not self.accepts(sizes):
            raise DecomposeError(f"the original does not run with {self.named(sizes)}")
        return sizes

    def named(self, sizes: Sequence[int]) -> str:
        return ", ".join(f"{name} = {size}" for name, size in zip(self.bounds, sizes))

    def padded(self, feeds: Mapping[str, Any], filler: Filler = zeros) -> Arrays:
        """The inputs at their bounds, and their true sizes."""
        if self.sizes is None:
            return dict(feeds)
        result = {**feeds, self.sizes: np.array(self.sizes_of(feeds), np.int32)}
        for port in (port for port in self.inputs if port.is_sized):
            array = np.asarray(feeds[port.name])
            shape = tuple(n if own is None else own for own, n in zip(port.shape, array.shape))
            result[port.name] = filler(array, shape)
            result[port.name][tuple(map(slice, array.shape))] = array
        return result

    def sizes_in(self, padded: Mapping[str, Any]) -> list[int]:
        return padded[self.sizes].tolist() if self.sizes else []

    def unpadded(self, padded: Mapping[str, Any]) -> Arrays:
        sizes, ports = self.sizes_in(padded), [p for p in self.inputs if p.is_sized]
        real = {port.name: port.corner(padded[port.name], sizes) for port in ports}
        return {name: array for name, array in padded.items() if name != self.sizes} | real

    def with_caches(self, padded: Mapping[str, Any], outputs: Arrays) -> Arrays:
        """Each output that holds only new rows, after the input that it continues."""
        ends = {port.name: port.appends_to for port in self.outputs if port.appends_to}
        inputs = self.unpadded(padded) if ends else {}
        return outputs | {
            name: np.concatenate([inputs[cache], outputs[name]], axis)
            for name, (cache, axis) in ends.items()
        }


_SIDES = "inputs", "outputs"


def _composed(old: Port, new: Port) -> Port:
    pairs = zip(old.true_shape, new.true_shape or [None])
    true_shape = [a if isinstance(a, str | dict) else b for a, b in pairs]
    appends = old.appends_to or new.appends_to
    return Port(new.name, new.type, new.shape, old.true_type, true_shape, appends)


def _built(kind: Any, data: Mapping[str, Any]) -> Any:
    """A later release may add keys to the same format."""
    return kind(**{f.name: data[f.name] for f in dataclasses.fields(kind) if f.name in data})
