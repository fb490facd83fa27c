"""What the rules for bounded dimensions write with: padding, masks and counts."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from decompose.errors import Refusal, Remedy
from decompose.ir import schema
from decompose.ir.bounded import EVERY_ROW, UNBOUNDED, BoundedDim, Lazy, Need, Order, Size
from decompose.ir.builder import Builder
from decompose.ir.decomposer import Decomposer
from decompose.ir.domain import Domain, Table
from decompose.ir.needs import Needs, Plan
from decompose.ir.node import Links, Node, attributes_key, instantiate
from decompose.ir.op_info import Trait, has, is_random
from decompose.ir.tensor import Tensor
from decompose.ir.value import Dim, Dims, Value

MIXING = "it may mix filler rows into real results"
_FLOAT16_COUNTS = 2048
_SMALL = 64  # elements: constants up to here are told apart by their values
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Positions:
    """Indices into padded tensors. The original counts real rows, and these count all.

    They are in range in filler rows too.
    """

    physical: Value | None  # None where no axis is bounded, so that the tensor itself serves
    columns: np.ndarray  # which of `axes` each element indexes. Size 1 along bounded axes
    axes: tuple[Dim, ...]
    in_place: bool = False  # row r holds the coordinates of element r


class Padder:
    """Collects the graph's new list of nodes. Dimensions that `plan` lacks get all their rows."""

    def __init__(
        self, decomposer: Decomposer, plan: Plan, wanted: int = 0, candidates: int = 0
    ) -> None:
        self.decomposer, self.plan = decomposer, plan
        self.wanted, self.candidates = wanted, candidates  # max_detections and max_candidates
        self.nodes: list[Node] = []
        self.links = Links()
        self.written: dict[Value, Node] = {}  # the node behind each tensor, before it was padded
        self.needs = Needs()
        self.dims: dict[BoundedDim, Node] = {}  # each with the node that made it
        self.positions: dict[Value, Positions] = {}
        self.detections: BoundedDim | None = None  # of the last NMS, unless the model pads them
        self.proofs: list[Value] = []  # bool[1] from each shortlist
        self.domain = Domain()
        self.root_lengths: list[Lazy] = []
        self.given_roots = 0  # the first ones, whose sizes the caller gives
        self.proven: dict[BoundedDim, Table] = {}  # roots that may overflow, which a proof tells
        self.formulas: dict[Value, list[Table]] = {}  # of small tensors that follow from sizes
        self.finite: set[Value] = set()  # their filler is a copy of an input's padding, or 0
        self.padded: list[Value] = []  # the inputs that have padding
        self.to_zero: set[Value] = set()  # those of them whose padding is zeroed first
        self.read: set[Value] = set()  # by the graph's nodes, or as its outputs
        self.current = Node("Identity", [], [])
        self._derived: dict[Hashable, Any] = {}
        self._numbers: dict[Hashable, int] = {}

    def begin(self, node: Node) -> None:
        """Note the node as it is, before a rule edits it."""
        self.current = node
        copy = dataclasses.replace(node, inputs=list(node.inputs))
        self.written.update(dict.fromkeys(node.results, copy))
        if node.bodies or is_random(node):
            return
        given = tuple(None if value is None else self.number(value) for value in node.inputs)
        for index, result in enumerate(node.results):
            copies = has(op := schema.parts(node.op)[1], Trait.VIEW | Trait.CASTS) or op == "Expand"
            if copies and _same_type(node.operands[0], result):
                self._numbers[result] = self.number(node.operands[0])
            else:
                formula = node.op, attributes_key(node.attributes), given, index
                self._numbers[result] = self._numbers.setdefault(formula, len(self._numbers))

    def number(self, value: Value) -> int:
        """Equal for tensors that are computed alike. Exporters repeat a mask for each use."""
        key = value.key if value.is_constant and value.known_elements <= _SMALL else value
        return self._numbers.setdefault(key, len(self._numbers))

    def derive(self, key: Hashable, make: Callable[[], T]) -> T:
        """Boxes, scores and labels that are cut or joined alike stay on one axis."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def planned(self, key: Hashable) -> Need:
        return self.plan.get(key, EVERY_ROW)

    def packed(self, key: Hashable, most: int, count: Lazy, room: int = 0) -> BoundedDim:
        """A dimension of `count` rows. Without `room` it has the first few, if no more are read."""
        need = self.planned(key)
        cut = not room and need.order is not Order.BEST and need.rows < min(most, UNBOUNDED)
        room = room or (need.rows if cut else most if most < UNBOUNDED else self.wanted)
        rows = self._open(key, max(room, 1), most)
        if cut or (most >= UNBOUNDED and room == self.wanted):
            rows.holds = Need(rows.capacity, Order.FIRST)

        def length() -> Value:
            if most <= rows.capacity:
                return count()
            return self.build(lambda b, x: b.Min(x, rows.capacity), count())

        def below(b: Builder, length: Tensor) -> Tensor:
            dtype = np.int32 if rows.table is None else counting_type(b, rows.capacity)
            return row_numbers(b, rows.capacity).cast(dtype) < length.cast(dtype)

        rows.length = functools.cache(length)
        rows.mask = functools.cache(lambda: self.build(below, rows.length()))
        return rows

    def masked(self, key: Hashable, capacity: int, most: int, mask: Lazy) -> BoundedDim:
        """A dimension whose real rows are wherever `mask` is true."""
        rows = self._open(key, capacity, most)
        rows.packed, rows.mask = False, functools.cache(mask)
        rows.length = functools.cache(lambda: self.build(tally, rows.mask()))
        return rows

    @property
    def is_planning(self) -> bool:
        """Whether another run will follow this one."""
        return not self.plan

    def is_given(self, rows: BoundedDim) -> bool:
        """Whether its length follows from the inputs' sizes alone."""
        return rows.table is not None and rows.table.ndim <= self.given_roots

    def _open(self, key: Hashable, capacity: int, most: int) -> BoundedDim:
        self.dims[rows := BoundedDim(key, capacity, most)] = self.current
        return rows

    def append(self, node: Node) -> None:
        """As it is: a shape that it reads holds capacities."""
        self.nodes.append(node)
        self.links.add(node)

    def emit(self, node: Node, *dims: Sequence[Dim]) -> None:
        """A shape that it reads holds real counts. `dims` are those of its results."""
        for position, value in enumerate(node.inputs):
            if value is not None:
                replace_input(node, position, self.counted(value))
        for result, own in zip(node.results, dims):
            mark(result, own)
        self.append(node)

    def build(
        self,
        formula: Callable[..., Tensor],
        *operands: Value,
        into: Value | None = None,
        dims: Sequence[Dim] | None = None,
    ) -> Value:
        """Append the nodes of `formula(b, *operands)`, which sees fixed shapes and real counts."""
        result = self.build_many(lambda *given: [formula(*given)], *operands, into=[into])[0]
        return result if dims is None else mark(result, dims)

    def build_many(
        self,
        formula: Callable[..., Sequence[Tensor]],
        *operands: Value,
        into: Sequence[Value | None] = (),
    ) -> list[Value]:
        given = [self.counted(operand) for operand in operands]
        b = self.decomposer.builder(Node("Identity", [], []))
        inputs = [b.adopt(operand) for operand in given]
        for x in inputs:
            x.dims, x.entries = x.dims and fixed(x.dims), None
        outputs = formula(b, *inputs)
        results = [own or Value() for own, _ in zip([*into, *[None] * len(outputs)], outputs)]
        for node in instantiate(b.finish(inputs, outputs), given, results):
            node.name = f"{self.current.label}/{schema.parts(node.op)[1]}"
            self.append(node)
        return results

    def filled(self, value: Value, filler: float, axes: Collection[int] | None = None) -> Value:
        """`value` with `filler` in the rows that are not real, along all bounded axes or `axes`."""

        def along(x: Value, axis: int, rows: BoundedDim) -> Value:
            def fill(b: Builder, x: Tensor, real: Tensor) -> Tensor:
                return b.Where(real.reshape(-1, *[1] * (x.rank - 1 - axis)), x, filler)

            return self.derive(
                ("filled", x, axis, filler), lambda: self.build(fill, x, rows.mask(), dims=x.dims)
            )

        for axis, rows in value.bounded_axes:
            value = along(value, axis, rows) if axes is None or axis in axes else value
        return value

    def told_length(self, rows: BoundedDim) -> Value:
        """As the model reads it. Where its parts were cut short, it stops as the outputs do."""
        if rows.table is None and self.planned(rows.key).rows <= self.wanted < rows.capacity:
            return self.build(lambda b, x: b.Min(x, self.wanted), rows.length())
        return rows.length()

    def counted(self, shape: Value) -> Value:
        """A shape with the real number of rows in place of each capacity."""
        if (entries := shape.entries) is None or not shape.bounded_entries:
            return shape
        result = Value(shape.element, shape.dims)
        if all(isinstance(entry, Size) for entry in entries.flat):
            result.learn(Value.of(np.array(fixed(entries.flat), shape.dtype).reshape(shape.shape)))
        else:
            self.append(Node("Identity", [shape], [result]))
        for rows in shape.bounded_entries:
            here = np.array([entry is rows for entry in entries.flat]).reshape(entries.shape)
            result = self.build(_put, Value.of(here), self.told_length(rows), result)
            self.needs.count(rows, result)
        return result


