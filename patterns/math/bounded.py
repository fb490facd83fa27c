"""Arithmetic on numbers of rows, and the arithmetic that filler would upset."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from decompose.analysis.axes import mixed_axes
from decompose.errors import Refusal
from decompose.ir import dtypes
from decompose.ir.bounded import BoundedDim, Size
from decompose.ir.builder import Builder
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.padder import MIXING, Padder, holds_sizes, replace_input, sizes_in
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.support import axis_rules
from decompose.patterns.support import bounded_sizes as sizes
from decompose.patterns.support.bounded_filler import masked
from decompose.patterns.support.bounded_formulas import give
from decompose.patterns.support.bounded_rows import align

Arithmetic = Callable[[Padder, Size, Size], Size | None]  # None: the result is only a number


def _rows_first(one: Size, other: Size) -> tuple[Size, Size]:
    return (other, one) if isinstance(one, int) else (one, other)


def add(padder: Padder, one: Size, other: Size) -> Size | None:
    if isinstance(one, int) and isinstance(other, int):
        return one + other
    if 0 in (one, other):
        return one or other
    plain = all(isinstance(size, BoundedDim) and not size.rest_of for size in (one, other))
    return sizes.joined(padder, [one, other]) if plain and one is not other else None


def subtract(padder: Padder, one: Size, other: Size) -> Size | None:
    if isinstance(other, int):
        return one - other if isinstance(one, int) else None if other else one
    if isinstance(one, int):
        return sizes.rest(padder, one, other) if one > 0 and not other.rest_of else None
    return 0 if sizes.are_equal(one, other) else None


def multiply(padder: Padder, one: Size, other: Size) -> Size | None:
    rows, factor = _rows_first(one, other)
    if not isinstance(factor, int):
        return None
    if isinstance(rows, int):
        return rows * factor
    if rows.rest_of:  # as where the rows are flattened, and then padded
        taken = multiply(padder, rows.rest_of[1], factor)
        return None if taken is None else subtract(padder, rows.rest_of[0] * factor, taken)
    return sizes.merged(padder, [rows, factor]) if 0 <= factor * rows.capacity < 2**30 else None


def lesser(padder: Padder, one: Size, other: Size) -> Size | None:
    rows, limit = _rows_first(one, other)
    if isinstance(limit, BoundedDim):
        return rows if sizes.are_equal(rows, limit) else None
    if isinstance(rows, int):
        return min(rows, limit)
    if rows.rest_of:
        return None
    return rows if limit >= rows.most else sizes.first(padder, rows, limit)


def greater(padder: Padder, one: Size, other: Size) -> Size | None:
    rows, limit = _rows_first(one, other)
    if isinstance(limit, BoundedDim):
        return None
    if isinstance(rows, int):
        return max(rows, limit)
    if rows.rest_of:
        total, counted = rows.rest_of
        within = lesser(padder, counted, total)
        return subtract(padder, total, within) if limit == 0 and within is not None else None
    return rows if limit <= rows.least else limit if limit >= rows.most else None


def _counts(values: Sequence[Value]) -> bool:
    dims = [rows for value in values for rows in value.bounded_entries]
    return any(rows.table is None for rows in dims) and all(map(holds_sizes, values))


def _combined(padder: Padder, how: Arithmetic, terms: Sequence[Size]) -> Size | None:
    total: Size | None = terms[0]
    for term in terms[1:]:
        total = None if total is None else how(padder, total, term)
    return total


def count_with(how: Arithmetic) -> Callable[[Padder, Node], bool]:
    """A size that is computed from a number of rows is a bounded one in turn."""

    def rule(padder: Padder, node: Node) -> bool:
        if not _counts(node.operands):
            return False
        arrays = (np.array(sizes_in(v), object).reshape(v.shape) for v in node.operands)
        terms = zip(*(array.flat for array in np.broadcast_arrays(*arrays)))
        return give(padder, node.results[0], [_combined(padder, how, each) for each in terms])

    return rule


def reduce_counts(padder: Padder, node: Node) -> bool:
    data, result = node.operands[0], node.results[0]
    if not (_counts([data]) and result.is_static and result.known_elements == 1):
        return False
    how = {"ReduceMin": lesser, "ReduceMax": greater}.get(node.op, multiply)
    return give(padder, result, [_combined(padder, how, sizes_in(data))])


def clip_count(padder: Padder, node: Node) -> bool:
    data, *limits = node.inputs
    if data is None or not _counts(node.operands) or data.known_elements != 1:
        return False
    size: Size | None = sizes_in(data)[0]
    for how, limit in zip((greater, lesser), limits):
        if limit is not None and size is not None:
            size = how(padder, size, sizes_in(limit)[0])
    return give(padder, node.results[0], [size])


def choose_count(padder: Padder, node: Node) -> bool:
    """where(k < n, k, n), as mmdeploy writes min(k, n)"""
    condition, *branches = node.operands
    test = padder.written.get(condition)
    while test and has(test.op, Trait.VIEW | Trait.CASTS):
        test = padder.written.get(test.operands[0])
    if not test or not has(test.op, Trait.COMPARES) or test.op == "Equal":
        return False
    values = [*test.operands, *branches]
    if not _counts(values) or any(value.known_elements != 1 for value in values):
        return False
    left, right, chosen, other = (sizes_in(value)[0] for value in values)
    if {left, right} != {chosen, other}:
        return False
    how = lesser if (chosen == left) == test.op.startswith("Less") else greater
    return give(padder, node.results[0], [how(padder, left, right)])


def divide(padder: Padder, node: Node) -> bool:
    """Filler must not divide an integer by 0."""
    if not any(not dtypes.is_float(v.dtype) and v.bounded_axes for v in node.operands[1:]):
        return False
    align(padder, node, functools.partial(axis_rules.broadcast, node))
    padder.decomposer.inference.infer(node)
    if mixed_axes(node, axis_rules.broadcast) is None:
        raise Refusal(MIXING)
    replace_input(node, 1, padder.filled(node.operands[1], 1))
    padder.emit(node)
    return True


def average(padder: Padder, node: Node) -> bool:
    """The sum of the real rows, over their number."""
    data, result = node.operands[0], node.results[0]
    axes = axis_rules.reduced_axes(node) if data.bounded_axes else []
    mixed = {axis: rows for axis, rows in data.bounded_axes if axis in axes}
    if not mixed:
        return False
    others = math.prod(data.size(axis) for axis in axes if axis not in mixed)

    def mean(b: Builder, x: Tensor, *lengths: Tensor) -> Tensor:
        count = b.Max(functools.reduce(b.Mul, lengths) * others, 1).reshape().cast(x.dtype)
        if dtypes.is_float(x.dtype):  # dividing first keeps the sum within float16
            return (x / count).sum(axes, node.attributes["keepdims"])
        return x.sum(axes, node.attributes["keepdims"]) / count

    def rescaled(b: Builder, x: Tensor, ratio: Tensor) -> Tensor:
        return x.mean(axes, node.attributes["keepdims"]) * ratio.reshape().cast(x.dtype)

    for rows in mixed.values():
        padder.needs.state(rows)
    ratio = sizes.padded_over_real(padder, list(mixed.values()))
    if ratio is not None and dtypes.is_float(data.dtype):  # float16 may not hold the count
        number = sizes.looked_up(padder, ratio.astype(np.result_type(data.dtype, np.float32)))
        padder.build(
            rescaled, masked(padder, data, 0, mixed), number, into=result, dims=result.dims
        )
        return True
    lengths = [rows.length() for rows in mixed.values()]
    padder.build(mean, padder.filled(data, 0, mixed), *lengths, into=result, dims=result.dims)
    return True


def contract(padder: Padder, node: Node) -> bool:
    """Both factors of a product must have the rows that it sums over."""
    rule = info_of(node.op).axes
    assert rule is not None

    def summed() -> list[object]:
        pairs = ((at, x, axis) for at, x in enumerate(node.operands[:2]) for axis in range(x.rank))
        return [(x.dims or ())[axis] for at, x, axis in pairs if rule(node, at, axis) is None]

    if any(isinstance(dim, BoundedDim) for dim in summed()):
        align(padder, node, lambda at, axis: -1 if rule(node, at, axis) is None else None, False)
        if len(set(summed())) > 1:
            raise Refusal(MIXING)
    return False


def draw(padder: Padder, node: Node) -> bool:
    """Each element is drawn by itself, and filler gets its own."""
    if node.op == "Multinomial" or not node.operands:
        return False
    padder.emit(node, node.operands[0].dims or ())
    return True
