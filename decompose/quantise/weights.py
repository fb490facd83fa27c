"""Rounding a layer's weights so that their errors cancel on the inputs that it meets.

Each error is passed on to the weights that are yet to be rounded, as in GPTQ (Frantar et al.,
2022), by the LDL form of Chee et al. (2023). What is left on average goes into the bias.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from decompose.ir.node import Node
from decompose.ir.quantisation import QuantParams, output_axis

_ROWS = 1024  # of one sample
_NARROWEST, _WIDEST = 256, 1024  # blocks of inputs: their moments take twice the weights at most
_STRIDE = 64
_AT_ONCE = 1 << 22  # weights: rounding holds six copies of those that it works on
_DAMPING = 0.1  # few samples show few of the directions that inputs take


def channel_axis(node: Node) -> int | None:
    """Of a layer's weights, if each of its outputs can have a scale of its own."""
    weights, bias = [*node.inputs, None, None, None][1:3]
    if weights is None or not weights.is_constant or not weights.known_elements:
        return None
    if (axis := output_axis(node)) is None or node.op != "Gemm":
        return axis
    return axis if bias is None or bias.dims == (weights.size(axis),) else None


class Layer:
    """Its inputs are taken in blocks, and each block of each group is rounded by itself."""

    def __init__(self, node: Node, axis: int) -> None:
        self._node, self._axis, self._shape = node, axis, node.operands[1].shape
        self._groups = node.attributes.get("group", 1)
        self._outputs = self._shape[axis] // self._groups
        self._inputs = node.operands[1].known_elements // self._shape[axis]
        self._blocks = -(-self._inputs // min(max(2 * self._outputs, _NARROWEST), _WIDEST))
        self._rows, self._random = 0, np.random.default_rng(0)
        self._sums: Any = 0
        self._products: Any = 0

    @classmethod
    def of(cls, node: Node) -> Layer | None:
        plain = {"alpha": 1, "beta": 1, "transA": 0}
        if (axis := channel_axis(node)) is None or node.op == "ConvTranspose":
            return None
        return (
            cls(node, axis)
            if all(node.attributes.get(k, v) == v for k, v in plain.items())
            else None
        )

    def include(self, x: np.ndarray) -> None:
        """Rows that hold NaN are filler."""
        if self._node.op == "Conv":
            x = self._windows(x)
        places = x.shape[: len(self._shape) - 1] if self._node.op == "Conv" else x.shape[:-1]
        count = int(np.prod(places))
        if count > _ROWS:
            x = x[np.unravel_index(self._random.choice(count, _ROWS, replace=False), places)]
        x = x.reshape(-1, self._groups, self._inputs)
        if not (x := x[~np.isnan(x).any((1, 2))]).size:
            return
        rows = self._in_blocks(x.swapaxes(0, 1))
        self._rows += rows.shape[1]
        self._sums += rows.sum(1)
        self._products += rows.swapaxes(1, 2) @ rows

    def _windows(self, x: np.ndarray) -> np.ndarray:
        """[batch, *places, channels, *kernel]. Padding is taken to be even."""
        kernel, given = self._shape[2:], self._node.attributes
        dilations, strides = (
            given.get(key) or [1] * len(kernel) for key in ("dilations", "strides")
        )
        spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations)]
        if any(given.get("pads") or ()) or "SAME" in given["auto_pad"]:
            x = np.pad(x, [(0, 0), (0, 0), *((span // 2, span // 2) for span in spans)])
        windows = sliding_window_view(x, spans, tuple(range(2, x.ndim)))
        steps = tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))
        return np.moveaxis(windows[steps], 1, x.ndim - 1)

    def _in_blocks(self, table: np.ndarray) -> np.ndarray:
        """From [groups, n, inputs] to [groups * blocks, n, width]."""
        if extra := -self._inputs % self._blocks:
            table = np.pad(table, [(0, 0), (0, 0), (0, extra)])
        count, width = table.shape[1], table.shape[2] // self._blocks
        blocks = table.reshape(self._groups, count, self._blocks, width).swapaxes(1, 2)
        return np.ascontiguousarray(blocks).reshape(-1, count, width) if count else table

    def rounded(self, params: QuantParams) -> tuple[np.ndarray, Any]:
        """The codes, and what the bias must add for their error."""
        weights = self._node.operands[1].value
        if not self._rows or not np.isfinite(self._products).all():
            return params.codes(weights), 0
        exact = np.moveaxis(weights / np.float32(params.step), self._axis, 0)
        table = exact.reshape(self._groups, self._outputs, self._inputs)
        means = self._sums.reshape(self._groups, -1, 1)[:, : self._inputs] / self._rows
        zero = np.float32(params.zero).flat[0]  # scales by channel are symmetric
        feedback, codes, shifts = _feedback(self._products), [], []
        for part in np.array_split(table, min(-(-table.size // _AT_ONCE), self._outputs), 1):
            blocks = _with_feedback(self._in_blocks(part + zero), *feedback, np.iinfo(params.dtype))
            whole = blocks.reshape(self._groups, self._blocks, part.shape[1], -1).swapaxes(1, 2)
            whole = whole.reshape(*part.shape[:2], -1)[..., : self._inputs]
            shifts.append((part + zero - whole) @ means)
            codes.append(whole.astype(params.dtype))
        if params.axis is not None:  # those have one type, so the moments have served
            self._rows = self._products = 0
        shift = np.concatenate(shifts, 1).ravel() * np.ravel(params.step)
        return np.moveaxis(np.concatenate(codes, 1).reshape(exact.shape), 0, self._axis), shift


def _feedback(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each block's inputs from the weakest up, and the share of each error that each one takes."""
    powers = np.diagonal(products, 0, 1, 2).astype(float)
    order, block = np.argsort(powers, 1, kind="stable"), np.arange(len(products))[:, None]
    moments = products[block[..., None], order[..., None], order[:, None]].astype(float)
    powers, width = powers[block, order], powers.shape[1]
    usual = np.median(powers, 1, keepdims=True) + powers.mean(1, keepdims=True) / 10
    added = _DAMPING * (powers + usual) + 1e-30
    moments[:, range(width), range(width)] += added
    factor = np.linalg.cholesky(moments)
    shares = factor.swapaxes(1, 2) / np.diagonal(factor, 0, 1, 2)[..., None]
    return order, shares.astype("f4", "C")


def _with_feedback(
    exact: np.ndarray, order: np.ndarray, shares: np.ndarray, limits: np.iinfo[Any]
) -> np.ndarray:
    """`exact` is [blocks, outputs, width], in steps. The strongest inputs are rounded first."""
    block, width = np.arange(len(exact))[:, None], exact.shape[2]
    wanted = exact.swapaxes(1, 2)[block, order]
    codes, errors = wanted.copy(), np.zeros_like(wanted)
    for end in range(width, 0, -_STRIDE):
        start = max(end - _STRIDE, 0)
        codes[:, start:end] += shares[:, start:end, end:] @ errors[:, end:]
        for at in range(end - 1, start - 1, -1):
            passed = (shares[:, at, None, at + 1 : end] @ errors[:, at + 1 : end])[:, 0]
            codes[:, at] = np.rint(codes[:, at] + passed).clip(
                max(limits.min, -limits.max), limits.max
            )
            errors[:, at] = wanted[:, at] - codes[:, at]
    return codes[block, np.argsort(order, 1)].swapaxes(1, 2)