def fixed(dims: Any) -> Dims:
    return tuple(dim.capacity if isinstance(dim, BoundedDim) else dim for dim in dims)


def size_along(value: Value, axis: int) -> Size:
    dim = (value.dims or ())[value.axis(axis)]
    return dim if isinstance(dim, BoundedDim) else value.size(axis)


def sizes_of(value: Value) -> list[Size]:
    return [size_along(value, axis) for axis in range(value.rank)]


def sizes_in(shape: Value) -> list[Size]:
    """The elements of a small integer tensor, each a number or the count of a dimension."""
    entries = list(shape.value.ravel().tolist() if shape.entries is None else shape.entries.flat)
    if not all(isinstance(entry, Size) for entry in entries):
        raise Refusal("each size that it reads must be fixed, or a number of rows", Remedy.SHAPES)
    return entries


def holds_sizes(shape: Value) -> bool:
    if shape.entries is None:
        return shape.is_constant and shape.dtype.kind == "i" and shape.known_elements <= _SMALL
    return all(isinstance(entry, Size) for entry in shape.entries.flat)


def only_rows(node: Node) -> BoundedDim:
    """The one bounded dimension of the node's inputs, each of which has it at most once."""
    found = {
        dim for v in node.operands for dim in (*v.bounded_entries, *dict(v.bounded_axes).values())
    }
    if len(found) != 1 or any(len(value.bounded_axes) > 1 for value in node.operands):
        raise Refusal(MIXING)
    return found.pop()


