"""What a pattern writes its replacement with."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from decompose.errors import Refusal, Remedy
from decompose.ir import control_flow, dtypes, schema
from decompose.ir.budget import Budget
from decompose.ir.conditions import Conditions
from decompose.ir.constant import EAGER_ELEMENTS, Constant
from decompose.ir.node import Graph, Mapping, Node, copy_node
from decompose.ir.seeds import reseed
from decompose.ir.tensor import Extent, Operand, Tensor
from decompose.ir.value import Exactness, Value


class Typer(Protocol):
    def infer(self, node: Node) -> str | None:
        """Update the node's results in place. Returns why the node is invalid, if it is."""

    def definition(self, node: Node) -> Graph | None:
        """By the first pattern that holds."""


class Builder:
    """Records nodes. `b.Relu(x)` emits any standard operator, at its newest meaning.

    `op` is the operator being replaced, and `wanted` tells which of its outputs are asked for.
    Nodes whose inputs are all constant are computed on the spot.
    """

    def __init__(
        self, inference: Typer, conditions: Conditions, node: Node, budget: Budget | None = None
    ) -> None:
        self.op = node.op
        self.wanted = tuple(output is not None for output in node.outputs)
        self.conditions = conditions
        self._inference = inference
        self._nodes: list[Node] = []
        self._copies: collections.Counter[Graph] = collections.Counter()
        self._budget = budget or Budget(conditions, node)

    def __getattr__(self, op: str) -> Callable[..., Tensor]:
        if op not in schema.standard_ops():
            raise AttributeError(f"{op} is neither a method of Builder nor an ONNX operator")
        return functools.partial(self.emit, op)

    def require(self, condition: object, reason: str, remedy: Remedy | None = None) -> None:
        """State where the pattern holds. `reason` reaches the user when no pattern does."""
        if not condition:
            raise Refusal(reason, remedy)

    def only_if(self, condition: object) -> None:
        """Step aside without a reason, where the pattern has nothing to do with this node."""
        self.require(condition, "")

    def reserve(self, *, nodes: int = 0, nbytes: int = 0) -> None:
        """Refuse now if about this many nodes, or one tensor this large, would pass the limits."""
        self._budget.reserve(nodes, nbytes)

    def exact(self, x: Tensor) -> Tensor:
        """State that no step towards `x` may be replaced by one that rounds where it does not."""
        x.exactness = Exactness.REQUIRED
        return x

    def emit(self, op: str, /, *inputs: Operand | None, **attributes: Any) -> Tensor:
        """The first output of `op`. Attributes that are None are left out."""
        definition = schema.schema_of(op)
        count = definition.min_output if definition else 1
        return self.emit_many(op, count, *inputs, **attributes)[0]

    def emit_many(
        self, op: str, count: int, /, *inputs: Operand | None, **attributes: Any
    ) -> list[Tensor]:
        given = {name: _attribute(value) for name, value in attributes.items() if value is not None}
        outputs = [Tensor(self) for _ in range(count)]
        self._add(Node(op, self._tensors(op, inputs), [*outputs], schema.defaults(op) | given))
        return outputs

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        array = np.asarray(value)
        if dtype is not None and array.dtype != dtype:
            with np.errstate(all="ignore"):
                converted = array.astype(dtype)
            if converted.dtype.kind in "biu" and not np.array_equal(converted, array):
                raise Refusal(f"{np.dtype(dtype)} cannot hold the constant {array.ravel()[:4]}")
            array = converted
        return self.adopt(Value.of(array))

    def lazy(
        self,
        compute: Callable[..., ArrayLike],
        *arguments: Hashable,
        shape: Sequence[int],
        dtype: DTypeLike,
        bounds: tuple[int, int] | None = None,
    ) -> Tensor:
        """The constant `compute(*arguments)`, in this shape. It is built only if the plan wins."""
        x = Tensor(self)
        x.element, x.dims, x.bounds = np.dtype(dtype), tuple(map(int, shape)), bounds
        self.reserve(nbytes=x.known_bytes)

        def build() -> np.ndarray:
            return np.asarray(compute(*arguments), dtype).reshape(shape)

        if x.known_elements <= EAGER_ELEMENTS:
            return self.constant(build())
        x.constant = Constant(build, recipe=(compute, arguments, x.type_key))
        return x

    def whole(self, x: Tensor, dtype: DTypeLike, bounds: tuple[int, int] | None = None) -> Tensor:
        """Cast floats that hold only values of `dtype`. A Cast back then cancels with this one."""
        if x.is_constant:
            return x.cast(dtype)
        result = self.emit(schema.WHOLE, x, to=dtypes.to_code(dtype))
        result.bounds = bounds
        return result

    def shape(self, extents: Sequence[Extent]) -> Tensor:
        """An int64 vector of sizes."""
        if not any(isinstance(extent, Tensor) for extent in extents):
            return self.constant(np.array(extents, np.int64))
        sizes = [e if isinstance(e, Tensor) else self.constant([e], np.int64) for e in extents]
        return self.concat(sizes, 0)

    def concat(self, tensors: Sequence[Operand], axis: int) -> Tensor:
        if len(tensors) == 1 and isinstance(tensors[0], Tensor):
            return tensors[0]
        return self.Concat(*tensors, axis=axis)

    def stack(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return self.concat([tensor.unsqueeze(axis) for tensor in tensors], axis)

    def inline(self, body: Graph, *arguments: Tensor) -> list[Tensor]:
        """Emit the nodes of a body, such as a branch of If, and return its outputs."""
        mapping: Mapping = dict(zip(body.inputs, arguments, strict=True))
        self._inline(body, mapping)
        self._copies[body] += 1
        return [self._own(mapping.get(value, value)) for value in body.outputs]

    def definition(self, node: Node) -> Graph | None:
        """A node of a body as simpler ones, by the first pattern that holds."""
        return self._inference.definition(node)

    def adopt(self, value: Value) -> Tensor:
        """A tensor of this builder with all that is known about `value`."""
        tensor = Tensor(self).learn(value)
        tensor.hint, tensor.not_finite = value.hint, value.not_finite
        return tensor

    def finish(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        graph = Graph(list(inputs), self._nodes, list(outputs))
        graph.nodes = graph.live_nodes()
        return graph

    def _own(self, value: Value) -> Tensor:
        return value if isinstance(value, Tensor) else self.adopt(value)

    def _inline(self, body: Graph, mapping: Mapping) -> None:
        mapping.update((value, self.adopt(value)) for value in body.initializers)
        for original in body.nodes:
            node = copy_node(original, mapping)
            reseed([node], self._copies[body])
            if branch := control_flow.taken_branch(node):
                results: Sequence[Value | None] = self.inline(branch)
            elif node.op == "Identity":
                results = node.inputs
            else:
                node.outputs = [None if v is None else self.adopt(v) for v in node.outputs]
                node.origin, results = None, node.outputs
                self._add(node)
            for old, new in zip(original.outputs, results):
                if old is not None and new is not None:
                    mapping[old] = new

    def _add(self, node: Node) -> None:
        if fault := self._inference.infer(node):
            raise Refusal(f"{node.op} of {node.inputs} is invalid: {fault}")
        if not all(value.is_constant for value in node.results):
            self._nodes.append(node)
            self._budget.spend(self._nodes)

    def _tensors(self, op: str, inputs: Sequence[Operand | None]) -> list[Value | None]:
        """Turn numbers and arrays into constants of the type that the schema ties them to."""
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        if all(isinstance(operand, Tensor) for operand in given):
            return given  # type: ignore[return-value]
        variables = [_type_variable(op, index) for index in range(len(given))]
        bound = {t: x.dtype for t, x in zip(variables, given) if isinstance(x, Tensor)}
        return [
            x if x is None or isinstance(x, Tensor) else self.constant(x, bound.get(t, _natural(x)))
            for t, x in zip(variables, given)
        ]


@functools.cache
def _type_variable(op: str, index: int) -> str:
    definition = schema.schema_of(op)
    if definition is None or op == "Pow":
        return "T" if definition else str(index)
    return schema.formal(definition.inputs, index).type_str


def _natural(operand: Any) -> np.dtype:
    """The type of a constant that no tensor settles."""
    array = np.asarray(operand)
    if isinstance(operand, np.ndarray | np.generic) or array.dtype == bool:
        return array.dtype
    return np.dtype(np.float32 if dtypes.is_float(array.dtype) and array.size else np.int64)


def _attribute(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return tuple(_attribute(item) for item in value)
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value
