"""The primitives that a kernel is made of, each as C++ loops over row-major arrays.

Only numbers pass from the model into the code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from decompose.errors import Refusal
from decompose.ir.node import Node
from decompose.ir.value import Value

Step = Callable[[Node, list[str], str], list[str]]  # (node, its inputs' arrays, its result's)
Shape = Sequence[int]

_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}
_TYPES |= {f"{u}int{bits}": f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)}
_FORMULAS = {
    "Abs": "absolute({0})",
    "Add": "add({0}, {1})",
    "And": "{0} && {1}",
    "Div": "divide({0}, {1})",
    "Equal": "{0} == {1}",
    "Greater": "{0} > {1}",
    "Less": "{0} < {1}",
    "Mul": "multiply({0}, {1})",
    "Neg": "negate({0})",
    "Not": "!{0}",
    "Or": "{0} || {1}",
    "Sub": "subtract({0}, {1})",
    "Where": "{0} ? {1} : {2}",
    "Expand": "{0}",
} | {op: f"std::{op.lower()}({{0}})" for op in "Ceil Cos Exp Floor Log Sin Sqrt Tanh".split()}  # noqa: SIM905
_EXTREMES = {"Max": "larger", "Min": "smaller"}
VIEWS = ("Identity", "Reshape")  # they rename an array


def c_type(dtype: np.dtype) -> str:
    if str(dtype) not in _TYPES:
        raise Refusal(f"C++ has no {dtype}")
    return _TYPES[str(dtype)]


def _strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _spread(shape: Shape, over: Shape) -> list[int]:
    """The strides that broadcast an array of `shape` over the axes of `over`."""
    own = [stride * (size != 1) for size, stride in zip(shape, _strides(shape))]
    return [0] * (len(over) - len(shape)) + own


def _at(array: str, shape: Shape, strides: Sequence[int], offset: int | str = 0) -> str:
    """The element that the loops over `shape` have reached."""
    terms = [
        f"i{axis}" if stride == 1 else f"i{axis} * {stride}"
        for axis, (size, stride) in enumerate(zip(shape, strides))
        if stride and size != 1
    ]
    return f"{array}[{' + '.join([str(offset)] * bool(offset) + terms) or 0}]"


def _loops(shape: Shape, statement: str) -> list[str]:
    heads = [f"for (int64_t i{a} = 0; i{a} < {n}; ++i{a})" for a, n in enumerate(shape) if n != 1]
    return ["  " * depth + line for depth, line in enumerate([*heads, statement])]


def _fill(out: str, shape: Shape, expression: str) -> list[str]:
    return _loops(shape, f"{_at(out, shape, _strides(shape))} = {expression};")


def _elementwise(node: Node, arrays: list[str], out: str) -> list[str]:
    y = node.results[0]
    operands = node.operands[:1] if node.op == "Expand" else node.operands
    items = [_at(a, y.shape, _spread(v.shape, y.shape)) for a, v in zip(arrays, operands)]
    if node.op in _EXTREMES:
        expression = items[0]
        for item in items[1:]:
            expression = f"{_EXTREMES[node.op]}({expression}, {item})"
    elif node.op == "Cast" and y.dtype.kind == "b":
        expression = f"{items[0]} != 0"
    elif node.op in ("Cast", "Pow"):
        inner = items[0] if node.op == "Cast" else f"std::pow({items[0]}, {items[1]})"
        expression = f"convert<{c_type(y.dtype)}>({inner})"
    else:
        expression = _FORMULAS[node.op].format(*items)
    return _fill(out, y.shape, expression)


def _transpose(node: Node, arrays: list[str], out: str) -> list[str]:
    strides, shape = _strides(node.operands[0].shape), node.results[0].shape
    order = node.attributes.get("perm") or range(len(shape))[::-1]
    return _fill(out, shape, _at(arrays[0], shape, [strides[axis] for axis in order]))


def _integers(node: Node, position: int, default: Sequence[int]) -> list[int]:
    value = node.inputs[position] if position < len(node.inputs) else None
    return list(map(int, default if value is None else value.value.flat))


def _slice(node: Node, arrays: list[str], out: str) -> list[str]:
    x, shape = node.operands[0], node.results[0].shape
    strides, offset, starts = _strides(x.shape), 0, _integers(node, 1, ())
    axes, steps = _integers(node, 3, range(len(starts))), _integers(node, 4, [1] * len(starts))
    for start, axis, step in zip(starts, axes, steps):
        size = x.size(axis)
        offset += min(max(start + size * (start < 0), 0), size - 1) * strides[axis]
        strides[axis] *= step
    return _fill(out, shape, _at(arrays[0], shape, strides, offset))


def _concat(node: Node, arrays: list[str], out: str) -> list[str]:
    strides, axis = _strides(node.results[0].shape), node.attributes["axis"]
    lines, offset = [], 0
    for array, x in zip(arrays, node.operands):
        source = _at(array, x.shape, _strides(x.shape))
        lines += _loops(x.shape, f"{_at(out, x.shape, strides, offset)} = {source};")
        offset += x.size(axis) * strides[axis]
    return lines


def _around(x: Value, axis: int) -> tuple[int, int, int]:
    axis = x.axis(axis)
    return math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])


def _gather(node: Node, arrays: list[str], out: str) -> list[str]:
    outer, size, inner = _around(node.operands[0], node.attributes["axis"])
    shape = (outer, node.operands[1].known_elements, inner)
    row = f"position({_at(arrays[1], shape, (0, 1, 0))}, {size}) * {inner}"
    return _fill(out, shape, _at(arrays[0], shape, (size * inner, 0, 1), row))


def _arg_max(node: Node, arrays: list[str], out: str) -> list[str]:
    outer, size, inner = _around(node.operands[0], node.attributes["axis"])
    first = _at(arrays[0], (outer, inner), (size * inner, 1))
    last = "true" if node.attributes["select_last_index"] else "false"
    return _fill(out, (outer, inner), f"arg_max(&{first}, {size}, {inner}, {last})")


def _accumulated(out: str, y: Value, start: str, loops: list[str]) -> list[str]:
    """`loops` work on `sums`, which is wider than a float result."""
    kind = "double" if y.dtype.kind == "f" else c_type(y.dtype)
    lines = [f"using Sum = {kind};", f"std::vector<Sum> sums({y.known_elements}, {start});", *loops]
    lines.append(f"copy(sums.data(), {y.known_elements}, {out}.data());")
    return ["{", *(f"  {line}" for line in lines), "}"]


def _reduce(node: Node, arrays: list[str], out: str) -> list[str]:
    x = node.operands[0]
    every = () if node.attributes["noop_with_empty_axes"] else range(x.rank)
    axes = set(map(x.axis, _integers(node, 1, ()) or every))
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    combine, start = {
        "ReduceSum": ("add", "0"),
        "ReduceMax": ("larger", "least<Sum>()"),
        "ReduceMin": ("smaller", "most<Sum>()"),
    }[node.op]
    total = _at("sums", x.shape, _spread(kept, x.shape))
    statement = f"{total} = {combine}<Sum>({total}, {_at(arrays[0], x.shape, _strides(x.shape))});"
    return _accumulated(out, node.results[0], start, _loops(x.shape, statement))


def _mat_mul(node: Node, arrays: list[str], out: str) -> list[str]:
    a, b = (value.shape for value in node.operands)
    a, b = (1, *a) if len(a) == 1 else a, (*b, 1) if len(b) == 1 else b
    shape = (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], a[-1], b[-1])  # batch, m, k, n
    left = _at(arrays[0], shape, _spread((*a, 1), shape))
    right = _at(arrays[1], shape, _spread((*b[:-2], 1, *b[-2:]), shape))
    total = _at("sums", shape, _spread((*shape[:-2], 1, shape[-1]), shape))
    statement = f"{total} = add<Sum>({total}, multiply<Sum>({left}, {right}));"
    return _accumulated(out, node.results[0], "0", _loops(shape, statement))


STEPS: dict[str, Step] = {
    **dict.fromkeys((*_FORMULAS, *_EXTREMES, "Cast", "Pow"), _elementwise),
    **dict.fromkeys(("ReduceMax", "ReduceMin", "ReduceSum"), _reduce),
    "ArgMax": _arg_max,
    "Concat": _concat,
    "Gather": _gather,
    "MatMul": _mat_mul,
    "Slice": _slice,
    "Transpose": _transpose,
}
PRIMITIVES = (*STEPS, *VIEWS, "Constant")