def mark(value: Value, dims: Sequence[Dim]) -> Value:
    value.dims = tuple(dims)
    if value.bounded_axes:
        value.constant = value.entries = None
    return value


def with_axis(dims: Sequence[Dim] | None, axis: int, *new: Dim) -> Dims:
    return (*(dims or ())[:axis], *new, *(dims or ())[axis + 1 :])


def row_numbers(b: Builder, capacity: int, rank: int = 1) -> Tensor:
    shape, bounds = (capacity, *[1] * (rank - 1)), (0, max(capacity - 1, 0))
    return b.lazy(np.arange, capacity, shape=shape, dtype=np.int32, bounds=bounds)


def counting_type(b: Builder, most: int) -> type:
    """An NPU is far faster on floats, as long as they hold every number."""
    return np.float32 if b.conditions.float16 and most <= _FLOAT16_COUNTS else np.int32


def tally(b: Builder, flags: Tensor) -> Tensor:
    """int32[1]: how many of a vector of booleans are true."""
    in_floats = not b.conditions.float16 or math.prod(flags.shape) <= _FLOAT16_COUNTS
    return flags.cast(np.float32 if in_floats else np.int32).sum(0, keepdims=True).cast(np.int32)


def replace_input(node: Node, position: int, value: Value) -> None:
    if node.inputs[position] is not value:
        node.inputs[position], node.origin = value, None


def _same_type(x: Value, y: Value) -> bool:
    return x.dims is not None and None not in x.dims and x.type_key == y.type_key


def _put(b: Builder, here: Tensor, length: Tensor, shape: Tensor) -> Tensor:
    if here.value.all():
        return length.cast(shape.dtype).reshape(*[1] * shape.rank).expand(*shape.shape)
    return b.Where(here, length.reshape().cast(shape.dtype), shape)
