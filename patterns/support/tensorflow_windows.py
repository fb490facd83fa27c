"""The geometry of TensorFlow's convolutions and pools."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from decompose.errors import Refusal, Remedy


@dataclasses.dataclass(frozen=True)
class Layout:
    """Strides, dilations and explicit margins are those of the spatial axes."""

    channels: int
    padding: str = "VALID"
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    explicit: tuple[tuple[int, int], ...] = ()

    @classmethod
    def of(cls, rank: int, attributes: Mapping[str, Any]) -> Layout:
        axes = cls(1 if attributes.get("data_format", "N")[:2] == "NC" else rank - 1)
        strides, dilations = attributes["strides"], attributes.get("dilations", (1,) * rank)
        if len(strides) != rank or {strides[0], strides[axes.channels]} != {1}:
            raise Refusal("it must stride over positions alone")
        given = attributes.get("explicit_paddings", ())
        lists = map(axes.spatial, (strides, dilations, [*zip(given[::2], given[1::2])]))
        return cls(axes.channels, attributes["padding"], *lists)

    def spatial(self, items: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(items[2:] if self.channels == 1 else items[1:-1])

    def spans(self, kernel: Sequence[int]) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, self.dilations)]

    def margins(self, sizes: Sequence[Any], kernel: Sequence[int]) -> list[tuple[int, int]]:
        """The padding before and after each axis. SAME puts an odd one after."""
        if self.padding != "SAME":
            return [*self.explicit] if self.padding == "EXPLICIT" else [(0, 0)] * len(kernel)
        margins = []
        for size, span, stride in zip(sizes, self.spans(kernel), self.strides):
            if stride > 1 and not isinstance(size, int):
                raise Refusal(
                    "with strides and SAME padding, its size must be fixed", Remedy.SHAPES
                )
            total = max(span - 1 - ((size - 1) % stride if stride > 1 else 0), 0)
            margins.append((total // 2, total - total // 2))
        return margins
