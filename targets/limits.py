"""The conditions under which a target takes one operator."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from decompose.analysis.bounds import bounds_of
from decompose.errors import Refusal, Remedy
from decompose.ir import schema
from decompose.ir.node import Node
from decompose.ir.value import Value

BROADCASTS = {
    "none": "on equal shapes",
    "scalar": "on equal shapes or with a scalar",
    "vector": "on equal shapes, or with a scalar or a vector",
    "channel": "with one value in all, or one for each channel",
}


@dataclasses.dataclass(frozen=True)
class Limits:
    """Attributes and input names are those of the operator's newest version."""

    types: tuple[str, ...] | None = None  # of the data input
    min_rank: int | None = None  # of the data input
    max_rank: int | None = None  # of every input and output
    min_opset: int | None = None
    max_opset: int | None = None
    max_outputs: int | None = None
    min_outputs: int | None = None  # so many of the first must be used
    stored: tuple[str | int, ...] = ()  # inputs that must be constants, or dequantised ones
    constant: tuple[str | int, ...] = ()  # inputs, by name or position
    broadcast: str = "any"  # or "channel", "vector" along the last axis, "scalar", or "none"
    min_input_rank: int | None = None  # of every input
    min_inputs: int | None = None
    max_inputs: int | None = None
    max_batch: int | None = None  # the first size of the data input, from rank 2
    kept_axes: int | None = None  # leading axes of the data input that the result must keep
    variable: tuple[str | int, ...] = ()  # inputs that must not be constants
    nonnegative: tuple[str | int, ...] = ()  # integer inputs that must be proven so
    positive: tuple[str | int, ...] = ()  # inputs that must be above 0, if they are constants
    within_data: tuple[str | int, ...] = ()  # inputs that no axis may have longer than the data
    result_types: tuple[str, ...] = ()  # of the first result
    single: tuple[str | int, ...] = ()  # inputs that must have one element
    absent: tuple[str | int, ...] = ()  # optional inputs and attributes that must be left out
    present: tuple[str | int, ...] = ()  # and those that must be given
    input_values: Mapping[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)
    input_types: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    input_ranks: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    max_values: Mapping[str, float] = dataclasses.field(default_factory=dict)  # attributes, inputs
    max_size: int | None = None  # of each axis of the data input
    min_last_size: int | None = None  # of the data input: the depth of a matrix product
    empty: bool = True  # whether a tensor may have no elements
    single_constants: bool = True  # whether an input may be a constant of one element
    uneven_pads: bool = True  # whether an axis may be padded more at one end
    uneven_scales: bool = True  # whether a size may change by other than a whole factor or divisor
    wide_pads: bool = True  # whether a window may lie wholly in the padding before an axis
    lossless: bool = False  # its result's type must be proven to hold its integer input
    cancels: bool = False  # it is taken only to cancel with a neighbour, and else replaced
    powers_of_two: bool = True  # whether its last input may be one constant 2, 4, 8 and so on
    equal_batches: bool = False  # inputs of rank 3 or more must agree on all but the last two axes
    dynamic: bool = True  # whether a size may be left open
    finite: bool = False  # whether it is wrong on infinities or NaN
    attributes: Mapping[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)

    def with_also(self, further: Limits) -> Limits:
        """Lists of inputs and tables are joined. Any other limit is replaced."""
        changed: dict[str, Any] = {}
        for key, given in vars(further).items():
            if isinstance(given, dict):
                changed[key] = {**getattr(self, key), **given}
            elif isinstance(given, tuple) and key != "types":
                changed[key] = getattr(self, key) + given
            elif given != getattr(Limits, key):
                changed[key] = given
        return dataclasses.replace(self, **changed)

    def constant_positions(self, op: str) -> list[int]:
        return _positions(op, self.constant)

    def why_illegal(self, node: Node, opset: int | None) -> Refusal | None:
        """The limit that `node` breaks, worded to follow 'the target takes Op only'."""
        if broken := self._broken(node, opset) or self._broken_by_inputs(node):
            return Refusal(broken)
        names = schema.input_names(node.op)
        for position in self.constant_positions(node.op):
            value = node.inputs[position] if position < len(node.inputs) else None
            if value is not None and not value.is_constant:
                name = repr(names[position]) if position < len(names) else position
                return Refusal(f"with a constant input {name}", Remedy.CONSTANTS)
        if not self.dynamic and not all(v.is_static for v in (*node.operands, *node.results)):
            return Refusal("on fixed shapes", Remedy.SHAPES)
        if self.finite:
            return Refusal("on values that are neither infinite nor NaN", Remedy.APPROXIMATE)
        return None

    def _broken(self, node: Node, opset: int | None) -> str | None:
        data = node.data
        if opset is not None and not (self.min_opset or 0) <= opset <= (self.max_opset or opset):
            return f"at opsets {self.min_opset or 1} to {self.max_opset or schema.NEWEST_OPSET}"
        if data is not None and self.types and str(data.element) not in (*self.types, "None"):
            return f"on {', '.join(self.types)}, not {data.element}"
        if data is not None and data.dims is not None and len(data.dims) < (self.min_rank or 0):
            return f"from rank {self.min_rank}"
        if self.max_rank is not None and highest_rank(node) > self.max_rank:
            return f"up to rank {self.max_rank}"
        if self.max_outputs is not None and any(
            v is not None for v in node.outputs[self.max_outputs :]
        ):
            return f"with up to {self.max_outputs} outputs"
        if self.min_outputs and None in [*node.outputs, None][: self.min_outputs]:
            return f"with its first {self.min_outputs} outputs"
        if self.broadcast != "any" and self._broadcasts(node):
            return BROADCASTS[self.broadcast]
        pads = node.attributes.get("pads") or ()
        if not self.uneven_pads and pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
            return "with the same padding at both ends of an axis"
        if not self.uneven_scales and not _scales_evenly(node):
            return "where each size is multiplied or divided by a whole number"
        if not self.wide_pads and any(pads) and any(map(operator.ge, pads, _window(node))):
            return "with less padding before an axis than its window spans"
        for name, allowed in self.attributes.items():
            if name in node.attributes and not _allows(allowed, node.attributes[name]):
                return f"with {name} {' or '.join(map(str, allowed))}, not {node.attributes[name]}"
        return None

    def _broken_by_inputs(self, node: Node) -> str | None:
        if self.max_inputs is not None and len(node.inputs) > self.max_inputs:
            return f"with up to {self.max_inputs} inputs"
        if len(node.inputs) < (self.min_inputs or 0):
            return f"with {self.min_inputs} inputs or more"
        if self.min_input_rank and lowest_input_rank(node) < self.min_input_rank:
            return f"with every input of rank {self.min_input_rank} or more"
        if self.max_batch is not None and not _batch_within(node.data, self.max_batch):
            return f"with a first axis of size up to {self.max_batch}"
        if self.kept_axes and not _keeps_axes(node, self.kept_axes):
            return f"where the first {self.kept_axes} axes keep their sizes"
        if not self.empty and has_empty_tensor(node):
            return "on tensors that are not empty"
        if not self.single_constants and any(
            v.is_constant and _is_single(v) for v in node.operands
        ):
            return "without a constant of one element"
        if self.lossless and not _holds(node.results[0], node.operands[0]):
            return f"on values that are proven to fit {node.results[0].element}"
        if not self.powers_of_two and _is_power_of_two(node.operands[-1]):
            return "without a constant power of two"
        if self.equal_batches and len({(v.dims or ())[:-2] for v in node.operands} - {()}) > 1:
            return "on equal batch axes"
        for name in self.absent:
            if name in node.attributes or _input(node, name) is not None:
                return f"without {name!r}"
        for name in self.present:
            given = _input(node, name)
            if name not in node.attributes and (given is None or given.dims == (0,)):
                return f"with {name!r} given"
        for name, allowed in self.input_values.items():
            value = _input(node, name)
            if value is not None and not (
                value.is_constant and np.isin(value.value, allowed).all()
            ):
                return f"with a constant {name!r} of {' or '.join(map(str, allowed))}"
        for name, most in self.max_values.items():
            if _greatest(node, name) > most:
                return f"with {name} up to {most}"
        if self.max_size and node.data is not None:
            sizes = [size for size in node.data.dims or () if isinstance(size, int)]
            if max(sizes, default=0) > self.max_size:
                return f"on axes of size up to {self.max_size}"
        last = node.data.dims[-1] if node.data is not None and node.data.dims else None
        if self.min_last_size and isinstance(last, int) and last < self.min_last_size:
            return f"on a last axis of at least {self.min_last_size}"
        for name, ranks in self.input_ranks.items():
            value = _input(node, name)
            if value is not None and value.dims is not None and value.rank not in ranks:
                return f"with {name!r} of rank {' or '.join(map(str, ranks))}"
        for name in self.variable:
            if (value := _input(node, name)) is not None and value.is_constant:
                return f"with an input {name!r} that is not a constant"
        for name in self.stored:
            if (value := _input(node, name)) is not None and not (
                value.is_constant or value.stored
            ):
                return f"with stored weights {name!r}"
        for name in self.single:
            if (value := _input(node, name)) is not None and not _is_single(value):
                return f"with an input {name!r} of one element"
        for name in self.nonnegative:
            if (value := _input(node, name)) is not None and (bounds_of(value) or (0,))[0] < 0:
                return f"with an input {name!r} that is proven not to be negative"
        for name in self.positive:
            if (value := _input(node, name)) and value.is_constant and (value.value <= 0).any():
                return f"with a positive {name!r}"
        for name in self.within_data:
            if (value := _input(node, name)) is not None and _exceeds(value, node.operands[0]):
                return f"with {name!r} no longer than the data on any axis"
        if self.result_types and str(node.results[0].element) not in (*self.result_types, "None"):
            return f"with a result of {', '.join(self.result_types)}"
        for name, types in self.input_types.items():
            value = _input(node, name)
            if value is not None and str(value.element) not in (*types, "None"):
                return f"with {name!r} of {', '.join(types)}, not {value.element}"
        return None

    def _broadcasts(self, node: Node) -> bool:
        if self.broadcast == "channel":
            data, *others = node.operands
            return not all(_is_per_channel(value, data) for value in others)
        shapes = {value.dims for value in node.operands}
        if self.broadcast == "vector":
            shapes -= {dims[-1:] for dims in shapes if dims is not None and len(dims) > 1}
        return len(shapes if self.broadcast == "none" else shapes - {()}) > 1


