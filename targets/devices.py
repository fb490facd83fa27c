"""What work costs on each kind of device. The unit is reading or writing one element."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Costs:
    node: float = 4000  # starting one
    view: float = 2000  # a node that only changes a shape
    product: float = 0.125  # one multiplication in a matrix product or a convolution
    row: float = 0  # starting on one gathered row
    matrix: float = 0  # starting on one matrix of a batched product
    cached_elements: float = float("inf")  # those of a tensor past this many cost double


DEVICES = {
    "cpu": Costs(row=40, matrix=400, cached_elements=1 << 17),
    "gpu": Costs(),
    "npu": Costs(row=40),
}
