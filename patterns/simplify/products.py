"""Matrix products in the forms that NPUs are fastest on."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Site, Tensor, pattern
from decompose.patterns.float16.squares import number
from decompose.patterns.simplify.weights import factors_of, per_channel, scaled
from decompose.patterns.support.index_maps import IndexMap, index_map

_MOST_STEPS = 20
_WORTH_RESHAPING = 1 << 12  # elements. On a CPU, two Reshapes take as long as adding to these
_GEMM = "Gemm(x, w, bias=None, alpha=1.0, beta=1.0, **gemm)"


@pattern("Add(MatMul(x, w), bias)", rounds=True)
def dense_as_gemm(b: Site, x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """MatMul and Add as a Gemm of rank 2"""
    b.only_if(w.is_constant and w.rank == 2 and x.rank >= 2 and x.rank == b.result.rank)
    b.only_if(w.size(0) > 2)  # on coordinates, its Reshape would hide a Clip from quantisers
    b.only_if(x.rank == 2 or b.conditions.float16 or b.result.known_elements > _WORTH_RESHAPING)
    rows = x if x.rank == 2 else x.reshape(math.prod(x.shape[:-1]), w.size(0))
    y = b.Gemm(rows, w, per_channel(b, bias, -1))
    return y if x.rank == 2 else y.reshape(*b.result.shape)


def _outputs_axis(gemm: dict[str, Any]) -> int:
    return 0 if gemm["transB"] else 1


def _bias_of(b: Site, bias: Tensor | None) -> Any:
    b.only_if(bias is None or bias.rank <= 1)
    return np.float32(0) if bias is None else bias.value


@pattern(f"(Add | Div | Mul)({_GEMM}, constant)", rounds=True)
def affine_joins_gemm(
    b: Site, x: Tensor, w: Tensor, bias: Tensor | None, constant: Tensor, **gemm: Any
) -> Tensor:
    """a scale or a shift in the weights of the Gemm before it"""
    if b.root.op == "Add":
        return b.Gemm(x, w, _bias_of(b, bias) + per_channel(b, constant, 1), **gemm)
    factors = factors_of(b, constant, 1)
    w = scaled(b, w, factors, _outputs_axis(gemm))
    return b.Gemm(x, w, None if bias is None else _bias_of(b, bias) * factors, **gemm)


@pattern("(Div | Mul)(MatMul(x, w), constant)", rounds=True)
def scale_joins_product(b: Site, x: Tensor, w: Tensor, constant: Tensor) -> Tensor:
    """a scale in the weights of the MatMul before it"""
    b.only_if(w.rank == 2 and x.rank >= 2)
    return x @ scaled(b, w, factors_of(b, constant, -1), 1)


@pattern("MatMul(Mul(x, gain), w)", rounds=True, enables=True)
def gain_joins_product(b: Site, x: Tensor, gain: Tensor, w: Tensor) -> Tensor:
    """a gain in the weights of the MatMul after it"""
    b.only_if(w.rank == 2 and gain.rank <= 1 and gain.dtype == np.float32 and x.rank)
    b.only_if(x.size(-1) == w.size(0) and abs(gain.value).max(initial=0) <= 2**12)
    return x @ scaled(b, w, np.broadcast_to(gain.value, w.size(0)), 0)


def _scaled_scores(d: Draw) -> Case:
    w, bias, turns = d.array([3, 4]), d.array([4]), d.flag()

    def build(b: Builder, x: Tensor, keys: Tensor, sine: Tensor) -> Tensor:
        q = b.Gemm(x, w, bias).reshape(2, 2, 2).transpose(1, 0, 2)
        q = q * sine + b.concat([-q[..., 1:], q[..., :1]], 2) if turns else q
        return b.emit(d.choice("Div", "Mul"), q @ keys, 0.3)

    return d.graph(build, d.array([2, 3]), d.array([2, 2, 3]), d.array([2]))


@pattern(
    "(Div | Mul)(y := (MatMul | Reshape | Transpose)(*_, **_), constant)",
    rounds=True,
    draw=_scaled_scores,
)
def scale_joins_projection(b: Site, y: Tensor, constant: Tensor) -> Tensor:
    """the scale of attention in the weights of its queries"""
    b.only_if(2**-6 <= abs(number(constant)) <= 2**6 and y.dtype == np.float32)
    b.only_if(y.dims == b.result.dims)
    factor = number(constant) ** (1 if b.root.op == "Mul" else -1)

    @functools.cache
    def scale(x: Tensor) -> Tensor:
        step = b.source(
            x, "Add", "Concat", "Gemm", "MatMul", "Mul", "Neg", "Reshape", "Slice", "Transpose"
        )
        first, *rest = step.inputs
        if step.op in ("Gemm", "MatMul") and rest[0].is_constant:
            b.only_if(abs(factor) <= 1 or x is y)  # or else what lies between could overflow
            b.only_if(all(own is None or own.is_constant for own in rest))
            return b.again(step, first, *(None if own is None else own * factor for own in rest))
        b.only_if(len(b.seen) < _MOST_STEPS and step.op != "Gemm")
        alike = step.inputs if step.op in ("Add", "Concat") else [first]
        return b.again(step, *(scale(own) for own in alike))

    return scale(y)


def _columns(d: Draw) -> Case:
    rows, depth, heads, width = d.shape(4, 4)
    w, bias, part = (
        d.array([depth, 3 * heads * width]),
        d.array([3 * heads * width]),
        d.integer(0, 2),
    )
    forms = (
        lambda y: y.reshape(rows, heads, 3, width)[:, :, part : part + 1],
        lambda y: y[:, part * width : (part + 1) * width],
    )
    return d.graph(lambda b, x: d.choice(*forms)(b.Gemm(x, w, bias)), d.array([rows, depth]))


@pattern(
    "(Gather | Slice)((Gemm | Reshape | Transpose)(*_, **_), *_, **_)", draw=_columns, enables=True
)
def columns_of_gemm(b: Site) -> Tensor:
    """a Gemm for each part of its columns"""
    found = index_map(b, b.root.outputs[0], b.root)
    step, width = b.source(found.source, "Gemm"), found.source.size(-1)
    x, w, bias = step.inputs[0], step.inputs[1], [*step.inputs, None][2]
    b.only_if(w.is_constant and (bias is None or bias.shape == (width,)))
    across = [axis for axis, own in enumerate(found.offsets) if np.any(own % width)]
    row, first = divmod(found.start, width)
    columns = functools.reduce(
        np.add.outer, (found.offsets[axis] for axis in across), np.array(first)
    )
    b.only_if(columns.min() >= 0 and columns.max() < width > columns.size)
    offsets = [own // width * columns.size for own in found.offsets]
    for index, axis in enumerate(across):
        offsets[axis] = np.arange(columns.shape[index]) * math.prod(columns.shape[index + 1 :])
    w = w.take(columns.ravel(), _outputs_axis(step.attributes))
    y = b.again(step, x, w, None if bias is None else bias.take(columns.ravel()))
    return IndexMap(y, offsets, row * columns.size).written(b)


def _grouped_heads(d: Draw) -> Case:
    groups, each, rows, depth = d.shape(4, 4, low=2)
    turned = d.flag()

    def build(b: Builder, x: Tensor, keys: Tensor) -> Tensor:
        spread = keys[:, :, None].expand(1, groups, each, depth, depth).reshape(1, -1, depth, depth)
        return x @ (spread.transpose(0, 1, 3, 2) if turned else spread)

    return d.graph(
        build, d.array([1, groups * each, rows, depth]), d.array([1, groups, depth, depth])
    )


@pattern("MatMul(x, y := (Gather | Reshape | Transpose)(*_, **_))", draw=_grouped_heads)
def heads_of_a_group_as_rows(b: Site, x: Tensor, y: Tensor) -> Tensor:
    """the heads that share keys or values as more rows, so that those are not repeated"""
    b.only_if(x.rank == y.rank > 2 and x.shape[:-2] == y.shape[:-2])
    heads = (found := index_map(b, y)).offsets[-3]
    each = int(np.sum(heads == 0))
    b.only_if(each > 1 and np.array_equal(np.repeat(heads[::each], each), heads))
    shared = found.along(-3, heads[::each]).written(b)
    return (x.reshape(*shared.shape[:-2], -1, x.size(-1)) @ shared).reshape(*b.result.shape)


@pattern("Mul(Concat(Neg(first), second, axis=axis), other)", enables=True)
def sign_joins_factor(
    b: Site, first: Tensor, second: Tensor, other: Tensor, *, axis: int
) -> Tensor:
    """the sign of a rotation in its sine"""
    b.only_if(first.axis(axis) == first.rank - 1 and first.dtype == np.float32)
    signs = np.repeat([-1, 1], [first.size(-1), second.size(-1)])
    return b.Concat(first, second, axis=axis) * (other * signs)