def lowest_input_rank(node: Node) -> int:
    ranks = (len(v.dims) for v in node.inputs if v is not None and v.dims is not None)
    return min(ranks, default=highest_rank(node))


def highest_rank(node: Node) -> int:
    values = (*node.inputs, *node.outputs)
    return max((len(v.dims or ()) for v in values if v is not None), default=0)


def _positions(op: str, inputs: tuple[str | int, ...]) -> list[int]:
    names = schema.input_names(op)
    wanted = [item for item in inputs if isinstance(item, int) or item in names]
    return [item if isinstance(item, int) else names.index(item) for item in wanted]


def _input(node: Node, name: str | int) -> Value | None:
    return next(
        (node.inputs[i] for i in _positions(node.op, (name,)) if i < len(node.inputs)), None
    )


def _greatest(node: Node, name: str) -> float:
    """Of an attribute, or of an input as far as it is known."""
    if name == "kernel_shape" and name not in node.attributes:  # a convolution's weights tell it
        return max((n for n in (node.operands[1].dims or ())[2:] if isinstance(n, int)), default=0)
    if (value := _input(node, name)) is None:
        return float(np.max(node.attributes.get(name, 0), initial=0))
    return float(value.value.max(initial=0)) if value.is_constant else 0


def _batch_within(data: Value | None, limit: int) -> bool:
    if data is None or data.dims is None or len(data.dims) < 2:
        return True
    return isinstance(data.dims[0], int) and data.dims[0] <= limit


