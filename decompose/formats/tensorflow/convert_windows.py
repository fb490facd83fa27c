"""How TensorFlow converts convolutions and pools over images, which have their channels last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.formats.tensorflow.conversion import Converter, constant, converts
from decompose.ir.value import Value
from decompose.patterns.support.tensorflow_windows import Layout


def _transposed(s: Converter, x: Value, *order: int) -> Value:
    if x.is_constant:
        return Value.of(x.value.transpose(order))
    moved = Value(x.dtype, tuple((x.dims or ())[axis] for axis in order))
    return s.emit("Transpose", x, constant(order), like=moved)


def _slid(
    s: Converter, op: str, inputs: list[Value], kernel: Sequence[int], given: dict[str, Any]
) -> Value:
    x, *weights = inputs
    strides, dilations = (tuple(given.get(name) or (1, 1)) for name in ("strides", "dilations"))
    s.require(given["auto_pad"] == "NOTSET" and not given.get("ceil_mode"), "with listed pads")
    s.require(x.dtype == np.float32, "on float32")
    s.require(max(dilations) == 1 or (weights and max(strides) == 1), "without these dilations")
    pads = given.get("pads") or (0,) * 4
    if any(pads):
        same = Layout(1, "SAME", strides, dilations).margins((x.dims or ())[2:], kernel)
        s.require(same == [*zip(pads[:2], pads[2:])], "with SAME padding or none")
        s.require(not given.get("count_include_pad"), "without counting the padding")
    s.require(0 not in (s.y.dims or (0,)), "with a result that is not empty")
    spans = Layout(1, dilations=dilations).spans(kernel)
    s.require(any(pads) or all(x.size(2 + i) >= n for i, n in enumerate(spans)), "on whole windows")
    window: Any = {"dilations": (1, *dilations, 1)} if weights else {"ksize": (1, *kernel, 1)}
    window |= {"strides": (1, *strides, 1), "padding": "SAME" if any(pads) else "VALID"}
    result = Value(x.dtype, tuple((s.y.dims or ())[axis] for axis in (0, 2, 3, 1)))
    y = s.emit(op, _transposed(s, x, 0, 2, 3, 1), *weights, like=result, **window)
    return _transposed(s, y, 0, 3, 1, 2)


@converts("Conv")
def _convolution(
    s: Converter, x: Value, w: Value, bias: Value | None = None, **attributes: Any
) -> Value:
    s.require(x.rank == 4 and attributes["group"] == 1, "in two dimensions, with one group")
    s.require(bias is None, "without a bias")
    return _slid(s, "Conv2D", [x, _transposed(s, w, 2, 3, 1, 0)], w.shape[2:], attributes)


@converts("AveragePool", "MaxPool")
def _pool(s: Converter, x: Value, **attributes: Any) -> Value:
    s.require(x.rank == 4 and s.results == 1, "in two dimensions, without indices")
    op = "MaxPool" if s.op == "MaxPool" else "AvgPool"
    return _slid(s, op, [x], attributes["kernel_shape"], attributes)
