"""What work costs on a device. The usual unit is reading or writing one element."""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(frozen=True)
class Costs:
    node: float = 4000  # starting one
    view: float = 2000  # a node that only changes a shape
    element: float = 1
    tiled: float = 0  # an element of a tensor that is padded to whole tiles
    broadcast: float = 0  # one that is repeated along an inner axis
    product: float = 0.125  # one multiplication in a matrix product or a convolution
    padded: float = 0  # likewise, with the channels of a convolution in whole tiles
    tap: float = 0  # one element in one window of a pool
    relaid: float = 0  # an element of a view that changes the last size
    high_rank: float = 0  # an element of a tensor of more than four axes that is not a constant
    strided: float = 0  # an element of a Slice that takes one from each row
    row: float = 0  # starting on one gathered row
    matrix: float = 0  # starting on one matrix of a batched product
    wide_weights: float = 2  # how many times as long a layer takes with 16-bit weights
    cached_elements: float = float("inf")  # those of a tensor past this many cost double


TILE = (8, 8, 32)  # of a tensor's last axes
DEVICES = {
    "cpu": Costs(strided=6, row=40, matrix=400, cached_elements=1 << 17),
    "gpu": Costs(),
    "npu": Costs(row=40),
}
# A layer that an NPU hands to the CPU stalls it, and its tensors are copied and laid out anew.
FALLBACK = Costs(node=3e6, element=50, row=200)
