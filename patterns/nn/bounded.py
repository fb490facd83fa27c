"""Layers along an axis whose size varies: each must see its true end."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from decompose.errors import Refusal
from decompose.ir.bounded import BoundedDim, capacity_of
from decompose.ir.builder import Builder
from decompose.ir.node import Node
from decompose.ir.padder import Padder, fixed, replace_input, size_along, sizes_in, with_axis
from decompose.ir.tensor import Tensor
from decompose.ir.value import Dim, Value
from decompose.patterns.indexing.bounded_spans import with_margins
from decompose.patterns.support import bounded_sizes as sizes
from decompose.patterns.support.bounded_filler import flags_of, masked
from decompose.patterns.support.bounded_formulas import read_as_sizes
from decompose.patterns.support.bounded_rows import laid_out, packed
from decompose.patterns.support.index_math import extremes
from decompose.patterns.support.sliding_window import Slide, as_attributes, stated_window

_PLACED_BY_SCALE = "asymmetric", "half_pixel", "pytorch_half_pixel"


def _spatial_axes(x: Value) -> list[int]:
    return [axis for axis, _ in x.bounded_axes if axis >= 2]


def _kernel(node: Node) -> list[int]:
    if any(value.bounded_axes for value in node.operands[1:]) or len(node.results) > 1:
        raise Refusal("its weights must have fixed sizes, and its indices must be unused")
    return list(node.attributes.get("kernel_shape") or node.operands[1].shape[2:])


def _emit(padder: Padder, node: Node, x: Value, extents: dict[int, Dim]) -> bool:
    """The node on `x`. Its result has these dimensions, and the batch of `x`."""
    replace_input(node, 0, x)
    if fault := padder.decomposer.inference.infer(node):
        raise Refusal(f"it is invalid at the largest sizes: {fault}")
    dims = node.results[0].dims or (None,) * x.rank
    padder.emit(node, [extents.get(axis, dim) for axis, dim in enumerate(dims)])
    return True


def slide(padder: Padder, node: Node) -> bool:
    """Conv and the pools. Filler becomes the padding's own value where a real window reaches it."""
    x, attributes, domain = node.operands[0], node.attributes, padder.domain
    if not (axes := _spatial_axes(x)):
        return False
    window, auto_pad = stated_window(_kernel(node), attributes), attributes["auto_pad"]
    neutral = extremes(x.dtype)[0] if node.op == "MaxPool" else 0
    extents, reals, reached = dict[int, Dim](), list[Value](), False
    for axis, own in enumerate(window, 2):
        x = packed(padder, x, axis)
        rows = size_along(x, axis)
        length, before, after = sizes.known_table(padder, rows), own.before, own.after
        if auto_pad.startswith("SAME"):
            total = own.span - ((length - 1) % own.stride + 1)
            if own.span < own.stride - 1 or (own.span != own.kernel and node.op != "Conv"):
                raise Refusal("runtimes disagree about SAME padding for such a window")
            total = np.maximum(total, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        slack = length + before + after - own.span
        count = slack // own.stride + 1
        if attributes.get("ceil_mode"):
            count += (slack % own.stride > 0) & (count * own.stride < length + before)
        domain.restrict((count > 0) & (length > 0), "its input must hold a window")
        end = (count - 1) * own.stride + own.span - before  # of the last real window
        if attributes.get("count_include_pad") and not domain.always(end <= length + after):
            if np.any(before) or np.any(after):
                raise Refusal("with ceil_mode, it must not count its padding")
            attributes = attributes | {"count_include_pad": 0}
        pads = not domain.always((end <= length) & (before == 0))
        reached, shift = reached or pads, domain.simplest(np.asarray(before))
        marks = _ones(padder, x, axis, rows)
        if shift.ndim:  # the padding in front varies, so it is written out
            fill, margins = Value.of(np.array(neutral, x.dtype)), (shift, end - length)
            x, marks = (
                with_margins(padder, x, axis, margins, value=fill),
                with_margins(padder, marks, axis, margins),
            )
            shift = np.asarray(0)
        if axis in axes and not domain.always(
            end <= sizes.known_table(padder, size_along(x, axis))
        ):
            x, marks = masked(padder, x, neutral, [axis]), padder.filled(marks, 0, [axis])
        room = capacity_of(size_along(x, axis)) + int(shift)
        needed = (domain.span(np.asarray(count))[1] - 1) * own.stride + own.span
        own = window[axis - 2] = dataclasses.replace(
            own, before=int(shift), after=max(needed - room, own.after)
        )
        extents[axis] = sizes.sized(padder, count, own.count(room - own.before), packed=True)
        reals += [marks] * (node.op == "AveragePool")
    geometry = {key: value and tuple(value) for key, value in as_attributes(window).items()}
    stated = attributes | {key: value for key, value in geometry.items() if value}
    node.attributes = (
        stated | {"auto_pad": "NOTSET"} | ({"ceil_mode": 0} if "Pool" in node.op else {})
    )
    node.origin = None
    if node.op != "AveragePool" or attributes["count_include_pad"] or not reached:
        return _emit(padder, node, x, extents)

    def over_real(b: Builder, x: Tensor, *each: Tensor) -> Tensor:
        pool = functools.partial(b.AveragePool, **node.attributes | {"count_include_pad": 1})
        real = functools.reduce(b.Mul, each)
        return pool(x) / b.Max(pool(real), 0.5 / math.prod(own.kernel for own in window))

    dims = [extents.get(axis, dim) for axis, dim in enumerate(x.dims or ())]
    padder.build(over_real, x, *reals, into=node.results[0], dims=dims)
    return True


def _ones(padder: Padder, x: Value, axis: int, rows: Dim) -> Value:
    dims = with_axis((1,) * x.rank, axis, rows)
    return padder.build(lambda b: b.constant(1, x.dtype).expand(*fixed(dims)), dims=dims)


def convolve(padder: Padder, node: Node) -> bool:
    """In ConvTranspose filler is 0, and so adds nothing to the real end."""
    x, attributes = node.operands[0], node.attributes
    if node.op == "Conv" or not (axes := _spatial_axes(x)):
        return slide(padder, node)
    if attributes.get("output_shape"):
        raise Refusal("along a size that varies, it must have no output_shape")
    window, extents = stated_window(_kernel(node), attributes), dict[int, Dim]()
    for axis in axes:
        x, own = masked(padder, packed(padder, x, axis), 0, [axis]), window[axis - 2]
        rows, extra = (
            size_along(x, axis),
            (attributes.get("output_padding") or [0] * axis)[axis - 2],
        )
        growth = _growth(own, extra, attributes["auto_pad"])
        length = sizes.known_table(padder, rows)
        count = length * own.stride + growth
        padder.domain.restrict((length > 0) & (count > 0), "its result must not be empty")
        extents[axis] = sizes.sized(padder, count, capacity_of(rows) * own.stride + growth, True)
    return _emit(padder, node, x, extents)


def _growth(own: Slide, extra: int, auto_pad: str) -> int:
    whole = own.span + extra - own.stride
    return min(whole, 0) if auto_pad.startswith("SAME") else whole - own.before - own.after


def resize(padder: Padder, node: Node) -> bool:
    """By whole scales it stays one node. Any other is followed through its lowering."""
    x, attributes = node.operands[0], node.attributes
    if node.op != "Resize" or not x.bounded_axes:
        return False
    _, _, scales, wanted = [*node.inputs, None, None, None][:4]
    placing, mode = attributes["coordinate_transformation_mode"], attributes["mode"]
    plain = not (attributes["antialias"] or attributes["exclude_outside"] or attributes.get("axes"))
    if not (plain and placing in _PLACED_BY_SCALE):
        return False
    if wanted is None or not wanted.known_elements:
        factors = scales.value.tolist() if scales and scales.is_constant else [0]
    else:
        read_as_sizes(padder, node, 3)
        pairs = zip(range(x.rank), sizes_in(node.inputs[3] or wanted))
        factors = [_whole_ratio(padder, size_along(x, axis), new) for axis, new in pairs]
    whole = all(factor >= 1 and factor % 1 == 0 for factor in factors)
    if not whole or attributes["keep_aspect_ratio_policy"] != "stretch":
        return False
    extents = dict[int, Dim](x.bounded_axes)
    for axis in (axis for axis, _ in x.bounded_axes if factors[axis] != 1):
        x, none = packed(padder, x, axis), np.asarray(0)
        rows, times = size_along(x, axis), int(factors[axis])
        count = sizes.known_table(padder, rows) * times
        extents[axis] = sizes.sized(padder, count, capacity_of(rows) * times, packed=True)
        if mode != "nearest" or (placing, attributes["nearest_mode"]) != ("asymmetric", "floor"):
            x = with_margins(padder, x, axis, (none, none), "edge", capacity=capacity_of(rows))
    node.inputs, node.origin = [x, None, Value.of(np.array(factors, np.float32))], None
    return _emit(padder, node, x, extents)


def _whole_ratio(padder: Padder, old: int | BoundedDim, new: int | BoundedDim) -> float:
    """0 where there is none."""
    if isinstance(old, int) and isinstance(new, int):
        return new / old
    if sizes.are_equal(old, new):
        return 1
    before, after = sizes.known_table(padder, old), sizes.known_table(padder, new)
    times = padder.domain.span(after)[1] // padder.domain.span(before)[1]
    return times * padder.domain.equal(before * times, after)


def normalise_instances(padder: Padder, node: Node) -> bool:
    """The device's own norm, which no square overflows.

    With 0 for filler once it is centred, the variance is too small by the share of the real rows.
    """
    x, axes = node.operands[0], _spatial_axes(node.operands[0])
    ratio = sizes.padded_over_real(padder, [size_along(x, axis) for axis in axes]) if axes else None
    if ratio is None or any(axis == 1 for axis, _ in x.bounded_axes):
        return False

    def normalised(
        b: Builder, zeroed: Tensor, scale: Tensor, bias: Tensor, *rest: Tensor
    ) -> Tensor:
        share, root, inverse = (number.cast(x.dtype) for number in rest[:3])
        mean = zeroed.mean(range(2, x.rank), keepdims=True) * share
        each = (own.reshape(-1, *[1] * (x.rank - 1 - axis)) for axis, own in zip(axes, rest[3:]))
        real = functools.reduce(b.Mul, each).cast(x.dtype)
        none = np.zeros(x.size(1), x.dtype)
        y = b.InstanceNormalization((zeroed - mean) * (real * root), scale, none, **node.attributes)
        return y * (real * inverse) + bias.reshape(-1, *[1] * (x.rank - 2))

    numbers = [
        sizes.looked_up(padder, np.asarray(ratio**power, np.float32)) for power in (1, 0.5, -0.5)
    ]
    masks = [flags_of(padder, rows) for axis, rows in x.bounded_axes if axis in axes]
    given = masked(padder, x, 0, axes), *node.operands[1:], *numbers, *masks
    padder.build(normalised, *given, into=node.results[0], dims=x.dims)
    return True


def recur(padder: Padder, node: Node) -> bool:
    """LSTM, GRU and RNN get the true length, unless they only look back."""
    if not node.operands[0].bounded_axes:
        return False
    time, batch = (1, 0) if node.attributes["layout"] else (0, 1)
    node.inputs = [*node.inputs, *[None] * (5 - len(node.inputs))]
    if any(value and value.bounded_axes for value in (*node.inputs[1:4], *node.inputs[7:])):
        raise Refusal("its weights must have fixed sizes")
    x = packed(padder, node.operands[0], time)
    steps, rows = size_along(x, time), size_along(x, batch)
    for position, value in enumerate(node.inputs[4:7], 4):
        if value is not None and isinstance(rows, BoundedDim):
            value = laid_out(padder, value, batch if position > 4 else 0, rows)
            replace_input(node, position, value if position > 4 else padder.filled(value, 0))
    looks_ahead = node.attributes["direction"] != "forward"
    if isinstance(steps, BoundedDim):
        padder.needs.state(steps)
        if node.inputs[4] is None and (looks_ahead or padder.read.intersection(node.outputs[1:])):
            each = padder.build(lambda b, n: n.expand(capacity_of(rows)), steps.length())
            replace_input(node, 4, each)
    while node.inputs[-1] is None:
        node.inputs.pop()
    replace_input(node, 0, x)
    padder.decomposer.inference.infer(node)
    padder.emit(node)
    return True
