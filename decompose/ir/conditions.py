"""What a pattern may know about the target and the caller's choices."""

from __future__ import annotations

import dataclasses

MAX_NODES = 50_000
MAX_BYTES = 1 << 30


@dataclasses.dataclass(frozen=True)
class Conditions:
    static_shapes: bool = False
    approximate: bool = False
    max_nodes: int = MAX_NODES
    max_bytes: int = MAX_BYTES
    operators: frozenset[str] | None = None  # those that the target lists; None for all
    float16: bool = False  # the device rounds every float tensor to float16, whatever its type
    floats_only: bool = False  # it computes with no booleans and no integers
    stable_sort: bool = True  # its TopK keeps equal values in their order
    tracks_nan: bool = False  # tensors are marked where they can be infinite or NaN
    wrong_values: tuple[tuple[str, float, float], ...] = ()  # an operator fails between these
    sizing: bool = False  # a long replacement is only begun, to learn what limits it needs

    @property
    def may_hold_in_floats(self) -> bool:
        return self.floats_only or self.operators is None

    def lists_any(self, *ops: str) -> bool:
        """For breaking a cycle of patterns whose tensors grow, which no search can exhaust."""
        return self.operators is None or not self.operators.isdisjoint(ops)
