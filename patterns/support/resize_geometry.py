"""Where each output pixel of a Resize lies in its input, axis by axis.

All is written on tensors, so it folds to constants when sizes are fixed and runs in the model when
they are not. It follows onnxruntime's types and order of steps, which decide ties between pixels.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Extent, Tensor

CROP = "tf_crop_and_resize"
_TIE_WIDTH = 1e-6  # onnxruntime takes a coordinate this close to halfway for a tie


@dataclasses.dataclass(frozen=True)
class Stretch:
    """One resized axis. `scale` and the ends of `region` are float32[1]."""

    b: Builder
    axis: int
    old: Extent
    new: Extent
    scale: Tensor
    region: tuple[Tensor, Tensor] | None

    @property
    def last(self) -> Tensor:
        return real(self.b, self.old) - 1

    def coordinates(self, transformation: str) -> Tensor:
        """float32[new]: the place of each output pixel, counted in input pixels."""
        b, new = self.b, real(self.b, self.new)
        pixels = count_to(b, self.new)
        if transformation == "asymmetric":
            return pixels / self.scale
        if transformation == "align_corners":
            return pixels * self.last / b.Max(new - 1, 1)
        if transformation == CROP:
            return self._unless_unscaled(pixels, self._in_region(pixels, new))
        centres = (pixels + 0.5) / self.scale
        if transformation == "half_pixel":
            return centres - 0.5
        if transformation == "pytorch_half_pixel":
            return (centres - 0.5) * b.Min(new - 1, 1)
        if transformation == "tf_half_pixel_for_nn":
            return self._unless_unscaled(pixels, centres)
        b.require(transformation == "half_pixel_symmetric", f"{transformation!r} is not defined")
        old = real(b, self.old)
        offset = old / 2 * (1 - new / (self.scale * old))
        centres = (pixels + 0.5).cast(np.float64) / self.scale.cast(np.float64)
        return (offset.cast(np.float64) + centres - 0.5).cast(np.float32)

    def nearest(self, transformation: str, rounding: str) -> Tensor:
        """int32[new]: the input pixel that each output pixel copies."""
        b, places = self.b, self.coordinates(transformation)
        if rounding == "ceil":
            return self.clamp(b.Ceil(places))
        below = b.Floor(places)
        if rounding == "floor":
            return self.clamp(below)
        past_half = places - below - 0.5
        if rounding == "round_prefer_floor":
            return self.clamp(below + (past_half > _TIE_WIDTH).cast(np.float32))
        b.require(rounding == "round_prefer_ceil", f"{rounding!r} is not defined")
        return self.clamp(below + 1 - (past_half < -_TIE_WIDTH).cast(np.float32))

    def clamp(self, pixels: Tensor) -> Tensor:
        return self.b.Min(self.b.Max(pixels, 0), self.last).cast(np.int32)

    def outside(self, places: Tensor) -> Tensor:
        return (places < 0) | (places > self.last)

    def _in_region(self, pixels: Tensor, new: Tensor) -> Tensor:
        assert self.region is not None
        b, (start, end) = self.b, self.region
        spread = start * self.last + pixels * (end - start) * self.last / b.Max(new - 1, 1)
        return b.Where(new > 1, spread, (start + end) * 0.5 * self.last)

    def _unless_unscaled(self, pixels: Tensor, places: Tensor) -> Tensor:
        """onnxruntime leaves an axis of scale 1 alone, whatever the transformation."""
        if self.scale.is_constant:
            return places
        return self.b.Where(self.b.Equal(self.scale, 1), pixels, places)


def real(b: Builder, extent: Extent) -> Tensor:
    return b.shape([extent]).cast(np.float32)


def count_to(b: Builder, extent: Extent) -> Tensor:
    """float32[extent]: 0, 1, 2 and so on."""
    if isinstance(extent, Tensor):
        return b.Range(0, extent.reshape(), 1).cast(np.float32)
    b.reserve(nbytes=4 * extent)
    return b.constant(np.arange(extent), np.float32)


def given(x: Tensor | None) -> Tensor | None:
    """Exporters write an absent input as an empty tensor."""
    return None if x is None or x.dims == (0,) else x


def stretches(
    b: Builder,
    x: Tensor,
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    attributes: dict[str, Any],
) -> list[Stretch]:
    """The axes that may change, in rising order."""
    axes = [x.axis(axis) for axis in attributes.get("axes") or range(x.rank)]
    extents = x.extents
    old = [extents[axis] for axis in axes]
    scales, sizes = given(scales), given(sizes)
    b.require((scales is None) != (sizes is None), "exactly one of scales and sizes must be given")
    if sizes is None:
        assert scales is not None
        factors = [scales[i : i + 1] for i in range(len(axes))]
        new = [_scaled(b, extent, factor) for extent, factor in zip(old, factors)]
    else:
        new = [_extent(sizes[i : i + 1]) for i in range(len(axes))]
        factors = [_ratio(b, *pair) for pair in zip(new, old)]
        if (policy := attributes["keep_aspect_ratio_policy"]) != "stretch":
            common = b.emit("Min" if policy == "not_larger" else "Max", *factors)
            factors = [common] * len(axes)
            new = [_extent(b.Floor(common * real(b, n) + 0.5).cast(np.int64)) for n in old]
    if sizes is None or attributes["keep_aspect_ratio_policy"] != "stretch":
        together = (
            [[i] for i in range(len(axes))] if attributes["antialias"] else [range(len(axes))]
        )
        for group in together:
            if all(_may_keep_size(factors[i], rounded=sizes is not None) for i in group):
                _unscale_if_same(b, old, new, factors, group)
    cropping = attributes["coordinate_transformation_mode"] == CROP
    found = []
    for i, axis in enumerate(axes):
        region = _region(b, roi, i, len(axes)) if cropping else None
        if not _is(factors[i], 1):
            found.append(Stretch(b, axis, old[i], new[i], factors[i], region))
        elif region is not None and region[0].is_constant:
            whole = _is(region[0], 0) and _is(region[1], 1)
            b.require(whole, "runtimes disagree about cropping an axis that keeps its size")
    return sorted(found, key=lambda stretch: stretch.axis)


def _may_keep_size(scale: Tensor, *, rounded: bool) -> bool:
    return not scale.is_constant or (0 if rounded else 1) <= scale.value.item() < 2


def _unscale_if_same(
    b: Builder, old: list[Extent], new: list[Extent], scales: list[Tensor], group: Sequence[int]
) -> None:
    """Like PyTorch, onnxruntime copies what keeps its size, even if its scale is not quite 1."""
    scaled = [i for i in group if not _is(scales[i], 1)]
    if scaled:
        changes = [abs(real(b, new[i]) - real(b, old[i])) for i in scaled]
        changed = functools.reduce(operator.add, changes) > 0
        for i in scaled:
            scales[i] = b.Where(changed, scales[i], 1)


def _region(b: Builder, roi: Tensor | None, index: int, count: int) -> tuple[Tensor, Tensor]:
    b.require(given(roi) is not None, f"{CROP} needs a roi")
    assert roi is not None
    ends = roi.cast(np.float32)
    return ends[index : index + 1], ends[count + index : count + index + 1]


def _is(x: Tensor, number: float) -> bool:
    return x.is_constant and x.value.item() == number


def _extent(size: Tensor) -> Extent:
    return int(size.value.item()) if size.is_constant else size


def _ratio(b: Builder, new: Extent, old: Extent) -> Tensor:
    names = [
        e.entries.item() for e in (new, old) if isinstance(e, Tensor) and e.entries is not None
    ]
    if new == old or (len(names) == 2 and names[0] is not None and names[0] == names[1]):
        return b.constant([1], np.float32)
    return real(b, new) / real(b, old)


def _scaled(b: Builder, old: Extent, scale: Tensor) -> Extent:
    if scale.is_constant and scale.value.item().is_integer():
        return old * int(scale.value.item())
    # As in onnxruntime, the float32 product may round up to the next integer: 10 * 0.7 is 7.
    return _extent((real(b, old) * scale).cast(np.int64))
