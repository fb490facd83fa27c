"""What is known about one edge of a graph."""

from __future__ import annotations

import enum
import math
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from typing_extensions import Self

from decompose.errors import Refusal, Remedy
from decompose.ir.bounded import BoundedDim
from decompose.ir.constant import Constant

Dim = int | str | None  # fixed, named or unknown; a BoundedDim is a named one
Dims = tuple[Dim, ...]
_OPEN_SIZE = 16  # what an estimate takes a size for that is not fixed


class Exactness(enum.IntEnum):
    """Whether a float may be computed with rounding steps that the original does not have."""

    FREE = 0
    WANTED = 1  # only with approximate=True
    REQUIRED = 2  # never


class NotFinite(enum.IntEnum):
    """The worst that a float can hold when the model's inputs are finite."""

    NEVER = 0
    INFINITY = 1
    NAN = 2


class Value:
    """A tensor's type, and its contents as far as they are known. Equal only to itself.

    `dtype`, `rank`, `shape`, `size` and `value` refuse when the answer is unknown, so that a
    pattern states what it needs by using it.
    """

    __slots__ = (
        *("bounds", "constant", "container", "dims", "element", "entries", "hint", "name"),
        *("exactness", "not_finite", "quantisation", "stored"),
    )

    def __init__(
        self, element: np.dtype | None = None, dims: Dims | None = None, name: str | None = None
    ) -> None:
        self.element = element
        self.dims = dims
        self.name = name  # set only where the user's model has this very tensor
        self.hint = name  # what to call it in messages, and when a name must be made up
        self.constant: Constant | None = None
        self.entries: np.ndarray | None = None  # Dims held by a partly known shape vector
        self.bounds: tuple[int, int] | None = None  # proven range of an integer tensor
        self.container: Any = None  # the TypeProto of a sequence, map or optional
        self.stored = False  # it is a quantised weight, which stays as its codes
        # These follow from the graph around the tensor, so `learn` leaves them alone.
        self.exactness = Exactness.FREE
        self.not_finite = NotFinite.NEVER
        self.quantisation: Any = None  # its QuantParams, if it stands for codes

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        value = cls(array.dtype, array.shape)
        value.constant = Constant(array)
        return value

    def learn(self, other: Value) -> Self:
        """Take over all that is known about `other`, but not its name."""
        self.element, self.dims, self.container = other.element, other.dims, other.container
        self.constant, self.entries, self.bounds = other.constant, other.entries, other.bounds
        self.stored = other.stored
        return self

    def twin(self) -> Value:
        twin = Value().learn(self)
        twin.hint, twin.exactness, twin.not_finite = self.hint, self.exactness, self.not_finite
        return twin

    @property
    def key(self) -> Hashable:
        """Equal for tensors that no pattern can tell apart."""
        if self.constant is not None:
            return self.constant.key
        entries = None if self.entries is None else tuple(self.entries.flat)
        container = None if self.container is None else self.container.SerializeToString()
        return self.type_key, entries, self.bounds, container, self.not_finite, self.stored

    @property
    def type_key(self) -> Hashable:
        """A dtype cannot serve in a key: numpy takes None to equal float64."""
        return None if self.element is None else self.element.num, self.dims

    @property
    def is_constant(self) -> bool:
        return self.constant is not None

    @property
    def is_static(self) -> bool:
        return self.dims is not None and all(type(dim) is int for dim in self.dims)

    @property
    def bounded_axes(self) -> list[tuple[int, BoundedDim]]:
        return [(i, dim) for i, dim in enumerate(self.dims or ()) if isinstance(dim, BoundedDim)]

    @property
    def bounded_axis(self) -> int | None:
        return next((axis for axis, _ in self.bounded_axes), None)

    @property
    def bounded_entries(self) -> list[BoundedDim]:
        """Those that a shape vector holds."""
        entries = () if self.entries is None else self.entries.flat
        return list(dict.fromkeys(dim for dim in entries if isinstance(dim, BoundedDim)))

    def allows(self, shape: tuple[int, ...]) -> bool:
        """Whether an array of this shape may be the tensor."""
        dims = shape if self.dims is None else self.dims
        pairs = zip(dims, shape)
        return len(dims) == len(shape) and all(d == n for d, n in pairs if isinstance(d, int))

    @property
    def known_elements(self) -> int:
        """The number of elements, with 1 for each unknown dimension."""
        return math.prod(dim for dim in self.dims or () if isinstance(dim, int))

    @property
    def known_bytes(self) -> int:
        return self.known_elements * (4 if self.element is None else self.element.itemsize)

    @property
    def dtype(self) -> np.dtype:
        if self.element is None:
            raise Refusal(f"{self._label} must be a tensor of known type")
        return self.element

    @property
    def rank(self) -> int:
        if self.dims is None:
            raise Refusal(f"the rank of {self._label} must be known", Remedy.SHAPES)
        return len(self.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.size(axis) for axis in range(self.rank))

    def size(self, axis: int) -> int:
        dim = (self.dims or ())[self.axis(axis)]
        if not isinstance(dim, int):
            raise Refusal(f"axis {axis} of {self._label} must have a fixed size", Remedy.SHAPES)
        return dim

    def axis(self, axis: int) -> int:
        """`axis`, counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise Refusal(f"{self._label} has no axis {axis}")
        return int(axis) % self.rank

    @property
    def value(self) -> np.ndarray:
        if self.constant is None:
            raise Refusal(f"{self._label} must be a constant", Remedy.CONSTANTS)
        return self.constant.array

    @property
    def _label(self) -> str:
        return self.hint or "a tensor"

    def __repr__(self) -> str:
        dims = (
            "..." if self.dims is None else ",".join(str(d).replace("None", "?") for d in self.dims)
        )
        return f"{self.element}[{dims}]"


class Literal(Value):
    """A number that an old opset kept in an attribute. It takes the type of the node's data."""

    __slots__ = ()


def elements_in(dims: Dims | None) -> int:
    """For estimates of cost."""
    return math.prod(dim if isinstance(dim, int) else _OPEN_SIZE for dim in dims or ())


def constant_arrays(values: Iterable[Value]) -> dict[str, np.ndarray]:
    """Of those that are constants, by name."""
    return {value.name or "": value.value for value in values if value.is_constant}
