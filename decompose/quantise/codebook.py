"""The scale and the zero point of each tensor in each type, and the codes of each constant."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from decompose.analysis.finiteness import intervals_of
from decompose.ir.interval import FINITE
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.quantisation import LEAST_FACTOR, Coded, QuantParams, Range
from decompose.ir.value import Value
from decompose.quantise.masks import Masked
from decompose.quantise.network import Network
from decompose.quantise.saturation import telling_range
from decompose.quantise.scheme import Precision, Scheme
from decompose.quantise.weights import channel_axis

HEADROOM, _LEAST_ROOM = 2.5, 1.25  # both divide 65,535, so the highest value keeps its own code
_LARGEST = 1e38  # a span of twice this is still a float32
_LARGEST_BIAS = 2.0**30  # in steps


@dataclasses.dataclass(eq=False)
class Codebook:
    """`given` ranges stand for the samples'. Tensors that are `proven` get all they can hold."""

    network: Network
    scheme: Scheme
    given: Mapping[Value, Masked] = dataclasses.field(default_factory=dict)
    proven: frozenset[Value] = frozenset()
    clips: bool = False

    def __post_init__(self) -> None:
        self._grids: dict[tuple[Value, str], QuantParams] = {}
        self._rooms: Mapping[tuple[Value, bool], float] = {}
        self._weights: dict[tuple[Node, int, str], tuple[Coded, Any]] = {}

    def leave_room(self, rooms: Mapping[tuple[Value, bool], float]) -> None:
        """By tensor, and by whether it has 16 bits: how many times its range it gets."""
        self._rooms = rooms
        self._grids.clear()

    def grid(self, value: Value, precision: Precision) -> QuantParams:
        kin, codes = self.network.kin[value], self.scheme.codes[precision]
        if (key := (kin[0], codes)) not in self._grids:
            self._grids[key] = self._covering(self._range(kin, codes), codes)
        return self._grids[key]

    def _covering(self, ends: Range, codes: str) -> QuantParams:
        low, high = map(float, np.clip(ends, -_LARGEST, _LARGEST))
        return QuantParams.covering(low, high, np.dtype(codes), self.scheme.rules.facts.symmetric)

    def _range(self, kin: list[Value], codes: str) -> Range:
        network, wide = self.network, "16" in codes
        readers = [node for value in kin for node in network.links.readers(value)]
        value = network.clamped(kin[0]) or kin[0]
        extent, bounds = network.extents[value], self.bounds.get(value, FINITE)
        low, high = extent.low, extent.high
        exposed = any(has(node.op, Trait.RANKS | Trait.COMPARES) for node in readers)
        source = network.links.producer(value)  # a device gives Tanh and Sigmoid their whole range
        curved = source is not None and has(source.op, Trait.ELEMENTWISE)
        room = self._rooms.get((kin[0], wide), HEADROOM if wide else 1)
        room = min(max(room, _LEAST_ROOM if wide else 1), HEADROOM)
        if ends := [self._masked(member, room) for member in kin if member in self.given]:
            low, high = min(low for low, _ in ends), max(high for _, high in ends)
        elif (value in self.proven or (wide and curved)) and -1 <= bounds.low <= bounds.high <= 1:
            low, high = min(low, bounds.low), max(high, bounds.high)
        elif network.is_fitted and not value.is_constant:
            least, most = telling_range(network, value, room)
            least, most = max(least, min(bounds.low, low)), min(most, max(bounds.high, high))
            if self.clips and not (wide or exposed) and self._outputs.isdisjoint(kin):
                low, high = extent.clipped(max(low, least), min(high, most), 255)
            low, high = max(low * room, least), min(high * room, most)
        if low == high:  # as for the padding of samples that have none
            low, high = -1, 1
        if wide and any(has(node.op, Trait.TAKES_MASK) for node in readers):
            high = max(high, low + self.scheme.rules.facts.least_score_span)
        return low, high

    def _masked(self, value: Value, room: float) -> Range:
        """An early mask must hide the highest score that any room allows."""
        low, high, is_early = self.given[value]
        return low * (HEADROOM if is_early else room), high * room

    @functools.cached_property
    def bounds(self) -> Mapping[Value, Any]:
        return intervals_of(self.network.graph) if self.network.is_fitted else {}

    @functools.cached_property
    def _outputs(self) -> set[Value]:
        return set(self.network.graph.outputs)

    def read(self, node: Node, position: int, precision: Precision) -> Coded | None:
        """An input as the node gets it. None leaves it in float."""
        value, facts = node.inputs[position], self.scheme.rules.facts
        assert value is not None
        if not value.is_constant or (
            position == 0 and node.results[0] in self.network.kin.get(value, ())
        ):
            wide = "16" in self.scheme.codes[precision]
            is_factor = position == 1 and wide and info_of(node.op).products is not None
            return Coded(self._as_factor(value) if is_factor else self.grid(value, precision))
        if has(node.op, Trait.WEIGHTED):
            return (
                self._bias(node, precision)
                if position > 1
                else self._weight(node, position, precision)[0]
            )
        codes, extent = self.scheme.codes[precision], self.network.extents[value]
        codes = codes.replace("16", "8") if node.op in facts.narrow_constants else codes
        ends = self._masked(value, 1) if value in self.given else (extent.low, extent.high)
        return Coded(self._covering(ends, codes))

    def _as_factor(self, value: Value) -> QuantParams:
        """A product's second factor is a weight to a device, which cuts uint16 down to 8 bits."""
        if (key := (value, "factor")) not in self._grids:
            peak = max(map(abs, self.grid(value, Precision.WIDE).range))
            step = peak / self.scheme.rules.facts.largest_wide_weight
            self._grids[key] = QuantParams(step, 0, np.dtype(np.int16))
        return self._grids[key]

    def _weight(self, node: Node, position: int, precision: Precision) -> tuple[Coded, Any]:
        """With what the bias must add."""
        wide = precision is Precision.FULL
        axis = channel_axis(node) if position and self.scheme.per_channel else None
        own = self.scheme.codes[precision].replace("16", "8") if axis is None else "int8"
        if (key := (node, position, "int16" if wide else own)) not in self._weights:
            params = self._weight_grid(node, position, key[2], axis)
            layer = self.network.layers.get(node) if position and not wide else None
            codes, shift = (
                layer.rounded(params) if layer else (params.codes(node.operands[position].value), 0)
            )
            self._weights[key] = Coded(params, np.asarray(codes, params.dtype)), shift
        return self._weights[key]

    def _weight_grid(self, node: Node, position: int, codes: str, axis: int | None) -> QuantParams:
        weights, wide = node.operands[position], "16" in codes
        extent, least = self.network.extents[weights], self._least_steps(node, position)
        if axis is None and not wide:
            params = self._covering((extent.low, extent.high), codes)
            return dataclasses.replace(params, step=max(params.step, float(least.max())))
        top = self.scheme.rules.facts.largest_wide_weight if wide else 127
        dtype = np.dtype(codes)
        if axis is None:
            return QuantParams(max(extent.peak / top, float(least.max())) or 1.0, 0, dtype)
        peaks = np.moveaxis(abs(weights.value), axis, 0).reshape(weights.size(axis), -1).max(1)
        steps = np.maximum(peaks / top, least + 1e-30)
        shape = -1, *[1] * (weights.rank - 1 - axis)
        return QuantParams(
            np.float32(steps).reshape(shape),
            np.zeros(steps.shape, dtype).reshape(shape),
            dtype,
            axis,
        )

    def _least_steps(self, node: Node, position: int) -> np.ndarray:
        """Of the weights. With finer ones the bias overflows, or a device's factor underflows."""
        (x, *rest), finest = node.operands, max(self.scheme.codes)
        if not position or x.is_constant:
            return np.zeros(())
        before, after = (self.grid(value, finest).step for value in (x, node.results[0]))
        bias = rest[1].value if rest[1:] and rest[1].is_constant else 0
        return np.maximum(np.abs(bias) / _LARGEST_BIAS, after * LEAST_FACTOR) / before

    def _bias(self, node: Node, precision: Precision) -> Coded | None:
        x, w = (self.read(node, position, precision) for position in (0, 1))
        assert x and w
        if not self.scheme.coded_bias:
            return None
        shift = self._weight(node, 1, precision)[1] if node.operands[1].is_constant else 0
        bias = node.operands[2].value + (shift if np.shape(shift) == node.operands[2].dims else 0)
        if node.op == "Gemm" and bias.size == 1 and node.results[0].is_static:
            bias = np.full(node.results[0].size(1), bias.item())  # an NPU broadcasts none
        step: Any = np.float32(x.params.step) * np.float32(w.params.step)
        step = np.maximum(step, np.finfo(np.float32).tiny)
        if w.params.axis is None:
            step = max(float(step), float(abs(bias).max(initial=0)) / (1.5 * _LARGEST_BIAS))
            params = QuantParams(step, 0, np.dtype(np.int32))
        else:
            params = QuantParams(step.ravel(), np.zeros(step.size, np.int32), np.dtype(np.int32), 0)
        return Coded(params, np.asarray(params.codes(bias), np.int32))
