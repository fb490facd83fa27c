"""One neutral node as TensorFlow nodes. An operator may have several conversions."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from decompose.errors import Refusal
from decompose.ir import schema
from decompose.ir.node import Node
from decompose.ir.value import Dims, Value

Conversion = Callable[..., Any]
CONVERSIONS: dict[str, list[Conversion]] = {}
_NUMBERS = ("float16", "float32", "float64", "int32", "int64")  # what every kernel has
_INT32 = np.iinfo(np.int32)


def converts(*ops: str) -> Callable[[Conversion], Conversion]:
    """Register `function(s, *inputs, **attributes)`, which returns the node's results."""

    def register(function: Conversion) -> Conversion:
        for op in ops:
            CONVERSIONS.setdefault(op, []).append(function)
        return function

    return register


class Converter:
    """Collects nodes under TensorFlow's names. `y` is the first result of the node converted."""

    def __init__(self, node: Node) -> None:
        self.op, self.y = node.op, node.results[0]
        self.results = len(node.results)
        self.nodes: list[Node] = []

    def emit(
        self,
        op: str,
        *inputs: Value,
        element: DTypeLike | None = None,
        like: Value | None = None,
        **attributes: Any,
    ) -> Value:
        """The result has the type and shape of `like`, by default those of `y`."""
        like = self.y if like is None else like
        result = Value(like.element if element is None else np.dtype(element), like.dims)
        self.nodes.append(Node(op, [*inputs], [result], attributes))
        return result

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        if x.dtype == dtype:
            return x
        if x.is_constant:
            return constant(x.value, dtype)
        return self.emit("Cast", x, element=dtype, like=x, DstT=np.dtype(dtype).name)

    def shape(self, x: Value) -> Value:
        return self.emit("Shape", x, like=indices(None if x.dims is None else (x.rank,)))

    def size(self, x: Value, axis: int) -> Value:
        """An int32 scalar."""
        if isinstance(size := (x.dims or ())[x.axis(axis)], int):
            return constant(size)
        bounds = (constant([x.axis(axis)]), constant([x.axis(axis) + 1]), constant([1]))
        masks: Any = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask"), 0)
        shape = self.shape(x)
        return self.emit(
            "StridedSlice", shape, *bounds, like=indices(()), shrink_axis_mask=1, **masks
        )

    def require(self, condition: object, reason: str) -> None:
        if not condition:
            raise Refusal(f"TensorFlow has {self.op} only {reason}")

    def require_number(self, x: Value, kinds: str = "fi") -> None:
        names = [name for name in _NUMBERS if name[0] in kinds]
        self.require(x.dtype.name in names, f"on {', '.join(names)}, not {x.dtype}")


def constant(array: ArrayLike, dtype: DTypeLike = np.int32) -> Value:
    """Integers past int32, which stand for 'to the end', stop at its limits."""
    if dtype == np.int32:
        array = np.clip(np.asarray(array, np.int64), -_INT32.max, _INT32.max)
    return Value.of(np.asarray(array).astype(dtype))


def indices(dims: Dims | None) -> Value:
    return Value(np.dtype(np.int32), dims)


def same_shape(*values: Value) -> bool:
    """Whether that is proven."""
    first = values[0].dims
    return first is not None and None not in first and all(v.dims == first for v in values)


@functools.cache
def _keywords(conversion: Conversion) -> list[str] | None:
    """None for one that takes every attribute."""
    parameters = inspect.getfullargspec(conversion)
    return None if parameters.varkw else parameters.kwonlyargs


def convert(node: Node, conversion: Conversion) -> tuple[list[Node], list[Value | None]]:
    """The nodes, and what stands for each output of `node`. Raises Refusal."""
    converter, attributes = Converter(node), dict(node.attributes)
    if (named := _keywords(conversion)) is not None:
        for name in node.attributes.keys() - named:
            usual = attributes.pop(name) == schema.defaults(node.op).get(name)
            converter.require(usual, f"with {name} at its default")
    results = conversion(converter, *node.inputs, **attributes)
    return converter.nodes, list(results) if isinstance(results, tuple) else [results]