def _window(node: Node) -> list[int]:
    kernel = node.attributes.get("kernel_shape") or node.operands[:2][-1].dims
    sizes = [size if isinstance(size, int) else 1 for size in kernel or ()]
    count = len(node.attributes["pads"]) // 2
    dilations = node.attributes.get("dilations") or [1] * count
    return [(size - 1) * step + 1 for size, step in zip(sizes[-count:], dilations)]


def _is_single(value: Value) -> bool:
    return value.is_static and value.known_elements == 1


def _exceeds(value: Value, data: Value) -> bool:
    pairs = zip(value.dims or (), data.dims or ())
    return any(isinstance(a, int) and isinstance(b, int) and a > b for a, b in pairs)


def _holds(result: Value, source: Value) -> bool:
    room, bounds = bounds_of(Value(result.element)), bounds_of(source)
    return bool(room and bounds and room[0] <= bounds[0] and bounds[1] <= room[1])


def _is_power_of_two(value: Value) -> bool:
    number = value.value.item() if value.is_constant and _is_single(value) else 0
    return number > 1 and math.frexp(number)[0] == 0.5


def _is_per_channel(value: Value, data: Value) -> bool:
    if value.dims is None or data.dims is None or value.rank > data.rank:
        return False
    return all(n == 1 or axis == 1 for axis, n in enumerate(value.dims, data.rank - value.rank))


def _keeps_axes(node: Node, count: int) -> bool:
    data, result = node.data, node.results[0]
    if data is None or data.dims is None or result.dims is None:
        return False
    return data.dims[:count] == result.dims[:count] and None not in data.dims[:count]


def _scales_evenly(node: Node) -> bool:
    data, result = node.operands[0], node.results[0]
    if not (data.is_static and result.is_static and result.known_elements):
        return False
    return not any(max(pair) % min(pair) for pair in zip(data.shape, result.shape))


def has_empty_tensor(node: Node) -> bool:
    """An empty constant vector is no tensor but a parameter, such as a list of no axes."""
    tensors = [v for v in node.operands if not (v.is_constant and v.dims == (0,))]
    if node.op == "Concat":
        tensors = node.operands
    return any(0 in (value.dims or ()) for value in (*tensors, *node.results))


def _allows(allowed: tuple[Any, ...], value: Any) -> bool:
    """A list attribute passes as a whole, or when each of its elements does."""
    if isinstance(value, tuple):
        return value in allowed or all(_allows(allowed, item) for item in value)
    if isinstance(value, float):  # attributes are stored in float32
        return any(
            isinstance(a, int | float) and np.float32(a) == np.float32(value) for a in allowed
        )
    return not isinstance(value, np.ndarray) and value in allowed
